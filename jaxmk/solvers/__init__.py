"""How a learner does its linear algebra, and the kernel expansions that result.

To read the package, start at `settings.py`, where a solver becomes plans, and go on to `plan.py`,
which carries them out with the three subpackages. `spaces.py` has the two forms of a function.
"""

from .auto import pivoting_aim as pivoting_aim
from .auto import warn_of_small_regularization as warn_of_small_regularization
from .expansion import Expansion
from .expansion import checked_points as checked_points
from .landmarks.input_derivatives import guarded_inputs as guarded_inputs
from .landmarks.pivoting import select_landmarks as select_landmarks
from .landmarks.spanning import FIRST_WIDTH as FIRST_WIDTH
from .landmarks.spanning import candidate_bases as candidate_bases
from .landmarks.spanning import count_outside as count_outside
from .landmarks.spanning import exact_basis as exact_basis
from .landmarks.spanning import padded_rank as padded_rank
from .landmarks.spanning import select_spanning as select_spanning
from .nystrom.errors import effective_size as effective_size
from .plan import Plan as Plan
from .plan import basis_of as basis_of
from .plan import factor as factor
from .plan import require_room as require_room
from .plan import solve_concrete as solve_concrete
from .plan import solve_traced as solve_traced
from .plan import space as space
from .products import apply_kernel as apply_kernel
from .products import map_pieces as map_pieces
from .products import map_rows as map_rows
from .ridge.dense import DenseFactor as DenseFactor
from .ridge.dense import DenseSolution as DenseSolution
from .ridge.dense import is_ill_conditioned as is_ill_conditioned
from .ridge.dense import require_dense_memory as require_dense_memory
from .ridge.dense import ridge_matrix as ridge_matrix
from .ridge.extrapolation import exact_coefficients as exact_coefficients
from .ridge.factor import Factor, Solver
from .ridge.factor import Fit as Fit
from .ridge.factor import PenalizedSolution as PenalizedSolution
from .ridge.factor import Posterior as Posterior
from .ridge.iterative import IterativeSolution as IterativeSolution
from .ridge.normal_equations import BasisFactor as BasisFactor
from .ridge.normal_equations import NormalEquations as NormalEquations
from .ridge.normal_equations import Sums as Sums
from .ridge.normal_equations import innovations as innovations
from .ridge.normal_equations import moments_of as moments_of
from .samples import Samples
from .samples import Tile as Tile
from .samples import dense_size as dense_size
from .samples import differentiable_at_zero as differentiable_at_zero
from .samples import fold_tiles as fold_tiles
from .samples import inputs_only as inputs_only
from .samples import is_invalid as is_invalid
from .samples import keep_for_gradient as keep_for_gradient
from .samples import padded as padded
from .samples import padded_size as padded_size
from .samples import pieces as pieces
from .samples import rows_between as rows_between
from .samples import rows_per_tile as rows_per_tile
from .samples import scan_tiles as scan_tiles
from .samples import skipped_if as skipped_if
from .samples import sum_over_samples as sum_over_samples
from .samples import take as take
from .samples import zero_padded as zero_padded
from .settings import Auto, ConjugateGradient, Exact, LowRank, Nystrom
from .settings import SharedLandmarks as SharedLandmarks
from .settings import Sketch as Sketch
from .settings import fixed_ranks as fixed_ranks
from .settings import freeze as freeze
from .settings import grow as grow
from .settings import is_exact as is_exact
from .settings import kernel_tolerance as kernel_tolerance
from .settings import landmark_room as landmark_room
from .settings import plans as plans
from .settings import solver_in_use as solver_in_use
from .spaces import Basis as Basis
from .spaces import Buffer as Buffer
from .spaces import Solution as Solution
from .spaces import Space as Space
from .spaces import basis_on as basis_on
from .spaces import empty_basis as empty_basis
from .spaces import empty_buffer as empty_buffer
from .spaces import exact_tolerance as exact_tolerance
from .spaces import kernel_errors as kernel_errors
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
