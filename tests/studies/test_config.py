import numpy as np
import pytest

import jaxmk as mk
from jaxmk.studies import Scheme, Study, read_config

CHAIN = '[[chains]]\ntype = "Bilinear"\n'
RIDGE = '[[learners]]\ntype = "KernelRidge"\nkernel = "Gaussian"\n'
SGD = RIDGE.replace("Ridge", "SGD")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "study.toml").write_text(text, encoding)
        return read_config(tmp_path / "study.toml", **options)

    return read


def test_lists_are_axes_of_the_grid(read):
    study = read(
        """
        seeds = 3
        sampling = ["diagonal", { type = "skeleton", stride = [2, 5] }]
        [[chains]]
        type = "Bilinear"
        coupling = [0.5, 0.9]
        [[learners]]
        name = "online"
        type = "KernelSGD"
        kernel = { type = "Matern32", lengthscale = [0.5, 2.0] }
        step_size = { initial = 0.9, power = [0.5, 0.75] }
        solver = { type = "LowRank", max_rank = 32 }
        """,
        seeds=7,
    )
    assert study.seeds == 7
    assert list(map(str, study.sampling)) == ["diagonal", "skeleton stride=2", "skeleton stride=5"]
    assert study.chains["Bilinear coupling=0.5"].chain.coupling == 0.5
    assert len(study.learners) == 4
    learner = study.learners["online kernel.lengthscale=2.0 step_size.power=0.5"]
    assert (learner.kernel.lengthscale, learner.step_size.power) == (2, 0.5)
    assert learner.solver.max_rank == 32


def test_arrays_are_not_axes_and_kernels_nest(read):
    study = read(
        """
        [[chains]]
        type = "VectorAutoregression"
        matrix = [[0.5, 0.0], [0.0, 0.1]]
        start = [1, 2]
        [[learners]]
        type = "KernelRLS"
        kernel = [
            "Linear",
            { type = "Sum", left = "Linear", right = {type = "Gaussian", lengthscale = [[1, 2]]} },
        ]
        """
    )
    assert study.chains["VectorAutoregression"].start == [1, 2]
    plain, summed = study.learners.values()
    assert isinstance(plain.kernel, mk.kernels.Linear)
    assert summed.kernel.right.lengthscale.tolist() == [1, 2]


def test_users_matrices_and_functions_come_from_files_beside_the_configuration(read, tmp_path):
    (tmp_path / "matrix.csv").write_text("0.9,0.1\n0.3,0.7\n")
    (tmp_path / "mine.py").write_text("def step(x, u):\n    return x / 2 + u\n")
    chains = read(
        """
        [[chains]]
        type = "FiniteChain"
        transition_matrix = "matrix.csv"
        [[chains]]
        type = "Chain"
        step = "mine.py:step"
        start = 0.0
        [[chains]]
        type = "FiveState"
        target = "builtin"
        noise_scale = 2.0
        noise_law = "uniform"
        """
        + RIDGE
    ).chains
    np.testing.assert_array_equal(chains["FiniteChain"].chain.transition_matrix[1], [0.3, 0.7])
    assert chains["Chain"].chain.step(1.0, 0.25) == 0.75
    assert (chains["FiveState"].target([1])[0], chains["FiveState"].noise) == (14, "uniform")


def test_a_file_saved_on_windows(read):
    assert list(read((CHAIN + RIDGE).replace("\n", "\r\n"), "utf-8-sig").chains) == ["Bilinear"]
    with pytest.raises(ValueError, match="UTF-8"):
        read(CHAIN + RIDGE, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3\n" + CHAIN + RIDGE, "Unknown key 'seed'. Did you mean 'seeds'"),
        (CHAIN + "copling = 1\n" + RIDGE, r"chains\]\] number 1: Unknown key 'copling'"),
        (CHAIN + RIDGE + "regularisation = 1", "Did you mean 'regularization'"),
        (CHAIN + RIDGE + "seeds = 1", "'seeds' must come before the first"),
        (CHAIN + SGD + "step_size = { initial = 1, pwer = 1 }", "step_size: Unknown key 'pwer'"),
        (CHAIN + SGD + "step_size = { initial = 1 }", "'power' is missing"),
        (CHAIN + RIDGE.replace("Gaussian", "gausian"), "Did you mean 'Gaussian'"),
        (CHAIN + RIDGE.replace("type", "typ"), "type is missing among .*'typ'"),
        ('sampling = { type = "skeleton", strid = 2 }\n' + CHAIN + RIDGE, "Unknown key 'strid'"),
        (CHAIN, "'learners' is missing"),
        (CHAIN + CHAIN + RIDGE, "occurs twice"),
        (CHAIN + RIDGE + "regularization = []", "empty list"),
        (CHAIN + RIDGE + "regularization = -1", "at least 0"),
        (CHAIN + RIDGE + "regularization = { initial = 1, power = 1 }", "must be a number"),
        (CHAIN + SGD + 'average = "false"', "true or false"),
        ("seeds = true\n" + CHAIN + RIDGE, "true or false"),
        ("sample_sizes = [1.5]\n" + CHAIN + RIDGE, "sample_sizes must be an integer"),
        (CHAIN + "start = 3\n" + RIDGE, "lie in"),
        (CHAIN + 'target = "absent.py:f"\n' + RIDGE, "does not exist"),
        ("seeds 3", "study.toml: .*line 1"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_mistakes_in_python_are_named():
    chains, ridge = {"a": mk.catalog.Halving()}, mk.KernelRidge(mk.kernels.Gaussian())
    with pytest.raises(ValueError, match="dictionary"):
        Study(chains, [ridge])
    with pytest.raises(ValueError, match="is a Gaussian"):
        Study(chains, {"b": ridge.kernel})
    with pytest.raises(ValueError, match="no option 'stride'"):
        Scheme("diagonal", stride=2)
