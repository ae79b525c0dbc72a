"""The counterexamples of docs/corrections.md, each beside the statement that replaces it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr, ndtri

import jaxmk as mk
from jaxmk import bounds
from jaxmk.solvers import Exact
from jaxmk.theory import KernelConstants, expected_error, kernel_constants

FIVE = mk.catalog.FiveState()
# One state, 1, where the kernel and the output are 1, and so are k, M and ‖g‖.
CONSTANT, ONE = mk.FiniteChain([[1.0]], [1.0]), mk.kernels.Gaussian(1.0)
UNIT = {"kernel_bound": 1, "output_bound": 1}


def test_concentration_needs_a_stationary_start():
    # From state 1 the one sample of (−1, 1) is 1.98 from its mean with certainty.
    chain = mk.FiniteChain([[0.99, 0.01], [0.99, 0.01]])
    as_printed = bounds.hoeffding_tail(1, 1.98, width=2, dependence=1)
    assert as_printed.value == pytest.approx(0.282, abs=1e-3)
    assert bounds.mean_deviation(chain, 1, 2.0, 0.282, start=1).value > 1.98


def test_distance_to_stationarity_is_not_submultiplicative():
    first, second = FIVE.tv_distance(np.array([1, 2]))
    assert first**2 < second <= (2 * first) ** 2 / 2


def test_next_state_pairs_never_have_a_small_geometric_ratio():
    assert FIVE.pair_chain().tv_distance(1) == pytest.approx(0.82, abs=1e-3)
    dependence = bounds.geometric_dependence(3, convergence_scale=1, convergence_rate=0.5)
    assert bounds.hoeffding_tail(3, 2, width=2, dependence=dependence).value > 1
    assert bounds.dependence_factor(FIVE, 1000, pairs=True) == pytest.approx(2.24980948)


def test_the_loss_constant_is_larger_than_it_needs_to_be():
    known = UNIT | {"dependence": 1, "covering_constant": 1, "covering_exponent": 1}
    sharp, printed = (
        bounds.uniform_deviation_tail(1e6, 0.5, norm_bound=3, as_printed=flag, **known).terms
        for flag in (False, True)
    )
    gains = [
        terms["log_covering_number"] + np.log(2) - terms["log_value"] for terms in (sharp, printed)
    ]
    assert gains[0] / gains[1] == pytest.approx((12 / 8) ** 2)


def test_the_risk_bound_needs_the_norm_of_the_fit():
    # With K = min(x, x') and λ → 0 the fit joins the noisy points by straight lines.
    random = np.random.default_rng(0)
    x, y = np.sort(random.random(10**6)), random.choice([-1.0, 1.0], 10**6)
    risk = np.mean(np.interp(random.random(10**5), x, y) ** 2)
    assert risk == pytest.approx(2 / 3, abs=0.01)
    capacity = bounds.interval_covering_constant(
        1, kernel_bound=1, increment=1, covering_exponent=2
    )
    known = UNIT | {"dependence": 1, "covering_constant": capacity, "covering_exponent": 2}
    known |= {"regularization_error": 0}
    assert bounds.ridge_risk(1e8, 1e-30, norm_bound=1, as_printed=True, **known).value < 0.6
    assert bounds.ridge_risk(1e8, 1e-30, **known).value > 2 / 3


def test_the_corollarys_printed_sample_size_is_too_small():
    known = UNIT | {"dependence": 2, "covering_constant": 1, "covering_exponent": 0.5}
    known |= {"regularization_error": 0}
    corollary = bounds.large_sample_ridge_risk(51, 1, **known)
    theorem = bounds.ridge_risk(51, 1, as_printed=True, **known)
    assert corollary.terms["least_samples_as_printed"] < 51
    entries = [bound.terms["uniform"] / 8 for bound in (corollary, theorem)]
    assert entries == pytest.approx([0.415, 0.538], abs=1e-3)
    assert [bounds.large_sample_ridge_risk(m, 1, **known).valid for m in (683, 684)] == [
        False,
        True,
    ]


def test_the_printed_update_has_the_wrong_sign():
    value = 0.0
    for _ in range(200):
        value -= 0.5 * ((value - 1) - 0.5 * value)
    model = mk.KernelSGD(ONE, 0.5, 0.5, solver=Exact()).fit(np.ones(200), np.ones(200))
    assert [value, model.predict([1.0])[0]] == pytest.approx([2, 2 / 3])


def test_the_ridge_system_needs_n_times_the_regularization():
    printed = np.linalg.solve(np.ones((10, 10)) + np.eye(10), np.ones(10)).sum()
    fitted = (
        mk.KernelRidge(ONE, 1.0, solver=Exact()).fit(np.ones(10), np.ones(10)).predict([1.0])[0]
    )
    assert [printed, fitted] == pytest.approx([10 / 11, 1 / 2])
    assert (fitted - 1) ** 2 + fitted**2 < (printed - 1) ** 2 + printed**2


def test_harris_recurrence_does_not_give_uniform_ergodicity():
    assert mk.catalog.Autoregression().tv_distance(20, start=10.0 * 2**20) > 0.999999


def test_nor_does_a_positive_density_on_the_unit_interval():
    # The autoregression seen through the normal cdf, from 1e-300, after two steps.
    below = ndtr((ndtri(1e-6) - ndtri(1e-300) / 4) / np.sqrt(1 - 1 / 16))
    assert below - 1e-6 > 0.99999


def test_the_printed_kernel_condition_excludes_every_useful_kernel():
    # With u₁ = v₁ = 0 and u₂ = v₂ = 1 its right side is 0.
    left = ONE(0.0, 0.0) + ONE(1.0, 1.0) - 2 * ONE(0.0, 1.0)
    assert 0.5 < left <= kernel_constants(ONE, (0, 1)).increment


def test_the_embedding_constant_needs_a_square_root():
    constants = kernel_constants(0.25 * mk.kernels.Linear(), (0, 1))
    holder_norm = 1 / 2 + 1 / 2  # of x/2, whose RKHS norm is 1
    assert constants.bound + constants.increment == pytest.approx(0.75)
    assert constants.embedding == pytest.approx(holder_norm)


def test_the_independent_ridge_bound_needs_the_square_of_the_noise():
    size, height, factor = 10**4, 1e6, 128 * np.log(8 / 0.05) ** 2
    means = height * (2 * np.random.default_rng(0).binomial(size, 0.5, 2000) / size - 1)
    risks = (means / 2) ** 2
    assert factor * (height / size**2 + height / 2 / size) < 1.7e5 < 1e7 < np.median(risks)
    known = {"squared_bias": 0, "squared_rkhs_bias": 0, "effective_dimension": 0.5}
    bound = bounds.independent_ridge_risk(size, 1, kernel_bound=1, noise_bound=height, **known)
    assert risks.max() < bound.value < np.inf


def test_the_printed_online_exponents_are_too_fast():
    sgd = bounds.rate_optimal_sgd(ONE)
    errors = expected_error(sgd, CONSTANT, 10**5, sampling="diagonal").squared_rkhs_error
    slope = np.log(errors[10**5] / errors[10**4]) / np.log(100)
    assert -bounds.rate_exponent(sgd, 1.5) < slope < -0.2


def test_the_printed_main_theorem_is_false_for_small_steps():
    sgd = mk.KernelSGD(ONE, mk.PowerDecay(1e-4, 0.75), mk.PowerDecay(1e-4, 0.25))
    error = expected_error(sgd, CONSTANT, 10, sampling="diagonal").squared_rkhs_error[10] ** 0.5
    source = {"output_bound": 1, "source_order": 1.5, "source_norm": 1}
    flat = KernelConstants(1.0, *jnp.array([1.0, 0, 0]))
    printed = bounds.printed_online_error(
        sgd, 10, constants=flat, convergence_scale=0, convergence_rate=0.5, **source
    )
    assert [error, printed.formula_value] == pytest.approx([0.9996, 0.093], abs=5e-4)
    assert not printed.valid
    assert error <= bounds.online_error(sgd, 10, kernel_bound=1, **source).value < 1.001


def test_the_proofs_geometric_inequality_fails_at_its_first_term():
    assert 5 * 16 / (np.e * np.log(10)) ** 2 < 2**1.25


def test_the_gaussian_features_need_the_full_exponent():
    def inner_product(share):
        powers = np.arange(30)
        series = np.sum((2 * 0.5 * 0.3 * 0.8) ** powers / jax.scipy.special.factorial(powers * 1.0))
        return np.exp(-share * 0.5 * (0.3**2 + 0.8**2)) * series

    assert inner_product(1) == pytest.approx(float(ONE(0.3, 0.8)))
    assert inner_product(1 / 2) > 1
