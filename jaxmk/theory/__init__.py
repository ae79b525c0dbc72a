"""Integral operators, true errors, and the exact expected error of the online learner."""

from .errors import (
    excess_risk,
    rkhs_distance,
    rkhs_error,
    split_online_error,
    split_ridge_risk,
    stationary_distance,
)
from .errors import require_plain as require_plain
from .errors import require_uncoupled as require_uncoupled
from .errors import zero_risk as zero_risk
from .expectation import ExpectedError, expected_error
from .expectation import require_scheme as require_scheme
from .expectation import require_sgd as require_sgd
from .operators import IntegralOperator
from .operators import eigenpairs as eigenpairs
from .operators import negligible as negligible
from .problem import Problem
from .problem import as_problem as as_problem
from .problem import problem_of as problem_of
from .problem import unless_expanding as unless_expanding
from .smoothness import KernelConstants, kernel_constants
from .smoothness import feature_dimension as feature_dimension
from .smoothness import has_constant_diagonal as has_constant_diagonal
from .smoothness import holder_exponent as holder_exponent

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "ExpectedError",
    "IntegralOperator",
    "KernelConstants",
    "Problem",
    "excess_risk",
    "expected_error",
    "kernel_constants",
    "rkhs_distance",
    "rkhs_error",
    "split_online_error",
    "split_ridge_risk",
    "stationary_distance",
]
