"""Everything that `mk.save` can write: how each object is built and observed, on public names.

`python -m tests.storage.cases FOLDER` writes `cases.zip`, which holds each file as `mk.save` wrote
it, and `expected.npz`, which holds what each object did before it was saved. The files are zipped
because their buffers are mostly zeros.

Stored values depend on the data, the functions and the observers here. So add cases and
observations, and never change the meaning of one that is on record.
"""

import dataclasses
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jaxmk as mk
from jaxmk import forecasting, kernels
from jaxmk.solvers import Auto, ConjugateGradient, Exact, Expansion, LowRank, Solver
from tests.storage.records import write_records

EXACT, LANDMARKS, SINGLE = 1e-9, 1e-6, 2e-4


@dataclasses.dataclass(frozen=True)
class Case:
    """An object to save.

    Attributes:
        build: Makes it.
        observe: Maps it, or its loaded copy, to named arrays and texts.
        like: Makes the `like` of `mk.load`. Any arrays in that differ from the saved ones.
        tolerance: For floats, on any platform and version of JAX.
    """

    build: Callable
    observe: Callable
    like: Callable = lambda: None
    tolerance: float = EXACT

    def built(self):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.build()

    def observed(self, value):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return {"type": public_type(value)} | self.observe(value)


def public_type(value):
    """The name of the nearest class that the library exports."""
    packages = mk.catalog, mk.chains, mk.kernels, mk.learners, mk.solvers, mk.forecasting
    exported = {name for package in packages for name in package.__all__}
    return next(cls.__name__ for cls in type(value).__mro__ if cls.__name__ in exported)


# Data. They come from formulas, so that no random generator has to stay the same.


def scatter(start, stop, dimension=1):
    """Rows of a sequence that fills the unit cube."""
    return np.arange(start + 1, stop + 1)[:, None] * np.sqrt([2.0, 3.0, 5.0])[:dimension] % 1


def samples(start, stop, inputs=(), outputs=(), dtype="f8", reach=1.0):
    """Noisy smooth targets at inputs in [0, reach]. `inputs` and `outputs` are shapes."""
    x = reach * scatter(start, stop, *inputs)
    phases = np.arange(int(np.prod(outputs)))
    noise = np.cos(np.arange(start, stop)[:, None] ** 2 + phases)
    y = np.sin(3 * x.sum(axis=1, keepdims=True) + phases) + 0.1 * noise
    return x.reshape(-1, *inputs).astype(dtype), y.reshape(-1, *outputs).astype(dtype)


def queries(inputs=(), low=0.05, high=0.95):
    line = np.linspace(low, high, 7)
    return np.stack([line, line[::-1] ** 2], axis=1) if inputs else line


def series(start, stop, columns=1):
    """A positive series whose next value is a noisy, curved function of the last."""
    rows = [np.linspace(0.3, 0.6, columns)]
    for noise in scatter(0, stop, columns):
        rows.append(3.6 * rows[-1] * (1 - rows[-1]) + 0.04 * (noise - 0.5))
    values = 1 + 10 * np.array(rows[start:stop])
    return values[:, 0] if columns == 1 else values


def dated(start, stop, index, absent=(), missing=()):
    values = pd.Series(series(start, stop), index[start:stop], name="level")
    values.iloc[list(missing)] = np.nan
    return values.drop(values.index[list(absent)])


X, Y = samples(0, 12)
WIDE = {"inputs": (2,), "outputs": (2,)}
PAIRS = {"outputs": (2,)}
GAUSSIAN = kernels.Gaussian(0.5)
SEPARABLE = kernels.Separable(GAUSSIAN, [[1.0, 0.6], [0.6, 2.0]])
WEIGHTS = np.arange(12.0) % 4 / 2


# What users write.


def cauchy(x, z):
    return 1 / (1 + 4 * jnp.sum((x - z) ** 2))


def monomials(x):
    return jnp.concatenate([jnp.ones(1, x.dtype), x, x**2])


def two_scales(x, z):
    return cauchy(x, z) * jnp.ones((2, 2)) + jnp.exp(-jnp.sum((x - z) ** 2)) * jnp.eye(2)


def ramp(x):
    return 1 - x


def drift(x, u):
    return 0.5 * x + u.sum() - 1


def squares(y):
    return np.stack([y, y**2], axis=1)


