"""Kernels and their algebra. A kernel is a pytree, so gradients reach its parameters."""

from .base import Kernel, Product, Scaled, Sum
from .custom import FromFeatures, FromFunction
from .dot_product import GeometricSeries, Linear, Polynomial
from .matrix_valued import FromMatrixFunction, MatrixKernel, Separable
from .stationary import Delta, Gaussian, Laplacian, Matern32, Matern52, Periodic

__all__ = [
    "Delta",
    "FromFeatures",
    "FromFunction",
    "FromMatrixFunction",
    "Gaussian",
    "GeometricSeries",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern32",
    "Matern52",
    "MatrixKernel",
    "Periodic",
    "Polynomial",
    "Product",
    "Scaled",
    "Separable",
    "Sum",
]
