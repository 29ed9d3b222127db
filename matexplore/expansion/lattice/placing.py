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
_LOW_COST = 0.05**2  # a placement that costs less is taken without a look at others
_MAX_TRIES = 200  # supercells of each size
_MAX_SIZES = 32  # numbers of cells that are tried
_MAX_VOLUME_CHANGE = 1.3  # where only the volume can tell how many sites are vacant
# Why a structure is off the lattice: places in _CAUSES.
_NO_SUPERCELL, _FAR_ATOM, _SHARED_SITE, _EMPTY_SITE = range(4)
_CAUSES = (
    "its cell is no supercell within {strain:.0%} strain; check the lattice, or raise --max-strain",
    "an atom lies over {displacement:.2g} Å from every site that may hold it; check the lattice, "
    "or raise --max-displacement",
    "two atoms share a site; check the lattice, or the relaxation",
    "a site is empty that its sublattice does not allow to be; check the lattice",
)

Sizes = tuple[tuple[int, float], ...]
"""Pairs of a number of parent cells, and the cost of the change of volume that it implies."""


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
        # The strain and the displacement, with the defaults filled in.
        return self.strain or _MAX_STRAIN, self.displacement or _MAX_DISPLACEMENT * lattice.spacing


@dataclass(frozen=True)
class Placement:
    """A structure's ordering, and how far it has relaxed from that.

    displacement: the largest, in Å; strain: the largest principal one, at equal volume
    """

    ordering: Ordering
    displacement: float
    strain: float


def place_all(
    lattice: ParentLattice,
    structures: Sequence[Structure],
    limits: MappingLimits,
    stated_species: set[SiteSpecies] | None = None,
) -> list[Placement | InputError]:
    """Each structure's placement, or why it has none. Its species are added to `stated_species`."""
    occupants = occupants_of(lattice)
    results = dict[int, Placement | InputError]()
    # By cell, number of atoms and possible sizes: each structure's number, kinds and positions.
    batches: dict[tuple[bytes, int, Sizes], list[tuple[int, list[int], Floats]]] = defaultdict(list)
    for number, structure in enumerate(structures):
        try:
            kinds, species = occupants.of(structure)
        except InputError as error:
            results[number] = error
            continue
        if stated_species is not None:
            stated_species.update(species)
        cell = structure.lattice.matrix
        positions = structure.frac_coords
        if occupants.vacant in kinds:
            positions = positions[np.not_equal(kinds, occupants.vacant)]
            kinds = [kind for kind in kinds if kind != occupants.vacant]
        if lattice.vacuum is not None and kinds:
            cell, positions = cell_matching.with_vacuum_of(
                lattice, cell, positions, size=_cell_count(lattice, kinds)
            )
        sizes = _possible_sizes(lattice, kinds, cell)
        batches[cell.tobytes(), len(kinds), sizes].append((number, kinds, positions))

    for (cell_bytes, _, sizes), batch in batches.items():
        numbers, all_kinds, all_positions = zip(*batch, strict=True)
        placements = _place_batch(
            lattice,
            cell=cell_bytes,
            sizes=sizes,
            kinds=np.array(all_kinds),
            positions=np.array(all_positions),
            limits=limits,
        )
        results.update(zip(numbers, placements, strict=True))
    return [results[number] for number in range(len(structures))]


def _place_batch(
    lattice: ParentLattice,
    *,
    cell: bytes,
    sizes: Sizes,
    kinds: Integers,
    positions: Floats,
    limits: MappingLimits,
) -> list[Placement | InputError]:
    """The cheapest placement of each of some structures that share a cell, or why it has none.

    A placement's cost is its mean square strain, that of any change of volume included, plus
    twice its mean square displacement in distances between sites.

    kinds: (structures, atoms); positions: (structures, atoms, 3), fractional
    """
    max_strain, max_displacement = limits.of(lattice)
    best = dict[int, Placement]()
    best_costs = np.full(len(kinds), np.inf)
    causes = np.full(len(kinds), _NO_SUPERCELL)
    for search in (cell_matching.unrotated_match, cell_matching.rotated_matches):
        for size, volume_cost in sizes:
            if best_costs.max() < _LOW_COST:
                break
            matrices, strains = search(lattice, cell, size=size, max_strain=max_strain)
            for matrix, strain in zip(matrices[:_MAX_TRIES], strains, strict=False):
                strain_cost = volume_cost + strain @ strain / 3
                rows = np.flatnonzero((best_costs > strain_cost) & (best_costs >= _LOW_COST))
                if not len(rows):
                    break
                supercell = _supercell(matrix.tobytes())
                labels, squares, causes[rows] = _assign_sites(
                    lattice,
                    supercell,
                    positions=positions[rows] @ matrix,
                    kinds=kinds[rows],
                    max_displacement=max_displacement,
                )
                costs = strain_cost + 2 * squares.mean(1) / lattice.spacing**2
                displacements = squares.max(1) ** 0.5
                largest_strain = float(abs(strain).max())
                for n in np.flatnonzero(costs < best_costs[rows]).tolist():
                    ordering = Ordering(lattice, supercell, labels[n])
                    best[rows[n]] = Placement(ordering, float(displacements[n]), largest_strain)
                best_costs[rows] = np.minimum(best_costs[rows], costs)

    def refusal(row: int) -> InputError:
        cause = _CAUSES[causes[row]].format(strain=max_strain, displacement=max_displacement)
        return InputError(f"is off the lattice, as {cause}")

    return [best[row] if row in best else refusal(row) for row in range(len(kinds))]


