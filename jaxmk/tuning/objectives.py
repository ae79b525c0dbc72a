"""Scores of a learner, for `mk.tune` or for your own optimiser.

Each takes the learner first, returns one number for which lower is better, and works under `jit`,
`vmap` and `grad`. A learner whose fit fails, by diverging for example, scores inf.
"""

from .closed_forms import leave_block_out, leave_one_out, negative_log_likelihood
from .in_order import forward_chaining, prequential
from .known_truth import bound, expected_risk, simulated_risk

__all__ = [
    "bound",
    "expected_risk",
    "forward_chaining",
    "leave_block_out",
    "leave_one_out",
    "negative_log_likelihood",
    "prequential",
    "simulated_risk",
]
