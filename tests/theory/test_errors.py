import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import theory
from jaxmk.solvers import Exact, Expansion

FIVE = mk.catalog.FiveState()
STATES = np.arange(1.0, 6.0)
KERNEL = mk.kernels.Gaussian(1.0)
GRAM = np.exp(-((STATES[:, None] - STATES[None, :]) ** 2) / 2)
LAW = np.array([1181, 1312, 1314, 1296, 1458]) / 6561
MEAN = np.asarray(FIVE.transition_matrix) @ STATES


def norm_of_values(values):
    return np.sqrt(values @ np.linalg.solve(GRAM, values))


def limit_values(law, regularization):
    weighted = GRAM * law[None, :]
    return np.linalg.solve(weighted + regularization * np.eye(5), weighted @ MEAN)


@pytest.fixture(scope="module")
def samples():
    return mk.sampling.transitions(mk.simulate(jax.random.key(0), FIVE, 1.0, 50))


def test_errors_on_a_continuous_chain_match_closed_forms():
    line = Expansion(mk.kernels.Linear(1.0), [0.0, 1.0], [-0.3, 0.5])  # 0.2 + 0.5x
    chain = mk.catalog.Bilinear()
    assert theory.excess_risk(line, chain) == pytest.approx(0.2**2 + 0.2**2 / 3)
    assert theory.rkhs_error(line, chain) == pytest.approx(np.hypot(0.2, 0.2))
    assert theory.stationary_distance(line, jnp.ones_like, chain) ** 2 == pytest.approx(
        0.8**2 + 0.25 / 3
    )
    assert theory.rkhs_error(line, theory.Problem(chain, jnp.square)) == np.inf


def test_vector_outputs_add_their_errors():
    chain = mk.catalog.VectorAutoregression(0.5 * np.eye(2), 0.75**0.5)
    assert theory.excess_risk(jnp.zeros_like, chain) == pytest.approx(2 * 0.25)


def test_the_online_split_matches_linear_algebra_at_the_states(samples):
    sgd = mk.KernelSGD(KERNEL, 0.5, mk.PowerDecay(0.3, 0.5), solver=Exact())
    model = sgd.fit(samples[0][:2], samples[1][:2])
    values, last = np.asarray(model.predict(STATES)), 0.3 * 2**-0.5
    current, limit = limit_values(np.full(5, 0.2), last), limit_values(LAW, last)
    expected = {"sample": values - current, "drift": current - limit, "approximation": limit - MEAN}
    parts = theory.split_online_error(model, FIVE, start=1)
    assert parts == pytest.approx({name: norm_of_values(each) for name, each in expected.items()})
    assert theory.rkhs_error(model, FIVE) == pytest.approx(norm_of_values(values - MEAN))
    assert theory.excess_risk(model, FIVE) == pytest.approx(LAW @ (values - MEAN) ** 2)


def test_the_ridge_split_exceeds_the_risk_by_what_the_fit_gained(samples):
    x, y = (np.asarray(each) for each in samples)
    model = mk.KernelRidge(KERNEL, 0.05, solver=Exact()).fit(x, y)
    parts = theory.split_ridge_risk(model, FIVE, x, y)
    fit, limit, rows = np.asarray(model.predict(STATES)), limit_values(LAW, 0.05), x.astype(int) - 1
    gain = (
        np.mean((limit[rows] - y) ** 2)
        + 0.05 * norm_of_values(limit) ** 2
        - np.mean((fit[rows] - y) ** 2)
    )
    assert gain > 0
    assert sum(parts.values()) == pytest.approx(LAW @ (fit - MEAN) ** 2 + gain)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.excess_risk(mk.KernelRidge(KERNEL), FIVE), "fitted model"),
        (lambda: theory.excess_risk(lambda x: jnp.ones((5, 2)), FIVE), r"\(5, 2\)"),
        (lambda: theory.rkhs_error(jnp.sin, FIVE), "Expansion"),
        (
            lambda: theory.rkhs_distance(
                Expansion(KERNEL, [0.0], [1.0]), Expansion(mk.kernels.Gaussian(2.0), [0.0], [1.0])
            ),
            "same kernel",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
