"""How far above the truth each bound lies, and whether the online learner meets its rates."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxmk as mk
from jaxmk import bounds, theory
from jaxmk.solvers import LowRank

from .harness import print_table, print_target

LEVEL = 0.05
LATE = np.array([100_000, 140_000, 200_000])
GAUSSIAN, LINEAR = mk.kernels.Gaussian(1.0), mk.kernels.Linear(1.0)


def over_seeds(run, num_seeds):
    keys = jax.random.split(jax.random.key(0), num_seeds)
    return jax.tree.map(np.asarray, jax.jit(lambda k: jax.lax.map(run, k, batch_size=50))(keys))


def ratio(bound, truth):
    return float(bound.value / truth) if bound.valid else "not valid"


def stationary_samples(key, chain, num_samples):
    return mk.sampling.trajectory(key, chain, None, num_samples, start_distribution="stationary")


def frequency_row(name, chain, threshold, chance):
    def deviation(key):
        return jnp.abs(jnp.mean(stationary_samples(key, chain, 1000)[0] > threshold) - chance)

    truth = float(np.quantile(over_seeds(deviation, 4000), 1 - LEVEL))
    reach = max(chance, 1 - chance)
    radii = bounds.compare_mean_deviations(
        chain, 1000, failure_probability=LEVEL, variance=chance * (1 - chance), reach=reach
    )
    ratios = {label: ratio(bound, truth) for label, bound in radii.items()}
    return {"event": name, "truth": truth, "trivial": reach / truth} | ratios


def frequencies():
    slow = mk.catalog.Insurance(0.02, 0.07)
    rows = [
        frequency_row("five states, x = 5", mk.catalog.FiveState(), 4.5, 2 / 9),
        frequency_row("insurance, ill", mk.catalog.Insurance(), 0.5, 2 / 9),
        frequency_row("insurance, ten times slower", slow, 0.5, 2 / 9),
        frequency_row("bilinear, x > 0", mk.catalog.Bilinear(), 0.0, 0.5),
        frequency_row("autoregression, x > 0", mk.catalog.Autoregression(), 0.0, 0.5),
    ]
    print_table("Radius ÷ the 95% quantile of a frequency's error (m = 1,000, 4,000 runs)", rows)


def ridge_row(name, problem, kernel, penalty, num_samples, sampling="trajectory"):
    chain = problem.chain
    ridge = mk.KernelRidge(kernel, penalty / num_samples, solver=LowRank(5))

    def run(key):
        if sampling == "diagonal":
            x, y = mk.sampling.independent(key, chain, num_samples)
        else:
            x, y = stationary_samples(key, chain, num_samples)
        model = ridge.fit(x, y if problem.target is None else problem.target(x), throw=False)
        band = bounds.band_risk(model, problem, failure_probability=LEVEL)
        return theory.excess_risk(model, problem), band.value, band.trivial

    risks, bands, trivial = over_seeds(run, 200)
    truth = float(np.quantile(risks, 1 - LEVEL))

    def results(regularization):
        learner = eqx.tree_at(lambda old: old.regularization, ridge, regularization)
        return bounds.applicable(learner, problem, num_samples, sampling=sampling)

    found = results(ridge.regularization)
    best = min(float(results(each)["covering"].value) for each in np.geomspace(1e-4, 1e3, 29))
    row = {"problem": name, "m": num_samples, "truth": truth, "trivial": float(trivial[0] / truth)}
    row |= {label: ratio(bound, truth) for label, bound in found.items()}
    row["covering at its best λ"] = best / truth if np.isfinite(best) else "not valid"
    row |= {"band": float(np.median(bands) / truth), "band misses": int(np.sum(risks > bands))}
    return row, float(bands.max() / trivial[0])


def ridge_risks():
    five, bilinear = mk.catalog.FiveState(), theory.Problem(mk.catalog.Bilinear())
    cases = [
        ("bilinear", bilinear, LINEAR, 4, 10_000),
        ("bilinear, independent", bilinear, LINEAR, 20_000, 100_000, "diagonal"),
        ("five states, x² + 10x + 3", theory.Problem(five, five.target), GAUSSIAN, 1, 1000),
        ("autoregression", theory.Problem(mk.catalog.Autoregression()), LINEAR, 4, 10_000),
        ("halving", theory.Problem(mk.catalog.Halving()), LINEAR, 1, 10_000),
    ]
    rows, shares = zip(*(ridge_row(*case) for case in cases), strict=True)
    print_table("Ridge: bound ÷ the 95% quantile of the excess risk (200 runs)", rows)
    print_target(
        "on the bilinear chain at m = 10,000 the best valid bound is at most 0.1 of trivial",
        f"{shares[0]:.3f} in the worst of 200 runs",
        shares[0] <= 0.1,
    )


def online_row(name, chain, finite, kernel, kernel_bound):
    sgd, setting = bounds.rate_optimal_sgd(kernel, kernel_bound), {"start": chain.default_start}
    diagonal, along_a_path = (
        float(theory.expected_error(sgd, finite, 10_000, sampling=each, **setting)[1][-1] ** 0.5)
        for each in ("diagonal", "trajectory")
    )
    found = bounds.applicable(sgd, chain, 10_000, sampling="diagonal", source_order=1.5, **setting)
    return {
        "chain": name,
        "truth": diagonal,
        "one path": along_a_path / diagonal,
        "trivial": float(found["finite_sum"].trivial / diagonal),
        "finite_sum": ratio(found["finite_sum"], diagonal),
        "printed (no guarantee)": float(found["printed"].formula_value / diagonal),
    }


def online_errors():
    five, bilinear = mk.catalog.FiveState(), mk.catalog.Bilinear()
    rows = [
        online_row("bilinear", bilinear, bilinear.quadrature_chain(), LINEAR, 2**0.5),
        online_row("five states", five, five, GAUSSIAN, 1.0),
    ]
    print_table("Online: bound ÷ the exact root mean squared RKHS error (r = 3/2, t = 10⁴)", rows)


def rough_problem(order, size=16):
    """A target with weight on every eigenfunction of a rough kernel, so that its order matters."""
    stay = np.eye(size)
    chain = mk.FiniteChain(0.5 * np.roll(stay, 1, axis=1) + 0.5 / size, np.linspace(0, 1, size))
    kernel = mk.kernels.Laplacian(1.0)
    operator = theory.Problem(chain).operator(kernel)
    source = operator.eigenpairs()[1](chain.states) @ np.arange(1.0, size + 1) ** -0.5
    return kernel, theory.Problem(chain, operator.power(source, order), noise_scale=0.3)


def rate_row(order, times=(100, 1000, 10_000), num_seeds=200):
    kernel, problem = rough_problem(order)
    optimal = bounds.rate_optimal_sgd(kernel, source_order=order)
    sgd = mk.KernelSGD(kernel, optimal.step_size, optimal.regularization, solver=LowRank(16))

    def run(key):
        inputs_key, noise_key = jax.random.split(key)
        x, _ = mk.sampling.diagonal(inputs_key, problem.chain, 0.0, times[-1])
        models = sgd.snapshots(x, problem.observe(noise_key, x), times, throw=False)
        return jnp.stack([theory.rkhs_error(model, problem) ** 2 for model in models])

    squares, setting = over_seeds(run, num_seeds), {"sampling": "diagonal", "start": 0.0}
    exact = np.asarray(theory.expected_error(sgd, problem, LATE[-1], **setting).squared_rkhs_error)
    found = bounds.applicable(sgd, problem, LATE[-1], source_order=order, **setting)["finite_sum"]
    bound = np.append(np.inf, found.terms["history"]) ** 2
    mean, times = squares.mean(axis=0), np.array(times)
    scores = np.abs(mean - exact[times]) / (squares.std(axis=0, ddof=1) / num_seeds**0.5)

    def slope(at, squared):
        return float(np.polyfit(np.log(at), np.log(squared) / 2, 1)[0])

    return {
        "r": order,
        "simulated at 10⁴": float(mean[-1]),
        "exact": float(exact[times[-1]]),
        "standard errors apart, at most": float(scores.max()),
        "simulated ÷ bound, at most": float(np.max(mean / bound[times])) if found.valid else np.inf,
        "slope to 10⁴": slope(times, mean),
        "exact slope to 10⁴": slope(times, exact[times]),
        "exact slope near 2·10⁵": slope(LATE, exact[LATE]),
        "bound's slope near 2·10⁵": slope(LATE, bound[LATE]),
        "theorem": -float(bounds.rate_exponent(sgd, order)),
    }


def rates():
    rows = [rate_row(order) for order in (1.0, 1.5)]
    print_table("KernelSGD: mean squared RKHS error of 200 runs, and the slopes of its root", rows)
    apart = max(row["standard errors apart, at most"] for row in rows)
    share = max(row["simulated ÷ bound, at most"] for row in rows)
    print_target("simulation agrees with the recursion", f"{apart:.2f} standard errors", apart < 3)
    print_target("simulation stays below the finite-sum bound", f"{share:.3f} of it", share <= 1)


def main():
    jax.config.update("jax_enable_x64", True)
    frequencies()
    ridge_risks()
    online_errors()
    rates()


if __name__ == "__main__":
    main()
