"""The settings of accelerators, forced on whatever device there is."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk._core import platforms
from jaxmk.solvers import ConjugateGradient, Exact, LowRank, Nystrom
from tests.references import noisy_path, ridge_solve, sgd_loop

KERNEL = mk.kernels.Gaussian(0.5)
QUERIES = np.linspace(0, 1, 7)


@pytest.fixture(autouse=True, scope="module")
def _accelerator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platforms, "BY_BACKEND", {})
        jax.clear_caches()
        yield
    jax.clear_caches()


@pytest.mark.parametrize("solver", [Exact(), LowRank(16)], ids=repr)
@pytest.mark.parametrize(("average", "penalty"), [(False, 0.02), (True, [0.02, 2.5])])
def test_sgd_in_blocks_is_the_plain_recursion(solver, average, penalty):
    x, y = noisy_path(700, outputs=2)
    penalties = np.broadcast_to(penalty, (700, 2))
    errors, expected = per_output(x, y, penalties, average)
    empty = mk.KernelSGD(KERNEL, 0.4, penalty, average=average, solver=solver).init(x, y, 1024)
    early, model = empty.predict_then_update(x[:300], y[:300])
    late, model = model.predict_then_update(x[300:], y[300:])
    assert_allclose(y - np.concatenate([early, late]), errors, atol=1e-6)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-6)


def per_output(x, y, penalties, average):
    runs = [
        sgd_loop(x, y[:, k], [0.4] * len(x), penalties[:, k], QUERIES, 0.5, average=average)
        for k in range(2)
    ]
    return (np.stack(part, axis=1) for part in zip(*runs, strict=True))


def test_gradients_through_blocks():
    x, y = noisy_path(300)

    def total(step):
        return mk.KernelSGD(KERNEL, step, 0.02, solver=LowRank(16)).fit(x, y).predict(QUERIES).sum()

    up, down = (
        sgd_loop(x, y, [0.4 + h] * 300, [0.02] * 300, QUERIES, 0.5)[1] for h in (1e-6, -1e-6)
    )
    assert_allclose(jax.jit(jax.grad(total))(0.4), (up - down).sum() / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("solver", [Exact(), LowRank(16), ConjugateGradient(4, 1e-10)], ids=repr)
def test_a_batch_of_ridge_fits(solver):
    xs, ys = (array.reshape(2, -1) for array in noisy_path(100))
    fit = jax.vmap(lambda x, y: mk.KernelRidge(KERNEL, solver=solver).fit(x, y).predict(QUERIES))
    assert_allclose(
        jax.jit(fit)(xs, ys)[1], ridge_solve(xs[1], ys[1], 0.05, QUERIES, 0.5), atol=1e-8
    )


def test_nystrom_in_one_pass():
    x, y = noisy_path(20_000, dimension=2)
    model = mk.KernelRidge(mk.kernels.Matern32(0.5), 1e-4, solver=Nystrom()).fit(x, y)
    assert_allclose(model.predict(x[:50]), np.sin(3 * x[:50].sum(axis=1)), atol=0.05)


def test_an_unrolled_path():
    path = mk.simulate(jax.random.key(0), mk.Chain(lambda x, u: x + 1), 0.0, 70)
    assert_allclose(path, np.arange(71))


@pytest.mark.parametrize(("solver", "size"), [(LowRank(16), 300), (Exact(), 40)], ids=repr)
def test_errors_under_forgetting_in_blocks(solver, size):
    x, y = noisy_path(size)
    errors = mk.KernelRLS(KERNEL, 0.1, forgetting=0.97, solver=solver).prequential_errors(x, y)
    for t in 1, 17, size - 1:
        fitted = ridge_solve(x[:t], y[:t], 0.1, x[t : t + 1], 0.5, 0.97 ** np.arange(t)[::-1])
        assert_allclose(errors[t], y[t] - fitted[0], atol=1e-7)
