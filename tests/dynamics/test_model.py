"""On a few distinct states the features span every function, so counting gives exact answers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmk as mk
from tests.dynamics import systems

STATES = np.arange(6.0)
PATH = systems.finite_path(systems.ladder(), 20_000)
COUNTED = systems.counted_matrix([PATH], 6)


def operator(**settings):
    return mk.TransferOperator(mk.kernels.Gaussian(0.5), rank=16, **settings)


def first(x):
    return x[:, 0] < 0.5


def last(x):
    return x[:, 0] > 4.5


@pytest.fixture(scope="module")
def model():
    return operator().fit(PATH)


@pytest.mark.filterwarnings("ignore:.*too short")
@given(st.integers(0, 10**6), st.lists(st.integers(300, 900), min_size=1, max_size=4), st.data())
def test_eigenvalues_are_those_of_the_counts_at_any_lag(seed, lengths, data):
    matrix = 0.6 * np.eye(6) + 0.4 * np.random.default_rng(seed).dirichlet(np.full(6, 3), 6)
    paths = [systems.finite_path(matrix, size, seed + k) for k, size in enumerate(lengths)]
    lag = data.draw(st.integers(1, 3))
    expected = systems.slow_eigenvalues(systems.counted_matrix(paths, 6, lag), 3)
    np.testing.assert_allclose(operator(lag=lag).fit(paths).eigenvalues, expected, atol=1e-6)


def test_eigenfunctions_solve_the_eigenproblem(model):
    values = model.eigenfunctions(STATES)
    np.testing.assert_allclose(COUNTED @ values, values * model.eigenvalues, atol=1e-6)
    np.testing.assert_allclose(model.eigenfunctions(PATH).var(axis=0), 1, atol=1e-3)


def test_intervals_are_the_jackknife_of_the_log_timescales(model):
    blocks = [PATH[start : start + 1001] for start in range(0, 20_000, 1000)]
    matrices = [systems.counted_matrix(blocks[:k] + blocks[k + 1 :], 6) for k in range(20)]
    logs = np.log([systems.timescale(systems.slow_eigenvalues(each, 1)) for each in matrices])
    value, lower, upper = (part[0] for part in model.timescales())
    assert value == pytest.approx(systems.timescale(systems.slow_eigenvalues(COUNTED, 1)[0]))
    margins = np.log([value / lower, upper / value])
    np.testing.assert_allclose(margins, 2.093 * np.sqrt(19) * logs.std(), rtol=0.02)
    assert lower < model.timescales(0.5).lower[0] < value


def test_another_lag_is_a_fit_at_that_lag(model):
    expected = systems.slow_eigenvalues(systems.counted_matrix([PATH], 6, 7), 3)
    np.testing.assert_allclose(model.at_lag(7).timescales().value, 7 * systems.timescale(expected))


def test_metastable_sets_split_at_the_barrier(model):
    shares = model.metastable_sets(STATES, 2)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.min() >= 0
    side = shares[0].argmax()
    assert (shares[:3, side] > 0.9).all()
    assert (shares[3:, side] < 0.1).all()


def test_the_committor_solves_the_counted_chain(model):
    inner = np.linalg.solve(np.eye(4) - COUNTED[1:5, 1:5], COUNTED[1:5, 5])
    np.testing.assert_allclose(model.committor(first, last)(STATES), [0, *inner, 1], atol=1e-6)


def test_the_passage_time_solves_the_counted_chain(model):
    times = np.linalg.solve(np.eye(5) - COUNTED[:5, :5], np.ones(5))
    np.testing.assert_allclose(model.passage_time(last)(STATES), [*times, 0], rtol=1e-5)


def test_an_answer_has_the_jackknife_of_the_counted_chain(model):
    blocks = [PATH[start : start + 1001] for start in range(0, 20_000, 1000)]
    matrices = [systems.counted_matrix(blocks[:k] + blocks[k + 1 :], 6) for k in range(20)]
    others = [np.linalg.solve(np.eye(4) - each[1:5, 1:5], each[1:5, 5]) for each in matrices]
    value, lower, upper = model.committor(first, last).interval(STATES)
    margins = np.r_[0, 2.093 * np.sqrt(19) * np.std(others, axis=0), 0]
    np.testing.assert_allclose([value - lower, upper - value], [margins, margins], rtol=1e-3)


def test_a_longer_lag_counts_visits_between_the_frames_of_a_pair(model):
    at_one, at_ten = (model.at_lag(lag).passage_time(last)(STATES) for lag in (1, 10))
    np.testing.assert_allclose(at_ten, at_one, rtol=0.1)


@pytest.mark.parametrize(("lag", "discount"), [(1, 0.0), (1, 0.99), (3, 0.8)])
def test_the_value_solves_the_counted_chain(model, lag, discount):
    matrix = systems.counted_matrix([PATH], 6, lag)
    expected = np.linalg.solve(np.eye(6) - discount * matrix, STATES**2)
    value = model.at_lag(lag).value(lambda x: x[:, 0] ** 2, discount)
    np.testing.assert_allclose(value(STATES), expected, rtol=1e-5, atol=1e-9)


def test_a_gap_is_the_end_of_a_path():
    gapped = PATH.copy()
    gapped[[5000, 5001, 12_000]] = np.nan
    with pytest.warns(UserWarning, match="3 frame.* missing value"):
        model = operator(lag=4).fit(gapped)
    counted = systems.counted_matrix([PATH[:5000], PATH[5002:12_000], PATH[12_001:]], 6, 4)
    np.testing.assert_allclose(model.eigenvalues, systems.slow_eigenvalues(counted, 3), atol=1e-7)


def test_paths_may_come_from_a_generator_or_a_dictionary(model):
    for paths in (path for path in [PATH]), {"only": PATH}:
        np.testing.assert_array_equal(operator().fit(paths).eigenvalues, model.eigenvalues)


def test_a_list_of_rows_is_not_silently_many_paths():
    with pytest.warns(UserWarning, match="as 2,000 paths of 2 frame"):
        operator().fit(np.c_[PATH[:2000], PATH[1:2001]].tolist())


def test_float32_agrees(model):
    with jax.enable_x64(False):
        single = operator().fit(PATH)
        timescales, times = single.timescales(), single.passage_time(last)(STATES)
    assert timescales.value.dtype == times.dtype == np.float32
    np.testing.assert_allclose(timescales, model.timescales(), rtol=5e-3)
    np.testing.assert_allclose(times, model.passage_time(last)(STATES), rtol=5e-3)


def test_a_saved_model_answers_as_it_did(model, tmp_path):
    mk.save(tmp_path / "model", model)
    loaded = mk.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.timescales(), model.timescales())
    np.testing.assert_array_equal(*(m.committor(first, last)(STATES) for m in (loaded, model)))
    mk.save(tmp_path / "operator", operator(lag=2, periods={0: 6.0}))
    assert mk.load(tmp_path / "operator") == operator(lag=2, periods={0: 6.0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: operator(lag=0), "lag"),
        (lambda m: operator(num_modes=17), "rank must be at least num_modes"),
        (lambda m: operator(periods=[360.0]), "periods must map"),
        (lambda m: operator(periods={0: -1}), "A period"),
        (lambda m: operator(periods={1: 6}).fit(PATH), "names column 1"),
        (lambda m: operator().fit([]), "at least one path"),
        (lambda m: operator().fit(PATH[:10]), "9 pairs"),
        (lambda m: operator().fit(PATH.reshape(4, -1)), "transpose"),
        (lambda m: operator().fit([PATH, np.c_[PATH, PATH]]), "one shape"),
        (lambda m: operator().fit([PATH, np.r_[0, 1, np.inf]]), r"\[1\] is infinite in row 2"),
        (lambda m: mk.TransferOperator().fit(np.ones(100)), "never move"),
        (lambda m: m.timescales(95), "level"),
        (lambda m: m.eigenfunctions(np.zeros((3, 2))), r"shape \(q, 1\)"),
        (lambda m: m.metastable_sets(STATES, 5), "5 sets need 4 modes"),
        (lambda m: m.committor(first, lambda x: x[:, 0] < 2), "overlap"),
        (lambda m: m.committor([0], [5]), "must be a function"),
        (lambda m: m.passage_time(lambda x: x[:, 0] > 9), "No frame"),
        (lambda m: m.passage_time(lambda x: x[:, 0]), "booleans"),
        (lambda m: m.passage_time(lambda x: x[0] > 1), "one value for each state"),
        (lambda m: m.value(first, 1.0), "discount"),
        (lambda m: m.chapman_kolmogorov([]), "empty"),
        (lambda m: m.chapman_kolmogorov([30_000]), "0 pairs"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
