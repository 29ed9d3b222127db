"""The ground states of a binary: small ones by enumeration, and larger ones by annealing."""

from dataclasses import dataclass
from itertools import chain, product
from typing import Self

import numpy as np
from scipy.linalg import null_space

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice.canonical import canonical
from matexplore.expansion.lattice.compositions import components, end_members, shares
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.region import Region, intrinsic
from matexplore.expansion.lattice.supercells import Supercell, turned
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.annealing import anneal
from matexplore.thermo.chains import Chains, System
from matexplore.thermo.moves import Moves, moves_keeping
from matexplore.thermo.sites import Sites

_ENOUGH_ORDERINGS, _MOST_CELLS = 1500, 24
_ANNEALED_SITES, _REPEATS = 128, range(2, 7)
_TRIES, _SWEEPS = 3, 150  # of annealing, in each cell and at each chemical potential


@dataclass(frozen=True, eq=False)
class Line:
    """A model's one line of compositions.

    x is the share of the species number `axis` on the sites that can hold it, which are the part
    `room` of all mixing sites. The shares of all species on so many sites are origin + x direction:
    (species,). `moves` keep to the line, and `walls` to its fitted part, if that is not the whole.
    """

    axis: int
    room: float
    origin: Floats
    direction: Floats
    moves: Moves
    walls: Region | None

    @classmethod
    def through(cls, orderings: list[Ordering], region: Region) -> Self:
        lattice, direction = orderings[0].lattice, _direction(held := shares(orderings))
        axis = int(np.flatnonzero(abs(direction) > 1e-9)[-1])
        room = float((components(lattice)[1] == axis).any(1).mean())
        ends, direction = held[held[:, axis].argsort()[[0, -1]]], direction / direction[axis]
        unit = Sites(lattice, Supercell(1, 0, 1, 0, 0, 1))
        is_whole = np.allclose(ends[:, axis], [0, room])
        return cls(
            axis,
            room,
            (held[0] - direction * held[0, axis]) / room,
            direction,
            moves_keeping(unit, null_space(ends, 1e-9).T),
            None if is_whole or not len(region.below) else region,
        )

    def potentials(self, mus: Floats | float) -> Floats:
        """(..., species): each of mus for the species of x, and 0 for the others."""
        return np.multiply.outer(mus, np.arange(len(self.origin)) == self.axis)


@dataclass(frozen=True, eq=False)
class Hull:
    """Ground states that rise in x. The energies are for one site that can hold its species."""

    orderings: list[Ordering]
    x: Floats
    energies: Floats

    @property
    def steps(self) -> Floats:
        """(ground states - 1,): the chemical potentials at which one follows another."""
        return np.diff(self.energies) / np.diff(self.x)

    def coldest(self, mu: float) -> float:
        """The grand potential at 0 K, which none at another temperature exceeds."""
        return float((self.energies - mu * self.x).min())


def find_ground_states(
    model: ClusterExpansion, eci: Floats, max_cells: int | None, depth: float
) -> tuple[Line, Hull]:
    """`eci` gives a mixing site's energy. An annealed ordering counts if it is lower by `depth`."""
    if model.examples:
        _direction(model.examples.shares)  # before the search
    line = Line.through(small := _candidates(model, max_cells), model.region())

    def placed(orderings: list[Ordering]) -> tuple[Floats, Floats]:
        energies = model.space.correlations(orderings, device="cpu").numpy() @ eci
        return (shares(orderings)[:, line.axis] / line.room).round(10), energies / line.room

    def hull_of(orderings: list[Ordering]) -> Hull:
        x, energies = placed(orderings)
        rows = _corners(x, energies)
        return Hull([canonical(orderings[row]) for row in rows], x[rows], energies[rows])

    hull, rng = hull_of(small), np.random.default_rng(0)
    for cell in _larger_cells(model.space.lattice, coupled_axes(model)):
        sites, mus = Sites(model.space.lattice, cell), hull.steps.repeat(_TRIES)
        try:
            counts = sites.filling(model.region())
        except InputError:  # no neutral filling, say
            continue
        starts = np.array([sites.shuffled(counts, rng) for _ in mus])
        system, seeds = System.of(model.space, eci, sites), rng.integers(1 << 63, size=len(mus))
        chains = Chains(system, line.moves, starts, seeds, region=line.walls)
        found = list(map(sites.ordering, anneal(chains, _SWEEPS, line.potentials(mus))[0]))
        x, energies = placed(found)
        is_lower = energies < np.interp(x, hull.x, hull.energies, -np.inf, -np.inf) - depth
        if is_lower.any():
            hull = hull_of(hull.orderings + [found[n] for n in is_lower.nonzero()[0]])
    return line, hull


