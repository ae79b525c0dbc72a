"""No valid bound is exceeded more often than it allows, on hundreds of random finite chains."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmk as mk
from jaxmk import bounds
from jaxmk.theory import Problem

NUM_CHAINS, STATES = 300, np.array([-1.0, 0.0, 1.0])


def random_chains(seed):
    """Fast and slow, reversible and cyclic, and close to periodic."""
    random = np.random.default_rng(seed)
    rows = random.dirichlet(np.full(3, 0.6), (NUM_CHAINS, 3)) + 1e-3
    moves = np.eye(3)[random.permuted(np.tile(np.arange(3), (NUM_CHAINS, 1)), axis=1)]
    share = random.choice([0, 0.5, 0.9], NUM_CHAINS)[:, None, None]
    matrices = (1 - share) * rows / rows.sum(axis=2, keepdims=True) + share * moves
    return random, matrices, np.linalg.matrix_power(matrices, 2**16)[:, 0]


def law_of_count(matrices, first, counted, num_samples):
    """The exact law of the number of transitions (i, j) with counted[i, j]."""
    joint = np.zeros((len(matrices), num_samples + 1, 3))
    joint[:, 0] = first
    for _ in range(num_samples):
        joint = joint @ (matrices * ~counted) + np.roll(joint @ (matrices * counted), 1, axis=1)
    return joint.sum(axis=2)


def test_radii_against_the_exact_law_of_a_frequency():
    random, matrices, laws = random_chains(0)
    counted = random.random((NUM_CHAINS, 3, 3)) < 0.5
    counted[::2] = counted[::2, :, :1]  # a frequency of states, and not of pairs
    means = np.sum(laws[:, :, None] * matrices * counted, axis=(1, 2)).clip(1e-9, 1 - 1e-9)

    settings = [(3, 0.5), (30, 0.9), (200, 0.3), (200, 0.01)]

    def radii(arguments):
        chain, mean = mk.FiniteChain(arguments[0]), arguments[1]
        moments = {"variance": mean * (1 - mean), "reach": jnp.maximum(mean, 1 - mean)}

        def at(size, level):
            found = bounds.compare_mean_deviations(chain, size, 1.0, level, 0, True, **moments)
            return {name: bound.value for name, bound in found.items()}

        return jax.vmap(at)(*np.array(settings).T)

    found = jax.tree.map(np.asarray, jax.lax.map(radii, (matrices, means)))
    for column, (size, level) in enumerate(settings):
        chances = law_of_count(matrices, np.eye(3)[0], counted, size)
        deviations = np.abs(np.arange(size + 1) / size - means[:, None])
        for name, radius in found.items():
            assert np.sum(chances * (deviations > radius[:, [column]]), axis=1).max() <= level, name
    assert np.isfinite(found["martingale"]).all()
    assert np.mean(found["spectral"][:, -1] < 0.5) > 0.5
    # The test has teeth: the radius for independent samples fails it.
    assert np.sum(chances * (deviations > np.sqrt(np.log(2 / level) / 400)), axis=1).max() > level


def test_the_finite_sum_bound_against_the_exact_error_at_every_time():
    random, matrices, _ = random_chains(1)
    low, high = [-4, 0, -4, 0, 0.55, 0.3], [0.5, 1, 0.5, 1, 1.5, 1.5]
    numbers = random.uniform(low, high, (NUM_CHAINS, 6))

    def ratios(arguments):
        matrix, numbers = arguments
        chain = mk.FiniteChain(matrix, STATES)
        steps = mk.PowerDecay(jnp.exp(numbers[0]), numbers[1])
        penalties = mk.PowerDecay(jnp.exp(numbers[2]), numbers[3])
        sgd = mk.KernelSGD(mk.kernels.Gaussian(numbers[5]), steps, penalties)
        setting = {"sampling": "diagonal", "start": 1.0}
        found = bounds.applicable(sgd, chain, 300, source_order=numbers[4], **setting)
        exact = mk.theory.expected_error(sgd, chain, 300, **setting)
        return (
            found["finite_sum"].valid,
            jnp.sqrt(exact.squared_rkhs_error[1:]) / found["finite_sum"].terms["history"],
            exact.excess_risk[1:] / found["finite_sum_risk"].terms["history"],
        )

    valid, errors, risks = jax.lax.map(ratios, (matrices, numbers))
    assert valid.all()
    assert 0.5 < errors.max() <= 1
    assert risks.max() <= 1


def test_the_band_against_simulated_runs():
    random, matrices, _ = random_chains(2)
    level, size, kernel = 0.2, 200, mk.kernels.Gaussian(0.7)

    def misses(arguments):
        key, matrix, regularization = arguments
        chain = mk.FiniteChain(matrix, STATES)
        ridge = mk.KernelRidge(kernel, regularization, solver=mk.solvers.LowRank(3))

        def run(key):
            model = ridge.fit(*mk.sampling.trajectory(key, chain, 1.0, size), throw=False)
            found = bounds.band_risk(model, chain, failure_probability=level)
            norm = Problem(chain).operator(kernel).source_norm(chain.conditional_mean, 0.5)
            widths = bounds.confidence_band(model, STATES, norm, 1.0, level).value
            errors = jnp.abs(model.predict(STATES) - chain.conditional_mean(STATES))
            risk = mk.theory.excess_risk(model, chain)
            return jnp.stack([risk / found.value, jnp.max(errors / widths)])

        return jax.vmap(run)(jax.random.split(key, 20))

    keys, penalties = jax.random.split(jax.random.key(0), NUM_CHAINS), random.uniform(-7, 0, 300)
    ratios = np.asarray(jax.lax.map(misses, (keys, matrices, np.exp(penalties))))
    assert (ratios > 0).all()
    assert (ratios > 1).mean(axis=1).max() <= level
    assert ratios.max(axis=(0, 1)).min() > 0.3


def test_the_finite_sum_bound_covers_an_average():
    sgd = mk.KernelSGD(mk.kernels.Gaussian(), 0.5, 1e-6, average=True)
    constant = mk.FiniteChain([[1.0]], [1.0])
    errors = mk.theory.expected_error(sgd, constant, 100, sampling="diagonal")[1][1:] ** 0.5
    known = {"kernel_bound": 1, "output_bound": 1, "source_order": 1.5, "source_norm": 1}
    averaged = bounds.online_error(sgd, 100, **known).terms["history"]
    last = bounds.online_error(mk.KernelSGD(sgd.kernel, 0.5, 1e-6), 100, **known).terms["history"]
    np.testing.assert_allclose(averaged, np.cumsum(last) / np.arange(1.0, 101))
    assert (errors <= averaged).all()


def test_each_piece_of_the_online_analysis_bounds_its_own_quantity():
    random, matrices, _ = random_chains(3)
    kernel = mk.kernels.Gaussian(0.8)
    constants = mk.theory.kernel_constants(kernel, (-1, 1))

    @jax.jit
    @jax.vmap
    def ratios(matrix, order, penalty, power):
        chain = mk.FiniteChain(matrix, STATES)
        problem, (scale, rate) = Problem(chain), chain.holder_rate(1.0)
        source = {
            "source_order": order,
            "source_norm": problem.operator(kernel).source_norm(problem.mean, order),
        }

        def limit(time, law):
            operator = mk.theory.IntegralOperator(kernel, STATES, law)
            return operator.regularized_target(problem.mean, penalty * (time + 1) ** -power)

        moving = [limit(time, chain.distribution(time, 1.0)) for time in (2, 3)]
        fixed = [limit(time, problem.weights) for time in (2, 3)]
        before, now = penalty * 3**-power, penalty * 4**-power
        bias = bounds.approximation_error(now, **source).value
        drift = bounds.drift_error(
            now,
            constants=constants,
            holder_distance=scale * rate**3,
            residual_norm=constants.embedding * bias,
        )
        increment = bounds.target_increment(
            3,
            penalty,
            regularization_power=power,
            constants=constants,
            convergence_scale=scale,
            convergence_rate=rate,
            **source,
        )

        def distance(first, second):
            difference = first.coefficients - second.coefficients
            return jnp.sqrt(difference @ kernel.gram(STATES) @ difference)

        return jnp.stack(
            [
                distance(fixed[1], problem.operator(kernel).power(problem.mean, 0)) / bias,
                distance(*fixed) / bounds.regularization_shift(before, now, **source).value,
                distance(moving[1], fixed[1]) / drift.value,
                distance(*moving) / increment.value,
            ]
        )

    order, log_penalty, power = random.uniform([0.55, -5, 0.05], [1.5, 1, 0.9], (NUM_CHAINS, 3)).T
    largest = ratios(matrices, order, np.exp(log_penalty), power).max(axis=0)
    assert (largest <= 1).all()
    assert (largest > np.array([0.9, 0.9, 0.005, 0.005])).all()
