"""Step sizes and regularization that change with the number of samples seen."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from ..._core import Module, Parameter, as_pytree_function, default_float, parameter

Schedule: TypeAlias = Callable[[Array], ArrayLike]


class PowerDecay(Module):
    """The schedule initial · (t + offset)^−power, for t = 0, 1, 2, …

    As a regularization, `initial` may hold one value for each output.

    Examples:
        >>> mk.PowerDecay(0.9, 0.5)(np.array([0, 3, 8])).round(3).tolist()
        [0.9, 0.45, 0.3]
    """

    initial: Parameter
    power: Parameter
    offset: Parameter

    def __init__(self, initial: ArrayLike, power: ArrayLike, offset: ArrayLike = 1) -> None:
        self.initial = parameter(initial, "A schedule's initial value", at_least=0, max_ndim=1)
        self.power = parameter(power, "A schedule's power", at_least=0)
        self.offset = parameter(offset, "A schedule's offset", above=0)

    def __call__(self, t: ArrayLike) -> Float[Array, "*shape"]:
        """The values at the times t, of any shape."""
        return self._at(t, default_float())

    def _at(self, t: ArrayLike, dtype: DTypeLike) -> Float[Array, "*shape"]:
        initial, power, offset, time = (
            jnp.asarray(value).astype(dtype) for value in (self.initial, self.power, self.offset, t)
        )
        # exp and log are vectorised on CPUs, and a power is not.
        decay = jnp.exp(-power * jnp.log(time + offset))
        return jnp.tensordot(decay, initial, axes=0) if initial.ndim else decay * initial


def per_output_shape(schedule: Schedule | None) -> tuple[int, ...]:
    """(m,) if the schedule has a value for each output, and otherwise ()."""
    return jnp.shape(schedule.initial) if isinstance(schedule, PowerDecay) else ()


def as_schedule(value: Schedule | ArrayLike, name: str) -> Schedule:
    """A function of t as it is, and a number as a constant `PowerDecay`."""
    if callable(value):
        return as_pytree_function(value, name)
    return PowerDecay(parameter(value, name, at_least=0, max_ndim=1), 0)


def evaluate_schedule(
    schedule: Schedule, t: Int[Array, "*shape"], dtype: np.dtype
) -> Float[Array, "*shape"]:
    """A schedule's values. Any but a `PowerDecay` is called on one time at once."""
    if isinstance(schedule, PowerDecay):
        return schedule._at(t, dtype)
    with jax.numpy_dtype_promotion("standard"):
        values = jax.vmap(lambda time: jnp.asarray(schedule(time)))(t.ravel())
    if values.ndim != 1:
        raise ValueError(f"A schedule must return one number, but gave shape {values.shape[1:]}.")
    return values.astype(dtype).reshape(t.shape)
