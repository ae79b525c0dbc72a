"""Grids of chains, sampling schemes and learners, over many seeds, devices and hosts."""

from .config import read_config
from .design import Scheme, Source, Study
from .hosts import join_hosts
from .results import Results
from .runner import run

__all__ = ["Results", "Scheme", "Source", "Study", "join_hosts", "read_config", "run"]
