import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import betaln, xlog1py, xlogy

from jaxmk.inference import chain_limits

COUNTS = np.array([[900, 100], [100, 300]])
SLOW = np.array([[0.6, 0.39, 0.01, 0], [0.3, 0.7, 0, 0], [0, 0, 0.5, 0.5], [0.02, 0, 0.48, 0.5]])


def counts_of(matrix, length, num_runs, seed):
    random, runs = np.random.default_rng(seed), np.arange(num_runs)
    states, counts = np.zeros(num_runs, int), np.zeros((num_runs, *matrix.shape), int)
    for _ in range(length):
        following = (random.random((num_runs, 1)) > matrix.cumsum(1)[states, :-1]).sum(1)
        counts[runs, states, following] += 1
        states = following
    return counts


def truth(matrix):
    law = np.linalg.matrix_power(matrix, 4096)[0]
    similar = law[:, None] ** 0.5 * matrix / law**0.5
    powers = np.array([np.linalg.matrix_power(matrix, k) for k in range(1500)])
    dobrushin = np.abs(powers[:, :, None] - powers[:, None]).sum(3).max((1, 2)) / 2
    time = np.argmax(np.abs(powers - law).sum(2).max(1) <= 0.5)
    return law, 1 - np.linalg.eigvalsh(similar + similar.T)[-2] / 2, time, dobrushin.sum()


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_the_reference_values(transform):
    limits = transform(chain_limits)(COUNTS)
    ends = [[end[0, 1] for end in limits.transitions], [end[0] for end in limits.stationary]]
    np.testing.assert_allclose(ends, [[0.0662109, 0.142336], [0.547912, 0.837011]], atol=1e-6)
    np.testing.assert_allclose(limits.spectral_gap, [0.109686, 1.086027], atol=1e-6)
    assert limits.mixing_time == 6
    assert limits.dependence_factor == pytest.approx(4.189064, abs=1e-6)
    assert "finite-sample" in repr(limits)


@given(st.lists(st.integers(0, 300) | st.integers(0, 10**5), min_size=9, max_size=9))
def test_the_limits_solve_their_equation_and_a_linear_program(entries):
    counts = np.reshape(entries, (3, 3))
    others = counts.sum(1, keepdims=True) - counts
    limits = chain_limits(counts, steps=2)
    lower, upper = map(np.asarray, limits.transitions)
    level = np.log(0.05 / 9 / np.pi) + betaln(counts + 0.5, others + 0.5)
    for end, is_inner in (lower, counts > 0), (upper, others > 0):
        likelihood = xlogy(counts, end) + xlog1py(others, -end)
        np.testing.assert_allclose(likelihood[is_inner], level[is_inner], atol=1e-5)
    assert np.all(lower[counts == 0] == 0)
    assert np.all(upper[others == 0] == 1)

    values = np.eye(3)[0]
    for _ in range(2):
        rows = np.stack([lower, upper], 2)
        values = [linprog(values, A_eq=[[1, 1, 1]], b_eq=[1], bounds=row).fun for row in rows]
    assert limits.stationary.lower[0] == pytest.approx(min(values), abs=1e-6)


def test_everything_is_covered_and_narrower_limits_would_not_be():
    law, gap, time, dependence = truth(SLOW)
    counts = counts_of(SLOW, 20_000, 100, seed=0)
    limits = jax.jit(jax.vmap(chain_limits))(counts)
    for value, (lower, upper) in zip(
        (SLOW, law, gap), (limits.transitions, limits.stationary, limits.spectral_gap), strict=True
    ):
        assert np.all((np.asarray(lower) <= value) & (value <= np.asarray(upper)))
    assert time == 72
    assert time <= float(limits.mixing_time.min()) <= 5 * time
    assert dependence <= limits.dependence_factor.min() <= 10 * dependence
    estimate = counts / counts.sum(2, keepdims=True)
    assert ((np.asarray(limits.transitions.upper) + estimate) / 2 < SLOW).any((1, 2)).mean() > 0.05


@pytest.mark.parametrize("counts", [np.zeros((3, 3)), [[50, 0], [0, 50]], [[9, 1], [0, 0]]])
def test_counts_that_cannot_show_mixing_claim_none(counts):
    limits = chain_limits(counts)
    assert limits.spectral_gap.lower == 0 or np.asarray(counts)[0, 1]
    assert limits.stationary.lower[0] == 0
    assert limits.mixing_time > 100


def test_one_state_no_steps_and_many_states():
    assert np.asarray(chain_limits([[7]]).stationary).ravel().tolist() == pytest.approx([1, 1])
    bare = chain_limits(COUNTS, steps=0)
    assert np.asarray(bare.stationary).tolist() == [[0, 0], [1, 1]]
    assert bare.mixing_time == np.inf
    counts = np.random.default_rng(0).integers(10**4, 10**5, (30, 30))
    eager, traced = chain_limits(counts), jax.jit(chain_limits)(counts)
    np.testing.assert_allclose(eager.stationary, traced.stationary)
    assert eager.num_steps < 50


def test_large_counts_keep_their_digits_in_float32():
    expected = np.asarray(chain_limits(COUNTS * 10**5).transitions)
    with jax.enable_x64(False):
        limits = jax.jit(chain_limits)(COUNTS * 10**5)
        np.testing.assert_allclose(limits.transitions, expected, atol=3e-7)


def test_traced_counts_that_are_not_counts_exclude_nothing():
    limits = jax.jit(chain_limits)(COUNTS / 1000)
    assert not limits.valid
    assert np.asarray(limits.stationary).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[0.9, 0.1], [0.5, 0.5]], r"counts\[0, 0\] is 0.9"),
        ([[1, -1], [0, 1]], "not negative"),
        ([[1, 2, 3]], "square"),
        ([[np.nan]], "NaN"),
        (np.ones((1000, 1000)), "the limit is steps=30"),
    ],
)
def test_bad_counts_are_named(counts, message):
    with pytest.raises(ValueError, match=message):
        chain_limits(counts)
