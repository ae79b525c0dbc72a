"""The law of the next state given the present one: moments, expectations and probabilities.

Each is a regression, by any learner and in float64, of some function of the next state. Moments
above the first come from the law of that regression's errors.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Real

from .._core import (
    Data,
    as_float,
    as_pytree_function,
    as_rows,
    count,
    is_traced,
    limited_count,
    namespace,
    on_host,
    require_finite,
    require_memory,
    spread_rows,
    with_fields,
)
from ..chains import Residuals, Support, fit_noise, held_out_predictions
from ..learners import Learner

Targets = Float[np.ndarray, "n m"]

Values = Float[np.ndarray, "q *m"]

_LARGEST_EXPONENT = 300
_HIGHEST_ORDER = 100
_MOST_ERRORS = 100_000

_MOST_STATES = 2000


def _concrete(values: ArrayLike, name: str) -> np.ndarray:
    """Finite float64 samples of shape (n,) or (n, d)."""
    if is_traced(values):
        raise ValueError(f"{name} is traced. Under jit, vmap or grad, use a learner directly.")
    array = np.asarray(as_float(values, name, np.float64))
    require_finite(as_rows(array, name, np.float64), name)
    return array


def _target_rows(y: ArrayLike, shape: tuple[int, ...] | None = None, name: str = "y") -> Targets:
    """Targets as rows. Those of an update must have the `shape` of one in the fit."""
    rows = np.asarray(as_rows(_concrete(y, name), name, np.float64))
    if shape is None and not len(rows):
        raise ValueError(f"{name} is empty: a fit needs at least one sample.")
    if shape is not None and rows.shape[1] != int(np.prod(shape)):
        raise ValueError(
            f"{name} has shape {np.shape(y)}, but the fit had targets of shape {shape} each."
        )
    return rows


class CenteredModel(eqx.Module):
    """A learner's model of the targets less their mean, `center`.

    Regularisation shrinks it towards that mean, so a large one costs no accuracy.
    """

    model: Any
    center: Float[np.ndarray, " m"]

    def predict(self, x: ArrayLike) -> Targets:
        """The estimates at concrete inputs."""
        with jax.enable_x64(True):
            return np.asarray(self.model.predict(_concrete(x, "x"))) + self.center

    def predict_then_update(self, x: ArrayLike, y: Targets) -> tuple[Targets, "CenteredModel"]:
        """The predictions before each sample, and the model after all of them."""
        if not hasattr(self.model, "update"):
            raise ValueError("A ridge fit cannot be updated. Fit with KernelRLS or KernelSGD.")
        with jax.enable_x64(True):
            before, model = self.model.predict_then_update(_concrete(x, "x"), y - self.center)
            return np.asarray(before) + self.center, CenteredModel(on_host(model), self.center)


def _fit_centered(learner: Learner, x: ArrayLike, y: Targets) -> CenteredModel:
    """The learner's fit of y about its average."""
    if not hasattr(learner, "fit"):
        raise ValueError(f"Expected a learner such as mk.KernelRidge(kernel), but got {learner!r}.")
    center = y.mean(axis=0)
    with jax.enable_x64(True):
        return CenteredModel(on_host(learner.fit(_concrete(x, "x"), y - center)), center)


def positive_part(matrices: Float[Data, "*batch m m"]) -> Float[Data, "*batch m m"]:
    """The nearest positive semi-definite matrices to symmetric ones."""
    xp = namespace(matrices)
    values, vectors = xp.linalg.eigh(matrices)
    roots = vectors * xp.sqrt(xp.maximum(values, 0))[..., None, :]
    return (roots[..., :, None, :] * roots[..., None, :, :]).sum(axis=-1)


