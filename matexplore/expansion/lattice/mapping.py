"""From a structure to its ordering on the parent lattice.

The structure may be in any cell, rotated, shifted and relaxed, with vacancies marked X or left
out. Of the ways to lay it on the lattice, the one with the least strain and displacement wins.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
from pymatgen.core import Structure

from matexplore.crystals.formats.atat import RELAXED
from matexplore.crystals.formats.parent_lattice import VACANCY
from matexplore.crystals.read import Structures, iter_structures
from matexplore.errors import InputError
from matexplore.expansion.lattice import cell_matching
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.progress import track

log = logging.getLogger(__name__)

MAX_DISPLACEMENT = 0.22  # of the least distance between sites
_SURE = 0.05**2  # a placement that costs less is taken without a look at others
_MAX_TRIES = 200
_MAX_VOLUME_CHANGE = 1.3  # where only the volume can tell how many sites are vacant
_FORBIDDEN = 255

T = TypeVar("T", bound=tuple)


@dataclass(frozen=True)
class Placement:
    """displacement: the largest, in Å; strain: the largest principal one, at equal volume."""

    ordering: Ordering
    displacement: float
    strain: float


def map_structure(lattice: ParentLattice, structure: Structure, name: str = "") -> Ordering:
    """The ordering that a structure has on `lattice`; it may be relaxed, rotated or shifted.

    Raises InputError, with the structure's `name`, if it does not lie on the lattice.
    """
    try:
        return _place(lattice, structure).ordering
    except InputError as error:
        raise InputError(f"structure {name or structure.formula!r}: {error}") from None


def placed(
    lattice: ParentLattice, rows: Iterable[T], least: float = 0
) -> Iterator[tuple[T, Placement]]:
    """Each row, which begins with an id and a structure, with its placement.

    Those off the lattice are named and left out, unless no more than the share `least` remains.
    """
    count, faults = 0, []
    for row in rows:
        name, structure = row[:2]
        try:
            placement = _as_relaxed(_place(lattice, structure), name, structure)
        except InputError as error:
            faults.append(f"structure {name!r}: {error}")
            continue
        count += 1
        yield row, placement
    if count <= least * (count + len(faults)):
        others = f" ({len(faults):,} of {count + len(faults):,} fail)" if faults[1:] else ""
        raise InputError(faults[0] + others)
    for fault in faults:
        log.warning("left out %s", fault)
    if faults:
        log.warning("mapped %d structures; left out %d", count, len(faults))


def read_orderings(lattice: ParentLattice, structures: Structures) -> dict[str, Ordering]:
    """The ordering of each structure that lies on the lattice, by id."""
    rows = track(iter_structures(structures, on_lattice=True), "Mapping")
    return {name: placement.ordering for (name, _), placement in placed(lattice, rows)}


def _as_relaxed(placement: Placement, name: str, structure: Structure) -> Placement:
    """An ATAT run's ordering is that of its input, and its relaxation that of its output."""
    if RELAXED not in structure.properties:
        return placement
    try:
        if isinstance(relaxed := structure.properties[RELAXED], Structure):
            return replace(_place(placement.ordering.lattice, relaxed), ordering=placement.ordering)
    except InputError as error:
        log.warning("structure %r is kept, but once relaxed it %s", name, error)
    return replace(placement, displacement=math.nan, strain=math.nan)


def _place(lattice: ParentLattice, structure: Structure) -> Placement:
    atoms, positions = _atoms(lattice, structure)
    sizes = _sizes(lattice, atoms, cell := structure.lattice.matrix)
    best, least = None, math.inf
    cause = f"its cell is no supercell within {cell_matching.MAX_STRAIN:.0%} strain"
    for search in (cell_matching.aligned, cell_matching.similar):
        for size, surcharge in sizes:
            matrices, strains = search(lattice, cell.tobytes(), size)
            for matrix, strain in zip(matrices[:_MAX_TRIES], strains, strict=False):
                if (cost := surcharge + strain @ strain / 3) >= least:
                    break
                found = _settle(lattice, matrix, positions @ matrix, atoms)
                if isinstance(found, str):
                    cause = found
                    continue
                # The mean square strain, plus twice the mean square displacement in site distances.
                if (cost := cost + 2 * found[1].sum() / len(atoms) / lattice.spacing**2) < least:
                    moved, strained = math.sqrt(found[1].max()), float(abs(strain).max())
                    best, least = Placement(found[0], moved, strained), cost
                    if least < _SURE:
                        return best
    if best is None:
        raise InputError(f"is off the lattice, as {cause}; check the lattice, or the relaxation")
    return best


