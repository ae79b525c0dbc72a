"""Objectives that predict each sample from earlier samples alone."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core import Data, Scalar, compiled, count, has_failed, namespace, with_fields
from ..learners import KernelLearner, KernelRidge, Learner, OnlineLearner, Predictor, status_of
from .scoring import as_given, checked_samples, inf_if_failed


def prequential(learner: OnlineLearner, x: ArrayLike, y: ArrayLike, *, burn_in: int = 0) -> Scalar:
    """The mean squared predict-then-update error of a whole online run.

    Args:
        learner: A `mk.KernelSGD` or a `mk.KernelRLS`.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        burn_in: How many of the first samples are learnt from but not scored.

    Examples:
        >>> sgd = mk.KernelSGD(mk.kernels.Gaussian(), step_size=0.5, regularization=0.0)
        >>> float(mk.objectives.prequential(sgd, [0.0, 0.0], [1.0, 1.0]))
        0.625
    """
    samples, shapes = checked_samples(learner, x, y)
    if not isinstance(learner, OnlineLearner):
        raise ValueError(
            f"prequential needs an online learner, but got a {type(learner).__name__}. Use "
            "forward_chaining, or a mk.KernelRLS."
        )
    if count(burn_in, "burn_in", at_least=0) >= len(samples.x):
        raise ValueError(f"burn_in={burn_in} leaves none of the {len(samples.x)} samples to score.")
    errors = learner.prequential_errors(*as_given(samples, shapes), throw=False)
    xp = namespace(errors)
    score = xp.mean(xp.asarray(errors)[burn_in:] ** 2)
    return inf_if_failed(score)


def forward_chaining(
    learner: Learner, x: ArrayLike, y: ArrayLike, *, num_folds: int = 5, gap: int = 0
) -> Scalar:
    """The mean squared error on later stretches of the data, each predicted from its past.

    The last `num_folds` stretches of n // (num_folds + 1) samples are scored, as in scikit-learn's
    `TimeSeriesSplit`. It suits every learner and every solver.

    Args:
        learner: Any learner.
        x: Inputs in time order, of shape (n,) or (n, d).
        y: Targets, of shape (n,) or (n, m). The mean is over samples and outputs.
        num_folds: How many stretches are scored.
        gap: How many samples just before a stretch are kept out of its fit.
    """
    samples, shapes = checked_samples(learner, x, y)
    size = len(samples.x)
    length = size // (count(num_folds, "num_folds") + 1)
    if not length or size - num_folds * length <= count(gap, "gap", at_least=0):
        raise ValueError(
            f"{size} samples are too few for num_folds={num_folds} and gap={gap}. Lower either."
        )
    starts = tuple(range(size - num_folds * length, size, length))
    if isinstance(learner, KernelLearner) and not (task := learner._task(samples, size)).is_traced:
        learner = with_fields(learner, solver=learner.solver._resolved(task))
    return _forward_chaining(learner, *as_given(samples, shapes), starts, gap)


@compiled
def _forward_chaining(
    learner: Learner, x: Data, y: Data, starts: tuple[int, ...], gap: int
) -> Scalar:
    length = len(x) - starts[-1]

    def score(model: Predictor, start: ArrayLike) -> Scalar:
        inputs, targets = (jax.lax.dynamic_slice_in_dim(each, start, length) for each in (x, y))
        predictions = jnp.asarray(model.predict(inputs))
        if predictions.size != targets.size:
            raise ValueError(
                f"The model must predict shape {targets.shape}, like the targets, but gave "
                f"{predictions.shape}."
            )
        errors = predictions.reshape(targets.shape) - targets
        return inf_if_failed(jnp.mean(errors**2), has_failed(status_of(model)))

    if not isinstance(learner, KernelRidge):
        stops = [start - gap for start in starts]
        if isinstance(learner, OnlineLearner):
            models: Sequence[Predictor] = learner.snapshots(x, y, stops, throw=False)
        else:
            models = [learner.fit(x[:stop], y[:stop], throw=False) for stop in stops]
        return jnp.stack([score(*fold) for fold in zip(models, starts, strict=True)]).mean()

    # Weights of 0 give all folds one shape, and so one compilation.
    @jax.checkpoint
    def score_ridge(start: Array) -> Scalar:
        weights = (jnp.arange(len(x), dtype=jnp.int32) < start - gap).astype(x.dtype)
        return score(learner.fit(x, y, weights=weights, throw=False), start)

    return jax.lax.map(score_ridge, np.array(starts, np.int32)).mean()
