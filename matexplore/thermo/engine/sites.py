"""A supercell's mixing sites by sublattice, and random fillings of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.enumeration import count_bounds
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.region import Concentrations, Region, checked_limits
from matexplore.expansion.lattice.space_groups import space_group
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.thermo.engine.series import COUNTS, FIRST_COUNT

Labels = NDArray[np.uint8]

_NEAR = 1.45  # times the shortest distance: two shells of a cubic lattice
_ROUNDING = 1e-6

# The columns of a site of the lattice, and of a point of a cluster, which has one more.
CELL = slice(0, 3)  # its primitive cell, in units of the parent's vectors
BASIS = 3  # its number among the sites of that cell
FUNCTION = 4  # the site function that the cluster has there


def single_shares(lattice: ParentLattice, concentrations: Mapping[str, Any]) -> Concentrations:
    """The concentrations as limits. Each must be one number, or a range with equal ends."""
    ends = {name: (x, x) if np.ndim(x) == 0 else tuple(x) for name, x in concentrations.items()}
    limits = checked_limits(lattice, ends)
    if any(low != high for low, high in limits.values()):
        raise InputError("give each --concentration as one share, and not as a range")
    return limits


def where_zero(sums: Floats) -> Region:
    """The compositions at which all of sums: (any, species) are zero, with no other limit."""
    return Region(equal=sums, below=sums[:0])


@dataclass(frozen=True, eq=False)
class Frozen:
    """The sites of a primitive cell that is_frozen: (active,) marks stay as in `ordering`."""

    ordering: Ordering
    is_frozen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Sites:
    """The mixing sites of a supercell, which repeats the cell of any `frozen` sites.

    Sites with the same choice of species, and the same occupancies if there are any, are a
    *sublattice*. A site's *label* is the place of its species in that choice. A *slot* is one
    species on one sublattice.
    """

    lattice: ParentLattice
    cell: Supercell
    frozen: Frozen | None = None

    def __len__(self) -> int:
        return self.cell.size * self.lattice.active

    @cached_property
    def choices(self) -> list[tuple[str, ...]]:
        """The species that each sublattice can hold."""
        return [names for names, _ in dict.fromkeys(self._contents)]

    @cached_property
    def occupancies(self) -> list[tuple[float, ...]]:
        """Each sublattice's occupancies of its choices; empty if the lattice states none."""
        return [shares for _, shares in dict.fromkeys(self._contents)]

    @cached_property
    def label_count(self) -> int:
        """The most species that any site can hold."""
        return max(len(choice) for choice in self.choices)

    @cached_property
    def _contents(self) -> list[tuple[tuple[str, ...], tuple[float, ...]]]:
        """The species and occupancies of each mixing site in a primitive cell."""
        names = self.lattice.species[: self.lattice.active]
        occupancies = self.lattice.occupancies or [()] * len(names)
        return list(zip(names, occupancies, strict=False))

    @cached_property
    def first_slots(self) -> Integers:
        """(sites,): the slot of each one's label 0."""
        starts = np.cumsum([0, *map(len, self.choices)])
        distinct = list(dict.fromkeys(self._contents))
        in_cell = [starts[distinct.index(content)] for content in self._contents]
        return np.tile(in_cell, self.cell.size)

    @cached_property
    def sublattices(self) -> Integers:
        """(slots,): each one's sublattice."""
        return np.arange(len(self.choices)).repeat([len(choice) for choice in self.choices])

    @cached_property
    def site_sublattices(self) -> Integers:
        """(sites,): each one's sublattice."""
        return self.sublattices[self.first_slots]

    @cached_property
    def has_slot(self) -> NDArray[np.bool_]:
        """(sublattices, slots): whether the slot is on that sublattice."""
        return np.equal.outer(range(len(self.choices)), self.sublattices)

    @cached_property
    def species(self) -> Floats:
        """(species, slots): 1 where the slot is of that species."""
        names = [name for choice in self.choices for name in choice]
        return np.equal.outer(components(self.lattice)[0], names).astype(float)

    @cached_property
    def is_frozen(self) -> NDArray[np.bool_]:
        """(sites,)"""
        if self.frozen is None:
            return np.zeros(len(self), bool)
        return np.tile(self.frozen.is_frozen, self.cell.size)

    @cached_property
    def is_frozen_slot(self) -> NDArray[np.bool_]:
        """(slots,)"""
        return np.isin(self.sublattices, self.site_sublattices[self.is_frozen])

    @cached_property
    def _frozen_labels(self) -> Labels:
        """(sites,): the labels of the frozen sites. Those of the others mean nothing."""
        return self.tiled(self.frozen.ordering) if self.frozen else np.zeros(len(self), np.uint8)

    @cached_property
    def kinds(self) -> Integers:
        """(sites,): a number that equivalent sites share, given any frozen ones."""
        if self.frozen is None:
            in_cell = self.lattice.images_in_cell[:, : self.lattice.active, BASIS].min(0)
            return np.tile(in_cell, self.cell.size)
        ordering = self.frozen.ordering
        _, kinds = space_group(self.lattice, ordering.supercell, marks=ordering.labels.astype(int))
        by_cell = kinds.reshape(ordering.supercell.size, -1)
        return by_cell[ordering.supercell.number(self.cell.cells)].ravel()

    @cached_property
    def neighbours(self) -> Integers:
        """(sites, any): the near sites on each one's sublattice, padded with the site itself."""
        lattice = self.lattice
        active = lattice.active
        reach = (1 + _NEAR) * np.linalg.norm(minkowski_reduce(lattice.cell)[0], axis=1).min()
        cells = lattice.cells_within(reach)
        candidates = np.c_[cells.repeat(active, axis=0), np.tile(range(active), len(cells))]
        origins = lattice.positions[:active] @ lattice.cell
        lengths = np.linalg.norm(lattice.cartesian(candidates) - origins[:, None], axis=2)
        sublattices = self.site_sublattices[:active]
        is_elsewhere = sublattices[:, None] != sublattices[candidates[:, BASIS]]
        is_itself = lengths < _ROUNDING
        lengths[is_elsewhere | is_itself] = np.inf
        nearest = np.array([lengths[sublattices == number].min() for number in sublattices])
        is_near = lengths < _NEAR * nearest[:, None]

        neighbours = np.arange(len(self))[:, None].repeat(is_near.sum(1).max(), axis=1)
        for basis in range(active):
            near = candidates[is_near[basis]]
            homes = self.cell.number(self.cell.cells[:, None] + near[:, CELL])
            neighbours[basis::active, : len(near)] = homes * active + near[:, BASIS]
        return neighbours

    def with_frozen(self, labels: Labels) -> Labels:
        """The labels, with those of the frozen sites put right."""
        return np.where(self.is_frozen, self._frozen_labels, labels)

    def counts(self, labels: Labels) -> Integers:
        """(slots,): the number of sites in each, for labels: (sites,)."""
        return np.bincount(self.first_slots + labels, minlength=len(self.sublattices))

    def spins(self, labels: Labels) -> NDArray[np.uint8]:
        """(replicas, sites * labels): 1 where a site has a label, for labels: (replicas, sites)."""
        has_label = labels[..., None] == np.arange(self.label_count)
        return has_label.reshape(len(labels), -1).view(np.uint8)

    def by_species(self, series: Floats) -> Floats:
        """A kernel's series, with the counts of slots added up to those of species."""
        species_counts = series[..., COUNTS] @ self.species.T
        return np.concatenate([series[..., :FIRST_COUNT], species_counts], axis=-1)

    def ordering(self, labels: Labels) -> Ordering:
        return Ordering(self.lattice, self.cell, labels)

    def tiled(self, ordering: Ordering) -> Labels:
        """The labels of an ordering whose cell divides this one."""
        by_cell = ordering.labels.reshape(ordering.supercell.size, -1)
        return by_cell[ordering.supercell.number(self.cell.cells)].ravel()

    def counted(self, concentrations: Concentrations) -> Region:
        """Limits on concentrations, as whole numbers of these sites.

        Each species has two rows of `below`: its lower limit, and then its upper one.
        """
        names = components(self.lattice)[0]
        rows = []
        for name, (low, high) in count_bounds(self.lattice, self.cell.size, concentrations).items():
            is_species = np.equal(names, name)
            rows.append(low / len(self) - is_species)
            rows.append(is_species - high / len(self))
        return Region(equal=np.zeros((0, len(names))), below=np.reshape(rows, (-1, len(names))))

    def filling(self, region: Region, near: Integers | None = None) -> Integers:
        """(slots,): counts that lie in `region`, nearest to `near` or else to equal shares.

        An integer program finds them. Its unknowns are the counts, their distances from the wanted
        ones, and the largest of those. It lowers the sum of all but the counts.
        """
        from scipy.optimize import LinearConstraint, milp

        slots = len(self.sublattices)
        sizes = np.bincount(self.site_sublattices)
        if near is None:
            wanted = (sizes / np.bincount(self.sublattices))[self.sublattices]
        else:
            wanted = near.astype(float)
        # Each of these picks its unknowns from among all.
        counts, distances, largest = np.split(np.eye(2 * slots + 1), [slots, 2 * slots])
        frozen_counts = self.counts(self._frozen_labels)[self.is_frozen_slot]
        demands = [  # a matrix, and the lower and upper limits of its product with the unknowns
            (self.has_slot @ counts, sizes, sizes),
            (counts[self.is_frozen_slot], frozen_counts, frozen_counts),
            (region.equal @ self.species @ counts, -_ROUNDING, _ROUNDING),
            (region.below @ self.species @ counts, -np.inf, _ROUNDING),
            (distances + counts, wanted, np.inf),
            (distances - counts, -wanted, np.inf),
            (largest - distances, 0, np.inf),
        ]
        constraints = [
            LinearConstraint(rows, low, high) for rows, low, high in demands if len(rows)
        ]
        is_count = counts.any(0)
        costs = np.where(is_count, 0.0, 1.0)
        solution = milp(costs, integrality=is_count, constraints=constraints).x
        if solution is None:
            raise InputError(
                f"no filling of these {len(self):,} mixing sites has the composition asked "
                "for; choose a supercell in which the shares are whole numbers of sites"
            )
        return np.asarray(solution[:slots].round().astype(int))

    def fixed_counts(self, zero_sums: Floats, concentrations: Mapping[str, Any]) -> Integers:
        """(slots,): the counts that these shares fix, among those with zero_sums @ counts = 0."""
        limits = single_shares(self.lattice, concentrations)
        self._check_nothing_is_open(zero_sums, named=list(limits))
        counted = self.counted(limits)
        self.filling(counted)  # raises its own error if the shares alone do not fit
        try:
            return self.filling(counted & where_zero(zero_sums))
        except InputError as error:
            raise InputError(
                "no filling of this supercell has those shares and is neutral, or on the line of "
                "the fitted compositions; give fewer species, and the rest will follow"
            ) from error

    def _check_nothing_is_open(self, zero_sums: Floats, named: list[str]) -> None:
        """Raise unless the sums and the counts of the `named` species fix every species' count."""
        names = components(self.lattice)[0]
        frozen_slots = np.eye(len(self.sublattices))[self.is_frozen_slot]
        of_lattice = np.vstack([self.has_slot, frozen_slots])
        named_species = np.eye(len(names))[[names.index(name) for name in named]]
        stated = np.vstack([named_species, zero_sums]) @ self.species
        known = np.linalg.matrix_rank(np.vstack([of_lattice, stated]), 1e-9)
        needed = np.linalg.matrix_rank(np.vstack([of_lattice, self.species]))
        if known != needed:
            free = ", ".join(name for name in names if name not in named)
            raise InputError(
                f"that leaves the composition open; give a --concentration for more of {free}"
            )

    def shuffled(self, counts: Integers, rng: np.random.Generator) -> Labels:
        """(sites,): random labels with counts: (slots,)."""
        labels = np.empty(len(self), np.uint8)
        for sublattice, has_slot in enumerate(self.has_slot):
            label_counts = counts[has_slot]
            in_order = np.arange(len(label_counts)).repeat(label_counts)
            labels[self.site_sublattices == sublattice] = rng.permutation(in_order)
        return self.with_frozen(labels)

    def with_counts(self, labels: Labels, counts: Integers, rng: np.random.Generator) -> Labels:
        """The labels, with as few changed at random as gives these counts: (slots,)."""
        labels = labels.copy()
        site_slots = self.first_slots + labels
        surplus = self.counts(labels) - counts
        for has_slot in self.has_slot:
            slots = np.flatnonzero(has_slot)
            spare_sites = []
            for slot in slots:
                holders = rng.permutation(np.flatnonzero(site_slots == slot))
                spare_sites.append(holders[: max(surplus[slot], 0)])
            shortfall = (-surplus[slots]).clip(min=0)
            labels[np.concatenate(spare_sites)] = np.arange(len(slots)).repeat(shortfall)
        return labels
