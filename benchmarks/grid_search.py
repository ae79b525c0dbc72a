"""The usual way to forecast with a kernel in scikit-learn, as a baseline."""

import math

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

GRID = {"kernelridge__alpha": np.logspace(-4, 1, 6), "kernelridge__gamma": np.logspace(-3, 0.5, 6)}


def grid_search_rmse(values, lags):
    """The one-step error for the first column on the last quarter of the rows."""
    x = np.hstack([values[lags - k : -k] for k in range(1, lags + 1)])
    y, split = values[lags:, 0], -math.ceil(len(values) / 4)
    pipeline = make_pipeline(StandardScaler(), KernelRidge(kernel="rbf"))
    search = GridSearchCV(pipeline, GRID, cv=TimeSeriesSplit(5), scoring="neg_mean_squared_error")
    center = y[:split].mean()
    predictions = search.fit(x[:split], y[:split] - center).predict(x[split:]) + center
    return float(np.sqrt(np.mean((predictions - y[split:]) ** 2)))
