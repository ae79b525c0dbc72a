"""Numbers such as -99.99, which publishers write where they have no value."""

import re

import numpy as np
import pandas as pd

# Runs of nines, the ends of 16-bit integers, and the fill values of climate data.
_CODE = re.compile(r"-?9{2,}(\.9+)?|-9\.99+|-(7{3,}|8{3,})|-3276[78]|32767|-?(1|9\.9\d*)e\+[23]\d")
_MOST_CODES = 3  # at each end


def refuse_sentinels(values: pd.Series) -> None:
    """Raise an error if a usual code for no value lies apart from a column's other values.

    `values` are indexed by line.
    """
    distinct, counts = np.unique(values.dropna(), return_counts=True)
    for end in (slice(None), slice(None, None, -1)):
        ordered, times = distinct[end], counts[end]
        for k, code in enumerate(ordered[: min(_MOST_CODES, len(ordered) - 2)]):
            if not _is_code(code):
                break
            rest = ordered[k + 1 :]
            others = rest[:-1] if _is_code(rest[-1]) and len(rest) > 2 else rest
            if _stands_apart(code, times[k], others):
                raise ValueError(
                    f"Column {values.name!r} is {code:.12g} at line {(values == code).idxmax()} "
                    f"({times[k]} of {len(values)} rows), far from its other values. Give "
                    f"--missing={code:.12g} if it marks no value, or --missing none if it is data."
                )


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.12g}") is not None


def _stands_apart(code: float, times: int, others: np.ndarray) -> bool:
    gap, spread = np.abs(others - code).min(), np.ptp(others)
    if code < 0:
        return bool(gap > spread or (others.min() >= 0 and (code <= -99 or times > 1)))
    # A large positive value may well be a spike, so it takes more to doubt it.
    if code < 100:
        return bool(times > 1 and gap > spread)
    return bool(gap > (1 if times > 1 else 5) * spread)
