"""Counts that have an upper limit."""

from .arrays import default_float
from .memory import require_memory
from .parameters import count

MAX_SAMPLES = 10**9


def limited_count(value: object, name: str, limit: int, *, at_least: int = 1) -> int:
    """A whole number that fixes a shape, and is refused past its limit."""
    number = count(value, name, at_least=at_least)
    if number > limit:
        raise ValueError(f"{name} must be at most {limit:,}, but is {number:,}, past that limit.")
    return number


def sample_count(value: object, width: int = 1) -> int:
    """A `num_samples` within its limit, for which `width` numbers each fit in memory."""
    size = limited_count(value, "num_samples", MAX_SAMPLES)
    require_memory(
        default_float().itemsize * size * width, f"Drawing {size:,} samples", "Draw fewer."
    )
    return size
