import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize

import jaxmk as mk
from jaxmk import objectives
from jaxmk.kernels import Gaussian
from jaxmk.solvers import Exact, LowRank
from tests.compilations import counting_compilations
from tests.references import noisy_path
from tests.tuning.test_data_objectives import leave_one_out_by_inverse

pytestmark = pytest.mark.filterwarnings("ignore:Tuning ran to a limit")

X = np.random.default_rng(0).uniform(-3, 3, 80)
NOISE = np.random.default_rng(1).normal(size=80)
Y = np.sinc(X) + 0.1 * NOISE
RIDGE = mk.KernelRidge(Gaussian(2.0), 0.05)
SGD = mk.KernelSGD(Gaussian(1.0), mk.PowerDecay(0.2, 0.5), mk.PowerDecay(0.1, 0.3))


@pytest.fixture(scope="module")
def least_loss():
    def loss(logarithms):
        return leave_one_out_by_inverse(X, Y, np.exp(logarithms))

    return minimize(loss, np.log([0.7, 1e-3]), method="Nelder-Mead", tol=1e-8).fun


def test_ridge_reaches_the_minimum_and_reports_its_path(least_loss):
    with warnings.catch_warnings(action="error"):
        result = mk.tune(RIDGE, X, Y)
    tuned = result.learner
    assert (result.stop_reason, result.at_limit, tuned.solver) == ("converged", (), RIDGE.solver)
    assert isinstance(tuned.regularization, np.float64)
    np.testing.assert_allclose(result.loss, least_loss, rtol=3e-4)
    points = np.stack([result.path["kernel.lengthscale"], result.path["regularization"]], axis=1)
    np.testing.assert_allclose(points[0], [2.0, 0.05])
    assert points[-1].tolist() == [tuned.kernel.lengthscale, tuned.regularization]
    np.testing.assert_allclose(result.history, [leave_one_out_by_inverse(X, Y, p) for p in points])
    assert (result.initial_loss, result.loss) == (result.history[0], result.history[-1])


def test_other_data_compile_nothing_and_the_units_of_y_do_not_matter():
    plain = mk.tune(RIDGE, X, Y)
    with counting_compilations() as compilations:
        scaled = mk.tune(RIDGE, X, 1e-9 * Y)
    assert compilations() == 0
    np.testing.assert_allclose(scaled.history, 1e-18 * plain.history, rtol=1e-6)