class Waves(eqx.Module):
    """A feature map with arrays of its own."""

    frequencies: jax.Array
    phases: np.ndarray

    def __init__(self, scale):
        self.frequencies, self.phases = scale * jnp.arange(1.0, 4.0), scale * np.arange(3.0)

    def __call__(self, x):
        return jnp.cos(self.frequencies * x[0] + self.phases)


class Warped(kernels.Kernel):
    """A kernel with an array, and with one of the library's kernels inside it."""

    inner: kernels.Kernel
    bend: jax.Array

    def __init__(self, scale):
        self.inner, self.bend = 2 * scale * kernels.Periodic(3.0, scale), jnp.asarray(scale / 2)

    def evaluate(self, x, z):
        return self.inner.evaluate(x + self.bend * x**2, z + self.bend * z**2)


class Renamed(mk.KernelRidge):
    """A user's subclass of a learner."""


# Observers.


def or_refusal(function):
    """The function's result, or else the kind of `ValueError` that it raises."""
    try:
        return function()
    except ValueError as error:
        return f"raises {type(error).__name__}"


def prefixed(prefix, seen):
    return {f"{prefix}: {key}": value for key, value in seen.items()}


def observe_kernel(kernel):
    return {"gram": kernel.gram(queries((2,)))}


def observe_solver(solver):
    names = "max_rank", "tolerance", "max_steps"
    settings = {name: getattr(solver, name) for name in names if hasattr(solver, name)}
    return {"repr": repr(solver)} | settings


def observe_learner(learner):
    seen = prefixed("solver", observe_solver(learner.solver))
    seen["kernel"] = learner.kernel.gram(queries())
    if isinstance(learner, mk.KernelRidge):
        return seen | {"regularization": learner.regularization}
    if isinstance(learner, mk.KernelRLS):
        return seen | {"penalty": learner.penalty, "forgetting": learner.forgetting}
    steps, penalties = learner.schedule(np.arange(7), 2.0)
    return seen | {"steps": steps, "regularization": penalties, "average": learner.average}


def observe_and_fit(learner):
    return observe_learner(learner) | {"fit": learner.fit(X, Y).predict(queries())}


def observe_state(model):
    return {
        "status": mk.Status(int(model.status)).name,
        "num_samples": model.num_samples,
        "shapes": str((model.input_shape, model.target_shape)),
        "solver": type(model.solver).__name__,
        "asked for": repr(model.learner.solver),
    }


def observe_function(model, points, with_posterior=True):
    seen = observe_state(model) | {
        "predict": model.predict(points),
        "kernel_error": model.kernel_error,
        "rkhs_norm": or_refusal(model.rkhs_norm),
        "expansion": or_refusal(lambda: model.expansion(points)),
    }
    if with_posterior and isinstance(model, mk.learners.PenalizedModel):
        seen["penalty"] = model.penalty
        seen["posterior_variance"] = or_refusal(lambda: model.posterior_variance(points))
        seen["log_determinant"] = or_refusal(model.log_determinant)
    return seen


def observe_model(model, updates=("near",), far=False, with_posterior=True):
    """A model as it is, and after each of the named `UPDATES` on its own."""
    seen = observe_function(model, queries(model.input_shape), with_posterior)
    seen |= {"rank": model.rank, "solver repr": repr(model.solver), "repr": repr(model)}
    seen |= prefixed("learner", observe_learner(model.learner))
    if isinstance(model, mk.learners.RidgeModel):
        seen["iterations"], seen["residual"] = model.iterations or (None, None)
    if far:
        seen["predict far"] = model.predict(queries(model.input_shape, -1.5, 2.5))
    if isinstance(model, mk.learners.OnlineModel):
        for name in updates:
            seen |= prefixed(f"update {name}", observe_update(model, seen["predict"].dtype, name))
    return seen


# The number of further samples, and how far they reach.
UPDATES = {
    "near": (12, 1.0),
    "many": (300, 1.0),
    "very many": (4200, 1.0),
    "beyond": (300, 6.0),
    "far beyond": (300, 100.0),
}


def observe_update(model, dtype, name):
    size, reach = UPDATES[name]
    x, y = samples(5000, 5000 + size, model.input_shape, model.target_shape, dtype, reach)
    updated = model.update(x, y)
    seen = observe_function(updated, reach * queries(model.input_shape), name == "near")
    # Rounding decides which landmarks are taken, and so how many.
    return seen | ({"rank": updated.rank} if isinstance(updated.solver, Exact) else {})


