import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmk.tables import read_series
from jaxmk.tables.parsing import files

DATES = pd.date_range("2021-01-10", periods=6, name="Date")
VALUES = [1.5, -2.25, 1234.5, 4.0, 0.125, 6.75]
CLEAN = "Date,Water Level\n" + "".join(
    f"{date:%Y-%m-%d},{value}\n" for date, value in zip(DATES, VALUES, strict=True)
)
HEADER, *ROWS = CLEAN.splitlines()


def dated(spelling):
    rows = (f'"{date:{spelling}}",{value}' for date, value in zip(DATES, VALUES, strict=True))
    return "\n".join([HEADER, *rows])


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "grouped by commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces": CLEAN.replace("Water Level", '"Water Level"').replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "title": "River report\nExported,2024-01-01\n\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n") + ",\n,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "other case": CLEAN.replace("Water Level", "WATER_LEVEL "),
    "minus sign": CLEAN.replace(",-", ",−"),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "index column": "\n".join([f",{HEADER}", *(f"{k},{row}" for k, row in enumerate(ROWS))]),
    "R row names": "\n".join([HEADER, *(f"{k + 1},{row}" for k, row in enumerate(ROWS))]),
    "serial dates": "\n".join([HEADER, *(f"{44206 + k},{v}" for k, v in enumerate(VALUES))]),
    **{
        spelling: dated(spelling)
        for spelling in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y", "%Y%m%d"]
    },
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, *arguments, **options):
        file = tmp_path / "data.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_series(file, *arguments, **options)

    return write_and_read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", [None, "water level"])
@pytest.mark.parametrize("kind", SAME_AS_CLEAN)
def test_an_ordinary_file_reads_like_a_clean_one(read, kind, column):
    frame = read(SAME_AS_CLEAN[kind], column)
    assert frame.iloc[:, 0].tolist() == VALUES
    assert frame.index.tolist() == DATES.tolist()


def test_a_first_value_with_a_word_is_not_dropped_silently(read):
    with pytest.warns(UserWarning, match="'about 86' is taken for the column's name"):
        read("about 86\n3\n1\n4\n")


@pytest.mark.parametrize("column", [None, "level"])
def test_data_on_a_later_sheet(tmp_path, column):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Cover")
        pd.DataFrame({"Level": VALUES}).to_excel(book, sheet_name="Data")
    with pytest.warns(UserWarning, match="only 'Data' is read"):
        assert read_series(tmp_path / "data.xlsx", column)["Level"].tolist() == VALUES