def _atoms(lattice: ParentLattice, structure: Structure) -> tuple[Integers, Floats]:
    names, _ = _label_table(lattice)
    atoms, positions = [], []
    for site in structure:
        (species, occupancy), *others = site.species.items()
        if others or occupancy != 1:
            raise InputError("has a partly occupied site; give an ordered structure")
        if species.symbol in names:
            atoms.append(names[species.symbol])
            positions.append(site.frac_coords)
        elif species.symbol != "X":
            raise InputError(
                f"holds {species.symbol}, but the lattice has only {', '.join(names)}; "
                "add the species, or remove the structure"
            )
    return np.array(atoms, dtype=np.int64), np.array(positions)


def _sizes(lattice: ParentLattice, atoms: Integers, cell: Floats) -> list[tuple[int, float]]:
    """The numbers of cells that could hold these atoms, and what each costs in volume."""
    if not len(atoms):
        return []
    counting, per_cell = _counting_species(lattice)
    if per_cell:
        size, rest = divmod(int(np.count_nonzero(counting[atoms])), per_cell)
        return [] if rest or not size else [(size, 0.0)]
    cells = abs(np.linalg.det(cell) / np.linalg.det(lattice.cell))
    lowest = max(
        math.ceil(cells / _MAX_VOLUME_CHANGE), math.ceil(len(atoms) / len(lattice.species))
    )
    sizes = range(lowest, math.floor(cells * _MAX_VOLUME_CHANGE) + 1)
    costs = [(size, (math.log(size / cells) / 3) ** 2) for size in sizes]
    return sorted(costs, key=lambda pair: pair[1])[:32]


@lru_cache(maxsize=8)
def _counting_species(lattice: ParentLattice) -> tuple[np.ndarray, int]:
    """Which species never share a site with a vacancy, and their sites in a cell, or else 0."""
    allowed = _label_table(lattice)[1] != _FORBIDDEN
    is_full = ~allowed[:, -1]
    counting = allowed[is_full, :-1].any(0)
    return counting, 0 if allowed[~is_full, :-1][:, counting].any() else int(is_full.sum())


def _settle(
    lattice: ParentLattice, matrix: Integers, positions: Floats, atoms: Integers
) -> tuple[Ordering, Floats] | str:
    """The ordering and each atom's squared displacement, or what is wrong.

    positions: (atoms, 3), in parent cells
    """
    names, table = _label_table(lattice)
    rows, best, cause = np.arange(len(atoms)), None, "an atom lies far from every site"
    anchors = (table[:, atoms[0]] != _FORBIDDEN).nonzero()[0]
    if len(anchors) > 1:  # sublattices may fit equally well: then it stays where it was put
        apart = lattice.positions[anchors] - positions[0]
        anchors = anchors[np.square(apart - apart.round()).sum(1).argsort()]
    for anchor in anchors:
        shift = lattice.positions[anchor] - positions[0]
        for _ in range(2):  # the anchor has moved too, so centre on all atoms and look again
            gaps = (positions + shift)[:, None] - lattice.positions
            cells = gaps.round()
            offsets = (gaps - cells) @ lattice.cell
            site = (offsets * offsets).sum(-1).argmin(1)
            moved = offsets[rows, site]
            moved -= (mean := moved.sum(0) / len(rows))
            squares = (moved * moved).sum(-1)
            if is_near := squares.max() <= (MAX_DISPLACEMENT * lattice.spacing) ** 2:
                break
            shift = shift - np.linalg.solve(lattice.cell.T, mean)
        if not is_near or (best and squares.sum() > best[1].sum() - 1e-8):
            continue
        supercell = _supercell(matrix.tobytes())
        held = np.full((supercell.size, len(table)), len(names))
        held[supercell.number(cells[rows, site].astype(int)), site] = atoms
        labels = table[np.arange(len(table)), held]
        if np.count_nonzero(held < len(names)) < len(atoms):
            cause = "two atoms share a site"
        elif labels.max() == _FORBIDDEN:
            cause = "a site is empty, or holds a species that its sublattice does not allow"
        else:
            best = Ordering(lattice, supercell, labels[:, : lattice.active].ravel()), squares
    return best or cause


@lru_cache(maxsize=1024)
def _supercell(matrix: bytes) -> Supercell:
    return Supercell.of(np.frombuffer(matrix, np.int64).reshape(3, 3).tolist())


@lru_cache(maxsize=8)
def _label_table(lattice: ParentLattice) -> tuple[dict[str, int], np.ndarray]:
    """A number for each species, and (sites, species + 1) its label; the last is for no atom."""
    names = list(dict.fromkeys(name for choice in lattice.species for name in choice))
    table = [
        [choice.index(name) if name in choice else _FORBIDDEN for name in [*names, VACANCY]]
        for choice in lattice.species
    ]
    return {name: number for number, name in enumerate(names)}, np.array(table, dtype=np.uint8)
