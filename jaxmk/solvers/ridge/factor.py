"""The two classes behind every ridge solver, `Solver` and `Factor`, and what follows from them.

Ridge is the mean of a Gaussian process, so one factorisation also gives held-out errors, the
marginal likelihood and the posterior variance (Rasmussen and Williams, 2006, §2.2 and §5.4).
"""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from ..._core import Module, Scalar, Status, add_to_diagonal, flag, matmul, solve_positive
from ...kernels import Kernel, kernel_table
from ..expansion import Expansion
from ..products import map_rows
from ..samples import Samples, take
from ..spaces import Buffer, Solution, kernel_errors

Function = Callable[[Float[Array, "q d"]], Float[Array, "q m"]]
Fit = tuple["PenalizedSolution", Int[Array, ""]]  # what a model keeps, and its status


class Solver(Module):
    """How a kernel system is represented and solved. A subclass defines `factorize`.

    That is all that `KernelRidge`, its objectives, its confidence band and studies of it need.
    """

    def factorize(self, kernel: Kernel, samples: Samples, penalty: Scalar) -> "Factor":
        """The ridge system of the samples. It is pure JAX, and is called under `jit`."""
        raise ValueError(f"{type(self).__name__} does not define factorize.")


class Factor(Module):
    """The system of the f that minimises Σ w_i (f(x_i) − y_i)² + penalty · ‖f‖²_K.

    `Solver.factorize` returns one. A subclass adds its own fields, and defines `solve`,
    `posterior_covariance` and `log_determinant` in JAX. Below, G is the Gram matrix, W holds the
    weights, and a is the penalty.

    Attributes:
        kernel: K.
        samples: The samples and their weights.
        penalty: a.
    """

    kernel: Kernel
    samples: Samples
    penalty: Scalar

    @abc.abstractmethod
    def solve(self) -> Function:
        """f, from shape (q, d) to (q, m), as a pytree: an `Expansion` or a `tree_util.Partial`."""

    @abc.abstractmethod
    def posterior_covariance(self, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
        """K(x, z) − k_xᵀ(G + aW⁻¹)⁻¹k_z for each pair of the points."""

    @abc.abstractmethod
    def log_determinant(self) -> Scalar:
        """ln det(I + WG / a)."""

    def kernel_error(self) -> Scalar:
        """The largest error in an entry of G, which a confidence band checks. Unknown is inf."""
        return jnp.full_like(self.penalty, jnp.inf)

    def posterior_variance(self, points: Float[Array, "q d"]) -> Float[Array, " q"]:
        """The diagonal of `posterior_covariance`."""
        return jax.vmap(lambda point: self.posterior_covariance(point[None])[0, 0])(points)

    def leverages(self) -> Float[Array, " n"]:
        """∂f(x_i)/∂y_i for each sample."""
        variances = map_rows(self.posterior_variance, jnp.asarray(self.samples.x), 256)
        return self.samples.weights * variances / self.penalty

    # jaxmk's own factors override the rest with what is faster or more stable. The scores are for
    # samples without weights.

    def _misses(self) -> ArrayLike:
        """Whether landmarks fall short of their tolerance."""
        return False

    def _solution(self, allow_zero_penalty: bool) -> Fit:
        """What a model keeps, and its status. A penalty of 0 needs `allow_zero_penalty`."""
        x, _, _, size = self.samples
        dual = self._residuals() * self.samples.weights[:, None]
        solution = FactoredSolution(
            Buffer(jnp.asarray(x), jnp.int32(size)), dual, self, self.solve()
        )
        return solution, flag(Status.OK, ~jnp.isfinite(dual).all(), Status.ILL_CONDITIONED)

    def _residuals(self) -> Float[Array, "n m"]:
        """y − f(x) at each sample."""
        x, y, _, _ = self.samples
        fitted = map_rows(self.solve(), jnp.asarray(x), 256)
        if fitted.shape != y.shape:
            raise ValueError(
                f"The function that {type(self).__name__}.solve returns must give shape {y.shape} "
                f"at the samples, but gave {fitted.shape}."
            )
        return jnp.subtract(y, fitted)

    def _leave_one_out(self) -> Scalar:
        """The mean of (residual / (1 − leverage))², which is the error of the fit to all others."""
        return jnp.mean((self._residuals() / (1 - self.leverages()[:, None])) ** 2)

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        """The errors in each window of rows, of the fit to all other rows.

        They are (I − H)⁻¹ times the window's residuals, where H is its block of the hat matrix.
        """
        residuals = self._residuals()

        def errors(start: Array) -> Array:
            window = take(self.samples, start + jnp.arange(length, dtype=start.dtype))
            hat = self.posterior_covariance(window.x) / self.penalty
            return solve_positive(add_to_diagonal(-hat, 1), residuals[window.rows])

        return jax.lax.map(errors, starts)

    def _likelihood_terms(self) -> tuple[Scalar, Scalar]:
        """Σ yᵀ(G + aI)⁻¹y over the outputs, and ln det(G + aI)."""
        misfit = jnp.sum(self.samples.y * self._residuals()) / self.penalty
        return misfit, self.log_determinant() + len(self.samples.x) * jnp.log(self.penalty)


class Posterior(Module):
    """K(x, z) − k_xᵀ(G + aI)⁻¹k_z = K(x, z) − ⟨v_x, v_z⟩ + ⟨R v_x, R v_z⟩.

    Here v_x = whitening @ K(centers, x). A dense system has no R, the `remainder`. The methods
    are those of a `Factor`.
    """

    kernel: Kernel
    centers: Float[Array, "n d"]
    whitening: Float[Array, "n n"]
    remainder: Float[Array, "n n"] | None
    log_det: Scalar

    def _parts(self, points: Float[Array, "q d"]) -> tuple[Array, Array]:
        """v_x and R v_x for each point."""
        explained = matmul(kernel_table(self.kernel, points, self.centers.T), self.whitening.T)
        if self.remainder is None:
            return explained, explained[:, :0]
        return explained, matmul(explained, self.remainder.T)

    def posterior_variance(self, points: Float[Array, "q d"]) -> Float[Array, " q"]:
        explained, restored = self._parts(points)
        return kernel_errors(self.kernel, points, explained)[0] + jnp.sum(restored**2, axis=1)

    def posterior_covariance(self, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
        explained, restored = self._parts(points)
        prior = kernel_table(self.kernel, points, points.T)
        return prior - matmul(explained, explained.T) + matmul(restored, restored.T)

    def log_determinant(self) -> Scalar:
        return self.log_det


class PenalizedSolution(Solution):
    """The solution of a ridge system, with enough of the system to give its posterior."""

    @abc.abstractmethod
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior | Factor:
        """The posterior, for a positive penalty."""

    def fitted_sums(self, kernel: Kernel, penalty: Scalar) -> tuple[Scalar, Scalar]:
        """Σ w |f(x)|² over the samples, and the sum of their leverages."""
        raise ValueError("This model's solver gives no estimate of the sampling error.")


class BuiltInFactor(Factor):
    """One of jaxmk's factors, which defines `_solution` and takes its public methods from that."""

    def solve(self) -> Expansion:
        return self._solution(True)[0].expansion(self.kernel)

    def posterior_covariance(self, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
        posterior = self._solution(False)[0].posterior(self.kernel, self.penalty)
        return posterior.posterior_covariance(points)

    def log_determinant(self) -> Scalar:
        return self._solution(False)[0].posterior(self.kernel, self.penalty).log_determinant()


class FactoredSolution(PenalizedSolution):
    """The fit of a user's solver. Its coordinates are the weighted residuals."""

    factor: Factor
    function: Function

    def kernel_error(self, kernel: Kernel) -> Scalar:
        return jnp.asarray(self.factor.kernel_error(), self.coordinates.dtype)

    def values(self, kernel: Kernel, points: Float[Array, "q d"]) -> Float[Array, "q m"]:
        return map_rows(self.function, points, 256)

    def expansion(self, kernel: Kernel) -> Expansion:
        if not isinstance(self.function, Expansion):
            raise ValueError(
                f"This model has no expansion or RKHS norm: {type(self.factor).__name__}.solve "
                "does not return a mk.solvers.Expansion."
            )
        return self.function

    def norm(self, kernel: Kernel) -> Scalar:
        return self.expansion(kernel).rkhs_norm()

    def posterior(self, kernel: Kernel, penalty: Scalar) -> Factor:
        return self.factor
