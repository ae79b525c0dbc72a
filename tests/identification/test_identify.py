"""Fits are the slow part, so each of a few records is identified once, and asked many things."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import gamma

import jaxmk as mk
from jaxmk.identification import choice
from jaxmk.identification.one_step import linear_lags
from jaxmk.identification.records import read_record
from jaxmk.sampling import split_paths

KEY = jax.random.key(0)


def rms(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def hammerstein(seed, size):
    """The clean output, in kelvin, and the input."""
    u = np.repeat(np.random.default_rng(seed).uniform(-1.5, 1.5, size // 2), 2)
    return 290 + lfilter([0, 0.3, 0.2], [1, -1.2, 0.5], np.tanh(2 * u) + 0.4 * u**2), u


@pytest.fixture(scope="module")
def plant():
    y, u = hammerstein(0, 300)
    y += 0.1 * np.random.default_rng(0).normal(size=300)
    y[[40, 41, 200]] = np.nan
    tables = [pd.DataFrame({"heat": y[part], "valve": u[part]}) for part in np.s_[:170, 170:]]
    return mk.identify([t[["heat"]] for t in tables], [t[["valve"]] for t in tables])


def skewed_spread(x):
    return 0.1 + 0.25 * np.abs(x)


@pytest.fixture(scope="module")
def skewed():
    path = [0.0]
    for shock in np.random.default_rng(0).gamma(2, size=1500) - 2:
        path.append(0.6 * np.sin(2 * path[-1]) + skewed_spread(path[-1]) * shock / 2**0.5)
    return np.array(path), mk.identify(1e5 + 0.01 * np.array(path), lags=1)


def test_a_run_follows_a_plant_more_closely_than_its_sensor(plant):
    y, u = hammerstein(1, 400)
    run = plant.free_run(y[:20], u)
    assert isinstance(plant, mk.ControlledChain)
    assert run.shape == (380,)
    assert rms(run - y[20:]) < 0.05
    assert plant.report.model[1] < 0.4 * plant.report.linear[1]
    assert all(word in repr(plant) for word in ("heat", "landmarks", "linear", "not fed back"))
    seen = y + 0.1 * np.random.default_rng(1).normal(size=400)
    lower, upper = np.quantile(plant.sample_runs(KEY, seen[:20], u), [0.05, 0.95], axis=0)
    assert 0.85 < np.mean((lower < seen[20:]) & (seen[20:] < upper)) < 0.96


def test_simulate_goes_on_from_a_state_as_the_free_run_does(plant):
    y, u = hammerstein(1, 60)
    state = plant.state(y[:20, None], u[:19])
    np.testing.assert_array_equal(state, plant.state(y[:20], u[:20]))
    path = mk.simulate(KEY, plant, state, actions=u[19:-1])
    np.testing.assert_allclose(plant.output(path)[1:], plant.free_run(y[:20, None], u), rtol=1e-12)
    np.testing.assert_allclose(plant.conditional_mean(path[:-1], u[19:-1]), path[1:], atol=1e-10)
    held = mk.simulate(KEY, plant.under(lambda x: 0.2 * (290 - x[0])), state, 100)
    assert plant.output(held[-1]) == pytest.approx(290, abs=0.1)


def test_runs_are_traced_batched_and_differentiated(plant):
    y, u = hammerstein(1, 30)

    def last(inputs):
        return plant.free_run(y[:20], inputs)[-1]

    slopes, nudge = jax.jit(jax.grad(last))(u), 1e-6 * (np.arange(30) == 27)
    assert slopes[27] == pytest.approx((last(u + nudge) - last(u - nudge)) / 2e-6, rel=1e-4)
    assert slopes[29] == 0  # the last input comes too late
    by_chain = eqx.filter_jit(eqx.filter_grad(lambda c: c.free_run(y[:20], u)[-1]))(plant)
    assert all(np.isfinite(each).all() for each in jax.tree.leaves((slopes, by_chain)))
    np.testing.assert_allclose(jax.vmap(last)(np.stack([u, -u])), [last(u), last(-u)])
    with jax.enable_x64(False):
        assert last(u).dtype == np.float64
        assert jax.jit(last)(u) == pytest.approx(last(u), abs=0.01)


def test_a_run_on_wild_inputs_stays_finite(plant):
    assert np.isfinite(plant.free_run(np.full(20, -1e6), 1e6 * hammerstein(1, 400)[1])).all()


def test_a_filter_recovers_from_a_wrong_start(plant):
    y, u = hammerstein(1, 60)
    seen = y + 0.1 * np.random.default_rng(1).normal(size=60)
    result = mk.forecasting.kalman_filter(
        plant,
        seen,
        actions=u,
        observation_covariance=0.01,
        initial_mean=plant.default_start,
        initial_covariance=1.0,
    )
    assert rms((result.mean[:, 0] - y)[15:]) < 0.06


def test_a_saved_plant_runs_as_it_did(plant, tmp_path):
    y, u = hammerstein(1, 400)
    mk.save(tmp_path / "plant", plant)
    loaded = mk.load(tmp_path / "plant")
    np.testing.assert_array_equal(loaded.free_run(y[:20], u), plant.free_run(y[:20], u))
    assert repr(loaded) == repr(plant)


def test_the_law_has_the_true_mean_spread_and_skew_at_any_offset(skewed):
    path, chain = skewed
    x, levels = np.array([-0.7, -0.3, 0.3, 0.7]), np.array([0.05, 0.5, 0.95])
    draws = [chain.sample_runs(KEY, [1e5 + 0.01 * each], steps=1)[:, 0] for each in x]
    shocks = (100 * (np.array(draws) - 1e5) - 0.6 * np.sin(2 * x)[:, None]).T / skewed_spread(x)
    truth = np.tile((gamma.ppf(levels, 2) - 2)[:, None] / 2**0.5, 4)
    np.testing.assert_allclose(np.quantile(shocks, levels, axis=0), truth, atol=0.2, rtol=0.15)
    spread = 100 * np.sqrt(chain.conditional_variance(1e5 + 0.01 * x))
    np.testing.assert_allclose(spread, skewed_spread(x), rtol=0.15)
    again = 100 * (chain.output(mk.simulate(KEY, chain, chain.default_start, 20_000)) - 1e5)
    np.testing.assert_allclose([again.mean(), again.std()], [path.mean(), path.std()], atol=0.06)


def test_float32_is_refused_where_it_would_be_wrong(skewed):
    chain = skewed[1]
    with jax.enable_x64(False), pytest.raises(ValueError, match="float32"):
        mk.simulate(KEY, chain, chain.default_start, 3)


def test_the_rest_of_the_library_takes_the_chain(skewed):
    chain, ridge = skewed[1], mk.KernelRidge(mk.kernels.Gaussian(0.005), center=True)
    assert isinstance(chain, mk.Chain)
    study = mk.studies.Study(
        {"learned": chain}, {"ridge": ridge}, sample_sizes=[20, 200], seeds=3, bounds=False
    )
    early, late = mk.studies.run(study).summary["mean"]
    assert late < early


def test_a_few_saturated_rows_do_not_buy_lags():
    random, pendulum = np.random.default_rng(1), mk.catalog.Pendulum()
    torques, starts = (
        random.uniform(-2, 2, (10, 51)),
        random.uniform([-np.pi, -1], [np.pi, 1], (10, 2)),
    )
    logs = [
        np.asarray(mk.simulate(jax.random.key(0), pendulum, x, actions=a[:-1]))
        for x, a in zip(starts, torques, strict=True)
    ]
    assert 0 < (np.abs(np.concatenate(logs)[:, 1]) == 8).sum() < 10
    record, *_ = read_record(split_paths(logs, inputs=list(torques)), 1, {0: 2 * np.pi})
    assert linear_lags(record, 5) == 1


def test_a_linear_system_with_feedthrough_stays_linear_and_names_the_delay():
    random = np.random.default_rng(0)
    u = random.normal(size=(200, 2))
    y = lfilter([1], [1, -0.6], u @ [1.0, -2.0] + 0.1 * random.normal(size=200))
    with pytest.warns(UserWarning, match="delay=0"):
        mk.identify(y[:60], u[:60], lags=1)
    chain = mk.identify(y, u, delay=0, lags=1)
    assert "landmarks" not in repr(chain)
    assert chain.action_shape == (2,)
    with pytest.raises(ValueError, match="delay=0"):
        mk.control.Planner(chain, lambda y, a: y**2, (-1, 1))
    np.testing.assert_allclose(chain.free_run([1.0], [[0, 0], [1, 1]]), -0.4, atol=0.03)


def test_noise_is_said_to_be_no_better_than_the_mean():
    with pytest.warns(UserWarning, match="no better than its mean"):
        chain = mk.identify(np.random.default_rng(0).normal(size=100), lags=1)
    assert "no better than its mean" in repr(chain)


Y, U = hammerstein(0, 100)
TIMES = pd.date_range("2020", periods=101, freq="h").delete(50)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((Y[:20], U[:20]), {}, "too few rows"),
        ((np.where(np.arange(100) % 2, Y, np.nan),), {}, "too few rows"),
        ((Y, U), {"lags": 30}, "too few rows"),
        ((np.c_[Y, np.ones(100)],), {}, "Output 1 is constant"),
        ((Y, pd.Series(np.ones(100), name="pump")), {}, "'pump' is constant: it never moves"),
        ((Y, U[1:]), {}, "another length"),
        ((pd.Series(Y, TIMES), U), {}, "even steps"),
        ((np.r_[Y[1:], np.inf],), {}, "infinite in row 99"),
        ((np.tile(Y[:, None], 17).repeat(3, axis=0),), {}, "at most 16"),
        ((Y,), {"lags": 1000}, "at most 200"),
        ((Y, U), {"delay": -1}, "delay must be at least 0"),
        ((Y,), {"periods": {3: 360}}, "column 3"),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        mk.identify(*arguments, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.free_run(Y[:0], U), "too short"),
        (lambda c: c.free_run(Y[:20], steps=3), "with inputs"),
        (lambda c: c.free_run(Y[:20], U[:20]), "one for each step"),
        (lambda c: c.free_run(Y[:20], np.r_[U[:25], np.nan, 1]), "NaN"),
        (lambda c: c.free_run(np.nan * Y[:20], U), "NaN"),
        (lambda c: c.free_run(np.c_[Y, Y][:20], U), "1 column"),
        (lambda c: c.free_run(pd.DataFrame({"cold": Y[:20]}), U), "'heat'"),
        (lambda c: c.state(Y[:20], U), "needs the 20 of past"),
        (lambda c: mk.simulate(KEY, c, jnp.zeros(99), actions=U), "chain.state"),
    ],
)
def test_a_bad_run_is_refused_with_its_cause(plant, call, message):
    with pytest.raises(ValueError, match=message):
        call(plant)


def test_an_unstable_plant_is_learned_from_a_closed_loop():
    y, u = [0.0], []
    for noise, dither in np.random.default_rng(0).normal(size=(150, 2)):
        u.append(-0.8 * y[-1] + 0.5 * dither)
        y.append(1.2 * y[-1] + u[-1] + 0.05 * noise)
    with pytest.warns(UserWarning, match="no better than its mean"):
        chain = mk.identify(np.array(y[:-1]), np.array(u), lags=1)
    assert chain.free_run([0.5], [-0.2, 0.0])[0] == pytest.approx(0.4, abs=0.02)


def test_records_of_two_rows_with_a_glitch_and_a_true_0_that_is_no_bound():
    x, u = np.random.default_rng(0).uniform(size=(2, 80))
    y = np.c_[x, 0.8 * x + u]
    y[30, 1] = 9999
    with pytest.warns(UserWarning, match=r"taken as gaps: row\(s\) 61,"):
        chain = mk.identify(list(y), list(np.c_[u, u]))
    np.testing.assert_allclose(chain.free_run([0.1], [-0.5, 0.0]), -0.42, atol=1e-4)


def test_records_too_short_for_the_system_say_so_and_scraps_do_not_count():
    u = np.random.default_rng(0).normal(size=(40, 4))
    y = lfilter([0, 1], [1, -1.5, 0.7], u.ravel()).reshape(u.shape)
    with pytest.warns(UserWarning, match="Pass lags=3"):
        mk.identify(list(y), list(u))
    record = read_record([(part, None) for part in np.split(Y, [90, 95])], 1, None)[0]
    assert choice._most_lags(record) == 9


def test_an_angle_that_noise_carries_past_its_range_still_wraps():
    angles = np.arange(100) * 17.0 % 360 + np.random.default_rng(0).normal(0, 5, 100)
    assert np.ptp(angles) > 360
    assert read_record([(angles, None)], 1, {0: 360})[0].units.angles == ((0, 360, 0),)


def test_a_relay_is_no_free_input():
    y = [0.0]
    for noise in np.random.default_rng(0).normal(size=300):
        y.append(0.9 * y[-1] - 0.3 * np.sign(y[-1]) + 0.3 * noise)
    record = read_record([(np.array(y[1:]), -np.sign(y[1:]))], 1, None)[0]
    assert not choice._inputs_vary_freely(record, 3, np.random.default_rng(0))
