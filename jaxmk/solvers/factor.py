"""A ridge system as a solver has prepared it, and all that follows from one."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from .._core import Module, Scalar, Status, add_to_diagonal, flag, solve_positive
from ..kernels import Kernel
from .expansion import Expansion
from .posterior import Posterior
from .products import map_rows
from .samples import Samples, take
from .solution import Solution
from .spaces import Buffer

Function = Callable[[Float[Array, "q d"]], Float[Array, "q m"]]


class Path(NamedTuple):
    """Ridge at k regularizations.

    Attributes:
        spectrum: The eigenvalues of G.
        misfit: Σ yᵀ(G + aI)⁻¹y over the outputs.
        fits: The k fits, with their outputs side by side.
    """

    spectrum: Float[Array, " r"]
    leave_one_out: Float[Array, " k"]
    misfit: Float[Array, " k"]
    fits: Expansion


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

    def _solution(self, may_vanish: bool) -> tuple["PenalizedSolution", Int[Array, ""]]:
        """What a model keeps, and its status. The penalty may be 0 only if `may_vanish`."""
        x, _, _, size = self.samples
        dual = self._residuals() * self.samples.weights[:, None]
        solution = FactoredSolution(
            Buffer(jnp.asarray(x), jnp.int32(size)), dual, self, self.solve()
        )
        return solution, flag(Status.OK, ~jnp.isfinite(dual).all(), Status.ILL_CONDITIONED)

    def _residuals(self) -> Float[Array, "n m"]:
        x, y, _, _ = self.samples
        fitted = map_rows(self.solve(), jnp.asarray(x), 256)
        if fitted.shape != y.shape:
            raise ValueError(
                f"The function that {type(self).__name__}.solve returns must give shape {y.shape} "
                f"at the samples, but gave {fitted.shape}."
            )
        return jnp.subtract(y, fitted)

    def _leave_one_out(self) -> Scalar:
        """The mean squared error at each sample of the fit to all others."""
        return jnp.mean((self._residuals() / (1 - self.leverages()[:, None])) ** 2)

    def _window_errors(self, starts: Int[Array, " k"], length: int) -> Float[Array, "k length m"]:
        """The errors in each window of rows, of the fit to all other rows."""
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

    def _path(self, regularizations: Float[Array, " k"]) -> Path:
        """The fits and their scores at other values of λ, from one eigendecomposition."""
        raise ValueError("ridge_path needs the solver Auto(), Exact() or LowRank(...).")


class PenalizedSolution(Solution):
    """The solution of a ridge system, with enough of the system to give its posterior."""

    @abc.abstractmethod
    def posterior(self, kernel: Kernel, penalty: Scalar) -> Posterior | Factor:
        """The posterior, for a positive penalty."""

    def fitted_sums(self, kernel: Kernel, penalty: Scalar) -> tuple[Scalar, Scalar]:
        """Σ w |f(x)|² over the samples, and the sum of their leverages."""
        raise ValueError("This model's solver gives no estimate of the sampling error.")


class OwnFactor(Factor):
    """One of jaxmk's factors. It takes, for each question, the decomposition that costs least."""

    @abc.abstractmethod
    def _posterior(self) -> Posterior: ...

    def solve(self) -> Expansion:
        return self._solution(may_vanish=True)[0].expansion(self.kernel)

    def posterior_covariance(self, points: Float[Array, "q d"]) -> Float[Array, "q q"]:
        return self._posterior().posterior_covariance(points)

    def log_determinant(self) -> Scalar:
        return self._posterior().log_det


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
