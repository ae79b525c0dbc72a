"""Reading files as people save them, and writing CSV in which their text stays text."""

from .columns import read_labels, read_series
from .examples import sunspots
from .matrices import read_matrix
from .writing import write_csv

__all__ = ["read_labels", "read_matrix", "read_series", "sunspots", "write_csv"]
