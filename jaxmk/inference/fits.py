"""A ridge or RLS model beside the samples that it was fitted to."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core import is_traced
from ..bounds import Hypothesis, assume, fit_hypotheses, require_ridge_model
from ..learners import PenalizedModel, check_values, read_samples
from ..solvers import Basis, Samples, exact_tolerance, take
from .arguments import finiteness

IN_ORDER = "the samples are in time order, and each target was known before the next input"

_NUM_PROBES = 64


def fitted_samples(model: PenalizedModel, x: ArrayLike, y: ArrayLike) -> Samples:
    """The samples, checked and in the model's dtype."""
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
    return samples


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
        allowed = jnp.where(basis.peaks[1] > exact_tolerance(dtype), 0.1, allowed)
    differs = (distance > allowed * jnp.abs(samples.y).max(axis=0) * _NUM_PROBES**0.5).any()
    differs |= model.num_samples.astype(jnp.int32) != size
    return [
        assume(IN_ORDER),
        assume("the model was fitted to x and y", unless=differs),
        *fit_hypotheses(model),
        finiteness(samples.x, samples.y),
    ]
