"""Learning from Markov chain samples with kernels.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a program
pays for pandas, matplotlib or scikit-learn only if it needs them.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
