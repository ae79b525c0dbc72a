import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxmk as mk
from jaxmk.sklearn import KernelRidgeRegressor

KERNEL = mk.kernels.Gaussian()
PATH = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=201))
X, Y = PATH[:-1], 290 + PATH[1:]
ONLINE = [mk.KernelRLS, mk.KernelSGD]


@pytest.mark.parametrize("kind", [mk.KernelRidge, *ONLINE])
def test_targets_far_from_zero_are_centred_kept_or_refused(kind, tmp_path):
    model, plain = kind(KERNEL, center=True).fit(X, Y), kind(KERNEL).fit(X, Y - Y.mean())
    np.testing.assert_allclose(model.predict(X), plain.predict(X) + Y.mean(), atol=1e-9)
    assert model.predict([99.0]) == pytest.approx(Y.mean())
    mk.save(tmp_path / "model", model)
    np.testing.assert_array_equal(mk.load(tmp_path / "model").predict(X), model.predict(X))

    with pytest.raises(mk.FitError, match=r"far from 0 \(290.*center=True"):
        kind(KERNEL).fit(X, Y)
    kept, quiet = kind(KERNEL, center=False).fit(X, Y), kind(KERNEL).fit(X, Y, throw=False)
    assert kept.predict([99.0]) == 0
    np.testing.assert_array_equal(kept.predict(X), quiet.predict(X))


def test_a_level_that_does_no_harm_is_not_refused():
    noise = 290 + np.random.default_rng(1).normal(size=200)
    line = mk.KernelRidge(mk.kernels.Linear(1e4), 1e-6).fit(X, noise)
    assert line.predict([0.0]) == pytest.approx(290, abs=0.2)
    # A stream's last model is far from its first targets, whatever their level.
    tracker = mk.KernelSGD(KERNEL, 0.5, 0.0).fit(0 * X, np.linspace(280, 300, 200))
    assert tracker.predict([0.0]) == pytest.approx(300, abs=0.2)


def test_each_output_has_its_weighted_mean():
    y, weights = np.c_[Y, -3 * Y], np.arange(200.0)
    model = mk.KernelRidge(KERNEL, center=True).fit(X, y, weights=weights)
    np.testing.assert_allclose(model.intercept, np.average(y, axis=0, weights=weights))
    with pytest.raises(mk.FitError, match="center=True"):
        mk.KernelRidge(KERNEL).fit(X, np.c_[X, Y], weights=weights)


@pytest.mark.parametrize("kind", ONLINE)
def test_a_stream_takes_its_intercept_from_no_later_target(kind):
    learner, plain = kind(KERNEL, center=True), kind(KERNEL, center=False)
    errors = learner.prequential_errors(X, Y)
    np.testing.assert_allclose(errors, plain.prequential_errors(X, Y - Y[0]), atol=1e-9)
    made, model = learner.init(X, Y, 256).predict_then_update(X, Y)
    np.testing.assert_allclose(made, Y - errors, atol=1e-9)
    assert model.update(X[:1], [0.0]).intercept == Y[0]
    assert learner.snapshots(X, Y, [0, 50, 200])[-1].intercept == pytest.approx(Y[:50].mean())


def test_traced_fits_scores_and_estimators_centre_too():
    ridge, plain = mk.KernelRidge(KERNEL, center=True), mk.KernelRidge(KERNEL)
    expected, about_zero = ridge.fit(X, Y).predict(X), Y - Y.mean()
    np.testing.assert_allclose(
        jax.jit(lambda y: ridge.fit(X, y, throw=False).predict(X))(Y), expected
    )
    np.testing.assert_allclose(mk.ridge_path(ridge, X, Y, [1e-3]).predict(X)[0], expected)
    score = mk.objectives.leave_one_out
    assert score(ridge, X, Y) == pytest.approx(score(plain, X, about_zero))
    regressor = KernelRidgeRegressor(KERNEL, center=True).fit(X[:, None], Y)
    np.testing.assert_allclose(regressor.predict(X[:, None]), expected)


def test_results_about_the_papers_estimators_do_not_claim_a_centred_one():
    ridge, chain = mk.KernelRidge(KERNEL, center=True), mk.catalog.FiveState()
    model = ridge.fit(X, Y)
    assert not mk.bounds.confidence_band(model, [0.0], 10.0, 1.0).valid
    with pytest.raises(ValueError, match="no intercept"):
        mk.bounds.applicable(ridge, chain, 100)
    with pytest.raises(ValueError, match="not in the RKHS"):
        mk.theory.rkhs_error(model, chain)
    with pytest.raises(ValueError, match="True, False or None"):
        mk.KernelRidge(KERNEL, center=290.0)


@pytest.mark.parametrize("kind", [mk.KernelSGD, mk.KernelRLS])
def test_single_samples_give_what_one_batch_does(kind):
    """They take a route of their own, which must hand over at the start and when room runs out."""
    x = np.linspace(0.1, 3, 12)
    y = 5 + np.c_[np.sin(x), x]
    model = kind(mk.kernels.Gaussian(), center=True).init(x, y, capacity=8)
    expected, whole = model.predict_then_update(x, y)
    for t in range(len(x)):
        prediction, following = model.predict_then_update(x[t : t + 1], y[t : t + 1])
        np.testing.assert_allclose(prediction, expected[t : t + 1], rtol=1e-9)
        model = following if t % 2 else model.update(x[t : t + 1], y[t : t + 1])
    assert model.num_samples == len(x)
    np.testing.assert_allclose(model.predict(x), whole.predict(x), rtol=1e-9)
    with pytest.raises(ValueError, match="y has a NaN"):
        model.update(x[:1], np.nan * y[:1])
    with pytest.raises(ValueError, match="leading axis"):
        model.update(x[:1], y[:1, :1])


def test_timestamps_that_were_rounded_before_the_call_are_refused():
    times = 1.7e9 + np.arange(50.0) * 20
    ridge, y = mk.KernelRidge(mk.kernels.Gaussian(100.0)), np.sin(times / 100).astype("f4")
    with pytest.raises(ValueError, match="lie 128 apart"):
        ridge.fit(times.astype("f4"), y)
    states = np.float32([2**23, 2**23 + 1])
    model = mk.KernelRidge(mk.kernels.Delta(), 0.5).fit(states, y[:2])
    np.testing.assert_allclose(model.predict(states), y[:2] / 2, rtol=1e-5)
    x = (times - 1.7e9).astype("f4")
    np.testing.assert_allclose(ridge.fit(x, y).predict(x), y, atol=0.1)


def test_a_simulated_risk_names_the_intercept_that_targets_far_from_0_need():
    def risk(center):
        chain = mk.FiniteChain(np.array([[0.3, 0.7], [0.6, 0.4]]), states=np.array([300.0, 301.0]))
        ridge = mk.KernelRidge(mk.kernels.Gaussian(), center=center)
        return mk.objectives.simulated_risk(ridge, chain, 50, key=jax.random.key(0), num_seeds=4)

    with pytest.warns(UserWarning, match="center=True"):
        assert risk(None) > 10 * risk(True)
