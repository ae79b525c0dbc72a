import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from jaxmk.solvers import Expansion
from jaxmk.theory import Problem, expected_error

KERNEL = mk.kernels.Gaussian(1.0)
FIVE = mk.catalog.FiveState()
OPTIMAL = mk.KernelSGD(KERNEL, mk.PowerDecay(0.5, 0.75), mk.PowerDecay(1.0, 0.25))
MATRIX = np.array([[0.7, 0.2, 0.1], [0.5, 0.1, 0.4], [0.0, 0.3, 0.7]])
STATES = np.array([-1.0, 0.5, 2.0])
THREE = mk.FiniteChain(MATRIX, STATES)
GRAM = np.exp(-((STATES[:, None] - STATES[None, :]) ** 2) / 2)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [("diagonal", [13.98690536, 5.429178523]), ("trajectory", [13.74346164, 5.345120510])],
)
def test_reference_values(sampling, expected):
    errors = expected_error(OPTIMAL, FIVE, 3, sampling=sampling, start=1)
    np.testing.assert_allclose(np.array(errors)[::-1, 3], expected, 1e-9)


def enumerated(sampling, spacing, regression, average, initial):
    """Both mean squared errors after three samples, from every possible run."""
    target = np.sin(STATES) if regression else MATRIX @ STATES
    law, total = np.linalg.matrix_power(MATRIX, 500)[0], np.zeros(2)
    samples = list(itertools.product(range(3), range(2 if regression else 3)))
    for run in itertools.product(samples, repeat=3):
        values, iterates, chance, next_law = initial, [], 1.0, np.eye(3)[1]
        for time, (state, outcome) in enumerate(run):
            y = target[state] + (0.4, -0.4)[outcome] if regression else STATES[outcome]
            chance *= next_law[state] * (0.5 if regression else MATRIX[state, outcome])
            if sampling == "diagonal":
                next_law = np.linalg.matrix_power(MATRIX, time + 1)[1]
            elif regression:
                next_law = np.linalg.matrix_power(MATRIX, spacing)[state]
            else:
                next_law = np.linalg.matrix_power(MATRIX, spacing - 1)[outcome]
            step, penalty = 0.8 * (time + 2) ** -0.6, 0.3 * (time + 1) ** -0.2
            values = (1 - step * penalty) * values + step * (y - values[state]) * GRAM[state]
            iterates.append(values)
        error = (np.mean(iterates, axis=0) if average else values) - target
        total += chance * np.array([law @ error**2, error @ np.linalg.solve(GRAM, error)])
    return total


@pytest.mark.parametrize(
    ("sampling", "spacing", "regression", "average", "has_initial"),
    [
        ("skeleton", 3, False, False, True),
        ("trajectory", 1, False, True, False),
        ("skeleton", 2, True, True, True),
        ("diagonal", 1, True, True, True),
    ],
)
def test_equals_full_enumeration(sampling, spacing, regression, average, has_initial):
    initial = Expansion(KERNEL, [0.3], [0.7]) if has_initial else None
    sgd = mk.KernelSGD(
        KERNEL,
        mk.PowerDecay(0.8, 0.6, 2),
        mk.PowerDecay(0.3, 0.2),
        average=average,
        initial_function=initial,
    )
    problem = Problem(THREE, jnp.sin, 0.4) if regression else THREE
    errors = expected_error(sgd, problem, 3, sampling=sampling, spacing=spacing, start=0.5)
    begin = np.asarray(initial(STATES)) if has_initial else np.zeros(3)
    expected = enumerated(sampling, spacing, regression, average, begin)
    np.testing.assert_allclose(np.array(errors)[:, 3], expected, rtol=1e-10)


