"""The terms of the covering bounds, against the statements of Zou, Li and Xu (2012) in NumPy.

These bounds are thousands of times the true error and more, so no simulation could show a wrong
constant. No input here is 1 and no two are equal, so that each power and factor counts.
"""

import functools
import itertools

import numpy as np
import pytest
from scipy.optimize import brentq

import jaxmk as mk
from jaxmk import bounds
from jaxmk.theory import Problem
from tests.references import gaussian_gram

close = functools.partial(pytest.approx, rel=1e-9)
M, A, LAMBDA, D, LEVEL = 1.7, 2.3, 0.04, 0.015, 0.13
L = np.log(2 / LEVEL)


def known(k, C, s):
    return {
        "kernel_bound": k,
        "output_bound": M,
        "dependence": A,
        "covering_constant": C,
        "covering_exponent": s,
    }


def terms_of(bound, names):
    return {name: float(bound.terms[name]) for name in names}


def violated(bound):
    return [each.statement for each in bound.hypotheses if each.status == "violated"]


def half_range_of_loss(largest_value, output_bound):
    """By brute force over the values of the function and of the target."""
    grid = np.linspace(-1, 1, 41)
    losses = (largest_value * grid[:, None] - output_bound * grid[None]) ** 2
    return (losses.max() - losses.min()) / 2


def theorem_3(m, regularization, error, k, output, dependence, C, s, R=None, start_bias=0.0):
    """Its terms. The first is Hoeffding's radius for one fixed function, of norm √(D/λ)."""
    R = output / np.sqrt(regularization) if R is None else R
    fixed = half_range_of_loss(k * np.sqrt(error / regularization), output)
    C1, H = half_range_of_loss(k * R, output), k * R + output
    confidence = C1 * dependence * np.sqrt(L / m)
    capacity = (C * C1**2 * dependence**2 * (2 * R * H) ** s / m) ** (1 / (2 + s))
    return {
        "fixed_function": 2 * fixed * dependence * np.sqrt(2 * L / m),
        "uniform": 4 * max(confidence, capacity),
        "regularization_error": error,
        "start": 2 * (fixed + C1) * start_bias / m,
    }


def corollary_1(m, regularization, error, k, output, dependence, C, s):
    fixed = (k * np.sqrt(error / regularization) + output) ** 2
    deviation = (2**s * C * max(k, 1) ** 2 * dependence**2 / m) ** (1 / (2 + s))
    return {
        "fixed_function": dependence * fixed * np.sqrt(2 * L / m),
        "uniform": 4 * (k + 1) * output**2 / regularization * deviation,
        "regularization_error": error,
    }


def least_samples(k, C, s):
    """Where the capacity overtakes the confidence in the maximum of Theorem 3, by bisection."""
    spread = (max(k, 1) * A) ** 2

    def gap(log_size):
        m = np.exp(log_size)
        return np.log(spread * L / m) / 2 - np.log(2**s * C * spread / m) / (2 + s)

    return np.exp(brentq(gap, -50, 50, xtol=1e-13))


# The kernel's bound is on either side of 1, and either entry of the maximum is the larger.
SETTINGS = pytest.mark.parametrize(("k", "C", "s"), [(1.4, 6.0, 0.7), (0.6, 0.002, 1.6)])


@SETTINGS
@pytest.mark.parametrize(("R", "as_printed"), [(3.0, False), (3.0, True), (0.4, True)])
def test_the_uniform_tail_is_a_union_of_hoeffding_tails_over_a_cover(k, C, s, R, as_printed):
    m, deviation, H = 5e5, 0.9, k * R + M
    C1 = H * max(k * R, M) if as_printed else half_range_of_loss(k * R, M)
    log_cover = C * (deviation / (8 * R * H)) ** -s
    tail = bounds.uniform_deviation_tail(
        m, deviation, norm_bound=R, as_printed=as_printed, **known(k, C, s)
    )
    assert tail.terms["log_covering_number"] == close(log_cover)
    exponent = m * (deviation / 2) ** 2 / (2 * C1**2 * A**2)
    assert tail.terms["log_value"] == close(np.log(2) + log_cover - exponent)


@SETTINGS
@pytest.mark.parametrize("R", [None, 2.6])
def test_each_term_of_the_ridge_risk(k, C, s, R):
    options = {"regularization_error": D, "failure_probability": LEVEL} | known(k, C, s)
    bound = bounds.ridge_risk(300, LAMBDA, norm_bound=R, start_bias=0.8, **options)
    expected = theorem_3(300, LAMBDA, D, k, M, A, C, s, R, start_bias=0.8)
    assert terms_of(bound, expected) == close(expected)
    assert (bound.value, bound.trivial) == (close(sum(expected.values())), close(M**2))


