"""The frozen translation of format 1, a dump of jaxmk 0.1.0's classes, into format 2."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..learners import Model
from .encoding import Arrays, Node, array_node, encode

_KINDS = {
    "kernels.Gaussian": "gaussian",
    "kernels.Laplacian": "laplacian",
    "kernels.Matern32": "matern32",
    "kernels.Matern52": "matern52",
    "kernels.Periodic": "periodic",
    "kernels.Delta": "delta",
    "kernels.Linear": "linear",
    "kernels.Polynomial": "polynomial",
    "kernels.GeometricSeries": "geometric series",
    "kernels.Sum": "sum",
    "kernels.Product": "product",
    "kernels.Scaled": "scaled",
    "kernels.FromFeatures": "from features",
    "kernels.FromFunction": "from function",
    "kernels.Separable": "separable",
    "kernels.FromMatrixFunction": "from matrix function",
    "solvers.Solver": "solver",
    "solvers.Auto": "auto",
    "solvers.Exact": "exact",
    "solvers.LowRank": "low rank",
    "solvers.ConjugateGradient": "conjugate gradient",
    "solvers.Expansion": "expansion",
    "solvers.Basis": "basis",
    "solvers.Batch": "samples",
    "learners.PowerDecay": "power decay",
    "learners.KernelRidge": "ridge",
    "learners.KernelRLS": "rls",
    "learners.KernelSGD": "sgd",
    "learners.Progress": "sgd progress",
    "chains.Chain": "chain",
    "chains.FiniteChain": "finite chain",
    "chains.DiscretizedChain": "discretized chain",
    "chains.FiveState": "five states",
    "chains.Insurance": "insurance",
    "chains.Autoregression": "autoregression",
    "chains.VectorAutoregression": "vector autoregression",
    "chains.Bilinear": "bilinear",
    "chains.Halving": "halving",
    "chains.NoisyLogistic": "noisy logistic",
    "chains.DoubleWell": "double well",
    "chains.Lorenz": "lorenz",
    "forecasting.CenteredModel": "centered model",
    "forecasting.ConditionalMoments": "moments",
    "forecasting.ConditionalExpectation": "expectation",
    "forecasting.NextStateProbabilities": "probabilities",
    "forecasting.LinearTransition": "linear transition",
    "forecasting.Forecaster": "forecaster",
    "forecasting.FittedForecaster": "fitted forecaster",
    "forecasting.History": "history",
    "forecasting.Layout": "layout",
    "forecasting.SeriesModel": "autoregressive model",
    "forecasting.Scaling": "scaling",
    "forecasting.Recipe": "blend",
    "forecasting.Predictor": "predictor",
    "forecasting.Correction": "correction",
    "forecasting.Record": "past errors",
    "forecasting.Spread": "spread",
}
_MODELS = {
    "learners.RidgeModel": "ridge model",
    "learners.CoupledRidgeModel": "coupled ridge model",
    "learners.RLSModel": "rls model",
    "learners.SGDModel": "sgd model",
}
_RENAMED = {
    "chain": {"function": "step"},
    "history": {"ticks": "times"},
    "autoregressive model": {"recipe": "blend", "record": "past_errors"},
}
# Format 1 left these to the code.
_CONSTANTS: dict[str, dict[str, Any]] = {
    "basis": {"estimates": None},
    "blend": {"penalties": 10.0 ** np.array([-8, -6, -4.5, -3, -2, -1, 0, 1])},
    "forecaster": {"season": None},
    "predictor": {"margin": 0.1},
    "spread": {"rates": np.array([0.4, 0.08]), "largest_shock": 20.0},
}
# The order of the arrays in a model's state, by the kind that it has become.
_STATES = {
    "dense fit": ("centers", "coefficients", "sample_weights", "size"),
    "iterative fit": ("centers", "coefficients", "sample_weights", "size", "num_steps", "residual"),
    "exact rls": ("centers", "targets", "coefficients", "whitening", "size"),
    "sgd iterate": ("centers", "coefficients", "size"),
}
_BASIS = ("landmarks", "whitening", "rank", "peaks")
_PROGRESS = ("kernel_peak", "target_peak", "start_shares", "has_expanded")


def translate(node: Node, arrays: Arrays) -> Node:
    """The format 2 node for one of format 1. Arrays that it needs are added to `arrays`."""
    if not isinstance(node, dict) or "array" in node:
        return node
    if node["kind"] == "function":
        return {
            "kind": "function of format 1",
            "items": node["items"],
            "is_nested": "nested" in node,
        }
    if "items" in node:
        return node | {"items": [translate(item, arrays) for item in node["items"]]}
    if node.get("type") in _MODELS:
        return _model(node["type"], node["fields"], arrays)
    entries = {key: translate(field, arrays) for key, field in node["fields"].items()}
    if node["kind"] == "dict":
        return {"kind": "dict", "entries": entries}
    name: str = node["type"]
    kind = _KINDS.get(name, name)
    entries = {_RENAMED.get(kind, {}).get(k, k.lstrip("_")): entry for k, entry in entries.items()}
    constants = {key: encode(value, arrays) for key, value in _CONSTANTS.get(kind, {}).items()}
    return _record(kind, **entries, **constants)


def _record(kind: str, /, **entries: Node) -> Node:
    return {"kind": "record", "type": kind, "entries": entries}


def _model(name: str, fields: dict[str, Node], arrays: Arrays) -> Node:
    if name == "learners.SGDModel":
        function = _sgd_iterate(fields, arrays)
    elif name == "learners.RLSModel":
        function = _rls_state(fields["_state"]["fields"], fields["learner"], arrays)
    else:
        scalar = fields["_state"]["fields"] if name == "learners.CoupledRidgeModel" else fields
        function = _ridge_fit(scalar, arrays)
    names = ["learner", "status", "num_samples", "input_shape", "target_shape", "_dtype"]
    names += ["_penalty"] if name == "learners.RidgeModel" else []
    entries = {key.lstrip("_"): translate(fields[key], arrays) for key in names}
    if name == "learners.RidgeModel":
        entries |= {"target_squares": None, "effective_size": None}
    return _record(_MODELS[name], function=function, **entries)


def _in_space(state: dict[str, Node], arrays: Arrays) -> dict[str, Node]:
    if "basis" in state:
        return {"space": translate(state["basis"], arrays), "coordinates": state["weights"]}
    buffer = _record("buffer", centers=state["centers"], rank=state["size"])
    return {"space": buffer, "coordinates": state["coefficients"]}


def _system(state: dict[str, Node], arrays: Arrays) -> dict[str, Node]:
    return _in_space(state, arrays) | {
        "moments": state["moments"],
        "compensation": state["rounding"],
    }


def _ridge_fit(model: dict[str, Node], arrays: Arrays) -> Node:
    state, kept = model["_state"]["fields"], model["_kept"]
    if "basis" not in state:
        dense = _in_space(state, arrays) | {"weights": state["sample_weights"]}
        if "num_steps" not in state:
            return _record("dense fit", **dense)
        return _record(
            "iterative fit", **dense, num_steps=state["num_steps"], residual=state["residual"]
        )
    if kept is None:
        return _record("normal equations", **_system(state, arrays))
    return _record(
        "normal equations with samples",
        **_system(state, arrays),
        samples=translate(kept["fields"]["batch"], arrays),
        threshold=kept["fields"]["threshold"],
        penalty=model["_penalty"],
    )


def _rls_state(state: dict[str, Node], learner: Node, arrays: Arrays) -> Node:
    if "basis" in state:
        return _record("low-rank rls", **_system(state, arrays))
    whitening, size = (arrays[state[name]["array"]] for name in ("whitening", "size"))
    ages = size[..., None] - 1 - np.arange(whitening.shape[-1])
    # With forgetting no whitening was kept. A learner that is a bare list has that factor last.
    forgets = size.any() and not whitening.any()
    if "fields" in learner:
        forgetting = learner["fields"]["forgetting"]
    else:
        forgetting = learner["items"][-1] if forgets else None
    rate = np.ones(()) if forgetting is None else arrays[forgetting["array"]]
    # In float64, the last digit of NumPy's power depends on the processor.
    powers = rate.astype(np.longdouble)[..., None] ** np.maximum(ages, 0)
    weights = np.where(ages >= 0, powers, 0).astype(whitening.dtype)
    return _record(
        "exact rls",
        **_in_space(state, arrays),
        targets=state["targets"],
        weights=array_node(weights, arrays, state["targets"]["kind"]),
        whitening=state["whitening"] if forgetting is None else None,
    )


def _sgd_iterate(model: dict[str, Node], arrays: Arrays) -> Node:
    entries: dict[str, Node] = _in_space(model["_state"]["fields"], arrays) | {"latest": None}
    shares = arrays[model["_progress"]["fields"]["start_shares"]["array"]]
    if shares.shape[-1] == 2:
        stack = entries["coordinates"]
        halves = np.split(arrays[stack["array"]], 2, axis=-1)
        entries["latest"], entries["coordinates"] = (
            array_node(h, arrays, stack["kind"]) for h in halves
        )
    return _record("sgd iterate", **entries, progress=translate(model["_progress"], arrays))


def next_part(like: object, items: Iterator[Node], arrays: Arrays) -> Node:
    """The node for one leaf of a user's function, from the function's bare list of arrays.

    A model counts as a leaf. A leaf that is neither has None.
    """
    if not isinstance(like, Model):
        return next(items) if eqx.is_array(like) else None

    def take(*names: str) -> dict[str, Node]:
        return {name: next(items) for name in names}

    def module(name: str, fields: dict[str, Node]) -> Node:
        return {"kind": "module", "type": name, "fields": fields}

    def scalar_model(kind: str, function: Node) -> dict[str, Node]:
        """The arrays that followed the learner's, in their order."""
        if function["entries"]["space"]["type"] == "basis":
            names = ("weights",) if kind == "sgd model" else ("moments", "rounding", "weights")
            state = {"basis": module("solvers.Basis", take(*_BASIS))} | take(*names)
        else:
            state = take(*_STATES[function["type"]])
        fields = {"_state": module("", state), "_kept": None} | take("status", "num_samples")
        if kind == "sgd model":
            fields["_progress"] = module("learners.Progress", take(*_PROGRESS))
        elif kind != "rls model":
            fields |= take("_penalty")
        if samples := function["entries"].get("samples"):
            batch = {
                name: samples["entries"][name] and next(items)
                for name in ("x", "y", "weights", "size")
            }
            fields["_kept"] = module(
                "", {"batch": module("solvers.Batch", batch)} | take("threshold")
            )
        return fields

    template = encode(like, {})
    kind, entries = template["type"], template["entries"]
    parts = jax.tree.leaves(like.learner, is_leaf=lambda part: isinstance(part, Model))
    # The learner stays a bare list, which is read with the same guide.
    learner_items = [item for part in parts for item in _items_of(part, items, arrays)]
    fields = scalar_model(kind, entries["function"])
    if kind == "coupled ridge model":
        fields = {"_state": module("", fields)} | take("status", "num_samples")
    fields |= {name: entries[name] for name in ("input_shape", "target_shape")}
    fields |= {
        "learner": {"kind": "function", "items": learner_items, "nested": True},
        "_dtype": entries["dtype"],
    }
    return _model(next(old for old, new in _MODELS.items() if new == kind), fields, arrays)


def _items_of(like: object, items: Iterator[Node], arrays: Arrays) -> list[Node]:
    """The items that `next_part` consumes."""
    taken: list[Node] = []

    def recording() -> Iterator[Node]:
        for item in items:
            taken.append(item)
            yield item

    next_part(like, recording(), arrays)
    return taken
