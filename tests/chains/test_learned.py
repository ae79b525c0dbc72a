from itertools import accumulate

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtri
from scipy.signal import lfilter

import jaxmk as mk
from jaxmk.chains import from_model
from jaxmk.solvers import LowRank

KEY, OTHER = jax.random.split(jax.random.key(0))


class Known(eqx.Module):
    """A model that is right, so that the residuals are the noise."""

    slope: jax.Array

    def predict(self, x):
        return x * self.slope if self.slope.ndim == 0 else x @ self.slope


def spread(x):
    return 0.1 + 0.2 * jnp.abs(x)


def test_a_learned_chain_has_the_true_mean_noise_and_law():
    true = mk.Chain(lambda x, u: 0.8 * jnp.sin(2 * x) + spread(x) * ndtri(u))
    x, y = mk.sampling.transitions(mk.simulate(KEY, true, 0.0, 20_000))
    model = mk.KernelRidge(mk.kernels.Gaussian(0.7), 1e-5, solver=LowRank(24)).fit(x, y)
    chain, points = from_model(model, x, y), np.array([-0.9, -0.5, 0.5, 0.9])
    assert isinstance(chain, mk.Chain)
    assert chain.is_estimate
    noise = (np.arange(5000) + 0.5) / 5000
    ends = jax.vmap(jax.vmap(chain.step, (None, 0)), (0, None))(points, noise)
    np.testing.assert_allclose(ends.mean(axis=1), model.predict(points), atol=2e-3)
    np.testing.assert_allclose(ends.std(axis=1), spread(points), rtol=0.1)
    np.testing.assert_allclose(chain.conditional_mean(points), model.predict(points))
    np.testing.assert_allclose(chain.conditional_variance(points), ends.var(axis=1), rtol=0.05)
    path, shares = mk.simulate(OTHER, chain, 0, 20_000), [0.1, 0.5, 0.9]
    np.testing.assert_allclose(*(np.quantile(np.abs(p), shares) for p in (path, x)), atol=0.02)


def test_the_noise_keeps_its_skew_and_correlation_and_finds_the_coordinate_that_matters():
    random = np.random.default_rng(0)
    x, shock = random.normal(size=(20_000, 8)), random.exponential(size=(20_000, 1)) - 1
    y = 0.5 * x + np.where(np.abs(x[:, 5:6]) > 0.6745, 2, 0.5) * shock
    chain = from_model(Known(jnp.asarray(0.5)), x, y)
    for value, size in [(0.3, 0.5), (-1.5, 2)]:
        state = np.where(np.arange(8) == 5, value, 0.1)
        noise = (
            jax.vmap(chain.step, (None, 0))(state, random.uniform(size=4000)) - 0.5 * state[None]
        )
        np.testing.assert_allclose(noise.std(axis=0), size, rtol=0.25)
        np.testing.assert_allclose(noise[:, 0], noise[:, 7], atol=1e-12)
        assert np.mean(noise[:, 0] ** 3) > noise[:, 0].std() ** 3  # the true skew is 2


def test_equal_inputs_share_their_residuals():
    x = np.r_[np.zeros(900), np.ones(100)]
    chain = from_model(Known(jnp.asarray(1.0)), x, x + x * (-1) ** np.arange(1000))
    assert chain.conditional_variance(np.array([0.0, 1.0])).tolist() == pytest.approx([0, 1])


