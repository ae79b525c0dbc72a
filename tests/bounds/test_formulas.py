"""Each formula against values that were computed independently, to ten digits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import jaxmk as mk
from jaxmk import bounds

close = functools.partial(pytest.approx, rel=1e-9)
FIVE = mk.catalog.FiveState()
LINEAR = mk.kernels.Linear(1.0)
COVERING = {
    "kernel_bound": 1,
    "output_bound": 1,
    "dependence": 2,
    "covering_constant": 10,
    "covering_exponent": 1,
}
BILINEAR = {"output_bound": 1, "source_order": 1.5, "source_norm": 0.9}
CONSTANTS = mk.theory.kernel_constants(LINEAR, (-1, 1))


def sgd(step=0.25, step_power=0.75, regularization=2.0, power=0.25):
    return mk.KernelSGD(
        LINEAR, mk.PowerDecay(step, step_power), mk.PowerDecay(regularization, power)
    )


def printed(learner, rate=0.3, **changes):
    known = {"constants": CONSTANTS, "convergence_scale": 2, "convergence_rate": rate}
    return bounds.printed_online_error(learner, 1000, **(BILINEAR | known | changes))


def test_geometric_dependence():
    def factor(num_samples, scale, rate):
        return bounds.geometric_dependence(
            num_samples, convergence_scale=scale, convergence_rate=rate
        )

    assert factor(10, 0.5, 0.5) == close(1.998046875)
    assert factor(1000, *FIVE.tv_rate()) == close(1.324491279)
    assert [factor(10, 1, 0.5), factor(10, 1, 0), factor(10, 0.1, 1)] == [10, 1, np.inf]


def test_hoeffding_tail():
    assert bounds.hoeffding_tail(1000, 0.2, width=2, dependence=2).value == close(0.01347589400)


def test_uniform_deviation_keeps_a_logarithm_that_would_underflow():
    tail = bounds.uniform_deviation_tail(1e6, 0.5, norm_bound=1, as_printed=True, **COVERING)
    assert tail.terms["log_value"] == close(-1632.431853)


def test_ridge_risk_and_its_sharper_default():
    known = COVERING | {"regularization_error": 0.05}
    assert bounds.ridge_risk(1e6, 0.1, as_printed=True, **known).value == close(3.512926695)
    assert bounds.large_sample_ridge_risk(1e6, 0.1, **known).value == close(3.512926695)
    # The sharper middle term must be a deviation whose one-sided tail is within δ/2.
    middle = bounds.ridge_risk(1e6, 0.1, **known).terms["uniform"]
    tail = functools.partial(bounds.uniform_deviation_tail, 1e6, norm_bound=10**0.5, **COVERING)
    assert middle / 1.5 < bounds.radius(tail, 0.05).value <= middle < 3.4


def test_sample_sizes_of_the_corollary():
    known = COVERING | {"covering_constant": 1, "covering_exponent": 0.5}
    terms = bounds.large_sample_ridge_risk(100, 0.1, regularization_error=0.05, **known).terms
    assert terms["least_samples"] == close(683.0811761)
    assert terms["least_samples_as_printed"] == close(50.19765050)


def test_ridge_rate():
    bound = bounds.ridge_rate(1e6, error_constant=1, error_exponent=1, **COVERING)
    assert bound.value == close(5.720057929)
    assert bound.terms["regularization"] == close(0.1)


def test_covering_constants():
    assert bounds.finite_covering_constant(5, kernel_bound=2, covering_exponent=0.5) == close(20)
    assert bounds.finite_covering_constant(5, kernel_bound=2, covering_exponent=2) == np.inf
    constant = bounds.interval_covering_constant(
        3, kernel_bound=1, increment=2, covering_exponent=2
    )
    assert constant == close(4 + 96 * np.log(3))


def test_power_root_reference():
    assert brentq(lambda x: x**3 - 2 * x - 5, 1, 3) == close(2.094551482)
    assert bounds.power_root_bound(2, 5, high_power=3, low_power=1).value == close(2.154434690)
    assert not bounds.power_root_bound(2, 5, high_power=1, low_power=3).valid


@given(st.floats(0.01, 100), st.floats(0.01, 100), st.floats(0.2, 3), st.floats(0.2, 3))
def test_power_root_bound_is_past_the_root(a, b, low, gap):
    x = float(bounds.power_root_bound(a, b, high_power=low + gap, low_power=low).value)
    assert x ** (low + gap) >= (a * x**low + b) * (1 - 1e-9)


def test_printed_constants_stay_finite_in_logarithms():
    unit = mk.theory.kernel_constants(mk.kernels.Gaussian(1.0), (-1, 1))
    assert printed(sgd(1, 0.75, 1), constants=unit).terms["log_d0"] == close(5.288171596)
    huge = printed(sgd(10, 0.6, 1), constants=unit)
    assert huge.terms["log_d0"] == close(1922.257262)
    assert 1922 < huge.terms["log_value"] < 2000


def test_printed_theorem_in_every_case():
    def constants(bound, *names):
        return [np.exp(bound.terms[f"log_{name}"]) for name in names]

    assert constants(printed(sgd()), "d0", "d1", "d3", "c1", "c2", "value") == close(
        [3.297442541, 3.828427125, 17, 53.55917439, 1830.660667, 9013.146831]
    )
    assert constants(printed(sgd(step_power=0.6, power=0.2)), "d1", "d3", "value") == close(
        [3.602910258e10, 1.168525855e12, 1.263611941e14]
    )
    fixed = sgd(step_power=0.5, power=0)
    assert printed(fixed).formula_value == close(3119025.577)
    assert printed(fixed, rate=1).formula_value == close(23627.78542)
    assert constants(printed(sgd(regularization=1)), "d1", "d3") == close([3, 5])
    assert printed(sgd()).value == np.inf


def test_rounding_does_not_choose_the_printed_case():
    nudged = printed(sgd(power=0.25 - 1e-12))
    assert nudged.formula_value == pytest.approx(9013.146831, rel=1e-8)


def test_finite_sum_reference():
    distances = np.append(1, 0.75 * 0.3 ** np.arange(1, 1000))
    bound = bounds.online_error(
        sgd(), 1000, kernel_bound=2**0.5, target_norm=0.3, operator_drift=2 * distances, **BILINEAR
    )
    assert bound.value == close(0.7925160038)


def test_independent_ridge_risk():
    known = {"squared_bias": 0.01, "squared_rkhs_bias": 0.1, "effective_dimension": 3}
    bound = bounds.independent_ridge_risk(1e6, 0.1, kernel_bound=1, noise_bound=2, **known)
    assert [bound.value, bound.terms["least_samples"]] == close([33.00935143, 49454.18737])
    assert not bounds.independent_ridge_risk(
        49454, 0.1, kernel_bound=1, noise_bound=2, **known
    ).valid


def test_independent_online_error_needs_its_own_schedule():
    known = {"kernel_bound": 1, "output_bound": 1, "source_order": 1, "source_norm": 1}
    delayed = mk.KernelSGD(LINEAR, mk.PowerDecay(1, 2 / 3, 4), mk.PowerDecay(1, 1 / 3, 4))
    assert bounds.independent_online_error(delayed, 1000, **known).value == close(97.48009113)
    built = bounds.delayed_sgd(LINEAR, source_order=1, step_scale=2)
    assert bounds.independent_online_error(built, 1000, **known).valid
    assert not bounds.independent_online_error(sgd(), 1000, **known).valid


def test_radii_on_the_five_state_chain():
    radii = bounds.compare_mean_deviations(FIVE, 1000, start=1)
    terms = radii["martingale"].terms
    assert [terms["dependence"], terms["start_bias"]] == close([1.249809480, 0.8456163525])
    assert bounds.mean_deviation(FIVE, 1000, start=1).value == close(0.05452111016)
    assert FIVE.doeblin_mass() == close(0.6)
    assert radii["doeblin"].value == close(0.07324490139)
    assert radii["geometric"].terms["dependence"] == close(1.324491279)
    gaps = np.array([FIVE.absolute_spectral_gap(), FIVE.spectral_gap()])
    assert 1 - gaps == close([0.1915937274, 0.1841162174])
    spectral = functools.partial(bounds.spectral_tail, 1000, spectral_gap=gaps[1])
    assert bounds.radius(spectral, 0.05).value == close(0.05173866853)
    inflation = (np.log(40 * 6561 / 1181) / np.log(40)) ** 0.5
    assert radii["spectral"].value == close(0.05173866853 * inflation)


def test_bernstein_tails():
    moments, gap = {"variance": 14 / 81, "reach": 7 / 9}, FIVE.pseudo_spectral_gap()
    assert gap == close(0.9632918436)
    paulin = bounds.pseudo_spectral_tail(1000, 0.1, pseudo_spectral_gap=gap, **moments)
    assert paulin.value == close(0.07549549875)
    jiang = bounds.bernstein_tail(1000, 0.1, spectral_gap=FIVE.absolute_spectral_gap(), **moments)
    assert jiang.value == close(0.002238449760)


@pytest.mark.parametrize(
    ("learner", "order", "expected"),
    [
        (bounds.rate_optimal_sgd(LINEAR, 2**0.5, 1.0), 1.0, 1 / 6),
        (bounds.rate_optimal_sgd(LINEAR, 2**0.5, 1.5), 3.0, 1 / 4),
        (sgd(step_power=0.5, power=0.3), 1.5, 0.1),
        (sgd(step=0.05), 1.5, 0.1),
        (sgd(step_power=0.2, power=0.4), 1.5, 0),
        (sgd(step_power=0.9, power=0.4), 1.5, 0),
        (mk.KernelSGD(LINEAR, None, mk.PowerDecay(1, 0.1)), 1.5, 0.1),
        (bounds.fixed_regularization_sgd(LINEAR, 0.1), 1.5, 0),
    ],
)
def test_rate_exponents(learner, order, expected):
    assert bounds.rate_exponent(learner, order) == pytest.approx(expected)


FUNCTIONS = {
    "hoeffding": lambda v: bounds.hoeffding_tail(100, 0.3, dependence=1 + v, start_bias=v),
    "doeblin": lambda v: bounds.doeblin_tail(100, 0.3, doeblin_mass=v),
    "spectral": lambda v: bounds.spectral_tail(100, 0.1, spectral_gap=v),
    "bernstein": lambda v: bounds.bernstein_tail(100, 0.1, variance=v, reach=1, spectral_gap=v),
    "paulin": lambda v: bounds.pseudo_spectral_tail(
        100, 0.1, variance=v, reach=1, pseudo_spectral_gap=v
    ),
    "radius": lambda v: bounds.radius(lambda e: bounds.doeblin_tail(100, e, doeblin_mass=v), v / 5),
    "uniform": lambda v: bounds.uniform_deviation_tail(2e5, 0.8, norm_bound=v / 9, **COVERING),
    "ridge": lambda v: bounds.ridge_risk(1e6, v, regularization_error=v / 2, **COVERING),
    "rate": lambda v: bounds.ridge_rate(1e6, error_constant=v, error_exponent=v, **COVERING),
    "online": lambda v: bounds.online_error(
        sgd(v, v, v, v / 3), 50, kernel_bound=1, operator_drift=v, **BILINEAR
    ),
    "printed": lambda v: printed(sgd(v, v, v, v / 3), rate=v),
    "mean": lambda v: bounds.mean_deviation(mk.catalog.Bilinear(v), 500, start=1.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_work_under_jit_vmap_and_grad(name):
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda v: jnp.log(size(FUNCTIONS[name](v))))))
    values, slopes = np.array(both(0.45 + np.array([-1e-6, 0, 1e-6])))
    assert slopes[1] != 0
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 2e-6, rel=1e-5)


def size(bound):
    return jnp.abs(bound.terms.get("log_value", bound.value))
