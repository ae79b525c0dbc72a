"""How far the samples of a sampling scheme are from independent and stationary."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core import default_float
from ..chains import AbstractChain
from ..learners import KernelLearner
from ..theory import require_scheme
from .constants import ERGODIC
from .dependence import MixingProfile, at_lags, is_uniformly_ergodic
from .result import Bound, Hypothesis, assume, check


class Scheme(NamedTuple):
    """A sampling scheme as numbers, so that all schemes share one compilation.

    Blocks skip steps of a trajectory, which only weakens dependence, so they count as one.

    Attributes:
        independent: Whether each sample has a path of its own.
        spacing: The steps between two samples of one path.
        stride: Sample j has the law of the chain after at least j · stride steps.
        num_paths: How many paths the samples come from, unless they are independent.
        pairs: Whether a sample holds the next state too.
    """

    independent: Any
    spacing: Any
    stride: Any
    num_paths: Any
    pairs: bool

    @classmethod
    def named(cls, sampling: str, spacing: int, pairs: bool) -> "Scheme":
        choices = ("trajectory", "diagonal", "skeleton", "capped", "blocks")
        spacing = require_scheme(sampling, spacing, choices)
        stride, num_paths = (1, spacing) if sampling == "capped" else (spacing, 1)
        numbers = np.array([spacing, stride, num_paths], default_float())
        return cls(np.bool_(sampling == "diagonal"), numbers[0], numbers[1], numbers[2], pairs)

    def dependence(self, profile: MixingProfile, num_samples: Array) -> Array:
        """Δ. Under a cap only the samples of one path depend on each other, as in a skeleton."""
        along_a_path = profile.dependence(num_samples, self.pairs, self.spacing)
        return jnp.where(self.independent, 1, along_a_path)

    def mixing(self, chain: AbstractChain) -> Hypothesis:
        """Uniform ergodicity, which independent samples do without."""
        mixes = self.independent | is_uniformly_ergodic(chain)
        return check(f"{ERGODIC}, or the samples are independent", mixes)

    def distance_to_independence(self, profile: MixingProfile, num_samples: Array) -> Array:
        """An upper value of the tv distance to independent samples with the same laws."""
        links = jnp.where(self.independent, 0, jnp.maximum(num_samples - self.num_paths, 0))
        return links * at_lags(profile.dobrushin, self.spacing - int(self.pairs))


def solver_caveats(learner: KernelLearner) -> list[Hypothesis]:
    """The results are about the exact learner."""
    kind = "low-rank solver" if learner.solver._width else "solver"
    return [] if learner.solver._is_exact else [assume(f"the {kind}'s error is negligible")]


def best_of(batch: Bound) -> Bound:
    """The smallest valid member of a batch of bounds, or if none is valid, the smallest."""
    scores = jnp.where(batch.valid.any(), batch.value, batch.formula_value)
    best = jnp.argmin(scores)
    return jax.tree.map(lambda leaf: leaf[best], batch)
