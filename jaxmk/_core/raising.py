"""Raising an error from compiled code, in a way that JAX's persistent cache can keep.

That cache refuses any program with a Python callback, such as `eqx.error_if`. It takes one that
calls a named handler of XLA's foreign function interface (xla/ffi/api/c_api.h), and a handler that
only fails needs no compiler.
"""

import ctypes as c
import hashlib
from functools import cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
from equinox.internal import unvmap_max
from jaxtyping import Array, Int

from .tracing import Tree

_METADATA, _FAILED_PRECONDITION = 1, 9
_HEAD = [("size", c.c_size_t), ("extension", c.c_void_p)]


def _struct(*fields: tuple[str, type]) -> type[c.Structure]:
    return type("Struct", (c.Structure,), {"_fields_": list(fields)})


_Version = _struct(*_HEAD, ("major", c.c_int), ("minor", c.c_int))
_Error = _struct(*_HEAD, ("message", c.c_char_p), ("code", c.c_int))
_Create = c.CFUNCTYPE(c.c_void_p, c.POINTER(_Error))
_Api = _struct(*_HEAD, ("version", _Version), ("internal", c.c_void_p), ("create_error", _Create))
_Frame = _struct(*_HEAD, ("api", c.POINTER(_Api)))
_Metadata = _struct(("size", c.c_size_t), ("version", _Version), ("traits", c.c_uint32))
_Extension = _struct(
    ("size", c.c_size_t), ("kind", c.c_int), ("next", c.c_void_p), ("data", c.POINTER(_Metadata))
)


@cache
def _failing_target(message: str) -> tuple[str, object]:
    """The name of a handler that fails with the message, and the handler, which must stay alive."""

    @c.CFUNCTYPE(c.c_void_p, c.POINTER(_Frame))
    def handler(frame: "c._Pointer[c.Structure]") -> int | None:
        api, address = frame.contents.api.contents, frame.contents.extension
        if address and (extension := _Extension.from_address(address)).kind == _METADATA:
            extension.data.contents.version, extension.data.contents.traits = api.version, 0
            return None
        return api.create_error(
            _Error(c.sizeof(_Error), None, message.encode(), _FAILED_PRECONDITION)
        )

    name = f"jaxmk_error_{hashlib.sha256(message.encode()).hexdigest()[:16]}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name, handler


def raise_if(tree: Tree, index: Int[Array, ""], messages: list[str | None]) -> Tree:
    """Raise `messages[index]` at run time unless it is None. The result waits for that check."""
    if not jax.config.values["jax_compilation_cache_dir"] or jax.default_backend() != "cpu":
        fails = jnp.array([message is not None for message in messages])[index]
        return eqx.branched_error_if(tree, fails, index, [message or "" for message in messages])

    def check(message: str | None) -> Array:
        if message is None:
            return jnp.bool(True)
        return jax.ffi.ffi_call(_failing_target(message)[0], jax.ShapeDtypeStruct((), bool))()

    passed = jax.lax.switch(unvmap_max(index), [partial(check, message) for message in messages])
    arrays, others = eqx.partition(tree, eqx.is_array)
    arrays = jax.tree.map(lambda array: jnp.where(passed, array, jnp.zeros_like(array)), arrays)
    return eqx.combine(arrays, others)
