"""Paths of a chain."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .._core import (
    MAX_SAMPLES,
    Data,
    as_float,
    as_pytree_function,
    compiled_path,
    default_float,
    is_traced,
    limited_count,
    platform,
    require_finite,
    require_memory,
)
from .base import AbstractChain, is_stationary, require_chain
from .controlled import AbstractControlledChain
from .draws import draw, open_uniform, row_search
from .finite.chain import FiniteChain

Start = Callable[[PRNGKeyArray], Array]

_MOST_CACHED_STATES = 1000
_LEAST_SEGMENTED = 2**18  # steps
_NUM_SEGMENTS = 512
_LEAST_SPREAD = 16  # likely next states


def simulate(
    key: PRNGKeyArray,
    chain: AbstractChain | AbstractControlledChain,
    x0: ArrayLike | None = None,
    num_steps: int | None = None,
    *,
    start_distribution: Any = None,
    actions: ArrayLike | None = None,
) -> Array:
    """One path of a chain. For many, use `jax.vmap` over keys or starts.

    Outside a trace it runs on the CPU, since one path has nothing to do in parallel.

    Args:
        key: A JAX random key.
        chain: The chain.
        x0: The value of the first state, or its label. The path has its floating dtype.
        num_steps: The number of steps, static.
        start_distribution: In place of `x0`, the law of the first state: "stationary", a function
            from a key to a state, or for a finite chain one probability for each state.
        actions: For a `ControlledChain`, one for each step: `actions[t]` takes state t to state
            t + 1. Their number is the default of `num_steps`.

    Returns:
        The `num_steps + 1` states, `x0` first, of shape (num_steps + 1,) or (num_steps + 1, d).
        A finite chain gives its states' values, and refuses a derivative in its probabilities.

    Examples:
        >>> flip = mk.FiniteChain([[0, 1], [1, 0]], states=[10, 20])
        >>> mk.simulate(jax.random.key(0), flip, 20, 3).tolist()
        [20, 10, 20, 10]
    """
    if actions is not None:
        plant, pushes = _checked_actions(chain, actions, num_steps)
        start = resolve_start(_holding(plant, np.zeros(plant.action_shape)), x0, start_distribution)
        return _simulate_driven(key, plant, start, pushes)
    chain = require_chain(chain)
    start = resolve_start(chain, x0, start_distribution)
    length = limited_count(num_steps, "num_steps", MAX_SAMPLES, at_least=0)
    size, is_eager = 2 * default_float().itemsize * length, not is_traced(key, chain, start)
    require_memory(size, f"A path of {length:,} steps", "Take fewer.", on_host=is_eager)
    # Under `vmap` the segments' loop would copy the path at every step, and paths overlap anyway.
    return _simulate(key, chain, start, length, is_eager and _waits_on_memory(chain, length))


def _checked_actions(
    chain: object, actions: ArrayLike, num_steps: int | None
) -> tuple[AbstractControlledChain, Data]:
    """The plant, and its actions with one in each row."""
    if not isinstance(chain, AbstractControlledChain):
        raise ValueError(f"actions= needs a mk.ControlledChain, but got a {type(chain).__name__}.")
    pushes = as_float(actions, "actions")
    length = len(pushes) if num_steps is None and pushes.ndim else num_steps
    shape = limited_count(length, "num_steps", MAX_SAMPLES, at_least=0), *chain.action_shape
    if pushes.shape[:1] != shape[:1] or pushes.size != math.prod(shape):
        raise ValueError(f"actions must have shape {shape}, one for each step, not {pushes.shape}.")
    require_finite(pushes, "actions")
    return chain, pushes.reshape(shape)


def _holding(plant: AbstractControlledChain, action: Data) -> AbstractChain:
    """The chain in which the plant takes one action at every state."""
    return plant.under(Partial(_fixed, action))


@compiled_path
def _simulate_driven(
    key: PRNGKeyArray, plant: AbstractControlledChain, start: Start, actions: Array
) -> Array:
    """A path on given actions, with the noise that a closed loop would get from the same key."""
    start_key, path_key = jax.random.split(key)
    first, actions = start(start_key), jnp.insert(actions, len(actions), 0, axis=0)

    def record(current: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return Walker(_holding(plant, row[0])).advance(current, row[1]), current

    noise = open_uniform(path_key, (len(actions), *plant.noise_shape), first.dtype)
    return jax.lax.scan(record, first, (actions, noise), unroll=platform().unroll)[1]


def _waits_on_memory(chain: AbstractChain, num_steps: int) -> bool:
    """Whether a long path jumps about in a table that no cache holds.

    One such path waits on memory at every step, so it is quicker to run many segments at once.
    """
    if not isinstance(chain, FiniteChain) or chain._is_sparse:
        return False
    if chain.num_states <= _MOST_CACHED_STATES or num_steps < _LEAST_SEGMENTED:
        return False
    rows = np.asarray(chain.transition_matrix)[:: chain.num_states // 16]
    return bool(np.median(1 / (rows**2).sum(axis=1)) > _LEAST_SPREAD)


@compiled_path
def _simulate(
    key: PRNGKeyArray, chain: AbstractChain, start: Start, num_steps: int, in_segments: bool
) -> Array:
    start_key, path_key = jax.random.split(key)
    walker = Walker(chain)
    walk = walker.walk_in_segments if in_segments else walker.walk
    return walker.values(walk(path_key, start(start_key), num_steps))


class Walker:
    """Moves positions along a chain, inside a compiled function.

    A position is the index of a state on a finite chain, and the state itself on any other.
    """

    def __init__(self, chain: AbstractChain) -> None:
        self.chain = chain
        if isinstance(chain, FiniteChain):
            self._search = row_search(chain.transition_matrix)

    def noise(self, key: PRNGKeyArray, size: int, position: Array) -> Array:
        """Noise for `size` steps from positions of this one's dtype."""
        if isinstance(self.chain, FiniteChain):
            dtype = self.chain._dtype
        else:
            dtype = position.dtype if position.dtype.kind == "f" else default_float()
        return open_uniform(key, (size, *self.chain.noise_shape), dtype)

    def advance(self, position: Array, u: Array) -> Array:
        """The position after one step with noise `u`."""
        if isinstance(self.chain, FiniteChain):
            return self._search(position, u)
        following = self.chain.step(position, u)
        if following.shape != position.shape:
            raise ValueError(
                f"The step turns a state of shape {position.shape} into one of shape "
                f"{following.shape}. Check the shape of x0, and noise_shape."
            )
        return following.astype(position.dtype)

    def advance_each(self, key: PRNGKeyArray, positions: Array) -> Array:
        """One independent step from each of the positions."""
        return jax.vmap(self.advance)(positions, self.noise(key, len(positions), positions))

    def walk(self, key: PRNGKeyArray, position: Array, num_steps: int) -> Array:
        """The position, followed by `num_steps` more."""
        # One spare step is cheaper than copying the path to join its first state to it.
        return self._along(position, self.noise(key, num_steps + 1, position))

    def _along(self, position: Array, noise: Array) -> Array:
        def record(current: Array, u: Array) -> tuple[Array, Array]:
            return self.advance(current, u), current

        return jax.lax.scan(record, position, noise, unroll=platform().unroll)[1]

    def walk_in_segments(self, key: PRNGKeyArray, position: Array, num_steps: int) -> Array:
        """The path of a finite chain that `walk` gives, made with many reads of memory at a time.

        All segments run side by side from a guessed start. Two paths that share their noise stay
        together once they meet, so each segment is redone only until the true path meets it.
        """
        length = num_steps // _NUM_SEGMENTS + 1
        noise = self.noise(key, num_steps + 1, position)
        noise = jnp.pad(noise, (0, _NUM_SEGMENTS * length - len(noise)))
        guess = jax.vmap(self._along, (None, 0))(position, noise.reshape(-1, length)).ravel()

        def repair(known: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            path, time, current = known
            following, time = self.advance(current, noise[time]), time + 1
            reached = jnp.where(following == guess[time], (time // length + 1) * length - 1, time)
            current = jnp.where(reached == time, following, guess[reached])
            return path.at[time].set(following), reached, current

        first = guess, jnp.int32(length - 1), guess[length - 1]
        path = jax.lax.while_loop(lambda known: known[1] < num_steps, repair, first)[0]
        return path[: num_steps + 1]

    def values(self, positions: Array) -> Array:
        """The states at some positions."""
        if isinstance(self.chain, FiniteChain):
            return jnp.asarray(self.chain.states)[positions]
        return positions


def resolve_start(chain: AbstractChain, x0: Any, start_distribution: Any) -> Start:
    """Check a start, and turn it into a pytree that maps a key to a position."""
    require_chain(chain)
    if (x0 is None) == (start_distribution is None):
        raise ValueError("Give either x0 or start_distribution, and not both.")
    if callable(start_distribution):
        return Partial(_sampled, chain, as_pytree_function(start_distribution, "start"))
    if isinstance(chain, FiniteChain):
        if x0 is not None:
            return Partial(_fixed, chain.index_of(x0))
        return Partial(_drawn, chain.distribution(0, start_distribution=start_distribution))
    if x0 is not None:
        return Partial(_fixed, chain._as_state(x0))
    if not is_stationary(start_distribution):
        raise ValueError(
            'Except on a finite chain, start_distribution must be "stationary" or a function from '
            "a key to a state."
        )
    return Partial(_stationary, chain)


def _fixed(position: Array, key: PRNGKeyArray) -> Array:
    if jax.sharding.get_abstract_mesh().explicit_axes:
        # A loop over sharded keys can carry only a value whose type names the mesh.
        return jax.sharding.reshard(jnp.asarray(position), jax.P())
    return jnp.asarray(position)


def _drawn(law: Array, key: PRNGKeyArray) -> Array:
    return draw(law, open_uniform(key, (), law.dtype))


def _stationary(chain: AbstractChain, key: PRNGKeyArray) -> Array:
    return chain.sample_stationary(key, 1)[0]


def _sampled(chain: AbstractChain, sampler: Start, key: PRNGKeyArray) -> Array:
    state = sampler(key)
    return jnp.asarray(
        chain.index_of(state) if isinstance(chain, FiniteChain) else chain._as_state(state)
    )
