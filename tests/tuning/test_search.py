import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, rosen, rosen_der

from jaxmk.tuning.coordinates import Box
from jaxmk.tuning.optimizers import Trial, lbfgs_search, run_together, spread_starts


def minimize(function, gradient, box, num_starts=1, tolerance=1e-12):
    def evaluate(points):
        return [Trial(point, function(point), gradient(point), {}) for point in points]

    searches = [lbfgs_search(each, 200, tolerance) for each in spread_starts(box, num_starts)]
    return run_together(searches, evaluate)[0]


def cube(start, half_width):
    start = np.array(start, float)
    return Box(start, np.full_like(start, -half_width), np.full_like(start, half_width))


@given(st.integers(0, 2**32 - 1))
def test_it_solves_least_squares_in_a_box(seed):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(5, 3)) * [0.1, 1, 10], 3 * random.normal(size=5)
    (run,) = minimize(
        lambda p: np.sum((matrix @ p - target) ** 2) / 2,
        lambda p: matrix.T @ (matrix @ p - target),
        cube(random.uniform(-1, 1, 3), 1),
    )
    expected = lsq_linear(matrix, target, (-1, 1), method="bvls").cost
    np.testing.assert_allclose(run.best.loss, expected, rtol=1e-8)
    assert np.all(np.diff([trial.loss for trial in run.trials]) < 0)


def test_every_start_follows_a_curved_valley():
    runs = minimize(lambda p: 1 + rosen(p), rosen_der, cube([-1.2, 1, 0], 5), num_starts=4)
    assert len({tuple(run.trials[0].point) for run in runs}) == 4
    np.testing.assert_allclose([run.best.point for run in runs], 1, atol=1e-4)


def test_it_backs_away_from_points_without_a_score():
    def walled(point):
        return 1 + np.sum((point - 0.1) ** 2) if point.max() < 0.15 else np.inf

    (run,) = minimize(walled, lambda p: 2 * (p - 0.1), cube([0, 0, 0], 5))
    np.testing.assert_allclose(run.best.point, 0.1, atol=1e-6)


def test_a_loss_that_only_levels_off_ends_at_the_limit():
    box = cube([0, 0, 0], 20)
    (run,) = minimize(lambda p: 1 + np.exp(p).sum(), np.exp, box, tolerance=1e-4)
    assert run.best.point.tolist() == [-20, -20, -20]
