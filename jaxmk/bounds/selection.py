"""One call that works out the constants of every result, and which results apply."""

from collections import OrderedDict
from typing import Literal

from jax.typing import ArrayLike

from .._core import count
from ..chains import AbstractChain
from ..learners import KernelRidge, KernelRLS, KernelSGD, PenalizedModel
from ..theory import Problem, as_problem, require_uncoupled
from .band import band_risk
from .constants import Number, checked_start
from .for_ridge import ridge_bounds
from .for_sgd import sgd_bounds
from .result import Bound
from .scheme import Scheme


def applicable(
    learner: KernelRidge | KernelRLS | KernelSGD,
    problem: Problem | AbstractChain,
    num_samples: int,
    *,
    sampling: Literal["trajectory", "diagonal", "skeleton", "capped", "blocks"] = "trajectory",
    spacing: int = 1,
    start: ArrayLike | None = None,
    failure_probability: Number = 0.05,
    model: PenalizedModel | None = None,
    target_norm: Number = None,
    source_order: Number = None,
    source_norm: Number = None,
) -> dict[str, Bound]:
    """Every result for a learner on a problem, each marked as valid or not.

    For `mk.KernelRidge` and `mk.KernelRLS` all bound the excess risk with probability 1 − δ:
    `covering` (`ridge_risk`, at its best covering exponent), `large_sample`
    (`large_sample_ridge_risk`), `independent` (`independent_ridge_risk`), and with a `model`,
    `band` (`band_risk`).

    For `mk.KernelSGD`: `finite_sum` (`online_error`), `finite_sum_risk` (the mean excess risk that
    follows), `finite_sum_tail` (the RKHS error with probability 1 − δ, which also covers skeleton
    and capped sampling), and, where the learner and the kernel have the form that they need,
    `independent` (`independent_online_error`) and `printed` (`printed_online_error`).

    Args:
        learner: The learner, with hyperparameters that do not depend on the data.
        problem: A `mk.theory.Problem`, or a chain whose next state is predicted.
        num_samples: Static for `mk.KernelSGD`, and any real number otherwise.
        sampling: The scheme of `mk.sampling` that draws the inputs.
        spacing: The stride of `skeleton`, or the number of paths of `capped`.
        start: The first state. None stands for the stationary law.
        failure_probability: δ.
        model: The learner's fit to such data.
        target_norm: An upper value of ‖f_ρ‖_K. The norms of the target are worked out on a finite
            chain, or for a kernel of finite rank; otherwise results that need them want yours.
        source_order: r in f_ρ = Tʳg. By default the best of a few in (½, 3/2].
        source_norm: An upper value of ‖g‖ for that order.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Linear(1.0), 0.01)
        >>> bounds = mk.bounds.applicable(ridge, mk.catalog.Bilinear(), 10_000, start=1.0)
        >>> print(*(name for name, bound in bounds.items() if bound.valid))
        covering
    """
    problem = as_problem(problem)
    scheme = Scheme.named(sampling, spacing, pairs=problem.target is None)
    start = checked_start(problem.chain, start)
    if source_norm is not None and source_order is None:
        raise ValueError("source_norm is the norm for one order: give source_order too.")
    if not isinstance(learner, KernelRidge | KernelRLS | KernelSGD):
        raise ValueError(
            "Expected a mk.KernelRidge, mk.KernelRLS or mk.KernelSGD, but got a "
            f"{type(learner).__name__}. A fitted model goes in model=."
        )
    require_uncoupled(learner)
    learner.kernel.check_domain(problem.points.reshape(len(problem.points), -1))
    setting = (scheme, start, failure_probability, target_norm)
    if isinstance(learner, KernelSGD):
        length = count(num_samples, "num_samples")
        return sgd_bounds(learner, problem, length, *setting, source_order, source_norm)
    bounds = OrderedDict(ridge_bounds(learner, problem, num_samples, *setting))
    if model is not None:
        bounds["band"] = band_risk(
            model, problem, target_norm=target_norm, failure_probability=failure_probability
        )
    return bounds
