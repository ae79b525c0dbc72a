import numpy as np
import pandas as pd

import jaxmk as mk


def test_lines_break_between_records_and_at_gaps():
    places = {"record": [1, 1, 2, 2, 2], "row": [8, 9, 10, 11, 20], "output": "y"}
    values = dict.fromkeys(["actual", "run", "lower", "upper", "linear"], np.arange(5.0))
    lines = mk.plot.run_chart(pd.DataFrame(places | values)).axes[0].lines
    assert len(lines) == 3
    for line in lines:
        np.testing.assert_array_equal(line.get_ydata(), [0, 1, np.nan, 2, 3, np.nan, 4])
