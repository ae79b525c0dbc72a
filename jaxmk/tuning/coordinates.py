"""A learner's hyperparameters by name, and the coordinates in which a search moves them.

The allowed hyperparameters form a box there, and a unit is a like change in each. Positive values
are logarithms. The regularization is relative to the largest K(x, x), and so is the first step,
which makes "every step contracts" one side of the box.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, default_float, matmul, require_concrete, with_fields
from ..kernels import PairFunction, kernel_peaks
from ..learners import (
    KernelLearner,
    KernelRLS,
    KernelSGD,
    Learner,
    PowerDecay,
    checked_inputs,
    evaluate_schedule,
)
from ..theory import has_constant_diagonal
from .scoring import kernel_of

Vector = Float[np.ndarray, " p"]
Kind = Literal["positive", "penalty", "step", "power", "forgetting", "coupling", "signed", "free"]

_SCHEDULE_OFFSETS = ("step_size.offset", "regularization.offset")
_POSITIVE_ARRAYS = ("lengthscale", "period", "regularization", "initial")
_FIRST_FORGETTING = 0.999
_RANGE = 1e4  # the factor by which a positive value may move either way
# A fit responds to its regularization over decades, and to a lengthscale over small factors.
_LOG_UNITS = {"positive": 0.7, "penalty": 2.0, "step": 1.0}
_POWER_UNIT = 0.25
_POWER_MARGIN = 1e-3  # keeps the theorem's 0 < θ < 1 strict
_STEP_POWER, _REGULARIZATION_POWER = "step_size.power", "regularization.power"
_KINDS: dict[str, Kind] = {
    "regularization": "penalty",
    "regularization.initial": "penalty",
    "penalty": "penalty",
    "step_size.initial": "step",
    _STEP_POWER: "power",
    _REGULARIZATION_POWER: "power",
    "forgetting": "forgetting",
    "kernel.coupling": "coupling",
}


def _name(path: jax.tree_util.KeyPath) -> str:
    """A leaf's dotted name."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _leaves(learner: Learner) -> dict[str, ArrayLike]:
    """A learner's leaves, by names such as `kernel.lengthscale`."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(learner)}


def hyperparameters(learner: Learner) -> dict[str, np.ndarray]:
    """The floating leaves of a concrete learner, by name."""
    return {
        name: np.asarray(leaf, np.float64)
        for name, leaf in _leaves(learner).items()
        if eqx.is_inexact_array_like(leaf) and not name.startswith(("initial_function", "solver."))
    }


def with_hyperparameters(learner: Learner, values: Mapping[str, ArrayLike]) -> Learner:
    """The learner with the named hyperparameters replaced."""
    return jax.tree.map_with_path(lambda path, leaf: values.get(_name(path), leaf), learner)


def select_hyperparameters(
    learner: Learner, trainable: str | Sequence[str] | None, kernel_peak: float
) -> tuple[Learner, tuple[str, ...]]:
    """The full names to tune, and the learner with a number in place of each None among them."""
    explicit = _with_explicit_defaults(learner, kernel_peak)
    values = hyperparameters(explicit)
    if trainable is None:
        names = [name for name in values if _is_tuned_by_default(learner, name, values)]
    else:
        wanted = [trainable] if isinstance(trainable, str) else trainable
        is_list = isinstance(wanted, list | tuple | set)
        if not (is_list and all(isinstance(word, str) for word in wanted)):
            raise ValueError(
                f"trainable must be a name or a list of names, out of {', '.join(values)}, but is "
                f"a {type(trainable).__name__}."
            )
        for word in wanted:
            if not any(_matches(word, name) for name in values):
                raise ValueError(
                    f"This learner has no hyperparameter {word!r}. Choose from {', '.join(values)}."
                )
        names = [name for name in values if any(_matches(word, name) for word in wanted)]
    if not names:
        raise ValueError("There is nothing to tune: name a hyperparameter in trainable.")
    fields = {name.partition(".")[0] for name in names}
    changes = {field: getattr(explicit, field) for field in fields}
    return with_fields(learner, **changes), tuple(names)


def _with_explicit_defaults(learner: Learner, kernel_peak: float) -> Learner:
    """The learner with numbers for a forgetting or a step size of None, so they can be tuned."""
    if isinstance(learner, KernelRLS) and learner.forgetting is None:
        return with_fields(learner, forgetting=np.float64(_FIRST_FORGETTING))
    if isinstance(learner, KernelSGD) and learner.step_size is None:
        first_step, _ = eqx.filter_jit(KernelSGD.schedule)(learner, 0, np.float64(kernel_peak))
        return with_fields(learner, step_size=PowerDecay(float(first_step), 0.5))
    return learner


def _matches(word: str, name: str) -> bool:
    """Whether the word is a run of the name's parts. A schedule's offset needs its full name."""
    return word == name if name in _SCHEDULE_OFFSETS else f".{word}." in f".{name}."


def _is_tuned_by_default(learner: Learner, name: str, values: dict[str, np.ndarray]) -> bool:
    """False for a schedule's offset, and for what is switched off, such as a λ of 0."""
    if not isinstance(learner, KernelLearner):
        return True
    if isinstance(learner, KernelRLS) and name == "forgetting":
        return learner.forgetting is not None
    if name in ("regularization.initial", _REGULARIZATION_POWER):
        return bool(values["regularization.initial"].any())
    is_switched_off = name.endswith(".offset") and not values[name].any()
    return name not in _SCHEDULE_OFFSETS and not is_switched_off


