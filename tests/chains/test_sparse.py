"""Sparse chains beside dense NumPy and closed forms."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxmk as mk
from jaxmk.chains.sparse import censoring, eigenvalues, systems
from tests.compilations import counting_compilations

KEY = jax.random.key(0)
close = np.testing.assert_allclose


def stochastic(weights):
    return sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)


def weighted(rows, columns, seed=0):
    weights = np.random.default_rng(seed).uniform(0.5, 1, np.size(rows))
    return stochastic(sparse.csr_array((weights, (np.ravel(rows), np.ravel(columns)))))


def ring(size, seed=0):
    rows = np.tile(np.arange(size), (5, 1))
    return weighted(rows, (rows + np.arange(-2, 3)[:, None]) % size, seed)


def torus(size, seed=0):
    side = round(size**0.5)
    index = np.arange(side**2).reshape(side, side)
    ends = [np.roll(index, shift, axis) for shift in (-1, 1) for axis in (0, 1)]
    return weighted([index] * 5, [index, *ends], seed)


def network(size, seed=0):
    random, index = np.random.default_rng(seed), np.arange(size)
    ends = [np.roll(index, 1), *(random.permutation(size) for _ in range(3))]
    return weighted([index] * 4, ends, seed)


def with_restarts(size, seed=0):
    index = np.arange(size)
    return stochastic(ring(size, seed) + 0.01 * weighted([index, 0 * index], [0 * index, index]))


def queue(size, up):
    steps = [np.full(size - 1, 1 - up), np.r_[1 - up, np.zeros(size - 2), up], [up] * (size - 1)]
    return sparse.diags_array(steps, offsets=[-1, 0, 1]).tocsr()


def assert_solved_as_by_numpy(matrix):
    chain, dense = mk.FiniteChain(matrix), matrix.toarray()
    size, generator = len(dense), np.eye(len(dense)) - dense
    law = np.linalg.solve((generator + 1).T, np.ones(size))
    close(chain.stationary_distribution(), law, 1e-6)
    times = np.linalg.solve(generator[1:, 1:], np.ones(size - 1))
    close(chain.passage_time([0]), np.r_[0, times], 1e-7)
    goal = size // 2
    free = np.delete(np.arange(size), [0, goal])
    chances = np.linalg.solve(generator[np.ix_(free, free)], dense[free, goal])
    close(np.asarray(chain.committor([0], [goal]))[free], chances, 1e-7, 1e-12)
    rewards = np.cos(np.arange(size))
    values = np.linalg.solve(np.eye(size) - 0.99 * dense, rewards)
    close(chain.value(rewards, 0.99), values, atol=1e-9)


@pytest.mark.parametrize("build", [ring, torus, network, with_restarts])
def test_laws_times_committors_and_values_match_dense_solves(build):
    assert_solved_as_by_numpy(build(441))


@pytest.mark.parametrize("size", [419, 434])
def test_a_band_is_solved_whatever_the_parity_of_its_levels(size):
    assert_solved_as_by_numpy(ring(size, seed=size))


@pytest.mark.parametrize("method", ["BandSystem", "FactorizedSystem", "KrylovSystem"])
def test_each_method_solves_a_torus(method, monkeypatch):
    monkeypatch.setattr(censoring, "methods_for", lambda layout: [getattr(systems, method)])
    assert_solved_as_by_numpy(torus(441, seed=1))


@pytest.mark.parametrize("build", [ring, torus, network])
def test_the_slowest_modes_match_a_dense_eigensolver(build, monkeypatch):
    # With these limits 225 states take the routes of a large chain, thin or wide.
    monkeypatch.setattr("jaxmk.chains.finite.chain.MOST_STATES_MADE_DENSE", 100)
    monkeypatch.setattr(eigenvalues, "_ALWAYS_DENSE", 100)
    monkeypatch.setattr(systems, "_ALWAYS_THIN", 40)
    matrix = build(225)
    chain, dense = mk.FiniteChain(matrix), matrix.toarray()
    expected, found = np.linalg.eigvals(dense), chain.eigenvalues(4)
    close(np.abs(found), np.sort(np.abs(expected))[::-1][1:5], 1e-8)
    assert np.abs(found[:, None] - expected[None]).min(axis=1).max() < 1e-8
    roots = np.sqrt(np.asarray(chain.stationary_distribution()))
    balanced = roots[:, None] * dense / roots[None]
    close(chain.spectral_gap(), 1 - np.linalg.eigvalsh((balanced + balanced.T) / 2)[-2], 1e-6)


def test_repeated_eigenvalues_are_all_found():
    size, index = 3000, np.arange(3000)
    ends = np.r_[index, index, np.roll(index, 1), np.roll(index, -1)]
    chain = mk.FiniteChain(
        stochastic(sparse.csr_array((np.ones(4 * size), (np.tile(index, 4), ends))))
    )
    close(1 - chain.eigenvalues(4), np.sin(np.pi * np.array([1, 1, 2, 2]) / size) ** 2, 1e-6)


def test_a_queue_of_100_000_states_has_its_closed_forms():
    size, index = 10**5, np.arange(10**5)
    chain = mk.FiniteChain(queue(size, 0.4))
    close(np.asarray(chain.stationary_distribution())[:1500], (2 / 3) ** index[:1500] / 3, 1e-10)
    close(np.asarray(chain.passage_time([0]))[:-200], 5 * index[:-200], 1e-10)
    assert (chain.is_irreducible(), chain.is_reversible(), chain.period()) == (True, True, 1)
    fair = mk.FiniteChain(queue(size, 0.5))
    close(fair.committor([0], [size - 1]), index / (size - 1), 1e-9)
    close(np.asarray(fair.distribution(2, 7))[5:10], [0.25, 0, 0.5, 0, 0.25])


@pytest.mark.parametrize("size", [380, 1500])
def test_the_gap_of_a_queue_whose_law_underflows(size):
    rates = {1: 0.01, 2: 0.01, -1: 0.8}
    moves = sum(sparse.eye_array(size, k=step) * rate for step, rate in rates.items())
    matrix = (moves + sparse.diags_array(1 - moves.sum(axis=1))).toarray()
    # The flows across each cut balance, which gives each ratio π(k + 1)/π(k) from the last.
    ratios = [0.02 / 0.8]
    for state in range(1, size - 1):
        ratios.append((0.01 * (1 + (state < size - 2)) + 0.01 / ratios[-1]) / 0.8)
    halves = np.r_[0, np.cumsum(np.log(ratios))] / 2
    balanced = matrix * np.exp(np.where(matrix > 0, halves[:, None] - halves[None], 0))
    expected = 1 - np.linalg.eigvalsh((balanced + balanced.T) / 2)[-2]
    close(mk.FiniteChain(sparse.csr_array(matrix)).spectral_gap(), expected, 1e-7)


def test_a_new_size_compiles_nothing():
    with counting_compilations() as number:
        chain = mk.FiniteChain(queue(1013, 0.4))
        chain.passage_time([0]), chain.committor([0], [9]), chain.stationary_distribution()
        chain.value(np.ones(1013), 0.5)
    assert number() == 0


def test_a_rare_event_keeps_its_digits():
    size, ratio = 500, 1.5
    chain, index = mk.FiniteChain(queue(size, 0.4)), np.arange(size)
    close(chain.committor([0], [size - 1]), (ratio**index - 1) / (ratio ** (size - 1) - 1), 1e-10)
    climbs = (ratio ** (index[:-1] + 1) - 1) / 0.2  # the mean steps from each state to the next
    close(chain.passage_time([size - 1])[0], climbs.sum(), 1e-10)


def test_two_tori_that_hardly_touch_share_the_law_by_their_flows():
    first, second = torus(900, 0), torus(900, 1)
    matrix = sparse.block_diag([first, second]).tolil()
    matrix[0, 900], matrix[900, 0] = 1e-30, 3e-30
    laws = [
        np.asarray(mk.FiniteChain(m.toarray()).stationary_distribution()) for m in (first, second)
    ]
    expected = np.r_[3 * laws[0] / laws[0][0], laws[1] / laws[1][0]]
    chain = mk.FiniteChain(matrix)
    close(chain.stationary_distribution(), expected / expected.sum(), 1e-8)
    close(chain.passage_time([900])[5], 1e30 / laws[0][0], 1e-8)


def test_classes_and_periods_of_a_large_reducible_chain():
    cycles = [weighted(np.arange(n), np.roll(np.arange(n), 1)) for n in (600, 900)]
    matrix = sparse.block_diag([*cycles, [[0.5]]]).tolil()
    matrix[1500, 0], matrix[1500, 600] = 0.125, 0.375
    chain = mk.FiniteChain(matrix)
    assert [len(rows) for rows in chain.communicating_classes()] == [600, 900, 1]
    assert chain.period() == 1800
    close(chain.stationary_distributions().max(axis=1), [1 / 600, 1 / 900])
    assert chain.committor([0], [600])[-1] == pytest.approx(0.75)
    assert np.take(chain.passage_time([0]).tolist(), [599, 600, 1500]).tolist() == [
        599,
        np.inf,
        np.inf,
    ]
    with pytest.raises(ValueError, match="several closed classes"):
        chain.stationary_distribution()


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_matrix", "lil_array", "dok_array"]
)
def test_a_small_chain_in_any_format_is_its_dense_twin(kind):
    matrix = network(5).toarray()
    chain, twin = mk.FiniteChain(getattr(sparse, kind)(matrix)), mk.FiniteChain(matrix)
    for ask in [
        lambda chain: chain.tv_distance(3),
        lambda chain: chain.conditional_mean(np.arange(5)),
        lambda chain: chain.conditional_variance(np.arange(5)),
        lambda chain: chain.noise_scale(),
        lambda chain: chain.skeleton(2).transition_matrix,
        lambda chain: chain.pair_chain().transition_matrix,
        lambda chain: mk.simulate(KEY, chain, 3, 200),
    ]:
        close(ask(chain), ask(twin), atol=1e-12)
    assert matrix[*np.array(mk.sampling.diagonal(KEY, chain, 3, 50), int)].all()


@pytest.mark.parametrize("x64", [True, False])
def test_a_large_chain_is_simulated_batched_and_saved(x64, tmp_path):
    with jax.enable_x64(x64):
        chain = mk.FiniteChain(queue(10**4, 0.3))
        mk.save(tmp_path / "chain", chain)
        loaded = mk.load(tmp_path / "chain")
        paths = jax.vmap(lambda key: mk.simulate(key, loaded, 9000, 5000))(jax.random.split(KEY, 4))
        law = loaded.stationary_distribution()
    assert set(np.diff(paths).ravel()) == {-1, 1}
    assert np.mean(np.diff(paths) == 1) == pytest.approx(0.3, abs=0.012)
    assert (law[0], law.dtype) == (pytest.approx(4 / 7), "f8" if x64 else "f4")


def test_stored_zeros_are_no_transitions_and_the_matrix_is_left_as_it_was():
    matrix = sparse.csr_array(([1.00001, 0.0, 0.0, 1.0], [0, 1, 0, 1], [0, 2, 4]))
    assert not mk.FiniteChain(matrix).is_irreducible()
    assert matrix.data.tolist() == [1.00001, 0, 0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda chain: chain.mixing_time(), "needs a dense matrix"),
        (lambda chain: chain.tv_distance(2), "needs a dense matrix"),
        (lambda chain: chain.skeleton(2), "needs a dense matrix"),
        (lambda chain: chain.eigenvalues(500), "num_modes"),
        (lambda chain: jax.jit(lambda g: chain.value(np.ones(2000), g))(0.5), "outside jit"),
        (lambda chain: chain.passage_time([1999]), "beyond"),
        (lambda chain: mk.FiniteChain(2 * queue(9, 0.5)), "Row 0 of transition_matrix sums to 2"),
        (lambda chain: mk.FiniteChain(queue(9, -0.5)), "negative"),
        (lambda chain: mk.FiniteChain(queue(9, np.nan)), "transition_matrix"),
        (lambda chain: mk.FiniteChain(queue(9, 0.5)[:5]), "square"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(mk.FiniteChain(queue(2000, 0.3)))
