import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmk as mk


@pytest.mark.parametrize("spread", [1.0, 1e6])
def test_products_in_many_dimensions_keep_their_digits_at_any_spread(spread):
    random = np.random.default_rng(0)
    clusters = 1e4 + spread * random.integers(0, 2, (1500, 1))
    x, coefficients = clusters + random.random((1500, 6)), random.normal(size=1500)
    scales = np.linspace(0.5, 1, 6)
    squared = (((x[:300, None] - x[None]) / scales) ** 2).sum(axis=-1)
    values = mk.solvers.Expansion(mk.kernels.Gaussian(scales), x, coefficients)(x[:300])
    assert_allclose(values, np.exp(-squared / 2) @ coefficients, rtol=0, atol=1e-12)


def test_coefficients_must_match_the_centres():
    with pytest.raises(ValueError, match=r"\(2, 1\) and \(3,\)"):
        mk.solvers.Expansion(mk.kernels.Gaussian(), [0, 1], [1, 2, 3])
