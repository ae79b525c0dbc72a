import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk import kernels
from jaxmk.theory import kernel_constants

LEAST = [
    kernels.Gaussian(0.7),
    kernels.Laplacian(0.7),
    kernels.Matern32(0.7),
    kernels.Matern52(0.7),
    kernels.Periodic(1.5, 0.8),
    kernels.Linear(0.0),
    kernels.Polynomial(3, 0.5),
    kernels.GeometricSeries(0.6),
    3.0 * kernels.Gaussian(0.7),
]
COMPOSITE = [
    kernels.Laplacian(2.0) + kernels.Linear(1.0),
    kernels.Gaussian(0.5) * kernels.Polynomial(2),
]
GRID = np.linspace(-1, 1, 801)


def on_a_grid(kernel, exponent):
    gram = np.asarray(kernel.gram(GRID))
    apart = np.abs(GRID[:, None] - GRID[None, :]) + np.eye(len(GRID))
    squared = np.diag(gram)[:, None] + np.diag(gram)[None, :] - 2 * gram
    slopes = [np.abs(column[:, None] - column[None, :]) / apart**exponent for column in gram[::200]]
    return np.sqrt(np.diag(gram).max()), (squared / apart ** (2 * exponent)).max(), np.max(slopes)


def fields(constants):
    return np.array([constants.bound, constants.increment, constants.seminorm])


@pytest.mark.parametrize("kernel", LEAST, ids=lambda kernel: type(kernel).__name__)
def test_constants_are_the_least_that_a_grid_allows(kernel):
    constants = kernel_constants(kernel, (-1, 1))
    observed = np.array(on_a_grid(kernel, constants.exponent))
    assert (observed <= fields(constants) * (1 + 1e-8)).all()
    np.testing.assert_allclose(observed, fields(constants), rtol=0.02)


@pytest.mark.parametrize(
    ("kernel", "exponent"), [*((kernel, None) for kernel in COMPOSITE), (LEAST[0], 0.4)]
)
def test_combinations_and_lower_exponents_stay_above_a_grid(kernel, exponent):
    constants = kernel_constants(kernel, (-1, 1), exponent)
    assert (np.array(on_a_grid(kernel, constants.exponent)) <= fields(constants) + 1e-9).all()


def test_holder_norms_match_reference_values():
    norms = [kernel_constants(type(kernel)(1.0), (0, 1)).holder_norm for kernel in LEAST[:4]]
    np.testing.assert_allclose(norms, [1.792501414, 2.067932633, 2.296600045, 1.979597997], 1e-9)


def test_constants_are_differentiable_in_the_kernel():
    slope = jax.grad(lambda scale: kernel_constants(kernels.Gaussian(scale), (0, 1)).increment)(2.0)
    assert slope == pytest.approx(-2 / 2.0**3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((kernels.Laplacian(), (0, 1), 0.6), "at most 0.5"),
        ((kernels.FromFunction(jnp.minimum), (0, 1)), "built-in"),
        ((kernels.Gaussian(), (1, 0)), "low < high"),
        ((kernels.Gaussian([1.0, 2.0]), (0, 1)), "one input"),
        ((kernels.GeometricSeries(1.0), (0, 2)), "shorter"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mk.theory.kernel_constants(*arguments)