def _larger_cells(lattice: ParentLattice, axes: np.ndarray) -> list[Supercell]:
    """Smallest first. n repeats along each axis hold every ordering of that period."""
    shapes = (np.where(axes, n, 1) for n in product(_REPEATS, repeat=3) if len(set(n)) < 3)
    cells = {Supercell.of(np.diag(repeats).tolist()) for repeats in shapes}
    cells = {min(turned(lattice, cell)) for cell in cells} if axes.all() else cells
    fitting = (cell for cell in cells if cell.size * lattice.active <= _ANNEALED_SITES)
    return sorted(fitting, key=lambda cell: (cell.size, cell))


def _direction(held: Floats) -> Floats:
    if len(axes := intrinsic(held)[1]) != 1:
        raise InputError(
            "a phase diagram needs a binary or pseudo-binary model, and this one's "
            f"compositions vary in {len(axes)} directions; use `ce mc`"
        )
    return np.asarray(axes[0])


def _candidates(model: ClusterExpansion, max_cells: int | None) -> list[Ordering]:
    """Smallest first. Without `max_cells`, sizes are added until there are enough."""
    found, count, region = end_members(model.space.lattice), 0, model.region()
    for size in range(1, (max_cells or _MOST_CELLS) + 1):
        try:
            new = list(
                enumerate_orderings(
                    model.space.lattice,
                    size,
                    min_cells=size,
                    neutral=model.is_neutral,
                    device="cpu",
                )
            )
        except InputError:  # too many
            if max_cells or not model.examples:
                raise
            break
        found, count = found + new, count + len(new)
        if not max_cells and (count > _ENOUGH_ORDERINGS or size * model.space.lattice.active >= 16):
            break
    found = sorted(
        chain(found, model.examples.distinct.orderings if model.examples else []),
        key=lambda o: o.supercell.size,
    )
    return [o for o, is_inside in zip(found, region.holds(shares(found)), strict=True) if is_inside]


def _corners(x: Floats, energies: Floats) -> list[int]:
    """The hull's vertices, rising in x. Of equal orderings, the first is taken."""
    rest = energies - np.polyval(np.polyfit(x, energies, 1), x)
    small = 1e-6 * np.ptp(rest) + 1e-12 * abs(energies).max()
    (low,) = (above_hull(np.c_[x, 1 - x], rest[:, None])[:, 0] <= small).nonzero()
    rows: list[int] = []
    for row in low[np.unique(x[low], return_index=True)[1]].tolist():
        while (
            len(rows) > 1
            and rest[rows[-1]]
            > np.interp(x[rows[-1]], x[[rows[-2], row]], rest[[rows[-2], row]]) - small
        ):
            rows.pop()
        rows.append(row)
    return rows


def coupled_axes(model: ClusterExpansion) -> np.ndarray:
    """(3,): whether any interaction reaches along each primitive vector."""
    space, eci, axes = model.space, abs(model.result.eci.numpy()), np.zeros(3, bool)
    for order, block in enumerate(space.blocks[2:], start=2):
        if (used := eci[space.orders == order] > 1e-5 * eci[space.orders > 1].max(initial=0)).any():
            axes |= np.ptp(orbits.members(space.lattice, block[used])[0][..., :3], axis=1).any(0)
    if space.ewald or not axes.any():
        return np.ones(3, bool) if space.lattice.vacuum is None else space.lattice.vacuum == 0
    return axes
