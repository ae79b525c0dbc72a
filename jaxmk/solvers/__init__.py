"""How a learner does its linear algebra, and the kernel expansions that result."""

from .auto import Auto
from .auto import warn_of_small_regularization as warn_of_small_regularization
from .base import Fit as Fit
from .base import Solver
from .cascade import least_regularization as least_regularization
from .conjugate_gradient import ConjugateGradient
from .exact import DenseFactor as DenseFactor
from .exact import DenseSolution as DenseSolution
from .exact import Exact
from .exact import is_ill_conditioned as is_ill_conditioned
from .exact import require_dense_memory as require_dense_memory
from .exact import ridge_matrix as ridge_matrix
from .expansion import Expansion
from .expansion import checked_points as checked_points
from .expansion import require_precision as require_precision
from .factor import Factor
from .factor import PenalizedSolution as PenalizedSolution
from .landmarks import count_outside as count_outside
from .landmarks import cover as cover
from .landmarks import padded_rank as padded_rank
from .low_rank import LowRank
from .nested import prefix_predictions as prefix_predictions
from .nested import suffix_coordinates as suffix_coordinates
from .normal_equations import NormalEquations as NormalEquations
from .normal_equations import innovations as innovations
from .normal_equations import moments_of as moments_of
from .nystrom import Nystrom
from .nystrom_errors import effective_size as effective_size
from .off_data import exact_coefficients as exact_coefficients
from .pivoting import exponential_clocks as exponential_clocks
from .pivoting import pivot as pivot
from .pivoting import pivot_concrete as pivot_concrete
from .posterior import Posterior as Posterior
from .products import apply_kernel as apply_kernel
from .products import map_pieces as map_pieces
from .products import map_rows as map_rows
from .samples import Samples
from .samples import Tile as Tile
from .samples import fold_tiles as fold_tiles
from .samples import inputs_only as inputs_only
from .samples import is_invalid as is_invalid
from .samples import keep_for_gradient as keep_for_gradient
from .samples import padded as padded
from .samples import pieces as pieces
from .samples import rows_between as rows_between
from .samples import scan_tiles as scan_tiles
from .samples import skipped_if as skipped_if
from .samples import sum_over_samples as sum_over_samples
from .samples import take as take
from .samples import zero_padded as zero_padded
from .sizes import padded_size as padded_size
from .sizes import rows_per_tile as rows_per_tile
from .sketch import Sketch as Sketch
from .slopes import differentiable_at_zero as differentiable_at_zero
from .slopes import guarded_inputs as guarded_inputs
from .solution import Solution as Solution
from .spaces import Basis as Basis
from .spaces import Buffer as Buffer
from .spaces import Space as Space
from .spaces import kernel_errors as kernel_errors
from .spanning import exact_tolerance as exact_tolerance
from .spanning import in_spanning_basis as in_spanning_basis
from .task import Method as Method
from .task import Task as Task

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "Auto",
    "ConjugateGradient",
    "Exact",
    "Expansion",
    "Factor",
    "LowRank",
    "Nystrom",
    "Samples",
    "Solver",
]
