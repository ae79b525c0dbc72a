import jax
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import bounds
from jaxmk.solvers import Exact, LowRank

KERNEL = mk.kernels.Gaussian(1.0)
X, Y = np.array([0.0, 1, 2]), np.array([1.0, 2, 0])


def band(model):
    return bounds.confidence_band(
        model, [0.5], target_norm=3.0, noise_scale=1.0, failure_probability=0.05
    )


@pytest.mark.parametrize(
    "learner",
    [
        mk.KernelRidge(KERNEL, 0.1, solver=Exact()),
        mk.KernelRidge(KERNEL, 0.1, solver=LowRank(3)),
        mk.KernelRLS(KERNEL, 0.3, solver=Exact()),
    ],
    ids=["ridge", "low rank", "rls"],
)
def test_reference_values(learner):
    model = learner.fit(X, Y)
    bound = band(model)
    found = [
        model.predict([0.5])[0],
        bound.terms["standard_deviation"][0],
        bound.terms["log_determinant"],
        bound.value[0],
    ]
    np.testing.assert_allclose(found, [1.406027735, 0.4273932110, 3.886725907, 3.734660848], 1e-9)


@pytest.mark.filterwarnings("ignore:With max_rank")
@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: mk.KernelRidge(KERNEL, 0.1, solver=LowRank(2)).fit(X, Y), "kernel error"),
        (lambda: mk.KernelRLS(KERNEL, 0.3, forgetting=0.9, solver=Exact()).fit(X, Y), "forgets"),
        (lambda: mk.KernelRidge(KERNEL, 0.1, solver=Exact()).fit(X, Y, weights=X + 1), "weights"),
    ],
)
def test_a_model_outside_the_theorem_gets_no_band(fit, cause):
    bound = band(fit())
    assert bound.value.tolist() == [np.inf]
    assert any(cause in each.statement for each in bound.hypotheses if each.status == "violated")


def test_outputs_share_the_failure_probability():
    ridge = mk.KernelRidge(KERNEL, 0.1, solver=Exact())
    alone = bounds.confidence_band(ridge.fit(X, Y), [0.5], 3.0, 1.0, 0.025).value[0]
    np.testing.assert_allclose(band(ridge.fit(X, np.column_stack([Y, X]))).value, [[alone, alone]])


def test_the_band_is_differentiable_through_the_fit_under_vmap():
    def width(regularization):
        return band(mk.KernelRidge(KERNEL, regularization).fit(X, Y)).value[0]

    widths, slopes = jax.jit(jax.vmap(jax.value_and_grad(width)))(0.1 + np.array([-1e-6, 0, 1e-6]))
    assert slopes[1] == pytest.approx(float(widths[2] - widths[0]) / 2e-6, rel=1e-5)


def test_only_ridge_models_have_a_band():
    with pytest.raises(ValueError, match="KernelRidge or"):
        band(mk.KernelRidge(KERNEL))


def test_unequal_weights_make_a_band_invalid_whatever_their_sum():
    x, ridge = np.linspace(0, 1, 20), mk.KernelRidge(mk.kernels.Gaussian(), 0.1)
    for pair, is_valid in ([0.01, 1.99], False), ([1.0, 1.0], True):
        model = ridge.fit(x, x, weights=np.tile(pair, 10))
        assert mk.bounds.confidence_band(model, [0.5], 1.0, 1.0).valid == is_valid
