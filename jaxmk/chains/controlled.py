"""Chains that take an action at each step, and the ordinary chains that a policy makes of them."""

import abc
import math
from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import Data, as_float, as_pytree_function, require_finite
from .base import Chain, UnknownQuantity, checked_shape

Policy: TypeAlias = Callable[[Array], ArrayLike]


class AbstractControlledChain(eqx.Module):
    """A system x' = step(x, a, u) with an action a, where u is uniform strictly inside (0, 1)."""

    @abc.abstractmethod
    def step(self, x: Array, a: Array, u: Array) -> Array:
        """The state after `x`, given an action of `action_shape` and noise of `noise_shape`."""

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return ()

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the noise that one step takes."""
        return ()

    @property
    def is_estimate(self) -> bool:
        """Whether it was learned from data, and so only approximates a real system."""
        return False

    def conditional_mean(self, x: ArrayLike, a: ArrayLike) -> Array:
        """E[X' | X = x, A = a], for a state and an action in each row."""
        raise UnknownQuantity(f"The conditional mean of a {type(self).__name__} is not known.")

    def conditional_variance(self, x: ArrayLike, a: ArrayLike) -> Array:
        """The variance of each coordinate of X', for a state and an action in each row."""
        raise UnknownQuantity(f"The conditional variance of a {type(self).__name__} is not known.")

    def under(self, policy: Policy) -> Chain:
        """The Markov chain in which each action is `policy(x)`.

        Its paths are differentiable in what the policy closes over, and in its arrays if it is an
        Equinox module.
        """
        return ClosedLoop(self, policy)

    def _as_state(self, value: ArrayLike) -> Data:
        """A start as an array of the dtype that the whole path will have."""
        state = as_float(value, "x0")
        require_finite(state, "x0")
        return state


class ControlledChain(AbstractControlledChain):
    """The system x' = step(x, a, u), for any function that JAX can trace.

    `mk.simulate(..., actions=)` runs it on given actions, and `under` closes the loop.

    Args:
        step: Takes a state (a number or a vector), an action, and noise that is uniform strictly
            inside (0, 1), and returns the next state.
        action_shape: The shape of one action.
        noise_shape: The shape of the noise for one step.

    Examples:
        >>> plant = mk.ControlledChain(lambda x, a, u: 0.5 * x + a)
        >>> mk.simulate(jax.random.key(0), plant, 0.0, 2, actions=[1.0, 2.0]).tolist()
        [0.0, 1.0, 2.5]
        >>> mk.simulate(jax.random.key(0), plant.under(lambda x: 1 - x), 0.0, 2).tolist()
        [0.0, 1.0, 0.5]
    """

    function: Callable[[Array, Array, Array], Array]
    _action_shape: tuple[int, ...] = eqx.field(static=True)
    _noise_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        step: Callable[[Array, Array, Array], Array],
        action_shape: int | tuple[int, ...] = (),
        noise_shape: int | tuple[int, ...] = (),
    ) -> None:
        self.function = as_pytree_function(step, "step")
        self._action_shape = checked_shape(action_shape, "action_shape")
        self._noise_shape = checked_shape(noise_shape, "noise_shape")

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self._action_shape

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self._noise_shape

    def step(self, x: Array, a: Array, u: Array) -> Array:
        return jnp.asarray(self.function(x, a, u))


class ClosedLoop(Chain):
    """A plant under a policy. Its `function` is the policy, and the plant takes the step."""

    function: Callable[..., Array]
    plant: AbstractControlledChain

    def __init__(self, plant: AbstractControlledChain, policy: Policy) -> None:
        super().__init__(as_pytree_function(policy, "policy"), plant.noise_shape)
        self.plant = plant

    @property
    def is_estimate(self) -> bool:
        return self.plant.is_estimate

    @property
    def default_start(self) -> ArrayLike | None:
        """The plant's, if it has one."""
        return getattr(self.plant, "default_start", None)

    def action(self, x: Data) -> Array:
        """The policy's action at one state, in the state's dtype and the plant's shape."""
        chosen = jnp.asarray(self.function(x), jnp.result_type(x))
        if chosen.size != math.prod(shape := self.plant.action_shape):
            raise ValueError(
                f"The policy gives an action of shape {chosen.shape}, but the plant takes {shape}."
            )
        return chosen.reshape(shape)

    def step(self, x: Array, u: Array) -> Array:
        return self.plant.step(x, self.action(x), u)

    def conditional_mean(self, x: ArrayLike) -> Array:
        return self.plant.conditional_mean(x, jax.vmap(self.action)(as_float(x, "x")))

    def conditional_variance(self, x: ArrayLike) -> Array:
        return self.plant.conditional_variance(x, jax.vmap(self.action)(as_float(x, "x")))

    def _as_state(self, value: ArrayLike) -> Data:
        return self.plant._as_state(value)
