"""Textbook semiconductors and insulators, built from structure type and lattice constants.

textbook.csv is model-compiled: a language model wrote it from the standard literature values,
and the tests compare it with the curated set of Borlido et al. 2019. It is for demonstration.
Lengths are in Å and gaps in eV, mostly at room temperature; `u` is the type's free coordinate.
"""

from importlib import resources

import pandas as pd
from pymatgen.core import Lattice, Structure

Site = tuple[float, float, float]

# Space groups are numbered by crystal system: ... tetragonal, trigonal, hexagonal, cubic.
_FIRST_TRIGONAL_GROUP = 143
_FIRST_CUBIC_GROUP = 195


def textbook_crystals() -> tuple[dict[str, Structure], dict[str, float]]:
    """Structures and measured gaps, by id."""
    with (resources.files("matexplore.demo") / "textbook.csv").open(encoding="utf-8") as stream:
        rows = pd.read_csv(stream, comment="#").to_dict("records")
    structures = {
        row["id"]: _build(row["type"], row["species"], a=row["a"], c=row["c"], u=row["u"])
        for row in rows
    }
    return structures, {row["id"]: row["band_gap"] for row in rows}


def _build(kind: str, species: str, a: float, c: float, u: float) -> Structure:
    origin = (0, 0, 0)
    quarter = (0.25, 0.25, 0.25)
    half = (0.5, 0.5, 0.5)
    # Each type's space group, and a site for each of its species.
    types: dict[str, tuple[int, list[Site]]] = {
        "zincblende": (216, [origin, quarter]),
        "rocksalt": (225, [origin, half]),
        "caesium chloride": (221, [origin, half]),
        "fluorite": (225, [origin, quarter]),
        "perovskite": (221, [origin, half, (0.5, 0.5, 0)]),
        "cuprite": (224, [quarter, origin]),
        "wurtzite": (186, [(1 / 3, 2 / 3, 0), (1 / 3, 2 / 3, u)]),
        "molybdenite": (194, [(1 / 3, 2 / 3, 0.25), (1 / 3, 2 / 3, u)]),
        "cadmium iodide": (164, [origin, (1 / 3, 2 / 3, u)]),
        "rutile": (136, [origin, (u, u, 0)]),
        "chalcopyrite": (122, [origin, (0, 0, 0.5), (u, 0.25, 0.125)]),
    }
    group, sites = types[kind]
    if group >= _FIRST_CUBIC_GROUP:
        lattice = Lattice.cubic(a)
    elif group >= _FIRST_TRIGONAL_GROUP:
        lattice = Lattice.hexagonal(a, c)
    else:
        lattice = Lattice.tetragonal(a, c)
    return Structure.from_spacegroup(group, lattice, species.split(), sites)
