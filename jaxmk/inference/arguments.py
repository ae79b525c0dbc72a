"""The arguments and the hypotheses that the guarantees share.

A guarantee takes either plain series (`as_columns`), or a ridge or RLS model beside the samples
that it was fitted to (`fitted_samples`).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core import Data, as_float, is_traced, namespace, parameter, require_finite
from ..bounds import Hypothesis, assume, check, fit_hypotheses, require_ridge_model
from ..learners import PenalizedModel, centered, check_values, read_samples
from ..solvers import Basis, Samples, exact_tolerance, take

Range: TypeAlias = tuple[ArrayLike, ArrayLike]

ONE_STEP = "each prediction uses only earlier samples, and no tuning saw its target"
_IN_ORDER = "the samples are in time order, and each target was known before the next input"
_NUM_PROBES = 64
LEAST_EFFECTIVE = 20


class OutputRange(NamedTuple):
    """The least and the greatest value that each output can take."""

    low: Float[Data, "1 m"]
    high: Float[Data, "1 m"]

    @property
    def width(self) -> Float[Data, "1 m"]:
        """W, which is twice the sub-Gaussian scale σ of the noise."""
        return self.high - self.low


def output_range(y_range: Range | None, y: Float[Data, "n m"]) -> OutputRange | None:
    """A checked `y_range`, with one column for each output."""
    if y_range is None:
        return None
    xp, size = namespace(y_range), y.shape[1]
    try:
        low, high = y_range
    except (TypeError, ValueError):
        raise ValueError(f"y_range must be a pair (low, high), but is {y_range!r}.") from None
    ends = [parameter(end, "y_range", max_ndim=1).astype(y.dtype) for end in (low, high)]
    if any(end.shape not in ((), (size,)) for end in ends):
        raise ValueError(
            f"Each end of y_range must be one number, or one for each of the {size} outputs, but "
            f"they have shapes {ends[0].shape} and {ends[1].shape}."
        )
    if not is_traced(ends) and (ends[0] >= ends[1]).any():
        raise ValueError(f"y_range must have low < high, but is ({ends[0]}, {ends[1]}).")
    return OutputRange(*(xp.broadcast_to(end, (1, size)) for end in ends))


def dominance(kurtosis: Float[Data, " m"], size: ArrayLike) -> Hypothesis:
    """That a variance rests on enough of the samples: on `LEAST_EFFECTIVE`, or on a sixth."""
    is_enough = (LEAST_EFFECTIVE * kurtosis <= size) | (kurtosis <= 6)
    return check("no few samples dominate the noise, as rare events would", is_enough)


def range_hypotheses(y: Float[Data, "n m"], ends: OutputRange) -> list[Hypothesis]:
    """What a finite-sample result needs of the targets."""
    inside = (y >= ends.low) & (y <= ends.high) & (ends.width > 0)
    return [check("the targets lie in y_range", inside), assume("y_range was known beforehand")]


def finiteness(*arrays: Data) -> Hypothesis:
    """Concrete data that are not finite are refused, so only traced ones can violate this."""
    xp = namespace(arrays)
    return check("the data are finite", xp.stack([xp.isfinite(each).all() for each in arrays]))


def probability(value: ArrayLike, name: str, dtype: DTypeLike) -> Float[Data, ""]:
    """A number strictly between 0 and 1."""
    return parameter(value, name, above=0, below=1).astype(dtype)


def checked_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """One JAX key, of the new kind or the old."""
    dtype = getattr(key, "dtype", np.dtype(int))
    is_typed = jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not (key.ndim == 0 if is_typed else dtype == np.uint32 and key.ndim == 1):
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), but is {key!r}.")
    return key


class Columns(NamedTuple):
    """Series as matrices of one shape, with the shape and the dtype that results should have."""

    arrays: list[Float[Data, "n m"]]
    shape: tuple[int, ...]
    dtype: np.dtype

    def result(self, values: Data, shape: tuple[int, ...] | None = None) -> Array:
        """The values as a JAX array, shaped like the first series unless a shape is given."""
        shaped = values.reshape(self.shape if shape is None else shape)
        return jax.device_put(shaped.astype(self.dtype) if shaped.dtype.kind == "f" else shaped)


def shaped_like(
    values: ArrayLike, name: str, dtype: DTypeLike, other: str, shape: tuple[int, ...]
) -> Data:
    """Finite values that are one number, or have the shape of the argument called `other`."""
    array = as_float(values, name, dtype)
    if array.shape not in ((), shape):
        raise ValueError(
            f"{name} must be one number or have the shape of {other}, {shape}, but has shape "
            f"{array.shape}."
        )
    require_finite(array, name)
    return array


def as_columns(traced: bool, **series: ArrayLike) -> Columns:
    """Finite series of the first one's shape, for which one number may stand.

    Unless the call is `traced`, they are float64 NumPy arrays, whatever JAX's precision.
    """
    lead, first = next(iter(series.items()))
    given = as_float(first, lead, None if traced else np.float64)
    if given.ndim not in (1, 2) or not given.size:
        raise ValueError(
            f"{lead} must have shape (n,) or (n, m) and not be empty, but has shape {given.shape}."
        )
    arrays = []
    for name, values in series.items():
        array = shaped_like(values, name, given.dtype, lead, given.shape)
        spread = (jnp if traced else np).broadcast_to(array, given.shape).reshape(len(given), -1)
        arrays.append(spread)
    is_short = getattr(first, "dtype", None) == np.float32
    dtype = jax.dtypes.canonicalize_dtype(np.float32 if is_short else given.dtype)
    return Columns(arrays, given.shape, np.dtype(dtype))


def fitted_samples(model: PenalizedModel, x: ArrayLike, y: ArrayLike) -> Samples:
    """The samples, checked, in the model's dtype and less its intercept."""
    require_ridge_model(model)
    model._require_usable()
    if not is_traced(model.penalty) and model.penalty == 0:
        raise ValueError("This result needs a positive regularization, but the model's is 0.")
    samples, _ = read_samples(x, y, np.dtype(model._dtype))
    widths = model._centers.shape[1], model._state.coordinates.shape[1]
    if not samples.size or (samples.x.shape[1], samples.y.shape[1]) != widths:
        raise ValueError(
            f"x and y must be the samples that the model was fitted to, of shapes "
            f"{('n', *model.input_shape)} and {('n', *model.target_shape)}, but have shapes "
            f"{np.shape(x)} and {np.shape(y)}.".replace("'", "")
        )
    check_values(model.kernel, samples, x)
    return centered(samples, model.intercept)


