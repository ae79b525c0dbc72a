"""The chain of a fitted model: its prediction, plus a residual from nearby."""

from collections.abc import Iterator
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import Data, as_float, require_finite, results_are_traced
from .base import Chain
from .sparse.graphs import Rows, Vector

_LEAST_SAMPLES = 10
_SMALLEST_CELL = 20


class Predictor(Protocol):
    def predict(self, x: ArrayLike, /) -> Array: ...


class Residuals(eqx.Module):
    """Cell c is the box lower[c] ≤ x < upper[c], and holds values[starts[c]:starts[c + 1]]."""

    lower: Float[Data, "cells d"]
    upper: Float[Data, "cells d"]
    starts: Int[Data, " cells+1"]
    values: Float[Data, "n m"]
    variances: Float[Data, "cells m"]

    def _cell(self, x: Float[Array, " d"]) -> Int[Array, ""]:
        lower, upper = jnp.asarray(self.lower), jnp.asarray(self.upper)
        point = x.astype(lower.dtype)[None]
        return jnp.argmax(jnp.all((lower <= point) & (point < upper), axis=1))

    def draw(self, x: Float[Array, " d"], u: Float[Array, ""]) -> Float[Array, "1 m"]:
        """The residual of x's cell that a uniform number selects."""
        cell, starts, u = self._cell(x), jnp.asarray(self.starts), jnp.asarray(u)
        size = starts[cell + 1] - starts[cell]
        place = jnp.minimum((u * size.astype(u.dtype)).astype(size.dtype), size - 1)
        return jnp.asarray(self.values)[starts[cell] + place][None]

    def variance(self, x: Float[Array, " d"]) -> Float[Array, " m"]:
        return jnp.asarray(self.variances)[self._cell(x)]


class LearnedStep(eqx.Module):
    """x' = predict(x) + residual. In a window of lags, the older states move down by one."""

    model: Predictor
    residuals: Residuals
    start: Float[Data, "..."]

    def __call__(self, x: Array, u: Array) -> Array:
        if jnp.shape(x) != self.start.shape:
            raise ValueError(
                f"A state of this chain has shape {self.start.shape}, not {jnp.shape(x)}."
            )
        return self.following(jnp.asarray(x)[None], self.residuals.draw(jnp.ravel(x), u))[0]

    def following(self, states: Array, noise: ArrayLike = 0) -> Array:
        rows = states.reshape(len(states), -1)
        newest = jnp.asarray(self.model.predict(states), rows.dtype).reshape(len(rows), -1)
        older = rows[:, : -newest.shape[1]]
        return jnp.hstack([newest + jnp.asarray(noise, rows.dtype), older]).reshape(states.shape)


class LearnedChain(Chain):
    """A `Chain` whose step is a `LearnedStep`, so that it knows its conditional moments."""

    function: LearnedStep

    @property
    def is_estimate(self) -> bool:
        return True

    @property
    def default_start(self) -> Float[Data, "..."]:
        """The last input of the data."""
        return self.function.start

    def conditional_mean(self, x: ArrayLike) -> Array:
        return self.function.following(jnp.asarray(as_float(x, "x")))

    def conditional_variance(self, x: ArrayLike) -> Array:
        rows = jnp.asarray(as_float(x, "x")).reshape(np.shape(x)[0], -1)
        variances = jax.vmap(self.function.residuals.variance)(rows).astype(rows.dtype)
        older = (0, rows.shape[1] - variances.shape[1])
        return jnp.pad(variances, ((0, 0), older)).reshape(np.shape(x))

    def _as_state(self, value: ArrayLike) -> Data:
        return super()._as_state(as_float(value, "x0"))


def from_model(model: Predictor, x: ArrayLike, y: ArrayLike) -> Chain:
    """The chain x' = model.predict(x) + noise like the residuals near x. Eager.

    The inputs are cut into about 2·∛n boxes, along the coordinates on which the residuals' size
    depends most. The noise is a residual drawn from the box that x is in, less that box's mean, so
    it keeps the data's skew, tails and correlations between coordinates.

    Args:
        model: A fitted model, or any pytree whose `predict` JAX can trace.
        x: States, of shape (n,) or (n, d), or windows of lags as `sampling.transitions` gives them.
            The chain's state is then such a window, newest first.
        y: The state after each. A model that overfits has small residuals on its own samples:
            give it fresh ones here.

    Returns:
        A chain that is marked as an estimate, and has `conditional_mean`, `conditional_variance`
        and a `default_start`.

    Examples:
        >>> path = mk.simulate(jax.random.key(0), mk.catalog.Autoregression(), 0.0, 500)
        >>> x, y = mk.sampling.transitions(path)
        >>> chain = mk.chains.from_model(mk.KernelRidge(mk.kernels.Linear()).fit(x, y), x, y)
        >>> mk.simulate(jax.random.key(1), chain, 0.0, 100).shape
        (101,)
    """
    if not hasattr(model, "predict"):
        raise ValueError(
            f"model must have a predict method, but is a {type(model).__name__}. A learner's "
            "fit(x, y) returns one."
        )
    if results_are_traced(model, x, y):
        raise ValueError(
            "from_model needs concrete values: call it outside jit, vmap and grad. The chain that "
            "it returns works inside them."
        )
    states, targets = _checked(x, y)
    _require_traceable(model, states)
    means = np.asarray(model.predict(states))
    if means.shape[:1] != targets.shape[:1] or means.size != targets.size:
        raise ValueError(f"The model predicts shape {means.shape}, but y has {np.shape(y)}.")
    require_finite(means, "The model's prediction")
    residuals = _residuals_by_cell(np.c_[states], targets - means.reshape(targets.shape))
    return LearnedChain(LearnedStep(model, residuals, np.array(states[-1])))


