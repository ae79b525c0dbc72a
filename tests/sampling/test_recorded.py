import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from jaxmk import sampling


def listed(samples):
    return [part.tolist() for part in samples]


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.integers(8, 20))
def test_transitions_match_a_loop(lags, horizon, width, length):
    path = np.random.default_rng(length).random((length, width))
    times = range(lags - 1, length - horizon)
    x, y = sampling.transitions(path, lags, horizon)
    np.testing.assert_array_equal(x, [np.concatenate(path[t::-1][:lags]) for t in times])
    np.testing.assert_array_equal(y, [path[t + horizon] for t in times])


def test_lags_of_a_vector_state_are_newest_first():
    assert listed(sampling.transitions([[1, 2], [3, 4], [5, 6]], 2)) == [[[3, 4, 1, 2]], [[5, 6]]]


def test_no_pair_spans_two_paths():
    assert listed(sampling.pooled_transitions([[0, 0, 0], [9, 9]])) == [[0, 0, 9], [0, 0, 9]]
    assert listed(sampling.pooled_transitions(np.array([[1, 2], [7, 8]]))) == [[1, 7], [2, 8]]


def test_a_horizon_as_long_as_a_path():
    paths = [[1, 2, 3, 4], [7, 8]]
    assert listed(sampling.pooled_transitions(paths, horizon=2)) == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="No pairs remain"):
        sampling.pooled_transitions(paths, horizon=4)


def test_pairs_with_missing_values_are_dropped_and_counted():
    with pytest.warns(UserWarning, match="Dropped 2 of 4") as caught:
        assert listed(sampling.transitions([0, 1, np.nan, 1, 0])) == [[0, 1], [1, 0]]
    assert caught[0].filename == __file__


def test_recorded_schemes_work_under_a_trace():
    paths = jnp.arange(12.0).reshape(2, 6)
    for scheme in (sampling.pooled_transitions, sampling.capped_from_paths):
        assert listed(jax.jit(scheme)(paths)) == listed(scheme(paths))
    slope = jax.grad(lambda path: sampling.transitions(path, 2)[0].sum())(paths[0])
    assert slope.tolist() == [1, 2, 2, 2, 1, 0]


def test_each_scheme_picks_its_times():
    paths = 100 * np.arange(3)[:, None] + np.arange(8)
    for samples, x in [
        (sampling.diagonal_from_paths(paths), [0, 101, 202]),
        (sampling.capped_from_paths(paths), [0, 101, 202, 3, 104, 205, 6]),
        (sampling.capped_from_paths([paths[0], paths[1, :4]]), [0, 101, 2]),
        (sampling.skeleton_from_path(paths[0], 3, offset=1), [1, 4]),
        (sampling.blocks_from_path(paths[0], 2, gap=1), [0, 1, 3, 4, 6]),
    ]:
        assert listed(samples) == [x, [value + 1 for value in x]]


def test_automatic_spacing_removes_most_of_the_correlation():
    path = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(100_000))
    x, _ = sampling.skeleton_from_path(path)
    assert len(x) > 2500
    assert abs(np.corrcoef(x[:-1], x[1:])[0, 1]) < 0.1
    assert len(sampling.blocks_from_path(path)[0]) == pytest.approx(50_000, abs=40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sampling.transitions([]), "No pairs remain"),
        (lambda: sampling.transitions([1, np.nan, 2]), "each of the 2 has a missing"),
        (lambda: sampling.transitions([1, np.inf, 2]), "infinite in row 1"),
        (lambda: sampling.transitions([1, 2], lags=0), "lags"),
        (lambda: sampling.transitions(np.zeros((2, 3, 1))), "pooled_transitions"),
        (lambda: sampling.pooled_transitions([1, 2, 3]), "must be one path"),
        (lambda: sampling.pooled_transitions([]), "at least one path"),
        (lambda: sampling.pooled_transitions([[1, 2], [[1, 2], [3, 4]]]), "one shape"),
        (lambda: sampling.diagonal_from_paths([[1, 2], [3, 4]]), "3 states of path 1"),
        (lambda: sampling.skeleton_from_path([1, 2, 3], 2, offset=2), "below the stride"),
        (lambda: jax.jit(sampling.skeleton_from_path)(jnp.ones(9)), "concrete path"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_paths_may_come_by_name():
    x, y = sampling.pooled_transitions({(1, 2): [0, 5, 6], (3, 4): [9, 8]})
    assert (x.tolist(), y.tolist()) == ([0, 5, 9], [5, 6, 8])


def test_a_path_with_more_coordinates_than_steps_may_be_several():
    with pytest.warns(UserWarning, match=r"coordinates \(50\) than steps \(4\).*pooled_trans"):
        x, _ = sampling.transitions(np.ones((4, 50)))
    assert x.shape == (3, 50)
    assert sampling.pooled_transitions([np.ones((4, 50))])[0].shape == (3, 50)


def test_the_reader_of_paths_takes_tables_with_any_kind_of_missing_value():
    table = pd.DataFrame({"on": [True, False], "n": pd.array([None, 2], "Int64")})
    first, second = sampling.read_paths({"a": table, "b": np.ones((3, 2))}, "outputs")
    np.testing.assert_array_equal(first, [[1, np.nan], [0, 2]])
    assert second.shape == (3, 2)
    with pytest.raises(ValueError, match=r"Column 'day' of outputs\[1\] holds"):
        sampling.read_paths([table, table.assign(day=pd.Timestamp("2024"))], "outputs")
