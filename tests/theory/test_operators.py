import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmk as mk
from jaxmk.theory import IntegralOperator, Problem

FIVE = mk.catalog.FiveState()
POINTS = np.arange(1.0, 6.0)
GAUSSIAN = mk.kernels.Gaussian(1.0)


def random_operator(seed):
    random = np.random.default_rng(seed)
    return IntegralOperator(GAUSSIAN, POINTS, random.dirichlet(np.ones(5))), random.normal(size=5)


def test_regularization_error_matches_reference_values():
    operator = Problem(FIVE).operator(GAUSSIAN)
    errors = [operator.regularization_error(FIVE.target, each) for each in (0.1, 0.001)]
    np.testing.assert_allclose(errors, [534.9232753, 7.207097315], rtol=1e-9)


def test_closed_forms_on_the_bilinear_chain():
    problem = Problem(mk.catalog.Bilinear())
    operator = problem.operator(mk.kernels.Linear(1.0))
    np.testing.assert_allclose(operator.eigenpairs()[0][:3], [1, 1 / 3, 0], atol=1e-14)
    assert operator.effective_dimension(0.1) == pytest.approx(1 / 1.1 + 1 / 1.3)
    assert operator.regularization_error(problem.mean, 0.1) == pytest.approx(0.009 / 1.3)
    for order in (0.5, 1.0, 1.5):
        assert operator.source_norm(problem.mean, order) == pytest.approx(0.3 * 3 ** (order - 0.5))
    assert operator.source_norm(jnp.square, 0.5) == np.inf


@given(st.integers(0, 1000))
def test_eigenpairs_are_orthonormal_and_rebuild_the_kernel(seed):
    operator, values = random_operator(seed)
    eigenvalues, functions = operator.eigenpairs()
    table, weights = np.asarray(functions(POINTS)), np.asarray(operator.weights)
    gram = np.asarray(GAUSSIAN.gram(POINTS))
    np.testing.assert_allclose(table.T @ np.diag(weights) @ table, np.eye(5), atol=1e-9)
    np.testing.assert_allclose(table @ np.diag(eigenvalues) @ table.T, gram, atol=1e-9)
    np.testing.assert_allclose(operator(values)(POINTS), gram @ (weights * values), atol=1e-12)


@given(st.integers(0, 1000), st.floats(0.5, 1.5))
def test_a_target_built_for_an_order_has_its_sources_norm(seed, order):
    operator, source = random_operator(seed)
    target = operator.power(source, order)
    expected = np.sqrt(np.asarray(operator.weights) @ source**2)
    assert operator.source_norm(target, order) == pytest.approx(expected, rel=1e-7)
    assert operator.source_norm(target, 0.5) == pytest.approx(float(target.rkhs_norm()), rel=1e-7)


def test_the_regularized_target_solves_the_weighted_normal_equations():
    operator, values = random_operator(0)
    gram, weights = np.asarray(GAUSSIAN.gram(POINTS)), np.asarray(operator.weights)
    coefficients = np.linalg.solve(gram + 0.05 * np.diag(1 / weights), values)
    np.testing.assert_allclose(operator.regularized_target(values, 0.05).coefficients, coefficients)


@pytest.mark.parametrize("lengthscale", [1.0, 0.01], ids=["distinct", "tied eigenvalues"])
def test_gradients_match_finite_differences(lengthscale):
    def total(numbers):
        kernel = mk.kernels.Gaussian(lengthscale) + numbers[0] * mk.kernels.Gaussian(2.0)
        operator = IntegralOperator(kernel, POINTS)
        return (
            operator.source_norm(jnp.sin, numbers[1])
            + operator.effective_dimension(numbers[2])
            + operator.regularization_error(jnp.sin, numbers[2])
        )

    value = jax.jit(jax.value_and_grad(total))
    at = np.array([1e-12, 1.2, 0.1])
    differences = [(value(at + step)[0] - value(at - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(value(at)[1], differences, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IntegralOperator(GAUSSIAN, POINTS, [1.0, 2.0]), "weights must have shape"),
        (lambda: IntegralOperator(GAUSSIAN, POINTS, -POINTS), "at least 0"),
        (lambda: IntegralOperator(GAUSSIAN, POINTS)(np.ones(4)), "each of 5 points"),
        (lambda: IntegralOperator(GAUSSIAN, POINTS).effective_dimension(0.0), "above 0"),
        (lambda: Problem(np.eye(2)), "mk.FiniteChain"),
        (lambda: IntegralOperator(mk.kernels.Delta(), np.arange(1e6)).eigenpairs(), "dense Gram"),
        (lambda: Problem(FIVE, noise_scale=1.0), "needs a target"),
        (lambda: Problem(FIVE, jnp.sum), "jax.vmap"),
        (lambda: Problem(FIVE, jnp.sin, noise="cauchy"), "'gaussian' or 'uniform'"),
        (lambda: Problem(mk.FiniteChain(np.eye(2))), "more than one stationary law"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("noise", ["gaussian", "uniform"])
def test_observed_noise_has_the_stated_scale(noise):
    outputs = Problem(FIVE, FIVE.target, 0.5, noise=noise).observe(jax.random.key(0), np.ones(9999))
    assert np.mean(outputs) == pytest.approx(14, abs=0.02)
    assert np.std(outputs) == pytest.approx(0.5, rel=0.03)
    assert (np.abs(outputs - 14).max() <= 0.5 * 3**0.5) == (noise == "uniform")
