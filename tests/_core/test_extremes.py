"""A NaN is never lost in a maximum or a minimum, even by a compiler that skips it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import primitives
from numpy.testing import assert_array_equal

import jaxmk as mk
from jaxmk._core.extremes import max_or_nan, min_or_nan
from jaxmk.bounds import facts
from jaxmk.chains import mixing
from jaxmk.theory import Problem
from jaxmk.theory.spectral import negligible

MATRIX = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]])
STATES, FAULTY_STATES = np.array([-1.0, 0.5, 2.0]), np.array([-1.0, np.nan, 2.0])
FAULTY_MATRIX = MATRIX * np.array([[1], [np.nan], [1]])


@pytest.fixture(autouse=True, scope="module")
def _reductions_skip_nan():
    """As those of jaxlib 0.10.2 do from 4,096 elements on, but at any size on any version."""

    def skipping(bind, neutral):
        def bind_without_nan(values, **options):
            if jnp.issubdtype(values.dtype, jnp.floating):
                values = jnp.where(jnp.isnan(values), neutral, values)
            return bind(values, **options)

        return bind_without_nan

    with pytest.MonkeyPatch.context() as patch:
        for each, neutral in (primitives.reduce_max_p, -np.inf), (primitives.reduce_min_p, np.inf):
            patch.setattr(each, "bind", skipping(each.bind, neutral))
        jax.clear_caches()
        assert (jnp.max(FAULTY_STATES), jnp.min(FAULTY_STATES)) == (2, -1)
        yield
    jax.clear_caches()


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_extremes_are_those_of_numpy(axis):
    values = np.random.default_rng(0).normal(size=(70, 80))
    values[3, 5], values[8, 9], values[20, 30] = np.nan, np.inf, -np.inf
    for part in values, values[4:]:
        assert_array_equal(max_or_nan(jnp.asarray(part), axis), part.max(axis))
        assert_array_equal(min_or_nan(jnp.asarray(part), axis), part.min(axis))


def test_nan_is_not_negligible_and_is_no_scale():
    zeros = jnp.zeros(3)
    assert negligible(zeros, jnp.asarray(STATES))
    assert not negligible(zeros * FAULTY_STATES, jnp.asarray(STATES))
    assert not negligible(zeros, jnp.asarray(FAULTY_STATES))


@pytest.mark.parametrize("measure", ["worst_distance", "dobrushin", "doeblin_mass", "alpha_mixing"])
def test_a_deviation_with_nan_has_no_coefficient(measure):
    law = jnp.full(3, 1 / 3)
    assert np.isnan(getattr(mixing, measure)(jnp.asarray(FAULTY_MATRIX) - 1 / 3, law))


def test_a_traced_matrix_with_nan_does_not_pass_for_one_that_mixes():
    @jax.jit
    def constants(matrix):
        chain = mk.FiniteChain(matrix, STATES)
        distances = chain.tv_distance(2), chain.tv_rate(4).scale, chain.wasserstein_contraction()
        return jnp.stack(distances), chain.mixing_time()

    distances, time = constants(FAULTY_MATRIX)
    assert np.isnan(distances).all()
    assert time == np.inf


def test_traced_states_with_nan_have_no_range():
    @jax.jit
    def ranges(states):
        chain = mk.FiniteChain(MATRIX, states)
        problem = Problem(chain)
        largest = facts.output_bound(problem).value, facts.noise_bound(problem)
        return jnp.stack([*chain.support, chain.noise_scale(), *largest])

    assert_array_equal(ranges(STATES), [-1, 2, 1.5, 2, 3])
    assert_array_equal(ranges(FAULTY_STATES), [np.nan, np.nan, np.nan, np.inf, np.nan])


def test_a_kernel_or_a_target_that_is_nan_at_one_state_is_not_bounded():
    @jax.jit
    def verdicts(shift):
        def root(x):
            return jnp.sqrt(x + shift)

        problem = Problem(mk.FiniteChain(MATRIX, STATES), root)
        found = (
            facts.kernel_bound(mk.kernels.FromFeatures(root), problem),
            facts.output_bound(problem),
            facts.moment_bound(problem),
        )
        return jnp.stack([each.hypothesis("it is bounded").holds for each in found])

    assert verdicts(1.5).all()
    assert not verdicts(0.5).any()
