import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk.chains import simulation
from jaxmk.chains.draws import next_index, open_uniform, search_levels

KEY = jax.random.key(0)
COIN = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]], states=[-1.5, 2.0])


def test_path_starts_at_x0_and_follows_the_step():
    path = mk.simulate(KEY, mk.Chain(lambda x, u: 2 * x + 1), 0.0, 4)
    assert path.tolist() == [0, 1, 3, 7, 15]
    assert mk.simulate(KEY, COIN, 2.0, 0).tolist() == [2.0]


def test_vector_state_and_noise():
    path = mk.simulate(KEY, mk.Chain(lambda x, u: u, noise_shape=(2,)), [5, 5], 2000)
    assert path.shape == (2001, 2)
    assert abs(np.corrcoef(path[1:].T)[0, 1]) < 0.08


def test_an_integer_start_stays_integer_only_if_the_step_keeps_it_so():
    walk = mk.simulate(KEY, mk.Chain(lambda x, u: x + jnp.where(u < 0.5, -1, 1)), 0, 10)
    assert walk.dtype.kind == "i"
    assert mk.simulate(KEY, mk.Chain(lambda x, u: (x + 1) / 2), 0, 2).tolist() == [0, 0.5, 0.75]


def test_paths_are_differentiable_in_parameters_and_start():
    def last(rate, start):
        return mk.simulate(KEY, mk.Chain(lambda x, u: rate * x), start, 3)[-1]

    assert jax.jit(jax.grad(last, (0, 1)))(0.5, 2.0) == (3 * 0.25 * 2, 0.125)
    gradient = eqx.filter_grad(lambda chain: mk.simulate(KEY, chain, 2.0, 1)[-1])
    assert eqx.filter_jit(gradient)(mk.catalog.Autoregression()).coefficient == 2


def test_many_paths_are_a_vmap_over_keys_and_starts():
    keys, starts = jax.random.split(KEY, 2), jnp.array([2.0, -1.5])
    paths = jax.jit(jax.vmap(lambda key, x0: mk.simulate(key, COIN, x0, 20)))(keys, starts)
    for key, start, path in zip(keys, starts.tolist(), np.asarray(paths), strict=True):
        np.testing.assert_array_equal(path, mk.simulate(key, COIN, start, 20))


def test_transition_frequencies_match_the_matrix():
    chain = mk.catalog.FiveState()
    rows = np.asarray(mk.simulate(KEY, chain, 1, 200_000), int) - 1
    counts = np.zeros((5, 5))
    np.add.at(counts, (rows[:-1], rows[1:]), 1)
    np.testing.assert_allclose(counts / counts.sum(1)[:, None], chain.transition_matrix, atol=0.01)


@pytest.mark.parametrize("size", [1, 33, 1100])
def test_the_search_tree_inverts_the_distribution_function(size):
    rng = np.random.default_rng(size)
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.3) + np.eye(size)
    matrix /= matrix.sum(axis=1, keepdims=True)
    rows, u = rng.integers(size, size=300, dtype=np.int32), rng.random(300)
    search = jax.vmap(
        lambda matrix, row, u: next_index(search_levels(matrix), row, u), (None, 0, 0)
    )
    expected = [np.searchsorted(matrix[row].cumsum(), v) for row, v in zip(rows, u, strict=True)]
    np.testing.assert_array_equal(jax.jit(search)(matrix, rows, u), expected)


@pytest.mark.parametrize(("period", "x64"), [(1, False), (7, False), (7, True)])
def test_a_long_path_on_many_states_is_the_same_alone_and_in_a_batch(period, x64, monkeypatch):
    monkeypatch.setattr(simulation, "_MOST_CACHED_STATES", 100)
    monkeypatch.setattr(simulation, "_LEAST_SEGMENTED", 1000)
    # Alone it is made in segments, which on a periodic chain seldom meet their guesses.
    phases = np.arange(210) % period
    weights = np.random.default_rng(0).random((210, 210))
    weights *= (phases[:, None] + 1) % period == phases[None]
    with jax.enable_x64(x64):
        chain = mk.FiniteChain(weights / weights.sum(axis=1, keepdims=True))
        assert simulation._waits_on_memory(chain, 20_001)
        batch = jax.vmap(lambda key: mk.simulate(key, chain, 5, 20_001))(KEY[None])
        np.testing.assert_array_equal(mk.simulate(KEY, chain, 5, 20_001), np.asarray(batch)[0])


