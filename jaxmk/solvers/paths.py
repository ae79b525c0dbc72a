"""Ridge's fits and scores at many values of λ, from one eigendecomposition."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core import eigh, matmul
from ..kernels import Kernel, kernel_table
from .expansion import Expansion
from .factor import Path
from .normal_equations import NormalEquations
from .samples import Samples, sum_over_samples


def _decompose(matrix: Array) -> tuple[Array, Array]:
    spectrum, vectors = eigh(matrix)
    return jnp.maximum(spectrum, 0), vectors


def _solutions(spectrum: Array, projected: Array, penalties: Array) -> tuple[Array, Array]:
    """1 / (eigenvalue + penalty), (r, k), and its product with the projected targets, (r, k·m)."""
    gains = 1 / (spectrum[:, None] + penalties[None, :])
    return gains, (gains[:, :, None] * projected[:, None, :]).reshape(len(spectrum), -1)


def dense_path(kernel: Kernel, samples: Samples, values: Float[Array, " k"]) -> Path:
    """From the whole Gram matrix."""
    size, x = len(samples.x), jnp.asarray(samples.x)
    spectrum, vectors = _decompose(kernel_table(kernel, x, x.T))
    projected = matmul(vectors.T, samples.y)
    gains, solutions = _solutions(spectrum, projected, (size - 1) * values)
    errors = matmul(vectors, solutions).reshape(size, len(values), -1)
    held_out = jnp.mean((errors / matmul(vectors**2, gains)[:, :, None]) ** 2, axis=(0, 2))
    gains, solutions = _solutions(spectrum, projected, size * values)
    misfit = matmul(jnp.sum(projected**2, axis=1), gains)
    return Path(spectrum, held_out, misfit, Expansion(kernel, x, matmul(vectors, solutions)))


def basis_path(
    kernel: Kernel, samples: Samples, system: NormalEquations, values: Float[Array, " k"]
) -> Path:
    """From the samples' normal equations."""
    size, number = len(samples.x), len(values)
    basis, (spectrum, vectors) = system.space, _decompose(system.gram)
    projected = matmul(vectors.T, system.right)
    # Fits without one sample, and then fits to all: their penalties differ by one λ.
    penalties = jnp.concatenate([(size - 1) * values, size * values])
    gains, solutions = _solutions(spectrum, projected, penalties)

    def squared_errors(x: Array, y: Array) -> Array:
        features = matmul(basis.features(kernel, x), vectors)
        fitted = matmul(features, solutions).reshape(len(x), 2 * number, -1)
        leverages = jnp.pad(matmul(features**2, gains[:, :number]), ((0, 0), (0, number)))
        return jnp.sum((y[:, None, :] - fitted) ** 2, axis=2) / (1 - leverages) ** 2

    sums = sum_over_samples(squared_errors, samples, max(solutions.shape), (2 * number,))
    whole = jnp.split(solutions, 2, axis=1)[1]
    squared_norms = jnp.sum(whole.reshape(len(whole), number, -1) ** 2, axis=(0, 2))
    misfit = sums[number:] / penalties[number:] + squared_norms
    fits = Expansion(kernel, basis.centers, basis.coefficients(matmul(vectors, whole)))
    return Path(spectrum, sums[:number] / samples.y.size, misfit, fits)
