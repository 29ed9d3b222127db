from .enumeration import enumerate_orderings as enumerate_orderings
from .inversion import Fit as Fit
from .inversion import invert as invert
from .lattice import ParentLattice as ParentLattice
from .mapping import map_structure as map_structure
from .model import ClusterExpansion as ClusterExpansion
from .ordering import Ordering as Ordering
from .space import ClusterSpace as ClusterSpace
