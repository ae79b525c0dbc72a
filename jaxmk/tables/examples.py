"""A real series to try things on."""

from pathlib import Path

import pandas as pd

SUNSPOTS = Path(__file__).with_name("sunspots.csv")


def sunspots() -> pd.Series:
    """The yearly sunspot numbers of 1700 to 2008, indexed by year.

    They come from NOAA's National Geophysical Data Center by way of statsmodels, and are in the
    public domain.

    Examples:
        >>> float(mk.tables.sunspots()[1957])
        190.2
    """
    return pd.read_csv(SUNSPOTS, index_col="YEAR", comment="#")["SUNACTIVITY"]
