"""Format 2: the kinds of record that a file may hold. docs/format.md gives the same table.

The names of kinds and entries belong to the format, and never change. The classes and attributes
beside them belong to the code, and follow it when it is refactored.
"""

import importlib
from typing import Literal, NamedTuple, TypeAlias

Rule: TypeAlias = Literal["finite", "positive", "not negative", "any"]


class Entry(NamedTuple):
    """Where an entry's value lives, and what an array there must be like.

    Attributes:
        axes: Names of its last axes. Within one model, a name stands for one length.
    """

    attribute: str
    axes: str = ""
    rule: Rule = "finite"


class Kind(NamedTuple):
    """A kind of record.

    Attributes:
        path: The class, within jaxmk. A file can make `load` import no others.
        on_host: Whether its arrays stay in NumPy, in float64, whatever JAX's precision is.
    """

    path: str
    entries: dict[str, Entry]
    on_host: bool = False

    def cls(self) -> type:
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(f"jaxmk.{module}"), name)


def _kind(path: str, *plain: str, **entries: Entry | str) -> Kind:
    given = {name: name for name in plain} | entries
    return Kind(path, {k: Entry(e) if isinstance(e, str) else e for k, e in given.items()})


def _positive(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, rule="positive") for name in names}


def _not_negative(*names: str) -> dict[str, Entry]:
    return {name: Entry(name, rule="not negative") for name in names}


def _settings(path: str, *plain: str, **entries: Entry | str) -> Kind:
    """A learner. Hyperparameters are float64 whatever the data are."""
    return _kind(path, "kernel", "solver", *plain, **entries)._replace(on_host=True)


def _model(path: str, **entries: Entry | str) -> Kind:
    common: dict[str, Entry | str] = {
        "function": "_state",
        "dtype": "_dtype",
        **_not_negative("num_samples", "status"),
    }
    return _kind(path, "learner", "input_shape", "target_shape", **common, **entries)


def _finite_chain(path: str) -> Kind:
    return _kind(path, "states", **_not_negative("transition_matrix"), is_estimate="_is_estimate")


def _series(path: str, *plain: str, **entries: Entry | str) -> Kind:
    return _kind(f"forecasting.{path}", *plain, **entries)._replace(on_host=True)


_FUNCTION = {"space": Entry("space"), "coordinates": Entry("coordinates", "n m")}
_WEIGHTED = _FUNCTION | {"weights": Entry("weights", "n", "not negative")}
_SYSTEM = _FUNCTION | {
    "moments": Entry("moments", "n n+m"),
    "compensation": Entry("rounding", "n n+m"),
}

