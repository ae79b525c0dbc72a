import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import jaxmk as mk
from jaxmk.bounds import trajectory_sgd_risk
from jaxmk.inference import online_risk
from tests.inference.systems import gaussian, hetero, pairs, violated

X, Y = np.zeros(200), np.tile([1.0, 0.0, 1.0, 1.0], 50)
KERNEL = mk.kernels.Gaussian(0.3)


def by_optimisation(gram, y, made, norm, width, delta=0.05):
    values, vectors = np.linalg.eigh(gram)
    features = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-13]
    ball = {"type": "ineq", "fun": lambda w: norm**2 - w @ w, "jac": lambda w: -2 * w}

    def regret(share):
        def loss(w):
            gaps = features @ w - made
            slope = 2 * features.T @ (share * gaps - y + made)
            return share * gaps @ gaps - 2 * (y - made) @ gaps, slope

        start = np.zeros(features.shape[1])
        options = {"ftol": 1e-12, "maxiter": 1000}
        return -minimize(loss, start, jac=True, constraints=ball, options=options).fun

    rates = 3 / 4, 1 / 2, 1 / 4, 1 / 16, 1 / 64
    return min(regret(1 - k) + width**2 * np.log(5 / delta) / (2 * k) for k in rates) / len(y)


@pytest.mark.parametrize(
    ("norm", "y_range", "expected"),
    [(np.inf, (0, 1), 0.379385), (np.inf, None, 0.326931), (0.5, (0, 1), 0.241776)],
)
def test_the_reference_values(norm, y_range, expected):
    bound = online_risk(X, Y, 0.25, KERNEL, norm=norm, y_range=y_range)
    assert bound.value == pytest.approx(expected, abs=1e-6)
    assert bound.asymptotic == (y_range is None)


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.floats(0.01, 30))
def test_the_value_is_that_of_a_general_optimiser(seed, norm):
    (x,), (y,), _ = pairs(hetero, 200, seed=seed)
    bound = online_risk(x, y, x / 3, KERNEL, norm=norm, y_range=(-1, 1))
    assert bound.value == pytest.approx(by_optimisation(gaussian(x, x), y, x / 3, norm, 2), 1e-5)


def test_traced_float32_outputs_share_the_failure_probability():
    x, y, _ = pairs(hetero, 40, 2)
    expected = by_optimisation(gaussian(x[1], x[1]), y[1], 0.1, 3.0, 2, delta=0.025)
    with jax.enable_x64(False):
        run = jax.vmap(lambda x, y: online_risk(x, y, 0.1, KERNEL, norm=3.0, y_range=(-1, 1)))
        found = np.asarray(jax.jit(run)(x, np.stack([x, y], axis=2)).value)
    assert (found.shape, found.dtype) == ((2, 2), np.float32)
    assert found[1, 1] == pytest.approx(expected, rel=2e-3)


def test_a_batch_does_not_multiply_the_memory_kept_for_rough_kernels():
    run = jax.vmap(lambda x: online_risk(x, x, 0.0, KERNEL, norm=1.0, y_range=(-1, 1)).value)
    program = jax.jit(run).lower(np.zeros((1000, 140))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1000 * 140**2 * 8


@pytest.mark.parametrize(("y_range", "planted"), [((-1, 1), 0.3), (None, 0.7)])
def test_it_holds_for_sgd_and_a_part_of_it_would_not(y_range, planted):
    # Coin flips have mean 0, so the excess risk of a prediction is its square.
    flips = np.random.default_rng(0).choice([-1.0, 1.0], (100, 1001))
    sgd = mk.KernelSGD(mk.kernels.Delta(), 0.1, 0.0, solver=mk.solvers.LowRank(2))
    x, y = flips[:, :-1], flips[:, 1:]
    made = y - np.asarray(jax.jit(jax.vmap(sgd.prequential_errors))(x, y))
    risks = np.mean(made**2, axis=1)
    bounds = np.array(
        [
            online_risk(*run, sgd.kernel, norm=np.inf, y_range=y_range).value
            for run in zip(x, y, made, strict=True)
        ]
    )
    assert np.mean(risks > bounds) <= 0.05 < np.mean(risks > planted * bounds)
    before = float(trajectory_sgd_risk(1000, 0.1, target_norm=0, noise_bound=1).value)
    assert np.mean(risks > before) <= 0.05 < np.mean(risks > before / 2)


def test_an_infinite_norm_needs_a_finite_rank():
    (x,), (y,), _ = pairs(hetero, 200)
    assert "rank" in violated(online_risk(x, y, 0, KERNEL, norm=np.inf, y_range=(-1, 1)))
    line = online_risk(x, y, 0, mk.kernels.Linear(1.0), norm=np.inf, y_range=(-1, 1))
    assert line.terms["regret"] == pytest.approx(np.mean(np.polyval(np.polyfit(x, y, 1), x) ** 2))
    assert line.valid


def test_data_outside_the_range_leave_no_value():
    assert online_risk(X, Y, 0.25, KERNEL, norm=1, y_range=(0, 0.9)).value == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": Y[1:]}, "shape of y"),
        ({"predictions": np.nan}, "predictions has a NaN"),
        ({"norm": -1}, "norm must be"),
        ({"kernel": "Gaussian"}, "kernel"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        online_risk(**{"x": X, "y": Y, "predictions": 0, "kernel": KERNEL, "norm": 1} | arguments)


def test_the_bound_before_any_data():
    constants = {"target_norm": 1, "noise_bound": 1}
    given, best = (trajectory_sgd_risk(10_000, step, **constants) for step in (0.01, None))
    assert given.value == pytest.approx(0.0205991, abs=1e-7)
    assert best.terms["step_size"] == pytest.approx(0.01)
    assert "step" in violated(trajectory_sgd_risk(10_000, 0.3, kernel_bound=2, **constants))
