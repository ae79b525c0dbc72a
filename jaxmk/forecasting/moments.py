"""The conditional mean, covariance, higher moments and generating functions of the next state.

E[Y² | x] − E[Y | x]² would subtract two large estimates to get a small one. So a second
regression learns the powers of the first one's residuals, and everything else follows from those.
"""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from .._core import Data, count, limited_count, namespace, with_fields
from .regression import CenteredModel, Targets, fit_centered, target_rows

if TYPE_CHECKING:
    from ..learners import Learner

Values = Float[np.ndarray, "q *m"]

_LARGEST_EXPONENT = 300
_HIGHEST_ORDER = 100


def positive_part(matrices: Float[Data, "*batch m m"]) -> Float[Data, "*batch m m"]:
    """The nearest positive semi-definite matrices to symmetric ones."""
    xp = namespace(matrices)
    values, vectors = xp.linalg.eigh(matrices)
    roots = vectors * xp.sqrt(xp.maximum(values, 0))[..., None, :]
    return (roots[..., :, None, :] * roots[..., None, :, :]).sum(axis=-1)


class ConditionalMoments(eqx.Module):
    """The law of y given x, as `fit_moments` learns it.

    Each method takes inputs of shape (q,) or (q, d). Unless it says otherwise it returns shape
    (q,) or (q, m), like y, with one value for each coordinate.

    Attributes:
        order: The highest moment that was learnt.
        arguments: Where the generating functions were learnt, of shape (k, m).
    """

    _mean: CenteredModel
    _powers: CenteredModel  # m² products, then m powers for each order from 3, then k exponentials
    _target_shape: tuple[int, ...] = eqx.field(static=True)
    order: int = eqx.field(static=True)
    arguments: Float[np.ndarray, "k m"]

    def mean(self, x: ArrayLike) -> Values:
        """E[y | x]."""
        return self._shaped(self._mean.predict(x))

    def covariance(self, x: ArrayLike) -> Float[np.ndarray, "q m m"]:
        """Cov[y | x], positive semi-definite, of shape (q, m, m). For a scalar y, m is 1."""
        return self._covariance(self._powers.predict(x))

    def variance(self, x: ArrayLike) -> Values:
        """Var[y | x], which is never negative."""
        return self.central_moment(x, 2)

    def central_moment(self, x: ArrayLike, order: int) -> Values:
        """E[(y − E[y | x])^order | x]. Those of even order are never negative."""
        return self._shaped(self._central_moments(x, order)[order])

    def moment(self, x: ArrayLike, order: int) -> Values:
        """E[y^order | x]."""
        central, mean = self._central_moments(x, order), self._mean.predict(x)
        terms = [math.comb(order, k) * central[k] * mean ** (order - k) for k in range(order + 1)]
        return self._shaped(np.sum(terms, axis=0))

    def cumulant(self, x: ArrayLike, order: int) -> Values:
        """The cumulant of y given x: the mean, the variance, μ₃, μ₄ − 3μ₂², and so on."""
        central = self._central_moments(x, order)
        cumulants: dict[int, Targets] = {}
        for n in range(2, order + 1):
            lower = (math.comb(n - 1, k - 1) * cumulants[k] * central[n - k] for k in range(2, n))
            cumulants[n] = central[n] - sum(lower)
        return self.mean(x) if order == 1 else self._shaped(cumulants[order])

    def cumulant_generating(self, x: ArrayLike) -> Float[np.ndarray, "q k"]:
        """ln E[exp⟨s, y⟩ | x] for each s of `arguments`, of shape (q, k)."""
        if not len(self.arguments):
            raise ValueError("The generating functions need fit_moments(..., arguments=[...]).")
        about_mean = self._powers.predict(x)[:, -len(self.arguments) :]
        # By Jensen's inequality the true value about the mean is at least 1.
        return self._mean.predict(x) @ self.arguments.T + np.log(np.maximum(about_mean, 1))

    def moment_generating(self, x: ArrayLike) -> Float[np.ndarray, "q k"]:
        """E[exp⟨s, y⟩ | x] for each s of `arguments`, of shape (q, k). It is never negative."""
        return np.exp(self.cumulant_generating(x))

    def update(self, x: ArrayLike, y: ArrayLike) -> "ConditionalMoments":
        """The moments after further samples, for `KernelSGD` and `KernelRLS`."""
        rows = target_rows(y, self._target_shape)
        before, mean = self._mean.predict_then_update(x, rows)
        # An error before learning overstates the noise, and one after it understates it. For
        # least squares, their product is exactly the growth of the residual sum of squares.
        after = rows - mean.predict(x)
        residuals = np.sign(after) * np.sqrt(np.abs((rows - before) * after))
        _, powers = self._powers.predict_then_update(
            x, _powers_of(residuals, self.order, self.arguments)
        )
        return with_fields(self, _mean=mean, _powers=powers)

    def _shaped(self, columns: Targets) -> Values:
        return columns.reshape(len(columns), *self._target_shape)

    def _covariance(self, powers: Targets) -> Float[np.ndarray, "q m m"]:
        size = len(self._mean.center)
        return np.asarray(positive_part(powers[:, : size**2].reshape(len(powers), size, size)))

    def _central_moments(self, x: ArrayLike, order: int) -> list[Targets]:
        if count(order, "order") > self.order:
            raise ValueError(
                f"Moments were learnt up to order {self.order}. Fit with order={order}."
            )
        powers, size = self._powers.predict(x), len(self._mean.center)
        variance = np.diagonal(self._covariance(powers), axis1=1, axis2=2).copy()
        central = [np.ones_like(variance), np.zeros_like(variance), variance]
        for k in range(3, order + 1):
            learnt = powers[:, size * (size + k - 3) :][:, :size]
            central.append(learnt if k % 2 else np.maximum(learnt, variance ** (k // 2)))
        return central


def _powers_of(residuals: Targets, order: int, arguments: np.ndarray) -> Targets:
    exponents = residuals @ arguments.T
    if (exponents > _LARGEST_EXPONENT).any():
        raise ValueError(
            f"An argument times a residual reaches {exponents.max():.3g}, too large to "
            "exponentiate. Use arguments of the order of 1 / the noise's size."
        )
    products = residuals[:, :, None] * residuals[:, None, :]
    higher = (residuals**k for k in range(3, order + 1))
    flat = products.reshape(len(residuals), residuals.shape[1] ** 2)
    return np.hstack([flat, *higher, np.exp(exponents)])


def fit_moments(
    learner: "Learner",
    x: ArrayLike,
    y: ArrayLike,
    *,
    order: int = 2,
    arguments: ArrayLike | None = None,
) -> ConditionalMoments:
    """Learn the conditional moments of y given x (De Scalzi 2025, chapter 5).

    Args:
        learner: Any learner. With `KernelSGD` or `KernelRLS` the result can be updated.
        x: Inputs, of shape (n,) or (n, d).
        y: Next states, of shape (n,) or (n, m).
        order: The highest moment and cumulant to learn, from 2 to 100.
        arguments: Where to learn the generating functions: shape (k,), or (k, m) for a vector y.

    Examples:
        >>> ridge = mk.KernelRidge(mk.kernels.Gaussian())
        >>> moments = mk.forecasting.fit_moments(ridge, [0.0, 0.0], [9999.0, 10001.0])
        >>> moments.mean([0.0]).round(6), moments.variance([0.0]).round(6)
        (array([10000.]), array([1.]))
    """
    rows, shape = target_rows(y), np.shape(y)[1:]
    order = limited_count(order, "order", _HIGHEST_ORDER, at_least=2)
    points = rows[:0].copy() if arguments is None else target_rows(arguments, shape, "arguments")
    mean = fit_centered(learner, x, rows)
    powers = fit_centered(learner, x, _powers_of(rows - mean.predict(x), order, points))
    return ConditionalMoments(mean, powers, shape, order, points)
