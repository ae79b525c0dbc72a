"""What every learner promises, with every solver."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, Exact, LowRank
from tests.compilations import counting_compilations
from tests.references import noisy_path, ridge_solve, sgd_loop

KERNEL = mk.kernels.Gaussian(0.5)
QUERIES = np.linspace(0, 1, 7)
KINDS = [mk.KernelSGD, mk.KernelRidge, mk.KernelRLS]
every_kind = pytest.mark.parametrize("kind", KINDS)
online_kinds = pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRLS])
both_solvers = pytest.mark.parametrize("solver", [Exact(), LowRank(16)], ids=["exact", "low"])


def build(kind, lengthscale, strength, solver):
    steps = (0.4,) if kind is mk.KernelSGD else ()
    return kind(mk.kernels.Gaussian(lengthscale), *steps, strength, solver=solver)


def reference(kind, lengthscale, strength, x, y):
    if kind is mk.KernelSGD:
        return sgd_loop(x, y, [0.4] * len(x), [strength] * len(x), QUERIES, lengthscale)[1]
    penalty = strength * (len(x) if kind is mk.KernelRidge else 1)
    return ridge_solve(x, y, penalty, QUERIES, lengthscale)


@pytest.mark.parametrize(
    ("kind", "solver", "length"),
    [(kind, Exact(), 300) for kind in KINDS]
    + [(kind, LowRank(16), 800) for kind in KINDS]
    + [(mk.KernelRidge, ConjugateGradient(4, 1e-10), 300)],
)
def test_jit_of_vmap_of_grad_matches_finite_differences_of_numpy(kind, solver, length):
    def total(settings, x, y):
        return build(kind, *settings, solver).fit(x, y, throw=False).predict(QUERIES).sum()

    xs, ys = map(np.stack, zip(*(noisy_path(length, seed=seed) for seed in (0, 1)), strict=True))
    settings = np.array([0.5, 0.02])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total), (None, 0, 0)))(settings, xs, ys)

    for x, y, value, slope in zip(xs, ys, values, slopes, strict=True):
        assert_allclose(value, reference(kind, *settings, x, y).sum(), rtol=1e-8)
        for index, shift in enumerate(1e-6 * np.eye(2)):
            up, down = (reference(kind, *(settings + s), x, y).sum() for s in (shift, -shift))
            assert_allclose(slope[index], (up - down) / 2e-6, rtol=1e-4, atol=1e-6)


@online_kinds
@both_solvers
def test_a_model_is_a_carry_for_scan(kind, solver):
    x, y = noisy_path(50)

    def step(model, sample):
        return model.update(*sample, throw=False), None

    empty = build(kind, 0.5, 0.02, solver).init(x[:0], y[:0], capacity=64)
    model, _ = jax.lax.scan(step, empty, (x[:, None], y[:, None]))
    assert model.num_samples == 50
    assert_allclose(model.predict(QUERIES), reference(kind, 0.5, 0.02, x, y), atol=1e-6)


@online_kinds
def test_a_traced_update_reports_overflow_and_an_eager_one_grows(kind):
    x, y = noisy_path(10)
    empty = build(kind, 0.5, 0.02, None).init(x, y, capacity=6)
    full = jax.jit(lambda model: model.update(x, y, throw=False))(empty)
    assert (full.status, full.num_samples) == (mk.Status.CAPACITY_EXCEEDED, 6)
    assert_allclose(full.predict(QUERIES), reference(kind, 0.5, 0.02, x[:6], y[:6]), atol=1e-12)
    with pytest.raises(Exception, match="The model is full"):
        jax.block_until_ready(jax.jit(lambda model: model.update(x, y))(empty))
    assert_allclose(empty.update(x, y).predict(QUERIES), reference(kind, 0.5, 0.02, x, y))


@online_kinds
def test_padding_changes_no_gradient(kind):
    x, y = noisy_path(6)

    def total(lengthscale, capacity):
        model = build(kind, lengthscale, 0.02, Exact()).init(x, y, capacity=capacity)
        model = model.update(x[:3], y[:3], throw=False).update(x[3:], y[3:], throw=False)
        return model.predict(QUERIES).sum()

    up, down = (reference(kind, 0.5 + shift, 0.02, x, y).sum() for shift in (1e-6, -1e-6))
    assert_allclose(jax.jit(jax.grad(total), static_argnums=1)(0.5, 1100), (up - down) / 2e-6, 1e-6)


@online_kinds
@both_solvers
def test_many_small_updates_compile_a_handful_of_times(kind, solver):
    x, y = noisy_path(201)
    learner = kind(mk.kernels.Matern52(30.0), solver=solver if solver == Exact() else LowRank(64))
    model = learner.fit(x[:1], y[:1])
    with counting_compilations() as compilations:
        for t in range(1, 201):
            model = model.update(x[t : t + 1], y[t : t + 1])
            model.predict(x[t : t + 1])
    assert 1 <= compilations() <= 4


@every_kind
def test_other_sizes_and_settings_do_not_compile_again(kind):
    x, y = noisy_path(250)
    build(kind, 0.5, 0.02, None).fit(x[:100], y[:100]).predict(x[:50])
    with counting_compilations() as compilations:
        for length in (101, 170, 250):
            build(kind, length / 100, 1 / length, None).fit(x[:length], y[:length]).predict(x)
    assert compilations() == 0


@every_kind
def test_everything_works_with_x64_off(kind):
    x, y = noisy_path(5000)
    with jax.enable_x64(False):
        model = build(kind, 0.5, 0.02, None).fit(x, y)
        predictions = model.predict(QUERIES)
    assert predictions.dtype == np.float32
    assert isinstance(model.solver, LowRank)
    assert_allclose(predictions, build(kind, 0.5, 0.02, None).fit(x, y).predict(QUERIES), atol=2e-3)


def test_a_float64_model_is_not_rounded_in_silence():
    model = mk.KernelSGD(KERNEL).fit([0.0], [1.0])
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            model.predict([0.0])
        with pytest.raises(ValueError, match="jax_enable_x64"):
            model.update([0.0], [1.0])


def test_a_float64_model_that_was_rounded_on_its_way_is_refused():
    model = mk.KernelRidge(KERNEL).fit([0.0], [1.0])
    with jax.enable_x64(False):
        rounded = pickle.loads(pickle.dumps(model))
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jax.jit(lambda model: model.predict([0.0]))(jax.device_get(model))
    with pytest.raises(ValueError, match="turned into float32"):
        rounded.predict([0.0])


def test_a_float32_stream_takes_close_values_and_refuses_timestamps():
    with jax.enable_x64(False):
        model = mk.KernelSGD(KERNEL).fit([0.0], [1.0]).update([0.7, 0.70001], [20.1, 20.1003])
        assert model.predict([0.7, 0.70001]).shape == (2,)
        model = mk.KernelSGD(KERNEL).fit([1_700_000_000], [1.0])
        with pytest.raises(ValueError, match="does not fit float32"):
            model.update([1_700_000_010], [1.0])


@every_kind
def test_a_cast_is_judged_against_the_lengthscale(kind):
    steps = 0.7 * np.arange(1429)
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="float32"):
            kind(mk.kernels.Gaussian()).fit(1e7 + steps, np.sin(steps))
        model = kind(mk.kernels.Gaussian()).fit([1e7, 0.0], [1.0, 2.0])
        with pytest.raises(ValueError, match="float32"):
            model.predict([1e7 + 0.4])
        assert kind(mk.kernels.Gaussian(500.0)).fit(1e7 + 20 * steps[:99], steps[:99]).status == 0


def test_large_integers_widen_float32_targets():
    model = mk.KernelRidge(KERNEL, 0.0).fit(1_700_000_000 + np.arange(3), np.arange(3, dtype="f4"))
    assert_allclose(model.predict([1_700_000_002]), 2)


def test_methods_can_be_jitted_as_they_are():
    x, y = noisy_path(20)
    model = jax.jit(mk.KernelRidge(mk.kernels.Gaussian([0.5]), 0.1).fit)(x, y)
    assert_allclose(jax.jit(model.predict)(QUERIES), ridge_solve(x, y, 2.0, QUERIES, 0.5))


def test_a_batch_of_models_is_used_under_vmap_only():
    ridge = mk.KernelRidge(mk.kernels.Linear(), 0.0, solver=LowRank(1))
    models = jax.jit(jax.vmap(lambda y: ridge.fit(np.ones(1), y)))(np.array([[2.0], [3.0]]))
    assert_allclose(jax.jit(jax.vmap(lambda model: model.rkhs_norm()))(models), [2, 3])
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        models.rkhs_norm()


@pytest.mark.parametrize(
    "make",
    [lambda v: mk.KernelRidge(KERNEL, -v / 1000), lambda v: mk.KernelRLS(KERNEL, forgetting=v)],
)
def test_a_traced_hyperparameter_out_of_range_is_a_status(make):
    fit = jax.jit(lambda value: make(value).fit([0.0, 9.0], [1.0, 2.0], throw=False).status)
    assert fit(1.5) == mk.Status.INVALID_INPUT


def test_timestamps_do_not_collapse_in_float32():
    with jax.enable_x64(False), pytest.raises(ValueError, match="does not fit float32"):
        mk.KernelRidge(KERNEL).fit(1_700_000_000 + np.arange(200), np.zeros(200))


@every_kind
def test_predictions_have_the_shape_of_the_targets(kind):
    x, y = noisy_path(5)
    learner = kind(KERNEL)
    assert learner.fit(x, y).predict(np.zeros((3, 1))).shape == (3,)
    assert learner.fit(pd.DataFrame({"x": x}), pd.DataFrame({"y": y})).predict([0, 1]).shape == (
        2,
        1,
    )
    assert learner.fit(x, y).predict([]).shape == (0,)


def test_a_model_prints_as_one_line():
    model = mk.KernelRidge(KERNEL).fit([0, 0, 1], [1, 2, 3])
    assert repr(model) == "RidgeModel(num_samples=3, rank=2, solver=Exact(), status=OK)"


def test_many_queries_need_memory_of_the_order_of_the_output():
    queries = np.linspace(0, 1, 200_000)
    for length in (3, 3000):
        function = mk.solvers.Expansion(KERNEL, np.linspace(0, 1, length), np.ones(length))
        plan = jax.jit(lambda f, q: f(q)).lower(function, queries).compile().memory_analysis()
        assert plan.temp_size_in_bytes < 5 * queries.nbytes
    x, y = noisy_path(3)
    predictions = mk.KernelRidge(KERNEL, 0.1).fit(x, y).predict(queries)
    assert_allclose(predictions, ridge_solve(x, y, 0.3, queries, 0.5), atol=1e-12)


@every_kind
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 1, np.nan], [0, 1, 2], "x has a NaN or infinite value in row 2"),
        ([0, 1, 2], [0, np.inf, 2], "y has a NaN or infinite value in row 1"),
        ([], [], "empty"),
        ([0, 1, 2], [0, 1], r"\(3,\) and \(2,\)"),
        (1.0, 1.0, "leading axis"),
        (["a"], [1], "numbers"),
    ],
)
def test_bad_samples_get_one_line(kind, x, y, message):
    with pytest.raises(ValueError, match=message) as error:
        kind(KERNEL).fit(x, y)
    assert "\n" not in str(error.value)


@every_kind
def test_traced_nan_is_a_status(kind):
    fit = jax.jit(lambda y: kind(KERNEL).fit(jnp.arange(3.0), y, throw=False).status)
    assert fit(np.array([0, np.nan, 1])) == mk.Status.INVALID_INPUT
    assert fit(np.array([0.0, 2, 1])) == mk.Status.OK


def test_a_query_or_an_update_of_the_wrong_shape_gives_both():
    model = mk.KernelSGD(KERNEL).init(np.zeros((0, 3)), np.zeros(0))
    with pytest.raises(ValueError, match=r"\(3,\).*\(n, 3\)"):
        model.predict([1, 2, 3])
    with pytest.raises(ValueError, match=r"\(1, 2\).*\(n,\)"):
        model.update([[1, 2, 3]], [[1, 2]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mk.KernelRidge(KERNEL, -1), "regularization"),
        (lambda: mk.KernelRidge("rbf"), "Expected a kernel"),
        (lambda: mk.KernelRLS(KERNEL, 0), "penalty"),
        (lambda: mk.KernelRLS(KERNEL, forgetting=1.5), "forgetting"),
        (lambda: mk.KernelSGD(KERNEL, -0.1), "step_size"),
        (lambda: mk.KernelSGD(KERNEL, solver=ConjugateGradient()), "solver must be"),
        (lambda: mk.KernelSGD(KERNEL, solver=Exact), "solver must be"),
        (lambda: mk.PowerDecay(1, 0.5, offset=0), "offset"),
        (lambda: LowRank(0), "max_rank"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
