"""The records of identified chains."""

from .records import Entry, Kind, kind, not_negative, positive


def _kind(path: str, *plain: str, **entries: Entry | str) -> Kind:
    return kind(f"identification.{path}", *plain, **entries)._replace(on_host=True)


_CHAIN = {"law": "function", "noise_shape": "_noise_shape"}

KINDS: dict[str, Kind] = {
    "identified chain": _kind("IdentifiedChain", **_CHAIN),
    "identified plant": _kind("IdentifiedPlant", **_CHAIN, action_shape="_action_shape"),
    "identified law": _kind(
        "chain.Law", "dynamics", "noise", "region", "start", "report", "labels", "needs_float64"
    ),
    "report": _kind("Report", "steps", **not_negative("model", "linear", "mean")),
    "labels": _kind("chain.Labels", "outputs", "inputs", "is_flat", "delay", "inputs_vary_freely"),
    "region": _kind("records.Region", "lower", "upper", "centers", **positive("radius")),
    "units": _kind(
        "records.Units",
        *("output_center", "input_center", "support", "angles"),
        **positive("output_scale", "input_scale"),
    ),
    "window": _kind("one_step.Window", "units", "whitening", "function", "lags"),
    "state space": _kind("state_space.StateSpace", "units", "members", "dead_times", "lags"),
    "member": _kind(
        "state_space.Member",
        *("transition", "readout", "mean", "covariance"),
        **not_negative("drift", "sensor"),
    ),
    "extended": _kind("expansion.Extended", "expansion", "lower", "upper", "slope"),
    "pursuit": _kind("expansion.Pursuit", "linear", "weights", "projections"),
}
