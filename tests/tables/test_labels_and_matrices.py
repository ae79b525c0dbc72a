import pytest

from jaxmk.tables import read_labels, read_matrix


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "data.csv").write_text(text)
        return tmp_path / "data.csv"

    return save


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
