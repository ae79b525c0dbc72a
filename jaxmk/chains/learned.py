"""The chain of a fitted model: its prediction, plus a residual from nearby."""

from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, as_float, require_finite, results_are_traced
from .base import Chain
from .residuals import Residuals, residuals_by_cell

_LEAST_SAMPLES = 10


class Predictor(Protocol):
    def predict(self, x: ArrayLike, /) -> Array: ...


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
        states = jnp.asarray(x)[None]
        noise = self.residuals.draw(states.reshape(-1), u)
        return self.following(states, noise)[0]

    def following(self, states: Array, noise: ArrayLike = 0) -> Array:
        rows = states.reshape(len(states), -1)
        newest = jnp.asarray(self.model.predict(states), rows.dtype).reshape(len(rows), -1)
        older = rows[:, : -newest.shape[1]]
        return jnp.hstack([newest + jnp.asarray(noise, rows.dtype), older]).reshape(states.shape)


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

    def _states(self, x: ArrayLike) -> Array:
        return jnp.asarray(as_float(x, "x"))

    def conditional_mean(self, x: ArrayLike) -> Array:
        return self.function.following(self._states(x))

    def conditional_variance(self, x: ArrayLike) -> Array:
        rows = self._states(x).reshape(np.shape(x)[0], -1)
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
    rows = states.reshape(len(states), -1)
    _require_traceable(model, states)
    means = np.asarray(model.predict(states))
    if means.shape[:1] != targets.shape[:1] or means.size != targets.size:
        raise ValueError(f"The model predicts shape {means.shape}, but y has {np.shape(y)}.")
    require_finite(means, "The model's prediction")
    residuals = residuals_by_cell(rows, targets - means.reshape(targets.shape))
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
