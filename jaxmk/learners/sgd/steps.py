"""One step of the SGD recursion, whatever holds the function.

A stack holds the iterate's coordinates and, with Polyak averaging, the average's beside them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._core import matmul, platform

Stack = Float[Array, "n k"]
_Shares = tuple[Array, Array, Array]


class Steps(NamedTuple):
    """A tile of steps: f ← (1 − shrink) f + size · error · K(x, ·).

    With averaging (Polyak and Juditsky, 1992), each is followed by average ← average + blend · (f −
    average). Rows that are not `valid` are padding, and have a size and a shrink of 0.
    """

    x: Float[Array, "b d"]
    y: Float[Array, "b m"]
    size: Float[Array, " b"]
    shrink: Float[Array, "b #m"]
    blend: Float[Array, " b"] | None
    valid: Bool[Array, " b"]


def move(
    stack: Float[Array, "k n"], push: Array, shrink: Array, blend: Array | None
) -> Float[Array, "k n"]:
    """One step on the rows of the iterate and of the average.

    `push` is the step size times the error times K(x, ·), in the stack's coordinates.
    It adds a change rather than multiplying by 1 − shrink, which float32 rounds to 1.
    """
    if blend is None:
        return stack + (push - shrink[:, None] * stack)
    iterate, average = jnp.split(stack, 2)
    iterate = iterate + (push - shrink[:, None] * iterate)
    return jnp.concatenate([iterate, average + blend * (iterate - average)])


def start_shares(shares: Float[Array, " k"], steps: Steps) -> tuple[Array, Float[Array, "b k"]]:
    """The multiples of f_0 in the iterate and the average after the tile, and before each step."""

    def step(change: Array, row: tuple[Array, Array | None]) -> tuple[Array, Array]:
        # Summing the small changes apart from the shares keeps them in float32.
        now = shares + change
        shrink, blend = row
        fall = -shrink * now[:1]
        if blend is not None:
            fall = jnp.concatenate([fall, blend * (now[:1] + fall - now[1:])])
        return change + fall, now

    change, before = jax.lax.scan(
        step, jnp.zeros_like(shares), (steps.shrink, steps.blend), unroll=platform().unroll
    )
    return shares + change, before


def advanced_stack(stack: Stack, steps: Steps, errors: Float[Array, "b m"]) -> tuple[Stack, Stack]:
    """At the end of a block: the old coordinates, and the coefficient of each step's new term.

    For the old function and for each new term, `lost` is 1 − Π(1 − shrink) over the later steps,
    and `gained` is its share in the average. `faded` is the share of itself that the average
    loses. Nothing is divided: ratios of products of shrink factors would underflow.
    """

    def step_back(later: _Shares, row: tuple[Array, Array]) -> tuple[_Shares, tuple[Array, Array]]:
        lost, gained, faded = later
        shrink, blend = row
        gained = gained + blend * (1 - faded)
        earlier = lost + shrink * (1 - lost), gained * (1 - shrink), faded + blend * (1 - faded)
        return earlier, (lost, gained)

    zero = jnp.zeros_like(steps.shrink[0])
    rows = steps.shrink, jnp.zeros_like(steps.size) if steps.blend is None else steps.blend
    old_shares, new_shares = jax.lax.scan(
        step_back, (zero,) * 3, rows, reverse=True, unroll=platform().unroll
    )
    new_lost, new_gained = new_shares
    lost, gained, faded = (share[None] for share in old_shares)
    pushes = steps.size[:, None] * errors
    old, average = jnp.split(stack, [errors.shape[1]], axis=1)
    kept, added = old - lost * old, pushes - new_lost * pushes
    if steps.blend is None:
        return kept, added
    average = average + (gained * old - faded * average)
    return jnp.hstack([kept, average]), jnp.hstack([added, new_gained * pushes])


def errors_by_substitution(
    gram: Float[Array, "b b"], values: Float[Array, "b k*m"], steps: Steps
) -> Float[Array, "b k m"]:
    """A block's errors, from the old iterate's and average's values at its points, with no loop.

    Each error depends linearly on the earlier ones, so together they solve a triangular system.
    """
    num_rows, num_outputs = steps.y.shape
    times, terms = jnp.arange(num_rows)[:, None], jnp.arange(-1, num_rows)[None]

    def for_output(y: Array, shrink: Array, old: Array) -> Array:
        # The share that is left, at each time, of the old iterate and of each step's new term.
        factors = jnp.where(times > terms + 1, 1 - jnp.roll(shrink, 1)[:, None], 1)
        shares = jnp.where(times > terms, jnp.cumprod(factors, axis=0), 0)
        pushes = gram * steps.size[None]
        errors = jax.scipy.linalg.solve_triangular(
            shares[:, 1:] * pushes, y - shares[:, 0] * old[0], lower=True, unit_diagonal=True
        )
        if steps.blend is None:
            return errors[None]
        sums = jnp.cumsum(jnp.where(times > 0, shares, 0), axis=0)
        before = 1 / jnp.where(steps.valid[0], steps.blend[0], 1) - 1
        total = before * old[1] + sums[:, 0] * old[0] + matmul(sums[:, 1:] * pushes, errors)
        counts = before + times[:, 0].astype(y.dtype)
        return jnp.stack(
            [errors, y - jnp.where(counts > 0, total / jnp.maximum(counts, 1), old[1])]
        )

    shrinks = jnp.broadcast_to(steps.shrink, steps.y.shape)
    by_output = values.reshape(num_rows, -1, num_outputs).T
    return jax.vmap(for_output)(steps.y.T, shrinks.T, by_output).T
