from .read import iter_structures as iter_structures
from .read import read_structures as read_structures
