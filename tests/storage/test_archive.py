import json
import pickle
import zipfile
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxmk as mk
from jaxmk.solvers import ConjugateGradient, LowRank
from tests.references import noisy_path, ridge_solve, sgd_loop

KERNEL = mk.kernels.Gaussian(0.5)
X, Y = noisy_path(100)
QUERIES = np.linspace(-0.5, 1.5, 7)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.jaxmk"


@pytest.mark.parametrize(
    "learner",
    [
        mk.KernelSGD(KERNEL),
        mk.KernelSGD(KERNEL, solver=LowRank(16)),
        mk.KernelRLS(KERNEL),
        mk.KernelRLS(KERNEL, solver=LowRank(16)),
        mk.KernelRidge(2.0 * KERNEL + mk.kernels.Polynomial(3)),
        mk.KernelRidge(KERNEL, 1e-6, solver=LowRank(16)),
        mk.KernelRidge(KERNEL, solver=ConjugateGradient(4)),
        mk.KernelRidge(KERNEL, [0.1]),
    ],
)
def test_a_loaded_or_unpickled_model_is_the_model(learner, file):
    model = learner.fit(X[:60], Y[:60])
    mk.save(file, model)
    for copy in mk.load(file), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(QUERIES), model.predict(QUERIES))
        assert copy.solver == model.solver
        if hasattr(model, "update"):
            updated, expected = (each.update(X[60:], Y[60:]) for each in (copy, model))
            assert_array_equal(updated.predict(QUERIES), expected.predict(QUERIES))


def test_a_users_function_needs_like(file):
    learner = mk.KernelSGD(KERNEL, optax.constant_schedule(0.3))
    model = learner.fit(X, Y)
    mk.save(file, model)
    for unhelpful in None, mk.KernelSGD(KERNEL, 0.3):
        with pytest.raises(ValueError, match=r"step_size.*like="):
            mk.load(file, like=unhelpful)
    for like in learner, model:
        updated = mk.load(file, like=like).update(X, Y)
        assert_array_equal(updated.predict(QUERIES), model.update(X, Y).predict(QUERIES))


def test_the_arrays_of_a_users_module_come_from_the_file(file):
    def learner(seed, width=3):
        layer = eqx.nn.Linear(1, width, key=jax.random.key(seed))
        return mk.KernelRidge(mk.kernels.FromFeatures(layer))

    model = learner(0).fit(X, Y)
    mk.save(file, model)
    assert_array_equal(mk.load(file, like=learner(1)).predict(QUERIES), model.predict(QUERIES))
    with pytest.raises(ValueError, match="other shapes"):
        mk.load(file, like=learner(0, width=4))


def test_float64_needs_x64_and_float32_does_not(file):
    mk.save(file, mk.KernelSGD(KERNEL).fit(X, Y))
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        mk.load(file)
    model = jax.device_put(mk.KernelSGD(KERNEL).fit(X.astype("f4"), Y.astype("f4")))
    mk.save(file, model)
    with jax.enable_x64(False):
        assert_allclose(mk.load(file).predict(QUERIES), np.asarray(model.predict(QUERIES)), 1e-5)


def rewrite_manifest(file, change):
    arrays = dict(np.load(file))
    manifest = json.loads(arrays["jaxmk_manifest"].tobytes())
    change(manifest)
    arrays["jaxmk_manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with file.open("wb") as stream:
        np.savez(stream, **arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=4), "format 4.*Upgrade"),
        (lambda manifest: manifest["contents"].update(type="os.system"), "does not know"),
        (lambda manifest: manifest["contents"]["entries"].pop("status"), "damaged.*status"),
    ],
)
def test_a_newer_or_altered_manifest_is_refused(file, change, message):
    mk.save(file, mk.KernelSGD(KERNEL).fit(X, Y))
    rewrite_manifest(file, change)
    with pytest.raises(ValueError, match=message):
        mk.load(file)


def rewrite_array(file, find, change):
    arrays = dict(np.load(file))
    key = find(json.loads(arrays["jaxmk_manifest"].tobytes())["contents"]["entries"])["array"]
    with file.open("wb") as stream:
        np.savez(stream, **arrays | {key: change(arrays[key])})


def coefficients(model):
    return model["function"]["entries"]["coordinates"]


def lengthscale(model):
    return model["learner"]["entries"]["kernel"]["entries"]["lengthscale"]


@pytest.mark.parametrize(
    ("find", "change", "message"),
    [
        (coefficients, lambda array: array * np.nan, "coordinates must be finite"),
        (coefficients, lambda array: array[:-1], "does not match"),
        (coefficients, lambda array: array.astype(str), "not the array"),
        (lengthscale, lambda array: -array, "lengthscale must be positive"),
        (lambda model: model["status"], lambda array: array + 9, "no status"),
    ],
)
def test_an_edited_array_is_damage(file, find, change, message):
    mk.save(file, mk.KernelSGD(KERNEL).fit(X, Y))
    rewrite_array(file, find, change)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        mk.load(file)


@pytest.mark.parametrize("name", ["indices", "indptr"])
def test_an_index_outside_a_sparse_matrix_is_damage(file, name):
    mk.save(file, mk.FiniteChain(sparse.eye_array(3)))
    rewrite_array(file, lambda chain: chain["transition_matrix"]["entries"][name], lambda a: 9 * a)
    with pytest.raises(ValueError, match=r"is damaged.*do not fit together"):
        mk.load(file)


