import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import jaxmk as mk

EXAMPLE = mk.catalog.FiveState()
STEPS = np.array([0, 1, 2, 3, 7, 20])
seeds = st.integers(0, 2**31)


def close(actual, expected, rtol=1e-9, atol=1e-13):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def random_matrix(seed, density=1.0):
    rng = np.random.default_rng(seed)
    weights = rng.random((5, 5)) ** 3 * (rng.random((5, 5)) < density)
    weights[np.arange(5), rng.integers(5, size=5)] += 0.1
    return weights / weights.sum(axis=1, keepdims=True)


def numpy_law(matrix):
    values, vectors = np.linalg.eig(matrix.T)
    law = vectors[:, values.real.argmax()].real
    return law / law.sum()


def test_reference_values_of_the_five_state_chain():
    close(EXAMPLE.stationary_distribution(), np.array([1181, 1312, 1314, 1296, 1458]) / 6561)
    close(EXAMPLE.tv_distance(STEPS).tolist()[1:4], [0.1224965706, 0.02249961896, 0.004499618961])
    close(EXAMPLE.dobrushin(STEPS).tolist()[:4], [1, 0.2, 0.04, 0.008])
    scale, rate = EXAMPLE.tv_rate()
    close([rate, scale, 2 * scale * rate], [0.1916575375, 0.6391429852, 0.2449931413])
    close(EXAMPLE.beta_mixing(STEPS).tolist()[1:3], [0.09494946665, 0.01573471206])
    close(EXAMPLE.alpha_mixing(STEPS).tolist()[1:3], [0.04119357663, 0.007393850974])
    close(EXAMPLE.doeblin_mass(STEPS).tolist()[1], 0.6)
    close(1 - EXAMPLE.absolute_spectral_gap(), 0.1915937274)
    close(1 - EXAMPLE.spectral_gap(), 0.1841162174)
    close(EXAMPLE.pseudo_spectral_gap(), 0.9632918436)
    assert EXAMPLE.is_irreducible()
    assert not EXAMPLE.is_reversible()


@given(seeds)
def test_coefficients_match_their_definitions(seed):
    matrix = random_matrix(seed)
    chain, law = mk.FiniteChain(matrix), numpy_law(matrix)
    powers = np.stack([np.linalg.matrix_power(matrix, n) for n in STEPS])
    distances = np.abs(powers - law).sum(axis=2) / 2
    close(chain.distribution(STEPS, 2), powers[:, 2])
    close(chain.tv_distance(STEPS), distances.max(axis=1))
    close(chain.tv_distance(STEPS, 3), distances[:, 3])
    close(chain.beta_mixing(STEPS), distances @ law)
    close(chain.doeblin_mass(STEPS), powers.min(axis=1).sum(axis=1))
    spreads = np.abs(powers[:, :, None] - powers[:, None]).sum(axis=3) / 2
    close(chain.dobrushin(STEPS), spreads.max(axis=(1, 2)))
    sets = np.array(list(itertools.product([0, 1], repeat=5)))
    excess = sets @ (law[:, None] * (powers - law)) @ sets.T
    close(chain.alpha_mixing(STEPS), np.abs(excess).max(axis=(1, 2)))


@given(seeds)
def test_structure_of_sparse_chains_matches_scipy(seed):
    matrix = random_matrix(seed, density=0.12)
    chain = mk.FiniteChain(matrix)
    num_classes, labels = connected_components(matrix > 0, connection="strong")
    classes = [np.flatnonzero(labels == label) for label in range(num_classes)]
    assert sorted(map(list, chain.communicating_classes())) == sorted(map(list, classes))
    closed = [rows for rows in classes if np.allclose(matrix[np.ix_(rows, rows)].sum(axis=1), 1)]
    laws = np.asarray(chain.stationary_distributions())
    assert sorted(list(np.flatnonzero(law)) for law in laws) == sorted(map(list, closed))
    close(laws @ matrix, laws)
    returns = [np.diag(np.linalg.matrix_power(matrix, n)) > 0 for n in range(16)]
    periods = [math.gcd(*(n for n in range(16) if returns[n][rows[0]])) for rows in closed]
    assert chain.period() == math.lcm(*periods)
    assert chain.is_ergodic() == (periods == [1])
    assert chain.is_irreducible() == (num_classes == 1)
    flows = laws[:, :, None] * matrix
    assert chain.is_reversible() == np.allclose(flows, flows.transpose(0, 2, 1))