def observe_failure(model):
    """The numbers of a failed model mean nothing, but it must stay failed."""
    seen = observe_state(model)
    if isinstance(model, mk.learners.OnlineModel):
        seen["update"] = or_refusal(lambda: repr(model.update(X, Y)))
        seen |= prefixed("update", observe_state(model.update(X, Y, throw=False)))
    return seen


def observe_unfinished(model):
    return observe_failure(model) | {"rank": model.rank, "predict": model.predict(queries())}


def observe_batch(models):
    def predictions(model):
        seen = {"predict": model.predict(queries()), "rank": model.rank}
        if isinstance(model, mk.learners.OnlineModel):
            seen["update"] = model.update(*samples(12, 16), throw=False).predict(queries())
        return seen

    return jax.jit(jax.vmap(predictions))(models) | {
        "status": models.status,
        "num_samples": models.num_samples,
        "repr": repr(models),
        "outside vmap": or_refusal(lambda: models.predict(queries())),
    }


def observe_expansion(function):
    points = queries((2,) if function.centers.shape[1] == 2 else ())
    names = "centers", "coefficients", "size"
    fields = {name: getattr(function, name) for name in names}
    return fields | {"values": function(points), "rkhs_norm": function.rkhs_norm()}


def observe_chain(chain, state):
    noise = scatter(0, 7, int(np.prod(chain.noise_shape))).reshape(7, *chain.noise_shape)
    seen = {
        "step": jax.jit(jax.vmap(lambda u: chain.step(jnp.asarray(state), u)))(noise),
        "noise_shape": str(chain.noise_shape),
        "is_estimate": chain.is_estimate,
        "support": chain.support,
        "mean": or_refusal(lambda: chain.conditional_mean(np.array([state]))),
    }
    if isinstance(chain, mk.FiniteChain):
        seen |= {"transition_matrix": chain.transition_matrix, "states": chain.states}
    return seen


def observe_forecast(fitted):
    forecast = fitted.forecast(4, level=0.8, num_paths=50, seed=3)
    table = forecast.to_frame().filter(regex="mean|lower|upper")
    return {
        "repr": repr(fitted),
        "lags": fitted.lags,
        "kernel_weight": fitted.kernel_weight,
        "form": f"{type(forecast.mean).__name__} {getattr(forecast.mean, 'name', None)}",
        "index": [str(time) for time in table.index],
        "index name": table.index.name,
        "columns": list(table.columns),
        "mean and interval": table.to_numpy(),
        "paths": forecast.paths[:3],
    }


def observe_forecaster(fitted, rows):
    """`rows()` gives the arguments of an update."""
    seen = observe_forecast(fitted)
    for refit in True, False:
        seen |= prefixed(f"{refit=}", observe_forecast(fitted.update(*rows(), refit=refit)))
    return seen


def observe_moments(moments):
    points = queries()
    return {
        "order": moments.order,
        "arguments": moments.arguments,
        "mean": moments.mean(points),
        "covariance": moments.covariance(points),
        "cumulant": moments.cumulant(points, moments.order),
        "generating": or_refusal(lambda: moments.moment_generating(points)),
    }


def observe_predictions(estimate):
    return {"predict": estimate.predict(queries()), "states": getattr(estimate, "states", None)}


def with_update(observe, x, y):
    def observe_both(estimate):
        updated = or_refusal(lambda: estimate.update(x, y))
        after = {"refusal": updated} if isinstance(updated, str) else observe(updated)
        return observe(estimate) | prefixed("update", after)

    return observe_both


def observe_transition(transition):
    filtered = forecasting.kalman_filter(
        transition,
        scatter(0, 5, 2),
        observation_covariance=0.1,
        initial_mean=0.0,
        initial_covariance=1.0,
    )
    fields = {name: getattr(transition, name) for name in ("matrix", "covariance", "offset")}
    return fields | prefixed("filter", filtered._asdict())


# The table.

CASES: dict[str, Case] = {}


def add(name, *arguments, **options):
    assert name not in CASES
    CASES[name] = Case(*arguments, **options)


def add_value(name, value, observe, like=None):
    add(name, lambda: value, observe, lambda: like)


