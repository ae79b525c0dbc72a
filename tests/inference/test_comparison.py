import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import logsumexp

from jaxmk.inference import compare

Y = np.tile([1.0, 0.0, 1.0, 1.0], 50)


def last(result):
    return [float(each[-1]) for each in (result.lower, result.estimate, result.upper)]


def limits_by_loop(y, ours, theirs, low, high, delta):
    width, gain = high - low, 0.0
    rates = 2.0 ** np.arange(-10, 14) / width**2
    penalties = np.zeros((2, 24))
    for target, a, b in zip(y, ours, theirs, strict=True):
        center = np.clip(a if gain > 0 else b if gain < 0 else (a + b) / 2, low, high)
        weight = 2 * (a - b)
        for side, index in np.ndindex(2, 24):
            bet = (1 - 2 * side) * rates[index]
            stake = bet * weight * (target - center)
            if abs(bet * weight) * max(high - center, center - low) <= 0.9:
                penalties[side, index] += stake - np.log(1 + stake)
            else:
                penalties[side, index] += (bet * weight * width) ** 2 / 8
        gain += (target - b) ** 2 - (target - a) ** 2
    up, down = (
        brentq(lambda s, paid=paid: logsumexp(rates * s - paid) - np.log(48 / delta), 0, 1e9)
        for paid in penalties
    )
    return np.array([gain - up, gain, gain + down]) / len(y)


def test_the_reference_values():
    finite, asymptotic = compare(Y, 0.75, 0.25, y_range=(0, 1)), compare(Y, 0.75, 0.25)
    assert last(finite) == pytest.approx([0.124604, 0.25, 0.355547], abs=1e-6)
    assert last(asymptotic) == pytest.approx([0.149531, 0.25, 0.350469], abs=1e-6)
    assert (finite.asymptotic, asymptotic.asymptotic) == (False, True)
    assert "finite-sample" in repr(finite)
    assert "asymptotic" in repr(asymptotic)
    assert np.isinf(asymptotic.upper).sum() == 99


@given(st.integers(0, 2**32), st.integers(1, 30), st.floats(1e-3, 1e3))
def test_the_limits_are_those_of_a_plain_loop(seed, size, scale):
    random = np.random.default_rng(seed)
    y, (ours, theirs) = scale * random.uniform(-1, 2, size), scale * random.normal(size=(2, size))
    result = compare(y, ours, theirs, y_range=(-scale, 2 * scale), failure_probability=0.1)
    assert last(result) == pytest.approx(limits_by_loop(y, ours, theirs, -scale, 2 * scale, 0.1))


@pytest.mark.parametrize("y_range", [None, (0, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_traced_outputs_share_the_failure_probability(y_range, dtype):
    y, ours, theirs = np.random.default_rng(0).uniform(size=(3, 2, 1300, 2)).astype(dtype)
    batch = jax.jit(jax.vmap(lambda *series: compare(*series, y_range=y_range)))(y, ours, theirs)
    alone = compare(
        y[1, :, 1], ours[1, :, 1], theirs[1, :, 1], y_range=y_range, failure_probability=0.025
    )
    assert batch.lower.dtype == alone.lower.dtype == dtype
    for name in "lower", "estimate", "upper":
        np.testing.assert_allclose(getattr(batch, name)[1, :, 1], getattr(alone, name), atol=1e-5)
    assert "over 4 values" in repr(batch)


@pytest.mark.parametrize(("y_range", "most"), [((-1, 1), 0.2), (None, 0.23)])
def test_the_limits_hold_at_all_times_and_narrower_ones_would_not(y_range, most):
    # Coin flips have mean 0, so two opposite predictions are equally good.
    flips = np.random.default_rng(1).choice([-1.0, 1.0], (300, 1000))
    runs = [compare(y, 0.1, -0.1, y_range=y_range, failure_probability=0.2) for y in flips]
    estimate, lower, upper = np.swapaxes([(r.estimate, r.lower, r.upper) for r in runs], 0, 1)

    def failures(scale):
        is_out = (estimate > scale * (estimate - lower)) | (-estimate > scale * (upper - estimate))
        return is_out.any(axis=1).mean()

    assert failures(1) <= most < failures(0.6)


def test_broken_hypotheses_leave_infinite_limits():
    outside = compare(Y, 0.75, 0.25, y_range=(0, 0.9))
    short = compare(Y[:99], 0.75, 0.25)
    traced = jax.jit(lambda y: compare(y, 0.75, 0.25))(jnp.asarray(Y).at[150].set(jnp.nan))
    for result in outside, short, traced:
        assert not result.valid
        assert np.all(result.lower == -np.inf)
        assert np.all(result.upper == np.inf)
    assert last(compare(Y, 0.5, 0.5)) == [-np.inf, 0, np.inf]


def test_concrete_data_serve_inside_jit_and_keep_their_digits_without_x64():
    inside = jax.jit(lambda: compare(Y, 0.75, 0.25, y_range=(0, 1)))()
    with jax.enable_x64(False):
        far = compare(Y + 1e9, 1e9 + 0.75, 1e9 + 0.25, y_range=(1e9, 1e9 + 1))
        assert last(far) == pytest.approx(last(inside), abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": Y[1:]}, "shape of y"),
        ({"rival": np.nan}, "rival has a NaN"),
        ({"y": []}, "not be empty"),
        ({"y_range": (1, 0)}, "low < high"),
        ({"y_range": 1}, "a pair"),
        ({"y_range": (0, np.inf)}, "finite"),
        ({"y_range": (0, [1, 2])}, "one for each"),
        ({"failure_probability": 1}, "below 1"),
        ({"warmup": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"y": Y, "predictions": 0.75, "rival": 0.25} | arguments)


def test_rare_events_get_no_limits_until_enough_have_come():
    events = 1.0 * (np.random.default_rng(0).random(10_000) < 0.005)
    result = compare(events, 0.005, 0.0)
    assert 12 < events[: np.isfinite(result.upper).argmax()].sum() < 30
    assert np.all((result.lower <= 0.005**2) & (result.upper >= 0.005**2))
    assert not compare(events[:1000], 0.005, 0.0).valid
    assert not compare(np.zeros(1000), np.linspace(0.001, 0.002, 1000), 0.0).valid


def test_a_learners_first_errors_do_not_pass_for_rare_events():
    y = 290 + np.random.default_rng(0).normal(size=500)
    assert np.isfinite(compare(y, np.r_[0, y[:-1]], np.r_[0, [290] * 499]).upper[99:]).all()
