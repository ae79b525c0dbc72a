"""Random tables in random dialects give their own values or an error, never other values."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from jaxmk.tables import read_series

SPELLINGS = {
    "D": ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y%m%d", "%m/%d/%y"],
    "6h": ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"],
    "W-MON": ["%G-W%V", "%Y/%m/%d", "%b %d, %Y"],
    "MS": ["%Y-%m", "%YM%m", "%b %Y", "%Y%m", "%m/%Y", "%d/%m/%Y"],
    "YS": ["%Y", "FY%Y"],
}


def random_table(random):
    """The text of a table, and the values of its column "level", oldest first."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    size, frequency = int(random.integers(8, 40)), pick(*SPELLINGS)
    start = pd.Timestamp("1960-01-01") + pd.Timedelta(days=int(random.integers(9000)))
    times = pd.date_range(start, periods=size, freq=frequency).strftime(pick(*SPELLINGS[frequency]))
    separator, digits, grouping = pick(",", ";", "\t", " "), pick(0, 1, 3), pick("", "", ",")
    marks = pick({}, str.maketrans(".,", ",."))
    if marks and not digits and separator != ";":
        grouping = ""  # 1.234 would be just what the same dialect writes for another number
    values = (pick(3, 40, 5000) * (pick(0, 5) + random.normal(size=(2, size)))).round(digits)
    mark = pick("NA", "***", ":", "n/a", "-99999.9".translate(marks), "NaN", "?")
    values[random.random(values.shape) < pick(0, 0.1)] = np.nan
    level, flow = (
        [mark if np.isnan(x) else f"{x:{grouping}.{digits}f}".translate(marks) for x in column]
        for column in values
    )
    columns = [(pick("date", "Datum", "when"), times), ("level", level), ("flow", flow)]
    columns = [columns[k] for k in pick((0, 1, 2), (0, 2, 1), (2, 1, 0), (1, 0, 2))]

    def line(cells):
        text = io.StringIO()
        csv.writer(text, delimiter=separator, lineterminator="").writerow(cells)
        return text.getvalue()

    rows = [line(row) for row in zip(*(cells for _, cells in columns), strict=True)][:: pick(1, -1)]
    if pick(False, True):
        rows.insert(int(random.integers(size)), pick("# level reset", "#! SET a, b; c", "#"))
    above = pick([], ["River report", ""], ["# made by hand, 2020", "# the level is in m"])
    header = pick("", "", "# ", "#") + line(name for name, _ in columns)
    below = pick(
        [], [], [line(["unit", "m", "m"])], [line(["ticker", "A", "A"]), line(["x", "", ""])]
    )
    return pick("\n", "\r\n").join([*above, header, *below, *rows]), values[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_a_table_comes_back_or_is_refused(tmp_path, seed):
    random, num_read = np.random.default_rng(seed), 0
    for _ in range(100):
        text, expected = random_table(random)
        (tmp_path / "data.csv").write_bytes(text.encode())
        try:
            frame = read_series(tmp_path / "data.csv", "level")
        except ValueError:
            continue
        np.testing.assert_array_equal(frame["level"], expected, err_msg=text)
        num_read += 1
    assert num_read >= 60  # refusing everything would be no achievement
