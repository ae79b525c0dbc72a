"""Chains on finitely many states, for which everything can be computed exactly."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Inexact, Int, PRNGKeyArray

from ..._core import (
    Data,
    Scalar,
    as_float,
    count,
    is_traced,
    limited_count,
    matmul,
    namespace,
    parameter,
    require_concrete,
    require_memory,
    sample_count,
)
from ..base import AbstractChain, GeometricRate, is_stationary, raise_where
from ..draws import draw, open_uniform, row_search
from ..sparse import eigenvalues, graphs
from ..sparse.graphs import MOST_STATES_MADE_DENSE, SparseMatrix, row_moments
from . import mixing
from .analysis import InJax, OnHost
from .states import (
    Labels,
    StateSpace,
    aligned_by_label,
    as_laws,
    as_transition_matrix,
    states_and_labels,
)

_MOST_MODES = 100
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
        transition_matrix: Shape (N, N), dense or one of SciPy's sparse matrices; row i is the law
            of the state after state i. Rows must sum to 1 within 1e-4, and are then scaled to do so
            exactly. Past 1,000 sparse states, what needs powers of the matrix is refused.
            The columns of a DataFrame are matched to its rows by name.
        states: The distinct values that paths take, of shape (N,) or (N, d). By default 0..N-1,
            or the labels if these are numbers.
        labels: A name for each state, which is accepted wherever the state's value is.
        is_estimate: Marks a matrix that only approximates the chain of interest.

    Examples:
        >>> chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]])
        >>> chain.stationary_distribution().round(6).tolist()
        [0.75, 0.25]
        >>> float(chain.mixing_time(0.25))
        3.0
    """

    transition_matrix: Float[Data, "N N"] | SparseMatrix
    states: Data
    labels: Labels | None = eqx.field(static=True)
    _is_estimate: bool = eqx.field(static=True)
    _matches_exactly: ClassVar[bool] = True

    def __init__(
        self,
        transition_matrix: Any,
        states: Any = None,
        *,
        is_estimate: bool = False,
        labels: Iterable[Hashable] | None = None,
    ) -> None:
        if hasattr(transition_matrix, "columns") and hasattr(transition_matrix, "iloc"):
            transition_matrix, labels = aligned_by_label(transition_matrix, states, labels)
        self.transition_matrix = as_transition_matrix(transition_matrix)
        size = self.transition_matrix.shape[0]
        self.states, self.labels = states_and_labels(states, labels, size)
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
        return None if values.ndim > 1 else (values.min(), values.max())

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self.transition_matrix, SparseMatrix)

    @property
    def _is_never_dense(self) -> bool:
        return self._is_sparse and self.num_states > MOST_STATES_MADE_DENSE

    @property
    def _dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.transition_matrix.dtype)

    @property
    def _matrix(self) -> Float[Array, "N N"]:
        matrix = self.transition_matrix
        return matrix.dense() if isinstance(matrix, SparseMatrix) else jnp.asarray(matrix)

    @property
    def _values(self) -> Array:
        return jnp.asarray(self.states, self._dtype)

    @property
    def _space(self) -> StateSpace:
        return StateSpace(self.states, self.labels, self._matches_exactly)

    def _analysis(self, *arguments: object) -> OnHost | InJax:
        """The analysis that suits the matrix, and the arguments that it is to be given."""
        if self._is_never_dense or not is_traced(self.transition_matrix, arguments):
            return self._on_host("A large sparse chain", *arguments)
        return InJax(self._matrix)

    def _on_host(self, task: str, *arguments: object) -> OnHost:
        require_concrete(task, self.transition_matrix, arguments)
        return OnHost(self.transition_matrix)

    def _result(self, values: Float[Data, "*shape"]) -> Float[Array, "*shape"]:
        """An analysis's values in the chain's dtype. `jnp.asarray` would compile for each size."""
        cast = values.astype(self._dtype)
        return jnp.asarray(cast) if is_traced(cast) else jax.device_put(cast)

    def _long_run(self) -> tuple[Array, Array, Array]:
        """The dense matrix, the first stationary law, and whether the chain is ergodic."""
        return self._matrix, self.stationary_distribution(throw=False), self.is_ergodic()

    def _after(self, measure: mixing.Measure, n: ArrayLike, *arguments: Data) -> Array:
        """A measure of the deviation from stationarity after each n steps."""
        matrix, law = self._matrix, self.stationary_distribution(throw=False)
        return mixing.after_steps(measure, matrix, law, n, *arguments)

    def index_of(self, state: ArrayLike | Hashable) -> Int[Data, ""]:
        """The row of one state's label or value. A traced value is matched to the nearest state."""
        value = self._as_state(state)
        if value.shape != self.states.shape[1:]:
            raise ValueError(
                f"A state of this chain has shape {self.states.shape[1:]}, not {value.shape}."
            )
        return self._space.locate(value[None])[0]

    def _as_state(self, value: Any) -> Data:
        return as_float(self._space.values([value])[0], "The state")

    def step(self, x: Array, u: Array) -> Array:
        matrix, index, u = self.transition_matrix, self.index_of(x), jnp.asarray(u, self._dtype)
        if isinstance(matrix, SparseMatrix):
            return jnp.asarray(self.states)[row_search(matrix)(jnp.asarray(index), u)]
        return jnp.asarray(self.states)[draw(self._matrix[index], u)]

    def _moments(self) -> tuple[Array, Array, Array]:
        moments = row_moments if self._is_sparse else _row_moments
        return moments(self.transition_matrix, self._values.reshape(self.num_states, -1))

    def conditional_mean(self, x: ArrayLike) -> Array:
        if self._is_sparse:
            return self._space.look_up(self._moments()[0], x)
        return self._space.look_up(matmul(self._matrix, self._values), x)

    def conditional_variance(self, x: ArrayLike) -> Array:
        return self._space.look_up(self._moments()[1], x)

    def noise_scale(self) -> Scalar:
        return jnp.max(self._moments()[2]) / 2

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return self._values, self.stationary_distribution()

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        law = self.stationary_distribution()
        uniforms = open_uniform(key, (sample_count(num_samples),), law.dtype)
        return jnp.asarray(self.states)[draw(law, uniforms)]

    def stationary_distribution(self, throw: bool = True) -> Float[Array, " N"]:
        """The stationary law. Several are an error, unless `throw=False` asks for the first."""
        analysis = self._analysis()
        law = self._result(analysis.first_law())
        return raise_where(law, throw and analysis.num_closed_classes() > 1, _SEVERAL_LAWS)

    def stationary_distributions(self) -> Float[Array, "classes N"]:
        """The stationary law of each closed class; all others are mixtures of them. Eager."""
        analysis = self._on_host("stationary_distributions")
        number = analysis.num_closed_classes()
        remedy = "communicating_classes() gives the classes, which can be taken one at a time."
        require_memory(
            24 * number * self.num_states, f"Listing {number:,} laws", remedy, on_host=True
        )
        laws = [analysis.law_on(rows) for rows in graphs.members(*analysis.classes)]
        return self._result(np.stack(laws))

    def communicating_classes(self) -> list[np.ndarray]:
        """The row indices in each set of states that lead to each other. Eager."""
        return graphs.members(self._on_host("communicating_classes").classes[0])

    def is_irreducible(self) -> Bool[Array, ""]:
        """Whether every state leads to every other."""
        return jnp.asarray(self._analysis().is_irreducible())

    def is_ergodic(self) -> Bool[Array, ""]:
        """Whether the law converges to the same limit from every start. States may be transient."""
        analysis = self._analysis()
        return jnp.asarray((analysis.num_closed_classes() == 1) & (analysis.period() == 1))

    def is_reversible(self) -> Bool[Array, ""]:
        """Whether π_i P_ij = π_j P_ji, up to rounding, for every stationary law π."""
        return jnp.asarray(self._analysis().is_reversible())

    def period(self) -> Int[Array, ""]:
        """The period; with several closed classes, the least common multiple of theirs."""
        return jnp.asarray(self._analysis().period(), jnp.int32)

    def eigenvalues(self, num_modes: int = 3) -> Inexact[np.ndarray, " num_modes"]:
        """The eigenvalues of largest modulus after the constant's 1, at most N − 1. Eager.

        They may be complex, and are in float64 in any case, as those that matter are close to 1.
        Mode λ relaxes in −1 / ln|λ| steps.
        """
        number = min(count(num_modes, "num_modes"), self.num_states - 1)
        if self._is_never_dense:
            limited_count(number, "num_modes of a large sparse chain", _MOST_MODES)
        return eigenvalues.slowest(self._on_host("eigenvalues").graph, number + 1)[1:]

    def committor(self, source: Any, target: Any) -> Float[Array, " N"]:
        """From each state, the probability of reaching the target before the source.

        A set is a list of states or labels, one of them alone, or a boolean for each state. The
        result is 1 on the target, and 0 on the source and wherever neither is ever reached.

        Examples:
            >>> ruin = mk.FiniteChain([[1, 0, 0], [0.2, 0.2, 0.6], [0, 0, 1]])
            >>> ruin.committor([0], [2]).round(6).tolist()
            [0.0, 0.75, 1.0]
        """
        start, goal = self._space.mask(source, "source"), self._space.mask(target, "target")
        if not is_traced(start, goal) and (shared := np.count_nonzero(start & goal)):
            raise ValueError(f"source and target must not overlap, but share {shared} state(s).")
        analysis, between = self._analysis(start, goal), ~(start | goal)
        free = analysis.leads_to(goal, between) & between
        chances = self._in_range(analysis.totals(free, analysis.step_into(goal), 1.0))
        return self._result(namespace(chances).where(goal | (chances > 1), 1, chances))

    def passage_time(self, target: Any) -> Float[Array, " N"]:
        """From each state, the mean number of steps until it is in a set, given as for `committor`.

        That is 0 on the set, and inf wherever there is a chance of never reaching it.
        """
        goal = self._space.mask(target, "target")
        analysis = self._analysis(goal)
        may_miss = analysis.leads_to(~analysis.leads_to(goal, ~goal), ~goal)
        times = self._in_range(analysis.totals(~(may_miss | goal), np.ones(len(goal)), 1.0))
        return self._result(namespace(times).where(may_miss, np.inf, times))

    def value(
        self,
        reward: ArrayLike | Mapping[Any, float] | Callable[[Array], Array],
        discount: ArrayLike,
    ) -> Float[Array, " N"]:
        """From each state, E Σ_{t≥0} discountᵗ reward(X_t), for a discount in [0, 1).

        The reward is a number for each state, a function of all the states' values at once, or a
        dictionary by state or label, in which those left out have 0.
        """
        factor = parameter(discount, "discount", at_least=0, below=1)
        given = reward(self._values) if callable(reward) else reward
        rewards, everywhere = self._space.per_state(given, "reward"), np.ones(self.num_states, bool)
        totals = self._analysis(rewards, factor).totals(everywhere, rewards, factor)
        return self._result(self._in_range(totals))

    def _in_range(self, totals: Float[Data, " N"]) -> Float[Data, " N"]:
        """Refuse totals that overflow, which would pass for a target that is never reached."""
        largest = float(np.finfo(self._dtype).max)
        if not is_traced(totals) and not (np.abs(totals) <= largest).all():
            raise ValueError(
                f"From some states this takes a number of steps, or a total, beyond {largest:.0e}, "
                f"the range of {self._dtype}. Choose sets that the chain reaches sooner."
            )
        return totals

    def distribution(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Float[Array, "... N"]:
        """The law after n steps from a state's value, a probability vector or "stationary"."""
        law = self._start_law(start, start_distribution)
        if isinstance(n, int) and n == 0:
            return self._result(law)
        if self._is_never_dense:
            graph = self._on_host("A large sparse chain", law, n).graph
            return self._result(mixing.sparse_laws(graph, np.asarray(law), n))
        return self._after(mixing.law_from, n, law)

    def _start_law(self, start: Any, start_distribution: Any) -> Float[Data, " N"]:
        if (start is None) == (start_distribution is None):
            raise ValueError("Give either start or start_distribution, and not both.")
        if start is not None:
            index = self.index_of(start)
            return (np.arange(self.num_states, dtype=np.int32) == index).astype(self._dtype)
        if is_stationary(start_distribution):
            return self.stationary_distribution()
        shares = self._space.per_state(start_distribution, "start_distribution")
        return as_laws(shares, "start_distribution", self._dtype)

    def tv_distance(
        self, n: ArrayLike, start: ArrayLike | None = None, *, start_distribution: Any = None
    ) -> Array:
        if start is None and start_distribution is None:
            return self._after(mixing.worst_distance, n)
        if start is None and is_stationary(start_distribution):
            return jnp.zeros(np.shape(n), self._dtype)
        law = self._start_law(start, start_distribution)
        return self._after(mixing.distance_from, n, law)

    def dobrushin(self, n: ArrayLike = 1) -> Array:
        return self._after(mixing.dobrushin, n)

    def doeblin_mass(self, n: ArrayLike = 1) -> Array:
        return self._after(mixing.doeblin_mass, n)

    def beta_mixing(self, n: ArrayLike) -> Array:
        return self._after(mixing.beta_mixing, n)

    def alpha_mixing(self, n: ArrayLike) -> Array:
        """The largest |P(X_0 ∈ A, X_n ∈ B) - π(A) π(B)|, for a stationary start and N ≤ 20."""
        return self._after(mixing.alpha_mixing, n)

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
        least = 100 * float(jnp.finfo(self._dtype).eps)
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
        if isinstance(analysis := self._analysis(), OnHost):
            return jnp.asarray(eigenvalues.spectral_gap(analysis.graph), self._dtype)
        return mixing.spectral_gap(self._matrix, self.stationary_distribution(throw=False))

    def absolute_spectral_gap(self) -> Scalar:
        if self._is_never_dense or is_traced(self.transition_matrix):
            return mixing.absolute_spectral_gap(*self._long_run())
        shortfall = eigenvalues.norm_gap(OnHost(self.transition_matrix).graph, 1)
        return jnp.asarray(shortfall / (1 + (1 - shortfall) ** 0.5), self._dtype)

    def pseudo_spectral_gap(self) -> Scalar:
        if self._is_never_dense or is_traced(self.transition_matrix):
            return mixing.pseudo_spectral_gap(*self._long_run())
        graph = OnHost(self.transition_matrix).graph
        return jnp.asarray(eigenvalues.norm_gap(graph, eigenvalues.MOST_POWERS), self._dtype)

    def skeleton(self, stride: int) -> "FiniteChain":
        """The chain of every `stride`-th state."""
        matrix = mixing.power(self._matrix, limited_count(stride, "stride", _LONGEST_STRIDE))
        return FiniteChain(matrix, self.states, is_estimate=self.is_estimate, labels=self.labels)

    def pair_chain(self) -> "FiniteChain":
        """The chain of next-state samples (X_t, X_t+1). The pair of rows (i, j) is row i N + j."""
        size, xp = self.num_states, namespace(self)
        dense = xp.asarray(self._matrix if self._is_sparse else self.transition_matrix)
        require_memory(
            25 * size**4, f"The chain of {size**2:,} pairs", "Use fewer states.", xp is np
        )
        first, second = np.divmod(np.arange(size**2), size)
        follows = second[:, None] == first[None, :]
        matrix = xp.where(follows, dense.reshape(1, -1), 0)
        values = self.states.reshape(size, -1)
        pairs = xp.concatenate([values[first], values[second]], axis=1)
        return FiniteChain(matrix, pairs, is_estimate=self.is_estimate)


@jax.jit
def _row_moments(matrix: Array, values: Float[Array, "N d"]) -> tuple[Array, Array, Array]:
    """The mean, the variance and the range of the next state's values, from each state.

    The variance comes from deviations, as E[X²] - E[X]² cancels when the states are far from 0.
    """
    means, possible = matmul(matrix, values), matrix[:, :, None] > 0
    variances = jnp.sum(matrix[:, :, None] * (values[None] - means[:, None]) ** 2, axis=1)
    highest = jnp.max(jnp.where(possible, values[None], -jnp.inf), axis=1)
    lowest = jnp.min(jnp.where(possible, values[None], jnp.inf), axis=1)
    return means, variances, highest - lowest


@jax.jit
def _wasserstein_contraction(matrix: Array, values: Array) -> Scalar:
    """On a line W₁ is the area between distribution functions, and neighbours are the worst."""
    order = jnp.argsort(values)
    spacing = jnp.diff(values[order])
    cumulative = jnp.cumsum(matrix[order][:, order], axis=1)[:, :-1]
    return jnp.max(matmul(jnp.abs(jnp.diff(cumulative, axis=0)), spacing) / spacing, initial=0)
