import json
import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
        (lambda manifest: manifest.update(format=3), "format 3.*Upgrade"),
        (lambda manifest: manifest["contents"].update(type="os.system"), "does not know"),
        (lambda manifest: manifest["contents"]["entries"].pop("status"), "damaged.*status"),
    ],
)
def test_a_newer_or_altered_manifest_is_refused(file, change, message):
    mk.save(file, mk.KernelSGD(KERNEL).fit(X, Y))
    rewrite_manifest(file, change)
    with pytest.raises(ValueError, match=message):
        mk.load(file)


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
