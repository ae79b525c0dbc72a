import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmk as mk
from jaxmk.studies import Scheme, Source, Study, members, planning, run, runner

KERNEL = mk.kernels.Linear(1.0)
EXACT, LOW_RANK = mk.solvers.Exact(), mk.solvers.LowRank(4)
BILINEAR = {"bilinear": Source(mk.catalog.Bilinear(), start=1.0)}
SMALL = {"sample_sizes": (20, 60), "seeds": 3, "bounds": False}


def ridge(regularization=0.01):
    return mk.KernelRidge(KERNEL, regularization, solver=LOW_RANK)


def samples_of(seed):
    key, _ = jax.random.split(jax.random.fold_in(jax.random.key(0), seed))
    return map(np.asarray, mk.sampling.trajectory(key, mk.catalog.Bilinear(), 1.0, 60))


def risk_of_line(intercept, slope):
    return intercept**2 + (slope - 0.3) ** 2 / 3


def test_risks_match_plain_numpy_for_every_learner():
    def ridge_line(features, y):
        return np.linalg.solve(features.T @ features + 0.01 * len(y) * np.eye(2), features.T @ y)

    def rls_line(features, y):
        return np.linalg.solve(features.T @ features + 0.5 * np.eye(2), features.T @ y)

    def sgd_line(features, y):
        line = np.zeros(2)
        for feature, target in zip(features, y, strict=True):
            line = (1 - 0.1 * 0.01) * line + 0.1 * (target - line @ feature) * feature
        return line

    cases = {
        "ridge": (ridge(), ridge_line),
        "dense ridge": (mk.KernelRidge(KERNEL, 0.01, solver=EXACT), ridge_line),
        "rls": (mk.KernelRLS(KERNEL, 0.5, solver=EXACT), rls_line),
        "sgd": (mk.KernelSGD(KERNEL, 0.1, 0.01, solver=EXACT), sgd_line),
    }
    runs = run(Study(BILINEAR, {name: case[0] for name, case in cases.items()}, **SMALL)).runs
    assert len(runs) == 4 * 2 * 3
    for row in runs.itertuples():
        x, y = (part[: row.num_samples] for part in samples_of(row.seed))
        line = cases[row.learner][1](np.stack([np.ones_like(x), x], axis=1), y)
        assert row.excess_risk == pytest.approx(risk_of_line(*line), rel=1e-8)


def test_automatic_landmarks_are_exact_also_for_seeds_that_leave_the_pilots_range(monkeypatch):
    def pilot(key, problem, start):
        return np.linspace(-2, 2, 4096)

    monkeypatch.setattr(planning, "_pilot", pilot)
    kernel, chain = mk.kernels.Gaussian(2.0), mk.catalog.Autoregression(0.9, 0.42)
    learners = {"auto": mk.KernelSGD(kernel), "exact": mk.KernelSGD(kernel, solver=EXACT)}
    study = Study({"ar": chain}, learners, sample_sizes=[100], seeds=12, bounds=False)
    reach = np.abs(jax.vmap(planning.plan_cells(study)[0].dataset.draw)(np.arange(12))[0]).max(1)
    assert reach.min() < 2 < 2.3 < reach.max()
    runs = run(study).runs
    automatic, exact = (runs[runs["learner"] == name] for name in learners)
    np.testing.assert_allclose(automatic["excess_risk"], exact["excess_risk"], rtol=1e-7)
    assert automatic["kernel_error"].between(1e-20, 1e-12).all()
    assert (runs["status"] == "OK").all()


def test_a_grid_of_numbers_compiles_nothing_new(caplog):
    run(Study(BILINEAR, {"ridge": ridge()}, **SMALL))
    chains = {f"{c}": Source(mk.catalog.Bilinear(c), start=c) for c in (0.2, 0.7)}
    learners = {f"{value}": ridge(value) for value in (0.1, 1.0)}
    with jax.log_compiles():
        runs = run(Study(chains, learners, **SMALL)).runs
        jax.jit(lambda: 0)()
    assert "<lambda>" in caplog.text
    assert "_chunk" not in caplog.text
    assert runs["excess_risk"].is_unique
    assert (runs["chain.coupling"] == runs["chain"].astype(float)).all()
    assert (runs["learner.regularization"] == runs["learner"].astype(float)).all()


