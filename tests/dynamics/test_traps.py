"""Paths on which an obvious estimator goes wrong, each with the default settings."""

import jax
import numpy as np
import pytest
from scipy.stats import special_ortho_group

import jaxmk as mk
from tests.dynamics import systems

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENGTH = 30_000
LADDER = systems.ladder()
STEPS = systems.finite_path(LADDER, LENGTH)
PATH = systems.blurred(STEPS)


def fit(paths, num_modes=1, **settings):
    return mk.TransferOperator(num_modes=num_modes, **settings).fit(paths)


def slowest(paths, **settings):
    return fit(paths, **settings).timescales().value[0]


def of_matrix(matrix):
    return systems.timescale(systems.slow_eigenvalues(matrix, 1)[0])


def counted(paths, size=6):
    return of_matrix(systems.counted_matrix(paths, size))


def symmetrised(paths, size=6):
    return counted([*paths, *(path[::-1] for path in paths)], size)


@pytest.mark.parametrize("x64", [True, False])
def test_no_ridge_shortens_a_long_timescale(x64):
    steps = systems.finite_path(systems.ladder(barrier=0.002), 100_000)
    with jax.enable_x64(x64):
        assert slowest(systems.blurred(steps)) == pytest.approx(counted([steps]), rel=0.03)


@pytest.mark.parametrize(
    ("start", "level"), [(0, 8.0), (10_000, 1e6), (14_985, 8.0), (LENGTH - 30, 8.0)]
)
def test_a_glitch_is_left_out_with_a_warning(start, level):
    path = PATH.copy()
    path[start : start + 30] = level
    with pytest.warns(UserWarning, match="^30 frames, .* are left out"):
        values = fit(path, 2).eigenvalues
    expected = systems.slow_eigenvalues(systems.counted_matrix([STEPS], 6), 2)
    np.testing.assert_allclose(systems.timescale(values), systems.timescale(expected), rtol=0.03)


def test_a_cycle_is_not_symmetrised():
    matrix = 0.7 * np.eye(6) + 0.3 * np.roll(np.eye(6), 1, axis=1)
    steps = systems.finite_path(matrix, LENGTH)
    model = fit(systems.blurred(steps), 2)
    expected = systems.slow_eigenvalues(systems.counted_matrix([steps], 6), 2)
    assert symmetrised([steps]) < 0.9 * counted([steps])
    np.testing.assert_allclose(model.eigenvalues, expected, atol=1e-3)
    np.testing.assert_allclose(model.timescales().value, counted([steps]), rtol=0.02)


def test_paths_may_start_out_of_equilibrium():
    steps = [systems.finite_path(LADDER, 30, seed, start=2) for seed in range(1000)]
    assert symmetrised(steps) < 0.7 * counted(steps)
    assert slowest(list(systems.blurred(steps))) == pytest.approx(counted(steps), rel=0.03)


def test_short_paths_are_not_joined():
    steps = np.random.default_rng(0).permutation(STEPS.reshape(-1, 10))
    assert counted([steps.ravel()]) < 0.3 * counted(steps)
    assert slowest(list(systems.blurred(steps))) == pytest.approx(counted(steps), rel=0.03)


@pytest.mark.parametrize("factors", [[0.0, 0.3, 0.6], [0.95, 0.93, 0.9]])
def test_other_coordinates_do_not_blur_the_slow_one(factors):
    # In this order of the states, the slowest mode is far from linear.
    slow = systems.blurred(np.array([0, 5, 2, 3, 1, 4])[STEPS.astype(int)])
    noise = [systems.autoregression(factor, LENGTH, k) for k, factor in enumerate(factors)]
    assert slowest(np.column_stack([*noise, slow])) == pytest.approx(counted([STEPS]), rel=0.05)


def test_a_slow_direction_need_not_be_a_column():
    noise = [systems.autoregression(0.1 * k, LENGTH, k) for k in range(5)]
    path = np.column_stack([PATH, *noise]) @ special_ortho_group.rvs(6, random_state=0)
    assert slowest(path) == pytest.approx(counted([STEPS]), rel=0.05)


def test_the_committor_is_a_probability_everywhere():
    committor = fit(PATH).committor(lambda x: x[:, 0] < 0.5, lambda x: x[:, 0] > 4.5)
    values = committor(np.linspace(-3, 8, 500))
    assert (values.min(), values.max()) == (0, 1)
    matrix = systems.counted_matrix([STEPS], 6)
    inner = np.linalg.solve(np.eye(4) - matrix[1:5, 1:5], matrix[1:5, 5])
    np.testing.assert_allclose(committor(np.arange(1.0, 5)), inner, atol=0.02)


def test_chapman_kolmogorov_finds_a_hidden_coordinate():
    slow, fast = systems.autoregression(0.98, LENGTH), systems.autoregression(0.5, LENGTH, 1)
    assert fit(np.c_[slow + fast, fast]).chapman_kolmogorov().agrees
    test = fit(slow + fast, lag=1).chapman_kolmogorov([2, 4])
    assert not test.agrees
    np.testing.assert_allclose(test.predicted[:, 0], 0.74**test.lags, atol=0.05)
    np.testing.assert_allclose(test.observed[:, 0], (0.98**test.lags + 0.5**test.lags) / 2, 0.1)


