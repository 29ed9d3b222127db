"""CASM's `prim.json`, and the `properties.calc.json` of a finished calculation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.atat import named_cell
from matexplore.crystals.formats.entry import Entry, check_sites

Floats = NDArray[np.float64]


def is_prim(document: Any) -> bool:
    return isinstance(document, dict) and {"basis", "lattice_vectors"} <= document.keys()


def is_calculation(document: Any) -> bool:
    keys = document.keys() if isinstance(document, dict) else set()
    return "atom_type" in keys and not keys.isdisjoint(["relaxed_basis", "atom_coords"])


def prim_sites(prim: dict[str, Any]) -> tuple[Floats, Floats, list[list[str]]]:
    """The cell (3, 3) in Å, fractional positions (sites, 3), and the species on each site."""
    check_sites(len(prim["basis"]))
    cell = np.array(prim["lattice_vectors"], dtype=float)
    positions = _fractional(prim, cell, [site["coordinate"] for site in prim["basis"]])
    names = (site.get("occupants") or site["occupant_dof"] for site in prim["basis"])
    return cell, positions, [list(map(str, choice)) for choice in names]


def parse_calculation(document: dict[str, Any]) -> Entry[Cell]:
    """Its total energy becomes the property `energy`. CASM 1 changed the keys of the file."""
    if "relaxed_basis" in document:
        check_sites(sum(document["atoms_per_type"]))
        names = np.repeat(document["atom_type"], document["atoms_per_type"]).tolist()
        vectors, coordinates = document["relaxed_lattice"], document["relaxed_basis"]
        energy = document.get("relaxed_energy")
    else:
        check_sites(len(names := document["atom_type"]))
        vectors = document.get("lattice_vectors") or document["lattice"]
        stated = document.get("global_properties") or document.get("global_vals") or {}
        coordinates, energy = document["atom_coords"], stated.get("energy", {}).get("value")
    vectors = np.array(vectors, dtype=float)
    cell = named_cell(vectors, _fractional(document, vectors, coordinates), names)
    if energy is not None:
        cell.properties["energy"] = float(np.ravel(energy)[0])
    return Entry(cell)


def _fractional(document: dict[str, Any], cell: Floats, coordinates: Any) -> Floats:
    mode = document.get("coordinate_mode") or document.get("coord_mode") or "Fractional"
    positions = np.array(coordinates, dtype=float)
    return positions @ np.linalg.inv(cell) if mode[0] in "CcKk" else positions
