"""The constants that the formulas share: one name, one range and one statement for each."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core import default_float, is_traced, parameter
from ..chains import AbstractChain, FiniteChain, require_chain
from .result import Hypothesis, assume

# A Python, NumPy or JAX number on the way in, and a JAX scalar inside a `formula`.
Number: TypeAlias = Annotated[Any, "a number"]

ERGODIC = "the chain is uniformly ergodic"
INDEPENDENT = "the samples are independent"
IDENTICAL = "every input has the stationary law"
START = "the start is stationary, or is paid for in the formula"
WIDTH = "the averaged values lie in an interval of this width"
BOUNDED_OUTPUT = "the outputs are bounded by output_bound"
BOUNDED_KERNEL = "K(x, x) is at most kernel_bound²"
COVERING = "ln N(ε) ≤ covering_constant · ε^−covering_exponent"
REGULARIZATION_ERROR = "D(λ) is at most the value used"
IN_RKHS = "the target's RKHS norm is at most target_norm"
SOURCE = "the target is Tʳg with ‖g‖ at most source_norm"
CONVERGENCE = "the inputs' laws approach the stationary law as fast as stated"
HOLDER_KERNEL = "the kernel meets the Hölder condition with these constants"
NOISE = "given the past, the noise is centred and sub-Gaussian with noise_scale"
BOUNDED_NOISE = "|y − f_ρ(x)| is at most noise_bound"
BIASES = "the target is in the RKHS, with at most these biases"

_POSITIVE = {"above": 0.0}
_SHARE = {"at_least": 0.0, "at_most": 1.0}
_RANGES: dict[str, dict[str, Any]] = {
    "num_samples": {"at_least": 1.0},
    "failure_probability": {"above": 0.0, "below": 1.0},
    "dependence": {"at_least": 1.0},
    "start_density": {"at_least": 1.0},
    "doeblin_steps": {"at_least": 1.0},
    "dimension": {"at_least": 1.0},
    "doeblin_mass": _SHARE,
    "spectral_gap": _SHARE,
    "pseudo_spectral_gap": _SHARE,
    "convergence_rate": _SHARE,
    "regularization": _POSITIVE,
    "other_regularization": _POSITIVE,
    "width": _POSITIVE,
    "reach": _POSITIVE,
    "kernel_bound": _POSITIVE,
    "norm_bound": _POSITIVE,
    "covering_constant": _POSITIVE,
    "covering_exponent": _POSITIVE,
    "source_order": _POSITIVE,
}
# Infinity says that a hypothesis fails, which is a result and not a mistake.
_FAILS_IF_INFINITE = {
    "dependence": ERGODIC,
    "kernel_bound": BOUNDED_KERNEL,
    "noise_bound": BOUNDED_NOISE,
    "output_bound": BOUNDED_OUTPUT,
    "source_norm": SOURCE,
    "squared_rkhs_bias": BIASES,
    "start_density": START,
    "target_norm": IN_RKHS,
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def constant(value: Any, name: str) -> Any:
    """A number in the range that its name allows, by default [0, ∞), in the default dtype."""
    if name in _FAILS_IF_INFINITE and not is_traced(value) and np.array_equal(value, math.inf):
        return np.asarray(value, default_float())
    number = parameter(value, name, **_RANGES.get(name, {"at_least": 0.0}))
    return number.astype(default_float())


def assume_finite(**constants: Array) -> list[Hypothesis]:
    """The hypothesis behind each named constant: assumed, or violated if the constant is inf."""
    return [assume(_FAILS_IF_INFINITE[name], jnp.isinf(value)) for name, value in constants.items()]


def checked_start(chain: AbstractChain, start: Any) -> Any:
    """One of the chain's states as an array, so that a new value compiles nothing, or None."""
    require_chain(chain)
    if start is not None and isinstance(chain, FiniteChain):
        chain.index_of(start)
    return None if start is None else chain._as_state(start)


def formula(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Check and convert each `Number`, flag, chain and start, and compile the function once."""
    signature = inspect.signature(function)
    compiled = eqx.filter_jit(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        for name, value in call.arguments.items():
            declared = signature.parameters[name]
            left_out = value is None and declared.default is None
            if declared.annotation is Number and not left_out:
                call.arguments[name] = constant(value, name)
            elif declared.annotation is bool:
                call.arguments[name] = bool(value)
            elif name == "start" and "chain" in call.arguments:
                call.arguments[name] = checked_start(call.arguments["chain"], value)
            elif name == "chain":
                require_chain(value)
        return compiled(*call.args, **call.kwargs)

    return checked
