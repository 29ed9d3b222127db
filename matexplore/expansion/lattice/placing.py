"""Laying structures on the parent lattice. Those that share a cell are laid in one batch.

A structure may be in any cell, rotated, shifted and relaxed, with vacancies marked X or left out.
Of the ways to lay it on the lattice, the one with the least strain and displacement wins.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pymatgen.core import Structure

from matexplore.crystals.species import SiteSpecies
from matexplore.errors import InputError
from matexplore.expansion.lattice import cell_matching
from matexplore.expansion.lattice.occupants import FORBIDDEN, occupants_of
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell

_MAX_STRAIN = 0.2  # at equal volume; the Bain path from fcc to bcc, another lattice, takes 0.206
_MAX_DISPLACEMENT = 0.22  # of the least distance between sites
_SURE = 0.05**2  # a placement that costs less is taken without a look at others
_MAX_TRIES = 200
_MAX_VOLUME_CHANGE = 1.3  # where only the volume can tell how many sites are vacant
_CAUSES = (
    "its cell is no supercell within {strain:.0%} strain; check the lattice, or raise --max-strain",
    "an atom lies over {reach:.2g} Å from every site that may hold it; check the lattice, or raise "
    "--max-displacement",
    "two atoms share a site; check the lattice, or the relaxation",
    "a site is empty that its sublattice does not allow to be; check the lattice",
)

Sizes = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class MappingLimits:
    """How far a structure may have relaxed, and still count as an ordering of the lattice.

    `strain` is the largest principal one at equal volume, by default 0.2. `displacement` is that of
    any atom in Å, by default 0.22 of the least distance between sites.
    """

    strain: float | None = None
    displacement: float | None = None

    def __post_init__(self) -> None:
        if not (self.strain is None or 0 < self.strain <= 0.5):
            raise InputError("--max-strain is a fraction above 0 and up to 0.5, such as 0.1")
        if not (self.displacement is None or 0 < self.displacement < math.inf):
            raise InputError("--max-displacement is a positive length in Å")

    def of(self, lattice: ParentLattice) -> tuple[float, float]:
        return self.strain or _MAX_STRAIN, self.displacement or _MAX_DISPLACEMENT * lattice.spacing


@dataclass(frozen=True)
class Placement:
    """displacement: the largest, in Å; strain: the largest principal one, at equal volume."""

    ordering: Ordering
    displacement: float
    strain: float


def place_all(
    lattice: ParentLattice,
    structures: Sequence[Structure],
    limits: MappingLimits,
    stated: set[SiteSpecies] | None = None,
) -> list[Placement | InputError]:
    """Each one's placement, or why it has none. The species that they state go into `stated`."""
    occupants = occupants_of(lattice)
    found = dict[int, Placement | InputError]()
    groups: dict[tuple[bytes, int, Sizes], dict[int, tuple[list[int], Floats]]] = defaultdict(dict)
    for number, structure in enumerate(structures):
        try:
            atoms, species = occupants.of(structure)
        except InputError as error:
            found[number] = error
            continue
        (set() if stated is None else stated).update(species)
        cell, positions = structure.lattice.matrix, structure.frac_coords
        if occupants.vacant in atoms:
            positions = positions[np.not_equal(atoms, occupants.vacant)]
            atoms = [atom for atom in atoms if atom != occupants.vacant]
        if lattice.vacuum is not None and atoms:
            cell, positions = cell_matching.with_vacuum_of(
                lattice, cell, positions, _count(lattice, atoms)
            )
        groups[cell.tobytes(), len(atoms), _sizes(lattice, atoms, cell)][number] = atoms, positions
    for (key, _, sizes), members in groups.items():
        kinds, places = map(np.array, zip(*members.values(), strict=True))
        found |= zip(members, _place(lattice, key, sizes, kinds, places, limits), strict=True)
    return [found[number] for number in range(len(structures))]


def _place(
    lattice: ParentLattice,
    cell: bytes,
    sizes: Sizes,
    atoms: Integers,
    positions: Floats,
    limits: MappingLimits,
) -> list[Placement | InputError]:
    """atoms: (structures, atoms); positions: (structures, atoms, 3), fractional"""
    (most, reach) = limits.of(lattice)
    best = dict[int, Placement]()
    least = np.full(len(atoms), np.inf)
    causes = np.zeros(len(atoms), int)
    for search in (cell_matching.aligned, cell_matching.similar):
        for size, surcharge in sizes:
            if least.max() < _SURE:
                break
            matrices, strains = search(lattice, cell, size, most)
            for matrix, strain in zip(matrices[:_MAX_TRIES], strains, strict=False):
                floor = surcharge + strain @ strain / 3
                strained = float(abs(strain).max())
                if not len(rows := np.flatnonzero((least > floor) & (least >= _SURE))):
                    break
                supercell = _supercell(matrix.tobytes())
                moved = positions[rows] @ matrix
                labels, squares, causes[rows] = _settle(
                    lattice, supercell, moved, atoms[rows], reach
                )
                # The mean square strain, plus twice the mean square displacement in site distances.
                costs = floor + 2 * squares.mean(1) / lattice.spacing**2
                longest = squares.max(1) ** 0.5
                for n in np.flatnonzero(costs < least[rows]).tolist():
                    ordering = Ordering(lattice, supercell, labels[n])
                    best[rows[n]] = Placement(ordering, float(longest[n]), strained)
                least[rows] = np.minimum(least[rows], costs)
    return [
        best.get(row)
        or InputError("is off the lattice, as " + _CAUSES[c].format(strain=most, reach=reach))
        for row, c in enumerate(causes.tolist())
    ]


