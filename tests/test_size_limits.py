"""A size past its limit is refused before anything is allocated."""

import jax
import numpy as np
import pytest

import jaxmk as mk

KEY, AR = jax.random.key(0), mk.catalog.Autoregression(0.5)
COIN = mk.FiniteChain(np.full((2, 2), 0.5))
SERIES = np.sin(np.arange(60.0))
HUGE = 10**20


@pytest.mark.parametrize(
    "call",
    [
        lambda: mk.sampling.trajectory(KEY, AR, 0.0, HUGE),
        lambda: mk.sampling.independent(KEY, AR, HUGE),
        lambda: mk.sampling.diagonal(KEY, AR, 0.0, 2 * 10**6),
        lambda: mk.sampling.capped(KEY, AR, 0.0, 2 * 10**6, num_paths=10**6),
        lambda: mk.sampling.skeleton(KEY, AR, 0.0, 10, stride=HUGE),
        lambda: mk.sampling.blocks(KEY, AR, 0.0, 10**6, block_length=1, gap=10**8),
        lambda: mk.sampling.blocks_from_path(SERIES, HUGE, 1),
        lambda: mk.chains.discretize(mk.catalog.Bilinear(), HUGE),
        lambda: mk.catalog.Bilinear().stationary_quadrature(HUGE),
        lambda: AR.stationary_quadrature(HUGE),
        lambda: AR.sample_stationary(KEY, HUGE),
        lambda: COIN.tv_rate(HUGE),
        lambda: mk.Chain(lambda x, u: x, noise_shape=(10**5, 10**5)),
        lambda: mk.Forecaster(HUGE).fit(SERIES),
        lambda: mk.Forecaster(9).fit(SERIES).forecast(1, num_paths=10**8),
        lambda: mk.Forecaster(1).backtest(np.zeros(10**5), horizon=10_000),
        lambda: mk.studies.Scheme("skeleton", stride=HUGE),
        lambda: mk.studies.join_hosts("127.0.0.1:1", HUGE, 0),
    ],
)
def test_the_refusal_gives_the_limit(call):
    with pytest.raises(ValueError, match="limit"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: mk.FiniteChain(np.eye(1000)).pair_chain(),
        lambda: mk.sampling.transitions(np.zeros(4 * 10**6), lags=2 * 10**6),
    ],
)
def test_what_cannot_fit_is_refused(call):
    with pytest.raises(ValueError, match=r"needs about .* GB"):
        call()