def _require_traceable(model: Predictor, states: np.ndarray) -> None:
    try:
        jax.eval_shape(lambda state: model.predict(state), states[:1])
    except jax.errors.JAXTypeError:
        raise ValueError(
            f"JAX cannot trace the predict of a {type(model).__name__}, which a chain needs. Use a "
            "model from a learner such as mk.KernelRidge."
        ) from None


def _checked(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, Float[np.ndarray, "n m"]]:
    """The states in their own shape, and the targets as rows."""
    states, targets = np.asarray(as_float(x, "x")), np.asarray(as_float(y, "y"))
    shapes = f"x has shape {states.shape} and y has {targets.shape}"
    if {states.ndim, targets.ndim} - {1, 2} or len(states) != len(targets):
        raise ValueError(f"x and y need one row for each transition, but {shapes}.")
    if len(states) < _LEAST_SAMPLES or not states.size or not targets.size:
        raise ValueError(f"The noise needs at least {_LEAST_SAMPLES} transitions, but {shapes}.")
    require_finite(states, "x")
    require_finite(targets, "y")
    rows, targets = states.reshape(len(states), -1), targets.reshape(len(targets), -1)
    if rows.shape != targets.shape and not _are_windows(rows, targets):
        raise ValueError(
            f"y must be the state after x, but {shapes}, and the rows of x are not successive "
            "windows of lags. Take both from mk.sampling.transitions."
        )
    return states, targets


def _are_windows(x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n m"]) -> bool:
    """Whether rows often go on from the one before. Between two paths they do not."""
    if x.shape[1] % y.shape[1]:
        return False
    following = np.hstack([y, x[:, : -y.shape[1]]]).astype(x.dtype)
    return bool((following[:-1] == x[1:]).all(axis=1).mean() > 0.25)


def _residuals_by_cell(x: Float[np.ndarray, "n d"], errors: Float[np.ndarray, "n m"]) -> Residuals:
    """About 2·∛n cells, which balances their width against the noise in each one's variance."""
    scales = np.abs(errors).mean(axis=0)
    sizes = np.abs(errors) / np.where(scales > 0, scales, 1)
    depth = round(np.log2(len(x)) / 3) + 1
    widest = np.full(x.shape[1], np.finfo(x.dtype).max)
    lower, upper, members = zip(
        *_cells(x, sizes, np.arange(len(x)), -widest, widest, depth), strict=True
    )
    # In order, a larger uniform number gives a larger step, which quadrature rules gain from.
    groups = [errors[rows[np.argsort(errors[rows, 0])]] for rows in members]
    return Residuals(
        np.stack(lower),
        np.stack(upper),
        np.cumsum([0, *map(len, groups)], dtype=np.int32),
        np.concatenate([group - group.mean(axis=0) for group in groups]),
        np.stack([group.var(axis=0) for group in groups]),
    )


def _cells(
    x: np.ndarray, sizes: np.ndarray, rows: Rows, lower: Vector, upper: Vector, depth: int
) -> Iterator[tuple[Vector, Vector, Rows]]:
    """A box, halved `depth` times, with the rows in each part."""
    cuts = {axis: _middle(x[rows, axis]) for axis in range(x.shape[1] if depth else 0)}
    possible = {axis: cut for axis, cut in cuts.items() if cut is not None}
    if not possible:
        yield lower, upper, rows
        return
    axis = max(possible, key=lambda axis: _contrast(x[rows, axis], sizes[rows]))
    is_below, is_axis = x[rows, axis] < possible[axis], np.arange(len(lower)) == axis
    ends = np.where(is_axis, possible[axis], [upper, lower])
    yield from _cells(x, sizes, rows[is_below], lower, ends[0], depth - 1)
    yield from _cells(x, sizes, rows[~is_below], ends[1], upper, depth - 1)


def _middle(values: Vector) -> np.floating | None:
    """The cut nearest the median that keeps equal values together, if both sides are filled."""
    distinct, below = np.unique(np.sort(values), return_index=True)
    smaller = np.minimum(below, len(values) - below)
    if smaller[best := smaller.argmax()] < _SMALLEST_CELL:
        return None
    halfway = distinct[best - 1] / 2 + distinct[best] / 2
    return halfway if halfway > distinct[best - 1] else distinct[best]


def _contrast(values: Vector, sizes: Float[np.ndarray, "n m"]) -> float:
    """How much the sizes differ between quarters. Halves would miss a symmetric dependence."""
    quarters = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    counts, centered = np.bincount(quarters).clip(min=1), sizes - sizes.mean(axis=0)
    return float(sum((np.bincount(quarters, size) ** 2 / counts).sum() for size in centered.T))