def _settle(
    lattice: ParentLattice, supercell: Supercell, positions: Floats, atoms: Integers, reach: float
) -> tuple[np.ndarray, Floats, Integers]:
    """Each one's labels, its atoms' squared displacements, and what is wrong if those are infinite.

    positions: (structures, atoms, 3), in parent cells
    """
    occupants = occupants_of(lattice)
    count = len(lattice.species)
    table = occupants.labels
    owners = np.arange(len(atoms))[:, None]
    barred = np.where(table.T == FORBIDDEN, np.inf, 0)[atoms]
    # Sublattices may fit equally well: then a structure stays where it was put.
    apart = lattice.positions - positions[:, :1]
    nearness = np.square(apart - apart.round()).sum(-1) + barred[:, 0]
    anchors = nearness.argsort(1, kind="stable")[:, : np.isfinite(nearness).sum(1).max()]
    best = np.full(atoms.shape, np.inf)
    causes = np.ones(len(atoms), int)
    chosen = np.zeros((len(atoms), supercell.size, lattice.active), np.uint8)
    for anchor in anchors.T:
        shift = apart[owners, anchor[:, None]]
        for _ in range(2):  # the anchor has moved too, so centre on all atoms and look again
            gaps = (positions + shift)[:, :, None] - lattice.positions
            cells = gaps.round()
            offsets = (gaps - cells) @ lattice.cell
            site = ((offsets * offsets).sum(-1) + barred).argmin(-1)
            nearest = owners, np.arange(atoms.shape[1]), site
            moved = offsets[nearest]
            moved -= (mean := moved.sum(1, keepdims=True) / atoms.shape[1])
            squares = (moved * moved).sum(-1)
            if (is_near := squares.max(1) <= reach**2).all():
                break
            shift = shift - mean @ np.linalg.inv(lattice.cell)
        if not (is_better := is_near & (squares.sum(1) < best.sum(1) - 1e-8)).any():
            continue
        held = np.full((len(atoms), supercell.size, count), occupants.vacant)
        held[owners, supercell.number(cells[nearest].astype(int)), site] = atoms
        labels = table[np.arange(count), held]
        is_shared = (held != occupants.vacant).sum((1, 2)) < atoms.shape[1]
        causes[is_better] = 3 - is_shared[is_better]
        is_better &= ~is_shared & (labels.max((1, 2)) != FORBIDDEN)
        best[is_better] = squares[is_better]
        chosen[is_better] = labels[is_better, :, : lattice.active]
    return chosen.reshape(len(atoms), -1), best, causes


def _count(lattice: ParentLattice, atoms: list[int]) -> float | None:
    """The number of cells, if the atoms on sites that are never empty tell it."""
    counting, per_cell = _counting_kinds(lattice)
    return sum(map(counting.__getitem__, atoms)) / per_cell if per_cell else None


def _sizes(lattice: ParentLattice, atoms: list[int], cell: Floats) -> Sizes:
    """The numbers of cells that could hold these atoms, and what each costs in volume."""
    if not atoms:
        return ()
    if (count := _count(lattice, atoms)) is not None:
        return () if count % 1 or not count else ((int(count), 0.0),)
    cells = abs(np.linalg.det(cell) / np.linalg.det(lattice.cell))
    lowest = max(
        math.ceil(cells / _MAX_VOLUME_CHANGE), math.ceil(len(atoms) / len(lattice.species))
    )
    sizes = range(lowest, math.floor(cells * _MAX_VOLUME_CHANGE) + 1)
    costs = [(size, (math.log(size / cells) / 3) ** 2) for size in sizes]
    return tuple(sorted(costs, key=lambda pair: pair[1])[:32])


@lru_cache(maxsize=8)
def _counting_kinds(lattice: ParentLattice) -> tuple[list[bool], int]:
    """Which kinds never share a site with a vacancy, and their sites in a cell, or else 0."""
    allowed = occupants_of(lattice).labels != FORBIDDEN
    is_full = ~allowed[:, -1]
    counting = allowed[is_full, :-1].any(0)
    return counting.tolist(), 0 if allowed[~is_full, :-1][:, counting].any() else int(is_full.sum())


@lru_cache(maxsize=1024)
def _supercell(matrix: bytes) -> Supercell:
    return Supercell.of(np.frombuffer(matrix, np.int64).reshape(3, 3).tolist())