class ErrorLaw(eqx.Module):
    """The law of a regression's errors, with the samples that it is fitted again from."""

    residuals: Residuals
    x: Float[np.ndarray, "n d"]
    means: Targets
    y: Targets

    @classmethod
    def of(cls, learner: Learner, x: np.ndarray, means: Targets, y: Targets) -> "ErrorLaw":
        """From predictions made without their targets. A learner that forgets keeps the latest."""
        memory = 3 / max(1 - float(getattr(learner, "forgetting", None) or 1), 1e-9)
        size = min(len(y), max(int(memory), 100))
        rows = len(y) - size + np.sort(spread_rows(size, min(size, _MOST_ERRORS)))
        samples = np.c_[x][rows], means[rows], y[rows]
        return cls(fit_noise(*samples, None), *samples)

    def extended(self, learner: Learner, x: np.ndarray, means: Targets, y: Targets) -> "ErrorLaw":
        """With further samples. The law is fitted again whenever they have grown by a hundredth."""
        pairs = (self.x, np.c_[x]), (self.means, means), (self.y, y)
        x, means, y = map(np.concatenate, pairs)
        is_due = len(y) >= 1.01 * len(self.residuals.values)
        return self.of(learner, x, means, y) if is_due else ErrorLaw(self.residuals, x, means, y)

    def powers(self, x: np.ndarray, means: Targets, order: int, arguments: np.ndarray) -> Targets:
        """The expectations of `_powers_of` the errors, at inputs with these predictions."""
        with jax.enable_x64(True):
            cells, spread = map(np.asarray, self.residuals.locate(np.c_[x], means))
        groups = np.split(self.residuals.values, self.residuals.starts[1:-1])
        table = np.stack([_powers_of(each, order, arguments[:0]).mean(axis=0) for each in groups])
        exponentials = np.empty((len(cells), len(arguments)))
        for row in range(len(cells) if len(arguments) else 0):
            exponentials[row] = _exponentials(spread[row] * groups[cells[row]], arguments).mean(0)
        return np.hstack([table[cells] * _powers_of(spread, order, arguments[:0]), exponentials])


