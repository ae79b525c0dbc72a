from .band import band_chart as band_chart
from .curves import learning_curves as learning_curves
from .dynamics import dynamics_chart as dynamics_chart
from .fan import fan_chart as fan_chart
