"""Structure files out."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.extxyz import write_extxyz
from monty.io import zopen
from pymatgen.core import Structure

from matexplore.crystals.species import CHARGES, SPINS, species_of
from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.outputs import XYZ_SUFFIXES, Kind, writing


def is_xyz(path: PathLike) -> bool:
    return Path(path).name.lower().endswith(XYZ_SUFFIXES)


def write_structures(structures: Iterable[Atoms], path: PathLike, kind: Kind, force: bool) -> int:
    """Stream the structures into one extended XYZ file, and return their number."""
    if not is_xyz(path):
        raise InputError(f"{path}: structures are written as extended XYZ; name it *.extxyz")
    count = 0
    with writing(path, kind, force) as scratch, zopen(scratch, "wt", encoding="utf-8") as stream:
        for atoms in structures:
            write_extxyz(stream, atoms)
            count += 1
    return count


def structure_text(structure: Structure) -> tuple[str, str]:
    """A file name, and the text of that file.

    An ordered structure gives a "POSCAR", with its sites sorted by element. One with partial
    occupancies, which a POSCAR cannot hold, gives a "structure.cif".
    """
    from pymatgen.io.cif import CifWriter
    from pymatgen.io.vasp import Poscar

    vectors = structure.lattice.matrix
    if np.linalg.det(vectors) < 0:  # both formats need right-handed axes, and would mirror it
        structure = Structure(-vectors, structure.species_and_occu, -structure.frac_coords % 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of repeated labels, and of He's electronegativity
        if not structure.is_ordered:
            return "structure.cif", str(CifWriter(structure, significant_figures=12))
        return "POSCAR", Poscar(by_element(structure)).get_str()


def by_element(structure: Structure) -> Structure:
    """An ordered structure with its sites as in its POSCAR. Each element keeps its order."""
    return structure.get_sorted_structure(key=lambda site: site.specie.symbol)


def site_states(structure: Structure) -> dict[str, list[float]]:
    """Each site's oxidation state as `charges` and moment as `spins`, if any site states one."""
    by_site = [species_of(species) for species in structure.species]
    spins = [species.spin or 0.0 for species in by_site]
    moments = structure.site_properties.get("magmom")
    if not any(spins) and moments is not None:
        spins = [_collinear(moment) for moment in moments]
    states = {"charges": [species.charge or 0.0 for species in by_site], "spins": spins}
    return {name: list(map(float, values)) for name, values in states.items() if any(values)}


def as_atoms(structure: Structure) -> Atoms:
    """An ordered structure, with its spins and charges for a calculator and for our readers."""
    states = site_states(structure)
    atoms = Atoms(
        numbers=structure.atomic_numbers,
        cell=structure.lattice.matrix,
        scaled_positions=structure.frac_coords,
        pbc=True,
        magmoms=states.get("spins"),
        charges=states.get("charges"),
    )
    if "charges" in states:
        atoms.set_array(CHARGES, np.array(states["charges"]))
    spins = np.array([species_of(species).spin for species in structure.species], dtype=float)
    if not np.isnan(spins).all():
        atoms.set_array(SPINS, spins)
    return atoms


def _collinear(moment: Any) -> float:
    """A number as it is, and a vector as its length, with the sign of its largest component."""
    if moment is None:
        return 0.0
    components = getattr(moment, "moment", moment)  # pymatgen's Magmom holds them under that name
    vector = np.ravel(components).astype(float)
    largest = vector[abs(vector).argmax()]
    return float(np.copysign(np.linalg.norm(vector), largest))
