"""The records of chains."""

from .records import Entry, Kind, kind, not_negative, optional, positive, unbounded


def _finite_chain(path: str) -> Kind:
    labels, matrix = Entry("labels", is_optional=True), not_negative("transition_matrix")
    return kind(path, "states", **matrix, is_estimate="_is_estimate", labels=labels)


KINDS: dict[str, Kind] = {
    "chain": kind("chains.Chain", step="function", noise_shape="_noise_shape"),
    "learned chain": kind(
        "chains.learned.LearnedChain", step="function", noise_shape="_noise_shape"
    ),
    "learned step": kind(
        "chains.learned.LearnedStep",
        *("model", "residuals", "start"),
        **optional("correction", "limits"),
    ),
    "residuals": kind(
        "chains.noise.Residuals",
        "values",
        **unbounded("lower", "upper"),
        **not_negative("starts", "variances"),
        **optional("correlations", "spread", "support"),
    ),
    "additive function": kind(
        "chains.noise.Additive",
        *("columns", "center", "knots", "coefficients"),
        **positive("scale", "widths"),
        **unbounded("limits"),
    ),
    "support": kind("chains.noise.Support", "is_whole", **unbounded("lower", "upper")),
    "controlled chain": kind(
        "chains.ControlledChain",
        step="function",
        action_shape="_action_shape",
        noise_shape="_noise_shape",
    ),
    "closed loop": kind(
        "chains.ClosedLoop", "plant", policy="function", noise_shape="_noise_shape"
    ),
    "pendulum": kind("chains.catalog.Pendulum", "noise"),
    "tank": kind("chains.catalog.Tank", "outflow", "noise"),
    "finite chain": _finite_chain("chains.FiniteChain"),
    "sparse matrix": kind(
        "chains.sparse.graphs.SparseMatrix",
        "longest_row",
        **positive("data"),
        **not_negative("indices", "indptr"),
    )._replace(is_intact=lambda matrix: matrix.is_well_formed()),
    "discretized chain": _finite_chain("chains.estimation.DiscretizedChain"),
    "five states": _finite_chain("chains.catalog.FiveState"),
    "insurance": _finite_chain("chains.catalog.Insurance"),
    "autoregression": kind("chains.catalog.Autoregression", "coefficient", "noise"),
    "vector autoregression": kind("chains.catalog.VectorAutoregression", "matrix", "noise"),
    "bilinear": kind("chains.catalog.Bilinear", "coupling"),
    "halving": kind("chains.catalog.Halving"),
    "noisy logistic": kind("chains.catalog.NoisyLogistic", "growth", "noise"),
    "double well": kind("chains.catalog.DoubleWell", "step_size", "noise"),
    "triple well": kind("chains.catalog.TripleWell", "step_size", "noise"),
    "lorenz": kind("chains.catalog.Lorenz", "step_size", "noise"),
}
