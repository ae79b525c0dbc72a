import numpy as np
import pytest

from jaxmk.tables import read_labels, read_matrix, read_panel


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0.9,0.1\n0.25,0.75\n", None),
        ("0,9;0,1\n0,25;0,75\n", None),
        ("Weather\n\n0.9 0.1\n0.25 0.75\n", None),
        ("dry,wet\n0.9,0.1\n0.25,0.75\n", ["dry", "wet"]),
        ("dry,0.9,0.1\nwet,0.25,0.75\n", ["dry", "wet"]),
        ("from,WET,Dry\ndry,0.1,0.9\nwet,0.75,0.25\n", ["dry", "wet"]),
        ("dry wet\ndry 0.9 0.1\nwet 0.25 0.75\n", ["dry", "wet"]),
        (",0,1\n0,0.9,0.1\n1,0.25,0.75\n", ["0", "1"]),
    ],
)
def test_matrix_with_and_without_labels(saved, text, labels):
    matrix, found = read_matrix(saved(text))
    assert matrix.tolist() == [[0.9, 0.1], [0.25, 0.75]]
    assert found == labels


def test_matrix_of_zeros_and_ones_is_no_column_of_decimals(saved):
    assert read_matrix(saved("0,1\n1,0\n"))[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\nc\nd\n", "square.*--column"),
        (",a,b,note\na,1,0,x\nb,0,1,y\n", "square.*3 rows and 4 columns"),
        ("0.5,\n0.5,0.5\n", "Line 1.*no value"),
        ("about 0.7,0.3\n0.4,0.6\n", "Line 1.*about 0.7"),
        (",a,b\na,1,0\nc,0,1\n", "same labels"),
    ],
)
def test_faulty_matrix(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(saved(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n,rain\n3,6+\n2,1-5\n7,0\n", ["6+", "1-5", "0"]),
        ("Rain\nlight rain\nheavy rain\nNA\nnone\n", ["light rain", "heavy rain", None, "none"]),
        (
            "day,rain\n2020-01-05,d\n2020-01-03,c\n2020-01-02,b\n2020-01-01,a\n",
            ["a", "b", "c", None, "d"],
        ),
    ],
)
def test_labels_stay_text_and_gaps_are_marked(saved, text, expected):
    assert read_labels(saved(text), "rain") == expected


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "from,A,B,D\nA,91.25,8.12,0.62\nB,4.4,88.3,7.31\nD,0,0,100\n",
            [[91.25, 8.12, 0.62], [4.4, 88.3, 7.31], [0, 0, 100]],
        ),
        ("70;30\n40,5;59,5\n", [[70, 30], [40.5, 59.5]]),
        ("0.33,0.33,0.33\n0.5,0.5,0\n0,0,1\n", [[1, 1, 1], [1, 1, 0], [0, 0, 1]]),
        ("33%,33%,33%\n50%,50%,0\n0,0,100%\n", [[1, 1, 1], [1, 1, 0], [0, 0, 1]]),
    ],
)
def test_per_cent_and_rounded_rows_are_scaled_with_a_note(saved, text, rows):
    with pytest.warns(UserWarning, match="scaled to sum to 1"):
        matrix, _ = read_matrix(saved(text))
    np.testing.assert_allclose(matrix, rows / np.sum(rows, axis=1, keepdims=True))


def test_a_sum_that_rounding_cannot_explain_is_not_scaled(saved):
    assert read_matrix(saved("0.85,0.05\n0.4,0.6\n"))[0].tolist() == [[0.85, 0.05], [0.4, 0.6]]
    with pytest.raises(ValueError, match=r"Line 2 sums to 90, .*100 per cent"):
        read_matrix(saved("70,30,0\n85,5,0\n0,0,100\n"))


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("70%,30%\n40%,60%\n", None),
        ("7/10,3/10\n2/5,3/5\n", None),
        (";a;b\na;70,0 %;30,0 %\nb;40,0 %;60,0 %\n", ["a", "b"]),
        ("# a b\n0.7 0.3\n0.4 0.6\n", ["a", "b"]),
        (",a,b\na,0.7,0.3\nb,0.4,0.6\nTotal,1.1,0.9\n", ["a", "b"]),
        (",a,b,Total\na,0.7,0.3,1\nb,0.4,0.6,1\nSource: a survey\n", ["a", "b"]),
        (",#1,#2\n#1,0.7,0.3\n#2,0.4,0.6\n", ["#1", "#2"]),
    ],
)
def test_matrix_as_it_is_published(saved, text, labels):
    matrix, found = read_matrix(saved(text))
    assert (matrix.tolist(), found) == ([[0.7, 0.3], [0.4, 0.6]], labels)


