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


def test_a_table_gets_a_panel_for_each_of_its_first_series():
    names = np.repeat([f"${k}^$" for k in range(14)], 12)
    table = pd.DataFrame({"id": names, "y": np.sqrt(np.arange(168))})
    forecasts = mk.Forecaster().forecast_many(table, 2, by="id")
    figure = mk.plot.fan_chart(forecasts, table)
    figure.savefig(io.BytesIO(), format="svg")
    assert [axes.get_title("left") for axes in figure.axes] == names[:144:12].tolist()
    np.testing.assert_array_equal(figure.axes[1].lines[1].get_ydata(), forecasts["mean"][2:4])
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_xdata(), np.arange(1, 13))
