"""The symmetry of a phase, from the mean occupations of its sites."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.special import entr

from matexplore.expansion.lattice.canonical import primitive
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.space_groups import space_group
from matexplore.expansion.lattice.supercells import Supercell, sites_of, stabilizer, turned
from matexplore.thermo.engine.sites import BASIS, CELL, Labels, Sites
from matexplore.thermo.sampling.order import Order

LEAST_VARIANCE = (
    0.002  # a site's variance counts as at least this, so that one stray atom is no order
)
_MOST_COMPONENTS = 3  # in three dimensions, fluctuations make a larger order parameter jump


@dataclass(frozen=True)
class Symmetry:
    """What tells phases apart, however they are turned or shifted.

    `unit` is the first of the equivalent unit cells, which has so many symmetry `operations`.
    `multiplicities` has, for each set of equivalent mixing sites in it, their kind in the lattice
    and their number. So one pattern on two different sublattices makes two phases.
    """

    space_group: str
    unit: Supercell
    operations: int
    multiplicities: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Occupations:
    """A phase's mean shares: (sites, labels) in its unit cell.

    Sites with the same number in `orbits` are equivalent.
    """

    lattice: ParentLattice
    unit: Supercell
    shares: Floats
    orbits: tuple[int, ...]

    @classmethod
    def measured(cls, sites: Sites, halves: Floats, threshold: float) -> Self:
        """Find the unit cell and orbits from two independent means, halves: (2, sites, labels).

        Their product is free of noise. An operation is broken if that accounts for more than
        `threshold` of the variance that the sites would have with it. In a ground state it accounts
        for all.
        """
        lattice = sites.lattice
        unit = sites.cell
        is_kept = _are_kept(_translations(lattice, unit), sites, halves, threshold)
        for shift in sites.cell.cells[is_kept]:
            if unit.number(shift):
                unit = Supercell.of([*unit.matrix.tolist(), shift.tolist()])
        halves = folded(halves, cell=sites.cell, unit=unit)

        operations = _operations(lattice, unit)
        is_kept = _are_kept(operations, Sites(lattice, unit, sites.frozen), halves, threshold)
        orbits = _orbits(operations[is_kept])
        is_member = np.equal.outer(np.unique(orbits), orbits)
        by_orbit = is_member @ halves.mean(0) / is_member.sum(1, keepdims=True)
        unit, unit_orbits = _smallest(lattice, unit, tuple(orbits.tolist()))
        return cls(
            lattice=lattice, unit=unit, shares=by_orbit[list(unit_orbits)], orbits=unit_orbits
        )

    @classmethod
    def exact(cls, sites: Sites, shares: Floats) -> Self:
        """The occupations of shares: (sites, labels) that have no noise."""
        return cls.measured(sites, np.stack([shares, shares]), threshold=1e-9)

    @classmethod
    def of(cls, ordering: Ordering) -> Self:
        labels = max(map(len, ordering.lattice.species))
        sites = Sites(ordering.lattice, ordering.supercell)
        return cls.exact(sites, shares=np.eye(labels)[ordering.labels])

    @cached_property
    def symmetry(self) -> Symmetry:
        return _symmetry(self.lattice, self.unit, self.orbits)

    @cached_property
    def entropy(self) -> float:
        """A site's entropy in k, if the sites were independent. The real one is no larger."""
        return float(entr(self.shares).sum(1).mean())

    def drawn(self, sites: Sites, rng: np.random.Generator) -> Labels:
        """(sites,): random labels of a single domain of the phase, in a cell that repeats its unit.

        The shares are squared, so that it has fewer defects than the phase. A chain soon makes
        those that belong there, but may never lose one that was put among the wrong neighbours.
        """
        shares = self.shares**2 / (self.shares**2).sum(1, keepdims=True)
        by_cell = shares.cumsum(1)[:, :-1].reshape(self.unit.size, -1)
        limits = by_cell[self.unit.number(sites.cell.cells)].reshape(len(sites), -1)
        chances = rng.uniform(1e-9, 1 - 1e-9, size=(len(sites), 1))
        labels = (chances > limits).sum(1).astype(np.uint8)
        return sites.with_frozen(labels)


def folded(values: Floats, cell: Supercell, unit: Supercell) -> Floats:
    """(any, sites of the unit, labels): the means of values: (any, sites of the cell, labels)."""
    by_cell = values.reshape(len(values), cell.size, -1)[:, _by_place(cell, unit)]
    means = by_cell.reshape(len(values), unit.size, -1, by_cell.shape[2]).mean(2, dtype=float)
    return np.asarray(means.reshape(len(values), -1, values.shape[2]))


@lru_cache(maxsize=4096)
def is_subgroup(lattice: ParentLattice, low: Symmetry, high: Symmetry) -> bool:
    """Whether `low` may come from `high` by losing operations, as far as their cells show."""
    fits = any(not unit.number(low.unit.matrix).any() for unit in turned(lattice, high.unit))
    index = _index(low, high)
    return fits and index > 1 and index.is_integer()


