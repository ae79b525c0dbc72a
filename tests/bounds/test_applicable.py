import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import bounds
from jaxmk.bounds import facts
from jaxmk.theory import Problem

FIVE, BILINEAR = mk.catalog.FiveState(), mk.catalog.Bilinear()
GAUSSIAN, LINEAR = mk.kernels.Gaussian(1.0), mk.kernels.Linear(1.0)
OPTIMAL = bounds.rate_optimal_sgd(LINEAR, 2**0.5)


def valid(results):
    return [name for name, bound in results.items() if bound.valid]


def violated(bound):
    return " / ".join(each.statement for each in bound.hypotheses if each.status == "violated")


def test_the_band_is_a_tenth_of_the_trivial_bound_on_the_bilinear_chain():
    ridge = mk.KernelRidge(LINEAR, 4e-4)
    model = ridge.fit(*mk.sampling.trajectory(jax.random.key(0), BILINEAR, 1.0, 10_000))
    results = bounds.applicable(ridge, BILINEAR, 10_000, start=1.0, model=model)
    assert valid(results) == ["covering", "band"]
    assert results["band"].trivial == pytest.approx(0.03)
    assert mk.theory.excess_risk(model, BILINEAR) < results["band"].value < 0.003

    covering = results["covering"]
    by_hand = bounds.ridge_risk(
        10_000,
        4e-4,
        regularization_error=0.09 * 4e-4 / (1 + 3 * 4e-4),
        kernel_bound=2**0.5,
        output_bound=1,
        dependence=2 + 1.5 * 0.3 / 0.7,
        start_bias=1 + 0.75 * 0.3 / 0.7,
        covering_constant=2 * 8 ** ((s := covering.terms["covering_exponent"]) / 2) / s,
        covering_exponent=s,
    )
    assert covering.value == pytest.approx(float(by_hand.value), rel=1e-9)


def on_bilinear(**scheme):
    return bounds.applicable(OPTIMAL, BILINEAR, 1000, start=1.0, source_order=1.5, **scheme)


def test_the_online_constants_are_those_of_the_closed_forms():
    results = on_bilinear(sampling="diagonal")
    assert valid(results) == ["finite_sum", "finite_sum_risk", "finite_sum_tail"]
    assert results["finite_sum"].value == pytest.approx(0.7925160038, rel=1e-9)
    assert results["finite_sum_tail"].value == pytest.approx(0.7925160038 / 0.05**0.5)
    assert results["printed"].formula_value == pytest.approx(9013.146831, rel=1e-9)


def test_dependent_samples_get_only_the_tail_and_only_when_far_apart():
    assert valid(on_bilinear()) == []
    results = on_bilinear(sampling="capped", spacing=11)
    assert valid(results) == ["finite_sum_tail"]
    slack = 989 * 1.5 * 0.3**10
    assert results["finite_sum_tail"].value == pytest.approx(0.7925160038 / (0.05 - slack) ** 0.5)


def test_the_halving_chain_is_covered_through_its_wasserstein_contraction():
    results = bounds.applicable(OPTIMAL, mk.catalog.Halving(), 1000, sampling="diagonal", start=0.0)
    assert results["finite_sum"].valid
    assert results["finite_sum"].terms["drift"] < 1e-200


def test_an_autoregression_gets_the_band_alone():
    chain, ridge = mk.catalog.Autoregression(), mk.KernelRidge(LINEAR, 4e-4)
    model = ridge.fit(*mk.sampling.trajectory(jax.random.key(0), chain, 0.0, 10_000))
    results = bounds.applicable(ridge, chain, 10_000, model=model)
    assert valid(results) == ["band"]
    assert "uniformly ergodic" in violated(results["covering"])
    assert "outputs are bounded" in violated(results["covering"])


def test_nodes_cannot_show_that_a_target_is_in_an_infinite_rkhs():
    model = mk.KernelRidge(GAUSSIAN, 0.1, solver=mk.solvers.Exact()).fit([0.0, 1, 2], [1.0, 2, 0])
    problem = Problem(BILINEAR, mk.solvers.Expansion(GAUSSIAN, [0.2], [2.0]), 0.1)
    assert "RKHS norm" in violated(bounds.band_risk(model, problem))
    assert bounds.band_risk(model, problem, target_norm=2.0).hypotheses[0].status == "assumed"
    assert not bounds.band_risk(model, problem, target_norm=1.5).valid


def test_a_target_must_extend_to_the_transient_states():
    chain = mk.FiniteChain([[0.5, 0.5, 0], [0.5, 0.5, 0], [0.1, 0, 0.9]])

    def norm(target):
        return facts.source_norm(GAUSSIAN, Problem(chain, target), 1.0, None).value

    assert norm(jnp.exp) == np.inf
    assert np.isfinite(norm(lambda x: GAUSSIAN.gram(x, [0.0])[:, 0]))


def test_results_for_independent_samples_apply_to_them():
    problem = Problem(FIVE, jnp.sin, 0.1, noise="uniform")
    ridge = bounds.applicable(mk.KernelRLS(GAUSSIAN, 1e5), problem, 1e6, sampling="diagonal")
    assert valid(ridge) == ["covering", "large_sample", "independent"]
    assert facts.output_bound(Problem(FIVE, jnp.sin, 0.1)).value == np.inf
    delayed = bounds.delayed_sgd(GAUSSIAN, source_order=1.0)
    assert bounds.applicable(delayed, problem, 100, sampling="diagonal")["independent"].valid


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (GAUSSIAN, {}, "model="),
        (mk.KernelRidge(mk.kernels.Separable(LINEAR, np.eye(2))), {}, "scalar kernel"),
        (mk.KernelRidge(LINEAR, [0.1, 0.2]), {}, "one regularization"),
        (mk.KernelSGD(LINEAR, 0.1, [0.1, 0.2]), {}, "one regularization"),
        (OPTIMAL, {"sampling": "shuffled"}, "sampling must be one of"),
        (OPTIMAL, {"source_norm": 1.0}, "source_order"),
        (OPTIMAL, {"start": np.nan}, "NaN"),
        (OPTIMAL, {"failure_probability": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_named(learner, options, message):
    with pytest.raises(ValueError, match=message):
        bounds.applicable(learner, FIVE, 10, **options)
