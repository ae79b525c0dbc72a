"""Samples drawn at random: from a chain, or as noisy values of a target function.

The schemes are those of De Scalzi (2025, 4.1.1 and 5.3). Each takes a start as `simulate` does, and
returns floating x and y of shape (num_samples,) or (num_samples, d). Memory is of the order of the
result, however many steps are taken.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from .._core import (
    as_float,
    as_pytree_function,
    as_rows,
    compiled,
    compiled_path,
    count,
    limited_count,
    matmul,
    parameter,
    require_finite,
    sample_count,
)
from ..chains import (
    AbstractChain,
    FiniteChain,
    Start,
    Walker,
    open_uniform,
    resolve_start,
    thresholds,
)
from .recorded import MAX_SPACING, checked_offset

Pairs: TypeAlias = tuple[Array, Array]

_MOST_STEPS = 10**12
_STEPS_PER_CHUNK = 16384
_LEAST_STAGE = 512
_MOST_STAGES = 4


def trajectory(
    key: PRNGKeyArray,
    chain: AbstractChain,
    x0: ArrayLike | None = None,
    num_samples: int | None = None,
    *,
    start_distribution: Any = None,
) -> Pairs:
    """Sample t is (X_t, X_t+1) of one path: one step for each sample, and the most dependence."""
    start = resolve_start(chain, x0, start_distribution)
    return _trajectory(key, chain, start, _size(num_samples, chain))


def diagonal(
    key: PRNGKeyArray,
    chain: AbstractChain,
    x0: ArrayLike | None = None,
    num_samples: int | None = None,
    *,
    start_distribution: Any = None,
) -> Pairs:
    """Sample t is (X_t, X_t+1) of a path of its own, so that the samples are independent.

    T samples take about T²/2 steps. A dense finite chain takes T, as X_t is drawn from its law.

    Examples:
        >>> x, y = mk.sampling.diagonal(jax.random.key(0), mk.catalog.Bilinear(), 1.0, 100)
        >>> x.shape, float(x[0])
        ((100,), 1.0)
    """
    start = resolve_start(chain, x0, start_distribution)
    law = _start_law(chain, x0, start_distribution)
    size = _size(num_samples, chain)
    _refuse_long(size if law is not None else size**2 // 2)
    return _diagonal(key, chain, start, law, size)


def capped(
    key: PRNGKeyArray,
    chain: AbstractChain,
    x0: ArrayLike | None = None,
    num_samples: int | None = None,
    *,
    num_paths: int,
    start_distribution: Any = None,
) -> Pairs:
    """Sample t is (X_t, X_t+1) of path t mod `num_paths`: that many steps for each sample.

    T samples from n paths are within (T - n) β(n - 1) of independent ones in total variation.
    """
    start = resolve_start(chain, x0, start_distribution)
    size = _size(num_samples, chain)
    num_paths = min(count(num_paths, "num_paths"), size)
    _refuse_long(size * num_paths)
    return _capped(key, chain, start, size, num_paths)


def skeleton(
    key: PRNGKeyArray,
    chain: AbstractChain,
    x0: ArrayLike | None = None,
    num_samples: int | None = None,
    *,
    stride: int,
    offset: int = 0,
    start_distribution: Any = None,
) -> Pairs:
    """Sample t is (X_s, X_s+1) of one path at s = offset + t · stride, with offset < stride.

    T samples are within (T - 1) β(stride - 1) of independent ones in total variation.
    """
    start = resolve_start(chain, x0, start_distribution)
    size, stride = _size(num_samples, chain), limited_count(stride, "stride", MAX_SPACING)
    _refuse_long(size * stride)
    return _blocks(key, chain, start, size, 1, stride - 1, checked_offset(offset, stride))


def blocks(
    key: PRNGKeyArray,
    chain: AbstractChain,
    x0: ArrayLike | None = None,
    num_samples: int | None = None,
    *,
    block_length: int,
    gap: int,
    start_distribution: Any = None,
) -> Pairs:
    """Runs of `block_length` consecutive pairs of one path, with `gap` pairs left out between.

    k runs are within (k - 1) β(gap) of independent runs in total variation. The pairs within a run
    stay dependent.
    """
    start = resolve_start(chain, x0, start_distribution)
    size, length = _size(num_samples, chain), count(block_length, "block_length")
    gap = limited_count(gap, "gap", MAX_SPACING, at_least=0)
    _refuse_long(size + -(-size // length) * gap)
    return _blocks(key, chain, start, size, min(length, size), gap, 0)


def independent(key: PRNGKeyArray, chain: AbstractChain, num_samples: int) -> Pairs:
    """Independent pairs (X, X') with X from the stationary law, to compare other schemes with."""
    start = resolve_start(chain, None, "stationary")
    return _independent(key, chain, start, _size(num_samples, chain))


def _size(num_samples: int | None, chain: AbstractChain) -> int:
    # The state's shape is not known before tracing, so the noise's stands for it.
    return sample_count(num_samples, 3 * math.prod(chain.noise_shape))


def _refuse_long(num_steps: int) -> None:
    limited_count(num_steps, "The number of steps for these samples", _MOST_STEPS, at_least=0)


def _start_law(chain: AbstractChain, x0: Any, start_distribution: Any) -> Array | None:
    if not isinstance(chain, FiniteChain) or chain._is_sparse or callable(start_distribution):
        return None
    return chain.distribution(0, x0, start_distribution=start_distribution)


def _as_samples(walker: Walker, first: Array, second: Array) -> Pairs:
    x, y = walker.values(first), walker.values(second)
    return (x, y) if x.dtype.kind == "f" else (x.astype(float), y.astype(float))


@compiled_path
def _trajectory(key: PRNGKeyArray, chain: AbstractChain, start: Start, size: int) -> Pairs:
    start_key, path_key = jax.random.split(key)
    walker = Walker(chain)
    path = walker.walk(path_key, start(start_key), size)
    return _as_samples(walker, path[:-1], path[1:])


@compiled
def _independent(key: PRNGKeyArray, chain: AbstractChain, start: Start, size: int) -> Pairs:
    start_key, step_key = jax.random.split(key)
    walker, first = Walker(chain), jax.vmap(start)(jax.random.split(start_key, size))
    return _as_samples(walker, first, walker.advance_each(step_key, first))


@compiled
def _diagonal(
    key: PRNGKeyArray, chain: AbstractChain, start: Start, law: Array | None, size: int
) -> Pairs:
    stagger_key, step_key = jax.random.split(key)
    walker = Walker(chain)
    if isinstance(chain, FiniteChain) and law is not None:
        first = _draw_from_each_law(stagger_key, chain, law, size)
    else:
        first = _staggered(stagger_key, walker, start, size)
    return _as_samples(walker, first, walker.advance_each(step_key, first))


def _draw_from_each_law(key: PRNGKeyArray, chain: FiniteChain, law: Array, size: int) -> Array:
    def draw_and_advance(current: Array, u: Array) -> tuple[Array, Array]:
        following = matmul(current, cast(Array, chain.transition_matrix))
        return following / following.sum(), jnp.sum(thresholds(current) <= u, dtype=jnp.int32)

    return jax.lax.scan(draw_and_advance, law, open_uniform(key, (size,), law.dtype))[1]


def _staggered(key: PRNGKeyArray, walker: Walker, start: Start, size: int) -> Array:
    """The position of path t at time t, for `size` independent paths."""
    start_key, step_key = jax.random.split(key)
    running = jax.vmap(start)(jax.random.split(start_key, size))
    # Shapes are fixed within a loop, so finished paths are set aside between a few stages.
    stage = max(_LEAST_STAGE, -(-size // _MOST_STAGES))
    finished = []
    for begin in range(0, size, stage):

        def record(positions: Array, time: Array, begin: int = begin) -> Pairs:
            following = walker.advance_each(jax.random.fold_in(step_key, time), positions)
            return following, positions[time - begin]

        running, reached = jax.lax.scan(
            record, running, jnp.arange(begin, min(begin + stage, size))
        )
        running = running[stage:]
        finished.append(reached)
    return jnp.concatenate(finished)


@compiled
def _capped(
    key: PRNGKeyArray, chain: AbstractChain, start: Start, size: int, num_paths: int
) -> Pairs:
    stagger_key, path_key = jax.random.split(key)
    walker = Walker(chain)

    def along_path(key: PRNGKeyArray, position: Array) -> Pairs:
        per_path, budget = -(-size // num_paths), _STEPS_PER_CHUNK // num_paths
        return _runs(key, walker, position, per_path, 1, num_paths - 1, budget)

    starts = _staggered(stagger_key, walker, start, num_paths)
    pairs = jax.vmap(along_path, out_axes=1)(jax.random.split(path_key, num_paths), starts)
    first, second = (part.reshape(-1, *part.shape[2:])[:size] for part in pairs)
    return _as_samples(walker, first, second)


@compiled_path
def _blocks(
    key: PRNGKeyArray,
    chain: AbstractChain,
    start: Start,
    size: int,
    length: int,
    gap: int,
    offset: int,
) -> Pairs:
    start_key, offset_key, path_key = jax.random.split(key, 3)
    walker, position = Walker(chain), start(start_key)
    if offset:
        position = _skip(offset_key, walker, position, offset)
    return _as_samples(walker, *_runs(path_key, walker, position, size, length, gap))


def _skip(key: PRNGKeyArray, walker: Walker, position: Array, num_steps: int) -> Array:
    def advance(time: Array, current: Array) -> Array:
        return walker.advance(current, walker.noise(jax.random.fold_in(key, time), 1, current)[0])

    return jax.lax.fori_loop(0, num_steps, advance, position)


def _runs(
    key: PRNGKeyArray,
    walker: Walker,
    position: Array,
    size: int,
    length: int,
    gap: int,
    budget: int = _STEPS_PER_CHUNK,
) -> Pairs:
    """`size` pairs in runs with gaps, holding about `budget` steps of the path at a time."""
    num_runs = -(-size // length)
    # A gap beyond the budget is crossed without recording it.
    recorded_gap = gap if gap <= budget else 0
    period = length + recorded_gap
    num_chunks = -(-num_runs // max(1, budget // (length + gap)))
    runs_per_chunk = -(-num_runs // num_chunks)

    def chunk(current: Array, key: PRNGKeyArray) -> tuple[Array, Any]:
        walk_key, gap_key = jax.random.split(key)
        path = walker.walk(walk_key, current, runs_per_chunk * period)
        first, second = (
            part.reshape(runs_per_chunk, period, *current.shape)[:, :length]
            for part in (path[:-1], path[1:])
        )
        last = path[-1] if gap == recorded_gap else _skip(gap_key, walker, path[-1], gap)
        return last, (first, second)

    first, second = jax.lax.scan(chunk, position, jax.random.split(key, num_chunks))[1]
    return first.reshape(-1, *position.shape)[:size], second.reshape(-1, *position.shape)[:size]


def regression(
    key: PRNGKeyArray, x: Any, target: Callable[[Array], Array], noise_scale: ArrayLike = 0.0
) -> tuple[Array, Array]:
    """The samples (x, target(x) + noise), with independent Gaussian noise.

    Args:
        key: A JAX random key.
        x: The inputs, of shape (n,) or (n, d): a path, or the x of another scheme.
        target: Maps all the inputs at once to shape (n,) or (n, m), as `predict` does.
        noise_scale: The standard deviation of the noise.

    Examples:
        >>> chain, key = mk.catalog.FiveState(), jax.random.key(0)
        >>> x, y = mk.sampling.regression(key, [1, 1, 5, 3], chain.target)
        >>> y.tolist()
        [14.0, 14.0, 78.0, 42.0]
    """
    inputs = as_float(x, "x")
    require_finite(as_rows(inputs, "x"), "x")
    scale = parameter(noise_scale, "noise_scale", at_least=0)
    points = jnp.asarray(inputs)
    means = as_float(as_pytree_function(target, "target")(points), "target(x)", points.dtype)
    if means.ndim not in (1, 2) or len(means) != len(points):
        raise ValueError(
            f"target must give one value or row for each of the {len(points)} inputs, but gives "
            f"shape {means.shape}. Wrap a function of one point in jax.vmap."
        )
    require_finite(means, "target(x)")
    return points, _with_noise(key, means, scale)


@compiled
def _with_noise(key: PRNGKeyArray, means: Array, scale: Array) -> Array:
    return means + scale.astype(means.dtype) * jax.random.normal(key, means.shape, means.dtype)
