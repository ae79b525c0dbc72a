"""Summed matrix products, which the releases of jaxlib that jaxmk excludes get wrong on CPUs.

Nothing in jaxmk works around that, so these tests notice if a later release has the fault again.
It shows only in optimised code, with `XLA_FLAGS=` as in `.ci/run`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk._core.linalg import matmul
from tests.references import gaussian_gram


def test_a_product_followed_by_a_sum_is_right_in_its_last_row():
    rows = np.arange(16_385.0)[:, None] * np.array([1.0, 0, 0])
    squares = jax.jit(jax.vmap(lambda row: jnp.sum(matmul(jnp.eye(3), row) ** 2)))(rows)
    assert_allclose(squares, rows[:, 0] ** 2)


def test_batched_gradients_of_summed_vector_predictions():
    centers, queries = np.linspace(0, 1, 256), np.linspace(0, 1, 15)

    def total(lengthscale):
        kernel = mk.kernels.Gaussian(lengthscale)
        return mk.solvers.Expansion(kernel, centers, np.ones((256, 2)))(queries).sum()

    scales, squared = np.array([0.4, 0.3]), (queries[:, None] - centers) ** 2
    expected = [2 * np.sum(gaussian_gram(queries, centers, s) * squared) / s**3 for s in scales]
    assert_allclose(jax.jit(jax.vmap(jax.grad(total)))(scales), expected)
