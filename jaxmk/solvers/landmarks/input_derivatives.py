"""Noticing where landmarks would give a wrong derivative in the training inputs.

Landmarks may reproduce K(x, ·) at every sample and still not its derivative in x: on a finite chain
they span the states, and nothing between them. The check costs a pass over the samples, so it sits
in derivative rules, and runs only when x is being differentiated.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float

from ..._core import Count, Data, raise_if, without_gradient
from ...kernels import Kernel
from ..samples import Samples, Tile, fold_tiles, rows_per_tile
from ..spaces import Basis

_Primals = tuple[Array, Kernel, Basis, Count]
_Tangents = tuple[Array | None, object, object, object]

_LARGEST_SLOPE_ERROR = 1e-4  # of the squared RKHS norm of ∂K(x, ·), so a hundredth of the norm
# By the bytes in a float, the kernel error up to which landmarks count as exact.
_EXACT = {4: 1e-4, 8: 1e-10}


def _derivatives_are_wrong(x: Array, kernel: Kernel, basis: Basis, size: Count) -> Bool[Array, ""]:
    """Whether the landmarks reproduce K(x, ·) at the samples, but not its derivative in x.

    Along each axis, the squared RKHS norm of that derivative is the kernel's mixed second
    derivative at (x, x). It is compared with the squared norm of the features' derivative.
    """
    x, kernel, basis = without_gradient((x, kernel, basis))

    def along(direction: Array, rows: Array) -> Array:
        def slope(x: Array, z: Array) -> Array:
            return jax.jvp(lambda x: kernel.evaluate(x, z), (x,), (direction,))[1]

        def curvature(x: Array) -> Array:
            return jax.jvp(lambda z: slope(x, z), (x,), (direction,))[1]

        tangent = jnp.broadcast_to(direction, rows.shape)
        slopes = jax.jvp(lambda rows: basis.features(kernel, rows), (rows,), (tangent,))[1]
        whole, kept = jax.vmap(curvature)(rows), jnp.sum(slopes**2, axis=1)
        return jnp.any(jnp.abs(whole - kept) > _LARGEST_SLOPE_ERROR * jnp.maximum(whole, kept))

    def inspect(found: tuple[Basis, Array], tile: Tile) -> tuple[Basis, Array]:
        misses = jax.lax.map(lambda row: along(row, tile.x), jnp.eye(x.shape[1], dtype=x.dtype))
        return found[0].observe(kernel, tile.x)[0], found[1] | misses.any()

    samples, length = Samples(x, x[:, :0], None, size), rows_per_tile(len(x), basis.width)
    seen, misses = fold_tiles(inspect, (basis, jnp.bool(False)), samples, length)
    return misses & (seen.max_relative_error <= _EXACT[x.dtype.itemsize])


@eqx.filter_custom_jvp
def misses_input_derivatives(
    x: Data, kernel: Kernel, basis: Basis, size: Count
) -> Float[Array, ""]:
    """1 if x is being differentiated and the landmarks would give a wrong derivative. Else 0."""
    return jnp.zeros((), x.dtype)


@misses_input_derivatives.def_jvp
def _misses_input_derivatives_jvp(primals: _Primals, tangents: _Tangents) -> tuple[Array, Array]:
    zero = jnp.zeros((), primals[0].dtype)
    return zero if tangents[0] is None else _derivatives_are_wrong(*primals).astype(
        zero.dtype
    ), zero


@eqx.filter_custom_jvp
def guarded_inputs(x: Data, kernel: Kernel, basis: Basis, size: Count) -> Data:
    """x, whose derivative is refused where the landmarks would get it wrong."""
    return x


@guarded_inputs.def_jvp
def _guarded_inputs_jvp(
    primals: _Primals, tangents: _Tangents
) -> tuple[Array, Array | SymbolicZero]:
    x = primals[0]
    if tangents[0] is None:
        return x, SymbolicZero(jax.typeof(x).to_tangent_aval())
    message = (
        "The landmarks do not span the kernel's slopes at these inputs, as on a finite chain, so a "
        "gradient in the training inputs would be wrong. Use solver=mk.solvers.Exact() or Auto()."
    )
    one = raise_if(
        jnp.ones((), x.dtype), _derivatives_are_wrong(*primals).astype(jnp.int32), [None, message]
    )
    return x, one * tangents[0]