def test_workbook(tmp_path):
    frame = pd.DataFrame({"Date": DATES, "Level": VALUES})
    frame.to_excel(tmp_path / "data.XLSX", startrow=2, index=False, engine="openpyxl")
    read = read_series(tmp_path / "data.XLSX")
    assert read["Level"].tolist() == VALUES
    assert read.index.tolist() == DATES.tolist()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("3\n1\n4\n1\n", {}, [3, 1, 4, 1]),
        ("My data\n\nx\n3\n1\n4\n", {}, [3, 1, 4]),
        ('"My data"\n""\n3\n1\n4\n', {}, [3, 1, 4]),
        ("3, 9\n1, 8\n4, 5\n", {"column": "2"}, [9, 8, 5]),
        ("x y\n3,5 9,5\n1,5 8,5\n", {"column": "y"}, [9.5, 8.5]),
        ("x;date\n:;Oct 13, 1973\n4;Oct 14, 1973\n", {"column": "x"}, [np.nan, 4]),
        ("3 9\n1 8\n4 5\n", {"column": "2"}, [9, 8, 5]),
        (",0\n0,3\n1,1\n2,4\n", {}, [3, 1, 4]),
        ('x\n3\n""\nn/a\n#DIV/0!\n4\n', {}, [3, np.nan, np.nan, np.nan, 4]),
        ("x\n1,5\n2\n3,25\n", {"decimal": ","}, [1.5, 2, 3.25]),
        ("1,5\n2,6\n", {"separator": ",", "column": "2"}, [5, 6]),
        ("t;x\n1;1.234\n2;2.345\n", {"decimal": ","}, [1234, 2345]),
        ("t,2020\n1,5\n2,7\n", {"header_line": 1, "column": "2020"}, [5, 7]),
        ("d,x\n01/02/2020,1\n02/01/2020,2\n", {"date_format": "%d/%m/%Y"}, [2, 1]),
        ("date,x\n2020-01-01,1\n2020-01-01,2\n", {"time": "none"}, [1, 2]),
        ("year,quarter,x\n2001,1,5\n2000,4,3\n2000,3,8\n", {}, [8, 3, 5]),
        ("q,x\n2001Q1,5\n2000Q4,3\n2000Q3,8\n", {}, [8, 3, 5]),
        ("date,time,x\n2020-01-01,9:30,1\n2020-01-01,9:00,2\n", {}, [2, 1]),
        ("t,x\n2020-03-29T03:00+02:00,1\n2020-03-29T01:00+01:00,2\n", {}, [2, 1]),
        ("Höhe\n1\n2\n".encode("cp1252"), {"encoding": "cp1252", "column": "HÖHE"}, [1, 2]),
    ],
)
def test_layouts_and_the_options_that_settle_them(read, text, options, expected):
    np.testing.assert_array_equal(read(text, **options).iloc[:, 0], expected)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", None, "is empty"),
        ("a,b\n", "a", "no rows"),
        ("a,b\n1,\n2,\n", "b", "'b' has no values"),
        ("a,b\n5,3\n2,9\n", None, "--column: 'a', 'b'"),
        ("a,b\n5,3\n2,9\n", "c", "no column 'c'.*'a', 'b'"),
        ("a,a\n5,3\n2,9\n", "a", "2 columns are named"),
        ("x\nabout 1.5\n2\n3\n4\n", None, "Line 2.*about 1.5"),
        ("x\ninf\n2\n3\n4\n", None, "Line 2.*not a finite number"),
        ("x\n1,5\n2,5\n", None, "--decimal"),
        ("t;x\n1;1.234\n2;2.345\n", None, "--decimal"),
        ("a,b\n1.5,2\n2.5,1,234\n3.5,4\n", "b", "Line 3 has more values"),
        ("d,x\n01/02/2020,1\n01/03/2020,2\n", None, "--date-format '%m/%d/%Y' or"),
        ("date,x\n2020-01-01,1\nsoon,2\n2020-01-03,3\n", None, "Line 3.*soon"),
        ("date,x\n2020-01-01,1\n2020-01-01,2\n", None, "Line 3 repeats.*--time none"),
        ("Höhe\n1\n".encode("cp1252"), None, "--encoding"),
        ("x\n1\n".encode("utf-16-le"), None, "--encoding"),
    ],
)
def test_a_faulty_or_ambiguous_file_gets_its_cause(read, text, column, message):
    with pytest.raises(ValueError, match=message):
        read(text, column)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x\ns,kg\n1,3\n2,1\n3,4\n", "Line 2 .* units"),
        ("t,x\n-,-\n1,3\n2,1\n3,4\n", "Line 2 .* units"),
        ("t,x\n,-\n1,3\n2,1\n3,4\n", "Line 2 .* units"),
        ("t,x\n1,3\n2,1\n3,4\nSource: a survey\n", "Line 5 .* note"),
        ("t,x\n1,3\nt,x\n2,1\n3,4\n", "Line 3 .* header again"),
        ("t,x\n1,3\n2,1\n3,4\nTotal,8\n", "Line 5 .* totals"),
        ("x\n3\n\n1\n4\n", "1 empty row"),
        ("date,x\n2020-01-02,1\n2020-01-01,3\n2020-01-03,4\n", "sorted by time"),
    ],
)
def test_whatever_is_left_out_or_moved_is_reported(read, text, message):
    with pytest.warns(UserWarning, match=message):
        assert read(text, "x")["x"].tolist() == [3, 1, 4]


@pytest.mark.parametrize("limit", ["MAX_TEXT_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(ValueError, match="past the limit of 1"):
        read(CLEAN)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, values, marks):
    file = tmp_path_factory.mktemp("round") / "data.csv"
    pd.DataFrame({"x": values, "y": 0.5}).to_csv(file, sep=marks[0], decimal=marks[1])
    assert read_series(file, "x")["x"].tolist() == values
