"""What is to be learnt from a chain, and the truth about it: exact, or else from a long run."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .. import sampling
from .._core import (
    Parameter,
    as_float,
    as_pytree_function,
    compiled,
    count,
    default_float,
    is_traced,
    on_cpu,
    parameter,
    raise_if,
    require_finite,
    without_gradient,
)
from ..chains import (
    AbstractChain,
    FiniteChain,
    UnknownQuantity,
    Walker,
    even_points,
    require_chain,
    simulate,
)
from ..kernels import Kernel
from .operators import IntegralOperator, function_values

_NUM_NODES = 1024
_STATES_PER_NODE = 64
_STRIDE = 16
_NUM_TWINS, _TWIN_STEPS = 4096, 256
_MOST_BURST, _MOST_GROWTH = 8, 1.5  # of their distance: at any step, and at the last


class Problem(eqx.Module):
    """A chain and the kind of data drawn from it.

    Without `target` the data are next-state pairs (X_t, X_{t+1}). With it they are regression
    data (X_t, target(X_t) + noise). Wherever a problem is asked for, a bare chain stands for
    `Problem(chain)`.

    Args:
        chain: A finite chain with one stationary law, or a catalog system whose law is known.
        target: A batched function of the states, with values of shape (n,) or (n, m).
        noise_scale: The standard deviation of the noise on regression data.
        noise: Its law. Only uniform noise keeps the outputs bounded.
        num_points: The size of the quadrature rule of a continuous chain.

    Attributes:
        points: The states or the quadrature nodes.
        weights: Their stationary probabilities.
        mean: f_ρ(x) = E[y | x] at the points.
        variance: Var[y | x] at the points.

    Examples:
        >>> chain = mk.catalog.FiveState()
        >>> mk.theory.Problem(chain, chain.target).mean.tolist()
        [14.0, 27.0, 42.0, 59.0, 78.0]
    """

    chain: AbstractChain
    target: Callable[[Any], Any] | None
    noise_scale: Parameter
    noise: str = eqx.field(static=True)
    points: Float[Array, "n ..."]
    weights: Float[Array, " n"]
    mean: Float[Array, "n ..."]
    variance: Float[Array, "n ..."]

    def __init__(
        self,
        chain: AbstractChain,
        target: Callable[[Any], Any] | None = None,
        noise_scale: ArrayLike = 0.0,
        *,
        noise: Literal["gaussian", "uniform"] = "gaussian",
        num_points: int = 64,
    ) -> None:
        self.chain = require_chain(chain)
        self.target = None if target is None else as_pytree_function(target, "target")
        self.noise_scale = parameter(noise_scale, "noise_scale", at_least=0)
        self.noise = noise
        if noise not in ("gaussian", "uniform"):
            raise ValueError(f"noise must be 'gaussian' or 'uniform', but is {noise!r}.")
        if target is None and not is_traced(noise_scale) and self.noise_scale > 0:
            raise ValueError("noise_scale needs a target: next-state data have the chain's noise.")
        dtype = default_float()
        points, weights = chain.stationary_quadrature(count(num_points, "num_points"))
        self.points, self.weights = jnp.asarray(points, dtype), jnp.asarray(weights, dtype)
        if target is None:
            self.mean = jnp.asarray(chain.conditional_mean(points), dtype)
            self.variance = jnp.asarray(chain.conditional_variance(points), dtype)
        else:
            self.mean = function_values(target, self.points, "The target")
            self.variance = jnp.full(self.mean.shape, self.noise_scale**2, dtype)

    def operator(self, kernel: Kernel) -> IntegralOperator:
        """The kernel's integral operator under the stationary law."""
        return IntegralOperator(kernel, self.points, self.weights)

    def observe(self, key: PRNGKeyArray, x: ArrayLike) -> Float[Array, "n ..."]:
        """The outputs target(x) + noise of regression data, for inputs of shape (n,) or (n, d)."""
        if self.target is None:
            raise ValueError("Next-state outputs come with their inputs: use mk.sampling.")
        values = function_values(self.target, jnp.asarray(as_float(x, "x")), "The target")
        if self.noise == "gaussian":
            unit = jax.random.normal(key, values.shape, values.dtype)
        else:
            unit = math.sqrt(3) * jax.random.uniform(key, values.shape, values.dtype, -1, 1)
        return values + jnp.asarray(self.noise_scale, values.dtype) * unit


def as_problem(problem: Problem | AbstractChain) -> Problem:
    """A problem itself, or that of predicting a chain's next state."""
    return problem if isinstance(problem, Problem) else Problem(problem)


def finite_chain(problem: Problem, purpose: str) -> FiniteChain:
    """The problem's chain, if it is finite."""
    if not isinstance(problem.chain, FiniteChain):
        raise ValueError(
            f"{purpose} needs a finite chain, but got {type(problem.chain).__name__}. Approximate "
            "it with mk.chains.discretize."
        )
    return problem.chain


def law_at(problem: Problem, time: Any, start: ArrayLike | None) -> Float[Array, " n"]:
    """The law of the state after `time` steps from `start`, or from the stationary law if None."""
    if start is None:
        return problem.weights
    law = finite_chain(problem, "A start other than the stationary law").distribution(time, start)
    return jnp.asarray(law, problem.weights.dtype)


