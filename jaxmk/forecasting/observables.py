"""E[g(X') | x] for any observable g, and the probabilities of finitely many next states."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from .._core import as_pytree_function, require_memory, with_fields
from .regression import CenteredModel, Targets, concrete, fit_centered, target_rows

if TYPE_CHECKING:
    from ..learners import Learner

_MOST_STATES = 2000


class ConditionalExpectation(eqx.Module):
    """E[observable(y) | x], as `fit_expectation` learns it."""

    _model: CenteredModel
    _shape: tuple[int, ...] = eqx.field(static=True)
    observable: Callable[[np.ndarray], Any]

    def predict(self, x: ArrayLike) -> Float[np.ndarray, "q *k"]:
        """The expectation at inputs of shape (q,) or (q, d)."""
        values = self._model.predict(x)
        return values.reshape(len(values), *self._shape)

    def update(self, x: ArrayLike, y: ArrayLike) -> "ConditionalExpectation":
        """The estimate after further samples, for `KernelSGD` and `KernelRLS`."""
        values = target_rows(_observe(self.observable, y), self._shape, "observable(y)")
        return with_fields(self, _model=self._model.predict_then_update(x, values)[1])


def _observe(observable: Callable[[np.ndarray], Any], y: ArrayLike) -> np.ndarray:
    states = concrete(y, "y")
    with jax.enable_x64(True):
        values = np.asarray(observable(states))
    if values.shape[:1] != states.shape[:1]:
        raise ValueError(
            f"The observable must give one value or row for each of the {len(states)} states, but "
            f"gave shape {values.shape}."
        )
    return values


def fit_expectation(
    learner: "Learner", x: ArrayLike, y: ArrayLike, observable: Callable[[np.ndarray], Any]
) -> ConditionalExpectation:
    """Learn E[observable(y) | x]: the chain's Koopman operator, applied to the observable.

    Args:
        learner: Any learner. With `KernelSGD` or `KernelRLS` the result can be updated.
        x: Inputs, of shape (n,) or (n, d).
        y: Next states, of shape (n,) or (n, m).
        observable: Maps all of y at once to shape (n,) or (n, k).
    """
    function = as_pytree_function(observable, "observable")
    values = _observe(function, y)
    model = fit_centered(learner, x, target_rows(values, name="observable(y)"))
    return ConditionalExpectation(model, values.shape[1:], function)


class NextStateProbabilities(eqx.Module):
    """P(y = state | x), as `fit_probabilities` learns it.

    Attributes:
        states: The possible values of y, of shape (N,) or (N, m): float64, or integers if
            that would round them.
    """

    _model: CenteredModel
    states: Real[np.ndarray, "N *m"]

    def predict(self, x: ArrayLike) -> Float[np.ndarray, "q N"]:
        """One law over `states` for each input: no entry is negative, and each row sums to 1."""
        return _nearest_laws(self._model.predict(x))

    def update(self, x: ArrayLike, y: ArrayLike) -> "NextStateProbabilities":
        """The estimate after further samples, for `KernelSGD` and `KernelRLS`."""
        _, model = self._model.predict_then_update(x, _indicators(y, self.states))
        return with_fields(self, _model=model)


def _exact(values: ArrayLike, name: str) -> np.ndarray:
    """The values in float64, or as 64-bit integers where it would round them."""
    floats = concrete(values, name)
    if np.abs(floats).max(initial=0) < 2**53:
        return floats
    given = np.asarray(values, object)
    if (given == floats.astype(object)).all():
        return floats
    for dtype in (np.int64, np.uint64):
        with suppress(OverflowError):
            if ((integers := given.astype(dtype)).astype(object) == given).all():
                return integers
    raise ValueError(
        f"{name} fits neither float64 nor 64-bit integers. Number the states 0, 1, ..."
    )


def _positions(table: np.ndarray) -> dict[tuple[float, ...], int]:
    """The position of each row, or -1 if it occurs twice. Python compares int and float exactly."""
    positions: dict[tuple[float, ...], int] = {}
    for position, row in enumerate(map(tuple, table.reshape(len(table), -1).tolist())):
        positions[row] = -1 if row in positions else position
    return positions


def _indicators(y: ArrayLike, states: np.ndarray) -> Targets:
    shape = target_rows(y, states.shape[1:]).shape
    target_rows(states, name="states")
    task = f"Learning {len(states):,} probabilities from {shape[0]:,} samples"
    require_memory(16 * shape[0] * len(states), task, "Use fewer samples or states.")
    rows = _exact(y, "y").reshape(shape)
    # A path simulated in float32 holds the states rounded.
    positions = _positions(states.astype(np.float32)) if states.dtype.kind == "f" else {}
    positions |= _positions(states)
    found = np.array([positions.get(tuple(row), -1) for row in rows.tolist()], np.int64)
    if (faulty := np.flatnonzero(found < 0)).size:
        raise ValueError(
            f"Row {faulty[0]} of y, {rows[faulty[0]].tolist()}, is not exactly one of the states. "
            "List each possible value once in states=."
        )
    return (found[:, None] == np.arange(len(states))).astype(np.float64)


def _nearest_laws(rows: Targets) -> Targets:
    """The Euclidean projection on the simplex, which can only bring a row nearer to any law."""
    excess = np.cumsum(np.sort(rows, axis=1)[:, ::-1], axis=1) - 1
    shift = (excess / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.maximum(rows - shift, 0)


def fit_probabilities(
    learner: "Learner", x: ArrayLike, y: ArrayLike, states: ArrayLike | None = None
) -> NextStateProbabilities:
    """Learn the probability of each of finitely many next states.

    Args:
        learner: Any learner. `kernels.Delta()` gives the frequencies of the transitions, and a
            smooth kernel shares evidence between nearby states.
        x: Inputs, of shape (n,) or (n, d).
        y: Next states, of shape (n,) or (n, m).
        states: The possible values of y. By default, those that occur, in increasing order.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Delta(), 1e-9)
        >>> law = mk.forecasting.fit_probabilities(ridge, [0, 1, 0], [1, 0, 2])
        >>> law.predict([0, 1]).round(3).tolist()
        [[0.0, 0.5, 0.5], [1.0, 0.0, 0.0]]
    """
    target_rows(y)
    values = np.unique(_exact(y, "y"), axis=0) if states is None else _exact(states, "states")
    if len(values) > _MOST_STATES:
        raise ValueError(
            f"There are {len(values):,} states, past the limit of {_MOST_STATES:,}. Round y to "
            "fewer values, or use fit_moments for a continuous state."
        )
    return NextStateProbabilities(fit_centered(learner, x, _indicators(y, values)), values)
