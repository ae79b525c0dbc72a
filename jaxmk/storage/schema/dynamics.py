"""The records of transfer operators."""

from .records import Entry, Kind, kind, not_negative, positive

KINDS: dict[str, Kind] = {
    "transfer operator": kind(
        "dynamics.TransferOperator",
        "kernel",
        "periods",
        **positive("lag", "num_modes", "rank"),
        **not_negative("seed"),
    )._replace(on_host=True),
    "transfer model": kind(
        "dynamics.TransferModel",
        "periods",
        **positive("lag"),
        projection="_projection",
        features="_features",
        modes="_modes",
        frames="_frames",
        later=Entry("_later", is_optional=True),
    ),
    "projection": kind(
        "dynamics.features.Projection",
        lower=Entry("lower", "coordinates"),
        upper=Entry("upper", "coordinates"),
        center=Entry("center", "coordinates"),
        matrix=Entry("matrix", "coordinates directions"),
    ),
    "features": kind("dynamics.features.Features", "kernel", "basis"),
    "modes": kind(
        "dynamics.spectrum.Modes",
        right=Entry("right", "features modes parts"),
        left=Entry("left", "features modes parts"),
        masses=Entry("masses", "blocks modes parts"),
        decays=Entry("decays", "blocks modes parts"),
    ),
    "frames": kind(
        "dynamics.frames.Frames",
        states=Entry("states", "frames columns"),
        remaining=Entry("remaining", "frames"),
    ),
}
