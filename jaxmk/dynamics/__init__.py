"""The transfer operator, learned from paths: timescales, metastable sets, committors and values."""

from .equations import Estimate, StateFunction
from .lag import SURE_LEVEL as SURE_LEVEL
from .model import TransferModel
from .operator import TransferOperator, held_out_loss
from .operator import checked_periods as checked_periods
from .spectrum import ChapmanKolmogorov, Timescales

__all__ = [
    "ChapmanKolmogorov",
    "Estimate",
    "StateFunction",
    "Timescales",
    "TransferModel",
    "TransferOperator",
    "held_out_loss",
]