KINDS: dict[str, Kind] = {
    # Kernels
    "gaussian": _kind("kernels.Gaussian", **_positive("lengthscale")),
    "laplacian": _kind("kernels.Laplacian", **_positive("lengthscale")),
    "matern32": _kind("kernels.Matern32", **_positive("lengthscale")),
    "matern52": _kind("kernels.Matern52", **_positive("lengthscale")),
    "periodic": _kind("kernels.Periodic", **_positive("period", "lengthscale")),
    "delta": _kind("kernels.Delta"),
    "linear": _kind("kernels.Linear", **_not_negative("offset")),
    "polynomial": _kind("kernels.Polynomial", **_positive("degree"), **_not_negative("offset")),
    "geometric series": _kind("kernels.GeometricSeries", **_positive("scale")),
    "sum": _kind("kernels.Sum", "left", "right"),
    "product": _kind("kernels.Product", "left", "right"),
    "scaled": _kind("kernels.Scaled", "kernel", **_positive("scale")),
    "from features": _kind("kernels.FromFeatures", "feature_map"),
    "from function": _kind("kernels.FromFunction", "function"),
    "separable": _kind("kernels.Separable", "kernel", "coupling", "num_outputs"),
    "from matrix function": _kind("kernels.FromMatrixFunction", "function", "num_outputs"),
    "matrix entry": _kind("kernels.matrix_valued.EntryKernel", "kernel"),
    # Solvers and learners
    "solver": _kind("solvers.Solver"),
    "auto": _kind("solvers.Auto"),
    "exact": _kind("solvers.Exact"),
    "low rank": _kind("solvers.LowRank", **_positive("max_rank", "tolerance")),
    "conjugate gradient": _kind(
        "solvers.ConjugateGradient", **_positive("max_rank", "tolerance", "max_steps")
    ),
    "nystrom": _kind("solvers.Nystrom", "seed", **_positive("max_rank", "rank")),
    "power decay": _kind(
        "learners.PowerDecay", **_not_negative("initial", "power"), **_positive("offset")
    ),
    "ridge": _settings("learners.KernelRidge", **_not_negative("regularization")),
    "rls": _settings("learners.KernelRLS", **_positive("penalty", "forgetting")),
    "sgd": _settings(
        "learners.KernelSGD", "step_size", "regularization", "initial_function", "average"
    ),
    # Models
    "ridge model": _model(
        "learners.RidgeModel",
        penalty=Entry("_penalty", rule="not negative"),
        target_squares=Entry("_target_squares", rule="any"),
        effective_size="_effective_size",
    ),
    "coupled ridge model": _model("learners.ridge_coupled.CoupledRidgeModel"),
    "rls model": _model("learners.RLSModel"),
    "sgd model": _model("learners.SGDModel"),
    "expansion": _kind("solvers.Expansion", "kernel", "coefficients", "size", "centers"),
    # The functions of models, and their parts
    "buffer": _kind(
        "solvers.spaces.Buffer", centers=Entry("centers", "n d"), **_not_negative("rank")
    ),
    "basis": _kind(
        "solvers.spaces.Basis",
        "estimates",
        landmarks=Entry("centers", "n d"),
        whitening=Entry("whitening", "n n"),
        **_not_negative("rank", "peaks"),
    ),
    "estimates": _kind(
        "solvers.spaces.Estimates", "solver_error", "sampling_error", "suffices", "reach"
    ),
    "samples": _kind(
        "solvers.Samples",
        "size",
        x=Entry("x", "rows d"),
        y=Entry("y", "rows m"),
        weights=Entry("given_weights", "rows", "not negative"),
    ),
    "dense fit": _kind("solvers.exact.DenseSolution", **_WEIGHTED),
    "iterative fit": _kind(
        "solvers.conjugate_gradient.IterativeSolution", "num_steps", "residual", **_WEIGHTED
    ),
    "normal equations": _kind("solvers.normal_equations.NormalEquations", **_SYSTEM),
    "normal equations with samples": _kind(
        "solvers.off_data.SystemWithSamples", "samples", "penalty", "threshold", **_SYSTEM
    ),
    "nystrom fit": _kind(
        "solvers.nystrom_search.NystromSolution",
        inputs=Entry("x", "rows d"),
        weights=Entry("weights", "rows", "not negative"),
        **_FUNCTION,
    ),
    "own solver's fit": _kind("solvers.factor.FactoredSolution", "factor", "function", **_FUNCTION),
    "exact rls": _kind(
        "learners.rls_exact.CholeskyState",
        targets=Entry("targets", "n m"),
        whitening=Entry("whitening", "n n"),
        **_WEIGHTED,
    ),
    "low-rank rls": _kind("learners.rls_low_rank.InformationState", **_SYSTEM),
    "sgd iterate": _kind(
        "learners.sgd_state.Iterate", "progress", latest=Entry("latest", "n m"), **_FUNCTION
    ),
    "sgd progress": _kind(
        "learners.sgd_state.Progress", "kernel_peak", "target_peak", "start_shares", "has_expanded"
    ),
    # Chains
    "chain": _kind("chains.Chain", step="function", noise_shape="_noise_shape"),
    "finite chain": _finite_chain("chains.FiniteChain"),
    "discretized chain": _finite_chain("chains.discretization.DiscretizedChain"),
    "five states": _finite_chain("chains.catalog.FiveState"),
    "insurance": _finite_chain("chains.catalog.Insurance"),
    "autoregression": _kind("chains.catalog.Autoregression", "coefficient", "noise"),
    "vector autoregression": _kind("chains.catalog.VectorAutoregression", "matrix", "noise"),
    "bilinear": _kind("chains.catalog.Bilinear", "coupling"),
    "halving": _kind("chains.catalog.Halving"),
    "noisy logistic": _kind("chains.catalog.NoisyLogistic", "growth", "noise"),
    "double well": _kind("chains.catalog.DoubleWell", "step_size", "noise"),
    "lorenz": _kind("chains.catalog.Lorenz", "step_size", "noise"),
    # Conditional laws
    "centered model": _series("regression.CenteredModel", "model", "center"),
    "moments": _series(
        "moments.ConditionalMoments",
        "order",
        "arguments",
        mean="_mean",
        powers="_powers",
        target_shape="_target_shape",
    ),
    "expectation": _series(
        "observables.ConditionalExpectation", "observable", model="_model", shape="_shape"
    ),
    "probabilities": _series("observables.NextStateProbabilities", "states", model="_model"),
    "linear transition": _series("filtering.LinearTransition", "matrix", "covariance", "offset"),
    # Forecasters
    "forecaster": _series("series.forecaster.Forecaster", "lags", "log"),
    "fitted forecaster": _series(
        "series.fitted.FittedForecaster", model="_model", history="_history"
    ),
    "history": _series(
        "series.history.History",
        "layout",
        values=Entry("values", "rows columns", "any"),
        absent=Entry("absent", "rows"),
        times=Entry("ticks", "rows", "any"),
    ),
    "layout": _series(
        "series.layout.Layout",
        "names",
        "num_series",
        "is_flat",
        "is_pandas",
        "index_type",
        "index_name",
    ),
    "autoregressive model": _series(
        "series.model.SeriesModel",
        *("lags", "num_logged", "scaling", "predictor", "spread"),
        blend="recipe",
        past_errors="record",
        floor=Entry("floor", "columns", "any"),
    ),
    "scaling": _series(
        "series.predictor.Scaling",
        center=Entry("center", "columns"),
        scale=Entry("scale", "columns", "positive"),
    ),
    "blend": _series(
        "series.selection.Recipe", "weights", **_positive("lengthscales", "penalties")
    ),
    "predictor": _series(
        "series.predictor.Predictor", "linear", "corrections", "low", "high", "margin"
    ),
    "correction": _series(
        "series.predictor.Correction", "centers", "coefficients", **_positive("lengthscale")
    ),
    "past errors": _series("series.spread.Record", "latest", "predictions", "errors"),
    "spread": _series(
        "series.spread.Spread",
        *("knots", "limits", "typical", "coefficients", "recent", "scaled_errors"),
        **_positive("rates", "largest_shock"),
    ),
}

_BY_CLASS_NAME = {kind.path.rpartition(".")[2]: name for name, kind in KINDS.items()}


def kind_of(value: object) -> str | None:
    """The kind of record that holds one of jaxmk's objects."""
    cls = type(value)
    return _BY_CLASS_NAME.get(cls.__name__) if is_jaxmks(cls) else None


def is_jaxmks(cls: type) -> bool:
    """Whether jaxmk defines the class."""
    return cls.__module__.partition(".")[0] == "jaxmk"