@SETTINGS
def test_the_ridge_risk_as_printed(k, C, s):
    options = {"regularization_error": D, "failure_probability": LEVEL} | known(k, C, s)
    printed = functools.partial(bounds.ridge_risk, 300, LAMBDA, as_printed=True, **options)
    spread = max(k, 1) * A
    deviation = max(spread * np.sqrt(L / 300), (2**s * C * spread**2 / 300) ** (1 / (2 + s)))
    assert printed(norm_bound=2.6).terms["uniform"] == close(4 * (k + 1) * 2.6**2 * deviation)
    assert [printed(norm_bound=share * M).valid for share in (0.99, 1.01)] == [False, True]


@SETTINGS
def test_each_term_of_the_corollary_and_where_it_starts_to_hold(k, C, s):
    options = {"regularization_error": D, "failure_probability": LEVEL} | known(k, C, s)
    corollary = functools.partial(bounds.large_sample_ridge_risk, **options)
    bound, expected = corollary(1e6, LAMBDA), corollary_1(1e6, LAMBDA, D, k, M, A, C, s)
    assert terms_of(bound, expected) == close(expected)
    assert (bound.value, bound.trivial) == (close(sum(expected.values())), close(M**2))
    least = least_samples(k, C, s)
    assert bound.terms["least_samples"] == close(least)
    printed = (max(k, 1) * A) ** 2 * L / 4 * (L / C**2) ** (1 / s)
    assert bound.terms["least_samples_as_printed"] == close(printed)
    assert [corollary(1e6, value).valid for value in (1.0, 1.01)] == [True, False]


@SETTINGS
def test_the_rate_and_its_constant(k, C, s):
    m, C0, b = 1e6, 0.3, 0.8
    rate = functools.partial(
        bounds.ridge_rate, error_constant=C0, failure_probability=LEVEL, **known(k, C, s)
    )
    constant = (
        A * (k * np.sqrt(C0) + M) ** 2 * np.sqrt(2 * L)
        + 4 * (k + 1) * M**2 * (2**s * C * max(k, 1) ** 2 * A**2) ** (1 / (2 + s))
        + C0
    )
    expected = {
        "constant": constant,
        "regularization": m ** (-1 / ((1 + b) * (2 + s))),
        "least_samples": least_samples(k, C, s),
    }
    bound = rate(m, error_exponent=b)
    assert terms_of(bound, expected) == close(expected)
    assert bound.value == close(constant * m ** (-b / ((1 + b) * (2 + s))))
    assert not rate(m, error_exponent=1.01).valid


def test_the_corollary_and_the_rate_need_their_least_sample_size():
    options = {"failure_probability": LEVEL} | known(0.6, 0.002, 1.6)
    for share in 0.99, 1.01:
        m = share * least_samples(0.6, 0.002, 1.6)
        corollary = bounds.large_sample_ridge_risk(m, LAMBDA, regularization_error=D, **options)
        rate = bounds.ridge_rate(m, error_constant=0.3, error_exponent=0.8, **options)
        assert corollary.valid == rate.valid == (share > 1)


def test_both_terms_of_the_root_bound():
    """Each is where its part of the right side is half of the left side."""
    bound = bounds.power_root_bound(1.3, 4.1, high_power=2.6, low_power=0.7)
    first, second = terms_of(bound, ["from_coefficient", "from_intercept"]).values()
    assert (1.3 * first**0.7, 4.1) == close((first**2.6 / 2, second**2.6 / 2))


def test_the_covering_constant_of_a_finite_dimension():
    def constant(s):
        return bounds.finite_covering_constant(3, kernel_bound=1.4, covering_exponent=s)

    assert [constant(0.7), constant(1.01)] == [close(3 * 2.8**0.7 / 0.7), np.inf]
    # By volumes, N(ε) ≤ (1 + 2k/ε)ⁿ. At s = 1 the constant is the least that covers that.
    radii = np.geomspace(1e-6, 1e6, 200)
    largest = {s: np.max(3 * np.log1p(2.8 / radii) * radii**s) / constant(s) for s in (0.3, 1.0)}
    assert largest[0.3] <= 1
    assert largest[1.0] == pytest.approx(1, rel=1e-5)


def test_the_covering_constant_of_an_interval():
    def constant(s):
        return bounds.interval_covering_constant(
            2.5, kernel_bound=1.4, increment=0.49, covering_exponent=s
        )

    assert constant(1.6) == close(4 * 1.4**1.6 + 2.5 * 2.8**1.6 * np.log(3))
    assert constant(0.99) == np.inf


# From here on the constants come from a problem.

MATRIX = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]])
STATES = np.array([-1.5, 0.2, 0.9])
CHAIN, LAW = mk.FiniteChain(MATRIX, STATES), np.linalg.matrix_power(MATRIX, 1000)[0]
KERNEL, GRAM = 2.25 * mk.kernels.Gaussian(0.8), 2.25 * gaussian_gram(STATES, STATES, 0.8)
SIZE = 40


