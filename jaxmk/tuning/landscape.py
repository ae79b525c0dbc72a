"""An objective as a function of the coordinates: the compiled calls of a search."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from .._core import Data, Scalar, default_float
from ..learners import Learner
from .coordinates import Box, Coordinates, with_hyperparameters
from .objectives import prequential
from .optimizers import Descent, Search, Trial, run_together
from .scoring import inf_if_failed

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
        """The loss at a point, and the hyperparameters there."""
        values = self.coordinates.values(point)
        return self.score(with_hyperparameters(self.coordinates.learner, values)), values


@eqx.filter_jit
def _value_and_gradient(landscape: Landscape, points: Float[Data, "*k p"]) -> tuple[_Scored, Array]:
    """The loss, the hyperparameters and the gradient, at one point or at a batch of them."""

    def loss_and_result(point: Array) -> tuple[Scalar, _Scored]:
        scored = landscape._loss(point)
        return scored[0], scored

    def at_point(point: Data) -> tuple[_Scored, Array]:
        gradient, scored = differentiate(loss_and_result, has_aux=True)(point)
        return scored, gradient

    # For SGD's few schedule parameters, forward mode costs less than a backward pass.
    is_schedule = all(
        axis.name.startswith(("step_size.", "regularization.")) and not axis.shape
        for axis in landscape.coordinates.axes
    )
    is_prequential = getattr(landscape.objective, "func", landscape.objective) is prequential
    differentiate = jax.jacfwd if is_schedule and is_prequential else jax.grad
    return at_point(points) if points.ndim == 1 else jax.vmap(at_point)(points)


@eqx.filter_jit
def optax_step(
    landscape: Landscape,
    optimizer: optax.GradientTransformation,
    box: Box,
    state: optax.OptState,
    now: Trial,
) -> tuple[Array, optax.OptState]:
    """The optimiser's step from a trial, with no push against a limit, and its new state."""

    def loss_inside(point: Array) -> Scalar:
        inside = jnp.where(point < box.lower, box.lower, point)
        return landscape._loss(jnp.where(inside > box.upper, box.upper, inside))[0]

    pressed = jnp.where(now.gradient > 0, now.point <= box.lower, now.point >= box.upper)
    gradient = jnp.where(pressed, 0, now.gradient)
    # optax mixes integer counters with floats.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return optax.with_extra_args_support(optimizer).update(
            gradient, state, now.point, value=now.loss, grad=gradient, value_fn=loss_inside
        )


def search_from(
    starts: list[Box],
    landscape: Landscape,
    start_search: Callable[[Landscape, Box], Search],
    sketch: Landscape | None,
    agreement: float,
) -> tuple[list[Descent], int]:
    """A run from each start, and the number of evaluations.

    With a sketch, the search runs on that, and its ends are scored on the landscape itself. It
    goes on there unless the two agree at its best point, to within that share of the loss.
    """
    surface = sketch or landscape
    runs, spent = run_together([start_search(surface, box) for box in starts], surface.trials)
    if sketch is None:
        return runs, spent

    def rescored(trial: Trial) -> Trial:
        learner = with_hyperparameters(landscape.coordinates.learner, trial.values)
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
