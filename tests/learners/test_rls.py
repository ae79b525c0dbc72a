import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxmk as mk
from jaxmk.solvers import Exact, LowRank
from tests.references import noisy_path, ridge_solve

KERNEL = mk.kernels.Gaussian(0.5)
QUERIES = np.linspace(0, 1, 7)


def batch_fit(x, y, penalty, forgetting, queries):
    return ridge_solve(x, y, penalty, queries, 0.5, forgetting ** np.arange(len(x))[::-1])


@pytest.mark.parametrize("solver", [Exact(), LowRank(16)], ids=["exact", "low"])
@pytest.mark.parametrize("forgetting", [1.0, 0.9])
@settings(max_examples=4)
@given(cut=st.integers(0, 100), penalty=st.sampled_from([1e-3, 0.1, 10.0]))
def test_equals_the_batch_fit_after_every_sample(solver, forgetting, cut, penalty):
    x, y = noisy_path(100, outputs=2, seed=cut)
    rls = mk.KernelRLS(KERNEL, penalty, forgetting=forgetting, solver=solver)
    early, model = rls.init(x, y, capacity=100).predict_then_update(x[:cut], y[:cut])
    late, model = model.predict_then_update(x[cut:], y[cut:])

    expected = [batch_fit(x[:t], y[:t], penalty, forgetting, x[t : t + 1])[0] for t in range(100)]
    # A stream's landmarks promise less at a first visit to new territory than where it has been.
    first_visit, tolerance = (1e-9, 1e-9) if solver == Exact() else (2e-5, 1e-6)
    assert_allclose(np.concatenate([early, late]), expected, atol=first_visit)
    final = batch_fit(x, y, penalty, forgetting, x[:7])
    assert_allclose(model.predict(x[:7]), final, atol=tolerance)


def test_a_fit_grows_through_updates_and_gives_the_prequential_errors():
    x, y = noisy_path(500)
    rls = mk.KernelRLS(KERNEL, 0.1, solver=Exact())
    model = rls.fit(x[:200], y[:200]).update(x[200:], y[200:])
    assert_allclose(model.predict(QUERIES), batch_fit(x, y, 0.1, 1.0, QUERIES), atol=1e-9)
    errors = rls.prequential_errors(x[:200], y[:200])
    assert_allclose(errors[199], y[199] - batch_fit(x[:199], y[:199], 0.1, 1.0, x[199:200]))


@pytest.mark.parametrize(
    ("dtype", "forgetting", "tolerance"),
    [(np.float64, 0.99, 1e-9), (np.float32, 1.0, [1e-5, 1e-5, 0.02])],
)
def test_many_single_steps_stay_accurate(dtype, forgetting, tolerance):
    # One state is never seen again after the start: its information only fades.
    random = np.random.default_rng(0)
    x = np.concatenate([[0, 1, 2], random.integers(0, 2, 200_000)]).astype(dtype)
    y = (1 + x + random.normal(size=len(x))).astype(dtype)
    rls = mk.KernelRLS(KERNEL, 0.1, forgetting=forgetting, solver=LowRank(3))

    def step(model, sample):
        return model.update(*sample, throw=False), None

    model, _ = jax.lax.scan(step, rls.fit(x[:3], y[:3]), (x[3:, None], y[3:, None]))

    weights, states = forgetting ** np.arange(len(x))[::-1], np.arange(3.0)
    totals = np.bincount(x.astype(int), weights)
    means = np.bincount(x.astype(int), weights * y) / np.maximum(totals, 1e-300)
    assert model.status == mk.Status.OK
    expected = ridge_solve(states, means, 0.1, states, 0.5, totals)
    assert (np.abs(np.asarray(model.predict(states)) - expected) <= tolerance).all()


def test_a_penalty_too_small_for_float32_is_named():
    x, y = (values.astype(np.float32) for values in noisy_path(200))
    with pytest.raises(mk.FitError, match="penalty 1e-09 in float32"):
        mk.KernelRLS(KERNEL, 1e-9).fit(x, y)
