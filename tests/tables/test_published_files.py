"""Files as programs and agencies write them."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxmk.tables import read_labels, read_long_table, read_series, read_wide_table

LEVEL, FLOW = [1.5, 3.25, 2.0, 0.5], [70.0, 10.0, 40.0, 20.0]
PLUMED = """\
#! FIELDS time phi psi metad.bias
#! SET min_phi -pi
#! SET max_phi pi
 0.0 1.5 7.0 0.1
 1.0 3.25 8.0 0.2
#! FIELDS time phi psi metad.bias
#! SET min_phi -pi
 2.0 2.0 6.0 0.3
 3.0 0.5 9.0 0.4
"""
XVG = """\
# This file was created by gmx energy, with "quotes, and commas
@    title "GROMACS Energies"
@    xaxis  label "Time (ps)"
@TYPE xy
@ s0 legend "Potential"
    0.000000  1.5
    2.000000  3.25
    4.000000  2.0
    6.000000  0.5
&
"""
YFINANCE = """\
Price,High,Close
Ticker,ABCD,ABCD
Date,,
2024-01-02,70,1.5
2024-01-03,10,3.25
2024-01-04,40,2.0
2024-01-05,20,0.5
"""


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["level flow", "level,flow", "Gauge 7 level\nlevel flow"])
@pytest.mark.parametrize("comments", ["# ", "#", "% "])
def test_what_savetxt_writes(tmp_path, delimiter, header, comments):
    file = tmp_path / "data.txt"
    options = {"delimiter": delimiter, "comments": comments}
    np.savetxt(file, np.c_[LEVEL, FLOW], header=header, footer="end of run", **options)
    assert read_series(file, "level", ["flow"]).to_dict("list") == {"level": LEVEL, "flow": FLOW}
    assert read_series(file, "2")["2"].tolist() == FLOW


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (PLUMED, "phi"),
        (XVG, "Potential"),
        (XVG, "2"),
        ("# t (s)  x (m)\n0 1.5\n1 3.25\n2 2\n3 .5\n", "x (m)"),
        ("# x y\n# m m\n1.5 7\n3.25 8\n#9 9\n2 6\n.5 9\n", "x"),
        ("# a note\n" * 300 + "x\n1.5\n3.25\n2\n.5\n", "x"),
        ("# the x column\nt x y\n0 1.5 7\n1 3.25 8\n2 2 6\n3 .5 9\n", "x"),
        ("#k y x\na 1,000.5 1.5\nb 2,000.5 3.25\n# x reset\nc 3.5 2\nd 4,000.5 .5\n", "x"),
        ("#,x\n1,1.5\n2,3.25\n3,2\n4,.5\n", "x"),
        ("#\tx\n1\t1.5\n2\t3.25\n3\t2\n4\t.5\n", None),
        ("# of visits,y\n1.5,7\n3.25,8\n2,6\n.5,9\n", "# of visits"),
        ("% change,y\n1.5,7\n3.25,8\n2,6\n.5,9\n", "% change"),
        ('x,note\n1.5,"two\n# lines"\n3.25,5" nail\n2,\n.5,"a ""b"""\n', "x"),
    ],
)
def test_comments_are_told_from_headers_and_data(saved, text, column):
    assert read_series(saved(text), column).iloc[:, 0].tolist() == LEVEL


def test_a_restart_with_other_columns_is_refused(saved):
    text = "time psi phi".join(PLUMED.rsplit("time phi psi", 1))
    with pytest.raises(ValueError, match="Line 6 names other columns than line 1"):
        read_series(saved(text), "phi")


def test_a_comment_that_does_not_fit_the_columns_names_none(saved):
    with pytest.raises(ValueError, match="no column 'level'"):
        read_series(saved("# level flow\n0 1.5 7\n1 2.5 8\n2 3.5 6\n"), "level")