def test_a_row_just_under_one_never_gives_an_impossible_state():
    chain = mk.FiniteChain([[0.5, 0.499995, 0], [0, 1, 0], [0, 0, 1]])
    assert chain.step(0, 0.999999) == 1
    assert chain.step(0, 1 - 2**-53) == 1


def test_noise_is_never_zero_or_one():
    key, shape = jax.random.key(2468), (4096,)
    assert np.asarray(jax.random.uniform(key, shape, jnp.float32)).min() == 0
    noise = np.asarray(open_uniform(key, shape, jnp.float32))
    assert 0 < noise.min() < noise.max() < 1


@pytest.mark.parametrize(
    ("law", "mean"), [("stationary", -0.625), ([0, 1], 2.0), (lambda key: -1.5, -1.5)]
)
def test_start_distributions(law, mean):
    start = jax.vmap(lambda key: mk.simulate(key, COIN, num_steps=0, start_distribution=law))
    assert np.mean(np.asarray(jax.jit(start)(jax.random.split(KEY, 4000)))) == pytest.approx(
        mean, abs=0.08
    )


def test_new_parameters_do_not_recompile():
    class Drift(eqx.Module):
        size: jax.Array

        def __call__(self, x, u):
            return counted(x, self.size)

    chex.clear_trace_counter()
    counted = chex.assert_max_traces(lambda x, size: x + size, n=1)
    ends = [mk.simulate(KEY, mk.Chain(Drift(np.float64(size))), 0.0, 3)[-1] for size in (1, 2)]
    assert ends == [3, 6]


def test_float32_is_kept_with_and_without_x64():
    assert mk.simulate(KEY, mk.catalog.Bilinear(), np.float32(1), 3).dtype == np.float32
    with jax.enable_x64(False):
        assert mk.simulate(KEY, mk.catalog.Bilinear(), 1.0, 3).dtype == np.float32
        chain = mk.FiniteChain([[0.9, 0.1], [0.3, 0.7]], states=[0.1, 0.7])
        assert mk.simulate(KEY, chain, 0.7, 3)[0] == np.float32(0.7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.FiniteChain([[0.5, 0.5], [0.5, 0.499]]), "Row 1 .* sums to 0.999"),
        (lambda: mk.FiniteChain([[1.5, -0.5], [0, 1]]), "Row 0 .* negative"),
        (lambda: mk.FiniteChain([[np.nan, 1], [0, 1]]), "NaN"),
        (lambda: mk.FiniteChain([[0.5, 0.5]]), "square"),
        (lambda: mk.FiniteChain([]), "square"),
        (lambda: mk.FiniteChain(np.eye(2), [1, 1]), "distinct"),
        (lambda: mk.FiniteChain(np.eye(2), [1, 2, 3]), r"shape \(2,\)"),
        (lambda: mk.simulate(KEY, COIN, 0, 3), "not one of the chain's states"),
        (lambda: mk.simulate(KEY, COIN, 2.0, -1), "num_steps"),
        (lambda: mk.simulate(KEY, COIN, num_steps=3), "either x0 or"),
        (lambda: mk.simulate(KEY, COIN, None, 3, start_distribution=[1]), "each of the 2"),
        (lambda: mk.simulate(KEY, COIN, None, 3, start_distribution="uniform"), "only name"),
        (lambda: mk.simulate(KEY, np.eye(2), 0, 3), "Wrap"),
        (lambda: mk.simulate(KEY, mk.Chain(lambda x, u: u, 2), 0.0, 3), "shape of x0"),
        (lambda: mk.simulate(KEY, mk.catalog.Halving(), np.nan, 3), "NaN"),
        (lambda: mk.simulate(KEY, mk.catalog.Bilinear(), 2.0, 3), "lie in"),
        (lambda: mk.simulate(KEY, mk.catalog.Lorenz(), 0.0, 3), r"shape \(3,\)"),
        (lambda: mk.Chain(3), "must be a function"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