def test_many_paths_of_two_frames_give_no_false_mode():
    for seed in range(6):
        starts = np.random.default_rng([seed, 1]).normal(0, 0.19**-0.5, (1000, 1))
        model = fit(systems.linear_paths([[0.9]], starts, 2, seed), 3)
        assert model.eigenvalues[0] == pytest.approx(0.9, abs=0.05)


def test_a_short_path_that_hardly_moves_fits_float32():
    paths = [*PATH.reshape(-1, 10), np.array([3.1, 3.1 + 1e-6])]
    with jax.enable_x64(False):
        assert slowest(paths) == pytest.approx(counted(STEPS.reshape(-1, 10)), rel=0.03)


def test_a_set_on_a_fast_direction_is_resolved():
    turn = special_ortho_group.rvs(4, random_state=1)
    slow = [
        systems.autoregression(factor, LENGTH, k) for k, factor in enumerate([0.99, 0.98, 0.97])
    ]
    model = fit(np.column_stack([*slow, systems.autoregression(0.7, LENGTH, 3)]) @ turn, 3)
    x = np.linspace(-1, 1, 3)
    times = model.passage_time(lambda s: s @ turn[3] > 1.2).interval(x[:, None] * turn[3], 0.99)
    exact = systems.passage_times(0.7, 1.2, x)
    np.testing.assert_allclose(times.value, exact, rtol=0.06)
    assert ((times.lower < exact) & (exact < times.upper) & (times.upper < 1.2 * exact)).all()
    value = model.value(lambda s: np.cos(2 * s @ turn[3]), 0.8)(x[:, None] * turn[3])
    decays = 0.7 ** np.arange(100)[:, None]
    terms = np.cos(2 * decays * x) * np.exp(2 * decays**2 - 2)
    np.testing.assert_allclose(value, 0.8 ** np.arange(100) @ terms, atol=0.06)


def test_states_outside_the_frames_get_no_answer():
    angles = np.cumsum(np.random.default_rng(0).normal(0, 0.3, LENGTH))
    ring = np.c_[np.cos(angles), np.sin(angles)]
    time = fit(ring, 2).passage_time(lambda x: x[:, 0] > 0.9)
    assert np.isfinite(time(ring)).all()
    with pytest.warns(UserWarning, match="2 state.* outside the frames"):
        found = time([[0, 0], [-2, 0], [5, 0]])
    np.testing.assert_array_equal(found, [np.nan, np.nan, 0])


def test_a_region_that_never_reaches_the_target_is_refused():
    with pytest.warns(UserWarning, match="never connect two regions"):
        model = fit([PATH[:15_000], PATH[15_000:] + 10])
    with pytest.raises(ValueError, match="never reach target"):
        model.passage_time(lambda x: x[:, 0] < 0.5)


def test_an_angle_has_no_seam():
    walk = np.cumsum(np.random.default_rng(0).normal(0, 0.3, LENGTH))
    model = fit(np.degrees(walk) % 360, 2, periods={0: 360.0})
    np.testing.assert_allclose(model.timescales().value, 2 / 0.3**2, rtol=0.1)
    np.testing.assert_allclose(*model.eigenfunctions([-10.0, 350.0]), atol=1e-9)


def test_units_and_constant_columns_do_not_matter():
    other = systems.autoregression(0.5, LENGTH)
    scaled = np.c_[1e7 + 1e-3 * PATH, np.full(LENGTH, 3.0), 1e9 * other]
    assert slowest(scaled) == pytest.approx(slowest(np.c_[PATH, other]), rel=1e-3)
    assert slowest(1e-170 * PATH) == pytest.approx(slowest(1e200 * PATH), rel=1e-3)


def test_paths_that_never_connect_are_named():
    with pytest.warns(UserWarning, match="never connect two regions"):
        timescales = fit([PATH[:15_000], PATH[15_000:] + 10]).timescales()
    assert timescales.upper[0] == np.inf


def test_paths_that_are_too_short_are_named():
    with pytest.warns(UserWarning, match="too short for the slowest timescale"):
        timescales = fit(systems.autoregression(0.99999, 3000), 3).timescales()
    assert np.isinf(timescales.upper).all()


def test_independent_draws_may_have_no_timescale():
    assert not fit(systems.autoregression(0, LENGTH), 3).timescales().lower.any()


def test_modes_that_do_not_exist_are_named():
    with pytest.warns(UserWarning, match="only 1 mode"):
        model = fit((STEPS > 2).astype(int), 3)
    np.testing.assert_allclose(model.timescales().value, [counted([STEPS > 2], 2), 0, 0], 1e-5)


@pytest.mark.parametrize("x64", [True, False])
def test_an_autoregression_has_its_closed_forms(x64):
    x = np.linspace(-1.5, 1.5, 7)
    with jax.enable_x64(x64):
        model = fit(systems.autoregression(0.8, 100_000), 2)
        modes, value = model.eigenfunctions(x), model.value(lambda s: s[:, 0] ** 2, 0.9)(x)
        _, lower, upper = model.timescales(0.99)
    exact = systems.timescale(np.array([0.8, 0.64]))
    assert ((lower < exact) & (exact < upper) & (upper < 1.2 * lower)).all()
    np.testing.assert_allclose(np.abs(modes), np.abs([x, (x**2 - 1) / 2**0.5]).T, atol=0.06)
    np.testing.assert_allclose(value, 10 + (x**2 - 1) / (1 - 0.9 * 0.64), rtol=0.02)
