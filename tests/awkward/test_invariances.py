"""Where the mathematics says so, a result follows a change that should not matter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxmk as mk

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (200, 2))
MEANS = np.c_[np.sin(2 * X[:, 0]), X[:, 0] * X[:, 1]]
Y = MEANS + 0.2 * RANDOM.normal(size=X.shape)
KEY = jax.random.key(0)


class Change(NamedTuple):
    """Each column v becomes unit · v + shift. Then they are put in `order` and in a `form`."""

    unit: float = 1.0
    shift: float = 0.0
    order: tuple[int, int] = (0, 1)
    form: Callable = np.asarray
    context: Callable[[], AbstractContextManager] = nullcontext
    tolerance: float = 1e-6

    def __call__(self, values):
        return self.form((self.unit * values + self.shift)[:, self.order])

    def undone(self, values, power=1, is_level=True):
        """A result in the first units, where it has those of the data to this power."""
        shifted = np.asarray(values, float)[..., self.order] - is_level * self.shift
        return shifted / self.unit**power

    @property
    def kernel(self):
        return mk.kernels.Gaussian(self.unit * np.array([1.0, 1.5])[list(self.order)])


CHANGES = {
    "shift": Change(shift=290.0),
    "small units": Change(unit=1e-9),
    "large units": Change(unit=1e9),
    "order of columns": Change(order=(1, 0)),
    "lists": Change(form=np.ndarray.tolist),
    "float32": Change(context=lambda: jax.enable_x64(False), tolerance=5e-3),
}


def predictions(kind):
    def result(change):
        model = kind(change.kernel, center=True).fit(change(X), change(Y))
        return change.undone(model.predict(change(X)))

    return result


def band(change):
    x, y = change(X), change(Y)
    model = mk.KernelRidge(change.kernel, center=True).fit(x, y)
    limits = mk.inference.band(model, x, y, change(X[:9] / 2), key=KEY, simultaneous=False)
    return change.undone([limits.lower, limits.upper])


def compare(change):
    result = mk.inference.compare(change(Y), change(MEANS), change(0 * MEANS))
    return change.undone([result.lower[-1], result.upper[-1]], power=2, is_level=False)


def adaptive_intervals(change):
    errors = np.subtract(change(Y), change(MEANS))
    result = mk.inference.adaptive_intervals(errors, 0.3 * change.unit)
    return change.undone(result.half_widths, is_level=False)


def kalman_filter(change):
    variance = change.unit**2
    result = mk.forecasting.kalman_filter(
        mk.forecasting.LinearTransition(0.8 * np.eye(2), variance, 0.2 * change.shift),
        change(Y),
        observation_covariance=0.5 * variance,
        initial_mean=change.shift,
        initial_covariance=variance,
    )
    return change.undone(result.mean)


RESULTS = {
    kind.__name__: predictions(kind) for kind in (mk.KernelRidge, mk.KernelRLS, mk.KernelSGD)
}
RESULTS |= {each.__name__: each for each in (band, compare, adaptive_intervals, kalman_filter)}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_follows_each_change(name):
    expected = RESULTS[name](Change())
    assert np.isfinite(expected).all()
    for label, change in CHANGES.items():
        with change.context():
            found = RESULTS[name](change)
        np.testing.assert_allclose(found, expected, atol=change.tolerance, err_msg=label)