@pytest.mark.parametrize(
    ("text", "column"),
    [(YFINANCE, "Close"), (YFINANCE.replace("High", "Close").replace("ABCD,", "X,"), "Close ABCD")],
)
def test_several_header_rows(saved, text, column):
    with pytest.warns(UserWarning, match="Lines 2, 3 are left out"):
        frame = read_series(saved(text), column)
    assert frame[column].tolist() == LEVEL
    assert (frame.index.name, frame.index[0]) == ("Date", pd.Timestamp("2024-01-02"))


@pytest.mark.parametrize(
    ("mark", "missing"), [("***", ()), (":", ()), ("..", ()), ("M", ["m"]), ("-1.50", -1.5)]
)
def test_marks_for_missing_values(saved, mark, missing):
    options = {"missing": missing} if missing else {}
    frame = read_series(saved(f"year,x\n2000,1\n2001,{mark}\n2002,3\n"), **options)
    np.testing.assert_array_equal(frame["x"], [1, np.nan, 3])


@pytest.mark.parametrize("code", ["-99.99", "-999", "-9.99", "9999", "999.9", "1e+20", "-32768"])
def test_a_code_for_no_value_is_not_taken_for_data(saved, code):
    values = (320 + 3 * np.sin(np.arange(72))).round(2)
    values[[3, 30, 70]] = np.nan
    file = saved(["co2", *(code if np.isnan(value) else str(value) for value in values)])
    with pytest.raises(ValueError, match=f"line 5 .*--missing={code.replace('+', '.')} "):
        read_series(file)
    np.testing.assert_array_equal(read_series(file, missing=[code])["co2"], values)
    assert read_series(file, missing="none")["co2"].iloc[3] == float(code)


@pytest.mark.parametrize("values", [[-99, -40, 3, 80, 10], [3, 5, 99, 4, 1], [200, 999, 500, 20]])
def test_nines_among_their_like_are_data(saved, values):
    assert read_series(saved(["x", *map(str, values)]))["x"].tolist() == values


def two_series(name, starts=("2024-01-01", "2024-02-10")):
    parts = [
        pd.DataFrame({name: key, "date": pd.date_range(start, periods=40), "value": values})
        for key, start, values in zip(
            ("north", "south"), starts, np.sqrt(np.arange(80)).reshape(2, 40), strict=True
        )
    ]
    return pd.concat(parts)


@pytest.mark.parametrize(
    "table",
    [
        two_series("id"),
        two_series("Ort"),
        two_series("store_id").iloc[:, ::-1],
        two_series("Ort", ("2024-01-01", "2024-01-01")).sort_values("date"),
    ],
)
def test_several_series_are_not_joined(saved, table):
    (name,) = set(table) - {"date", "value"}
    file = saved(table.to_csv(index=False))
    with pytest.raises(ValueError, match=f"column '{name}'.*--where {name}="):
        read_series(file)
    np.testing.assert_array_equal(
        read_series(file, where={name: "south"})["value"], np.sqrt(np.arange(40, 80))
    )


def test_long_and_wide_tables_are_read_whole(saved):
    table = two_series("id")
    wide = table.pivot(index="date", columns="id", values="value")
    pd.testing.assert_frame_equal(read_wide_table(saved(wide.to_csv())), wide, check_names=False)
    long = read_long_table(saved(table[::-1].to_csv(index=False)), "id")
    assert long.to_dict("list") == table.to_dict("list")


def test_series_can_be_joined_on_request(saved):
    assert len(read_series(saved(two_series("id").to_csv(index=False)), one_series=True)) == 80


@pytest.mark.parametrize("header", ["machine,visit,state", "Anlage,Besuch,state"])
@pytest.mark.parametrize("keys", ["ABCD", "1234"])
def test_no_transition_crosses_machines(saved, header, keys):
    life = ["new", "worn", "scrap"]
    file = saved([header, *(f"{key},{k},{state}" for key in keys for k, state in enumerate(life))])
    name = header.split(",")[0]
    with pytest.raises(ValueError, match=f"4 series.*'{name}'.*--where"):
        read_labels(file, "state")
    assert read_labels(file, "state", where={name: keys[1]}) == life