def add_model(name, learner, fit, *, like=None, tolerance=EXACT, **observing):
    """`fit(learner)` gives the model."""
    observe = partial(observe_model, **observing)
    add(name, lambda: fit(learner), observe, lambda: like, tolerance)


def fitted(size=12, *, weights=None, throw=True, **shapes):
    options = {"throw": throw} | ({} if weights is None else {"weights": weights})
    return lambda learner: learner.fit(*samples(0, size, **shapes), **options)


def streamed(size=12, capacity=16):
    """From `init`, in a buffer that the next update outgrows."""
    return lambda learner: learner.init(X, Y, capacity).update(*samples(0, size))


def blank(learner):
    return learner.init(X[:0], Y[:0], 16)


def traced(learner, x=X, y=Y):
    return jax.jit(lambda learner, x, y: learner.fit(x, y, throw=False))(learner, x, y)


def add_kernels():
    built_in = {
        "gaussian": kernels.Gaussian([0.5, 2.0]),
        "laplacian": kernels.Laplacian(0.7),
        "matern32": kernels.Matern32(0.8),
        "matern52": kernels.Matern52(0.9),
        "periodic": kernels.Periodic(1.5, 0.6),
        "linear": kernels.Linear(0.3),
        "polynomial": kernels.Polynomial(3, 0.4),
        "geometric_series": kernels.GeometricSeries(0.6),
        "delta": kernels.Delta(),
        "composite": 2.5 * GAUSSIAN * kernels.Linear(1.0) + kernels.Laplacian(2.0),
        "separable": SEPARABLE,
    }
    for name, kernel in built_in.items():
        add_value(f"kernel_{name}", kernel, observe_kernel)
    own = {
        "function": kernels.FromFunction(cauchy),
        "features": kernels.FromFeatures(monomials),
        "matrix_function": kernels.FromMatrixFunction(two_scales, 2),
    }
    for name, kernel in own.items():
        add_value(f"kernel_{name}", kernel, observe_kernel, like=kernel)


def add_settings():
    solvers = {
        "base": Solver(),
        "auto": Auto(),
        "exact": Exact(),
        "low_rank": LowRank(),
        "low_rank_tolerance": LowRank(40, 1e-6),
        "iterative": ConjugateGradient(),
        "iterative_tolerance": ConjugateGradient(8, 1e-4, 30),
    }
    for name, solver in solvers.items():
        add_value(f"solver_{name}", solver, observe_solver)
    decay = mk.PowerDecay([0.5, 0.2], 0.6, 3)
    add_value("power_decay", decay, lambda schedule: {"values": schedule(np.arange(7))})
    add_value("learner_ridge", mk.KernelRidge(GAUSSIAN, 0.02), observe_and_fit)
    add_value("learner_sgd", mk.KernelSGD(GAUSSIAN), observe_and_fit)
    learners = {
        "ridge_coupled": mk.KernelRidge(SEPARABLE, [0.1, 0.2], solver=ConjugateGradient(8)),
        "rls": mk.KernelRLS(GAUSSIAN, 0.3, forgetting=0.9, solver=LowRank(16)),
        "sgd_averaged": mk.KernelSGD(GAUSSIAN, 0.4, decay, average=True, solver=Exact()),
    }
    for name, learner in learners.items():
        add_value(f"learner_{name}", learner, observe_learner)


