import jax
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import objectives
from jaxmk.kernels import Gaussian
from jaxmk.solvers import Auto, Exact
from tests.tuning.test_data_objectives import STARTS, build, central_differences

FIVE = mk.catalog.FiveState()
REGRESSION = mk.theory.Problem(FIVE, FIVE.target, noise_scale=1.0, noise="uniform")
KEY = jax.random.key(0)


def simulated(problem, **options):
    return lambda learner: objectives.simulated_risk(
        learner, problem, 24, key=KEY, num_seeds=2, **options
    )


@pytest.mark.parametrize(
    ("kind", "solver", "objective"),
    [
        ("sgd", Exact(), simulated(mk.catalog.Bilinear(), sampling="skeleton", spacing=2)),
        ("ridge", Auto(), simulated(REGRESSION, sampling="capped", spacing=3, start=1)),
        ("forgetful", Exact(), simulated(FIVE, sampling="diagonal", start=1)),
        ("sgd", Auto(), lambda sgd: objectives.expected_risk(sgd, FIVE, 50)),
        ("ridge", Auto(), lambda ridge: objectives.bound(ridge, REGRESSION, 1000, name="covering")),
        (
            "sgd",
            Auto(),
            lambda sgd: objectives.bound(sgd, FIVE, 50, name="finite_sum", sampling="diagonal"),
        ),
    ],
    ids=["simulated-sgd", "simulated-ridge", "simulated-rls", "expected", "covering", "finite_sum"],
)
def test_gradients_match_finite_differences(kind, solver, objective):
    both = jax.jit(jax.value_and_grad(lambda p: objective(build(kind, p, solver))))
    point = np.array(STARTS[kind])
    value, gradient = both(point)
    expected = central_differences(lambda p: float(both(p)[0]), point)
    assert np.isfinite(value)
    assert np.all(expected != 0)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4)


def test_simulated_risk_tends_to_the_expected_risk():
    sgd = mk.bounds.rate_optimal_sgd(Gaussian(1.0))
    risk = objectives.simulated_risk(sgd, FIVE, 24, key=KEY, num_seeds=4000, start=1)
    np.testing.assert_allclose(risk, objectives.expected_risk(sgd, FIVE, 24, start=1), rtol=0.015)


def test_a_violated_bound_scores_inf_and_an_unknown_one_is_an_error():
    ridge = mk.KernelRidge(Gaussian(1.0), 0.01)
    assert objectives.bound(ridge, REGRESSION, 1000, name="independent") == np.inf
    with pytest.raises(ValueError, match="Choose from covering"):
        objectives.bound(ridge, REGRESSION, 1000, name="finite_sum")


def test_a_users_own_chain_is_scored_as_its_twin_in_the_catalog():
    own = mk.Chain(lambda x, u: 0.6 * x + 0.5 * jax.scipy.special.ndtri(u))

    def risk(lengthscale, chain):
        ridge = mk.KernelRidge(Gaussian(lengthscale), 0.3, solver=Exact())
        return simulated(chain, start=0.0)(ridge)

    twin = mk.catalog.Autoregression(0.6, 0.5)
    # Away from the best lengthscale, where the slope would be below the simulated truth's noise.
    both = (jax.value_and_grad(risk)(0.25, chain) for chain in (own, twin))
    np.testing.assert_allclose(*both, rtol=0.15)
    with pytest.raises(ValueError, match="needs a start"):
        simulated(own)(mk.KernelRidge(Gaussian(1.0)))
