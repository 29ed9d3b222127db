"""What a structure is made of."""

import warnings
from collections import Counter

from pymatgen.core import Composition, Structure


def element_amounts(structure: Structure) -> dict[str, float]:
    """Atoms in the cell by element symbol, counted by occupancy."""
    # Sites mostly share a few Composition objects, which are slow to hash and to walk.
    contents = [site.species for site in structure.sites]
    counts = Counter(map(id, contents))
    amounts: dict[str, float] = {}
    for key, content in {id(content): content for content in contents}.items():
        for species, occupancy in content.items():
            amounts[species.symbol] = amounts.get(species.symbol, 0) + occupancy * counts[key]
    return amounts


def reduced_formula(structure: Structure) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pymatgen sorts by electronegativity, which He lacks
        return str(Composition(element_amounts(structure)).reduced_formula)
