"""One step of the SGD recursion, whatever holds the function.

With averaging, a state has twice the columns: the iterate's, and then the average's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class Steps(NamedTuple):
    """f ← (1 − shrink) f + size · error · K(x, ·), then average ← average + blend (f − average)."""

    x: Float[Array, "b d"]
    y: Float[Array, "b m"]
    size: Float[Array, " b"]
    shrink: Float[Array, "b #m"]
    blend: Float[Array, " b"] | None
    valid: Bool[Array, " b"]


def move(
    stack: Float[Array, "k n"], push: Any, shrink: Array, blend: Array | None
) -> Float[Array, "k n"]:
    """One step on the rows of the iterate and of the average.

    It adds a change rather than multiplying by 1 − shrink, which float32 rounds to 1.
    """
    if blend is None:
        return stack + (push - shrink[:, None] * stack)
    iterate, average = jnp.split(stack, 2)
    iterate = iterate + (push - shrink[:, None] * iterate)
    return jnp.concatenate([iterate, average + blend * (iterate - average)])


def start_shares(shares: Float[Array, " k"], steps: Steps) -> tuple[Array, Float[Array, "b k"]]:
    """The multiples of f_0 in the iterate and the average after the tile, and before each step."""

    def step(change: Array, row: tuple) -> tuple[Array, Array]:
        # Summing the small changes apart from the shares keeps them in float32.
        now = shares + change
        shrink, blend = row
        fall = -shrink * now[:1]
        if blend is not None:
            fall = jnp.concatenate([fall, blend * (now[:1] + fall - now[1:])])
        return change + fall, now

    change, before = jax.lax.scan(step, jnp.zeros_like(shares), (steps.shrink, steps.blend))
    return shares + change, before
