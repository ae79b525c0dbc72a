"""How large a study may be."""

from collections.abc import Sequence

from .._core import limited_count

MAX_SEEDS = 10**6
MAX_SETTINGS = 10_000  # chains × schemes × learners
MAX_SAMPLE_SIZE = 10**8
MAX_NUM_SIZES = 1000
MAX_RESULTS = 5 * 10**7  # settings × sample sizes × seeds
MAX_CONFIG_BYTES = 10**7
MAX_HOSTS = 10_000


def refuse_many_settings(num_settings: int) -> None:
    """Raise `ValueError` if a grid is past its limit."""
    if num_settings > MAX_SETTINGS:
        raise ValueError(
            f"The grid has {num_settings:,} settings (chains × schemes × learners), past the limit "
            f"of {MAX_SETTINGS:,}. Shorten its lists, or split it into several studies."
        )


def refuse_large_study(num_settings: int, sample_sizes: Sequence[int], seeds: int) -> None:
    """Raise `ValueError` if a study's sizes are past their limits, singly or together."""
    refuse_many_settings(num_settings)
    limited_count(max(sample_sizes), "Each of sample_sizes", MAX_SAMPLE_SIZE)
    limited_count(len(sample_sizes), "The number of sample_sizes", MAX_NUM_SIZES)
    if (num_results := num_settings * len(sample_sizes) * seeds) > MAX_RESULTS:
        raise ValueError(
            f"The study has {num_results:,} results (settings × sample sizes × seeds), past the "
            f"limit of {MAX_RESULTS:,}. Use fewer, or split it into several studies."
        )