def test_a_header_that_declares_more_than_the_file_holds_is_damage(file):
    mk.save(file, mk.KernelSGD(KERNEL).fit(X, Y))
    with zipfile.ZipFile(file, "a") as archive, archive.open("99.npy", "w") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(ValueError, match="damaged"):
        mk.load(file)


def test_a_users_subclass_of_a_learner_loads_unfitted(file):
    class Renamed(mk.KernelRidge):
        pass

    mk.save(file, Renamed(KERNEL, 0.25))
    loaded = mk.load(file, like=Renamed(mk.kernels.Linear()))
    assert (type(loaded), loaded.regularization, loaded.kernel) == (Renamed, 0.25, KERNEL)


def test_the_advice_on_like_can_be_followed(file):
    ridge = mk.KernelRidge(mk.kernels.FromFunction(lambda x, z: 1 + x @ z))
    moments = mk.forecasting.fit_moments(ridge, X, Y)
    mk.save(file, moments)
    assert_array_equal(mk.load(file, like=ridge).variance(QUERIES), moments.variance(QUERIES))

    def expectation(x, y):
        return mk.forecasting.fit_expectation(ridge, x, y, lambda y: y**2)

    mk.save(file, expectation(X, Y))
    with pytest.raises(ValueError, match=r"observable.*built like the saved one, from any data"):
        mk.load(file, like=ridge)
    loaded = mk.load(file, like=expectation([0.0], [0.0]))
    assert_array_equal(loaded.predict(QUERIES), expectation(X, Y).predict(QUERIES))


def test_a_users_model_may_hold_keys_functions_and_jaxmks_models(file):
    class Shifted(eqx.Module):
        inner: mk.learners.Model
        key: jax.Array
        link: object

        def predict(self, x):
            return self.link(self.inner.predict(x)) + jax.random.normal(self.key)

    def shifted(seed):
        return Shifted(mk.KernelRLS(KERNEL).fit(X, seed * Y), jax.random.key(seed), np.tanh)

    mk.save(file, shifted(1))
    assert_array_equal(mk.load(file, like=shifted(2)).predict(QUERIES), shifted(1).predict(QUERIES))


def test_truncated_corrupted_and_foreign_files_are_refused(file):
    model = mk.KernelSGD(KERNEL).fit(X, Y)
    mk.save(file, model)
    whole = file.read_bytes()
    np.savez(file.with_name("other"), a=np.ones(3))
    flipped = whole.replace(X[5].tobytes(), X[6].tobytes())
    flag = whole.rindex(b"PK\x01\x02") + 8
    encrypted = whole[:flag] + bytes([whole[flag] | 1]) + whole[flag + 1 :]
    foreign = (
        encrypted,
        b"",
        b"a,b\n1,2\n",
        pickle.dumps(model),
        file.with_name("other.npz").read_bytes(),
    )
    for contents in whole[:50], whole[: len(whole) // 2], whole[:-1], flipped, *foreign:
        file.write_bytes(contents)
        with pytest.raises(ValueError, match=r"not written by mk\.save, or has been cut short"):
            mk.load(file)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    mk.save(file, mk.KernelRidge(KERNEL, 0.25))

    def fail(stream, **arrays):
        stream.write(b"half")
        raise OSError("The disk is full.")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="full"):
        mk.save(file, mk.KernelRidge(KERNEL, 0.5))
    assert mk.load(file).regularization == 0.25
    assert list(file.parent.iterdir()) == [file]


def test_swapped_arguments_are_named(file):
    with pytest.raises(ValueError, match="a path and then"):
        mk.save(mk.KernelRidge(KERNEL), file)


FORMAT_1 = Path(__file__).with_name("format_1")
STORED_X, STORED_Y = np.linspace(0, 1, 12), np.cos(np.arange(12.0))


@pytest.mark.parametrize("name", ["sgd_exact", "sgd_low_rank", "rls_exact", "rls_low_rank"])
def test_online_models_of_format_1_still_predict_and_learn(name):
    """The files hold the first 8 samples. They are never written again."""
    x, y = STORED_X, STORED_Y
    model = mk.load(FORMAT_1 / f"{name}.jaxmk")
    for size, current in (8, model), (12, model.update(x[8:], y[8:])):
        if name.startswith("sgd"):
            _, expected = sgd_loop(x[:size], y[:size], [0.5] * size, [0.1] * size, x[:size], 0.5)
        else:
            expected = ridge_solve(x[:size], y[:size], 0.1, x[:size], 0.5)
        assert_allclose(current.predict(x[:size]), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["exact", "low_rank", "iterative", "coupled"])
def test_ridge_models_of_format_1_still_predict(name):
    expected = ridge_solve(STORED_X, STORED_Y, 1.2, QUERIES, 0.5)
    assert_allclose(mk.load(FORMAT_1 / f"ridge_{name}.jaxmk").predict(QUERIES), expected, atol=1e-6)


def test_a_forecaster_of_format_1_still_forecasts_and_learns():
    """It was fitted with one lag to the first 40 values of a noiseless logistic map."""
    series = [0.3]
    for _ in range(50):
        series.append(3.8 * series[-1] * (1 - series[-1]))
    with jax.enable_x64(False):
        fitted = mk.load(FORMAT_1 / "forecaster.jaxmk")
        assert_allclose(fitted.forecast(1).mean, series[40], atol=0.01)
        assert_allclose(fitted.update(series[40:50]).forecast(1).mean, series[50], atol=0.01)