def add_ridge():
    def ridge(solver=None, regularization=0.01, kernel=GAUSSIAN):
        return mk.KernelRidge(kernel, regularization, solver=solver)

    def repeats(learner):
        return learner.fit(np.round(4 * X) / 4, Y)

    add_model("ridge_exact", ridge(Exact()), fitted(), far=True)
    add_model("ridge_weights", ridge(Exact()), fitted(weights=WEIGHTS))
    add_model("ridge_repeats", ridge(Exact()), repeats)
    add_model("ridge_unregularized", ridge(Exact(), 0.0), repeats)
    add_model("ridge_exact_traced", ridge(), traced)
    add_model("ridge_auto_exact", ridge(), fitted())
    add_model("ridge_wide", ridge(), fitted(**WIDE))
    add_model("ridge_column", ridge(), fitted(outputs=(1,)))
    add_model("ridge_float32", ridge(), fitted(dtype="f4"), tolerance=SINGLE)

    add_low_rank = partial(add_model, tolerance=LANDMARKS, far=True)
    # A small regularization makes the samples that a fit keeps matter far from them.
    add_low_rank("ridge_low_rank", ridge(LowRank(16), 1e-5), fitted(100))
    add_low_rank("ridge_low_rank_weights", ridge(LowRank(16)), fitted(weights=WEIGHTS))
    add_low_rank("ridge_low_rank_coarse", ridge(LowRank(16, 1e-2), 1e-3), fitted(100))
    add_low_rank("ridge_low_rank_unregularized", ridge(LowRank(16, 1e-2), 0.0), fitted(100))
    add_low_rank("ridge_low_rank_traced", ridge(LowRank(16)), lambda r: traced(r, *samples(0, 100)))
    add_low_rank("ridge_rank_exhausted", ridge(LowRank(4)), fitted(100))
    add_low_rank("ridge_auto_landmarks", ridge(None, 1e-5), fitted(1000))
    single = fitted(100, dtype="f4")
    add_model("ridge_low_rank_float32", ridge(LowRank(16)), single, tolerance=SINGLE)

    add_model("ridge_iterative", ridge(ConjugateGradient(4)), fitted(weights=WEIGHTS))
    # `Auto` takes conjugate gradients from 20,000 samples on. These compress well.
    many = np.arange(20_000.0)
    add(
        "ridge_auto_iterative",
        lambda: ridge(None, 1e-4, kernels.Delta()).fit(many, many % 7),
        lambda model: (
            observe_state(model)
            | {"predict": model.predict(many[::3000]), "iterations": model.iterations[0]}
            | {"solver repr": repr(model.solver), "rank": model.rank}
        ),
    )

    each, own = [0.01, 0.1], ridge(kernel=kernels.FromMatrixFunction(two_scales, 2))
    add_model("coupled_each", ridge(None, each), fitted(weights=WEIGHTS, **PAIRS))
    add_model("coupled_separable", ridge(Exact(), kernel=SEPARABLE), fitted(**PAIRS))
    add_model("coupled_function", own, fitted(**PAIRS), like=own)
    add_model("coupled_iterative", ridge(ConjugateGradient(8), each), fitted(**PAIRS))
    add_low_rank("coupled_each_low_rank", ridge(LowRank(32), each), fitted(100, **PAIRS))
    add_low_rank("coupled_low_rank", ridge(LowRank(32), 1e-4, SEPARABLE), fitted(100, **PAIRS))
    add_low_rank("coupled_auto_landmarks", ridge(None, each, SEPARABLE), fitted(500, **PAIRS))


def add_rls():
    def rls(solver=None, forgetting=None):
        return mk.KernelRLS(GAUSSIAN, 0.2, forgetting=forgetting, solver=solver)

    add_low_rank = partial(add_model, tolerance=LANDMARKS)
    add_model("rls_exact", rls(Exact()), streamed())
    add_model("rls_exact_forgetting", rls(Exact(), 0.9), streamed())
    add_model("rls_exact_blank", rls(Exact()), blank)
    add_model("rls_wide_float32", rls(), fitted(dtype="f4", **WIDE), tolerance=SINGLE)
    add_low_rank("rls_auto_exact", rls(), fitted(), updates=("near", "very many"))
    add_low_rank("rls_auto_exact_forgetting", rls(None, 0.99), streamed(), updates=("many",))
    add_low_rank("rls_low_rank", rls(LowRank(48)), fitted(), updates=("near", "beyond"))
    add_low_rank("rls_low_rank_forgetting", rls(LowRank(16), 0.9), fitted(100))
    add_low_rank("rls_low_rank_blank", rls(LowRank(48)), blank)
    add_low_rank("rls_rank_exhausted", rls(LowRank(4)), fitted(100))
    add_low_rank("rls_auto_landmarks", rls(), fitted(1000), updates=("near", "beyond"))
    add_low_rank("rls_auto_landmarks_forgetting", rls(None, 0.99), fitted(300))


