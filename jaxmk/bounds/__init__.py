"""Guarantees, each with its hypotheses. Start with `applicable`."""

from .band import Certificate as Certificate
from .band import band_risk, confidence_band
from .band import exactness_hypotheses as exactness_hypotheses
from .band import fit_hypotheses as fit_hypotheses
from .band import negligible_kernel_error as negligible_kernel_error
from .band import require_ridge_model as require_ridge_model
from .dependence import dependence_factor, geometric_dependence
from .facts import dimension as dimension
from .inverses import radius, samples_needed
from .means import (
    bernstein_tail,
    compare_mean_deviations,
    doeblin_tail,
    hoeffding_tail,
    mean_deviation,
    pseudo_spectral_tail,
    spectral_tail,
)
from .result import Bound, Hypothesis
from .result import Guarantee as Guarantee
from .result import all_hold as all_hold
from .result import assume as assume
from .result import check as check
from .ridge import (
    finite_covering_constant,
    independent_ridge_risk,
    interval_covering_constant,
    large_sample_ridge_risk,
    power_root_bound,
    ridge_rate,
    ridge_risk,
    uniform_deviation_tail,
)
from .schedules import (
    delayed_sgd,
    fixed_regularization_sgd,
    independent_online_error,
    printed_online_error,
    rate_exponent,
    rate_optimal_sgd,
)
from .schedules import has_power_laws as has_power_laws
from .selection import applicable
from .sgd import (
    approximation_error,
    drift_error,
    online_error,
    regularization_shift,
    target_increment,
    trajectory_sgd_risk,
)

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "Bound",
    "Hypothesis",
    "applicable",
    "approximation_error",
    "band_risk",
    "bernstein_tail",
    "compare_mean_deviations",
    "confidence_band",
    "delayed_sgd",
    "dependence_factor",
    "doeblin_tail",
    "drift_error",
    "finite_covering_constant",
    "fixed_regularization_sgd",
    "geometric_dependence",
    "hoeffding_tail",
    "independent_online_error",
    "independent_ridge_risk",
    "interval_covering_constant",
    "large_sample_ridge_risk",
    "mean_deviation",
    "online_error",
    "power_root_bound",
    "printed_online_error",
    "pseudo_spectral_tail",
    "radius",
    "rate_exponent",
    "rate_optimal_sgd",
    "regularization_shift",
    "ridge_rate",
    "ridge_risk",
    "samples_needed",
    "spectral_tail",
    "target_increment",
    "trajectory_sgd_risk",
    "uniform_deviation_tail",
]
