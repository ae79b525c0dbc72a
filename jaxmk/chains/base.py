"""What every chain can be asked, and the chain of a user's own step function."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .._core import (
    Data,
    Scalar,
    Tree,
    as_float,
    as_pytree_function,
    count,
    default_float,
    is_traced,
    limited_count,
    parameter,
    require_finite,
)

_MOST_NOISE = 10**7  # uniforms in one step


class UnknownQuantity(ValueError):
    """A chain was asked for something that it does not know exactly."""


class GeometricRate(NamedTuple):
    """A distance that is at most `scale * rate**n` after n steps. A rate of 1 promises nothing."""

    scale: Scalar
    rate: Scalar

    @classmethod
    def from_contraction(
        cls, contraction: ArrayLike, distance: ArrayLike, exponent: ArrayLike = 1.0
    ) -> "GeometricRate":
        """The rate in the dual of a Hölder space that a Wasserstein-1 contraction gives.

        That norm is at most the Wasserstein-1 distance to the power of the Hölder exponent.

        Args:
            contraction: The factor by which one step shrinks Wasserstein-1 distances.
            distance: The Wasserstein-1 distance from the start to the stationary law, or more:
                the length of the interval of states, say.
            exponent: The Hölder exponent, in (0, 1].

        Examples:
            >>> float(mk.chains.GeometricRate.from_contraction(0.25, 1.0, exponent=0.5).rate)
            0.5
        """
        factor = jnp.asarray(parameter(contraction, "contraction", at_least=0))
        power = jnp.asarray(parameter(exponent, "exponent", above=0, at_most=1), factor.dtype)
        return cls(jnp.asarray(distance, factor.dtype) ** power, factor**power)


class AbstractChain(eqx.Module):
    """A Markov chain x' = step(x, u), where u is uniform strictly inside (0, 1).

    Subclasses define `step`, and whichever other methods they can answer exactly. The rest raise
    `UnknownQuantity`. Total variation is tv(a, b) = sup_A |a(A) - b(A)|, in [0, 1]; P is the
    transition kernel and π the stationary law. A number of steps `n` may be an array.
    """

    @abc.abstractmethod
    def step(self, x: Array, u: Array) -> Array:
        """The state after `x`, given uniform noise `u` of shape `noise_shape`."""

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the noise that one step takes."""
        return ()

    @property
    def is_estimate(self) -> bool:
        """Whether the chain only approximates another, so that its constants guarantee nothing."""
        return False

    @property
    def support(self) -> tuple[Any, Any] | None:
        """The least and the greatest value of a scalar state, or None if they are unknown."""
        return None

    def conditional_mean(self, x: ArrayLike) -> Array:
        """E[X' | X = x] at states of shape (n,) or (n, d), in the same shape."""
        raise self._unknown("conditional mean")

    def conditional_variance(self, x: ArrayLike) -> Array:
        """The variance of each coordinate of X' given X = x, in the shape of `x`."""
        raise self._unknown("conditional variance")

    def noise_scale(self) -> Scalar:
        """A sub-Gaussian scale of each coordinate of X' given X, valid at every state."""
        raise self._unknown("noise scale")

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        """About `num_points` states, and weights, whose weighted sums are integrals over π."""
        raise self._unknown("stationary law")

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        """Independent draws from π, one in each row."""
        raise self._unknown("stationary law")

    def tv_distance(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Array:
        """The total variation from π after n steps: from a given start, or else from the worst."""
        raise self._unknown("distance from stationarity")

    def dobrushin(self, n: ArrayLike = 1) -> Array:
        """The largest total variation between the laws, after n steps, from two states."""
        raise self._unknown("Dobrushin coefficient")

    def doeblin_mass(self, n: ArrayLike = 1) -> Array:
        """The mass that the laws after n steps from all states have in common."""
        raise self._unknown("Doeblin mass")

    def beta_mixing(self, n: ArrayLike) -> Array:
        """The total variation from (X_0, X_n) to an independent pair, for a stationary start."""
        raise self._unknown("beta-mixing coefficient")

    def tv_rate(self) -> GeometricRate:
        """Constants with `tv_distance(n) <= scale * rate**n` for all n ≥ 1, of least product."""
        raise self._unknown("rate of convergence")

    def holder_rate(self, start: ArrayLike | None = None, exponent: float = 1.0) -> GeometricRate:
        """Constants with ‖law after n steps - π‖ ≤ `scale * rate**n` for all n ≥ 0.

        The norm is dual to sup |f| + sup |f(x) - f(z)| / |x - z|^exponent. This is the hypothesis
        of De Scalzi (2025), and is weaker than convergence in total variation. Without a `start`,
        the constants hold from every state.
        """
        parameter(exponent, "exponent", above=0, at_most=1)
        scale, rate = self.tv_rate()
        return GeometricRate(2 * jnp.maximum(scale, self.tv_distance(0, start)), rate)

    def wasserstein_contraction(self) -> Scalar:
        """The least c with W₁(P(x, ·), P(z, ·)) ≤ c |x - z| for all states x and z."""
        raise self._unknown("Wasserstein contraction")

    def spectral_gap(self) -> Scalar:
        """1 - the top of the spectrum of (P + P*)/2 on functions of mean 0, and at most 1."""
        raise self._unknown("spectral gap")

    def absolute_spectral_gap(self) -> Scalar:
        """1 - the norm of P on functions of mean 0 in L²(π)."""
        raise self._unknown("spectral gap")

    def pseudo_spectral_gap(self) -> Scalar:
        """The largest (1 - ‖Pⁿ‖²)/n, with the norm of `absolute_spectral_gap` (Paulin 2015)."""
        raise self._unknown("spectral gap")

    def _as_state(self, value: Any) -> Data:
        """A start as an array of the dtype that the whole path will have."""
        state = as_float(value, "x0")
        require_finite(state, "x0")
        return state

    def _typical_interval(self) -> tuple[Any, Any] | None:
        """An interval that the chain practically never leaves."""
        return self.support

    def _unknown(self, quantity: str) -> UnknownQuantity:
        return UnknownQuantity(
            f"The {quantity} of a {type(self).__name__} is not known exactly. For a scalar state, "
            "jaxmk.chains.discretize gives an estimate."
        )


class Chain(AbstractChain):
    """The chain x' = step(x, u), for any function that JAX can trace.

    Args:
        step: Takes a state (a number or a vector) and noise that is uniform strictly inside
            (0, 1), and returns the next state. Paths are differentiable in what it closes over,
            and in its arrays if it is an Equinox module.
        noise_shape: The shape of the noise for one step.

    Examples:
        >>> chain = mk.Chain(lambda x, u: 0.5 * x + jax.scipy.special.ndtri(u))
        >>> mk.simulate(jax.random.key(0), chain, 0.0, 100).shape
        (101,)
    """

    function: Callable[[Array, Array], Array]
    _noise_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, step: Callable[[Array, Array], Array], noise_shape: int | tuple[int, ...] = ()
    ) -> None:
        self.function = as_pytree_function(step, "step")
        self._noise_shape = checked_shape(noise_shape, "noise_shape")

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self._noise_shape

    def step(self, x: Array, u: Array) -> Array:
        return jnp.asarray(self.function(x, u))

    def _as_state(self, value: Any) -> Data:
        state = super()._as_state(value)
        given = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        if given.dtype.kind not in "iu":
            return state
        # A start of 0 may mean a count or a real number: the step's result tells which.
        noise = jax.ShapeDtypeStruct(self.noise_shape, default_float())
        with jax.numpy_dtype_promotion("standard"):
            following = jax.eval_shape(lambda x, u: self.step(x, u), given, noise)
        return given if following.dtype.kind in "iub" else state