def may_be_continuous(one: Occupations, other: Occupations, dimensions: int) -> bool:
    """Whether Landau's conditions allow a continuous transition between the two phases.

    1. One group is a subgroup of the other.
    2. If it has lost more than half of the operations, no three of its superlattice waves add up to
       none, which would be a cubic term, and they are few.

    In two dimensions only the first holds, since fluctuations can overcome the second.
    """
    low, high = (one, other) if _index(one.symmetry, other.symmetry) > 1 else (other, one)
    if not is_subgroup(low.lattice, low.symmetry, high.symmetry):
        return False
    if dimensions < 3 or _index(low.symmetry, high.symmetry) == 2:
        return True
    order = Order(Sites(low.lattice, low.unit))
    powers = order.powers(low.shares[None])[0]
    steps = order.waves @ high.unit.matrix.T
    is_new = abs(steps - steps.round()).max(1) > 1e-6
    if not is_new.any():
        return False
    size = low.unit.size
    strongest = (order.waves[(powers * is_new).argmax()] * size).round()
    star = np.unique(strongest @ low.lattice.rotations % size, axis=0)
    triple_sums = (star[0] + star[:, None] + star) % size
    has_cubic_term = (triple_sums == 0).all(-1).any()
    return len(star) <= _MOST_COMPONENTS and not has_cubic_term


def _index(low: Symmetry, high: Symmetry) -> float:
    """How many domains of `low` there are in `high`."""
    return high.operations * low.unit.size / (low.operations * high.unit.size)


def _orbits(images: Integers) -> Integers:
    """(sites,): a number that those share which images: (operations, sites) take to each other."""
    lowest = np.arange(images.shape[1])  # the lowest site that each is known to reach
    while True:
        reached = lowest[images].min(0)
        if (reached == lowest).all():
            return np.unique(lowest, return_inverse=True)[1]
        lowest = reached


def _are_kept(images: Integers, sites: Sites, halves: Floats, threshold: float) -> np.ndarray:
    """(operations,): whether the occupations keep each of images: (operations, sites)."""
    moved = halves[:, images]
    changes = (moved - halves[:, None]) / 2
    broken = (changes[0] * changes[1]).sum((1, 2))
    means = (moved + halves[:, None]).mean(0)[:, ~sites.is_frozen] / 2
    variances = (means * (1 - means) + LEAST_VARIANCE).sum((1, 2))
    moves_frozen = (abs(changes[0][:, sites.is_frozen]) > 0.25).any((1, 2))
    return np.asarray((broken <= threshold * variances) & ~moves_frozen)


@lru_cache(maxsize=256)
def _by_place(cell: Supercell, unit: Supercell) -> Integers:
    """The numbers of the primitive cells of `cell`, sorted by their place in `unit`."""
    return unit.number(cell.cells).argsort(kind="stable")


@lru_cache(maxsize=256)
def _translations(lattice: ParentLattice, cell: Supercell) -> Integers:
    """(cells, sites): where the shift by each primitive cell takes the sites."""
    sites = sites_of(cell, lattice.active)
    return cell.number(cell.cells[:, None] + sites[:, CELL]) * lattice.active + sites[:, BASIS]


@lru_cache(maxsize=256)
def _operations(lattice: ParentLattice, cell: Supercell) -> Integers:
    """(operations, sites): where each symmetry operation of the cell takes the sites."""
    images = lattice.images(sites_of(cell, lattice.active))[stabilizer(lattice, cell)]
    turns = cell.number(images[..., CELL]) * lattice.active + images[..., BASIS]
    return _translations(lattice, cell)[:, turns].reshape(-1, turns.shape[1])


@lru_cache(maxsize=4096)
def _smallest(
    lattice: ParentLattice, cell: Supercell, orbits: tuple[int, ...]
) -> tuple[Supercell, tuple[int, ...]]:
    """The primitive cell of a pattern of orbits, and the orbits in it.

    Two operations can add up to a translation that was itself taken for broken.
    """
    small = primitive(Ordering(lattice, cell, np.array(orbits)))
    return small.supercell, tuple(small.labels.tolist())


@lru_cache(maxsize=4096)
def _symmetry(lattice: ParentLattice, unit: Supercell, orbits: tuple[int, ...]) -> Symmetry:
    site_orbits = np.array(orbits)
    keeps_orbits = (site_orbits[_operations(lattice, unit)] == site_orbits).all(1)
    _, first_sites, counts = np.unique(site_orbits, return_index=True, return_counts=True)
    kinds = Sites(lattice, unit).kinds[first_sites]
    return Symmetry(
        space_group=space_group(lattice, unit, marks=site_orbits)[0],
        unit=min(turned(lattice, unit)),
        operations=int(keeps_orbits.sum()),
        multiplicities=tuple(sorted(zip(kinds.tolist(), counts.tolist(), strict=True))),
    )