def test_words_in_a_matrix_are_said_not_to_be_numbers(saved):
    with pytest.raises(ValueError, match="'high' is not a finite number"):
        read_matrix(saved("high,low\nlow,high\n"))


def test_two_unicode_forms_are_one_label(saved):
    assert read_labels(saved("shop\nCaf\u00e9\nBar\nCafe\u0301\n"), "shop") == [
        "Café",
        "Bar",
        "Café",
    ]


@pytest.mark.parametrize("twins", [("SUNNY", "Sunny"), ("1", "1.0"), ("a  b", "a b")])
def test_two_spellings_of_a_label_are_reported(saved, twins):
    with pytest.warns(UserWarning, match="{!r} and {!r}".format(*twins)):
        read_labels(saved(["n,sky", *(f"{k},{label}" for k, label in enumerate(twins))]), "sky")


@pytest.mark.parametrize(
    "text",
    ["sky\ndry\nwet\nTotal\n", "date,sky\n2020-01-01,dry\n2020-01-02,wet\nTotal,2\n"],
)
def test_totals_under_labels_are_left_out(saved, text):
    with pytest.warns(UserWarning, match="Line 4 .* totals"):
        assert read_labels(saved(text), "sky") == ["dry", "wet"]


@pytest.mark.parametrize(
    "labels",
    [
        ["good", "poor", "average"],
        ["total", "partial", "total"],
        ["#1", "#2", "#1"],
        ["@home", "work", "@home"],
        ["*", "***", "**"],
        ["sky", "sea", "sky"],
    ],
)
def test_labels_that_look_like_something_else_stay(saved, labels):
    assert read_labels(saved(["sky", *labels]), "sky") == labels


def test_further_marks_for_a_missing_label(saved):
    assert read_labels(saved("sky\ndry\n?\nwet\n"), "sky", missing="?") == ["dry", None, "wet"]


def test_states_without_a_row_are_absorbing(saved):
    with pytest.warns(UserWarning, match="no row for 'D', 'NR'"):
        matrix, labels = read_matrix(saved("from,D,a,b,NR\nB,10%,10%,80%,0\nA,0,90%,5%,5%\n"))
    assert labels == ["B", "A", "D", "NR"]
    assert matrix.tolist() == [[0.8, 0.1, 0.1, 0], [0.05, 0.9, 0, 0.05], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_a_panel_is_a_sequence_for_each_key(saved):
    file = saved("id,year,s\nb,2001,x\na,2001,y\na,2002,z\nb,2002,y\nb,2004,x\n")
    assert read_panel(file, "s", "id") == [["x", "y", None, "x"], ["y", "z"]]


def test_visits_at_any_times_each_count_as_a_step(saved):
    days = np.random.default_rng(0).integers(5, 300, (20, 5)).cumsum(axis=1).ravel()
    file = saved(["id,day,s", *(f"{k // 5},{day},a" for k, day in enumerate(days))])
    with pytest.warns(UserWarning, match="each row counts as one step"):
        assert read_panel(file, "s", "id") == [["a"] * 5] * 20


def test_a_longer_wait_in_every_sequence_is_a_gap_and_no_rounding(saved):
    file = saved(["id,month,s", *(f"{k},{t},a" for k in range(50) for t in (0, 6, 12, 21, 27))])
    with pytest.warns(UserWarning, match="with gaps"):
        assert read_panel(file, "s", "id") == [["a", "a", "a", None, "a", "a"]] * 50
