"""The transfer operator, learned from paths: timescales, metastable sets, committors and values."""

from .model import TransferModel
from .operator import TransferOperator, held_out_loss
from .operator import checked_periods as checked_periods
from .spectrum import ChapmanKolmogorov, Timescales

__all__ = ["ChapmanKolmogorov", "Timescales", "TransferModel", "TransferOperator", "held_out_loss"]
