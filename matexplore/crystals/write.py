"""Structure files out."""

from collections.abc import Iterable
from pathlib import Path

from ase import Atoms
from ase.io.extxyz import write_extxyz
from monty.io import zopen

from matexplore.crystals.find import without_compression
from matexplore.errors import InputError
from matexplore.files import Kind, PathLike, check_output, replacing


def write_structures(structures: Iterable[Atoms], path: PathLike, kind: Kind, force: bool) -> int:
    """Stream the structures into one extended XYZ file, and return their number."""
    if without_compression(Path(path)).suffix.lower() not in (".extxyz", ".xyz"):
        raise InputError(f"{path}: structures are written as extended XYZ; name it *.extxyz")
    check_output(path, kind, force=force)
    count = 0
    with replacing(path) as scratch, zopen(scratch, mode="wt", encoding="utf-8") as stream:
        for atoms in structures:
            write_extxyz(stream, atoms)
            count += 1
    return count
