"""The frozen translation of format 1, a dump of jaxmk 0.1.0's classes, into format 2."""

import re
from collections import deque
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..learners import Learner, Model
from .manifest import Arrays, Decoder, Node, array_node, encode
from .schema import kind_of

# A class became the kind that its name spells in lower-case words, except for these.
_RENAMED_KINDS = {
    "batch": "samples",
    "kernel ridge": "ridge",
    "kernel rls": "rls",
    "kernel sgd": "sgd",
    "progress": "sgd progress",
    "five state": "five states",
    "conditional moments": "moments",
    "conditional expectation": "expectation",
    "next state probabilities": "probabilities",
    "series model": "autoregressive model",
    "recipe": "blend",
    "record": "past errors",
}
_MODELS = ("ridge model", "coupled ridge model", "rls model", "sgd model")
_RENAMED_ENTRIES = {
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
    kind = _kind(node.get("type", ""))
    if kind in _MODELS:
        return _model(kind, node["fields"], arrays)
    entries = {key: translate(field, arrays) for key, field in node["fields"].items()}
    if node["kind"] == "dict":
        return {"kind": "dict", "entries": entries}
    entries = {
        _RENAMED_ENTRIES.get(kind, {}).get(k, k.lstrip("_")): entry for k, entry in entries.items()
    }
    constants = {key: encode(value, arrays) for key, value in _CONSTANTS.get(kind, {}).items()}
    return _record(kind, **entries, **constants)


def _kind(class_path: str) -> str:
    """The kind of record for a class of format 1, such as "rls model" for "learners.RLSModel"."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z][a-z0-9]+", class_path.rpartition(".")[2])
    name = " ".join(words).lower() or class_path
    return _RENAMED_KINDS.get(name, name)


def _record(kind: str, /, **entries: Node) -> Node:
    return {"kind": "record", "type": kind, "entries": entries}


def _model(kind: str, fields: dict[str, Node], arrays: Arrays) -> Node:
    if kind == "sgd model":
        function = _sgd_iterate(fields, arrays)
    elif kind == "rls model":
        function = _rls_state(fields["_state"]["fields"], fields["learner"], arrays)
    else:
        scalar = fields["_state"]["fields"] if kind == "coupled ridge model" else fields
        function = _ridge_fit(scalar, arrays)
    names = ["learner", "status", "num_samples", "input_shape", "target_shape", "_dtype"]
    names += ["_penalty"] if kind == "ridge model" else []
    entries = {key.lstrip("_"): translate(fields[key], arrays) for key in names}
    if kind == "ridge model":
        entries |= {"target_squares": None, "effective_size": None}
    return _record(kind, function=function, **entries)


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


class Format1Decoder(Decoder):
    """Reads a translated manifest, in which a user's function is the bare list of its arrays."""

    def decode(self, node: Node, guide: Any, path: str) -> object:
        if not isinstance(node, dict) or node["kind"] != "function of format 1":
            return super().decode(node, guide, path)
        is_users = not kind_of(guide) and (callable(guide) or isinstance(guide, eqx.Module))
        if not (is_users or (isinstance(guide, Learner) and node["is_nested"])):
            raise self._needs_like(path)
        leaves, structure = jax.tree.flatten(guide, is_leaf=lambda part: isinstance(part, Model))
        items = deque(node["items"])
        try:
            nodes = [_next_part(leaf, items, self.arrays) for leaf in leaves]
        except IndexError:
            raise self._other_shapes(path) from None
        if items:
            raise self._other_shapes(path)
        parts = [
            leaf if part is None else self.decode(part, leaf, path)
            for leaf, part in zip(leaves, nodes, strict=True)
        ]
        saved, given = (list(filter(eqx.is_array, each)) for each in (parts, leaves))
        self._require_same_shapes(saved, given, path)
        return jax.tree.unflatten(structure, parts)


def _next_part(like: object, items: deque[Node], arrays: Arrays) -> Node:
    """The node for one leaf of a user's function, from the function's bare list of arrays.

    A model counts as a leaf. A leaf that is neither has None.
    """
    if not isinstance(like, Model):
        return items.popleft() if eqx.is_array(like) else None

    def take(*names: str) -> dict[str, Node]:
        return {name: items.popleft() for name in names}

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
                name: samples["entries"][name] and items.popleft()
                for name in ("x", "y", "weights", "size")
            }
            fields["_kept"] = module(
                "", {"batch": module("solvers.Batch", batch)} | take("threshold")
            )
        return fields

    template = encode(like, {})
    kind, entries = template["type"], template["entries"]
    before = list(items)
    for part in jax.tree.leaves(like.learner, is_leaf=lambda part: isinstance(part, Model)):
        _next_part(part, items, arrays)
    # The learner stays a bare list, which is read with the same guide.
    learner_items = before[: len(before) - len(items)]
    fields = scalar_model(kind, entries["function"])
    if kind == "coupled ridge model":
        fields = {"_state": module("", fields)} | take("status", "num_samples")
    fields |= {name: entries[name] for name in ("input_shape", "target_shape")}
    fields |= {
        "learner": {"kind": "function", "items": learner_items, "nested": True},
        "_dtype": entries["dtype"],
    }
    return _model(kind, fields, arrays)
