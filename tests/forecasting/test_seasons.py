import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from jaxmk.forecasting.series.history import as_history
from jaxmk.forecasting.series.seasons import find_seasons


def seasonal(size, *periods, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    shapes = (np.resize(random.normal(size=period), size) for period in periods)
    return (
        50 + sum(shapes) + noise * random.normal(size=size) + random.normal(size=size).cumsum() / 20
    )


def found(series):
    return find_seasons(as_history(series, None, None)[0], "auto")


@pytest.mark.parametrize(
    ("freq", "size", "periods"),
    [
        ("MS", 40, (12,)),
        ("QS", 20, (4,)),
        ("D", 120, (7,)),
        ("B", 120, (5,)),
        ("h", 24 * 30, (24,)),
        ("h", 24 * 60, (24, 168)),
        ("30min", 48 * 42, (48, 336)),
        ("W", 260, (52,)),
    ],
)
def test_the_calendar_suggests_seasons_and_the_data_confirm_them(freq, size, periods):
    index = pd.date_range("2010-01-04", periods=size, freq=freq)
    assert found(pd.Series(seasonal(size, *periods), index)) == periods


@pytest.mark.parametrize("periods", [(4,), (7,), (12,), (17,), (24, 168)])
def test_seasons_are_found_without_dates(periods):
    assert found(seasonal(10 * periods[-1], *periods)) == periods


def test_noise_walks_and_cycles_of_varying_length_have_no_season():
    shocks = np.random.default_rng(0).normal(size=(40, 200))
    assert sum(bool(found(path)) for path in [*shocks, *shocks.cumsum(axis=1)]) <= 1
    assert found(mk.tables.sunspots().to_numpy()) == ()


@pytest.mark.parametrize("season", [0, 1.5, -12, "weekly", (2, 3, 4, 5, 6), 10**7])
def test_a_season_that_is_no_period_is_refused(season):
    with pytest.raises(ValueError, match="season"):
        mk.Forecaster(season=season)