class Axis(NamedTuple):
    """One hyperparameter, which may be an array."""

    name: str
    shape: tuple[int, ...]
    kind: Kind


class Box(NamedTuple):
    """Where a search starts, and its limits."""

    start: Vector
    lower: Vector
    upper: Vector

    def clip(self, point: Vector) -> Vector:
        """The nearest point inside."""
        return np.clip(point, self.lower, self.upper)


class Coordinates(eqx.Module):
    """The map from a vector to a learner.

    Attributes:
        learner: Supplies whatever is frozen.
        inputs: Where K(x, x) is largest is among these. None if that is unknown.
    """

    learner: Any
    inputs: Float[Array, "n d"] | None
    axes: tuple[Axis, ...] = eqx.field(static=True)
    theorem_region: bool = eqx.field(static=True)

    def values(self, point: Float[Array, " p"]) -> dict[str, Array]:
        """The tuned hyperparameters at a point."""
        ends = np.cumsum([math.prod(axis.shape) for axis in self.axes])
        values = {
            axis.name: _decoded(axis.kind, part.reshape(axis.shape))
            for axis, part in zip(self.axes, jnp.split(point, ends[:-1]), strict=True)
        }
        # Each unit depends only on values of the kinds before it.
        for kind in ("signed", "power", "penalty", "step"):
            learner = with_hyperparameters(self.learner, values)
            for axis in self.axes:
                if axis.kind == kind:
                    values[axis.name] *= self._unit(axis, learner)
        return values

    @eqx.filter_jit
    def units(self) -> list[Array]:
        """What each axis is relative to, for the learner as it is."""
        return [self._unit(axis, self.learner) for axis in self.axes]

    def _unit(self, axis: Axis, learner: Any) -> Array:
        """The value that one axis is relative to, given the learner's other hyperparameters."""
        dtype = default_float()
        if axis.name == _REGULARIZATION_POWER and self.theorem_region:
            return 1 - jnp.asarray(learner.step_size.power, dtype)
        if axis.kind == "signed":  # it moves in units of its start, as a logarithm would
            return jnp.asarray(_leaves(self.learner)[axis.name], dtype).max()
        if axis.kind == "penalty":
            return kernel_peak(learner.kernel, self.inputs)
        if axis.kind == "step":
            regularization = evaluate_schedule(learner.regularization, jnp.int32(0), dtype).max()
            step = learner.step_size
            delay = jnp.asarray(step.offset, dtype) ** jnp.asarray(step.power, dtype)
            return delay / (regularization + kernel_peak(learner.kernel, self.inputs))
        return jnp.ones((), dtype)

    def names(self) -> list[str]:
        """The name of each entry of a point."""
        return [
            axis.name + (str(list(index)) if index else "")
            for axis in self.axes
            for index in np.ndindex(axis.shape)
        ]


