import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import Exact, Expansion, LowRank
from tests.references import gaussian_gram, noisy_path, sgd_loop

KERNEL = mk.kernels.Gaussian(0.5)
QUERIES = np.linspace(0, 1, 7)
both_solvers = pytest.mark.parametrize("solver", [Exact(), LowRank(16)], ids=["exact", "low"])


def decay(initial, power, length):
    return initial * np.arange(1.0, length + 1) ** -power


@both_solvers
@given(
    length=st.one_of(st.integers(1, 1400), st.sampled_from([255, 256, 257, 1024, 1025])),
    split=st.floats(0, 1),
    step=st.floats(0.05, 0.6),
    step_power=st.floats(0, 1),
    penalty=st.sampled_from([0.0, 0.01, 0.5, 2.0]),
    penalty_power=st.floats(0, 1),
)
def test_equals_the_plain_recursion(
    solver, length, split, step, step_power, penalty, penalty_power
):
    x, y = noisy_path(length, seed=length)
    schedules = mk.PowerDecay(step, step_power), mk.PowerDecay(penalty, penalty_power)
    steps, penalties = decay(step, step_power, length), decay(penalty, penalty_power, length)
    errors, expected = sgd_loop(x, y, steps, penalties, QUERIES, 0.5)

    cut = int(split * length)
    empty = mk.KernelSGD(KERNEL, *schedules, solver=solver).init(x, y, capacity=2048)
    early, model = empty.predict_then_update(x[:cut], y[:cut])
    late, model = model.predict_then_update(x[cut:], y[cut:])

    tolerance = 1e-10 if solver == Exact() else 1e-6
    assert_allclose(model.predict(QUERIES), expected, atol=tolerance)
    assert_allclose(y - np.concatenate([early, late]), errors, atol=tolerance)
    assert model.num_samples == length


