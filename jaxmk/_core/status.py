"""How a fit reports failure, also where it cannot raise."""

import enum

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from .arrays import namespace
from .tracing import Tree, compiled


class Status(enum.IntEnum):
    """The values of `model.status`, from harmless to severe. A model keeps the worst it has met.

    Attributes:
        OK: Nothing went wrong.
        RANK_EXHAUSTED: The landmarks do not reproduce the kernel to the tolerance. The model is
            usable, but approximate: see `model.kernel_error`.
        CAPACITY_EXCEEDED: A traced update found no room, and left samples out.
        NOT_CONVERGED: Conjugate gradients stopped short of the tolerance.
        ILL_CONDITIONED: The linear system cannot be solved in this floating precision.
        DIVERGED: The residuals grew far beyond the targets' scale.
        INVALID_INPUT: Traced samples or weights, or the kernel at them, were not finite or not
            allowed.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(), step_size=3.0)
        >>> model = sgd.fit(np.zeros(100), np.ones(100), throw=False)
        >>> mk.Status(int(model.status)).name
        'DIVERGED'
    """

    OK = 0
    RANK_EXHAUSTED = 1
    CAPACITY_EXCEEDED = 2
    NOT_CONVERGED = 3
    ILL_CONDITIONED = 4
    DIVERGED = 5
    INVALID_INPUT = 6


class FitError(ValueError):
    """A fit or an update on concrete data failed. The message gives the cause and a remedy."""


def flag(status: ArrayLike, condition: ArrayLike, failure: Status) -> Int32[Array, ""]:
    """The worse of `status` and, where the condition holds, `failure`."""
    raised = jnp.where(condition, jnp.int32(failure), jnp.int32(Status.OK))
    return jnp.maximum(jnp.asarray(status, jnp.int32), raised)


def read_status(status: Int32[Array, ""]) -> Status:
    """A concrete status. Through NumPy, that takes a third of the time of `int`."""
    return Status(int(np.asarray(status)))


def has_missed(status: Int32[Array, ""]) -> ArrayLike:
    """Whether too few landmarks are the worst that happened."""
    return namespace(status).asarray(status) == int(Status.RANK_EXHAUSTED)


def has_failed(status: ArrayLike) -> ArrayLike:
    """Whether the status is worse than an approximation."""
    return namespace(status).asarray(status) > int(Status.RANK_EXHAUSTED)


@compiled
def raise_if(tree: Tree, index: Int32[Array, ""], messages: list[str | None]) -> Tree:
    """Raise `messages[index]` from compiled code, unless it is None. The tree waits for that check.

    The check is a callback into Python, so JAX's persistent cache does not keep the program.
    """
    fails = jnp.array([message is not None for message in messages])[index]
    return eqx.branched_error_if(tree, fails, index, [message or "" for message in messages])
