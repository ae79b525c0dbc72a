"""Grids of chains, sampling schemes and learners, over many seeds, devices and hosts."""

from .config import read_config
from .design import Scheme, Source, Study
from .folder import FIGURE as FIGURE
from .folder import REPORT as REPORT
from .folder import RESULTS as RESULTS
from .hosts import join_hosts
from .hosts import preparing_together as preparing_together
from .results import Results
from .results import number as number
from .runner import run

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = ["Results", "Scheme", "Source", "Study", "join_hosts", "read_config", "run"]
