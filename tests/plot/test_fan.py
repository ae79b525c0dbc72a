import io

import numpy as np
import pandas as pd
import pytest

import jaxmk as mk


@pytest.mark.parametrize("steps", [1, 5])
def test_one_panel_for_each_column_shows_its_mean(steps):
    quarters = pd.period_range("2000Q1", periods=80, freq="Q")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), quarters, ["$a^$", "b"])
    forecast = mk.Forecaster(1).fit(frame).forecast(steps)
    figure = mk.plot.fan_chart(forecast, frame)
    figure.savefig(io.BytesIO(), format="svg")
    for axes, name in zip(figure.axes, frame, strict=True):
        assert axes.get_ylabel() == name
        np.testing.assert_array_equal(axes.lines[0].get_ydata(), frame[name][-60:])
        np.testing.assert_array_equal(axes.lines[-1].get_ydata(), forecast.mean[name])