def checked_shape(shape: int | tuple[int, ...], name: str) -> tuple[int, ...]:
    """The shape of one step's noise or action, within the limit."""
    sizes = tuple(count(size, name) for size in np.ravel(shape).tolist())
    limited_count(math.prod(sizes), f"The size of {name}", _MOST_NOISE)
    return sizes


def require_chain(chain: object) -> AbstractChain:
    """The argument itself, if it is a chain."""
    if hasattr(chain, "under"):
        raise ValueError(
            "This chain takes actions. Close the loop with its under(policy), or give mk.simulate "
            "its actions=."
        )
    if not isinstance(chain, AbstractChain):
        raise ValueError(
            f"Expected a chain, but got a {type(chain).__name__}. Wrap a step function in "
            "mk.Chain, and a transition matrix in mk.FiniteChain."
        )
    return chain


def as_steps(n: Any) -> Data:
    """Numbers of steps as an array, NumPy if concrete. Floats can hold those beyond int32."""
    if is_traced(n):
        return jnp.asarray(n)
    steps = np.asarray(n)
    is_whole = steps.dtype.kind in "iuf" and np.isfinite(steps).all() and not (steps % 1).any()
    if not is_whole or (steps < 0).any():
        raise ValueError(f"A number of steps must be a whole number of at least 0, but is {n}.")
    return steps


def is_stationary(start_distribution: Any) -> bool:
    """Whether a start distribution is the word "stationary". Any other word is an error."""
    if isinstance(start_distribution, str) and start_distribution != "stationary":
        raise ValueError(
            f'The only name of a start_distribution is "stationary", not "{start_distribution}".'
        )
    return isinstance(start_distribution, str)


def raise_where(value: Tree, has_failed: ArrayLike, message: str) -> Tree:
    """`value`, unless a check has failed: that raises at once if concrete, else at run time."""
    if is_traced(has_failed):
        return eqx.error_if(value, has_failed, message)
    if has_failed:
        raise ValueError(message)
    return value