def test_stages_of_one_series_are_only_reported(saved):
    table = two_series("status")[["date", "value", "status"]]
    with pytest.warns(UserWarning, match="may hold 2 series.*'status'"):
        assert len(read_series(saved(table.to_csv(index=False)))) == 80


@pytest.mark.parametrize(
    "rows",
    [
        ["1,5,a", '2,6,"', "3,7,b", "4,8,c", '5,9,"', "6,4,d"],
        ["1,5,a", '2,6,"open', "3,7", '4,8,shut"', "5,9", "6,4"],
        ["1,5,a", '2,6,"never shut', "3,7,b"],
    ],
)
def test_stray_quotes_swallow_no_rows(saved, rows):
    with pytest.raises(ValueError, match="Line 3 opens a quote"):
        read_series(saved(["t,x,note", *rows]), "x")


def test_a_note_does_not_set_the_decimal_mark_of_a_column(saved):
    with pytest.raises(ValueError, match="--decimal"):
        read_series(saved('x,sizes\n1.234,"2,5"\n1.567,"3,5"\n'), "x")
    assert read_series(saved('sizes,x\n"2,5",1.234\n"3,5",0.5\n'), "x")["x"].tolist() == [
        1.234,
        0.5,
    ]


@pytest.fixture
def workbook(tmp_path):
    def save(sheets, hidden=(), **cells):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            for place, value in cells.items():
                sheet[place] = value
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return save


@pytest.mark.parametrize("options", [{}, {"decimal": ",", "date_format": "%d/%m/%Y"}])
def test_typed_cells_are_not_parsed_again(workbook, options):
    values = [1.234, 1.567, 2.345]
    rows = [(datetime.date(2020, 1, k + 1), x, "2,5") for k, x in enumerate(values)]
    frame = read_series(
        workbook({"data": [("date", "x", "size"), *rows]}), "x", ["size"], **options
    )
    assert frame.to_dict("list") == {"x": values, "size": [2.5] * 3}
    assert frame.index.tolist() == pd.date_range("2020-01-01", periods=3).tolist()


def test_dates_that_a_spreadsheet_half_converted_are_refused(workbook):
    days = [datetime.date(2020, 11, 1), datetime.date(2020, 12, 1), "13/01/2020", "14/01/2020"]
    with pytest.raises(ValueError, match="swapped days and months"):
        read_series(workbook({"data": [("date", "x"), *zip(days, LEVEL, strict=True)]}))


@pytest.mark.parametrize("column", [None, "x"])
def test_a_hidden_sheet_is_passed_over(workbook, column):
    sheets = {"draft": [["x"], *[[9]] * 9], "final": [["x"], *([x] for x in LEVEL)]}
    with pytest.warns(UserWarning, match="only 'final' is read"):
        assert read_series(workbook(sheets, hidden=["draft"]), column)["x"].tolist() == LEVEL


def test_a_stray_cell_in_the_far_corner_is_left_out(workbook):
    values = np.random.default_rng(0).integers(100, size=60).tolist()
    file = workbook({"data": [["x"], *([x] for x in values)]}, ZZ1048576="oops")
    with pytest.warns(UserWarning, match="row 1048576"):
        assert read_series(file)["x"].tolist() == values


def test_a_formula_without_its_value_is_not_read_as_missing(workbook):
    with pytest.raises(ValueError, match=r"Cell A3 .* formula"):
        read_series(workbook({"data": [["x"], [1], ["=A2+1"], [3]]}))


def test_a_strict_workbook_is_named_as_such(workbook, tmp_path):
    usual, strict = (
        b"schemas.openxmlformats.org/spreadsheetml/2006",
        b"purl.oclc.org/ooxml/spreadsheetml",
    )
    file = tmp_path / "strict.xlsx"
    with (
        zipfile.ZipFile(workbook({"data": [["x"], [1]]})) as old,
        zipfile.ZipFile(file, "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, strict))
    with pytest.raises(ValueError, match="Strict Open XML"):
        read_series(file)