def test_a_window_of_lags_moves_on_by_one():
    path = lfilter([1], [1, -0.5, 0.2, -0.1], np.random.default_rng(0).normal(size=300))
    x, y = mk.sampling.transitions(path, lags=3)
    model = Known(jnp.array([0.5, -0.2, 0.1]))
    chain = from_model(model, x, y)
    states = mk.simulate(KEY, chain, chain.default_start, 20)
    np.testing.assert_array_equal(states[1:, 1:], states[:-1, :-1])
    np.testing.assert_allclose(chain.conditional_mean(x)[:, 0], model.predict(x))
    assert not chain.conditional_variance(x)[:, 1:].any()
    with pytest.raises(ValueError, match="not successive windows"):
        from_model(model, x[::2], y[::2])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_learned_chain_is_batched_saved_and_discretised(dtype, tmp_path):
    with jax.enable_x64(dtype == "f8"):
        path = mk.simulate(KEY, mk.catalog.Autoregression(0.6, 0.5), 0.0, 4000)
        x, y = mk.sampling.transitions(path)
        learner = mk.KernelRidge(mk.kernels.Linear(), 1e-6, solver=LowRank(1))
        chain = from_model(learner.fit(x, y), x, y)
        paths = jax.vmap(lambda key: mk.simulate(key, chain, 0.0, 9))(jnp.stack([KEY, OTHER]))
        assert paths.dtype == dtype
        mk.save(tmp_path / "chain", chain)
        again = mk.simulate(KEY, mk.load(tmp_path / "chain"), 0.0, 9)
        np.testing.assert_allclose(again, paths[0], atol=1e-5)
        cells = mk.chains.discretize(chain, 24, (-3, 3))
        assert cells.eigenvalues(1)[0] == pytest.approx(0.6, abs=0.05)


def test_what_is_no_chain_is_refused():
    x, model = np.linspace(0, 1, 50), Known(jnp.asarray(0.5))

    class InNumpy:
        def predict(self, x):
            return np.sin(np.asarray(x))

    for arguments, message in [
        ((mk.KernelRidge(mk.kernels.Linear()), x, x), "must have a predict"),
        ((InNumpy(), x, x), "cannot trace"),
        ((model, x, x[1:]), "one row for each"),
        ((model, x[:5], x[:5]), "at least 10"),
        ((model, x, np.r_[x[1:], np.nan]), "y"),
        ((model, x, np.c_[x, x]), "the state after x"),
        ((Known(jnp.asarray(np.inf)), x, x), "prediction"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_model(*arguments)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda: from_model(model, x, x))()
    with pytest.raises(ValueError, match=r"has shape \(\), not \(2,\)"):
        mk.simulate(KEY, from_model(model, x, x), [0.0, 1.0], 3)


def resimulated(path, learner, steps=20_000):
    x, y = path[:-1], path[1:]
    chain = from_model(learner.fit(x, y), x, y)
    return np.asarray(mk.simulate(KEY, chain, chain.default_start, steps))


class Vanishing(eqx.Module):
    """A poor fit, which like a Gaussian kernel's falls to 0 away from the data."""

    def fit(self, x, y):
        return self

    def predict(self, x):
        return 1000 * jnp.exp(-(((x - 1000) / 40) ** 2))


def test_a_poor_fit_far_from_0_is_mended():
    path = 1000 + lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=3000))
    again = resimulated(path, Vanishing())
    assert again.mean() == pytest.approx(path.mean(), abs=0.15)
    assert again.std() == pytest.approx(path.std(), rel=0.06)


def test_a_model_that_interpolates_keeps_the_noise():
    x, y = np.random.default_rng(0).normal(size=(2, 300, 5))
    chain = from_model(mk.KernelRidge(mk.kernels.Gaussian(0.5), 1e-8).fit(x, y), x, y)
    np.testing.assert_allclose(chain.conditional_variance(x).mean(axis=0), 1, rtol=0.25)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_queue_keeps_its_bound_and_the_share_of_time_on_it(sign):
    steps = np.random.default_rng(0).normal(-0.4, 1, 4000)
    queue = np.array(list(accumulate(steps, lambda x, step: max(x + step, 0), initial=0.0)))
    learner = mk.KernelRidge(mk.kernels.Gaussian(3.0), 1e-5)
    again = sign * (resimulated(0.5 + sign * queue, learner) - 0.5)
    assert again.min() == 0
    assert np.mean(again == 0) == pytest.approx(np.mean(queue == 0), abs=0.03)
    assert again.mean() == pytest.approx(queue.mean(), rel=0.12)


def test_counts_stay_whole():
    random = np.random.default_rng(0)
    counts = accumulate(range(4000), lambda x, _: random.poisson(1 + 0.6 * x), initial=2)
    path = np.array(list(counts), float)
    again = resimulated(path, mk.KernelRidge(mk.kernels.Gaussian(3.0), 1e-5))
    assert (again == np.round(again)).all()
    assert again.min() == 0
    np.testing.assert_allclose([again.mean(), again.std()], [path.mean(), path.std()], rtol=0.06)
