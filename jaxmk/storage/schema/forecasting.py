"""The records of conditional laws and forecasters."""

from .records import Entry, Kind, kind, positive


def _series(path: str, *plain: str, **entries: Entry | str) -> Kind:
    return kind(f"forecasting.{path}", *plain, **entries)._replace(on_host=True)


KINDS: dict[str, Kind] = {
    # Conditional laws
    "centered model": _series("conditional.CenteredModel", "model", "center"),
    "moments": _series(
        "conditional.ConditionalMoments",
        "order",
        "arguments",
        mean="_mean",
        powers="_errors",
        target_shape="_target_shape",
    ),
    "expectation": _series(
        "conditional.ConditionalExpectation",
        "observable",
        model="_model",
        shape="_shape",
        support=Entry("_support", is_optional=True),
    ),
    "error law": _series("conditional.ErrorLaw", "residuals", "x", "means", "y"),
    "probabilities": _series("conditional.NextStateProbabilities", "states", model="_model"),
    "linear transition": _series("filtering.LinearTransition", "matrix", "covariance", "offset"),
    # Forecasters
    "forecaster": _series("series.forecaster.Forecaster", "lags", "log", "season"),
    "fitted forecaster": _series(
        "series.forecast.FittedForecaster", model="_model", history="_history"
    ),
    "history": _series(
        "series.history.History",
        "layout",
        values=Entry("values", "rows columns", "any"),
        absent=Entry("absent", "rows"),
        times=Entry("ticks", "rows", "any"),
    ),
    "layout": _series(
        "series.history.Layout",
        "names",
        "num_series",
        "is_flat",
        "is_pandas",
        "index_type",
        "index_name",
    ),
    "autoregressive model": _series(
        "series.autoregression.AutoregressiveModel",
        *("lags", "num_logged", "scaling", "predictor", "spread"),
        blend="recipe",
        past_errors="record",
        floor=Entry("floor", "columns", "any"),
    ),
    "direct model": _series("series.direct.model.DirectModel", "structure", "is_logged", "blends"),
    "structure": _series(
        "series.direct.panel.Structure",
        *("seasons", "period", "lags", "reach", "num_known"),
        month_days=Entry("month_days", is_optional=True),
    ),
    "direct blend": _series(
        "series.direct.model.Blend",
        "models",
        weights=Entry("weights", rule="not negative"),
        errors=Entry("errors", "reach", "any"),
        shortfall=Entry("shortfall", is_optional=True),
    ),
    "anchored model": _series(
        "series.direct.anchored.Anchored",
        "is_logged",
        "context",
        coordinates=Entry("coordinates", "reach"),
    ),
    "context": _series("series.direct.anchored.Context", "mean", "components", **positive("scale")),
    "lagged model": _series("series.direct.lagged.Lagged", "scaling", "linear", "correction"),
    "iterated model": _series("series.direct.iterated.Iterated", "is_used", **positive("lags")),
    "scaling": _series(
        "series.regression.Scaling",
        center=Entry("center", "scaled"),
        scale=Entry("scale", "scaled", "positive"),
    ),
    "blend": _series(
        "series.autoregression.Recipe", "weights", **positive("lengthscales", "penalties")
    ),
    "predictor": _series(
        "series.autoregression.Predictor", "linear", "corrections", "low", "high", "margin"
    ),
    "correction": _series(
        "series.regression.Correction", "centers", "coefficients", **positive("lengthscale")
    ),
    "past errors": _series("series.spread.Record", "latest", "predictions", "errors"),
    "spread": _series(
        "series.spread.Spread",
        *("knots", "limits", "typical", "coefficients", "recent", "scaled_errors"),
        **positive("rates", "largest_shock"),
    ),
}
