"""Reading files as people save them, and writing CSV in which their text stays text."""

from .groups import times_in_frame as times_in_frame
from .matrices import load_matrix as load_matrix
from .matrices import read_matrix
from .parsing.files import Options as Options
from .parsing.files import write_csv
from .parsing.table import has_time_name as has_time_name
from .paths import Recording, read_paths
from .paths import angle_of as angle_of
from .paths import load_paths as load_paths
from .series import SUNSPOTS as SUNSPOTS
from .series import as_it_looks as as_it_looks
from .series import load_labels as load_labels
from .series import load_series as load_series
from .series import read_labels, read_long_table, read_panel, read_series, read_wide_table, sunspots
from .timeline import Calendar as Calendar
from .timeline import Timetable as Timetable
from .timeline import absent_before as absent_before
from .timeline import calendar_periods as calendar_periods
from .timeline import continued as continued

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = [
    "Recording",
    "read_labels",
    "read_long_table",
    "read_matrix",
    "read_panel",
    "read_paths",
    "read_series",
    "read_wide_table",
    "sunspots",
    "write_csv",
]
