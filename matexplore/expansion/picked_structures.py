"""Orderings picked by a model, and their files for DFT."""

import io
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice

import pandas as pd
from ase import Atoms
from ase.io.vasp import write_vasp

from matexplore.crystals.write import is_xyz, write_structures
from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.region import Region
from matexplore.files import PathLike
from matexplore.outputs import XYZ_SUFFIXES, Kind, check_folder, check_output, write_new_files
from matexplore.tables.read import is_table
from matexplore.tables.write import write_table

log = logging.getLogger(__name__)

ORDERINGS = Kind("a file of ideal orderings", XYZ_SUFFIXES, is_collected=True)
POSCAR = Kind("a POSCAR", (".vasp",), is_kept=True)
_TABLE = Kind("a table of orderings")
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
        check_selection_output(path, force=force)
        named = zip(self.table.index, self.orderings, strict=True)
        if is_table(path):
            write_table(self.table.reset_index(), path, _TABLE, force)
        elif is_xyz(path):
            write_orderings(named, path, force)
        else:
            texts = {f"{name}/POSCAR": poscar_of(ordering) for name, ordering in named}
            write_new_files(path, texts, force)

    def __repr__(self) -> str:
        return repr(self.table)


def check_selection_output(
    path: PathLike, inputs: Iterable[PathLike] = (), force: bool = False
) -> None:
    """Refuse, before any work is done, a path that `Selection.write` could not write."""
    if is_table(path):
        check_output(path, _TABLE, inputs, force)
    elif is_xyz(path):
        check_output(path, ORDERINGS, inputs, force)
    else:
        check_folder(path, otherwise="a .csv, .tsv, .xlsx or .extxyz file")


def write_orderings(named: Iterable[tuple[str, Ordering]], path: PathLike, force: bool) -> int:
    """Stream pairs of an id and an ordering into an extended XYZ file, and return their number."""

    def frames() -> Iterator[Atoms]:
        for name, ordering in named:
            atoms = ordering.to_atoms()
            atoms.info["id"] = name
            yield atoms

    return write_structures(frames(), path, ORDERINGS, force)


def chunks(orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    """The orderings, a few thousand at a time."""
    stream = iter(orderings)
    while chunk := list(islice(stream, _CHUNK)):
        yield chunk


def chunks_within(region: Region, orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    """`chunks` of the orderings that lie in `region`, with a warning if there are others."""
    all_inside = True
    for chunk in chunks(orderings):
        inside = region.holds(shares(chunk))
        if not inside.all():
            all_inside = False
        if inside.any():
            yield list(compress(chunk, inside))
    if not all_inside:
        log.warning(
            "kept to the compositions that the fitted structures span; --extrapolate goes beyond"
        )


def poscar_of(ordering: Ordering) -> str:
    text = io.StringIO()
    write_vasp(text, ordering.to_atoms(), direct=True)
    return text.getvalue()