def add_sgd():
    def sgd(solver=None, kernel=GAUSSIAN, **options):
        return mk.KernelSGD(kernel, solver=solver, **options)

    add_low_rank = partial(add_model, tolerance=LANDMARKS)
    each = mk.PowerDecay([0.01, 0.2], 0.5)
    add_model("sgd_exact", sgd(Exact()), fitted(), updates=("near", "many"))
    add_model("sgd_exact_blank", sgd(), blank)
    add_model("sgd_averaged", sgd(Exact(), step_size=0.5, average=True), streamed())
    add_model("sgd_each_averaged", sgd(regularization=each, average=True), fitted(**WIDE))
    add_model("sgd_matrix_kernel", sgd(kernel=SEPARABLE, regularization=each), fitted(**PAIRS))
    add_model("sgd_float32", sgd(), fitted(dtype="f4"), tolerance=SINGLE)
    # K(x, x) was at its largest before the update, and the default step size remembers that.
    add_model("sgd_kernel_peak", sgd(kernel=kernels.Linear(1.0)), fitted(reach=3.0))
    add_low_rank("sgd_auto_exact", sgd(), fitted(), updates=("near", "very many"))
    add_low_rank(
        "sgd_auto_landmarks", sgd(), fitted(4200), updates=("near", "beyond", "far beyond")
    )
    # Too many landmarks would be needed, so it went on exactly with its landmarks as centres.
    spread_out = samples(0, 300, reach=100.0)
    add_low_rank("sgd_auto_back_to_exact", sgd(), lambda s: fitted(4200)(s).update(*spread_out))
    add_low_rank("sgd_low_rank", sgd(LowRank(48)), fitted(), updates=("near", "beyond"))
    add_low_rank("sgd_low_rank_blank", sgd(LowRank(48)), blank)
    add_low_rank("sgd_rank_exhausted", sgd(LowRank(4)), fitted(100))
    averaged = sgd(LowRank(16), regularization=each, average=True)
    add_low_rank("sgd_low_rank_each_averaged", averaged, fitted(100, **PAIRS))

    scheduled = sgd(step_size=optax.linear_schedule(0.75, 0.25, 32), regularization=0.05)
    add_model("sgd_optax", scheduled, fitted(), like=scheduled, tolerance=1e-6)
    from_function = sgd(LowRank(16), initial_function=ramp, average=True)
    add_low_rank("sgd_from_function", from_function, fitted(), like=from_function)

    def starting_from(start):
        return sgd(initial_function=start, regularization=0.1)

    def without_expansion(y):
        return starting_from(starting_from(ramp).fit(X, y))

    starts = {
        "expansion": lambda: Expansion(GAUSSIAN, [0.2, 0.7], [1.0, -2.0]),
        "other_kernel": lambda: Expansion(kernels.Linear(1.0), [0.2, 0.7], [1.0, -2.0]),
        "model": lambda: mk.KernelRidge(GAUSSIAN, 0.1).fit(X, -Y),
    }
    for name, start in starts.items():
        add(f"sgd_from_{name}", lambda s=start: starting_from(s()).fit(X, Y), observe_model)
    add(
        "sgd_from_model_without_expansion",
        lambda: without_expansion(-Y).fit(X, Y),
        observe_model,
        like=lambda: without_expansion(0 * Y),
    )


def add_failures():
    ridge, sgd = mk.KernelRidge(GAUSSIAN), mk.KernelSGD(GAUSSIAN, 30.0)
    indefinite = mk.KernelRLS(kernels.FromFunction(lambda x, z: 1 + 9 * jnp.sum((x - z) ** 2)))
    hurried = mk.KernelRidge(GAUSSIAN, 1e-6, solver=ConjugateGradient(1, max_steps=1))

    def overfull():
        model = mk.KernelSGD(GAUSSIAN).init(X, Y, 16)
        return jax.jit(lambda model: model.update(*samples(0, 20), throw=False))(model)

    add("failed_diverged", lambda: sgd.fit(X, Y, throw=False), observe_failure)
    add("failed_invalid_input", lambda: traced(ridge, X, Y * np.nan), observe_failure)
    add("failed_not_converged", lambda: hurried.fit(X, Y, throw=False), observe_unfinished)
    add("failed_capacity_exceeded", overfull, observe_unfinished)
    add(
        "failed_ill_conditioned",
        lambda: indefinite.init(X, Y, 32).update(X, Y, throw=False),
        observe_failure,
        like=lambda: indefinite,
    )


