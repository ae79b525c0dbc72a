"""Committors, passage times and values of small chains, and states called by their labels."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import jaxmk as mk

KEY = jax.random.key(0)
MATRIX = np.array([[0.9, 0.1, 0.0], [0.2, 0.6, 0.2], [0.0, 0.0, 1.0]])
RATINGS = mk.FiniteChain(MATRIX, labels=["A", "B", "D"])
close = np.testing.assert_allclose


@jax.jit
def traced(matrix, source, target, rewards):
    return answers(mk.FiniteChain(matrix), source, target, rewards)


def answers(chain, source, target, rewards):
    return chain.committor(source, target), chain.passage_time(target), chain.value(rewards, 0.8)


@given(st.integers(0, 2**31))
def test_they_are_the_sums_over_paths_on_any_graph(seed):
    random, states = np.random.default_rng(seed), np.arange(6)
    weights = (random.random((6, 6)) < 0.25) + np.eye(6)[random.integers(6, size=6)]
    matrix, rewards = weights / weights.sum(axis=1, keepdims=True), random.normal(size=6)
    source, target = states == 0, states >= 4
    chances, times, values, alive = 1.0 * target, np.zeros(6), np.zeros(6), 1.0 * ~target
    for _ in range(5000):
        chances = np.where(source | target, target, matrix @ chances)
        times, alive = times + alive, ~target * (matrix @ alive)
        values = rewards + 0.8 * matrix @ values
    expected = chances, np.where(alive > 1e-9, np.inf, times), values
    close(answers(mk.FiniteChain(matrix), [0], [4, 5], rewards), expected, 1e-9, 1e-12)
    close(traced(matrix, source, target, rewards), expected, 1e-9, 1e-12)


def test_derivatives_match_the_two_state_formulas():
    def both(p):
        chain = mk.FiniteChain(jnp.array([[1 - p, p], [0, 1]]))
        return chain.passage_time([1])[0], chain.value(np.array([1.0, 0.0]), 0.5)[0]

    p = np.array([0.1, 0.5])
    close(jax.jit(jax.vmap(jax.jacrev(both)))(p), [-1 / p**2, -2 / (1 + p) ** 2])


def test_float32_is_as_accurate_as_it_can_be():
    with jax.enable_x64(False):
        times = mk.FiniteChain([[1 - 1e-9, 1e-9], [0, 1]]).passage_time([1])
    assert (times.dtype, times[0]) == ("f4", pytest.approx(1e9, rel=1e-6))


@pytest.mark.parametrize(
    "target",
    ["D", ["D"], {"D"}, ("D",), np.array(["D"]), pd.Series(["D"]), 2, [2], jnp.array([2])],
)
def test_a_set_is_named_in_any_way(target):
    close(RATINGS.passage_time(target), [25, 15, 0])


def test_a_set_may_be_booleans_or_a_test_of_the_values():
    for target in [False, False, True], np.arange(3) == 2, lambda x: x > 1:
        close(RATINGS.passage_time(target), [25, 15, 0])


def test_sets_and_rewards_go_by_value_and_not_by_row():
    chain = mk.FiniteChain(MATRIX, states=[2, 1, 0])
    close(chain.passage_time([0]), [25, 15, 0])
    close(chain.value(lambda x: x, 0.5), np.linalg.solve(np.eye(3) - MATRIX / 2, [2, 1, 0]))
    points = mk.FiniteChain(MATRIX, states=[[0, 0], [0, 1], [1, 1]])
    close(points.committor([[0, 0]], [[1, 1]]), [0, 0.5, 1])


def test_a_sparse_chain_steps_from_a_label():
    chain = mk.FiniteChain(sparse.csr_array(MATRIX), labels=["A", "B", "D"])
    step = jax.jit(lambda u: chain.step("B", u))
    assert [step(u) for u in (0.1, 0.5, 0.9)] == [0, 1, 2]


@pytest.mark.parametrize("naming", ["labels", "states"])
def test_a_label_is_accepted_wherever_a_state_is(naming):
    chain = mk.FiniteChain(MATRIX, **{naming: ["A", "B", "D"]})
    for by_label, by_value, ask in [
        ("B", 1, chain.index_of),
        ("B", 1, lambda x: chain.step(x, 0.9)),
        ("B", 1, lambda x: chain.distribution(10, x)),
        ("B", 1, lambda x: chain.tv_distance(2, x)),
        ("B", 1, lambda x: chain.holder_rate(x)),
        ("B", 1, lambda x: chain.skeleton(2).distribution(1, x)),
        ("B", 1, lambda x: mk.simulate(KEY, chain, x, 30)),
        ("B", 1, lambda x: mk.sampling.trajectory(KEY, chain, x, 30)),
        ("B", 1, lambda x: mk.sampling.diagonal(KEY, chain, x, 30)),
        ("A", 0, lambda x: chain.committor([x], [2])),
        (["B", "A"], [1, 0], chain.conditional_mean),
        (["B", "A"], [1, 0], chain.conditional_variance),
        ({"B": 3, "A": 1}, [1, 3, 0], lambda x: chain.value(x, 0.9)),
        (pd.Series({"B": 3, "A": 1}), [1, 3, 0], lambda x: chain.value(x, 0.9)),
        ({"B": 1.0}, [0, 1, 0], lambda x: mk.simulate(KEY, chain, None, 30, start_distribution=x)),
    ]:
        close(ask(by_label), ask(by_value))


def test_labels_are_saved_and_start_a_simulated_risk(tmp_path):
    chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]], labels=["dry", "wet"])
    mk.save(tmp_path / "chain", chain)
    loaded = mk.load(tmp_path / "chain")
    assert loaded.labels == ("dry", "wet")
    sgd = mk.KernelSGD(mk.kernels.Delta())
    risks = [
        mk.objectives.simulated_risk(sgd, loaded, 20, key=KEY, num_seeds=2, start=start)
        for start in ("wet", 1)
    ]
    assert risks[0] == risks[1] > 0


def test_an_absorbing_default_gives_the_true_ten_year_rate():
    keys = jax.random.split(KEY, 3000)
    paths = np.asarray(jax.vmap(lambda key: mk.simulate(key, RATINGS, "A", 12))(keys))
    records = [[*np.array(["A", "B"])[path[path < 2]], *"D" * (2 in path)] for path in paths]
    order = ["D", "C", "B", "A"]
    with pytest.warns(UserWarning, match="Nothing ever follows 'C', so 1 of 4"):
        estimate = mk.chains.estimate_chain(records, absorbing=["D"], labels=order)
    assert (estimate.labels, estimate.absorbing) == (tuple(order), ("D",))
    assert estimate.lower[0].tolist() == estimate.upper[0].tolist() == [1, 0, 0, 0]
    rate = estimate.chain.distribution(10, "A")[estimate.chain.index_of("D")]
    assert rate == pytest.approx(np.linalg.matrix_power(MATRIX, 10)[0, 2], abs=0.02)


def test_moves_out_of_an_absorbing_state_are_not_counted():
    with pytest.warns(UserWarning, match="1 transition.* leave an absorbing state"):
        estimate = mk.chains.estimate_chain([5, 5, 7, 7, 5, 7], absorbing=7)
    close(estimate.chain.transition_matrix, [[1 / 3, 2 / 3], [0, 1]])
    close(estimate.chain.passage_time([7]), [1.5, 0])


def flip(p):
    return mk.FiniteChain(jnp.array([[1 - p, p], [0.5, 0.5]]), states=[0.0, 1.0])


@pytest.mark.parametrize(
    "draw",
    [
        lambda p: mk.simulate(KEY, flip(p), 0.0, 9),
        lambda p: mk.simulate(KEY, mk.catalog.Insurance(p, 0.5), 0, 9).astype(float),
        lambda p: mk.simulate(KEY, flip(0.5), None, 9, start_distribution=jnp.array([p, 1 - p])),
        lambda p: mk.sampling.trajectory(KEY, flip(p), 0.0, 9)[1],
        lambda p: mk.sampling.diagonal(KEY, flip(p), 0.0, 9)[1],
        lambda p: mk.sampling.independent(KEY, flip(p), 9)[1],
        lambda p: flip(p).step(0.0, 0.3),
        lambda p: flip(p).sample_stationary(KEY, 9),
    ],
)
def test_a_gradient_through_drawn_states_is_refused(draw):
    for derivative in jax.grad, jax.jacfwd:
        with pytest.raises(ValueError, match=r"no derivative.*stationary_distribution"):
            jax.jit(derivative(lambda p: draw(p).mean()))(0.3)


def test_the_values_of_drawn_states_have_a_gradient():
    def mean(scale):
        chain = mk.FiniteChain(flip(jax.lax.stop_gradient(scale)).transition_matrix, scale * states)
        return mk.simulate(KEY, chain, 0.0, 50).mean()

    states = jnp.array([0.0, 1.0])
    value, slope = jax.jit(jax.value_and_grad(mean))(0.5)
    assert float(slope) == pytest.approx(float(value) / 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RATINGS.passage_time(["C"]), "'C' is not one.*'A', 'B', 'D'"),
        (lambda: RATINGS.passage_time([7]), "not one of the chain's states"),
        (lambda: RATINGS.passage_time([]), "at least one state"),
        (lambda: RATINGS.passage_time([True, False]), "one for each of the 3"),
        (lambda: RATINGS.committor(["A", "B"], ["B"]), "overlap"),
        (lambda: RATINGS.value([1, 2], 0.5), "each of the 3"),
        (lambda: RATINGS.value([1, 2, np.nan], 0.5), "reward"),
        (lambda: RATINGS.value([1, 2, 3], 1.0), "discount"),
        (lambda: mk.simulate(KEY, mk.FiniteChain(MATRIX), "A", 3), "labels="),
        (lambda: mk.FiniteChain(MATRIX, labels=["A", "B"]), "each of the 3"),
        (lambda: mk.FiniteChain(MATRIX, labels=["A", "B", "A"]), "twice"),
        (lambda: mk.chains.estimate_chain(["a", "b"], absorbing=["c"]), "'c' is not among"),
        (lambda: mk.chains.estimate_chain(["a", "b"], labels=["a"]), "'b', which labels"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