@pytest.mark.parametrize("shrink", [0.3, 0.95, 1.0, 1.5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_any_shrink_is_safe(shrink, dtype, tolerance):
    x, y = noisy_path(700)
    _, expected = sgd_loop(x, y, np.full(700, 0.2), np.full(700, shrink / 0.2), QUERIES, 0.5)
    model = mk.KernelSGD(KERNEL, 0.2, shrink / 0.2).fit(x.astype(dtype), y.astype(dtype))
    assert model.predict(QUERIES).dtype == dtype
    assert_allclose(model.predict(QUERIES), expected, atol=tolerance)


def test_worked_example_in_fractions():
    sgd = mk.KernelSGD(mk.kernels.Linear(1.0), mk.PowerDecay(1, 1, 2), lambda t: 0.5 ** (t + 1))
    x, y = [1, 0.5, -1], [0.5, -1, 0.5]
    assert_allclose(sgd.prequential_errors(x, y), [1 / 2, -11 / 8, 35 / 48])
    expansion = sgd.fit(x, y).expansion
    assert_allclose(expansion.coefficients[:4], [341 / 1536, -341 / 768, 35 / 192, 0])
    assert_allclose(expansion([0.0, 1.0]), [-61 / 1536, -61 / 1536 - 35 / 192])


@both_solvers
def test_average_with_a_start_vector_targets_and_an_optax_schedule(solver):
    x, y = noisy_path(300, outputs=2)
    schedule = optax.linear_schedule(0.8, 0.1, 200)
    steps = np.interp(np.arange(300), [0, 200], [0.8, 0.1])

    def start(points):
        return jnp.stack([points, 1 - points], axis=1)

    sgd = mk.KernelSGD(KERNEL, schedule, 0.02, initial_function=start, average=True, solver=solver)
    errors, expected = sgd_loop(x, y, steps, np.full(300, 0.02), QUERIES, 0.5, start, average=True)
    predictions, model = sgd.init(x, y, capacity=512).predict_then_update(x[:99], y[:99])
    later, model = model.predict_then_update(x[99:], y[99:])
    assert_allclose(y - np.concatenate([predictions, later]), errors, atol=1e-9)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-9)
    with pytest.raises(ValueError, match="initial_function"):
        model.rkhs_norm()


def test_a_model_as_the_start_continues_its_run():
    x, y = noisy_path(60)
    sgd = mk.KernelSGD(KERNEL, 0.3, 0.1)
    resumed = mk.KernelSGD(KERNEL, 0.3, 0.1, initial_function=sgd.fit(x[:30], y[:30]))
    whole, parts = sgd.fit(x, y), resumed.fit(x[30:], y[30:])
    assert_allclose(parts.predict(QUERIES), whole.predict(QUERIES), atol=1e-12)
    coefficients = np.asarray(whole.expansion.coefficients)[:60]
    norm = np.sqrt(coefficients @ gaussian_gram(x, x, 0.5) @ coefficients)
    assert_allclose([whole.rkhs_norm(), parts.rkhs_norm()], norm)


def test_a_start_in_another_kernel_has_no_norm():
    start = Expansion(mk.kernels.Gaussian(2.0), [0.0], [1.0])
    model = mk.KernelSGD(KERNEL, initial_function=start).init([0.0], [0.0])
    with pytest.raises(ValueError, match="same kernel"):
        model.rkhs_norm()


@both_solvers
def test_snapshots_are_the_models_of_the_prefixes(solver):
    x, y = noisy_path(700)
    times = [0, 5, 300, 700]
    models = mk.KernelSGD(KERNEL, 0.3, 0.01, solver=solver).snapshots(x, y, times)
    for time, model in zip(times, models, strict=True):
        _, expected = sgd_loop(x[:time], y[:time], [0.3] * time, [0.01] * time, QUERIES, 0.5)
        assert_allclose(model.predict(QUERIES), expected, atol=1e-10)


def test_snapshot_times_are_checked():
    with pytest.raises(ValueError, match="times must increase"):
        mk.KernelSGD(KERNEL).snapshots([0, 1], [0, 1], [1, 3])


def test_a_constant_step_halves_the_gap():
    models = mk.KernelSGD(KERNEL, 0.5, 0.0).snapshots(np.zeros(3), np.ones(3), [1, 2, 3])
    assert [float(model.predict([0.0])[0]) for model in models] == [0.5, 0.75, 0.875]


@both_solvers
@pytest.mark.parametrize("step", [2.1, 3.0])
def test_divergence_names_the_step_size(solver, step):
    sgd = mk.KernelSGD(KERNEL, step, 0.0, solver=solver)
    with pytest.raises(mk.FitError, match="step size"):
        sgd.fit(np.zeros(2000), np.ones(2000))
    assert sgd.fit(np.zeros(2000), np.ones(2000), throw=False).status == mk.Status.DIVERGED


@pytest.mark.parametrize("solver", [Exact(), LowRank(64)], ids=["exact", "low"])
def test_terms_that_blow_up_out_of_sight_are_divergence(solver):
    with pytest.raises(mk.FitError, match="step size"):
        mk.KernelSGD(KERNEL, 3.0, 1.0, solver=solver).fit(10.0 * np.arange(50), np.ones(50))


def test_a_large_error_of_extrapolation_is_no_divergence():
    x = np.append(np.linspace(0, 1, 50), 1000.0)
    errors = mk.KernelSGD(mk.kernels.Polynomial(3)).prequential_errors(x, np.sin(x))
    assert 1e4 < abs(errors[-1]) < np.inf


def test_a_start_may_have_a_start_of_its_own():
    first = mk.KernelSGD(KERNEL, initial_function=jnp.cos).init([0.0], [0.0])
    second = mk.KernelSGD(KERNEL, initial_function=first).init([0.0], [0.0])
    assert_allclose(second.predict(QUERIES), np.cos(QUERIES))


def test_a_failed_run_has_no_errors_that_look_valid():
    errors = mk.KernelSGD(KERNEL, 3.0).prequential_errors(np.zeros(99), np.ones(99), throw=False)
    assert np.isnan(errors).all()


def test_the_default_step_is_stable_for_an_unbounded_kernel():
    x = np.random.default_rng(0).normal(0, 10, 600)
    kernel = mk.kernels.Polynomial(2)
    with pytest.raises(mk.FitError, match="step size"):
        mk.KernelSGD(kernel, mk.PowerDecay(0.9, 0.5)).fit(x, x**2)
    assert_allclose(mk.KernelSGD(kernel).fit(x, x**2).predict([20.0]), 400, rtol=0.1)


def test_the_default_step_follows_the_largest_kernel_value_so_far():
    x, y = np.array([1.0, 3.0, 2.0]), np.ones(3)
    penalties = decay(0.01, 0.5, 3)
    steps = decay(0.9, 0.5, 3) / (penalties + np.array([1, 9, 9]))
    slope = 0.0
    for t in range(3):
        slope += steps[t] * ((y[t] - slope * x[t]) * x[t] - penalties[t] * slope)
    model = mk.KernelSGD(mk.kernels.Linear()).fit(x[:2], y[:2]).update(x[2:], y[2:])
    assert_allclose(model.predict([1.0]), slope)


def test_float32_keeps_a_shrink_below_its_precision():
    # The first sample is far from the rest, so its term only shrinks, by 2e-8 a step.
    x, y = np.full(4000, 100, np.float32), np.zeros(4000, np.float32)
    x[0], y[0] = 0, 1
    model = mk.KernelSGD(KERNEL, 1.0, 2e-8, solver=Exact()).fit(x, y)
    assert_allclose(1 - model.predict([0.0]), 3999 * 2e-8, rtol=0.02)


def test_a_negative_schedule_is_refused():
    with pytest.raises(mk.FitError, match="hyperparameter"):
        mk.KernelSGD(KERNEL, lambda t: 1.0 - t).fit(np.zeros(5), np.ones(5))


@pytest.mark.filterwarnings("ignore:SGD on")
@pytest.mark.parametrize(("solver", "growth"), [(Exact(), 12), (LowRank(16), 1.01)])
def test_scratch_memory_is_linear_when_exact_and_flat_with_landmarks(solver, growth):
    def scratch(length):
        data = jax.ShapeDtypeStruct((length,), np.float64)
        fit = jax.jit(lambda x, y: mk.KernelSGD(KERNEL, solver=solver).fit(x, y, throw=False))
        return fit.lower(data, data).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**7) <= growth * scratch(10**6)


@both_solvers
@pytest.mark.parametrize("length", [4, 10])
def test_a_short_run_that_ends_far_off_is_divergence(solver, length):
    with pytest.raises(mk.FitError, match="step size"):
        mk.KernelSGD(KERNEL, 3.0, solver=solver).fit(np.zeros(length), np.ones(length))


def test_a_run_that_recovers_from_its_first_steps_is_not():
    sgd = mk.KernelSGD(KERNEL, mk.PowerDecay(5.0, 0.5), 0.0)
    early, late = sgd.snapshots(np.zeros(30), np.ones(30), [6, 30], throw=False)
    assert (early.status, late.status) == (mk.Status.DIVERGED, mk.Status.OK)
    assert_allclose(late.predict([0.0]), 1, atol=1e-6)