@given(seeds)
def test_rate_and_mixing_time_agree_with_the_distances(seed):
    chain = mk.FiniteChain(random_matrix(seed, density=0.4))
    steps = np.arange(600)
    distances = np.asarray(chain.tv_distance(steps))
    scale, rate = map(float, chain.tv_rate())
    assert (rate < 1) == chain.is_ergodic()
    if rate < 1:
        assert (distances[1:] <= scale * rate ** steps[1:] * (1 + 1e-9) + 1e-200).all()
        assert np.isclose(scale * rate, distances[1]) or np.isclose(distances[1], distances[2])
    mixed = np.flatnonzero(distances <= 0.01)
    time = float(chain.mixing_time(0.01))
    assert time == mixed[0] if len(mixed) else time >= len(steps)


def test_a_chain_that_starts_with_a_delay_still_has_a_rate():
    matrix = np.eye(5, k=1)
    matrix[4, 3:] = 0.5
    chain = mk.FiniteChain(matrix)
    scale, rate = map(float, chain.tv_rate())
    assert 0.5 <= rate < 0.8
    assert (np.asarray(chain.tv_distance(STEPS)) <= scale * rate**STEPS * (1 + 1e-9))[1:].all()


def test_tiny_distances_keep_their_digits():
    chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]])
    close(chain.tv_distance(200), 0.75 * 0.6**200, atol=0)
    close(chain.tv_rate(), (0.75, 0.6))
    close(chain.wasserstein_contraction(), 0.6)


