"""From a record, with its inputs, to a chain that can be simulated."""

from .chain import Identified, IdentifiedChain, IdentifiedPlant, Report
from .choice import identify
from .choice import identify_with_linear as identify_with_linear

# Names outside __all__ serve jaxmk's other packages, and are not public.
__all__ = ["Identified", "IdentifiedChain", "IdentifiedPlant", "Report", "identify"]
