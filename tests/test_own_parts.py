"""A kernel, a learner, a solver and a bound that are written here alone, on public names."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.model_selection import TimeSeriesSplit

import jaxmk as mk
from jaxmk.sklearn import KernelRidgeRegressor
from jaxmk.studies import Source, Study, run
from tests.references import gaussian_gram, noisy_path, ridge_solve

X, Y = noisy_path(60)
QUERIES = np.linspace(0, 1, 7)
GAUSSIAN = mk.kernels.Gaussian(0.5)
SMALL = {"sample_sizes": (20, 60), "seeds": 2}
BILINEAR = {"bilinear": Source(mk.catalog.Bilinear(), start=1.0)}


def fourier_features(frequencies, sizes, x):
    angles = x * frequencies[None]
    return jnp.hstack([jnp.cos(angles) * sizes[None], jnp.sin(angles) * sizes[None]])


def on_features(frequencies, sizes, weights, x):
    return fourier_features(frequencies, sizes, x) @ weights


class FourierFactor(mk.solvers.Factor):
    frequencies: jax.Array
    sizes: jax.Array

    def _rows(self, x):
        return fourier_features(self.frequencies, self.sizes, x)

    def _matrix(self):
        rows = self._rows(self.samples.x)
        return (
            jnp.eye(rows.shape[1]) + rows.T @ (self.samples.weights[:, None] * rows) / self.penalty
        )

    def solve(self):
        right = self._rows(self.samples.x).T @ (self.samples.weights[:, None] * self.samples.y)
        weights = jnp.linalg.solve(self._matrix(), right / self.penalty)
        return jax.tree_util.Partial(on_features, self.frequencies, self.sizes, weights)

    def posterior_covariance(self, points):
        return self._rows(points) @ jnp.linalg.inv(self._matrix()) @ self._rows(points).T

    def log_determinant(self):
        return jnp.linalg.slogdet(self._matrix())[1]

    def kernel_error(self):
        rows = self._rows(self.samples.x)
        return jnp.abs(rows @ rows.T - self.kernel.gram(self.samples.x)).max()


class Fourier(mk.solvers.Solver):
    """Features at Gauss–Hermite nodes, so that on a short interval they are exact."""

    count: int = eqx.field(static=True)

    def factorize(self, kernel, samples, penalty):
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.count)
        sizes = jnp.sqrt(weights / weights.sum())
        return FourierFactor(kernel, samples, penalty, nodes / kernel.lengthscale, sizes)


OWN, EXACT = (mk.KernelRidge(GAUSSIAN, 0.01, solver=s) for s in (Fourier(32), mk.solvers.Exact()))


def test_a_solver_fits_weighted_samples():
    weights = np.arange(60.0) % 3
    model = OWN.fit(X, Y, weights=weights)
    assert_allclose(model.predict(QUERIES), ridge_solve(X, Y, 0.6, QUERIES, 0.5, weights))
    assert (model.solver, model.status) == (Fourier(32), mk.Status.OK)
    with pytest.raises(ValueError, match=r"does not return a mk.solvers.Expansion"):
        model.rkhs_norm()


@pytest.mark.parametrize("name", ["leave_one_out", "leave_block_out", "negative_log_likelihood"])
def test_a_solver_gives_the_scores_of_the_exact_one(name):
    objective = getattr(mk.objectives, name)
    assert_allclose(objective(OWN, X, Y), objective(EXACT, X, Y), rtol=1e-9)


def test_a_solver_is_tuned():
    own, exact = (mk.tune(learner, X, Y) for learner in (OWN, EXACT))
    assert own.loss < 0.9 * own.initial_loss
    assert_allclose(own.loss, exact.loss, rtol=1e-5)


def test_a_solvers_band_is_valid_only_if_its_gram_matrix_is_right():
    rough = mk.KernelRidge(GAUSSIAN, 0.01, solver=Fourier(3))
    own, exact, coarse = (
        mk.bounds.confidence_band(each.fit(X, Y), QUERIES, 2.0, 0.1) for each in (OWN, EXACT, rough)
    )
    assert own.valid
    assert not coarse.valid
    assert_allclose(own.value, exact.value)


def test_a_solver_serves_scikit_learn():
    regressor = KernelRidgeRegressor(GAUSSIAN, regularization=0.01, solver=Fourier(32))
    predictions = regressor.fit(X[:, None], Y).predict(QUERIES[:, None])
    assert_allclose(predictions, ridge_solve(X, Y, 0.6, QUERIES, 0.5))


@pytest.mark.parametrize("solver", [mk.solvers.Auto(), mk.solvers.LowRank(16)], ids=repr)
def test_the_factors_of_the_built_in_solvers_answer_the_same_questions(solver):
    samples = mk.solvers.Samples(jnp.asarray(X[:, None]), jnp.asarray(Y[:, None]), None, 60)
    factor, gram = solver.factorize(GAUSSIAN, samples, jnp.asarray(0.6)), gaussian_gram(X, X, 0.5)
    hat = np.linalg.solve(gram + 0.6 * np.eye(60), gram)
    assert_allclose(factor.solve()(samples.x)[:, 0], hat @ Y)
    assert_allclose(factor.leverages(), np.diag(hat))
    assert_allclose(factor.log_determinant(), np.linalg.slogdet(np.eye(60) + gram / 0.6)[1])
    assert factor.kernel_error() <= 1e-12


def test_mistakes_in_a_solver_are_named():
    class Unwrapped(mk.solvers.Solver):
        def factorize(self, kernel, samples, penalty):
            return samples.y

    with pytest.raises(ValueError, match=r"must return a mk.solvers.Factor"):
        mk.KernelRidge(GAUSSIAN, solver=Unwrapped()).fit(X, Y)
    with pytest.raises(ValueError, match="does not define factorize"):
        mk.KernelRidge(GAUSSIAN, solver=mk.solvers.Solver()).fit(X, Y)
    with pytest.raises(ValueError, match="For SGD, solver must be"):
        mk.KernelSGD(GAUSSIAN, solver=Fourier(8))


class Smoothed(NamedTuple):
    x: jax.Array
    y: jax.Array
    bandwidth: jax.Array

    def predict(self, queries):
        distances = (jnp.asarray(queries)[:, None] - self.x[None]) / self.bandwidth
        return jax.nn.softmax(-(distances**2) / 2, axis=1) @ self.y


class Smoother(mk.learners.Learner):
    bandwidth: jax.Array

    def fit(self, x, y, *, throw=True):
        return Smoothed(jnp.asarray(x), jnp.asarray(y), self.bandwidth)


def smooth(x, y, queries, bandwidth):
    weights = gaussian_gram(queries, x, bandwidth)
    return weights @ y / weights.sum(axis=1)


def test_a_learner_is_tuned_on_a_time_ordered_hold_out():
    def held_out(bandwidth):
        folds = TimeSeriesSplit(5).split(X)
        return np.mean([(smooth(X[a], Y[a], X[b], bandwidth) - Y[b]) ** 2 for a, b in folds])

    result = mk.tune(Smoother(jnp.asarray(0.3)), X, Y)
    assert_allclose(result.initial_loss, held_out(0.3))
    assert_allclose(result.loss, minimize_scalar(held_out, bounds=(0.02, 0.3)).fun, rtol=1e-3)
    assert (list(result.path), result.solver) == (["bandwidth"], None)


class Cauchy(mk.kernels.Kernel):
    width: float
    power: int = eqx.field(static=True, default=1)

    def evaluate(self, x, z):
        return (1 + jnp.sum((x - z) ** 2) / self.width**2) ** -self.power


def test_a_kernel_is_tuned():
    def held_out(width):
        inverse = np.linalg.inv(1 / (1 + (X[:, None] - X) ** 2 / width**2) + 0.59 * np.eye(60))
        return np.mean((inverse @ Y / np.diag(inverse)) ** 2)

    result = mk.tune(mk.KernelRidge(Cauchy(2.0), 0.01), X, Y, trainable="width")
    assert_allclose(result.loss, minimize_scalar(held_out, bounds=(0.1, 2)).fun, rtol=1e-3)


def variance_term(learner, problem, num_samples, failure_probability=0.05):
    if not isinstance(learner, mk.KernelRidge):
        return None
    value = learner.regularization + 1 / (num_samples * learner.regularization)
    given = mk.bounds.Hypothesis("it is a rule of thumb", jnp.asarray(True), checked=False)
    return mk.bounds.Bound("the excess risk", "this file", value, {}, [given])


def test_a_bound_is_an_objective():
    def objective(ridge):
        return variance_term(ridge, None, 400).value

    tuned = mk.tune(EXACT, objective=objective, trainable="regularization", tolerance=1e-9).learner
    assert_allclose(tuned.regularization, 0.05, rtol=1e-3)


def test_all_four_work_in_a_study_whose_folder_knows_them(tmp_path):
    def study(power):
        kernel = mk.KernelRLS(Cauchy(0.5, power))
        learners = {
            "own": OWN,
            "exact": EXACT,
            "smoother": Smoother(jnp.asarray(0.3)),
            "rls": kernel,
        }
        return Study(BILINEAR, learners, **SMALL, bounds=False, own_bounds={"rule": variance_term})

    results = run(study(1), tmp_path)
    risks = results.runs.set_index(["learner", "num_samples", "seed"]).sort_index()["excess_risk"]
    assert_allclose(risks["own"], risks["exact"], rtol=1e-6)
    key, _ = jax.random.split(jax.random.fold_in(jax.random.key(0), 1))
    x, y = map(np.asarray, mk.sampling.trajectory(key, mk.catalog.Bilinear(), 1.0, 60))
    nodes, weights = map(np.asarray, mk.catalog.Bilinear().stationary_quadrature())
    assert_allclose(
        risks["smoother", 60, 1], weights @ (smooth(x, y, nodes, 0.3) - 0.3 * nodes) ** 2
    )
    assert set(results.bounds["learner"]) == {"own", "exact"}
    assert_allclose(results.summary["bound"][:2], [0.01 + 5, 0.01 + 5 / 3])
    assert list(results.record["configuration"]["functions"]) == [
        f"learner {name}" for name in ("own", "smoother", "rls")
    ]
    with pytest.raises(ValueError, match="different study"):
        run(study(2), tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: Smoother(jnp.asarray(value)),
        lambda value: mk.KernelSGD(Cauchy(value, int(5 * value))),
        lambda value: mk.KernelRidge(mk.kernels.Gaussian(value), solver=Fourier(int(40 * value))),
    ],
    ids=["learner", "kernel", "solver"],
)
def test_models_load_with_like_and_take_every_number_from_the_file(make, tmp_path):
    file, model = tmp_path / "model.jaxmk", make(0.2).fit(X, Y)
    mk.save(file, model)
    for like in make(1.0), make(1.0).fit(X[:30], Y[:30]):
        assert_array_equal(mk.load(file, like=like).predict(QUERIES), model.predict(QUERIES))
    with pytest.raises(ValueError, match="like="):
        mk.load(file)
    mk.save(file, make(0.2))
    assert eqx.tree_equal(jax.device_get(mk.load(file, like=make(1.0))), jax.device_get(make(0.2)))
