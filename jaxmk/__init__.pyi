from . import bounds as bounds
from . import chains as chains
from . import forecasting as forecasting
from . import kernels as kernels
from . import plot as plot
from . import sampling as sampling
from . import solvers as solvers
from . import studies as studies
from . import tables as tables
from . import theory as theory
from ._core.status import FitError as FitError
from ._core.status import Status as Status
from .chains import Chain as Chain
from .chains import FiniteChain as FiniteChain
from .chains import catalog as catalog
from .chains import simulate as simulate
from .forecasting import Forecaster as Forecaster
from .learners import KernelRidge as KernelRidge
from .learners import KernelRLS as KernelRLS
from .learners import KernelSGD as KernelSGD
from .learners import PowerDecay as PowerDecay
from .storage import load as load
from .storage import save as save
from .tuning import objectives as objectives
from .tuning import tune as tune

__version__: str
