from .reading import iter_structures as iter_structures
from .reading import read_structures as read_structures
