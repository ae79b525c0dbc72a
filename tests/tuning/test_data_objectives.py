"""Each objective's value and gradient, against refits in NumPy and their finite differences."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import jaxmk as mk
from jaxmk import objectives
from jaxmk.kernels import Gaussian
from jaxmk.solvers import ConjugateGradient, Exact, LowRank
from tests.references import gaussian_gram, noisy_path, ridge_solve, sgd_loop

X, Y = noisy_path(45, outputs=2)
ROWS = np.arange(len(X))
EXACT, LOW_RANK = Exact(), LowRank(20)
STARTS = {
    "sgd": [0.4, 0.7, 0.3, 0.05, 0.4],
    "ridge": [0.4, 0.01],
    "rls": [0.4, 0.2],
    "forgetful": [0.4, 0.2, 0.9],
}


def build(kind, p, solver):
    kernel = Gaussian(p[0])
    if kind == "sgd":
        schedules = mk.PowerDecay(p[1], p[2]), mk.PowerDecay(p[3], p[4])
        return mk.KernelSGD(kernel, *schedules, solver=solver)
    if kind == "ridge":
        return mk.KernelRidge(kernel, p[1], solver=solver)
    return mk.KernelRLS(kernel, p[1], forgetting=p[2] if kind == "forgetful" else 1, solver=solver)


def refit_errors(kind, p, train, test):
    x, y, size = X[train], Y[train], len(X[train])
    if not size:
        return Y[test]
    if kind == "sgd":
        times = 1.0 + np.arange(size)
        return (
            Y[test] - sgd_loop(x, y, p[1] * times ** -p[2], p[3] * times ** -p[4], X[test], p[0])[1]
        )
    weights = p[2] ** np.arange(size)[::-1] if kind == "forgetful" else None
    penalty = p[1] * size if kind == "ridge" else p[1]
    return Y[test] - ridge_solve(x, y, penalty, X[test], p[0], weights)


def over_splits(splits):
    return lambda kind, p: np.mean(np.concatenate([refit_errors(kind, p, *s) for s in splits]) ** 2)


def block_splits(length, gap):
    for start in range(0, len(X), length):
        first = np.clip(start - gap, 0, len(X) - length - 2 * gap)
        yield (first > ROWS) | (first + length + 2 * gap <= ROWS), ROWS[start : start + length]


def gaussian_process(kind, p):
    matrix = gaussian_gram(X, X, p[0]) + p[1] * (len(X) if kind == "ridge" else 1) * np.eye(len(X))
    scale = np.sum(Y * np.linalg.solve(matrix, Y)) / Y.size
    return -multivariate_normal(cov=scale * matrix).logpdf(Y.T).sum() / Y.size


OBJECTIVES = {
    "prequential": (
        partial(objectives.prequential, burn_in=3),
        over_splits([(ROWS[:t], ROWS[t : t + 1]) for t in ROWS[3:]]),
    ),
    "forward": (
        partial(objectives.forward_chaining, num_folds=2, gap=2),
        over_splits(list(TimeSeriesSplit(2, gap=2).split(X))),
    ),
    "one_out": (objectives.leave_one_out, over_splits(list(block_splits(1, 0)))),
    "short_blocks": (
        partial(objectives.leave_block_out, block_length=4, gap=2),
        over_splits(list(block_splits(4, 2))),
    ),
    "long_blocks": (
        partial(objectives.leave_block_out, block_length=20, gap=1),
        over_splits(list(block_splits(20, 1))),
    ),
    "likelihood": (objectives.negative_log_likelihood, gaussian_process),
}
# Each objective on each route that has code of its own. The last entry asks for `vmap`, which is
# slow to trace, so each solver has it once.
CASES = [
    ("prequential", "sgd", EXACT, False),
    ("prequential", "sgd", LOW_RANK, False),
    ("prequential", "rls", EXACT, False),
    ("prequential", "rls", LOW_RANK, False),
    ("prequential", "forgetful", EXACT, False),
    ("prequential", "forgetful", LOW_RANK, False),
    ("forward", "sgd", EXACT, False),
    ("forward", "rls", LOW_RANK, False),
    ("forward", "ridge", LOW_RANK, False),
    ("forward", "ridge", ConjugateGradient(8, tolerance=1e-11), True),
    ("one_out", "rls", EXACT, False),
    ("one_out", "ridge", LOW_RANK, True),
    ("short_blocks", "ridge", EXACT, True),
    ("short_blocks", "ridge", LOW_RANK, False),
    ("long_blocks", "rls", LOW_RANK, False),
    ("likelihood", "ridge", EXACT, False),
    ("likelihood", "rls", LOW_RANK, False),
]


def central_differences(function, point):
    steps = np.diag(1e-5 * point)
    return np.array([(function(point + h) - function(point - h)) / (2 * h.sum()) for h in steps])


@pytest.mark.parametrize(
    ("name", "kind", "solver", "is_batched"), CASES, ids=lambda value: str(value).partition("(")[0]
)
def test_values_and_gradients_under_jit_and_vmap(name, kind, solver, is_batched):
    objective, reference = OBJECTIVES[name]
    points = np.array(STARTS[kind]) * np.array([[1.0], [0.8]])
    both = jax.value_and_grad(lambda p, x, y: objective(build(kind, p, solver), x, y))
    if is_batched:
        values, gradients = jax.jit(jax.vmap(both, (0, None, None)))(points, X, Y)
    else:
        values, gradients = zip(*(jax.jit(both)(point, X, Y) for point in points), strict=True)
    for point, value, gradient in zip(points, values, gradients, strict=True):
        np.testing.assert_allclose(value, reference(kind, point), rtol=1e-8)
        expected = central_differences(partial(reference, kind), point)
        np.testing.assert_allclose(gradient, expected, rtol=2e-5, atol=1e-8)


def leave_one_out_by_inverse(x, y, p):
    inverse = np.linalg.inv(gaussian_gram(x, x, p[0]) + (len(x) - 1) * p[1] * np.eye(len(x)))
    return np.mean((inverse @ y / np.diag(inverse)) ** 2)


def test_leave_one_out_across_uneven_strips_and_in_the_targets():
    x, y = noisy_path(770)
    point = np.array([0.2, 1e-3])
    score = jax.value_and_grad(
        lambda p, y: objectives.leave_one_out(build("ridge", p, EXACT), x, y), (0, 1)
    )
    value, (gradient, by_target) = jax.jit(score)(point, y)
    reference = partial(leave_one_out_by_inverse, x, y)
    np.testing.assert_allclose(value, reference(point), rtol=1e-9)
    np.testing.assert_allclose(gradient, central_differences(reference, point), rtol=1e-5)
    # The score is a quadratic form in y.
    np.testing.assert_allclose(by_target @ y, 2 * value, rtol=1e-9)


def test_filter_grad_reaches_every_parameter_of_a_composite_kernel():
    x, y = noisy_path(45, dimension=2)
    kernel = 2.0 * mk.kernels.Matern32([0.5, 0.8]) + mk.kernels.Periodic(1.5) * mk.kernels.Linear(1)
    ridge = mk.KernelRidge(kernel, 0.01)
    score = eqx.filter_jit(eqx.filter_value_and_grad(objectives.leave_one_out))
    point, rebuild = jax.flatten_util.ravel_pytree(ridge)
    gradient = jax.flatten_util.ravel_pytree(score(rebuild(point), x, y)[1])[0]
    expected = central_differences(lambda p: score(rebuild(p), x, y)[0], np.asarray(point))
    assert len(expected) == 7
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-10)


def test_forward_chaining_matches_scikit_learn():
    peer = KernelRidge(alpha=0.2, kernel="rbf", gamma=1 / (2 * 0.4**2))
    scores = cross_val_score(
        peer, X[:, None], Y, cv=TimeSeriesSplit(2, gap=1), scoring="neg_mean_squared_error"
    )
    score = objectives.forward_chaining(mk.KernelRLS(Gaussian(0.4), 0.2), X, Y, num_folds=2, gap=1)
    np.testing.assert_allclose(score, -scores.mean(), rtol=1e-9)


def test_auto_scores_more_samples_than_a_dense_matrix_could_hold(thresholds):
    thresholds(free_bytes=100e6)
    x, y = noisy_path(20_000)
    score = objectives.leave_one_out(mk.KernelRidge(Gaussian(0.5), 1e-6), x, y)
    np.testing.assert_allclose(score, np.mean((y - np.sin(3 * x)) ** 2), rtol=3e-3)


def test_a_failed_fit_scores_inf():
    assert objectives.prequential(mk.KernelSGD(Gaussian(), 30.0), X, Y) == np.inf
    repeated = np.zeros(4, np.float32)
    score = objectives.leave_one_out(mk.KernelRidge(Gaussian(), 1e-12), repeated, repeated + 1)
    assert (score, score.dtype) == (np.inf, jnp.float32)


def test_too_few_landmarks_are_reported():
    with pytest.warns(UserWarning, match="max_rank=3 .* approximate"):
        objectives.leave_one_out(mk.KernelRidge(Gaussian(0.4), solver=LowRank(3)), X, Y)


SGD, RIDGE = mk.KernelSGD(Gaussian()), mk.KernelRidge(Gaussian())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: objectives.prequential(RIDGE, X, Y), "online learner"),
        (lambda: objectives.prequential(SGD, X, Y, burn_in=45), "leaves none"),
        (lambda: objectives.prequential(Gaussian(), X, Y), "Expected a mk.KernelSGD"),
        (lambda: objectives.prequential(SGD, X, Y[1:]), r"\(45,\) and \(44, 2\)"),
        (lambda: objectives.leave_one_out(SGD, X, Y), "order"),
        (lambda: objectives.leave_one_out(build("forgetful", [1, 1, 0.9], EXACT), X, Y), "order"),
        (lambda: objectives.leave_one_out(RIDGE, X[:1], Y[:1]), "two samples"),
        (lambda: objectives.leave_one_out(RIDGE, [0, np.nan], [0, 1]), "row 1"),
        (lambda: objectives.leave_one_out(build("ridge", [1, 0], EXACT), X, Y), "positive"),
        (lambda: objectives.leave_one_out(build("ridge", [1, [1, 2]], EXACT), X, Y), "all outputs"),
        (
            lambda: objectives.leave_one_out(build("ridge", [1, 1], ConjugateGradient()), X, Y),
            "forward_chaining",
        ),
        (lambda: objectives.leave_block_out(RIDGE, X, Y, gap=20), "leaves none"),
        (lambda: objectives.forward_chaining(RIDGE, X, Y, num_folds=45), "too few"),
        (lambda: objectives.forward_chaining(RIDGE, X, Y, gap=10), "too few"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
