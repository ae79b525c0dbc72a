"""Refusing the learners and sampling schemes that the closed forms do not cover."""

from typing import Any

import jax.numpy as jnp

from .._core import count
from ..kernels import Kernel, MatrixKernel, require_kernel
from ..learners import KernelSGD


def require_scalar_kernel(kernel: Any) -> Kernel:
    """The argument itself, if it is a kernel whose values are numbers."""
    if isinstance(kernel, MatrixKernel):
        raise ValueError(
            "Operators and bounds need a scalar kernel, but this one is matrix-valued. A scalar "
            "kernel handles several outputs too, and mk.theory.excess_risk takes any model."
        )
    return require_kernel(kernel)


def require_uncoupled(learner: Any) -> None:
    """Refuse a learner that treats its outputs differently, or lets them inform each other."""
    require_scalar_kernel(learner.kernel)
    for name in ("step_size", "regularization"):
        value = getattr(learner, name, 0.0)
        scale = getattr(value, "initial", value)
        if scale is not None and not callable(scale) and jnp.ndim(scale):
            raise ValueError(
                f"This result needs one {name} for all outputs, but the learner has "
                f"{jnp.size(scale)}. Use a learner for each output."
            )


def require_sgd(learner: Any) -> KernelSGD:
    """The argument itself, if it is the online learner with a scalar kernel and one schedule."""
    if not isinstance(learner, KernelSGD):
        raise ValueError(f"Expected a mk.KernelSGD, but got a {type(learner).__name__}.")
    require_uncoupled(learner)
    return learner


def require_scheme(sampling: str, spacing: int, choices: tuple[str, ...]) -> int:
    """The checked spacing of a sampling scheme that is one of the choices."""
    if sampling not in choices:
        raise ValueError(f"sampling must be one of {', '.join(choices)}, but is {sampling!r}.")
    spacing = count(spacing, "spacing")
    if spacing != 1 and sampling not in ("skeleton", "capped"):
        raise ValueError(f"spacing is a stride or a cap, and {sampling} sampling has neither.")
    return spacing
