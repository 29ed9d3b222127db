"""Orderings picked by a model, and their files for DFT."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
from ase import Atoms
from ase.io.vasp import write_vasp
from pymatgen.core import Structure

from matexplore.crystals.finding import without_compression
from matexplore.crystals.writing import write_structures
from matexplore.errors import InputError
from matexplore.expansion.lattice import ParentLattice
from matexplore.expansion.mapping import placed
from matexplore.expansion.ordering import Ordering
from matexplore.files import PathLike, write_new_files
from matexplore.tables.read import TABLE_SUFFIXES, write_table

_CHUNK = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`table` has a row for each of `orderings`, by id."""

    orderings: list[Ordering]
    table: pd.DataFrame

    def write(self, path: PathLike) -> None:
        """The table, or an extended XYZ file, by suffix; else a folder with ID/POSCAR for each."""
        suffix = without_compression(Path(path)).suffix.lower()
        if suffix in TABLE_SUFFIXES:
            write_table(self.table.reset_index(), path)
        elif suffix in (".extxyz", ".xyz"):
            write_orderings(
                self.orderings[0].lattice, zip(self.table.index, self.orderings, strict=True), path
            )
        else:
            texts = map(_poscar, self.orderings)
            write_new_files(
                path, {f"{i}/POSCAR": t for i, t in zip(self.table.index, texts, strict=True)}
            )

    def __repr__(self) -> str:
        return repr(self.table)


def write_orderings(
    lattice: ParentLattice, named: Iterable[tuple[str, Ordering]], path: PathLike
) -> int:
    """Stream them into an extended XYZ file, which may replace only ideal structures."""

    def is_ideal(structure: Structure) -> bool:
        try:
            ((_, found),) = placed(lattice, [("", structure)])
        except InputError:
            return False
        scale = structure.volume / found.ordering.to_atoms().get_volume()
        return max(found.displacement, found.strain, abs(scale - 1)) < 1e-6

    def frames() -> Iterator[Atoms]:
        for name, ordering in named:
            atoms = ordering.to_atoms()
            atoms.info["id"] = name
            yield atoms

    return write_structures(frames(), path, is_ideal)


def chunks(orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    stream = iter(orderings)
    while chunk := list(islice(stream, _CHUNK)):
        yield chunk


def _poscar(ordering: Ordering) -> str:
    text = io.StringIO()
    write_vasp(text, ordering.to_atoms(), direct=True)
    return text.getvalue()
