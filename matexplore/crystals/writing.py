"""Structure files out."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ase import Atoms
from ase.io.extxyz import write_extxyz
from monty.io import zopen
from pymatgen.core import Structure

from matexplore.crystals.finding import without_compression
from matexplore.crystals.reading import iter_structures
from matexplore.errors import InputError
from matexplore.files import PathLike, replacing


def write_structures(
    structures: Iterable[Atoms], path: PathLike, is_expendable: Callable[[Structure], bool]
) -> int:
    """Stream the structures into one extended XYZ file, and return their number.

    An existing file is replaced only if it holds nothing but ids and expendable structures.
    """
    if without_compression(Path(path)).suffix.lower() not in (".extxyz", ".xyz"):
        raise InputError(f"{path}: structures are written as extended XYZ; name it *.extxyz")
    if Path(path).is_file() and Path(path).stat().st_size:
        for name, structure in iter_structures(path, on_lattice=True, strict=True):
            if structure.properties.keys() != {"id"} or not is_expendable(structure):
                raise InputError(
                    f"{path}: holds data of yours, such as on {name!r}; use a new name"
                )
    count = 0
    with replacing(path) as scratch, zopen(scratch, mode="wt", encoding="utf-8") as stream:
        for atoms in structures:
            write_extxyz(stream, atoms)
            count += 1
    return count