def population_ridge(mean, regularization):
    """The squared distances of its minimiser from the mean, in L²(π) and in norm, and D(λ)."""
    fit = np.linalg.solve(LAW[:, None] * GRAM + regularization * np.eye(3), LAW * mean)
    bias, apart = LAW @ (GRAM @ fit - mean) ** 2, fit - np.linalg.solve(GRAM, mean)
    return bias, apart @ GRAM @ apart, bias + regularization * fit @ GRAM @ fit


def dobrushin(lag):
    rows = np.linalg.matrix_power(MATRIX, lag)
    return max(
        np.abs(first - second).sum() / 2 for first, second in itertools.combinations(rows, 2)
    )


def start_bias(stride):
    laws = [np.linalg.matrix_power(MATRIX, stride * j)[0] for j in range(SIZE)]
    return np.abs(np.array(laws) - LAW).sum() / 2


def assert_is_best_exponent(bound, terms_at):
    """The bound has the terms of its exponent, and no other exponent is much better."""

    def at(s):
        return terms_at(3 * (2 * 1.5) ** s / s, s)

    s = float(bound.terms["covering_exponent"])
    assert bound.terms["covering_constant"] == close(3 * 3**s / s)
    assert terms_of(bound, at(s)) == close(at(s))
    least = min(sum(at(other).values()) for other in np.linspace(0.02, 1, 200))
    assert bound.formula_value == pytest.approx(least, rel=2e-3)


@pytest.mark.parametrize(
    ("learner", "sampling", "spacing"),
    [
        (mk.KernelRidge(KERNEL, LAMBDA), "trajectory", 1),
        (mk.KernelRidge(KERNEL, LAMBDA), "skeleton", 3),
        (mk.KernelRidge(KERNEL, LAMBDA), "diagonal", 1),
        (mk.KernelRLS(KERNEL, SIZE * LAMBDA), "trajectory", 1),
    ],
)
def test_a_finite_chain_gives_the_constants_that_numpy_finds(learner, sampling, spacing):
    scheme = {"sampling": sampling, "spacing": spacing, "failure_probability": LEVEL}
    found = bounds.applicable(learner, CHAIN, SIZE, start=STATES[0], **scheme)
    # A pair holds two states, so the next pair is one step nearer than the spacing.
    links = 0 if sampling == "diagonal" else sum(dobrushin(j * spacing - 1) for j in range(1, SIZE))
    mean = MATRIX @ STATES
    constants = SIZE, LAMBDA, population_ridge(mean, LAMBDA)[2], 1.5, 1.5, 1 + links
    assert_is_best_exponent(
        found["covering"], functools.partial(theorem_3, *constants, start_bias=start_bias(spacing))
    )
    assert_is_best_exponent(found["large_sample"], functools.partial(corollary_1, *constants))
    assert found["covering"].trivial == close(LAW @ mean**2)
    assert found["covering"].valid
    assert any("stationary law" in statement for statement in violated(found["independent"]))
    assert "the start is stationary" in violated(found["large_sample"])[0]


def test_regression_data_give_the_constants_that_numpy_finds():
    problem, mean = Problem(CHAIN, lambda x: x**2, 0.3, noise="uniform"), STATES**2
    ridge, noise = mk.KernelRidge(KERNEL, LAMBDA), 0.3 * np.sqrt(3)
    found = bounds.applicable(ridge, problem, SIZE, failure_probability=LEVEL)
    bias, rkhs_bias, error = population_ridge(mean, LAMBDA)
    dependence = sum(map(dobrushin, range(SIZE)))
    constants = SIZE, LAMBDA, error, 1.5, mean.max() + noise, dependence
    assert_is_best_exponent(found["covering"], functools.partial(theorem_3, *constants))

    operator = LAW[:, None] * GRAM
    independent = bounds.independent_ridge_risk(
        SIZE,
        LAMBDA,
        squared_bias=bias,
        squared_rkhs_bias=rkhs_bias,
        effective_dimension=np.trace(np.linalg.solve(operator + LAMBDA * np.eye(3), operator)),
        kernel_bound=1.5,
        noise_bound=noise,
        failure_probability=LEVEL,
    )
    names = independent.terms
    assert terms_of(found["independent"], names) == close(terms_of(independent, names))


def test_a_rough_kernel_is_covered_on_the_interval_of_the_states():
    """‖K_u − K_v‖² = 2c (1 − exp(−|u − v|/ℓ)) is at most (2c/ℓ) |u − v|, so s is 2."""
    ridge = mk.KernelRidge(2.25 * mk.kernels.Laplacian(0.8), LAMBDA)
    terms = bounds.applicable(ridge, mk.catalog.Bilinear(), SIZE)["covering"].terms
    assert terms["covering_exponent"] == 2
    assert terms["covering_constant"] == close(4 * 2.25 + 2 * 16 * (4.5 / 0.8) * np.log(3))