def _decoded(kind: Kind, part: Array) -> Array:
    """A hyperparameter, in its unit, from its coordinates. A coupling is kept definite as A Aᵀ."""
    if kind == "forgetting":
        return -jnp.expm1(part)
    if kind == "power":
        return _POWER_UNIT * part
    if kind == "coupling":
        return matmul(part, part.T)
    return jnp.exp(_LOG_UNITS[kind] * part) if kind in _LOG_UNITS else part


def _encoded(kind: Kind, value: np.ndarray) -> np.ndarray:
    """The coordinates of a hyperparameter that is given in its unit: the inverse of `_decoded`."""
    if kind == "forgetting":
        return np.log1p(-value)
    if kind == "power":
        return value / _POWER_UNIT
    if kind == "coupling" and np.isfinite(value).all():
        spectrum, vectors = np.linalg.eigh(value)
        return (vectors * np.sqrt(np.maximum(spectrum, 0))) @ vectors.T
    return np.log(value) / _LOG_UNITS[kind] if kind in _LOG_UNITS else value


@eqx.filter_jit
def kernel_peak(kernel: PairFunction | None, inputs: Float[Data, "n d"] | None) -> Float[Array, ""]:
    """The largest K(x, x), or 1 if it is unknown or 0."""
    if kernel is None or inputs is None:
        return jnp.ones((), default_float())
    peak = kernel_peaks(kernel, jnp.asarray(inputs)).max().astype(default_float())
    return jnp.where(peak == 0, 1, peak)


def peak_inputs(
    kernel: PairFunction | None, x: Float[np.ndarray, "n d"] | None
) -> np.ndarray | None:
    """Inputs among which K(x, x) is largest: for a stationary kernel, any one."""
    if kernel is None:
        return None
    if not has_constant_diagonal(kernel):
        return x
    dimension = max((len(a) for a in jax.tree.leaves(kernel) if np.ndim(a) == 1), default=1)
    return np.zeros((1, dimension), default_float()) if x is None else x[:1]


def parametrize(
    learner: Learner,
    names: tuple[str, ...],
    inputs: np.ndarray | None,
    num_samples: int,
    theorem_region: bool,
) -> tuple[Coordinates, Box]:
    """The coordinates of the named hyperparameters, and their box."""
    if theorem_region:
        _require_theorem_region(learner)
    values = hyperparameters(learner)
    axes = tuple(
        Axis(name, values[name].shape, _kind(learner, name, values[name])) for name in names
    )
    coordinates = Coordinates(learner, jax.device_put(inputs), axes, theorem_region)
    rows = []
    for axis, unit in zip(axes, jax.device_get(coordinates.units()), strict=True):
        relative = values[axis.name] / float(unit)
        ends = _start_and_limits(coordinates, axis, relative, num_samples)
        start, *limits = (_encoded(axis.kind, np.broadcast_to(end, axis.shape)) for end in ends)
        rows.append(np.reshape([start, np.minimum(*limits), np.maximum(*limits)], (3, -1)))
    box = Box(*np.concatenate(rows, axis=1))
    return coordinates, box._replace(start=box.clip(box.start))


def unconstrain(
    learner: Learner, x: ArrayLike | None = None, *, trainable: str | Sequence[str] | None = None
) -> tuple[Float[Array, " p"], Callable[[Float[Array, " p"]], Learner]]:
    """A learner's hyperparameters as a vector of free numbers, and the function that maps it back.

    Every vector gives a valid learner, within the ranges that `mk.tune` keeps. So any optimiser can
    move it, and a step of 0.1 is small in each entry. The function works under `jit` and `grad`.

    Args:
        learner: The start, which also supplies whatever is not trainable.
        x: Typical inputs. Where K(x, x) varies, they set the range of λ and of a stable step.
        trainable: Names, as for `mk.tune`.

    Examples:
        >>> numbers, to_learner = mk.tuning.unconstrain(mk.KernelRidge(mk.kernels.Gaussian(0.5)))
        >>> numbers.shape, round(float(to_learner(numbers).kernel.lengthscale), 4)
        ((2,), 0.5)
        >>> bool(to_learner(numbers - 100).regularization > 0)
        True
    """
    require_concrete("unconstrain", learner, x)
    kernel = kernel_of(learner)
    rows = None if x is None else np.asarray(checked_inputs(kernel, x).x)
    inputs = peak_inputs(kernel, rows)
    template, names = select_hyperparameters(learner, trainable, float(kernel_peak(kernel, inputs)))
    coordinates, box = parametrize(template, names, inputs, 1 if rows is None else len(rows), False)

    def to_learner(numbers: Float[Array, " p"]) -> Learner:
        # Clipped at a limit, a number would have no gradient by which to return. So it reflects.
        excess = numbers - jnp.clip(numbers, box.lower, box.upper)
        point = jnp.clip(numbers - 2 * excess, box.lower, box.upper)
        return with_hyperparameters(template, coordinates.values(point))

    return jnp.asarray(box.start), to_learner


