from .cell import structure_from_json as structure_from_json
from .read import iter_structures as iter_structures
from .read import read_structures as read_structures
from .write import structure_text as structure_text