def add_batches():
    def over_lengthscales(learner, **options):
        def fit(lengthscale):
            return learner(kernels.Gaussian(lengthscale), **options).fit(X, Y, throw=False)

        return lambda: jax.jit(jax.vmap(fit))(np.array([0.3, 0.5, 0.8]))

    def over_targets():
        rls = mk.KernelRLS(GAUSSIAN)
        fit = jax.vmap(lambda y: rls.init(X, y, 16).update(X, y, throw=False))
        return jax.jit(fit)(np.stack([Y, Y**2]))

    add("batch_ridge", over_lengthscales(mk.KernelRidge), observe_batch)
    add("batch_sgd", over_lengthscales(mk.KernelSGD), observe_batch)
    add("batch_rls", over_targets, observe_batch)
    low_rank = over_lengthscales(mk.KernelRidge, solver=LowRank(8))
    add("batch_ridge_low_rank", low_rank, observe_batch, tolerance=LANDMARKS)


def add_own_parts():
    def add_own(name, learner):
        add(name, lambda: learner(1.0).fit(X, Y), observe_model, like=lambda: learner(3.0))

    function = kernels.FromFunction(cauchy)
    # The regularization and the kernel's factor come from the file, and not from `like`.
    add_own("own_function", lambda s: mk.KernelRidge(GAUSSIAN + s * function, 0.01 * s))
    add_own("own_module", lambda s: mk.KernelRidge(kernels.FromFeatures(Waves(s))))
    add_own("own_kernel_class", lambda s: mk.KernelSGD(Warped(s)))
    add_own("own_learner_class", lambda s: Renamed(kernels.Gaussian(s / 2), 0.01 * s))
    add(
        "own_function_like_a_model",
        lambda: mk.KernelSGD(function).fit(X, Y),
        observe_model,
        like=lambda: mk.KernelSGD(function).init(X, Y, 16),
    )


def add_expansions():
    expansions = {
        "expansion": lambda: Expansion(GAUSSIAN, X, Y),
        "expansion_matrix_kernel": lambda: Expansion(SEPARABLE, *samples(0, 12, **WIDE)),
        "expansion_of_a_model": lambda: (
            mk.KernelSGD(GAUSSIAN).init(X, Y, 16).update(X, Y).expansion
        ),
    }
    for name, build in expansions.items():
        add(name, build, observe_expansion)


def add_chains():
    catalog, matrix = mk.catalog, [[0.5, 0.5, 0.0], [0.1, 0.6, 0.3], [0.2, 0.0, 0.8]]
    chains = {
        "autoregression": (lambda: catalog.Autoregression(0.3, 0.7), 0.4),
        "bilinear": (lambda: catalog.Bilinear(0.6), 0.4),
        "double_well": (lambda: catalog.DoubleWell(0.2, 0.3), 0.4),
        "five_state": (catalog.FiveState, None),
        "halving": (catalog.Halving, 0.4),
        "insurance": (lambda: catalog.Insurance(0.3, 0.6), None),
        "lorenz": (lambda: catalog.Lorenz(0.02, 0.4), [1.0, 2.0, 20.0]),
        "noisy_logistic": (lambda: catalog.NoisyLogistic(3.6, 0.05), 0.4),
        "vector": (lambda: catalog.VectorAutoregression([[0.5, 0.1], [-0.2, 0.3]], 0.4), [1.0, 2]),
        "finite": (lambda: mk.FiniteChain(matrix), None),
        "finite_states": (lambda: mk.FiniteChain(matrix, scatter(0, 3, 2), is_estimate=True), None),
        # Its state is no cell's centre, which only a discretised chain allows.
        "discretized": (lambda: mk.chains.discretize(catalog.Bilinear(), 5), 0.43),
    }

    def from_state(state):
        return lambda chain: observe_chain(chain, chain.states[1] if state is None else state)

    for name, (build, state) in chains.items():
        add(f"chain_{name}", build, from_state(state))
    add_value("chain_function", mk.Chain(drift, (2,)), from_state(0.4), like=mk.Chain(drift))


