import jax
import numpy as np
import pytest

import jaxmk as mk
from jaxmk.studies import Source, Study, guarantees, run

KERNEL, CHAIN = mk.kernels.Linear(1.0), mk.catalog.Bilinear()
RIDGE = mk.KernelRidge(KERNEL, 0.01, solver=mk.solvers.LowRank(4))
SGD = mk.KernelSGD(KERNEL, 0.1, 0.01, solver=mk.solvers.Exact())


def test_the_first_seeds_get_what_inference_gives_for_their_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(guarantees, "NUM_SEEDS", 2)
    chains, learners = {"bilinear": Source(CHAIN, start=1.0)}, {"ridge": RIDGE, "sgd": SGD}
    results = run(Study(chains, learners, sample_sizes=(20, 60), seeds=3), tmp_path)
    runs = results.runs.set_index(["learner", "num_samples", "seed"])[["data_bound", "path_error"]]
    assert runs["data_bound"].isna().tolist() == [False, False, True] * 4

    key, _ = jax.random.split(jax.random.fold_in(jax.random.key(0), 1))
    x, y = (np.asarray(part[:20]) for part in mk.sampling.trajectory(key, CHAIN, 1.0, 60))
    model, made = RIDGE.fit(x, y), y - SGD.prequential_errors(x, y)
    norm = guarantees.method_for(SGD, mk.theory.Problem(CHAIN)).norm
    risk = mk.inference.online_risk(x, y, made, KERNEL, norm=norm, y_range=CHAIN.support)
    limit = float(mk.inference.error_estimate(model, x, y, key=key).upper)
    np.testing.assert_allclose(runs.loc["sgd", 20, 1], [risk.value, np.mean((made - 0.3 * x) ** 2)])
    bound, error = runs.loc["ridge", 20, 1]
    assert bound == pytest.approx(limit, rel=0.1)
    assert error == pytest.approx(np.mean((model.predict(x) - 0.3 * x) ** 2))

    table = results.from_data
    assert table["kind"].tolist() == ["asymptotic"] * 2 + ["finite-sample"] * 2
    assert table["value"].tolist() == results.summary["data_bound"].tolist()
    assert "online_risk, finite-sample" in (tmp_path / "report.html").read_text("utf-8")
    lines = mk.plot.learning_curves(results.summary).axes[0].lines
    drawn = [line.get_ydata() for line in lines if line.get_linestyle() == "-."]
    assert np.ravel(drawn).tolist() == table["value"].tolist()
    assert mk.plot.learning_curves(results.summary.drop(columns="data_bound")).axes