class SimulatedTruth(AbstractChain):
    """A chain together with many states of one long path, which stand for its stationary law."""

    chain: AbstractChain
    pool: Array

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self.chain.noise_shape

    @property
    def is_estimate(self) -> bool:
        return True

    def step(self, x: Array, u: Array) -> Array:
        return self.chain.step(x, u)

    def _as_state(self, value: Any) -> Any:
        return self.chain._as_state(value)

    def stationary_quadrature(self, num_points: int = 64) -> tuple[Array, Array]:
        return self.pool[::_STATES_PER_NODE], jnp.full(_NUM_NODES, 1 / _NUM_NODES)

    def sample_stationary(self, key: PRNGKeyArray, num_samples: int) -> Array:
        return self.pool[jax.random.randint(key, (num_samples,), 0, len(self.pool))]

    def conditional_mean(self, x: ArrayLike) -> Array:
        return self._known_or_simulated(self.chain.conditional_mean, 0, x)

    def conditional_variance(self, x: ArrayLike) -> Array:
        return self._known_or_simulated(self.chain.conditional_variance, 1, x)

    def _known_or_simulated(self, known: Callable[..., Array], moment: int, x: ArrayLike) -> Array:
        with suppress(UnknownQuantity):
            return known(x)
        noise = even_points(self.noise_shape)[:, 1:].reshape(-1, *self.noise_shape)
        return _moments(self.chain, jnp.asarray(x, self.pool.dtype), noise)[moment]


@compiled
def _moments(chain: AbstractChain, states: Array, noise: Array) -> tuple[Array, Array]:
    """The mean and the variance of the next state from each state, over the given noise."""

    def at(state: Array) -> tuple[Array, Array]:
        following = jax.vmap(Walker(chain).advance, (None, 0))(state, noise).astype(noise.dtype)
        return following.mean(axis=0), following.var(axis=0)

    return jax.lax.map(at, states)


def problem_of(chain: AbstractChain, start: ArrayLike | None, **options: Any) -> Problem:
    """`Problem(chain, **options)`, whose truth is simulated from `start` if the chain lacks it.

    Unless it depends on a traced value, the simulation runs at once and on the CPU, even inside
    `jit`. So a compiled program holds its result, and not its million steps.
    """
    with suppress(UnknownQuantity):
        return Problem(chain, **options)
    start = getattr(chain, "default_start", None) if start is None else start
    if start is None:
        raise ValueError("This chain does not know its stationary law, so it needs a start.")
    # A step may close over tracers, which show only among the constants of its trace.
    step = jax.make_jaxpr(lambda: simulate(jax.random.key(0), chain, start, 1))()
    if is_traced(options, step.consts) or jax.sharding.get_abstract_mesh().manual_axes:
        return Problem(_long_run(chain, start), **options)
    with jax.core.eval_context(), on_cpu():
        return Problem(_long_run(chain, start), **options)


def _long_run(chain: AbstractChain, start: ArrayLike) -> SimulatedTruth:
    """The chain with the states of one long path, after its first ninth is discarded."""
    # Stored studies rest on this key. A caller's would be traced, and the path along with it.
    key = jax.random.split(jax.random.key(1, impl="threefry2x32"))[0]
    size = _NUM_NODES * _STATES_PER_NODE
    states, _ = sampling.skeleton(key, chain, start, size + size // 8, stride=_STRIDE)
    require_finite(as_float(states, "x"), "A long path of the chain")
    return SimulatedTruth(chain, states[-size:].astype(chain._as_state(start).dtype))


def unless_expanding(x: Array, problem: Problem, key: PRNGKeyArray) -> Array:
    """Simulated states, whose derivative is an error if the problem's chain expands distances."""
    if not is_traced(x) or isinstance(problem.chain, FiniteChain):
        return x
    return _guarded(x, _expands(without_gradient(problem), key))


@compiled
def _expands(problem: Problem, key: PRNGKeyArray) -> Bool[Array, ""]:
    """Whether pairs of paths that start close together, and share their noise, move apart.

    A path's derivative in a parameter of the chain grows as their distance does (Metz et al.,
    "Gradients are not all you need", 2021). The mean square decides, as rare bursts are enough to
    spoil an average. First gaps follow the stationary law, so a stable linear chain never widens
    them.
    """
    starts = jax.random.choice(key, problem.points, (_NUM_TWINS,), p=problem.weights)
    nudged = starts + jnp.finfo(starts.dtype).eps ** 0.5 * (starts[::-1] - starts)
    walk = partial(jax.vmap(simulate, (0, None, 0, None)), jax.random.split(key, _NUM_TWINS))
    gaps = walk(problem.chain, nudged, _TWIN_STEPS) - walk(problem.chain, starts, _TWIN_STEPS)
    sizes = jnp.linalg.norm(gaps, axis=0)
    has_grown = (sizes.max(axis=0) > _MOST_BURST * sizes[0]) | (sizes[-1] > _MOST_GROWTH * sizes[0])
    return jnp.any(has_grown & (sizes[0] > 0))


@jax.custom_jvp
def _guarded(x: Array, expands: Array) -> Array:
    """x itself. Only its derivative reads `expands`, so a program without one drops that work."""
    return x


@_guarded.defjvp
def _guarded_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    x, expands = primals
    message = (
        "This chain expands small distances, so the derivatives of its paths explode and say "
        "nothing of the mean risk. In a parameter of the chain, take finite differences instead."
    )
    if not is_traced(expands) and expands:
        raise ValueError(message)
    return raise_if(x, jnp.int32(expands), [None, message]), tangents[0]