def add_forecasters():
    def add_fitted(name, forecaster, rows, **faults):
        add(
            f"forecaster_{name}",
            lambda: forecaster.fit(*rows(0, 90, **faults)),
            partial(observe_forecaster, rows=lambda: rows(90, 100)),
            tolerance=1e-7,
        )

    def indexed_by(index):
        return lambda start, stop, **faults: (dated(start, stop, index, **faults),)

    def table(start, stop):
        months = pd.period_range("2001-01", periods=100, freq="M", name="month")[start:stop]
        frame = pd.DataFrame(series(start, stop, 3), months, ["north", 7, "rain"])
        return frame[["north", 7]], frame[["rain"]]

    def paths(start, stop):
        return ([series(start, start + 4), series(start + 4, stop)],)

    def settings(forecaster):
        return {"lags": forecaster.lags, "log": forecaster.log}

    add_value("forecaster_default", mk.Forecaster(), settings)
    add_value("forecaster_settings", mk.Forecaster(3, log=True), settings)
    days = pd.date_range("2020-01-01", periods=100, name="day", unit="s")
    hours = pd.date_range("2021-03-25", periods=100, freq="h", tz="Europe/Rome", unit="ns")
    one_lag = mk.Forecaster(1)
    add_fitted("array", mk.Forecaster(), lambda *span: (series(*span),))
    add_fitted("log", mk.Forecaster(2, log=True), lambda *span: (series(*span),))
    add_fitted("columns", one_lag, lambda *span: (series(*span, 2),))
    add_fitted("paths", one_lag, paths)
    add_fitted("linear", one_lag, lambda *span: (1 + np.arange(*span) / 2,))
    add_fitted("gaps", one_lag, indexed_by(days), absent=(20, 21, 50), missing=(35,))
    add_fitted("time_zone", one_lag, indexed_by(hours))
    add_fitted("years", one_lag, indexed_by(pd.Index(np.arange(1900, 2000), name="year")))
    add_fitted("table_with_inputs", one_lag, table)


def add_estimates():
    ridge, rls, sgd = mk.KernelRidge(GAUSSIAN), mk.KernelRLS(GAUSSIAN), mk.KernelSGD(GAUSSIAN)
    own = mk.KernelRidge(kernels.FromFunction(cauchy))
    low_rank = mk.KernelRLS(GAUSSIAN, solver=LowRank(16))
    more_x, more_y = samples(12, 24)
    moments = with_update(observe_moments, more_x, more_y)
    add("moments_ridge", lambda: forecasting.fit_moments(ridge, X, Y), moments)
    add(
        "moments_rls",
        lambda: forecasting.fit_moments(low_rank, X, Y, order=4, arguments=[-1.0, 0.5]),
        moments,
        tolerance=LANDMARKS,
    )
    add(
        "moments_sgd_vector",
        lambda: forecasting.fit_moments(sgd, *samples(0, 12, **PAIRS)),
        with_update(observe_moments, *samples(12, 24, **PAIRS)),
    )
    add(
        "moments_own_function",
        lambda: forecasting.fit_moments(own, X, Y),
        moments,
        like=lambda: forecasting.fit_moments(own, X, 0 * Y),
    )
    add(
        "expectation",
        lambda: forecasting.fit_expectation(sgd, X, Y, squares),
        with_update(observe_predictions, more_x, more_y),
        like=lambda: forecasting.fit_expectation(sgd, X, 0 * Y, squares),
    )
    add(
        "probabilities",
        lambda: forecasting.fit_probabilities(rls, X, np.round(Y), [1.0, -1.0, 0.0]),
        with_update(observe_predictions, more_x, np.round(more_y)),
    )
    transition = forecasting.LinearTransition([[0.9, 0.1], [-0.2, 0.7]], 0.3, [0.1, -0.1])
    add_value("linear_transition", transition, observe_transition)


with jax.enable_x64(True):
    add_kernels()
    add_settings()
    add_ridge()
    add_rls()
    add_sgd()
    add_failures()
    add_batches()
    add_own_parts()
    add_expansions()
    add_chains()
    add_forecasters()
    add_estimates()


def write(folder, cases):
    """Save every case, and record what it did. Fixtures that exist are never written again."""
    archive_file, record_file = folder / "cases.zip", folder / "expected.npz"
    if archive_file.exists() or record_file.exists():
        raise SystemExit(f"{folder} has fixtures already.")
    files, records = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in cases.items():
            value, file = case.built(), Path(scratch, f"{name}.jaxmk")
            mk.save(file, value)
            files[file.name], records[name] = file.read_bytes(), case.observed(value)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive_file, "x") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
    write_records(record_file, records)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    write(Path(sys.argv[1]), CASES)