def test_matches_the_learner_itself_with_default_steps_averaging_and_vector_states():
    chain = mk.FiniteChain(MATRIX, np.column_stack([STATES, STATES**2]))
    initial = Expansion(KERNEL, [[0.0, 1.0]], [[2.0, -1.0]])
    sgd = mk.KernelSGD(KERNEL, average=True, initial_function=initial)
    mean = 0.0
    for rows in itertools.product(range(3), repeat=2):
        path = chain.states[[1, *rows]]
        model = sgd.fit(path[:-1], path[1:])
        mean += MATRIX[1, rows[0]] * MATRIX[rows] * float(mk.theory.excess_risk(model, chain))
    exact = expected_error(sgd, chain, 2, start=chain.states[1]).excess_risk[2]
    assert exact == pytest.approx(float(mean), rel=1e-9)


@pytest.mark.parametrize("order", [1.0, 1.5])
def test_the_error_of_a_long_run_stays_below_the_finite_sum_bound(order):
    target = Problem(FIVE).operator(KERNEL).power(np.array([1.0, -1, 2, 0, -1]), order)
    problem = Problem(FIVE, target, 0.3)
    sgd = mk.bounds.rate_optimal_sgd(KERNEL, source_order=order)
    exact = expected_error(sgd, problem, 200, sampling="diagonal", start=1)
    error = exact.squared_rkhs_error.tolist()[-1] ** 0.5
    bound = mk.bounds.applicable(
        sgd, problem, 200, sampling="diagonal", source_order=order, start=1
    )
    assert error < float(bound["finite_sum"].value) < 10 * error


def test_a_run_longer_than_one_checkpointed_block_agrees_with_simulation():
    random, runs, steps = np.random.default_rng(0), 2000, np.arange(300)
    values, rows, target = np.zeros((runs, 3)), np.ones(runs, int), MATRIX @ STATES
    for step, penalty in zip(0.5 * (steps + 1) ** -0.75, (steps + 1) ** -0.25, strict=True):
        following = (MATRIX.cumsum(axis=1)[rows] < random.random((runs, 1))).sum(axis=1)
        residuals = STATES[following] - values[np.arange(runs), rows]
        values = (1 - step * penalty) * values + step * residuals[:, None] * GRAM[rows]
        rows = following
    risks = (values - target) ** 2 @ np.linalg.matrix_power(MATRIX, 500)[0]
    exact = expected_error(OPTIMAL, THREE, 300, start=0.5).excess_risk.tolist()[-1]
    assert abs(risks.mean() - exact) < 4 * risks.std() / runs**0.5


def test_the_gradient_in_every_hyperparameter_matches_finite_differences():
    def risk(numbers):
        kernel = mk.kernels.Gaussian(numbers[4])
        sgd = mk.KernelSGD(kernel, mk.PowerDecay(*numbers[:2]), mk.PowerDecay(*numbers[2:4]))
        errors = expected_error(sgd, THREE, 300, start=0.5)
        return errors.excess_risk[-1] + errors.squared_rkhs_error[-1]

    both, at = jax.jit(jax.value_and_grad(risk)), np.array([0.7, 0.6, 0.05, 0.3, 1.2])
    differences = [(both(at + step)[0] - both(at - step)[0]) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(both(at)[1], differences, rtol=1e-5)


def test_divergence_is_infinite_and_never_nan():
    diverging = mk.KernelSGD(KERNEL, mk.PowerDecay(1e200, 0.75), mk.PowerDecay(1e-300, 0.25))
    risks = expected_error(diverging, FIVE, 3, start=1).excess_risk.tolist()
    assert np.isfinite(risks[0])
    assert risks[3] == np.inf


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((OPTIMAL, mk.catalog.Bilinear(), 3), {}, "finite chain"),
        ((mk.KernelRidge(KERNEL), FIVE, 3), {}, "KernelSGD"),
        ((mk.KernelSGD(mk.kernels.Linear(1.0)), FIVE, 3), {}, "step_size"),
        ((OPTIMAL, FIVE, 3), {"sampling": "capped"}, "one of trajectory"),
        ((OPTIMAL, FIVE, 3), {"spacing": 2}, "neither"),
        ((OPTIMAL, FIVE, 3), {"start": 0}, "not one of"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        expected_error(*arguments, **options)
