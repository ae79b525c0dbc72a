"""With a kernel and a rank, a fit and its answers work under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk
from tests.dynamics import systems

PATHS = np.stack([systems.autoregression(0.8, 3000, seed) for seed in range(2)])
AT = np.linspace(-1.5, 1.5, 7)


def fit(paths, lengthscale=1.0, **settings):
    operator = mk.TransferOperator(
        mk.kernels.Gaussian(lengthscale), num_modes=2, rank=8, **settings
    )
    return operator.fit(paths)


@pytest.fixture(scope="module")
def chosen():
    return mk.TransferOperator(num_modes=2).fit(PATHS[0])


def low(x):
    return x[:, 0] < -1


def high(x):
    return x[:, 0] > 1


def square(x):
    return x[:, 0] ** 2


def answers(model, x=AT):
    return {
        "eigenvalues": model.eigenvalues.real,
        "eigenfunctions": model.eigenfunctions(x).real,
        "timescales": jnp.stack(model.timescales()),
        "sets": model.metastable_sets(x, 2),
        "committor": jnp.stack(model.committor(low, high).interval(x)),
        "passage time": model.passage_time(high)(x),
        "value": model.value(square, 0.9)(x),
    }


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-6), (False, 1e-2)])
def test_a_batch_answers_as_each_eager_fit_does(x64, tolerance):
    with jax.enable_x64(x64):
        batch = jax.jit(jax.vmap(lambda path: answers(fit(path))))(PATHS)
        for k, path in enumerate(PATHS):
            for name, expected in answers(fit(path)).items():
                np.testing.assert_allclose(
                    batch[name][k], expected, tolerance, tolerance, err_msg=name
                )


def test_traced_paths_may_be_several_with_gaps_and_angles():
    def eigenvalues(paths):
        return fit(paths, lag=2, periods={0: 12.0}).eigenvalues

    paths = [PATHS[0].copy(), PATHS[1, :1000]]
    paths[0][[0, 700, 701]] = np.nan
    with pytest.warns(UserWarning, match="missing value"):
        expected = eigenvalues(paths)
    np.testing.assert_allclose(jax.jit(eigenvalues)(paths), expected, rtol=0.02)


def test_the_program_does_not_grow_with_the_number_of_paths():
    trace = jax.make_jaxpr(lambda paths: fit(paths).eigenvalues)
    assert len({len(trace(PATHS.reshape(number, -1, 1)).eqns) for number in (2, 200)}) == 1


def test_a_model_comes_out_of_jit():
    model, expected = jax.jit(fit)(PATHS[0]), fit(PATHS[0])
    np.testing.assert_allclose(model.timescales(), expected.timescales(), rtol=1e-6)
    assert model.chapman_kolmogorov().agrees


@pytest.mark.parametrize("passed", ["model", "states", "nothing"])
def test_a_model_at_the_defaults_answers_inside_jit(passed, chosen):
    calls = {
        "model": lambda: jax.jit(answers)(chosen),
        "states": lambda: jax.jit(lambda x: answers(chosen, x))(AT),
        "nothing": jax.jit(lambda: answers(chosen)),
    }
    found = calls[passed]()
    for name, expected in answers(chosen).items():
        np.testing.assert_allclose(found[name], expected, 1e-6, 1e-6, err_msg=name)


def test_gradients_are_those_of_finite_differences():
    def results(parameters):
        model = fit(PATHS[0], parameters[0])
        value = model.value(square, parameters[1])(AT)
        others = model.committor(low, high)(AT), model.passage_time(high)(AT)
        modes = model.timescales().value, model.eigenfunctions(AT).real[:, 0]
        return jnp.stack([part[1] + part[-2] for part in (value, *others, *modes)])

    at, steps = np.array([1.0, 0.9]), 1e-4 * np.eye(2)
    differences = [(results(at + step) - results(at - step)) / 2e-4 for step in steps]
    np.testing.assert_allclose(jax.jit(jax.jacrev(results))(at).T, differences, 1e-3, 1e-5)


def test_a_timescale_has_a_gradient_in_the_chain_that_made_the_path():
    def timescale(factor):
        path = mk.simulate(jax.random.key(0), mk.catalog.Autoregression(factor), 0.0, 20_000)
        operator = mk.TransferOperator(mk.kernels.Linear(), num_modes=1, rank=2)
        return operator.fit(path).timescales().value[0]

    assert jax.jit(jax.grad(timescale))(0.8) == pytest.approx(1 / (0.8 * np.log(0.8) ** 2), 0.1)


def test_tuning_stretches_the_lengthscale_of_a_fast_coordinate():
    slow = systems.blurred(systems.finite_path(systems.ladder(), 8000))
    path = np.c_[slow, np.random.default_rng(0).normal(size=8000)]
    operator = mk.TransferOperator(mk.kernels.Gaussian(np.ones(2)), num_modes=1, rank=16)
    tuned = mk.tune(operator, path, max_steps=15).learner
    assert tuned.kernel.lengthscale[1] > 3 * tuned.kernel.lengthscale[0]
    assert mk.dynamics.held_out_loss(tuned, path) < mk.dynamics.held_out_loss(operator, path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: mk.TransferOperator().fit(path), "a kernel and a rank"),
        (lambda path: fit(path).chapman_kolmogorov(), "needs concrete values"),
    ],
)
def test_what_cannot_be_traced_says_so(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call, PATHS[0])
