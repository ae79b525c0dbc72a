import io

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from tests.inference.systems import hetero, pairs

(X,), (Y,), _ = pairs(hetero, 300)
AT = np.linspace(0.7, -1.5, 9)


@pytest.fixture(scope="module")
def fitted():
    model = mk.KernelRidge(mk.kernels.Gaussian(0.3)).fit(X, Y)
    return model, mk.inference.band(model, X, Y, AT, key=jax.random.key(0))


def test_the_chart_shows_the_limits_where_there_are_some_and_names_as_text(fitted):
    model, band = fitted
    figure = mk.plot.band_chart(band, pd.Series(X, name="$\\x$\x1b"), Y, model)
    figure.savefig(io.BytesIO(), format="png")
    (axes,), finite = figure.axes, np.isfinite(band.upper)
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == {*band.lower[finite].tolist(), *band.upper[finite].tolist()}
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), model.predict(AT[::-1]))
    assert axes.patches[0].get_x() == -1.5
    assert axes.get_xlabel().isprintable()
    assert "95% simultaneous band (asymptotic)" in [t.get_text() for t in figure.legends[0].texts]


def test_bad_arguments_are_named(fitted):
    model, band = fitted
    for arguments, message in ((model,), "band must"), ((band, X), "go together"):
        with pytest.raises(ValueError, match=message):
            mk.plot.band_chart(*arguments)
    with pytest.raises(ValueError, match="one row for each"):
        mk.plot.band_chart(band, X, Y[1:])