def _kind(learner: Learner, name: str, value: np.ndarray) -> Kind:
    """How a hyperparameter is encoded. A user's single number that starts positive stays so."""
    if isinstance(learner, KernelLearner) and name in _KINDS:
        return _KINDS[name]
    parts = name.split(".")
    is_positive = (value > 0).all() or (parts[-1] == "offset" and (value >= 0).all())
    if not is_positive or {"function", "feature_map"} & set(parts):
        return "free"
    return "positive" if value.size == 1 or parts[-1] in _POSITIVE_ARRAYS else "signed"


def _start_and_limits(
    coordinates: Coordinates, axis: Axis, value: np.ndarray, num_samples: int
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """Where one hyperparameter starts, and its two limits, in the axis's unit.

    A logarithm cannot start at 0, so it starts at an ordinary value instead.
    """
    inputs = coordinates.inputs
    dtype = default_float() if inputs is None else inputs.dtype
    if axis.kind == "penalty":
        # Below this, rounding and the landmarks' kernel error begin to show in a ridge fit.
        least = 1e-8 if dtype == np.float64 else 1e-6
        total = num_samples if axis.name == "penalty" else 1
        start = np.where(value > 0, value, 1e-3)
        return start, np.minimum(least * total, start), np.maximum(_RANGE * total, start)
    if axis.kind == "step":
        step, most = float(value) or 0.5, 1 - 16 * float(np.finfo(dtype).eps)
        return step, min(1e-6, step), _RANGE * step if inputs is None else most
    if axis.kind == "power":
        return value, *_power_limits(coordinates, axis.name, float(value))
    if axis.kind == "forgetting":
        return value, np.minimum(0.5, value), np.maximum(1 - 1e-6, value)
    if axis.kind == "positive":
        start = np.where(value > 0, value, 1)
        return start, start / _RANGE, start * _RANGE
    return value, -np.inf, np.inf


def _power_limits(coordinates: Coordinates, name: str, value: float) -> tuple[float, float]:
    """The range of a schedule's power. In the theorem's region, β is a share of 1 − θ."""
    if not coordinates.theorem_region:
        return 0, max(1 if name == _STEP_POWER else 2, value)
    if name == _REGULARIZATION_POWER:
        return 0, 1
    is_shared = any(axis.name == _REGULARIZATION_POWER for axis in coordinates.axes)
    taken = 0 if is_shared else coordinates.learner.regularization.power
    return min(_POWER_MARGIN, value), max(1 - max(taken, _POWER_MARGIN), value)


def _require_theorem_region(learner: Learner) -> None:
    """Refuse a learner to which Theorem 4.2.4 of De Scalzi (2025) does not apply at the start."""
    if isinstance(learner, KernelSGD):
        step, regularization = learner.step_size, learner.regularization
        if isinstance(step, PowerDecay) and isinstance(regularization, PowerDecay):
            has_powers = 0 < step.power < 1 and step.power + regularization.power <= 1 + 1e-6
            if has_powers and step.initial > 0 and np.all(regularization.initial > 0):
                return
    raise ValueError(
        "theorem_region needs a mk.KernelSGD that starts inside it: step_size=mk.PowerDecay(p, θ) "
        "and regularization=mk.PowerDecay(λ, β) with p > 0, λ > 0, 0 < θ < 1 and β ≤ 1 − θ."
    )
