"""Reading files as people save them, and writing CSV in which their text stays text."""

from .columns import Options as Options
from .columns import as_it_looks as as_it_looks
from .columns import load_labels as load_labels
from .columns import load_series as load_series
from .columns import read_labels, read_series
from .examples import sunspots
from .matrices import load_matrix as load_matrix
from .matrices import read_matrix
from .panels import load_panel as load_panel
from .paths import Recording as Recording
from .paths import angle_of as angle_of
from .paths import load_paths as load_paths
from .series import load_long_table as load_long_table
from .timeline import absent_before as absent_before
from .timeline import calendar_periods as calendar_periods
from .timeline import continued as continued
from .timeline import gaps_in as gaps_in
from .timeline import spacing as spacing
from .writing import write_csv

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = ["read_labels", "read_matrix", "read_series", "sunspots", "write_csv"]
