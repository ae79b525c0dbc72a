"""A real series to try things on."""

from importlib.resources import files

import pandas as pd


def sunspots() -> pd.Series:
    """The yearly sunspot numbers of 1700 to 2008, indexed by year.

    They come from NOAA's National Geophysical Data Center by way of statsmodels, and are in the
    public domain.

    Example:
        >>> float(mk.tables.sunspots()[1957])
        190.2
    """
    with files(__package__).joinpath("sunspots.csv").open("rb") as file:
        return pd.read_csv(file, index_col="YEAR", comment="#")["SUNACTIVITY"]
