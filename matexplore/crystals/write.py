"""Structure files out."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.extxyz import write_extxyz
from monty.io import zopen
from pymatgen.core import Structure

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
        by_element = structure.get_sorted_structure(key=lambda site: site.specie.symbol)
        return "POSCAR", Poscar(by_element).get_str()
