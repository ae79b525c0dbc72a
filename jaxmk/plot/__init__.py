"""Figures, as `matplotlib.figure.Figure` objects: nothing here touches pyplot."""

from .fan import fan_chart

__all__ = ["fan_chart"]
