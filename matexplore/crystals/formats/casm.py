"""CASM's `prim.json`, and the `properties.calc.json` of a finished calculation."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.atat import named_cell
from matexplore.crystals.formats.entry import Entry, check_sites
from matexplore.crystals.formulas import elements_in
from matexplore.crystals.species import parse_species
from matexplore.errors import InputError

Floats = NDArray[np.float64]

_COLLINEAR_SPINS = ("Cmagspin", "Cunitmagspin")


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
    table = prim.get("species") or {}
    species = []
    for site in prim["basis"]:
        occupants = site.get("occupants") or site["occupant_dof"]
        species.append([_species(str(occupant), table) for occupant in occupants])
    return cell, positions, species


def parse_calculation(document: dict[str, Any]) -> Entry[Cell]:
    """The final structure, with its total energy as the property `energy`.

    CASM 1 changed the keys of the file. Both sets are read.
    """
    if "relaxed_basis" in document:
        check_sites(sum(document["atoms_per_type"]))
        names = np.repeat(document["atom_type"], document["atoms_per_type"]).tolist()
        vectors = document["relaxed_lattice"]
        coordinates = document["relaxed_basis"]
        energy = document.get("relaxed_energy")
    else:
        names = document["atom_type"]
        check_sites(len(names))
        vectors = document.get("lattice_vectors") or document["lattice"]
        stated = document.get("global_properties") or document.get("global_vals") or {}
        coordinates = document["atom_coords"]
        energy = stated.get("energy", {}).get("value")
    vectors = np.array(vectors, dtype=float)
    cell = named_cell(vectors, _fractional(document, vectors, coordinates), names)
    if energy is not None:
        cell.properties["energy"] = float(np.ravel(energy)[0])
    return Entry(cell)


def _species(occupant: str, table: dict[str, Any]) -> str:
    """Our name for an occupant, from its entry in the prim's `species`, if it has one."""
    entry = table.get(occupant, {})
    atoms = entry.get("atoms") or [entry]
    name = str(atoms[0].get("name", occupant))
    # CASM's names are case-sensitive, so CO is no way to write cobalt.
    if len(atoms) > 1 or len(elements_in(name) or ()) > 1:
        raise InputError(
            f"the occupant {occupant!r} is a molecule, and a site can hold only an atom or a "
            "vacancy; let one of its atoms stand for it"
        )
    species = parse_species(name)
    with suppress(InputError):  # an occupant called Mn3+ says more than the name Mn
        if (from_label := parse_species(occupant)).element == species.element:
            species = from_label
    for holder in (entry, atoms[0]):
        for key, stated in (holder.get("properties") or holder.get("attributes") or {}).items():
            if key not in _COLLINEAR_SPINS:
                raise InputError(
                    f"the occupant {occupant!r} has the property {key}, and only collinear spins "
                    f"({', '.join(_COLLINEAR_SPINS)}) can be read; remove it"
                )
            species = species._replace(spin=float(np.ravel(stated["value"])[0]))
    return str(species)


def _fractional(document: dict[str, Any], cell: Floats, coordinates: Any) -> Floats:
    mode = document.get("coordinate_mode") or document.get("coord_mode") or "Fractional"
    positions = np.array(coordinates, dtype=float)
    is_cartesian = mode[0] in "CcKk"
    return positions @ np.linalg.inv(cell) if is_cartesian else positions
