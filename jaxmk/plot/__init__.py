"""Figures, as `matplotlib.figure.Figure` objects: nothing here touches pyplot."""

from .curves import learning_curves
from .fan import fan_chart

__all__ = ["fan_chart", "learning_curves"]