def test_reducible_chain():
    chain = mk.FiniteChain([[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    close(chain.stationary_distributions(), [[0.5, 0.5, 0], [0, 0, 1]])
    assert chain.spectral_gap() == 0
    with pytest.raises(ValueError, match="more than one stationary law"):
        chain.stationary_distribution()


def test_periodic_chain():
    chain = mk.FiniteChain([[0, 1], [1, 0]])
    close(chain.stationary_distribution(), [0.5, 0.5])
    assert chain.period() == 2
    assert chain.mixing_time(0.25) == np.inf
    assert chain.tv_rate().rate == 1
    assert chain.absolute_spectral_gap() == chain.pseudo_spectral_gap() == 0


def test_nearly_decomposable_chain():
    rare = 1e-17
    chain = mk.FiniteChain([[1 - rare, rare], [3 * rare, 1 - 3 * rare]])
    close(chain.stationary_distribution(), [0.75, 0.25])
    close(chain.mixing_time(0.25), np.log(3) / (4 * rare))
    close(chain.tv_distance(1e17), 0.75 * np.exp(-4))


@pytest.mark.parametrize(("rare", "x64"), [(1e-8, False), (1e-30, True)])
def test_tiny_gaps_keep_their_digits(rare, x64):
    # Two cycles that each mix fast, and that are joined at every state.
    cycle = np.array([[0.5, 0.4, 0.1], [0.1, 0.5, 0.4], [0.4, 0.1, 0.5]])
    with jax.enable_x64(x64):
        chain = mk.FiniteChain(np.kron([[1 - rare, rare], [3 * rare, 1 - 3 * rare]], cycle))
        gaps = chain.spectral_gap(), chain.absolute_spectral_gap(), chain.pseudo_spectral_gap()
    np.testing.assert_allclose(np.array(gaps) / rare, [4, 4, 8], 1e-5)


def test_a_table_is_read_by_its_names():
    table = pd.DataFrame([[0.1, 0.9], [0.5, 0.5]], index=["dry", "wet"], columns=["wet", "dry"])
    chain, turned = mk.FiniteChain(table), mk.FiniteChain(table, labels=["wet", "dry"])
    assert chain.labels == ("dry", "wet")
    close(chain.transition_matrix, [[0.9, 0.1], [0.5, 0.5]])
    close(turned.transition_matrix, [[0.5, 0.5], [0.1, 0.9]])
    numbered = table.set_axis([0, 1]).set_axis(["1", "0"], axis=1)
    close(mk.FiniteChain(numbered).transition_matrix, chain.transition_matrix)
    close(mk.FiniteChain(table.reset_index(drop=True)).transition_matrix, table)
    with pytest.raises(ValueError, match="only one of them has 'wet', 'snow'"):
        mk.FiniteChain(table.rename(columns={"wet": "snow"}))


def test_independent_draws_mix_at_once():
    chain = mk.FiniteChain([[0.25, 0.75], [0.25, 0.75]])
    assert chain.mixing_time(0.25) == 1
    assert chain.mixing_time(0.9) == 0
    assert chain.tv_rate().scale == 0


def test_a_law_spanning_more_than_the_floating_range_does_not_overflow():
    size, back = 60, 1e-9
    matrix = np.eye(size, k=1) * (1 - back) + np.eye(size, k=-1) * back
    matrix += np.diag(1 - matrix.sum(axis=1))
    close(mk.FiniteChain(matrix).stationary_distribution()[-2:], [back, 1 - back], rtol=1e-6)


def test_pair_chain_lags_one_step_and_skeleton_skips():
    pairs = EXAMPLE.pair_chain()
    assert pairs.states[7].tolist() == [2, 3]
    close(pairs.tv_distance(STEPS + 1), EXAMPLE.tv_distance(STEPS))
    assert pairs.absolute_spectral_gap() == 0
    assert 1 - pairs.spectral_gap() == pytest.approx(0.59, abs=0.005)
    close(pairs.pseudo_spectral_gap(), EXAMPLE.pseudo_spectral_gap() / 2)
    close(
        EXAMPLE.skeleton(5).transition_matrix, np.linalg.matrix_power(EXAMPLE.transition_matrix, 5)
    )


def test_other_mixing_times():
    assert EXAMPLE.mixing_time(0.01, "beta") == 3
    assert EXAMPLE.mixing_time(0.01, "alpha") == 2


def test_variance_far_from_zero_in_float32():
    matrix = np.array([[0.5, 0.5], [0.5, 0.5]], np.float32)
    chain = mk.FiniteChain(matrix, np.array([9999, 10001], np.float32))
    assert chain.conditional_variance([9999]).tolist() == [1]
    assert chain.conditional_mean([[9999]]).tolist() == [[10000]]
    assert chain.noise_scale() == 1


def test_analysis_under_jit_vmap_and_grad_matches_the_two_state_formulas():
    def constants(recover, n):
        chain = mk.catalog.Insurance(0.1, recover)
        law, gaps = chain.stationary_distribution(), chain.pseudo_spectral_gap()
        found = [law[0], chain.dobrushin(n), chain.tv_rate().rate, chain.spectral_gap(), gaps]
        return jnp.stack(found) @ weights, (found, chain.mixing_time(0.25))

    # One reverse pass checks all five slopes, through their sum with unrelated weights.
    weights, recover, n = np.sqrt([2, 3, 5, 7, 11]), np.array([0.3, 0.6]), np.array([3.0, 5.0])
    slope, (found, times) = jax.jit(jax.vmap(jax.grad(constants, has_aux=True)))(recover, n)
    decay, ones = 0.9 - recover, np.ones(2)
    close(found, [recover / (0.1 + recover), decay**n, decay, 1 - decay, 1 - decay**2], 1e-7)
    slopes = [0.1 / (0.1 + recover) ** 2, -n * decay ** (n - 1), -ones, ones, 2 * decay]
    close(slope, weights @ slopes, 1e-7)
    assert times.tolist() == [3, 2]


def test_analysis_without_x64():
    with jax.enable_x64(False):
        chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]])
        close(chain.tv_distance(3), 0.75 * 0.6**3, rtol=1e-5)
        close(chain.tv_rate(), (0.75, 0.6), rtol=1e-4)
        assert chain.tv_distance(10**12) == 0
        assert chain.mixing_time() == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EXAMPLE.tv_distance(-1), "whole number"),
        (lambda: EXAMPLE.dobrushin(1.5), "whole number"),
        (lambda: EXAMPLE.mixing_time(0), "tolerance"),
        (lambda: EXAMPLE.mixing_time(0.1, "phi"), "coefficient must be"),
        (lambda: EXAMPLE.distribution(1), "either start or"),
        (lambda: EXAMPLE.conditional_mean([1.5]), "1.5 is not one of"),
        (lambda: EXAMPLE.pair_chain().alpha_mixing(1), "too slow for 25 states"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
