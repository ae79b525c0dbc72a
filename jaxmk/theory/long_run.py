"""The truth that errors are measured against, from a long run where no formula is known."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .. import sampling
from .._core import as_float, compiled, require_finite
from ..chains import AbstractChain, UnknownQuantity, Walker, even_points
from .problem import Problem

_NUM_NODES = 1024
_STATES_PER_NODE = 64
_STRIDE = 16


class SimulatedTruth(AbstractChain):
    """A chain together with many states of one long path, which stand for its stationary law."""

    chain: AbstractChain
    pool: Array

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self.chain.noise_shape

    @property
    def is_estimate(self) -> bool:
        return True

    def step(self, x: Array, u: Array) -> Array:
        return self.chain.step(x, u)

    def _as_state(self, value: Any) -> Any:
        return self.chain._as_state(value)

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return self.pool[::_STATES_PER_NODE], jnp.full(_NUM_NODES, 1 / _NUM_NODES)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return self.pool[jax.random.randint(key, (num_samples,), 0, len(self.pool))]

    def conditional_mean(self, x: ArrayLike) -> Array:
        try:
            return self.chain.conditional_mean(x)
        except UnknownQuantity:
            return self._simulated_moments(x)[0]

    def conditional_variance(self, x: ArrayLike) -> Array:
        try:
            return self.chain.conditional_variance(x)
        except UnknownQuantity:
            return self._simulated_moments(x)[1]

    def _simulated_moments(self, x: ArrayLike) -> tuple[Array, Array]:
        noise = even_points(self.noise_shape)[:, 1:].reshape(-1, *self.noise_shape)
        return _moments(self.chain, jnp.asarray(x, self.pool.dtype), noise)


@compiled
def _moments(chain: AbstractChain, states: Array, noise: Array) -> tuple[Array, Array]:
    def at(state: Array) -> tuple[Array, Array]:
        following = jax.vmap(Walker(chain).advance, (None, 0))(state, noise).astype(noise.dtype)
        return following.mean(axis=0), following.var(axis=0)

    return jax.lax.map(at, states)


def problem_of(
    chain: AbstractChain, start: ArrayLike | None, key: PRNGKeyArray, **options: Any
) -> Problem:
    """`Problem(chain, **options)`, whose truth is simulated from `start` if the chain lacks it."""
    try:
        return Problem(chain, **options)
    except UnknownQuantity:
        return Problem(_long_run(chain, start, key), **options)


def _long_run(chain: AbstractChain, start: ArrayLike | None, key: PRNGKeyArray) -> SimulatedTruth:
    start = getattr(chain, "default_start", None) if start is None else start
    if start is None:
        raise ValueError("This chain does not know its stationary law, so it needs a start.")
    size = _NUM_NODES * _STATES_PER_NODE
    states, _ = sampling.skeleton(key, chain, start, size + size // 8, stride=_STRIDE)
    require_finite(as_float(states, "x"), "A long path of the chain")
    return SimulatedTruth(chain, states[-size:].astype(chain._as_state(start).dtype))
