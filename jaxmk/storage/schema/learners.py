"""The records of solvers, learners and their models."""

from .records import Entry, Kind, kind, not_negative, positive


def _settings(path: str, *plain: str, **entries: Entry | str) -> Kind:
    """A learner. Hyperparameters are float64 whatever the data are."""
    center = Entry("center", is_optional=True)
    return kind(path, "kernel", "solver", *plain, center=center, **entries)._replace(on_host=True)


def _model(path: str, **entries: Entry | str) -> Kind:
    common: dict[str, Entry | str] = {
        "function": "_state",
        "dtype": "_dtype",
        "intercept": Entry("intercept", "outputs", is_optional=True),
        **not_negative("num_samples", "status"),
    }
    return kind(path, "learner", "input_shape", "target_shape", **common, **entries)


_FUNCTION = {"space": Entry("space"), "coordinates": Entry("coordinates", "n m")}
_WEIGHTED = _FUNCTION | {"weights": Entry("weights", "n", "not negative")}
_SYSTEM = _FUNCTION | {
    "moments": Entry("moments", "n n+m"),
    "compensation": Entry("rounding", "n n+m"),
}

KINDS: dict[str, Kind] = {
    # Solvers and learners
    "solver": kind("solvers.Solver"),
    "auto": kind("solvers.Auto"),
    "exact": kind("solvers.Exact"),
    "low rank": kind("solvers.LowRank", **positive("max_rank", "tolerance")),
    "conjugate gradient": kind(
        "solvers.ConjugateGradient", **positive("max_rank", "tolerance", "max_steps")
    ),
    "nystrom": kind("solvers.Nystrom", "seed", **positive("max_rank", "rank")),
    "power decay": kind(
        "learners.PowerDecay", **not_negative("initial", "power"), **positive("offset")
    ),
    "ridge": _settings("learners.KernelRidge", **not_negative("regularization")),
    "rls": _settings("learners.KernelRLS", **positive("penalty", "forgetting")),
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
    "coupled ridge model": _model("learners.ridge.CoupledRidgeModel"),
    "rls model": _model("learners.RLSModel"),
    "sgd model": _model("learners.SGDModel"),
    "expansion": kind("solvers.Expansion", "kernel", "coefficients", "size", "centers"),
    # The functions of models, and their parts
    "buffer": kind(
        "solvers.spaces.Buffer", centers=Entry("centers", "n d"), **not_negative("rank")
    ),
    "basis": kind(
        "solvers.spaces.Basis",
        "estimates",
        landmarks=Entry("centers", "n d"),
        whitening=Entry("whitening", "n n"),
        **not_negative("rank", "peaks"),
    ),
    "estimates": kind(
        "solvers.spaces.Estimates",
        "solver_error",
        "sampling_error",
        "suffices",
        reach="coverage_limit",
    ),
    "samples": kind(
        "solvers.Samples",
        "size",
        x=Entry("x", "rows d"),
        y=Entry("y", "rows m"),
        weights=Entry("given_weights", "rows", "not negative"),
    ),
    "dense fit": kind("solvers.ridge.dense.DenseSolution", **_WEIGHTED),
    "iterative fit": kind(
        "solvers.ridge.iterative.IterativeSolution", "num_steps", "residual", **_WEIGHTED
    ),
    "normal equations": kind("solvers.ridge.normal_equations.NormalEquations", **_SYSTEM),
    "normal equations with samples": kind(
        "solvers.ridge.extrapolation.SystemWithSamples",
        "samples",
        "penalty",
        "threshold",
        **_SYSTEM,
    ),
    "nystrom fit": kind(
        "solvers.nystrom.search.NystromSolution",
        inputs=Entry("x", "rows d"),
        weights=Entry("weights", "rows", "not negative"),
        **_FUNCTION,
    ),
    "own solver's fit": kind(
        "solvers.ridge.factor.FactoredSolution", "factor", "function", **_FUNCTION
    ),
    "exact rls": kind(
        "learners.rls.CholeskyState",
        targets=Entry("targets", "n m"),
        whitening=Entry("whitening", "n n"),
        **_WEIGHTED,
    ),
    "low-rank rls": kind("learners.rls.InformationState", **_SYSTEM),
    "sgd iterate": kind(
        "learners.sgd.descent.Iterate", "progress", latest=Entry("latest", "n m"), **_FUNCTION
    ),
    "sgd progress": kind(
        "learners.sgd.descent.Progress",
        "kernel_peak",
        "target_peak",
        "start_shares",
        "has_expanded",
    ),
}
