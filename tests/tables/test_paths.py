from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from jaxmk.tables import read_paths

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
    def read(*contents, columns=(), suffix=".dat", **options):
        files = [tmp_path / f"{k}{suffix}" for k in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            np.save(file, content) if suffix == ".npy" else file.write_text(content, "utf-8")
        return read_paths(files, columns, **options)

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


@pytest.mark.parametrize("rounding", [0, 1e-4, 0.1])
def test_a_restart_that_goes_back_starts_a_path(read, rounding):
    times = TIMES + rounding * (np.arange(40) >= 20)
    parts = rows(TIMES[:25], VALUES[:25]), rows(times[20:], VALUES[20:])
    with pytest.warns(UserWarning, match="as after a restart"):
        assert_paths(read("time a b\n" + "".join(parts)), VALUES[:25], VALUES[20:])


def test_a_biased_run_must_be_asked_for_and_its_action_gives_no_coordinate(read):
    text = "#! FIELDS time d.x d.y opes.rbias opes.other\n" + rows(TIMES, VALUES, VALUES)
    with pytest.raises(ValueError, match=r"'opes.rbias' shows a biased run.*--biased"):
        read(text, columns="d.x")
    assert_paths(read(text, biased=True), VALUES)


def test_data_sets_on_the_same_times_are_coordinates(read):
    assert_paths(read("".join(rows(TIMES, x) + "&\n" for x in VALUES.T), suffix=".xvg"), VALUES)
    with pytest.raises(ValueError, match="2 data sets"):
        read(f"{rows(TIMES, VALUES)}&\n{rows(TIMES[:9], VALUES[:9])}", suffix=".xvg")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("# step  v", "{k}  ( {x} , {y} )"),
        ("step,v", '{k},"[{x}, {y}]"'),
        ("time,x,y\nsec,bar,kelvin", "{k},{x},{y}"),
        ("x,y\n(nm),nm/ps", "{x},{y}"),
        ("x,y,sweep", "{x},{y},{k}"),
        ('#"Progress (%)","Step","U","T (K)","Speed (ns/day)"', "{tenths}.0%,{k},{x},{y},{x}"),
    ],
)
def test_vectors_are_coordinates_and_units_and_counters_are_not(read, header, row):
    lines = [row.format(k=k, tenths=k // 4, x=x, y=y) for k, (x, y) in enumerate(VALUES)]
    with pytest.warns(match="as units") if "\n" in header else nullcontext():
        recording = read("\n".join([header, *lines]))
    assert_paths(recording, VALUES)
    assert recording.names[0] in ("v.1", "x", "U")


@pytest.mark.parametrize(
    ("header", "row", "key"),
    [
        ("x y FRAME cell", "{x} {y} {time} {number}", "cell"),
        ("# no names", "{x} {y} ALA-{number}", "3"),
        ("walker x y", "{number} {x} {y}", "walker"),
    ],
)
def test_paths_whose_rows_come_in_turn_need_by(read, header, row, key):
    lines = [row.format(x=x, y=y, time=k // 2, number=k % 2) for k, (x, y) in enumerate(VALUES)]
    text = "\n".join([header.replace("no names", "Two residues, as gmx rama has them"), *lines])
    with pytest.raises(ValueError, match="--by"):
        read(text)
    assert_paths(read(text, by=key), VALUES[::2], VALUES[1::2])


def test_a_column_of_any_name_that_numbers_the_paths_is_no_coordinate(read):
    with pytest.raises(ValueError, match="--by cell"):
        read("cell t x y\n" + rows(np.arange(40) // 20, np.arange(40) % 20, VALUES))


@pytest.mark.parametrize(("rate", "digits"), [(60, 2), (30, 2), (7, 1), (0.06, 0)])
@pytest.mark.parametrize("header", ["Time(s) x y\n", ""])
def test_rounded_times_give_the_true_step(read, header, rate, digits):
    times = (np.arange(400) / rate).round(digits)
    recording = read(header + rows(times, np.tile(VALUES, (10, 1))))
    assert_paths(recording, np.tile(VALUES, (10, 1)))
    assert float(recording.time_step) == pytest.approx(1 / rate, rel=2e-3)


def test_jitter_and_one_sparse_track_leave_one_step(read):
    seconds = 600 * np.r_[:37, 0:6:2] + np.random.default_rng(0).integers(-30, 30, 40)
    times = pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds, "s")
    table = pd.DataFrame({"id": np.repeat([1, 2], [37, 3]), "time": times, "x": VALUES[:, 0]})
    with pytest.warns(UserWarning, match="absent"):
        recording = read(table.to_csv(index=False), by="id")
    assert list(map(len, recording.paths)) == [37, 1, 1, 1]


def test_no_path_spans_the_hours_without_rows(read):
    times = pd.date_range("2024-05-01", periods=120, freq="h")
    table = pd.DataFrame({"time": times[times.hour < 8], "x": VALUES[:, 0]})
    with pytest.warns(UserWarning, match="absent"):
        assert_paths(read(table.to_csv(index=False)), *VALUES[:, :1].reshape(5, 8, 1))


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
    with pytest.raises(ValueError, match=r"Line 5, column 'step': '\?' is not a time"):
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
        (["t a b\n" + rows(np.exp(VALUES[:, 0]).cumsum(), VALUES)], ".dat", "unevenly spaced"),
        (
            ["a,Time (ps)\n" + rows(VALUES[:, 0], TIMES, separator=",").replace(",0.4000", ",")],
            ".dat",
            "Line 4",
        ),
    ],
)
def test_what_is_no_path_is_refused(read, contents, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(*contents, suffix=suffix)
