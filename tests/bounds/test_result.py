import jax
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import bounds

TWO = mk.FiniteChain([[0.9, 0.1], [0.2, 0.8]])


def test_a_bound_prints_its_terms_and_hypotheses():
    lines = [line.split() for line in str(bounds.mean_deviation(TWO, 1000, start=0)).splitlines()]
    assert ["dependence", "3.333"] in lines
    assert ["trivial", "1"] in lines
    assert "met the chain is uniformly ergodic" in map(" ".join, lines)
    assert lines[-1][0] == "assumed"


@pytest.mark.parametrize(
    "chain",
    [mk.FiniteChain([[0.0, 1], [1, 0]]), mk.FiniteChain(np.eye(2)), mk.catalog.Autoregression()],
    ids=["periodic", "reducible", "autoregression"],
)
def test_a_chain_that_does_not_mix_uniformly_gets_no_guarantee(chain):
    bound = bounds.mean_deviation(chain, 1000, start=0)
    assert (bound.valid, bound.value) == (False, np.inf)
    assert np.isfinite(bound.formula_value)
    assert "formula (no guarantee)" in str(bound)
    assert bound.hypotheses[0].status == "violated"


def test_the_spectral_radius_covers_a_stationary_autoregression_only():
    chain = mk.catalog.Autoregression()
    radii = bounds.compare_mean_deviations(chain, 1000)
    assert [name for name, bound in radii.items() if bound.valid] == [
        "spectral",
        "bernstein",
        "pseudo_spectral",
    ]
    assert radii["spectral"].value == pytest.approx(np.sqrt(3 * np.log(40) / 2000))
    assert not any(b.valid for b in bounds.compare_mean_deviations(chain, 1000, start=9.0).values())


@pytest.mark.parametrize(
    ("leave", "num_samples"), [(0.15, 7), (0.15, 1e15), (1e-4, 5e3), (1e-7, 1e12)]
)
def test_dependence_is_just_above_its_geometric_sum_however_slow_the_chain(leave, num_samples):
    chain = mk.FiniteChain([[1 - leave, leave], [leave, 1 - leave]])
    exact = -np.expm1(num_samples * np.log1p(-2 * leave)) / (2 * leave)
    assert exact * (1 - 1e-12) <= bounds.dependence_factor(chain, num_samples) <= 1.02 * exact


def test_pairs_cost_one_more_step():
    assert bounds.dependence_factor(TWO, 3, pairs=True) == pytest.approx(1 + 1 + 0.7)


def test_a_batch_is_valid_member_by_member():
    tail = jax.vmap(lambda deviation: bounds.doeblin_tail(100, deviation, doeblin_mass=0.5))
    batch = tail(np.array([0.01, 0.5]))
    assert batch.valid.tolist() == [False, True]
    assert np.isinf(batch.value).tolist() == [True, False]
    assert "violated" in str(batch)


def test_samples_needed_is_the_least_that_suffices():
    def needed(width):
        return bounds.samples_needed(
            lambda m: bounds.spectral_tail(m, 0.1, width=width, spectral_gap=1), 0.05
        )

    assert needed(1.0).value == np.ceil(np.log(40) / 0.02)
    slope = jax.grad(lambda width: needed(width).terms["unrounded"])(1.0)
    assert slope == pytest.approx(np.log(40) / 0.01)


def test_an_unreachable_goal_is_not_a_number_of_samples():
    known = {"kernel_bound": 1, "output_bound": 1, "covering_constant": 1, "covering_exponent": 1}
    needed = bounds.samples_needed(
        lambda m: bounds.ridge_risk(m, 0.1, regularization_error=0.5, dependence=1, **known), 0.4
    )
    assert (needed.valid, needed.value) == (False, np.inf)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.mean_deviation(TWO, 0), "num_samples must be finite and at least 1"),
        (lambda: bounds.mean_deviation(TWO, 10, failure_probability=1), "below 1"),
        (lambda: bounds.mean_deviation(TWO, 10, width=-1), "width"),
        (lambda: bounds.mean_deviation(TWO, 10, width=None), "width"),
        (lambda: bounds.mean_deviation(TWO, 10, start=2), "not one of"),
        (lambda: bounds.mean_deviation(mk.catalog.Bilinear(), 10, start=2), "lie in"),
        (lambda: bounds.mean_deviation(np.eye(2), 10), "mk.FiniteChain"),
        (lambda: bounds.mean_deviation(mk.Chain(lambda x, u: u), 10), "discretize"),
        (lambda: bounds.hoeffding_tail(10, np.nan, dependence=1), "deviation"),
        (lambda: bounds.radius(lambda e: bounds.mean_deviation(TWO, 10, e)), "_tail"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_works_in_single_precision():
    with jax.enable_x64(False):
        chain = mk.FiniteChain([[0.9, 0.1], [0.2, 0.8]])
        value = bounds.mean_deviation(chain, 10**10, start=0).value
    assert value.dtype == np.float32
    assert value == pytest.approx(np.sqrt(np.log(40) / 2e10) / 0.3, rel=1e-4)
