"""The compiled calls of a search. An objective that is the same function compiles once."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import Data, Scalar, default_float
from ..learners import Learner
from .coordinates import Box, Coordinates, Vector
from .in_order import prequential
from .scoring import inf_if_failed
from .search import Run, Search, Trial, run_together
from .selection import with_values

# A loss, and the values of the hyperparameters that have it.
_Scored = tuple[Scalar, dict[str, Array]]


class Landscape(eqx.Module):
    """An objective with its data, as a function of the coordinates."""

    objective: Callable[..., Scalar]
    data: tuple[Array, ...]
    coordinates: Coordinates

    @eqx.filter_jit
    def score(self, learner: Learner) -> Scalar:
        """The objective of any learner."""
        loss = self.objective(learner, *self.data)
        if not eqx.is_array_like(loss) or jnp.shape(loss) != ():
            found = f"shape {loss.shape}" if eqx.is_array(loss) else f"a {type(loss).__name__}"
            raise ValueError(f"The objective must return one number, but returned {found}.")
        return inf_if_failed(jnp.asarray(loss).astype(default_float()))

    def trials(self, points: Float[np.ndarray, "k p"]) -> list[Trial]:
        """The loss and the gradient at each point."""
        found = _value_and_gradient(self, points[0] if len(points) == 1 else points)
        leading = (None,) if len(points) == 1 else ()
        (losses, values), gradients = jax.tree.map(lambda a: np.asarray(a, float)[leading], found)
        return [
            Trial(point, float(losses[k]), gradients[k], {n: v[k] for n, v in values.items()})
            for k, point in enumerate(points)
        ]

    def _loss(self, point: Float[Array, " p"]) -> _Scored:
        values = self.coordinates.values(point)
        return self.score(with_values(self.coordinates.learner, values)), values

    def optax_update(
        self, optimizer: optax.GradientTransformation, box: Box, state: optax.OptState, now: Trial
    ) -> tuple[Vector, optax.OptState]:
        """The optimiser's move from a trial, and its new state."""
        arrays = now.point, np.float64(now.loss), now.gradient
        move, state = _optax_update(self, optimizer, box, state, *arrays)
        return np.asarray(move, float), state


@eqx.filter_jit
def _value_and_gradient(landscape: Landscape, points: Float[Data, "*k p"]) -> tuple[_Scored, Array]:
    def in_forward_mode(point: Array) -> tuple[_Scored, Array]:
        def loss_with_values(point: Array) -> tuple[Scalar, _Scored]:
            loss, values = landscape._loss(point)
            return loss, (loss, values)

        gradient, found = jax.jacfwd(loss_with_values, has_aux=True)(point)
        return found, gradient

    # For SGD's few schedule parameters, forward mode costs less than a backward pass.
    is_schedule = all(
        axis.name.startswith(("step_size.", "regularization.")) and not axis.shape
        for axis in landscape.coordinates.axes
    )
    at_point: Callable[..., tuple[_Scored, Array]] = jax.value_and_grad(
        landscape._loss, has_aux=True
    )
    if is_schedule and landscape.objective is prequential:
        at_point = in_forward_mode
    return at_point(points) if points.ndim == 1 else jax.vmap(at_point)(points)


@eqx.filter_jit
def _optax_update(
    landscape: Landscape,
    optimizer: optax.GradientTransformation,
    box: Box,
    state: optax.OptState,
    point: Data,
    loss: ArrayLike,
    gradient: Data,
) -> tuple[Array, optax.OptState]:
    def loss_inside(point: Array) -> Scalar:
        inside = jnp.where(point < box.lower, box.lower, point)
        return landscape._loss(jnp.where(inside > box.upper, box.upper, inside))[0]

    pressed = jnp.where(gradient > 0, point <= box.lower, point >= box.upper)
    gradient = jnp.where(pressed, 0, gradient)
    # optax mixes integer counters with floats.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return optax.with_extra_args_support(optimizer).update(
            gradient, state, point, value=loss, grad=gradient, value_fn=loss_inside
        )


def search_from(
    starts: list[Box],
    landscape: Landscape,
    start_search: Callable[[Landscape, Box], Search],
    sketch: Landscape | None,
    agreement: float,
) -> tuple[list[Run], int]:
    """A run from each start, and the number of evaluations.

    With a sketch, the search runs on that, and its ends are scored on the landscape itself. It
    goes on there unless the two agree at its best point, to within that share of the loss.
    """
    surface = sketch or landscape
    runs, spent = run_together([start_search(surface, box) for box in starts], surface.trials)
    if sketch is None:
        return runs, spent

    def rescored(trial: Trial) -> Trial:
        learner = with_values(landscape.coordinates.learner, trial.values)
        return trial._replace(loss=float(landscape.score(learner)))

    run = min(runs, key=lambda each: each.best.loss)
    first, last = rescored(runs[0].trials[0]), rescored(run.best)
    agrees = abs(last.loss - run.best.loss) <= agreement * abs(last.loss)
    if run.stop_reason == "not_finite" or not agrees:
        start = run.best.point if last.loss < first.loss else first.point
        (run,), further = run_together(
            [start_search(landscape, starts[0]._replace(start=start))], landscape.trials
        )
        return [run._replace(trials=[first, *run.trials])], spent + further
    return [run._replace(trials=[first, last])], spent
