"""The learners as scikit-learn regressors. They compute in float64 and return NumPy arrays.

This needs the `sklearn` extra.
"""

from .regressors import KernelRidgeRegressor, KernelRLSRegressor, KernelSGDRegressor

__all__ = ["KernelRLSRegressor", "KernelRidgeRegressor", "KernelSGDRegressor"]
