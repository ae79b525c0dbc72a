import numpy as np
import pytest
from scipy.signal import lfilter

from jaxmk.identification import shooting
from jaxmk.identification.expansion import Pursuit
from jaxmk.identification.shooting import Fit, Model, Segments


def random_pursuit(random, inputs, outputs):
    shapes = (inputs + 1, outputs), (3, outputs), (inputs + 1, 3)
    return Pursuit(*(0.3 * random.normal(size=shape) for shape in shapes))


@pytest.mark.parametrize("has_feedthrough", [False, True])
def test_sensitivities_are_the_differences_of_runs(has_feedthrough):
    random = np.random.default_rng(0)
    model = Model(random_pursuit(random, 3, 2), random_pursuit(random, 2 + has_feedthrough, 2))
    segments = Segments(random.normal(size=(9, 4, 1)), np.zeros((9, 4, 2)))
    starts = random.normal(size=(4, 2))
    jacobian = shooting._sensitivities(model, shooting.run(model, segments, starts))
    step = 1e-6 * random.normal(size=jacobian.shape[3])
    ahead, behind = (
        shooting.run(shooting._moved(model, each[:-2]), segments, starts + each[-2:]).errors
        for each in (step, -step)
    )
    np.testing.assert_allclose((jacobian @ step).swapaxes(0, 1), (behind - ahead) / 2, atol=1e-13)


def test_the_fit_to_runs_finds_the_pole_that_a_noisy_sensor_hides_from_least_squares():
    u, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = lfilter([0.4], [1, -0.9], u) + 0.5 * noise
    biased = np.linalg.lstsq(np.c_[y[:-1], u[1:], np.ones(1999)], y[1:, None])[0]
    first = Fit(Model(Pursuit.affine(biased), Pursuit.affine(np.array([[1.0], [0.0]]))))
    segments = Segments(*(part.reshape(10, 200, 1).swapaxes(0, 1) for part in (u, y)))
    fit, _ = shooting.minimize(first, segments, np.zeros((10, 1)), 30)
    assert biased[0, 0] < 0.75
    assert fit.model.transition.linear[0, 0] == pytest.approx(0.9, abs=0.01)
