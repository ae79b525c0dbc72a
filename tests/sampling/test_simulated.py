from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import sampling

KEY = jax.random.key(0)
STICKY = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]])
# The state is the time, and a random tag that names the path from its first step on.
CLOCK = mk.Chain(lambda x, u: jnp.stack([x[0] + 1, jnp.where(x[1] == 0, u, x[1])]))
T = np.arange(700)


@pytest.mark.parametrize(
    ("scheme", "times", "num_paths"),
    [
        (sampling.trajectory, T, 1),
        (sampling.diagonal, T, 700),
        (partial(sampling.capped, num_paths=30), T, 30),
        (partial(sampling.skeleton, stride=50, offset=2), 2 + 50 * T, 1),
        (partial(sampling.skeleton, stride=20_000), 20_000 * T[:3], 1),
        (partial(sampling.blocks, block_length=3, gap=4), T // 3 * 7 + T % 3, 1),
    ],
)
def test_each_scheme_takes_the_right_time_of_the_right_path(scheme, times, num_paths):
    x, y = map(np.asarray, scheme(KEY, CLOCK, [0.0, 0.0], len(times)))
    np.testing.assert_array_equal(x[:, 0], times)
    np.testing.assert_array_equal(y[:, 0], times + 1)
    assert len(set(y[:, 1])) == num_paths
    np.testing.assert_array_equal(y[num_paths:, 1], y[:-num_paths, 1])


@pytest.mark.parametrize(
    ("scheme", "correlation"),
    [
        (sampling.diagonal, 0),
        (partial(sampling.capped, num_paths=2), 0),
        (sampling.trajectory, 0.6),
    ],
)
def test_laws_and_dependence_on_a_finite_chain(scheme, correlation):
    draw = jax.vmap(lambda key: scheme(key, STICKY, 1, 12))
    x, y = map(np.asarray, draw(jax.random.split(KEY, 20_000)))
    np.testing.assert_allclose(x.mean(axis=0), 0.25 + 0.75 * 0.6 ** np.arange(12), atol=0.015)
    assert y[x == 1].mean() == pytest.approx(0.7, abs=0.01)
    assert np.corrcoef(x[:, -2], x[:, -1])[0, 1] == pytest.approx(correlation, abs=0.03)


def test_a_million_diagonal_samples_of_a_finite_chain_are_within_reach():
    x, _ = sampling.diagonal(KEY, STICKY, num_samples=10**6, start_distribution="stationary")
    assert x.mean() == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize("scheme", [sampling.diagonal, partial(sampling.skeleton, stride=1000)])
def test_memory_is_of_the_order_of_the_result(scheme):
    compiled = jax.jit(lambda key: scheme(key, mk.catalog.Halving(), 0.0, 50_000)).lower(KEY)
    assert compiled.compile().memory_analysis().temp_size_in_bytes < 20 * 8 * 50_000


def test_independent_pairs_are_stationary_and_uncorrelated():
    x, y = map(np.asarray, sampling.independent(KEY, mk.catalog.Autoregression(), 20_000))
    np.testing.assert_allclose(np.cov([x[1:], y[1:], x[:-1]])[0], [1, 0.5, 0], atol=0.04)


def test_diagonal_samples_are_differentiable():
    def total(rate):
        return sampling.diagonal(KEY, mk.Chain(lambda x, u: rate * x), 1.0, 3)[1].sum()

    assert jax.grad(total)(2.0) == 1 + 4 + 12


def test_regression_adds_noise_of_the_given_scale():
    x, y = sampling.regression(KEY, np.linspace(0, 1, 20_000), jnp.sin, 0.3)
    residuals = np.asarray(y - jnp.sin(x))
    np.testing.assert_allclose([residuals.mean(), residuals.std()], [0, 0.3], atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sampling.diagonal(KEY, STICKY, 0, 0), "num_samples"),
        (lambda: sampling.capped(KEY, STICKY, 0, 5, num_paths=0), "num_paths"),
        (lambda: sampling.independent(KEY, mk.catalog.Lorenz(), 5), "stationary law"),
        (lambda: sampling.regression(KEY, [1, 2], jnp.sum), "each of the 2 inputs"),
        (lambda: sampling.regression(KEY, [1, -2], jnp.log), "target.* row 1"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
