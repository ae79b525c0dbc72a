import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import jaxmk as mk
from jaxmk.forecasting.series import autoregression, regression
from jaxmk.forecasting.series.backtest import held_out_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves the training range")
SUNSPOTS = mk.tables.sunspots()


@pytest.fixture(scope="module")
def sunspots():
    return mk.Forecaster(9).backtest(SUNSPOTS)


@pytest.mark.parametrize(
    ("share", "rows", "held"), [(0.07, 100, 7), (0.25, 309, 78), (1 / 3, 9, 3)]
)
def test_holdout_rounds_up_the_decimal_that_was_written(share, rows, held):
    assert held_out_rows(share, rows) == held


def test_rivals_equal_scikit_learn_and_the_model_beats_them(sunspots):
    values = SUNSPOTS.to_numpy()
    x, y = mk.sampling.transitions(values, lags=9)
    linear = LinearRegression().fit(x[:-78], y[:-78]).predict(x[-78:])
    for name, guess in {
        "linear": linear,
        "persistence": x[-78:, 0],
        "model": sunspots.mean,
    }.items():
        assert sunspots.rmse[name] == pytest.approx(np.sqrt(np.mean((guess - y[-78:]) ** 2)))
    assert sunspots.rmse["model"] < sunspots.rmse["linear"]
    assert (sunspots.n_train, sunspots.n_test, sunspots.index[0]) == (231, 78, 1931)


def test_nothing_leaks_from_later_rows():
    changed = SUNSPOTS.copy()
    changed.loc[1960:] *= 7
    own, other = (mk.Forecaster().backtest(s).to_frame() for s in (SUNSPOTS, changed))
    own, other = (table.drop(columns="actual").loc[:1960] for table in (own, other))
    np.testing.assert_allclose(own, other, rtol=1e-9)


@pytest.mark.parametrize("lags", [None, 3])
def test_paths_on_the_same_dates_are_cut_at_one_date(lags):
    days = pd.date_range("2024-01-01", periods=100)
    paths = [pd.Series(row, days) for row in np.random.default_rng(0).normal(size=(2, 100))]
    own = mk.Forecaster(lags).backtest(paths)
    assert own.index.equals(days[75:].append(days[75:]))
    # What the first path does in the test period must not reach the model of the second.
    other = mk.Forecaster(lags).backtest([paths[0].mask(days >= days[75], 2.0), paths[1]])
    np.testing.assert_allclose(other.mean[25:], own.mean[25:], rtol=1e-9)


def test_first_held_out_row_is_the_forecast_of_the_training_fit(sunspots):
    forecast = sunspots.fitted.forecast().to_frame().iloc[0]
    np.testing.assert_allclose(forecast, sunspots.to_frame().iloc[0, 1:], atol=1)


@pytest.mark.parametrize("horizon", [1, 10])
def test_intervals_follow_the_local_spread(horizon):
    path = [0.0]
    for shock in np.random.default_rng(0).normal(size=3000):
        path.append(0.9 * path[-1] + (1.2 + np.tanh(path[-1] / 2)) * shock)
    result = mk.Forecaster(1).backtest(path, holdout=0.6, horizon=horizon)
    inside = (result.lower <= result.actual) & (result.actual <= result.upper)
    assert result.coverage == inside.mean()
    thirds = np.array_split(np.argsort(result.mean), 3)
    np.testing.assert_allclose([inside[third].mean() for third in thirds], 0.9, atol=0.05)
    low, _, high = (np.mean((result.upper - result.lower)[third]) for third in thirds)
    assert high > (3 if horizon == 1 else 1.5) * low


def test_intervals_of_rare_counts_reach_down_to_zero():
    random = np.random.default_rng(0)
    counts = np.where(random.random(200) < 0.1, random.poisson(5, 200), 0)
    assert mk.Forecaster(1).backtest(counts).coverage > 0.85


def test_rows_after_a_break_are_not_scored():
    path = np.random.default_rng(0).normal(size=100)
    path[90] = np.nan
    with pytest.warns(UserWarning, match="1 missing"):
        result = mk.Forecaster(2).backtest(path)
    assert sorted(set(range(75, 100)) - set(result.index)) == [90, 91, 92]


def test_rolling_origins_and_the_final_fit_equal_the_ridge_learner():
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 2))
    y = np.sin(2 * x) + 0.1 * random.normal(size=(50, 2))
    lengthscales, penalty = np.array([[0.7, 1.5]]), autoregression.PENALTIES[4]

    def by_learner(known, queries):
        linear = LinearRegression().fit(x[:known], y[:known])
        kernel = mk.kernels.Gaussian(lengthscales[0])
        ridge = mk.KernelRidge(kernel, penalty / known, solver=mk.solvers.Exact())
        model = ridge.fit(x[:known], y[:known] - linear.predict(x[:known]))
        return linear.predict(queries) + model.predict(queries)

    errors = autoregression._rolling_errors(x, y, lengthscales, np.array([penalty])).kernels[0, 0]
    expected = np.vstack([by_learner(k, x[k : k + 5]) for k in range(20, 50, 5)])
    np.testing.assert_allclose(y[20:] - errors, expected, atol=1e-9)
    weights = np.zeros((1, len(autoregression.PENALTIES), 2))
    weights[0, 4] = 1
    fit = autoregression.fit_predictor(
        x, y, autoregression.Recipe(lengthscales, weights, autoregression.PENALTIES)
    )
    np.testing.assert_allclose(fit(x), by_learner(50, x), atol=2e-3)


def test_tuning_sample_does_not_lock_on_to_a_period():
    rows = regression.thinned(np.arange(24 * 1200), 1200)
    assert (np.diff(rows) > 0).all()
    assert len(set(rows % 24)) == 24


def test_verdicts_are_those_of_compare_and_intervals_adapt():
    random = np.random.default_rng(0)
    # Heavy tails set in after the split, which no estimate of the local spread foresees.
    values = np.append(random.uniform(-1, 1, 500), random.standard_t(3, 500))
    result = mk.Forecaster(1).backtest(values, holdout=0.5)
    assert mk.inference.compare(values[500:], result.mean, values[499:-1]).lower[-1] > 0
    assert result.verdict == {"linear": "undecided", "persistence": "better"}
    assert result.coverage == pytest.approx(0.9, abs=0.02)