class ConditionalMoments(eqx.Module):
    """The law of y given x, as `fit_moments` learns it.

    E[y² | x] − E[y | x]² would subtract two large estimates to get a small one. So all moments
    but the mean come from the law of the mean's held-out errors.

    Each method takes inputs of shape (q,) or (q, d). Unless it says otherwise it returns shape
    (q,) or (q, m), like y, with one value for each coordinate.

    Attributes:
        order: The highest moment that was learnt.
        arguments: Where the generating functions were learnt, of shape (k, m).
    """

    _mean: CenteredModel
    _errors: ErrorLaw | CenteredModel  # files up to format 2 have a regression of their powers
    _target_shape: tuple[int, ...] = eqx.field(static=True)
    order: int = eqx.field(static=True)
    arguments: Float[np.ndarray, "k m"]

    @property
    def learner(self) -> Learner:
        """The learner that fitted the mean."""
        return self._mean.model.learner

    def mean(self, x: ArrayLike) -> Values:
        """E[y | x]."""
        return self._shaped(self._mean.predict(x))

    def covariance(self, x: ArrayLike) -> Float[np.ndarray, "q m m"]:
        """Cov[y | x], positive semi-definite, of shape (q, m, m). For a scalar y, m is 1."""
        return self._covariance(self._powers(x, self.arguments[:0]))

    def variance(self, x: ArrayLike) -> Values:
        """Var[y | x], which is never negative."""
        return self.central_moment(x, 2)

    def central_moment(self, x: ArrayLike, order: int) -> Values:
        """E[(y − E[y | x])^order | x]. Those of even order are never negative."""
        return self._shaped(self._central_moments(x, order)[order])

    def moment(self, x: ArrayLike, order: int) -> Values:
        """E[y^order | x]."""
        central, mean = self._central_moments(x, order), self._mean.predict(x)
        terms = [math.comb(order, k) * central[k] * mean ** (order - k) for k in range(order + 1)]
        return self._shaped(np.sum(terms, axis=0))

    def cumulant(self, x: ArrayLike, order: int) -> Values:
        """The cumulant of y given x: the mean, the variance, μ₃, μ₄ − 3μ₂², and so on."""
        central = self._central_moments(x, order)
        cumulants: dict[int, Targets] = {}
        for n in range(2, order + 1):
            lower = (math.comb(n - 1, k - 1) * cumulants[k] * central[n - k] for k in range(2, n))
            cumulants[n] = central[n] - sum(lower)
        return self.mean(x) if order == 1 else self._shaped(cumulants[order])

    def cumulant_generating(self, x: ArrayLike) -> Float[np.ndarray, "q k"]:
        """ln E[exp⟨s, y⟩ | x] for each s of `arguments`, of shape (q, k)."""
        if not len(self.arguments):
            raise ValueError("The generating functions need fit_moments(..., arguments=[...]).")
        about_mean = self._powers(x, self.arguments)[:, -len(self.arguments) :]
        # By Jensen's inequality the true value about the mean is at least 1.
        return self._mean.predict(x) @ self.arguments.T + np.log(np.maximum(about_mean, 1))

    def moment_generating(self, x: ArrayLike) -> Float[np.ndarray, "q k"]:
        """E[exp⟨s, y⟩ | x] for each s of `arguments`, of shape (q, k). It is never negative."""
        return np.exp(self.cumulant_generating(x))

    def update(self, x: ArrayLike, y: ArrayLike) -> "ConditionalMoments":
        """The moments after further samples, for `KernelSGD` and `KernelRLS`."""
        rows = _target_rows(y, self._target_shape)
        before, mean = self._mean.predict_then_update(x, rows)
        # An error before learning overstates the noise, and one after it understates it. For
        # least squares, their product is exactly the growth of the residual sum of squares.
        after = rows - mean.predict(x)
        residuals = np.sign(after) * np.sqrt(np.abs((rows - before) * after))
        if isinstance(self._errors, ErrorLaw):
            samples = _concrete(x, "x"), rows - residuals, rows
            errors = self._errors.extended(self.learner, *samples)
            return with_fields(self, _mean=mean, _errors=errors)
        powers = _powers_of(residuals, self.order, self.arguments)
        return with_fields(self, _mean=mean, _errors=self._errors.predict_then_update(x, powers)[1])

    def _powers(self, x: ArrayLike, arguments: np.ndarray) -> Targets:
        if isinstance(self._errors, CenteredModel):
            return self._errors.predict(x)
        return self._errors.powers(_concrete(x, "x"), self._mean.predict(x), self.order, arguments)

    def _moments(self, x: Float[Array, "n d"]) -> tuple[Array, Float[Array, "n m m"]]:
        """The means and the covariances, at traced inputs."""
        means, size = self._mean.model.predict(x) + self._mean.center[None], len(self._mean.center)
        if isinstance(self._errors, ErrorLaw):
            return means, self._errors.residuals.covariance(x, means)
        powers = self._errors.model.predict(x) + self._errors.center[None]
        return means, jax.numpy.asarray(positive_part(powers[:, : size**2].reshape(-1, size, size)))

    def _shaped(self, columns: Targets) -> Values:
        return columns.reshape(len(columns), *self._target_shape)

    def _covariance(self, powers: Targets) -> Float[np.ndarray, "q m m"]:
        size = len(self._mean.center)
        return np.asarray(positive_part(powers[:, : size**2].reshape(len(powers), size, size)))

    def _central_moments(self, x: ArrayLike, order: int) -> list[Targets]:
        if count(order, "order") > self.order:
            raise ValueError(
                f"Moments were learnt up to order {self.order}. Fit with order={order}."
            )
        powers, size = self._powers(x, self.arguments[:0]), len(self._mean.center)
        variance = np.diagonal(self._covariance(powers), axis1=1, axis2=2).copy()
        central = [np.ones_like(variance), np.zeros_like(variance), variance]
        for k in range(3, order + 1):
            learnt = powers[:, size * (size + k - 3) :][:, :size]
            central.append(learnt if k % 2 else np.maximum(learnt, variance ** (k // 2)))
        return central


def _exponentials(residuals: Targets, arguments: np.ndarray) -> Targets:
    exponents = residuals @ arguments.T
    if (exponents > _LARGEST_EXPONENT).any():
        raise ValueError(
            f"An argument times a residual reaches {exponents.max():.3g}, too large to "
            "exponentiate. Use arguments of the order of 1 / the noise's size."
        )
    return np.exp(exponents)


def _powers_of(residuals: Targets, order: int, arguments: np.ndarray) -> Targets:
    """m² products, then m powers for each order from 3, then an exponential for each argument."""
    products = residuals[:, :, None] * residuals[:, None, :]
    higher = (residuals**k for k in range(3, order + 1))
    flat = products.reshape(len(residuals), residuals.shape[1] ** 2)
    return np.hstack([flat, *higher, _exponentials(residuals, arguments)])


def fit_moments(
    learner: Learner,
    x: ArrayLike,
    y: ArrayLike,
    *,
    order: int = 2,
    arguments: ArrayLike | None = None,
) -> ConditionalMoments:
    """Learn the conditional moments of y given x (De Scalzi 2025, chapter 5).

    Args:
        learner: Any learner. With `KernelSGD` or `KernelRLS` the result can be updated.
        x: Inputs, of shape (n,) or (n, d).
        y: Next states, of shape (n,) or (n, m).
        order: The highest moment and cumulant to learn, from 2 to 100.
        arguments: Where to learn the generating functions: shape (k,), or (k, m) for a vector y.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian())
        >>> moments = mk.forecasting.fit_moments(ridge, [0.0, 0.0], [9999.0, 10001.0])
        >>> moments.mean([0.0]).round(6), moments.variance([0.0]).round(6)
        (array([10000.]), array([1.]))
    """
    rows, shape = _target_rows(y), np.shape(y)[1:]
    order = limited_count(order, "order", _HIGHEST_ORDER, at_least=2)
    points = rows[:0].copy() if arguments is None else _target_rows(arguments, shape, "arguments")
    mean = _fit_centered(learner, x, rows)
    inputs = _concrete(x, "x")
    means = held_out_predictions(partial(_fit_centered, learner), inputs, rows, mean.predict(x))
    _exponentials(rows - means, points)  # an argument that is too large is refused here
    return ConditionalMoments(mean, ErrorLaw.of(learner, inputs, means, rows), shape, order, points)


class ConditionalExpectation(eqx.Module):
    """E[observable(y) | x], as `fit_expectation` learns it."""

    _model: CenteredModel
    _shape: tuple[int, ...] = eqx.field(static=True)
    observable: Callable[[np.ndarray], Any]
    _support: Support | None

    def predict(self, x: ArrayLike) -> Float[np.ndarray, "q *k"]:
        """The expectation at inputs of shape (q,) or (q, d). An indicator's is in [0, 1]."""
        values = self._model.predict(x)
        values = values if self._support is None else np.asarray(self._support.clip(values))
        return values.reshape(len(values), *self._shape)

    def update(self, x: ArrayLike, y: ArrayLike) -> "ConditionalExpectation":
        """The estimate after further samples, for `KernelSGD` and `KernelRLS`."""
        values = _target_rows(_observe(self.observable, y), self._shape, "observable(y)")
        model, support = self._model.predict_then_update(x, values)[1], self._support
        is_kept = support is not None and (support.clip(values) == values).all()
        return ConditionalExpectation(
            model, self._shape, self.observable, support if is_kept else None
        )


def _observe(observable: Callable[[np.ndarray], Any], y: ArrayLike) -> np.ndarray:
    states = _concrete(y, "y")
    with jax.enable_x64(True):
        values = np.asarray(observable(states))
    if values.shape[:1] != states.shape[:1]:
        raise ValueError(
            f"The observable must give one value or row for each of the {len(states)} states, but "
            f"gave shape {values.shape}."
        )
    return values


def fit_expectation(
    learner: Learner, x: ArrayLike, y: ArrayLike, observable: Callable[[np.ndarray], Any]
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
    rows = _target_rows(values, name="observable(y)")
    ones = np.ones(rows.shape[1])
    support = Support(0 * ones, ones, ones > 0) if values.dtype == bool else Support.of(rows, 0)
    return ConditionalExpectation(
        _fit_centered(learner, x, rows), values.shape[1:], function, support
    )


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
    floats = _concrete(values, name)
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
    shape = _target_rows(y, states.shape[1:]).shape
    _target_rows(states, name="states")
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
    learner: Learner, x: ArrayLike, y: ArrayLike, states: ArrayLike | None = None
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
    _target_rows(y)
    values = np.unique(_exact(y, "y"), axis=0) if states is None else _exact(states, "states")
    if len(values) > _MOST_STATES:
        raise ValueError(
            f"There are {len(values):,} states, past the limit of {_MOST_STATES:,}. Round y to "
            "fewer values, or use fit_moments for a continuous state."
        )
    return NextStateProbabilities(_fit_centered(learner, x, _indicators(y, values)), values)