def test_a_diverged_learner_is_recorded_and_the_rest_go_on(tmp_path):
    steps = {"tame": 0.1, "=wild<script>$^$": 50.0}
    learners = {
        name: mk.KernelSGD(KERNEL, step, 0.01, solver=EXACT) for name, step in steps.items()
    }
    with pytest.warns(UserWarning, match="3 runs of .* DIVERGED"):
        results = run(Study(BILINEAR, learners, **SMALL), tmp_path)
    assert results.summary["failed"].tolist() == [0, 0, 3, 3]
    assert results.runs["excess_risk"].isna().tolist() == [False] * 6 + [True] * 6
    assert results.rates["fitted"].isna().tolist() == [False, True]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "=wild&lt;script&gt;" in page
    assert "'=wild" in (tmp_path / "results.csv").read_text("utf-8")


def test_the_path_of_accelerators_gives_the_same_numbers(monkeypatch):
    study = Study(BILINEAR, {"ridge": ridge()}, **SMALL)
    expected = run(study).runs
    devices = members.local_devices(study)._replace(budget=1e8)
    monkeypatch.setattr(runner, "local_devices", lambda study: devices)
    pd.testing.assert_frame_equal(run(study).runs, expected, rtol=1e-9, atol=1e-13)


def test_a_users_chain_gets_a_simulated_truth_and_an_automatic_stride(tmp_path):
    def study(rate):
        source = Source(mk.Chain(lambda x, u: rate * x + u), start=0.0)
        return Study(
            {"own": source}, {"ridge": ridge(1e-6)}, Scheme("skeleton"), sample_sizes=[400]
        )

    results = run(study(0.5), tmp_path)
    assert results.summary["sampling"].tolist() == ["skeleton stride=6"]
    # Least squares with two parameters has an excess risk of about 2σ²/n.
    assert results.summary["mean"][0] == pytest.approx(2 / 12 / 400, rel=0.3)
    assert results.record["estimated"] == ["own"]
    assert results.bounds.empty
    with pytest.raises(ValueError, match=r"different study \(functions.chain own"):
        run(study(0.6), tmp_path)
    with pytest.raises(ValueError, match=r"Chain 'own'.* needs a start"):
        run(Study({"own": mk.Chain(jnp.add)}, {"ridge": ridge()}))


def test_a_study_stops_when_its_folder_is_given_to_another(tmp_path):
    folder, other = tmp_path / "out", Study(BILINEAR, {"ridge": ridge(0.5)}, **SMALL)
    first = Study(BILINEAR, {"ridge": ridge()}, **SMALL)

    def take_over(done, total):
        shutil.rmtree(folder)
        run(other, folder)

    with pytest.raises(ValueError, match="given to another study"):
        run(first, folder, progress=take_over)
    # A chunk that slipped in all the same is not taken for the other study's.
    run(first, tmp_path / "first")
    shutil.copytree(tmp_path / "first" / "chunks", folder / "chunks", dirs_exist_ok=True)
    pd.testing.assert_frame_equal(run(other, folder).runs, run(other).runs)


def test_a_refused_study_leaves_its_folder_to_the_corrected_one(tmp_path):
    dense = {"ridge": mk.KernelRidge(KERNEL, solver=EXACT)}
    with pytest.raises(ValueError, match="GB"):
        run(Study(BILINEAR, dense, sample_sizes=[10**6], seeds=3, bounds=False), tmp_path)
    assert len(run(Study(BILINEAR, {"ridge": ridge()}, **SMALL), tmp_path).runs) == 6


def test_another_studys_folder_is_refused_and_left_alone(tmp_path):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    run(Study(BILINEAR, {"ridge": ridge()}, **SMALL), tmp_path / "used")
    (tmp_path / "results.csv").write_text("someone's own")
    before = contents()
    other = Study(BILINEAR, {"ridge": ridge(0.02)}, **SMALL)
    with pytest.raises(ValueError, match=r"regularization was 0.01 and is now 0.02"):
        run(other, tmp_path / "used")
    with pytest.raises(ValueError, match=r"already has results.csv"):
        run(other, tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        run(other, tmp_path / "results.csv")
    assert contents() == before
