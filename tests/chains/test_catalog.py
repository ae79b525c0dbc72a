import jax
import numpy as np
import pytest
from scipy import integrate, linalg, stats

import jaxmk as mk
from jaxmk import catalog
from jaxmk.chains import UnknownQuantity, discretize

KEY = jax.random.key(0)
WITHOUT_LAW = {"DoubleWell", "Lorenz", "NoisyLogistic", "TripleWell"}
STEPS = np.array([1, 2, 3])


@pytest.mark.parametrize("name", sorted(set(catalog.__all__) - {"Pendulum", "Tank"}))
def test_a_long_path_has_the_stated_moments_and_stationary_law(name):
    chain, size = getattr(catalog, name)(), 60_000
    path = np.asarray(mk.simulate(KEY, chain, chain.default_start, size))
    x, y = path[:-1], path[1:]
    variances = np.asarray(chain.conditional_variance(x))
    scores = (y - np.asarray(chain.conditional_mean(x))) / np.sqrt(variances)
    weights = (x - x.mean(axis=0)) / x.std(axis=0)
    for centred in (scores, scores * weights, scores**2 - 1, (scores**2 - 1) * weights):
        assert np.all(np.abs(centred.mean(axis=0)) <= 4 * centred.std(axis=0) / size**0.5 + 1e-12)
    assert variances.max() <= float(chain.noise_scale()) ** 2 * (1 + 1e-12)
    if name in WITHOUT_LAW:
        with pytest.raises(UnknownQuantity, match="stationary law"):
            chain.stationary_quadrature()
        return
    points, weights = map(np.asarray, jax.jit(lambda: chain.stationary_quadrature())())
    draws = np.asarray(jax.jit(lambda key: chain.sample_stationary(key, size))(KEY))
    for sample in (x, draws):
        for power in (1, 2):
            expected = weights @ points**power
            np.testing.assert_allclose((sample**power).mean(axis=0), expected, 0.03, 0.03)


def test_bilinear_constants_match_its_discretisation():
    chain = catalog.Bilinear()
    cells = discretize(chain, 64)
    np.testing.assert_allclose(chain.tv_distance(STEPS), 0.75 * 0.3**STEPS)
    for name in ("tv_distance", "dobrushin", "doeblin_mass", "beta_mixing"):
        np.testing.assert_allclose(getattr(cells, name)(STEPS), getattr(chain, name)(STEPS), 0.04)
    for name in ("spectral_gap", "wasserstein_contraction"):
        np.testing.assert_allclose(getattr(cells, name)(), getattr(chain, name)(), 0.15)
    np.testing.assert_allclose(chain.holder_rate(1.0), (2, 0.3))
    assert cells.is_estimate
    assert cells.skeleton(2).is_estimate
    assert not chain.is_estimate


def test_bilinear_quadrature_chain_has_the_same_moments():
    chain = catalog.Bilinear()
    nodes = chain.quadrature_chain()
    for name in ("conditional_mean", "conditional_variance"):
        np.testing.assert_allclose(*(getattr(c, name)(nodes.states) for c in (chain, nodes)))


def test_autoregression_distances_match_numerical_integrals():
    chain, grid = catalog.Autoregression(), np.linspace(-12, 12, 4801)

    def distance(starts, n):
        densities = stats.norm.pdf(grid, 0.5**n * starts[:, None], np.sqrt(1 - 0.25**n))
        return integrate.trapezoid(np.abs(densities - stats.norm.pdf(grid)), grid) / 2

    for start in (0.0, -2.0):
        expected = [distance(np.array([start]), n)[0] for n in STEPS]
        np.testing.assert_allclose(chain.tv_distance(STEPS, start), expected, rtol=1e-4)
    starts = np.linspace(-6, 6, 401)
    beta = integrate.trapezoid(distance(starts, 2) * stats.norm.pdf(starts), starts)
    assert chain.beta_mixing(2) == pytest.approx(beta, rel=1e-3)
    assert chain.holder_rate(2.0).scale == pytest.approx(stats.norm.expect(lambda z: abs(z - 2)))


def test_autoregression_has_a_gap_but_is_not_uniformly_ergodic():
    chain = catalog.Autoregression()
    assert chain.tv_distance(20, 10.0 * 2**20) > 0.999999
    assert chain.tv_distance(1000) == chain.tv_rate().rate == 1
    assert discretize(chain, 64).spectral_gap() == pytest.approx(0.5, abs=0.01)
    assert chain.spectral_gap() == 0.5


def test_halving_converges_in_wasserstein_distance_alone():
    chain = catalog.Halving()
    scale, rate = chain.holder_rate(0.0)
    uniform = (np.arange(2**12) + 0.5) / 2**12
    for n in range(5):
        distance = stats.wasserstein_distance(np.arange(2**n) / 2**n, uniform)
        assert distance == pytest.approx(float(scale * rate**n))
    assert chain.dobrushin(30) == 1
    assert chain.holder_rate(exponent=0.5).rate == pytest.approx(0.5**0.5)


def test_vector_autoregression_solves_the_lyapunov_equation():
    matrix = np.array([[0.99, 2.0], [0.0, -0.5]])
    chain = catalog.VectorAutoregression(matrix, 0.3)
    covariance, (points, weights) = chain.stationary_covariance(), chain.stationary_quadrature()
    np.testing.assert_allclose(np.cov(points.T, aweights=weights, ddof=0), covariance)
    assert chain.wasserstein_contraction() == pytest.approx(np.linalg.norm(matrix, 2))
    np.testing.assert_allclose(covariance, linalg.solve_discrete_lyapunov(matrix, 0.09 * np.eye(2)))


def test_lorenz_mean_is_the_flow():
    def velocity(_, p):
        return [10 * (p[1] - p[0]), p[0] * (28 - p[2]) - p[1], p[0] * p[1] - 8 / 3 * p[2]]

    chain = catalog.Lorenz()
    flow = integrate.solve_ivp(velocity, (0, 0.05), chain.default_start, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(
        chain.conditional_mean([chain.default_start])[0], flow.y[:, -1], 1e-5
    )


def test_the_double_well_is_slow_and_its_discretisation_predicts_how_slow():
    chain = catalog.DoubleWell()
    gap = float(discretize(chain, 64).spectral_gap())
    time = mk.chains.autocorrelation_time(mk.simulate(KEY, chain, 1.0, 400_000))
    assert time > 50
    assert time == pytest.approx(2 / gap, rel=0.2)


def test_discretising_a_users_chain():
    chain = mk.Chain(lambda x, u: x / 2 + u)
    cells = discretize(chain, 64, (0, 2))
    assert cells.conditional_mean([0.7])[0] == pytest.approx(0.85, abs=0.01)
    with pytest.warns(UserWarning, match="leave the interval"):
        discretize(chain, 64, (0, 1))
    with pytest.raises(ValueError, match="interval="):
        discretize(chain)
    with pytest.raises(UnknownQuantity, match="discretize"):
        chain.tv_rate()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: catalog.Autoregression(1.0), "coefficient"),
        (lambda: catalog.Insurance(1.2), "fall_ill"),
        (lambda: catalog.VectorAutoregression(np.eye(2)), "eigenvalue"),
        (lambda: catalog.Lorenz().conditional_mean([1.0, 2.0, 3.0]), r"shape \(3,\)"),
        (lambda: discretize(catalog.Halving(), 8, (1, 0)), "low < high"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
