import numpy as np
import pytest

from jaxmk.tables import Options, load_paths

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.random.default_rng(0).uniform(-3, 3, (40, 2)).round(4)
TIMES = np.arange(40) * 0.2
PLUMED = "#! FIELDS time phi psi metad.bias\n#! SET min_phi -pi\n#! SET max_phi pi\n"
GROMACS = """# Made by gmx energy
@    title "Energies"
@    xaxis  label "Time (ps)"
@TYPE xy
@ s0 legend "Potential"
@ s1 legend "Kinetic En."
"""


def rows(*columns, separator=" "):
    table = np.column_stack(columns)
    return "".join(separator.join(f"{value:.4f}" for value in row) + "\n" for row in table)


@pytest.fixture
def read(tmp_path):
    def read(*contents, columns=(), by=None, suffix=".dat"):
        files = [tmp_path / f"{k}{suffix}" for k in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            np.save(file, content) if suffix == ".npy" else file.write_text(content, "utf-8")
        return load_paths(files, columns, by, Options())

    return read


def assert_paths(recording, *expected):
    for path, wanted in zip(recording.paths, expected, strict=True):
        np.testing.assert_array_equal(path, wanted)


@pytest.mark.parametrize("space", [" ", "\t", "\N{NO-BREAK SPACE}"])
def test_plumed_gives_names_periods_and_the_step(read, space):
    recording = read(PLUMED.replace(" ", space) + rows(TIMES, VALUES, 0 * TIMES))
    assert_paths(recording, VALUES)
    assert (recording.names, float(recording.time_step)) == (["phi", "psi"], 0.2)
    assert recording.periods_by_column([]) == {0: 2 * np.pi}
    assert recording.periods_by_column([("PSI", 7.0), ("phi", 1.0)]) == {0: 1.0, 1: 7.0}


def test_a_restart_that_repeats_times_starts_a_path(read):
    parts = (PLUMED + rows(TIMES[k], VALUES[k], 0 * TIMES[k]) for k in (np.s_[:25], np.s_[20:]))
    with pytest.warns(UserWarning, match="as after a restart"):
        assert_paths(read("".join(parts), columns=["phi"]), VALUES[:25, :1], VALUES[20:, :1])


def test_a_bias_gives_a_warning(read):
    with pytest.warns(UserWarning, match="biased run"):
        assert_paths(read(PLUMED + rows(TIMES, VALUES, TIMES**2)), VALUES)


def test_gromacs_columns_are_named_by_their_legends(read):
    text = GROMACS + rows(TIMES, VALUES)
    assert read(text, suffix=".xvg").names == ["Potential", "Kinetic En."]
    assert_paths(read(text, columns=["potential"], suffix=".xvg"), VALUES[:, :1])


def test_a_header_from_savetxt_names_the_right_column(read):
    assert_paths(read("# level flow\n" + rows(VALUES), columns=["level"]), VALUES[:, :1])


def test_files_are_matched_by_the_names_of_their_columns(read):
    assert_paths(read("a b\n" + rows(VALUES), "B A\n" + rows(VALUES[:, ::-1])), VALUES, VALUES)


def test_absent_times_and_empty_rows_end_a_path(read):
    kept = np.r_[:10, 12:40]
    with pytest.warns(UserWarning, match="absent"):
        assert_paths(read("time a b\n" + rows(TIMES[kept], VALUES[kept])), VALUES[:10], VALUES[12:])
    with pytest.warns(UserWarning, match="empty row"):
        assert_paths(read(f"a b\n{rows(VALUES[:9])}\n{rows(VALUES[9:])}"), VALUES[:9], VALUES[9:])


def test_several_runs_in_a_table_need_by(read):
    lines = (f"{'ab'[k // 20]},{k % 20},{x}\n" for k, x in enumerate(VALUES[:, 0]))
    text = "id,step,x\n" + "".join(lines)
    assert_paths(read(text, by="id"), VALUES[:20, :1], VALUES[20:, :1])
    with pytest.raises(ValueError, match=r"'id'.*--by"):
        read(text)
    with pytest.warns(UserWarning, match="'step' does not put the rows in order"):
        read(text.replace("a,3,", "a,?,"), by="id")


def test_arrays_of_each_shape(read):
    assert_paths(read(VALUES[:, 0], suffix=".npy"), VALUES[:, :1])
    assert_paths(read(np.c_[TIMES, VALUES], suffix=".npy"), VALUES)
    assert_paths(read(VALUES.reshape(2, 20, 2), suffix=".npy"), VALUES[:20], VALUES[20:])
    records = np.rec.fromarrays([TIMES, *VALUES.T], names="time,x,y")
    assert_paths(read(records, columns=["y"], suffix=".npy"), VALUES[:, 1:])


@pytest.mark.parametrize(
    ("contents", "suffix", "message"),
    [
        ([VALUES.T], ".npy", "Transpose"),
        ([VALUES + 1j], ".npy", "real numbers"),
        ([np.array([{}, {}])], ".npy", "not one whole array"),
        (["a b\n" + rows(VALUES), "a c\n" + rows(VALUES)], ".dat", "--columns"),
        (["t a b\n" + rows(k * TIMES, VALUES) for k in (1, 2)], ".dat", "one step"),
    ],
)
def test_what_is_no_path_is_refused(read, contents, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(*contents, suffix=suffix)
