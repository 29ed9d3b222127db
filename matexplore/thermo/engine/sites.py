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

Labels = NDArray[np.uint8]

_NEAR = 1.45  # times the shortest distance: two shells of a cubic lattice


def single_shares(lattice: ParentLattice, concentrations: Mapping[str, Any]) -> Concentrations:
    """Each is given as one number, or as a range whose ends are the same."""
    ends = {name: (x, x) if np.ndim(x) == 0 else tuple(x) for name, x in concentrations.items()}
    limits = checked_limits(lattice, ends)
    if any(low != high for low, high in limits.values()):
        raise InputError("give each --concentration as one share, and not as a range")
    return limits


@dataclass(frozen=True, eq=False)
class Frozen:
    """The sites of a primitive cell that is_frozen: (active,) marks stay as in `ordering`."""

    ordering: Ordering
    is_frozen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Sites:
    """Sites with the same choice of species, and the same occupancies if there are any, are a
    sublattice. A *slot* is one species on one. The cell repeats that of any `frozen` sites.
    """

    lattice: ParentLattice
    cell: Supercell
    frozen: Frozen | None = None

    def __len__(self) -> int:
        return self.cell.size * self.lattice.active

    @cached_property
    def choices(self) -> list[tuple[str, ...]]:
        return [names for names, _ in dict.fromkeys(self._contents)]

    @cached_property
    def occupancies(self) -> list[tuple[float, ...]]:
        """Of each sublattice's choices; empty if the lattice has none."""
        return [shares for _, shares in dict.fromkeys(self._contents)]

    @cached_property
    def _contents(self) -> list[tuple[tuple[str, ...], tuple[float, ...]]]:
        """The species and occupancies of each mixing site in a primitive cell."""
        names = self.lattice.species[: self.lattice.active]
        return list(zip(names, self.lattice.occupancies or [()] * len(names), strict=False))

    @cached_property
    def first_slots(self) -> Integers:
        """(sites,): the slot of each one's label 0."""
        starts = np.cumsum([0, *map(len, self.choices)])
        kinds = list(dict.fromkeys(self._contents))
        own = [starts[kinds.index(content)] for content in self._contents]
        return np.tile(own, self.cell.size)

    @cached_property
    def sublattices(self) -> Integers:
        """(slots,): each one's sublattice."""
        return np.arange(len(self.choices)).repeat(list(map(len, self.choices)))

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
        return np.isin(self.sublattices, self.sublattices[self.first_slots[self.is_frozen]])

    @cached_property
    def _frozen_labels(self) -> Labels:
        """(sites,), of which only the frozen ones count."""
        return self.tiled(self.frozen.ordering) if self.frozen else np.zeros(len(self), np.uint8)

    @cached_property
    def kinds(self) -> Integers:
        """(sites,): a number that those share which are equivalent, given any frozen sites."""
        if self.frozen is None:
            in_cell = self.lattice.images_in_cell[:, : self.lattice.active, 3].min(0)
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
        around = np.c_[cells.repeat(active, axis=0), np.tile(range(active), len(cells))]
        origins = lattice.positions[:active] @ lattice.cell
        lengths = np.linalg.norm(lattice.cartesian(around) - origins[:, None], axis=2)
        slots = self.first_slots[:active]
        lengths[(slots[:, None] != slots[around[:, 3]]) | (lengths < 1e-6)] = np.inf
        nearest = np.array([lengths[slots == slot].min() for slot in slots])
        is_near = lengths < _NEAR * nearest[:, None]

        found = np.arange(len(self))[:, None].repeat(is_near.sum(1).max(), axis=1)
        for basis, own in enumerate(is_near):
            homes = self.cell.number(self.cell.cells[:, None] + around[own, :3])
            found[basis::active, : own.sum()] = homes * active + around[own, 3]
        return found

    def with_frozen(self, labels: Labels) -> Labels:
        """The same, but for the frozen sites, which get their own."""
        return np.where(self.is_frozen, self._frozen_labels, labels)

    def counts(self, labels: Labels) -> Integers:
        """(slots,), for labels: (sites,)."""
        return np.bincount(self.first_slots + labels, minlength=len(self.sublattices))

    def by_species(self, series: Floats) -> Floats:
        """series: (..., 2 + slots), with the counts of slots added up to those of species."""
        return np.concatenate([series[..., :2], series[..., 2:] @ self.species.T], axis=-1)

    def ordering(self, labels: Labels) -> Ordering:
        return Ordering(self.lattice, self.cell, labels)

    def tiled(self, ordering: Ordering) -> Labels:
        """The labels of an ordering whose cell divides this one."""
        own = ordering.labels.reshape(ordering.supercell.size, -1)
        return own[ordering.supercell.number(self.cell.cells)].ravel()

    def counted(self, concentrations: Concentrations) -> Region:
        """Limits on concentrations, as whole numbers of these sites."""
        names = components(self.lattice)[0]
        rows = []
        for name, (low, high) in count_bounds(self.lattice, self.cell.size, concentrations).items():
            rows += [low / len(self) - (own := np.equal(names, name)), own - high / len(self)]
        return Region(np.zeros((0, len(names))), np.reshape(rows, (-1, len(names))))

    def filling(self, region: Region, near: Integers | None = None) -> Integers:
        """(slots,): counts that lie in `region`, nearest to `near` or else to equal shares."""
        from scipy.optimize import LinearConstraint, milp

        slots = len(self.sublattices)
        room = np.bincount(self.sublattices[self.first_slots])
        even = (room / np.bincount(self.sublattices))[self.sublattices]
        unit = np.eye(slots)
        even = even if near is None else near.astype(float)
        owners = np.equal.outer(range(len(room)), self.sublattices) * 1.0
        frozen = self.counts(self._frozen_labels)[self.is_frozen_slot]
        demands = [
            (owners, room, room),
            (unit[self.is_frozen_slot], frozen, frozen),
            (region.equal @ self.species, -1e-6, 1e-6),
            (region.below @ self.species, -np.inf, 1e-6),
        ]
        # The further unknowns are the distances from equal shares, and the largest of those.
        wide = [
            (np.pad(a, [(0, 0), (0, slots + 1)]), low, high) for a, low, high in demands if len(a)
        ]
        wide += [(np.c_[s * unit, unit, 0 * even], s * even, np.inf) for s in (1, -1)]
        wide.append((np.c_[0 * unit, -unit, 1 + 0 * even], 0, np.inf))
        is_count = np.arange(2 * slots + 1) < slots
        found = milp(
            1.0 - is_count, integrality=is_count, constraints=[LinearConstraint(*c) for c in wide]
        ).x
        if found is None:
            raise InputError(
                f"no filling of these {len(self):,} mixing sites has the composition asked "
                "for; choose a supercell in which the shares are whole numbers of sites"
            )
        return np.asarray(found[:slots].round().astype(int))

    def fixed(self, line: Floats, concentrations: Mapping[str, Any]) -> Integers:
        """(slots,): the counts that these shares leave, among those with line @ counts = 0."""
        limits = single_shares(self.lattice, concentrations)
        names = components(self.lattice)[0]
        sums = np.equal.outer(range(len(self.choices)), self.sublattices)
        sums = np.vstack([sums, np.eye(len(self.sublattices))[self.is_frozen_slot]])
        stated = (
            np.vstack([np.eye(len(names))[list(map(names.index, limits))], line]) @ self.species
        )
        known = np.linalg.matrix_rank(np.vstack([sums, stated]), 1e-9)
        is_whole = known == np.linalg.matrix_rank(np.vstack([sums, self.species]))
        if not is_whole:
            free = ", ".join(name for name in names if name not in limits)
            raise InputError(
                f"that leaves the composition open; give a --concentration for more of {free}"
            )
        self.filling(counted := self.counted(limits))
        try:
            return self.filling(counted & Region(line, line[:0]))
        except InputError as error:
            raise InputError(
                "no filling of this supercell has those shares and is neutral, or on the line of "
                "the fitted compositions; give fewer species, and the rest will follow"
            ) from error

    def shuffled(self, counts: Integers, rng: np.random.Generator) -> Labels:
        """(sites,): random labels with counts: (slots,)."""
        labels = np.empty(len(self), np.uint8)
        for first in np.unique(self.first_slots):
            own = counts[self.sublattices == self.sublattices[first]]
            labels[self.first_slots == first] = rng.permutation(np.arange(len(own)).repeat(own))
        return self.with_frozen(labels)

    def with_counts(self, labels: Labels, counts: Integers, rng: np.random.Generator) -> Labels:
        """The labels, with as few changed at random as gives these counts: (slots,)."""
        labels = labels.copy()
        slots = self.first_slots + labels
        surplus = self.counts(labels) - counts
        for sublattice in range(len(self.choices)):
            own = np.flatnonzero(self.sublattices == sublattice)
            spare = [rng.permutation(np.flatnonzero(slots == s))[: max(surplus[s], 0)] for s in own]
            wanted = (own - own[0]).repeat((-surplus[own]).clip(min=0))
            labels[np.concatenate(spare)] = wanted
        return labels