def _assign_sites(
    lattice: ParentLattice,
    supercell: Supercell,
    *,
    positions: Floats,
    kinds: Integers,
    max_displacement: float,
) -> tuple[np.ndarray, Floats, Integers]:
    """Put each atom on a site, under the shift of its structure that displaces the atoms least.

    Returns each structure's labels, its atoms' squared displacements, and what is wrong if those
    are infinite. positions: (structures, atoms, 3), in parent cells; kinds: (structures, atoms)
    """
    occupants = occupants_of(lattice)
    structure_count, atom_count = kinds.shape
    site_count = len(lattice.species)
    rows = np.arange(structure_count)[:, None]
    site_penalties = np.where(occupants.labels.T == FORBIDDEN, np.inf, 0)[kinds]

    # The first atom is shifted onto each site that may hold it, its anchor. Sublattices may fit
    # equally well, so the nearest is tried first: then a structure stays where it was put.
    shifts = lattice.positions - positions[:, :1]
    shift_lengths = np.square(shifts - shifts.round()).sum(-1) + site_penalties[:, 0]
    anchor_count = np.isfinite(shift_lengths).sum(1).max()
    anchors = shift_lengths.argsort(1, kind="stable")[:, :anchor_count]

    best_squares = np.full(kinds.shape, np.inf)
    best_labels = np.zeros((structure_count, supercell.size, lattice.active), np.uint8)
    causes = np.full(structure_count, _FAR_ATOM)
    for anchor in anchors.T:
        shift = shifts[rows, anchor[:, None]]
        for _ in range(2):  # the anchor has moved too, so centre on all atoms and look again
            cells, sites, displacements = _nearest_sites(lattice, positions + shift, site_penalties)
            drift = displacements.sum(1, keepdims=True) / atom_count
            displacements -= drift
            squares = (displacements * displacements).sum(-1)
            is_near = squares.max(1) <= max_displacement**2
            if is_near.all():
                break
            shift = shift - drift @ np.linalg.inv(lattice.cell)
        is_better = is_near & (squares.sum(1) < best_squares.sum(1) - 1e-8)
        if not is_better.any():
            continue
        kind_on_site = np.full((structure_count, supercell.size, site_count), occupants.vacant)
        kind_on_site[rows, supercell.number(cells.astype(int)), sites] = kinds
        labels = occupants.labels[np.arange(site_count), kind_on_site]
        has_shared_site = (kind_on_site != occupants.vacant).sum((1, 2)) < atom_count
        causes[is_better] = np.where(has_shared_site[is_better], _SHARED_SITE, _EMPTY_SITE)
        is_better &= ~has_shared_site & (labels.max((1, 2)) != FORBIDDEN)
        best_squares[is_better] = squares[is_better]
        best_labels[is_better] = labels[is_better, :, : lattice.active]
    return best_labels.reshape(structure_count, -1), best_squares, causes


def _nearest_sites(
    lattice: ParentLattice, positions: Floats, site_penalties: Floats
) -> tuple[Floats, Integers, Floats]:
    """For each atom, the cell and number of the nearest site that may hold it, and its offset in Å.

    positions: (structures, atoms, 3), in parent cells
    site_penalties: (structures, atoms, sites in a cell), infinite where an atom may not be, else 0
    """
    gaps = positions[:, :, None] - lattice.positions
    cells = gaps.round()
    offsets = (gaps - cells) @ lattice.cell
    sites = ((offsets * offsets).sum(-1) + site_penalties).argmin(-1)
    structures, atoms = np.indices(sites.shape, sparse=True)
    return cells[structures, atoms, sites], sites, offsets[structures, atoms, sites]


def _cell_count(lattice: ParentLattice, kinds: list[int]) -> float | None:
    """The number of parent cells, if the atoms on sites that are never empty tell it."""
    is_counted, per_cell = _counted_kinds(lattice)
    if not per_cell:
        return None
    return sum(map(is_counted.__getitem__, kinds)) / per_cell


def _possible_sizes(lattice: ParentLattice, kinds: list[int], cell: Floats) -> Sizes:
    """The numbers of parent cells that could hold these atoms, the cheapest in volume first."""
    if not kinds:
        return ()
    count = _cell_count(lattice, kinds)
    if count is not None:
        is_whole = count > 0 and count.is_integer()
        return ((int(count), 0.0),) if is_whole else ()
    by_volume = abs(np.linalg.det(cell) / np.linalg.det(lattice.cell))
    fewest_for_atoms = math.ceil(len(kinds) / len(lattice.species))
    fewest = max(math.ceil(by_volume / _MAX_VOLUME_CHANGE), fewest_for_atoms)
    most = math.floor(by_volume * _MAX_VOLUME_CHANGE)
    # The cost is the square of the linear strain.
    costs = {size: (math.log(size / by_volume) / 3) ** 2 for size in range(fewest, most + 1)}
    cheapest = sorted(costs, key=costs.__getitem__)[:_MAX_SIZES]
    return tuple((size, costs[size]) for size in cheapest)


@lru_cache(maxsize=8)
def _counted_kinds(lattice: ParentLattice) -> tuple[list[bool], int]:
    """Which kinds of atom lie on sites that are never empty, and how many such atoms a cell holds.

    That number is 0 if it varies, since one of these kinds also shares a site with a vacancy.
    """
    occupants = occupants_of(lattice)
    is_allowed = occupants.labels != FORBIDDEN
    may_be_empty = is_allowed[:, occupants.vacant]
    may_hold = is_allowed[:, : occupants.vacant]
    is_counted = may_hold[~may_be_empty].any(0)
    varies = may_hold[may_be_empty][:, is_counted].any()
    per_cell = 0 if varies else int((~may_be_empty).sum())
    return is_counted.tolist(), per_cell


@lru_cache(maxsize=1024)
def _supercell(matrix: bytes) -> Supercell:
    return Supercell.of(np.frombuffer(matrix, np.int64).reshape(3, 3).tolist())
