"""Objects that only format 2 can hold, in the manner of `cases.py`.

`python -m tests.storage.added_cases FOLDER` writes the fixtures of one folder in `FIXTURES`.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

import jaxmk as mk
from tests.storage import cases
from tests.storage.cases import GAUSSIAN, Case, X, Y, observe_chain, queries

MATRIX = np.array([[0.5, 0.5, 0.0], [0.1, 0.6, 0.3], [0.2, 0.0, 0.8]])


class PlainFactor(mk.solvers.Factor):
    matrix: jax.Array

    def solve(self):
        coefficients = jnp.linalg.solve(self.matrix, self.samples.y)
        return mk.solvers.Expansion(self.kernel, self.samples.x, coefficients)

    def posterior_covariance(self, points):
        cross = self.kernel.gram(self.samples.x, points)
        return self.kernel.gram(points) - cross.T @ jnp.linalg.solve(self.matrix, cross)

    def log_determinant(self):
        return jnp.linalg.slogdet(self.matrix / self.penalty)[1]


class PlainSolver(mk.solvers.Solver):
    def factorize(self, kernel, samples, penalty):
        matrix = kernel.gram(samples.x) + jnp.diag(penalty / samples.weights)
        return PlainFactor(kernel, samples, penalty, matrix)


def on_columns():
    kernel = mk.kernels.Periodic(2.0).on(0) * GAUSSIAN.on([1])
    return mk.KernelRidge(kernel).fit(*cases.samples(0, 12, inputs=(2,)))


def learned_chain():
    x, y = mk.sampling.transitions(cases.series(0, 90) / 10)
    return mk.chains.from_model(mk.KernelRidge(GAUSSIAN).fit(x, y), x, y)


def observe_labelled(chain):
    first, last = chain.labels[0], chain.labels[-1]
    return {
        "labels": repr(chain.labels),
        "states": chain.states,
        "is_estimate": chain.is_estimate,
        "law": chain.distribution(3, last),
        "passage_time": chain.passage_time([first]),
        "step": chain.step(last, 0.1),
    }


def observe_own_fit(model):
    return {"predict": model.predict(queries()), "variance": model.posterior_variance(queries())}


CASES = {
    "on_columns": Case(on_columns, lambda model: cases.observe_function(model, queries((2,)))),
    "own_solver": Case(
        lambda: mk.KernelRidge(GAUSSIAN, solver=PlainSolver()).fit(X, Y),
        observe_own_fit,
        lambda: mk.KernelRidge(GAUSSIAN, solver=PlainSolver()),
    ),
    "expectation": cases.CASES["expectation"],
    "chain_learned": Case(learned_chain, lambda chain: observe_chain(chain, 0.6)),
    "chain_triple_well": Case(mk.catalog.TripleWell, lambda c: observe_chain(c, [0.5, -0.2])),
    "chain_sparse": Case(
        lambda: mk.FiniteChain(sparse.csr_array(MATRIX), labels=["dry", "wet", "Café"]),
        observe_labelled,
    ),
    "chain_estimated": Case(
        lambda: mk.chains.estimate_chain([7, 7, 3, 7, 5, 5], absorbing=5, labels=[5, 7, 3]).chain,
        observe_labelled,
    ),
}


def long_forecaster():
    hours, noise = np.arange(3000), cases.scatter(0, 3000, 2) - 0.5
    values = 20 + 5 * np.sin(hours * np.pi / 6) ** 3 + 3 * np.sin(hours / 2.7) + noise.sum(axis=1)
    return mk.Forecaster(season=12).fit(values, known=20 + noise[:, 1])


def observe_long_forecaster(fitted):
    forecast = fitted.forecast(4, known=np.full(4, 20.0))
    return {"forecast": np.c_[forecast.mean, forecast.lower, forecast.upper]}


def daily_forecaster():
    days = pd.date_range("2022-01-01", periods=420)
    values = (
        50 + 9 * (days.day_of_week == 5) + 30 * (days.day == 1) + 4 * cases.scatter(0, 420)[:, 0]
    )
    return mk.Forecaster().fit(pd.Series(values, days))


def coupled_learner():
    kernel = mk.kernels.Separable(GAUSSIAN, [[1.0, 0.5], [0.5, 1.0]])
    return mk.KernelRidge(kernel, solver=PlainSolver())


def observe_tank(plant):
    return {"step": plant.step(jnp.asarray(2.0), 0.3, 0.7)}


def observe_swing(closed):
    return observe_chain(closed, [0.5, -0.2])


def falling(x):
    return -x[0]


def moments():
    return mk.forecasting.fit_moments(mk.KernelRidge(GAUSSIAN), *cases.samples(0, 60), order=4)


def swing():
    return mk.catalog.Pendulum(0.1).under(falling)


def own_plant():
    return mk.ControlledChain(lambda x, a, u: x * a + u)


def identified(has_inputs):
    pushes, noise = (cases.scatter(0, 150, 2) - 0.5).T
    path = [0.0]
    for push in np.roll(pushes, 7)[:-1] * np.sign(noise[:-1]):
        path.append(0.8 * np.sin(path[-1]) + push)
    pushes = np.append(path[1:] - 0.8 * np.sin(path[:-1]), 0)
    return mk.identify(path + 0.3 * noise, pushes, lags=1) if has_inputs else mk.identify(path)


def observe_identified(chain):
    past = np.sin(np.arange(20.0))
    given = past, np.cos(np.arange(24.0)) if isinstance(chain, mk.ControlledChain) else None
    draws = chain.sample_runs(jax.random.key(0, impl="threefry2x32"), *given, steps=4, num_paths=3)
    return {"repr": repr(chain), "run": chain.free_run(*given, steps=4), "draws": draws}


# By the folder that holds their fixtures.
FIXTURES = {
    "format_2/added": CASES,
    "format_3/identified": {
        "chain": Case(lambda: identified(False), observe_identified),
        "plant": Case(lambda: identified(True), observe_identified),
    },
    "format_3/laws": {
        "chain_learned": CASES["chain_learned"],
        "moments": Case(moments, cases.observe_moments),
        "tank": Case(mk.catalog.Tank, observe_tank),
        "swing": Case(swing, observe_swing, swing),
        "own_plant": Case(own_plant, observe_tank, own_plant),
    },
    "format_2/long": {
        "long_forecaster": Case(long_forecaster, observe_long_forecaster),
        "coupled_ridge": Case(
            lambda: coupled_learner().fit(*cases.samples(0, 12, outputs=(2,))),
            lambda model: {"predict": model.predict(queries())},
            coupled_learner,
        ),
    },
    "format_3/daily": {
        "daily_forecaster": Case(
            daily_forecaster, lambda fitted: {"forecast": fitted.forecast(20).to_frame()}
        ),
    },
}

if __name__ == "__main__":
    from tests.storage import added_cases  # a file names the module of a user's class

    jax.config.update("jax_enable_x64", True)
    cases.write(Path(__file__).parent / sys.argv[1], added_cases.FIXTURES[sys.argv[1]])
