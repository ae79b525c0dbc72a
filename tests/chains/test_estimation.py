import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import jaxmk as mk
from jaxmk.chains import (
    autocorrelation_time,
    decorrelation_lag,
    effective_sample_size,
    estimate_chain,
)
from tests.dynamics.systems import finite_path

NOISE = np.random.default_rng(0).standard_normal(100_000)


def autoregression(coefficient):
    return signal.lfilter([1], [1, -coefficient], NOISE)


def test_a_state_seen_only_last_is_unobserved():
    with pytest.warns(UserWarning, match="Nothing ever follows 2"):
        estimate = estimate_chain([0, 1, 0, 2])
    np.testing.assert_array_equal(estimate.chain.transition_matrix[:2], [[0, 0.5, 0.5], [1, 0, 0]])
    assert estimate.unobserved == (2,)
    assert (estimate.lower[2].tolist(), estimate.upper[2].tolist()) == ([0] * 3, [1] * 3)
    assert estimate.chain.is_estimate


def test_no_transition_joins_two_sequences_or_spans_a_gap():
    assert estimate_chain([[0, 0, 0], [9, 9]]).counts.tolist() == [[2, 0], [0, 1]]
    for labels in (["a", "a", None, "b", "b"], pd.Series([1, 1, None, 2, 2], dtype="Int64")):
        with pytest.warns(UserWarning, match="1 labels are missing"):
            assert estimate_chain(labels).counts.tolist() == [[1, 0], [0, 1]]


def test_numbers_in_labels_sort_by_value():
    assert estimate_chain(["s10", "s2", "s1", "s10"]).labels == ("s1", "s2", "s10")


def test_intervals_are_clopper_pearson_and_cover():
    chain = mk.catalog.FiveState()
    paths = jax.vmap(lambda key: mk.simulate(key, chain, 1, 500))(
        jax.random.split(jax.random.key(0), 60)
    )
    estimates, truth = [estimate_chain(path, 0.9) for path in paths], chain.transition_matrix
    assert 0.9 <= np.mean([(e.lower <= truth) & (truth <= e.upper) for e in estimates]) <= 0.96
    first = estimates[0]
    expected = stats.binomtest(first.counts[1, 2], first.counts[1].sum()).proportion_ci(0.9)
    np.testing.assert_allclose([first.lower[1, 2], first.upper[1, 2]], expected)


@pytest.mark.parametrize("coefficient", [-0.5, 0.0, 0.5, 0.95])
def test_autocorrelation_time_of_an_autoregression(coefficient):
    path, time = autoregression(coefficient), (1 + coefficient) / (1 - coefficient)
    assert autocorrelation_time(path) == pytest.approx(time, rel=0.12)
    assert effective_sample_size(1e9 + path) == pytest.approx(len(path) / time, rel=0.12)


def test_each_coordinate_has_its_own_time_and_a_constant_has_one():
    times = autocorrelation_time(np.stack([autoregression(0.5), np.full(len(NOISE), 0.1)], axis=1))
    np.testing.assert_allclose(times, [3, 1], rtol=0.1)


def test_decorrelation_lag_sees_dependence_in_the_mean_and_in_the_spread():
    assert decorrelation_lag(NOISE) == 1
    assert decorrelation_lag(autoregression(0.9)) == pytest.approx(28.4, rel=0.15)
    signs = np.random.default_rng(1).choice([-1, 1], len(NOISE))
    assert decorrelation_lag(signs * autoregression(0.9)) > 10


@pytest.mark.parametrize("polynomial", [[1, -1.8, 0.9], [1, *[0] * 6, -0.8], [1, 0.95]])
def test_an_oscillating_path_has_the_time_and_the_lag_of_its_filter(polynomial):
    response = signal.lfilter([1], polynomial, np.arange(2000) == 0)
    correlations = np.correlate(response, response, "full")[1999:] / (response @ response)
    path = signal.lfilter([1], polynomial, NOISE)
    assert autocorrelation_time(path) == pytest.approx(2 * correlations.sum() - 1, rel=0.12)
    last = np.flatnonzero(np.abs(correlations) > 0.05)[-1]
    assert decorrelation_lag(path) == pytest.approx(last, rel=0.2)