def per_output(model: PenalizedModel, values: Float[Array, "*shape m"]) -> Array:
    """An array whose last axis is the outputs, without that axis if the targets have none."""
    return values if model.target_shape else values[..., 0]


def data_hypotheses(
    model: PenalizedModel,
    samples: Samples,
    refit: Callable[[Float[Array, "q d"]], Float[Array, "q m"]],
    basis: Basis | None = None,
) -> list[Hypothesis]:
    """That the model is the plain fit to these samples, which is `refit` in the basis, if any."""
    dtype, size = samples.x.dtype, jnp.asarray(samples.size, jnp.int32)
    rows = jnp.linspace(0, 1, _NUM_PROBES, dtype=dtype) * (size - 1).astype(dtype)
    probes = take(samples, rows.astype(jnp.int32))
    distance = jnp.linalg.norm(
        model._state.values(model.kernel, probes.x) - refit(probes.x), axis=0
    )
    allowed = jnp.asarray(1e-4 if dtype == np.float64 else 2e-2, dtype)
    if basis is not None:
        # An approximate solver stops short of the fit in its basis.
        allowed = jnp.where(basis.max_relative_error > exact_tolerance(dtype), 0.1, allowed)
    differs = (distance > allowed * jnp.abs(samples.y).max(axis=0) * _NUM_PROBES**0.5).any()
    differs |= model.num_samples.astype(jnp.int32) != size
    return [
        assume(_IN_ORDER),
        assume("the model was fitted to x and y", unless=differs),
        *fit_hypotheses(model),
        finiteness(samples.x, samples.y),
    ]
