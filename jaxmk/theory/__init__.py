"""Integral operators, true errors, and the exact expected error of the online learner."""

from .errors import (
    excess_risk,
    rkhs_distance,
    rkhs_error,
    split_online_error,
    split_ridge_risk,
    stationary_distance,
)
from .expectation import ExpectedError, expected_error
from .operators import IntegralOperator
from .problem import Problem
from .smoothness import KernelConstants, kernel_constants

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
