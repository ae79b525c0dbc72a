"""Kernels and their algebra. A kernel is a pytree, so gradients reach its parameters."""

from .base import FromFunction, Kernel, OnColumns, Product, Scaled, Sum
from .base import PairFunction as PairFunction
from .base import kernel_diagonal as kernel_diagonal
from .base import kernel_table as kernel_table
from .base import require_distinguished as require_distinguished
from .base import require_domain as require_domain
from .base import require_kernel as require_kernel
from .base import require_resolved as require_resolved
from .dot_product import FromFeatures, GeometricSeries, Linear, Polynomial
from .matrix_valued import EntryKernel as EntryKernel
from .matrix_valued import FromMatrixFunction, MatrixKernel, Separable
from .matrix_valued import kernel_peaks as kernel_peaks
from .matrix_valued import require_any_kernel as require_any_kernel
from .matrix_valued import require_outputs as require_outputs
from .stationary import Delta, Gaussian, Laplacian, Matern32, Matern52, Periodic

# Names outside __all__ serve jaxmk's other packages, and are not public.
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
    "OnColumns",
    "Periodic",
    "Polynomial",
    "Product",
    "Scaled",
    "Separable",
    "Sum",
]