def test_a_weak_slow_part_counts_in_the_time():
    path = NOISE[::-1] + 0.02 * autoregression(0.995)
    share = 1 / (1 + (1 - 0.995**2) / 0.02**2)
    assert autocorrelation_time(path) == pytest.approx(1 + 398 * share, rel=0.3)


def test_a_path_shorter_than_its_time_has_an_infinite_one():
    walks = NOISE.reshape(-1, 50).cumsum(axis=0)
    assert np.isinf(autocorrelation_time(walks)).mean() > 0.95
    assert np.median(effective_sample_size(walks)) == 0
    with pytest.raises(ValueError, match="too short"):
        decorrelation_lag(walks[:, 0])


def test_records_that_end_at_one_label_must_declare_it():
    records = [["well"] * life + ["dead"] for life in (3, 9, 4, 6)]
    with pytest.raises(ValueError, match=r"end at 'dead'.*absorbing="):
        estimate_chain(records)
    assert estimate_chain(records, absorbing="dead").chain.passage_time("dead")[1] == 5.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [2, 6, 200])
def test_markov_labels_have_no_memory(size):
    random = np.random.default_rng(size)
    matrix = 0.8 * np.eye(size) + 0.2 * random.dirichlet(np.full(size, 0.5), size)
    paths = (finite_path(matrix, 4000, seed) for seed in range(10))
    assert not any(estimate_chain(np.r_[path, path[0]]).has_memory for path in paths)


def test_intervals_widen_to_cover_labels_with_memory():
    # Runs of 100 labels are 1 with the chance 0.1 or 0.9, so 1 follows 1 with about 0.817.
    truth, covered = 0.99 * 0.82 + 0.01 * 0.5, []
    for random in map(np.random.default_rng, range(40)):
        chances = np.repeat(random.choice([0.1, 0.9], 40), 100)
        with pytest.warns(UserWarning, match="not a Markov chain"):
            estimate = estimate_chain(1 * (random.random(4000) < chances))
        covered.append(estimate.has_memory and estimate.lower[1, 1] < truth < estimate.upper[1, 1])
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate_chain([]), "at least two"),
        (lambda: estimate_chain([[1], [2]]), "at least two"),
        (lambda: estimate_chain([0, 1], 95), "level"),
        (lambda: estimate_chain(NOISE), "group them"),
        (lambda: estimate_chain(np.zeros((2, 2, 2))), "number or text"),
        (lambda: autocorrelation_time([1, 2]), "at least 4"),
        (lambda: autocorrelation_time([1, 2, np.nan, 3]), "row 2"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


RUNS = {"first": ["dry", "dry", "wet", "dry"], "second": ["wet", "wet", "wet", "dry"]}


@pytest.mark.parametrize(
    "contain", [dict, dict.values, pd.Series, lambda runs: map(iter, runs.values())]
)
def test_sequences_may_come_in_any_container(contain):
    assert estimate_chain(contain(RUNS)).counts.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize("labels", [pd.DataFrame(RUNS), {"dry", "wet"}, {1: "dry", 2: "wet"}])
def test_a_container_without_one_order_is_refused(labels):
    with pytest.raises(ValueError, match="list"):
        estimate_chain(labels)


@pytest.mark.parametrize(
    ("low", "x64"), [(2**53, True), (2**24, False), (10**400, True)], ids=["53", "24", "huge"]
)
def test_large_labels_stay_apart(low, x64):
    with jax.enable_x64(x64):
        estimate = estimate_chain([low, low + 1, low + 1, low])
    assert (estimate.labels, estimate.counts.tolist()) == ((low, low + 1), [[0, 1], [1, 1]])


@pytest.mark.parametrize("twins", [("Sunny", "SUNNY"), ("Caf\u00e9", "Cafe\u0301"), (1, "1")])
def test_two_spellings_are_reported(twins):
    with pytest.warns(UserWarning, match="count as different states"):
        estimate_chain(2 * twins)
