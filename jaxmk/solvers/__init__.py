"""How a learner does its linear algebra, and the kernel expansions that result."""

from .choices import Auto, ConjugateGradient, Exact, LowRank, Solver
from .expansion import Expansion

__all__ = ["Auto", "ConjugateGradient", "Exact", "Expansion", "LowRank", "Solver"]