@pytest.mark.parametrize("optimizer", [optax.adam(0.2), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_any_optax_optimizer_serves(optimizer, least_loss):
    result = mk.tune(RIDGE, X, Y, optimizer=optimizer, max_steps=300)
    np.testing.assert_allclose(result.loss, least_loss, rtol=2e-3)


def test_it_never_returns_worse_than_the_start():
    result = mk.tune(RIDGE, X, Y, optimizer=optax.scale(10.0), max_steps=3)
    assert result.history[-1] > result.initial_loss == result.loss
    assert result.learner is RIDGE
    assert (result.stop_reason, len(result.history)) == ("max_steps", 4)


def test_a_value_that_runs_to_a_limit_is_reported():
    with pytest.warns(UserWarning, match="limit in regularization"):
        result = mk.tune(RIDGE, X, np.sin(X))
    assert result.at_limit == ("regularization",)


def test_a_plateau_is_reported():
    ridge, score = mk.KernelRidge(Gaussian(1e-7), 0.05), mk.objectives.leave_one_out
    with pytest.warns(UserWarning, match="flat"):
        assert mk.tune(ridge, X, Y, objective=score).stop_reason == "flat"


def test_further_starts_find_a_deeper_minimum():
    def two_wells(ridge):
        position = jnp.log(ridge.kernel.lengthscale / 2)
        return 3 - jnp.exp(-4 * position**2) - 2 * jnp.exp(-4 * (position + 2) ** 2) + position / 99

    options = {"objective": two_wells, "trainable": "lengthscale"}
    assert mk.tune(RIDGE, **options).loss > 1.9
    assert mk.tune(RIDGE, num_starts=6, **options).loss < 1


def test_starts_run_side_by_side_through_a_factorisation(least_loss):
    np.testing.assert_allclose(mk.tune(RIDGE, X, Y, num_starts=3).loss, least_loss, rtol=3e-4)


def test_the_default_step_is_tuned_and_stays_stable_for_an_unbounded_kernel():
    sgd = mk.KernelSGD(mk.kernels.Polynomial(3))
    x = np.append(3.0, X[1:])
    y = x**3 + NOISE
    result = mk.tune(sgd, x, y, trainable=["step_size", "regularization"])
    step, regularization = result.learner.step_size, result.learner.regularization
    assert result.learner.kernel.offset == step.offset == regularization.offset == 1
    assert step(0) * (regularization(0) + (1 + 3.0**2) ** 3) <= 1
    scores = [objectives.prequential(each, x, y) for each in (sgd, result.learner)]
    np.testing.assert_allclose([result.initial_loss, result.loss], scores)


def test_schedules_take_the_same_steps_in_forward_and_reverse_mode():
    options = {"trainable": ["step_size", "regularization"], "num_starts": 2, "max_steps": 3}
    forward = mk.tune(SGD, X, Y, **options)
    reverse = mk.tune(SGD, X, Y, objective=partial(objectives.prequential), **options)
    np.testing.assert_allclose(forward.history, reverse.history, rtol=1e-9)


def wants_fast_decay(sgd):
    step, regularization = sgd.step_size, sgd.regularization
    return (step.power - 0.9) ** 2 + (regularization.power - 0.7) ** 2 + 1 / step.initial


@pytest.mark.parametrize(
    ("trainable", "theorem_region", "expected"),
    [
        ("power", False, [0.2, 0.9, 0.7]),
        ("power", True, [0.2, 0.6, 0.4]),
        ("step_size", True, [1 / 1.1, 0.7, 0.3]),
        ("regularization.power", True, [0.2, 0.5, 0.5]),
    ],
)
def test_constraints_hold_and_the_rest_is_frozen(trainable, theorem_region, expected):
    options = {"trainable": trainable, "theorem_region": theorem_region, "tolerance": 1e-12}
    tuned = mk.tune(SGD, objective=wants_fast_decay, **options).learner
    found = tuned.step_size.initial, tuned.step_size.power, tuned.regularization.power
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert (tuned.kernel.lengthscale, tuned.regularization.initial) == (1.0, 0.1)


def test_a_diverging_start_is_brought_back():
    result = mk.tune(mk.KernelSGD(Gaussian(), 50.0, 0.0), X, Y)
    assert result.initial_loss == np.inf
    assert result.loss < np.mean(Y**2) / 2
    assert result.learner.regularization.initial == 0


def test_a_schedule_tuned_without_data_beats_a_well_chosen_one():
    risk = partial(objectives.expected_risk, problem=mk.catalog.FiveState(), num_samples=200)
    chosen = mk.KernelSGD(Gaussian(1.0), mk.PowerDecay(0.9, 0.5), mk.PowerDecay(0.01, 0.5))
    sgd = mk.bounds.rate_optimal_sgd(Gaussian(1.0))
    result = mk.tune(sgd, objective=risk, trainable=["step_size", "regularization"], max_steps=15)
    assert result.loss < risk(chosen) < result.initial_loss


def test_forgetting_is_found_for_a_target_that_drifts():
    y = np.cos(np.arange(80) / 8) + 0.1 * NOISE
    result = mk.tune(mk.KernelRLS(Gaussian(5.0), solver=LowRank(16)), X, y, trainable="forgetting")
    assert result.learner.forgetting < 0.8
    assert result.loss < result.initial_loss / 4


def test_the_basis_grows_with_a_falling_lengthscale():
    x, y = noisy_path(1800)
    y = y + np.sin(40 * x) + np.sin(110 * x)
    ridge = mk.KernelRidge(Gaussian(0.15), 1e-6)
    room = 2 * ridge.resolve_solver(x).solver.max_rank
    result = mk.tune(ridge, x, y, trainable="lengthscale")
    tuned = result.learner
    assert tuned.fit(x, y).rank > room
    expected = leave_one_out_by_inverse(x, y, [tuned.kernel.lengthscale, 1e-6])
    np.testing.assert_allclose(result.loss, expected, rtol=1e-6)
    assert isinstance(result.solver, LowRank)


@pytest.mark.filterwarnings("ignore:.*approximate below")
def test_a_search_ends_where_no_rank_is_safe():
    x, _ = noisy_path(10_500, outputs=2)
    ridge = mk.KernelRidge(Gaussian(), [1e-10, 1e-10])

    def wants_longer(ridge):
        return jnp.log(ridge.kernel.lengthscale / 2) ** 2

    result = mk.tune(ridge, x, objective=wants_longer, trainable="lengthscale")
    assert result.solver.max_rank <= 64


@pytest.mark.parametrize("tolerance", [None, 1e-9], ids=["on landmarks", "then exactly"])
def test_a_large_exact_search_starts_on_landmarks_and_reports_exact_scores(tolerance):
    x, y = noisy_path(1500, dimension=3)
    start = np.array([0.6, 1e-3])
    result = mk.tune(mk.KernelRidge(Gaussian(start[0]), start[1]), x, y, tolerance=tolerance)
    found = np.array([result.learner.kernel.lengthscale, result.learner.regularization])
    scores = [leave_one_out_by_inverse(x, y, point) for point in (start, found)]
    np.testing.assert_allclose([result.initial_loss, result.loss], scores, rtol=1e-7)
    assert result.solver == Exact()
    for factors in [1.1, 1], [0.9, 1], [1, 2], [1, 0.5]:
        assert leave_one_out_by_inverse(x, y, found * factors) > (1 - 1e-3) * result.loss


def test_a_chosen_rank_that_falls_short_is_reported():
    def wants_short(ridge):
        return jnp.log(ridge.kernel.lengthscale / 0.1) ** 2

    ridge = mk.KernelRidge(Gaussian(5.0), solver=LowRank(16))
    with pytest.warns(UserWarning, match="max_rank=16 .* approximate"):
        mk.tune(ridge, X, objective=wants_short)
    with pytest.warns(UserWarning, match="cannot check"):
        mk.tune(ridge, objective=wants_short)


def test_a_coupling_stays_positive_semi_definite():
    def wants_indefinite(sgd):
        return jnp.sum((sgd.kernel.coupling - np.array([[1.0, 3.0], [3.0, 1.0]])) ** 2)

    sgd = mk.KernelSGD(mk.kernels.Separable(Gaussian(), np.eye(2)), regularization=[0.1, 0.2])
    tuned = mk.tune(sgd, objective=wants_indefinite, tolerance=1e-12).learner
    np.testing.assert_allclose(tuned.kernel.coupling, 2, atol=1e-4)


def test_each_output_gets_its_own_regularization():
    ridge = mk.KernelRidge(Gaussian(0.7), [0.01, 0.01], solver=Exact())
    result = mk.tune(ridge, X, np.stack([Y, NOISE], axis=1), trainable="regularization")
    smooth, noisy = result.learner.regularization
    assert noisy > 10 * smooth


def test_an_irrelevant_input_is_switched_off_in_float32():
    x = np.stack([X, np.random.default_rng(2).normal(size=80)], axis=1).astype(np.float32)
    with jax.enable_x64(False):
        result = mk.tune(
            mk.KernelRidge(Gaussian([1.0, 1.0]), 0.01),
            x,
            Y.astype(np.float32),
            objective=objectives.negative_log_likelihood,
        )
    relevant, irrelevant = result.learner.kernel.lengthscale
    assert 0.4 < relevant < 1.2 < 10 < irrelevant


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.tune(RIDGE), "needs x and y"),
        (lambda: mk.tune(RIDGE, y=Y), "without x"),
        (
            lambda: mk.tune(RIDGE, X, Y, trainable="lenghtscale"),
            "'lenghtscale'.* kernel.lengthscale",
        ),
        (lambda: mk.tune(RIDGE, X, Y, trainable=[]), "nothing to tune"),
        (lambda: mk.tune(RIDGE, X, Y, trainable=len), "list of names"),
        (lambda: mk.tune(RIDGE, X, Y, optimizer="adam"), "optax.adam"),
        (lambda: mk.tune(RIDGE, X, Y, objective=lambda ridge: 0.0), r"objective\(learner, x, y\)"),
        (lambda: mk.tune(RIDGE, objective=lambda ridge: jnp.ones(2)), "one number"),
        (lambda: mk.tune(RIDGE, objective=lambda ridge: jnp.nan), "not finite at the start"),
        (lambda: mk.tune(RIDGE, X, Y, theorem_region=True), "starts inside"),
        (lambda: jax.jit(lambda y: mk.tune(RIDGE, X, y))(Y), "eager"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
