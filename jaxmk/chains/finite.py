"""Chains on finitely many states, for which everything can be computed exactly."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy import sparse

from .._core import (
    Data,
    as_float,
    is_traced,
    limited_count,
    matmul,
    max_or_nan,
    min_or_nan,
    namespace,
    parameter,
    require_memory,
    sample_count,
)
from . import graphs, mixing, spectra, structure
from .base import AbstractChain, GeometricRate, Scalar, is_stationary
from .draws import draw, open_uniform
from .states import as_laws, as_states, as_transition_matrix, locate

_LONGEST_HORIZON = 10**6
_LONGEST_STRIDE = 2**64
_SEVERAL_LAWS = (
    "The chain has several closed classes, so it has more than one stationary law. "
    "stationary_distributions() lists them."
)


class FiniteChain(AbstractChain):
    """A chain given by its transition matrix. It answers every question of `AbstractChain`.

    On a chain with several closed classes, π means the stationary law of the first. Such a chain,
    like a periodic one, stays far from π: its rate is 1 and its mixing time is infinite.

    Args:
        transition_matrix: Shape (N, N); row i is the law of the state after state i. Rows must sum
            to 1 within 1e-4, and are then scaled to do so exactly.
        states: The distinct values that paths take, of shape (N,) or (N, d). By default 0..N-1.
        is_estimate: Marks a matrix that only approximates the chain of interest.

    Examples:
        >>> chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]])
        >>> chain.stationary_distribution().round(6).tolist()
        [0.75, 0.25]
        >>> float(chain.mixing_time(0.25))
        3.0
    """

    transition_matrix: Float[Data, "N N"]
    states: Data
    _is_estimate: bool = eqx.field(static=True)

    def __init__(
        self, transition_matrix: Any, states: Any = None, *, is_estimate: bool = False
    ) -> None:
        self.transition_matrix = as_transition_matrix(transition_matrix)
        size = len(self.transition_matrix)
        self.states = as_states(np.arange(size) if states is None else states, size)
        self._is_estimate = bool(is_estimate)

    @property
    def num_states(self) -> int:
        """The number of states, N."""
        return len(self.states)

    @property
    def is_estimate(self) -> bool:
        return self._is_estimate

    @property
    def support(self) -> tuple[Any, Any] | None:
        values = as_float(self.states, "states")
        if values.ndim > 1:
            return None
        if is_traced(values):
            return min_or_nan(jnp.asarray(values)), max_or_nan(jnp.asarray(values))
        return values.min(), values.max()

    @property
    def _matrix(self) -> Float[Array, "N N"]:
        return jnp.asarray(self.transition_matrix)

    @property
    def _values(self) -> Array:
        return jnp.asarray(self.states, self._matrix.dtype)

    def _long_run(self) -> tuple[Array, Array, Array]:
        return self._matrix, self.stationary_distribution(throw=False), self.is_ergodic()

    def index_of(self, state: ArrayLike) -> Int[Data, ""]:
        """The row of one state's value. A traced value is matched to the nearest state."""
        value = as_float(state, "The state")
        if value.shape != self.states.shape[1:]:
            raise ValueError(
                f"A state of this chain has shape {self.states.shape[1:]}, not {value.shape}."
            )
        return self._locate(value[None])[0]

    def _locate(self, x: ArrayLike) -> Data:
        return locate(self.states, x, exact=True)

    def step(self, x: Array, u: Array) -> Array:
        row = self._matrix[self.index_of(x)]
        return jnp.asarray(self.states)[draw(row, jnp.asarray(u, row.dtype))]

    def conditional_mean(self, x: ArrayLike) -> Array:
        return matmul(self._matrix, self._values)[self._locate(x)].reshape(np.shape(x))

    def conditional_variance(self, x: ArrayLike) -> Array:
        return _variances(self._matrix, self._values)[self._locate(x)].reshape(np.shape(x))

    def noise_scale(self) -> Scalar:
        return _half_range(self._matrix, self._values)

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return self._values, self.stationary_distribution()

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        law = self.stationary_distribution()
        uniforms = open_uniform(key, (sample_count(num_samples),), law.dtype)
        return jnp.asarray(self.states)[draw(law, uniforms)]

    def stationary_distribution(self, throw: bool = True) -> Float[Array, " N"]:
        """The stationary law. Several are an error, unless `throw=False` asks for the first."""
        law = structure.first_law(self._matrix)
        if not throw:
            return law
        several = structure.num_closed_classes(self._matrix) > 1
        if is_traced(several):
            return eqx.error_if(law, several, _SEVERAL_LAWS)
        if several:
            raise ValueError(_SEVERAL_LAWS)
        return law

    def stationary_distributions(self) -> Float[Array, "classes N"]:
        """The stationary law of each closed class; all others are mixtures of them. Eager."""
        roots = np.flatnonzero(structure.closed_class_roots(self._matrix))
        return jnp.stack([structure.class_law(self._matrix, root) for root in roots])

    def communicating_classes(self) -> list[np.ndarray]:
        """The row indices in each set of states that lead to each other. Eager."""
        return graphs.communicating_classes(sparse.csr_array(np.asarray(self.transition_matrix)))

    def is_irreducible(self) -> Bool[Array, ""]:
        """Whether every state leads to every other."""
        return structure.reachable(self._matrix).all()

    def is_ergodic(self) -> Bool[Array, ""]:
        """Whether the law converges to the same limit from every start. States may be transient."""
        return structure.is_ergodic(self._matrix)

    def is_reversible(self) -> Bool[Array, ""]:
        """Whether π_i P_ij = π_j P_ji, up to rounding, for every stationary law π."""
        return structure.is_reversible(self._matrix)

    def period(self) -> Int[Array, ""]:
        """The period; with several closed classes, the least common multiple of theirs."""
        return structure.period(self._matrix)

    def distribution(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Float[Array, "... N"]:
        """The law after n steps from a state's value, a probability vector or "stationary"."""
        law = self._start_law(start, start_distribution)
        if isinstance(n, int) and n == 0:
            return law
        return mixing.after_steps(mixing.law_from, self._matrix, n, law)

    def _start_law(self, start: Any, start_distribution: Any) -> Float[Array, " N"]:
        if (start is None) == (start_distribution is None):
            raise ValueError("Give either start or start_distribution, and not both.")
        dtype = self._matrix.dtype
        if start is not None:
            return jax.nn.one_hot(self.index_of(start), self.num_states, dtype=dtype)
        if is_stationary(start_distribution):
            return self.stationary_distribution()
        if np.shape(as_float(start_distribution, "start_distribution")) != (self.num_states,):
            raise ValueError(
                f"start_distribution needs one probability for each of the {self.num_states} "
                f"states, but has shape {np.shape(start_distribution)}."
            )
        return jnp.asarray(as_laws(start_distribution, "start_distribution", dtype))

    def tv_distance(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Array:
        if start is None and start_distribution is None:
            return mixing.after_steps(mixing.worst_distance, self._matrix, n)
        if start is None and is_stationary(start_distribution):
            return jnp.zeros(np.shape(n), self._matrix.dtype)
        law = self._start_law(start, start_distribution)
        return mixing.after_steps(mixing.distance_from, self._matrix, n, law)

    def dobrushin(self, n: ArrayLike = 1) -> Array:
        return mixing.after_steps(mixing.dobrushin, self._matrix, n)

    def doeblin_mass(self, n: ArrayLike = 1) -> Array:
        return mixing.after_steps(mixing.doeblin_mass, self._matrix, n)

    def beta_mixing(self, n: ArrayLike) -> Array:
        return mixing.after_steps(mixing.beta_mixing, self._matrix, n)

    def alpha_mixing(self, n: ArrayLike) -> Array:
        """The largest |P(X_0 ∈ A, X_n ∈ B) - π(A) π(B)|, for a stationary start and N ≤ 20."""
        return mixing.after_steps(mixing.alpha_mixing, self._matrix, n)

    def mixing_time(self, tolerance: ArrayLike = 0.25, coefficient: str = "tv") -> Scalar:
        """The least n at which a coefficient is at most `tolerance`, as a float that may be inf.

        `coefficient` is "tv" (for `tv_distance`), "dobrushin", "beta" or "alpha".
        """
        if coefficient not in mixing.MIXING_COEFFICIENTS:
            raise ValueError(
                f"coefficient must be one of {list(mixing.MIXING_COEFFICIENTS)}, but is "
                f"{coefficient!r}."
            )
        # Below this, rounding errors could keep a chain that has mixed from ever seeming to.
        least = 100 * float(jnp.finfo(self._matrix.dtype).eps)
        limit = jnp.asarray(parameter(tolerance, "tolerance", at_least=least))
        return mixing.mixing_time(*self._long_run(), mixing.MIXING_COEFFICIENTS[coefficient], limit)

    def tv_rate(self, horizon: int = 256) -> GeometricRate:
        """Constants with `tv_distance(n) <= scale * rate**n` for all n ≥ 1, of least product.

        The first `horizon` steps are examined, and a Dobrushin coefficient covers the rest. A
        longer horizon can only matter for a chain that has hardly begun to mix by then. Where the
        least product has rate 1 although the chain mixes, the least Σ scale · rateⁿ is taken.
        """
        return mixing.tv_rate(
            *self._long_run(), limited_count(horizon, "horizon", _LONGEST_HORIZON, at_least=2)
        )

    def wasserstein_contraction(self) -> Scalar:
        if self.states.ndim > 1:
            raise self._unknown("Wasserstein contraction")
        return _wasserstein_contraction(self._matrix, self._values)

    def spectral_gap(self) -> Scalar:
        return spectra.spectral_gap(self._matrix, self.stationary_distribution(throw=False))

    def absolute_spectral_gap(self) -> Scalar:
        return spectra.absolute_spectral_gap(*self._long_run())

    def pseudo_spectral_gap(self) -> Scalar:
        return spectra.pseudo_spectral_gap(*self._long_run())

    def skeleton(self, stride: int) -> "FiniteChain":
        """The chain of every `stride`-th state."""
        matrix = mixing.power(self._matrix, limited_count(stride, "stride", _LONGEST_STRIDE))
        return FiniteChain(matrix, self.states, is_estimate=self.is_estimate)

    def pair_chain(self) -> "FiniteChain":
        """The chain of next-state samples (X_t, X_t+1). The pair of rows (i, j) is row i N + j."""
        size, xp = self.num_states, namespace(self)
        require_memory(25 * size**4, f"The chain of {size**2:,} pairs", "Use fewer states.")
        first, second = np.divmod(np.arange(size**2), size)
        follows = second[:, None] == first[None, :]
        matrix = xp.where(follows, self.transition_matrix.reshape(1, -1), 0)
        values = self.states.reshape(size, -1)
        pairs = xp.concatenate([values[first], values[second]], axis=1)
        return FiniteChain(matrix, pairs, is_estimate=self.is_estimate)


@jax.jit
def _variances(matrix: Array, values: Array) -> Array:
    """From deviations: E[X²] - E[X]² cancels to noise when the states are far from 0."""
    values = values.reshape(len(values), -1)
    deviations = values[None, :, :] - matmul(matrix, values)[:, None, :]
    return jnp.sum(matrix[:, :, None] * deviations**2, axis=1)


@jax.jit
def _half_range(matrix: Array, values: Array) -> Scalar:
    successors, possible = values.reshape(1, len(values), -1), matrix[:, :, None] > 0
    highest = max_or_nan(jnp.where(possible, successors, -jnp.inf), axis=1)
    lowest = min_or_nan(jnp.where(possible, successors, jnp.inf), axis=1)
    return max_or_nan(highest - lowest) / 2


@jax.jit
def _wasserstein_contraction(matrix: Array, values: Array) -> Scalar:
    """On a line W₁ is the area between distribution functions, and neighbours are the worst."""
    order = jnp.argsort(values)
    spacing = jnp.diff(values[order])
    cumulative = jnp.cumsum(matrix[order][:, order], axis=1)[:, :-1]
    return max_or_nan(matmul(jnp.abs(jnp.diff(cumulative, axis=0)), spacing) / spacing, initial=0)
