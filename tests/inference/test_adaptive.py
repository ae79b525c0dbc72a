import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmk.inference import adaptive_intervals


def test_the_reference_values():
    result = adaptive_intervals([2, 0.5, 1.5, 3], 1, rate=0.5)
    np.testing.assert_allclose(result.half_widths, [1, 1.568312, 1.491825, 2.339647], atol=1e-6)
    assert result.log_scale == pytest.approx(1.3)
    assert result.missed.tolist() == [True, False, True, True]
    assert "finite-sample" in repr(result)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=200), st.floats(0.01, 2))
def test_the_miss_rate_is_bounded_on_any_sequence(errors, rate):
    result = adaptive_intervals(errors, 0.7, level=0.8, rate=rate)
    missed = np.abs(errors) > np.asarray(result.half_widths)
    assert missed.tolist() == result.missed.tolist()
    assert missed.mean() - 0.2 == pytest.approx(float(result.log_scale) / (rate * len(errors)))
    assert missed.mean() <= float(result.miss_rate_bound)


def test_the_level_is_kept_after_a_change_that_breaks_fixed_intervals():
    errors = np.random.default_rng(0).normal(size=(2, 5000, 2))
    errors[:, 500:] *= 3
    result = jax.jit(jax.vmap(lambda errors: adaptive_intervals(errors, 1.645)))(errors)
    np.testing.assert_allclose(result.miss_rate, 0.1, atol=0.006)
    assert (np.abs(errors) > 1.645).mean() > 0.5
    alone = adaptive_intervals(errors[1, :, 0], 1.645)
    np.testing.assert_allclose(result.half_widths[1, :, 0], alone.half_widths)


def test_widths_must_be_positive():
    with pytest.raises(ValueError, match="row 1 has 0"):
        adaptive_intervals([1, 2], [1, 0])
    traced = jax.jit(adaptive_intervals)(np.ones(2), np.array([1.0, 0.0]))
    assert not traced.valid
    assert np.isinf(traced.half_widths).all()
