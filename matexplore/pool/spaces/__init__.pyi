from .settings import formulas as formulas
from .settings import grid as grid
from .settings import mixture as mixture
from .substitution import substitute as substitute
