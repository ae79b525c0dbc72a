"""The chain of a fitted model: its prediction, plus noise like its errors nearby."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, as_float, require_finite, results_are_traced
from .base import Chain
from .noise import Additive, Matrix, Residuals, Support, fit_additive, fit_noise, in_dtype

_LEAST_SAMPLES = 10
_NUM_FOLDS = 10
_TOLERATED_OPTIMISM = 1.03  # held-out errors over a model's own


class Predictor(Protocol):
    def predict(self, x: ArrayLike, /) -> Data: ...


class LearnedStep(eqx.Module):
    """x' = predict(x) + residual. In a window of lags, the older states move down by one.

    Attributes:
        correction: The residuals' mean as a function of x and the prediction, if it is not 0.
        limits: Of the prediction, for a model that falls to a false constant far from the data.
    """

    model: Predictor
    residuals: Residuals
    start: Float[Data, "..."]
    correction: Additive | None
    limits: Support | None

    def __call__(self, x: Array, u: Array) -> Array:
        if jnp.shape(x) != self.start.shape:
            raise ValueError(
                f"A state of this chain has shape {self.start.shape}, not {jnp.shape(x)}."
            )
        rows = jnp.reshape(x, (1, -1))
        newest = self.residuals.draw(rows, self.means(rows), jnp.reshape(u, 1))
        return _moved_on(rows, newest).reshape(self.start.shape)

    def means(self, rows: Float[Array, "n d"]) -> Float[Array, "n m"]:
        """Of the newest part of the next states."""
        predicted = self.model.predict(rows.reshape(len(rows), *self.start.shape))
        means = jnp.asarray(predicted, rows.dtype).reshape(len(rows), -1)
        correction, limits = in_dtype((self.correction, self.limits), rows.dtype)
        if correction is not None:
            means += correction(jnp.hstack([rows, means]))
        return means if limits is None else jnp.asarray(limits.clip(means))


def _moved_on(rows: Float[Array, "n d"], newest: Float[Data, "n m"]) -> Float[Array, "n d"]:
    return jnp.hstack([newest, rows[:, : -newest.shape[1]]])


class LearnedChain(Chain):
    """A `Chain` whose step is a `LearnedStep`, so that it knows its conditional moments."""

    function: LearnedStep

    def __init__(self, step: LearnedStep) -> None:
        super().__init__(step)

    @property
    def is_estimate(self) -> bool:
        return True

    @property
    def default_start(self) -> Float[Data, "..."]:
        """The last input of the data."""
        return self.function.start

    def conditional_mean(self, x: ArrayLike) -> Array:
        rows = jnp.reshape(as_float(x, "x"), (np.shape(x)[0], -1))
        return _moved_on(rows, self.function.means(rows)).reshape(np.shape(x))

    def conditional_variance(self, x: ArrayLike) -> Array:
        rows = jnp.reshape(as_float(x, "x"), (np.shape(x)[0], -1))
        variances = self.function.residuals.variance(rows, self.function.means(rows))
        return _moved_on(jnp.zeros_like(rows), variances).reshape(np.shape(x))

    @property
    def _num_outputs(self) -> int:
        return self.function.residuals.values.shape[1]

    def _moments(self, rows: Float[Array, "n d"]) -> tuple[Array, Float[Array, "n m m"]]:
        """The next states' means, and the covariances of their newest parts."""
        means = self.function.means(rows)
        return _moved_on(rows, means), self.function.residuals.covariance(rows, means)

    def _as_state(self, value: ArrayLike) -> Data:
        return super()._as_state(as_float(value, "x0"))


def held_out_predictions(
    fit: Callable[[np.ndarray, Matrix], Predictor], x: np.ndarray, y: Matrix, own: Matrix
) -> Matrix:
    """Predictions of y by ten-fold cross-validation, or the model's `own` if it does not overfit.

    The first fold tells which: a model's errors on its own samples may be far too small.
    """
    predictions, folds = own.copy(), np.arange(len(x)) * 3 % _NUM_FOLDS
    for fold in range(_NUM_FOLDS if len(x) >= _LEAST_SAMPLES else 0):
        is_out = folds == fold
        model = fit(x[~is_out], y[~is_out])
        predictions[is_out] = np.reshape(model.predict(x[is_out]), (-1, y.shape[1]))
        fresh, plain = (np.abs(y - each)[is_out].mean(axis=0) for each in (predictions, own))
        if not fold and is_out.sum() >= 100 and (fresh <= _TOLERATED_OPTIMISM * plain).all():
            return own
    return predictions


def from_model(model: Predictor, x: ArrayLike, y: ArrayLike) -> Chain:
    """The chain x' = model.predict(x) + noise like the residuals near x. Eager.

    The noise is a smooth spread times a residual from near x, so it keeps the data's skew, modes
    and correlations between coordinates. A bound on which the data sit stays a bound, and whole
    numbers stay whole. If the residuals clearly have a mean that depends on x, the chain adds it.

    Args:
        model: A fitted model, or any pytree whose `predict` JAX can trace.
        x: States, of shape (n,) or (n, d), or windows of lags as `sampling.transitions` gives them.
            The chain's state is then such a window, newest first.
        y: The state after each. If a learner's model has seen these samples, the residuals come
            from cross-validation. For a predictor of your own, give it fresh samples.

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
    rows, means = np.c_[states].astype(float), means.reshape(targets.shape).astype(float)
    learner = getattr(model, "learner", None)
    if learner is not None and getattr(model, "num_samples", 0) == len(states):
        means = held_out_predictions(partial(learner.fit, throw=False), states, targets, means)
    targets = targets.astype(float)
    correction, means = _mended(rows, means, targets)
    residuals = fit_noise(rows, means, targets, Support.of(targets, 0.05))
    limits = _limits(model, states, targets)
    return LearnedChain(LearnedStep(model, residuals, np.array(states[-1]), correction, limits))


def _mended(x: Matrix, means: Matrix, targets: Matrix) -> tuple[Additive | None, Matrix]:
    """The residuals' regression, if it explains more than luck would, and the means with it."""
    z, errors = np.hstack([x, means]), targets - means
    correction = fit_additive(z, errors)
    shift = correction.features(z) @ correction.coefficients
    before, after = ((each**2).sum(axis=0) for each in (errors, errors - shift))
    helps = (before > after * (1.005 + (12 + 2 * len(correction.columns)) / len(z))).any()
    return (correction, means + shift) if helps else (None, means)


def _limits(model: Predictor, states: np.ndarray, targets: Matrix) -> Support | None:
    """The targets' range, if far from the data the model is a constant outside that range.

    A Gaussian kernel's falls to 0, and a run that strayed that far would never come back.
    """
    far = states[:1] + np.multiply.outer([1e3, 2e3], np.ptp(states, axis=0)).astype(states.dtype)
    near, farther = np.asarray(model.predict(far)).reshape(2, -1)
    limits = Support(targets.min(axis=0), targets.max(axis=0), np.zeros(targets.shape[1], bool))
    return limits if (near == farther).all() and (limits.clip(near[None]) != near).any() else None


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
