"""How large and how smooth the functions of a kernel's RKHS are on an interval."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .. import kernels
from .._core import default_float, is_traced, parameter, safe_sqrt
from ..kernels import Kernel, require_kernel

_GOLDEN = (1 + math.sqrt(5)) / 2
# The exponent, κ and |K|_s at lengthscale 1. The Laplacian's is the maximum of (1 − e⁻ʰ)/√h.
_RADIAL: dict[type, tuple[float, float, float]] = {
    kernels.Gaussian: (1.0, 1.0, math.exp(-0.5)),
    kernels.Laplacian: (0.5, 2.0, 0.6381726863389515),
    kernels.Matern32: (1.0, 3.0, math.sqrt(3) / math.e),
    kernels.Matern52: (1.0, 5 / 3, math.sqrt(5) * _GOLDEN**3 * math.exp(-_GOLDEN) / 3),
}


class KernelConstants(eqx.Module):
    """The constants of De Scalzi's (2025) kernel condition.

    Attributes:
        exponent: The Hölder exponent s.
        bound: k = sup √K(x, x).
        increment: κ, with ‖K_u − K_v‖² ≤ κ |u − v|²ˢ.
        seminorm: |K|_s, with |K(u, x) − K(v, x)| ≤ |K|_s |u − v|ˢ.
    """

    exponent: float = eqx.field(static=True)
    bound: Float[Array, ""]
    increment: Float[Array, ""]
    seminorm: Float[Array, ""]

    @property
    def embedding(self) -> Float[Array, ""]:
        """J = k + √κ, with ‖f‖_∞ + |f|_s ≤ J ‖f‖_K."""
        return self.bound + safe_sqrt(self.increment)

    @property
    def holder_norm(self) -> Float[Array, ""]:
        """C_K = √(k² + 2|K|_s + κ)."""
        return jnp.sqrt(self.bound**2 + 2 * self.seminorm + self.increment)


def kernel_constants(
    kernel: Kernel, interval: tuple[ArrayLike, ArrayLike], exponent: float | None = None
) -> KernelConstants:
    """The constants of a built-in kernel, or of sums, products and multiples of them.

    They are the least possible for one kernel at its own exponent, on the line or on an interval
    centred at 0, and upper values otherwise.

    Args:
        kernel: A kernel of one input.
        interval: The least and the greatest state.
        exponent: A static Hölder exponent. The default is the largest that the kernel allows.

    Examples:
        >>> constants = mk.theory.kernel_constants(mk.kernels.Gaussian(1.0), (0, 1))
        >>> round(float(constants.holder_norm), 6)
        1.792501
    """
    largest = holder_exponent(require_kernel(kernel))
    if largest is None:
        raise ValueError(
            "Hölder constants are known only for the built-in continuous kernels. For another, "
            "build mk.theory.KernelConstants yourself."
        )
    if exponent is not None:
        largest = float(parameter(exponent, "This kernel's exponent", above=0, at_most=largest))
    low, high = (parameter(end, "An end of the interval") for end in interval)
    if not is_traced(low, high) and low >= high:
        raise ValueError(f"interval must be (low, high) with low < high, but is {interval}.")
    ends = jnp.asarray([low, high], default_float())
    kernel.check_domain(ends[:, None])
    return _constants(kernel, ends[1] - ends[0], jnp.max(jnp.abs(ends)), largest)


def holder_exponent(kernel: Kernel) -> float | None:
    """The largest exponent that a kernel allows, or None if its constants are unknown."""
    match kernel:
        case kernels.Scaled() | kernels.OnColumns(columns=(0,)):
            return holder_exponent(kernel.kernel)
        case kernels.Sum() | kernels.Product():
            left, right = holder_exponent(kernel.left), holder_exponent(kernel.right)
            return None if left is None or right is None else min(left, right)
        case (
            kernels.Linear() | kernels.Polynomial() | kernels.GeometricSeries() | kernels.Periodic()
        ):
            return 1.0
    return _RADIAL[type(kernel)][0] if type(kernel) in _RADIAL else None


def has_constant_diagonal(kernel: kernels.PairFunction) -> bool:
    """Whether K(x, x) is known to be the same everywhere."""
    match kernel:
        case kernels.Scaled() | kernels.Separable() | kernels.OnColumns():
            return has_constant_diagonal(kernel.kernel)
        case kernels.Sum() | kernels.Product():
            return has_constant_diagonal(kernel.left) and has_constant_diagonal(kernel.right)
    return type(kernel) in (*_RADIAL, kernels.Periodic, kernels.Delta)


def feature_dimension(kernel: Kernel, num_inputs: int) -> int | None:
    """An upper value for the dimension of the RKHS, or None if it may be infinite."""
    match kernel:
        case kernels.Scaled():
            return feature_dimension(kernel.kernel, num_inputs)
        case kernels.OnColumns():
            return feature_dimension(kernel.kernel, len(kernel.columns))
        case kernels.Sum() | kernels.Product():
            left = feature_dimension(kernel.left, num_inputs)
            right = feature_dimension(kernel.right, num_inputs)
            if left is None or right is None:
                return None
            return left + right if isinstance(kernel, kernels.Sum) else left * right
        case kernels.Linear():
            return num_inputs + 1
        case kernels.Polynomial():
            return math.comb(num_inputs + kernel.degree, num_inputs)
        case kernels.FromFeatures():
            return jax.eval_shape(lambda x: kernel.feature_map(x), jnp.zeros(num_inputs)).size
    return None


@eqx.filter_jit
def _constants(kernel: Kernel, length: Array, radius: Array, exponent: float) -> KernelConstants:
    """The constants on an interval of this length within [−radius, radius], by kernel algebra."""

    def of(part: Kernel) -> KernelConstants:
        return _constants(part, length, radius, exponent)

    match kernel:
        case kernels.OnColumns():
            return of(kernel.kernel)
        case kernels.Scaled():
            inner, scale = of(kernel.kernel), jnp.asarray(kernel.scale, length.dtype)
            peak = scale * inner.bound**2
            increment, seminorm = scale * inner.increment, scale * inner.seminorm
        case kernels.Sum():
            a, b = of(kernel.left), of(kernel.right)
            peak = a.bound**2 + b.bound**2
            increment, seminorm = a.increment + b.increment, a.seminorm + b.seminorm
        case kernels.Product():
            a, b = of(kernel.left), of(kernel.right)
            peak = (a.bound * b.bound) ** 2
            increment = (a.bound * safe_sqrt(b.increment) + b.bound * safe_sqrt(a.increment)) ** 2
            seminorm = a.bound**2 * b.seminorm + b.bound**2 * a.seminorm
        case _:
            peak, increment, seminorm = _at_own_exponent(kernel, radius)
            slack = length ** ((holder_exponent(kernel) or 1.0) - exponent)
            increment, seminorm = increment * slack**2, seminorm * slack
    return KernelConstants(exponent, jnp.sqrt(peak), increment, seminorm)


def _at_own_exponent(kernel: Any, radius: Array) -> tuple[Array, Array, Array]:
    """k², κ and |K|_s of one built-in kernel on [−radius, radius]."""

    def number(value: Any) -> Array:
        if jnp.size(value) != 1:
            raise ValueError("kernel_constants needs a kernel of one input, with one lengthscale.")
        return jnp.asarray(value, radius.dtype).reshape(())

    match kernel:
        case kernels.Linear() | kernels.Polynomial():
            degree, offset = getattr(kernel, "degree", 1), number(kernel.offset)
            base = offset + radius**2
            increment = degree * base ** (degree - 2) * (offset + degree * radius**2)
            return base**degree, increment, degree * radius * base ** (degree - 1)
        case kernels.GeometricSeries():
            ratio = number(kernel.scale) ** 2
            peak = 1 / (1 - ratio * radius**2)
            return peak, ratio * (1 + ratio * radius**2) * peak**3, ratio * radius * peak**2
        case kernels.Periodic():
            frequency, squared = 2 * jnp.pi / number(kernel.period), number(kernel.lengthscale) ** 2
            cosine = 2 / (jnp.sqrt(squared**2 + 4) + squared)  # where the kernel is steepest
            slope = jnp.sqrt(squared * cosine) * jnp.exp((cosine - 1) / squared) / squared
            return number(1), frequency**2 / squared, frequency * slope
    exponent, increment, seminorm = _RADIAL[type(kernel)]
    scale = number(kernel.lengthscale) ** -exponent
    return number(1), increment * scale**2, seminorm * scale
