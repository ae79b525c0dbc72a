from .dynamics import dynamics_chart as dynamics_chart
from .fan import fan_chart as fan_chart
from .fan import run_chart as run_chart
from .learning import band_chart as band_chart
from .learning import learning_curves as learning_curves
