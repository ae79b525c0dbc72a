"""Tuning on correlated errors, mixed units and users' own arrays, and gradients of chains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxmk as mk

RIDGE, SGD = mk.KernelRidge(mk.kernels.Gaussian()), mk.KernelSGD(mk.kernels.Gaussian())


def far_ahead(seed, size=200, horizon=10, decay=0.95):
    shocks = np.random.default_rng(seed).normal(size=(size + horizon + 100, 3))
    path = lfilter([np.sqrt(1 - decay**2)], [1, -decay], shocks, axis=0)[100:]
    return path[:-horizon], path[horizon:, 0], decay**horizon * path[:-horizon, 0]


@pytest.mark.filterwarnings("ignore:Tuning ran to a limit")
def test_targets_that_overlap_in_time_are_scored_on_blocks():
    (x, y, means), (fresh, _, truth) = far_ahead(0), far_ahead(1)
    default, naive = (
        mk.tune(RIDGE, x, y),
        mk.tune(RIDGE, x, y, objective=mk.objectives.leave_one_out),
    )
    assert default.objective.func is mk.objectives.leave_block_out
    assert default.loss == pytest.approx(float(default.objective(default.learner, x, y)))
    assert naive.loss < 0.8 * np.var(y - means) < default.loss
    errors = [np.std(each.learner.fit(x, y).predict(fresh) - truth) for each in (default, naive)]
    assert errors[0] < errors[1]


@pytest.mark.filterwarnings("ignore:Tuning ran to a limit")
def test_independent_errors_and_sorted_inputs_keep_leaving_out_one():
    x, y, _ = far_ahead(0, horizon=1, decay=0.7)
    assert mk.tune(RIDGE, x, y).objective.func is mk.objectives.leave_one_out
    x = x[x[:, 0].argsort()]
    assert mk.tune(RIDGE, x, np.sin(3 * x[:, 0])).objective.func is mk.objectives.leave_one_out


def test_the_tuned_learner_does_not_depend_on_units():
    x, noise = np.split(np.random.default_rng(0).normal(size=(200, 3)), [1], axis=1)
    y = np.c_[np.sin(3 * x), x] + 0.3 * noise
    alike, mixed = (mk.tune(RIDGE, x, y * [1, unit]).learner for unit in (1, 1000))
    assert mixed.kernel.lengthscale == pytest.approx(alike.kernel.lengthscale, rel=1e-4)
    for unit in 1e-6, 1e6:
        found = mk.tune(RIDGE, unit * x, y).learner.kernel.lengthscale
        assert found / unit == pytest.approx(alike.kernel.lengthscale, rel=0.05)
    for score in mk.objectives.prequential, mk.objectives.forward_chaining:
        assert score(SGD, x, y * [1, 1000], scales=[1, 1000]) == pytest.approx(score(SGD, x, y))
    with pytest.raises(ValueError, match="one number for each of the 2 outputs"):
        mk.objectives.leave_one_out(RIDGE, x, y, scales=[1, 2, 3])


class Ridged(mk.kernels.Kernel):
    direction: jax.Array
    height: float

    def evaluate(self, x, z):
        return self.height / (1 + jnp.sum((x - z) * self.direction) ** 2)


def test_a_users_array_may_change_sign_and_a_single_number_may_not():
    x, noise = np.split(np.random.default_rng(0).normal(size=(200, 3)), [2], axis=1)
    y = np.tanh(2 * x[:, 0] - x[:, 1]) + 0.05 * noise[:, 0]
    start = mk.KernelRidge(Ridged(jnp.array([1e-3, 2e-4]), 1.0), 1e-2)
    first, second = mk.tune(start, 1000 * x, y).learner.kernel.direction
    assert first / second == pytest.approx(-2, rel=0.05)
    numbers, to_learner = mk.tuning.unconstrain(start)
    kernel = to_learner(numbers - 5).kernel
    assert kernel.direction.max() < 0 < kernel.height


def test_every_vector_is_a_valid_learner_and_can_leave_a_limit():
    sgd = mk.KernelSGD(mk.kernels.Gaussian([1.0, 2.0]), mk.PowerDecay(0.5, 0.5))
    numbers, to_learner = mk.tuning.unconstrain(sgd)
    for found, given in zip(*map(jax.tree.leaves, (to_learner(numbers), sgd)), strict=True):
        np.testing.assert_allclose(found, given)
    for shift in -100.0, 100.0:
        learner = to_learner(numbers + shift)
        step, regularization = learner.schedule(0)
        assert min(step, regularization, *learner.kernel.lengthscale) > 0
        assert step * (regularization + 1) <= 1
    numbers, to_learner = mk.tuning.unconstrain(sgd, trainable="step_size.initial")
    assert jax.grad(lambda at: to_learner(at).step_size.initial)(numbers + 1) < 0


def test_a_gradient_in_the_chain_is_right_or_refused():
    def risk(height):
        chain = mk.Chain(
            jax.tree_util.Partial(lambda a, x, u: a * jnp.sin(3 * x) + 0.3 * u, height)
        )
        return mk.objectives.simulated_risk(RIDGE, chain, 20, key=jax.random.key(0), start=0.5)

    both = jax.jit(jax.value_and_grad(risk))
    difference = (both(0.50001)[0] - both(0.49999)[0]) / 2e-5
    assert both(0.5)[1] == pytest.approx(float(difference), rel=1e-3)
    for height in 0.7, 1.2:
        with pytest.raises(Exception, match="expands small distances"):
            jax.block_until_ready(both(height))
