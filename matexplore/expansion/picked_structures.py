"""Orderings picked by a model, and their files for DFT."""

import io
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import pandas as pd
from ase import Atoms
from ase.io.vasp import write_vasp
from pymatgen.core import Structure

from matexplore.crystals.find import without_compression
from matexplore.crystals.read import iter_structures
from matexplore.crystals.write import write_structures
from matexplore.expansion.inversion.options import AIMS
from matexplore.expansion.lattice.compositions import components, shares
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.lattice.region import Region
from matexplore.files import Kind, PathLike, write_new_files
from matexplore.tables.read import is_table
from matexplore.tables.write import table_kind, write_table

log = logging.getLogger(__name__)

_CHUNK = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The orderings that `ground_states`, `suggest` or `design` picked.

    `table` has a row for each of `orderings`, by id. `write` saves them for DFT.
    """

    orderings: list[Ordering]
    table: pd.DataFrame

    def write(self, path: PathLike, *, force: bool = False) -> None:
        """The table, or an extended XYZ file, by suffix; else a folder with ID/POSCAR for each.

        Without `force` it replaces nothing but an earlier output of the same kind.
        """
        lattice, ids = self.orderings[0].lattice, self.table.index
        if (kind := selection_kind(lattice, path)) is None:
            texts = zip(ids, map(poscar_of, self.orderings), strict=True)
            write_new_files(path, {f"{name}/POSCAR": text for name, text in texts}, force)
        elif is_table(path):
            write_table(self.table.reset_index(), path, kind, force)
        else:
            write_orderings(lattice, zip(ids, self.orderings, strict=True), path, force)

    def __repr__(self) -> str:
        return repr(self.table)


def selection_kind(lattice: ParentLattice, path: PathLike) -> Kind | None:
    """What a selection is written as under this name; None for a folder."""
    if is_table(path):
        rest = "prediction|sd|unit|above_hull|probability|computed|run|note|voltage|" + "|".join(
            AIMS.values()
        )
        return table_kind("a table of orderings", "id,cells", rest, components(lattice)[0])
    is_xyz = without_compression(Path(path)).suffix.lower() in (".extxyz", ".xyz")
    return orderings_kind(lattice) if is_xyz else None


def orderings_kind(lattice: ParentLattice) -> Kind:
    """Files of ideal structures and their ids. Relaxed cells and values are the user's."""

    def is_ideal(structure: Structure) -> bool:
        ((_, found),) = placed(lattice, [("", structure)])
        scale = structure.volume / found.ordering.to_atoms().get_volume()
        is_bare = structure.properties.keys() == {"id"}
        return is_bare and max(found.displacement, found.strain, abs(scale - 1)) < 1e-6

    def is_one(path: Path) -> bool:
        return all(is_ideal(s) for _, s in iter_structures(path, on_lattice=True, strict=True))

    return Kind("a file of ideal orderings", is_one, is_collected=True)


def write_orderings(
    lattice: ParentLattice, named: Iterable[tuple[str, Ordering]], path: PathLike, force: bool
) -> int:
    """Stream them into an extended XYZ file, and return their number."""

    def frames() -> Iterator[Atoms]:
        for name, ordering in named:
            atoms = ordering.to_atoms()
            atoms.info["id"] = name
            yield atoms

    return write_structures(frames(), path, orderings_kind(lattice), force)


def chunks(orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    """The orderings, a few thousand at a time."""
    stream = iter(orderings)
    while chunk := list(islice(stream, _CHUNK)):
        yield chunk


def chunks_within(region: Region, orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    """`chunks` of those whose compositions lie in `region`, with a word if there are others."""
    is_whole = True
    for chunk in chunks(orderings):
        is_whole &= bool((inside := region.holds(shares(chunk))).all())
        if inside.any():
            yield list(compress(chunk, inside))
    if not is_whole:
        log.warning(
            "kept to the compositions that the fitted structures span; --extrapolate goes beyond"
        )


def poscar_of(ordering: Ordering) -> str:
    text = io.StringIO()
    write_vasp(text, ordering.to_atoms(), direct=True)
    return text.getvalue()
