"""The bounds and the rates that theory gives for each setting of a study."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..bounds import Bound, applicable, has_power_laws, rate_exponent
from ..learners import KernelRidge, KernelRLS, KernelSGD, Learner, PowerDecay
from .design import Study
from .members import Dataset

BOUND_COLUMNS = ["bound", "num_samples", "value", "trivial", "holds", "violated", "assumed"]
_SMOOTHEST_ORDER = 1.5


def bound_rows(study: Study, learner: Learner, dataset: Dataset) -> Iterator[tuple[Any, ...]]:
    """Each bound on the excess risk that needs no fitted model, at each size."""
    sizes, failure_probability = study.sample_sizes, study.failure_probability
    for (name, function), size in itertools.product(study.own_bounds.items(), sizes):
        bound = function(learner, dataset.problem, size, failure_probability)
        if not isinstance(bound, Bound | None):
            raise ValueError(f"own_bounds[{name!r}] must return a mk.bounds.Bound, or None.")
        if bound is not None:
            yield _row(name, size, bound.value, bound, with_probability(failure_probability))
    if not study.bounds or not isinstance(learner, KernelRidge | KernelRLS | KernelSGD):
        return
    scheme, options = dataset.scheme.name, dict(dataset.scheme.options)
    setting: dict[str, Any] = {
        "sampling": "diagonal" if scheme == "independent" else scheme,
        "spacing": options.get("stride", options.get("num_paths", 1)),
        "start": None if scheme == "independent" else dataset.start,
        "failure_probability": failure_probability,
    }
    if isinstance(learner, KernelSGD):
        bound = applicable(learner, dataset.problem, sizes[-1], **setting)["finite_sum_risk"]
        history = np.asarray(bound.terms["history"])
        for size in sizes:
            value = history[size - sizes[-1] - 1] if bound.valid else np.inf
            yield _row("finite_sum_risk", size, value, bound, "in the mean")
        return
    for size in sizes:
        for name, bound in applicable(learner, dataset.problem, size, **setting).items():
            yield _row(name, size, bound.value, bound, with_probability(failure_probability))


def with_probability(failure_probability: float) -> str:
    return f"with probability {1 - failure_probability:g}"


def _row(name: str, size: int, value: Any, bound: Bound, holds: str) -> tuple[Any, ...]:
    violated, assumed = (
        "; ".join(each.statement for each in bound.hypotheses if each.status == status)
        for status in ("violated", "assumed")
    )
    return name, size, float(value), float(bound.trivial), holds, violated, assumed


def theoretical_rate(learner: Learner) -> tuple[float, str]:
    """The slope of the excess risk against the sample size on log-log axes, and what it means."""
    if isinstance(learner, KernelRidge):
        return -1.0, "the variance term; the error levels off at the bias of the regularization"
    if isinstance(learner, KernelRLS):
        if learner.forgetting is not None:
            return 0.0, "forgetting keeps the error from vanishing"
        return -1.0, "up to logarithms, for a smooth kernel whose RKHS holds the target"
    if not isinstance(learner, KernelSGD):
        return np.nan, "no result covers this learner"
    default_steps = learner.step_size is None and isinstance(learner.regularization, PowerDecay)
    if learner.average or not (default_steps or has_power_laws(learner)):
        return np.nan, "no result covers averaging, or schedules other than power laws"
    try:
        slope = -2 * float(rate_exponent(learner, _SMOOTHEST_ORDER))
    except ValueError as error:
        return np.nan, str(error)
    if slope == 0:
        return 0.0, "De Scalzi (2025) promises no rate for these schedules"
    return slope, "the bound of De Scalzi (2025), for diagonal sampling and the smoothest targets"
