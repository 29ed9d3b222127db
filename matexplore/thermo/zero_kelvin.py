"""The ground states of a binary: small ones by enumeration, and larger ones by annealing."""

import math
from dataclasses import dataclass
from itertools import compress, islice, product
from typing import Self

import numpy as np
from scipy.linalg import null_space

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.canonical import canonical
from matexplore.expansion.lattice.compositions import components, end_members, shares
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.region import Region, intrinsic
from matexplore.expansion.lattice.supercells import Supercell, turned
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.next_structures import MAX_CANDIDATES
from matexplore.thermo.annealing import anneal
from matexplore.thermo.chains import Chains, System
from matexplore.thermo.lower_hull import lower_hull
from matexplore.thermo.moves import Moves, moves_keeping
from matexplore.thermo.sites import Sites

SHALLOW = 0.01  # in kT a site, at the lowest temperature: too small a gain to matter

_ENOUGH_ORDERINGS = 1500  # their energies take under a second
_LISTED_SITES = 16  # larger ground states are left to annealing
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
    small = small_orderings(model, model.region(), max_cells)
    line = Line.through(small, model.region())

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


def small_orderings(
    model: ClusterExpansion, region: Region, max_cells: int | None = None
) -> list[Ordering]:
    """Those in the region that may be ground states: small ones, and the fitted. Smallest first."""
    lattice = model.space.lattice
    listed = _up_to(model, max_cells) if max_cells else _enough(model)
    fitted = model.examples.distinct.orderings if model.examples else []
    found = sorted([*end_members(lattice), *listed, *fitted], key=lambda one: one.supercell.size)
    return list(compress(found, region.holds(shares(found))))


def _up_to(model: ClusterExpansion, max_cells: int) -> list[Ordering]:
    stream = enumerate_orderings(
        model.space.lattice, max_cells, neutral=model.is_neutral, device="cpu"
    )
    found = list(islice(stream, MAX_CANDIDATES + 1))
    if len(found) > MAX_CANDIDATES:
        raise InputError(f"there are over {MAX_CANDIDATES:,} orderings; lower --max-cells")
    return found


def _enough(model: ClusterExpansion) -> list[Ordering]:
    """Sizes are added until there are enough orderings, or too many to list."""
    lattice = model.space.lattice
    found: list[Ordering] = []
    for size in range(1, max(math.ceil(_LISTED_SITES / lattice.active), 1) + 1):
        try:
            stream = enumerate_orderings(
                lattice, size, min_cells=size, neutral=model.is_neutral, device="cpu"
            )
        except InputError:
            break
        found += islice(stream, MAX_CANDIDATES)
        if len(found) > _ENOUGH_ORDERINGS:
            break
    return found


def _corners(x: Floats, energies: Floats) -> list[int]:
    """The hull's vertices, rising in x. Of equal orderings, the first is taken."""
    rest = energies - np.polyval(np.polyfit(x, energies, 1), x)
    rounding = 1e-6 * np.ptp(rest) + 1e-12 * abs(energies).max()
    return lower_hull(x, rest, depth=rounding)


def coupled_axes(model: ClusterExpansion) -> np.ndarray:
    """(3,): whether any interaction reaches along each primitive vector."""
    space, eci, axes = model.space, abs(model.result.eci.numpy()), np.zeros(3, bool)
    for order, block in enumerate(space.blocks[2:], start=2):
        if (used := eci[space.orders == order] > 1e-5 * eci[space.orders > 1].max(initial=0)).any():
            axes |= np.ptp(orbits.members(space.lattice, block[used])[0][..., :3], axis=1).any(0)
    if space.ewald or not axes.any():
        return np.ones(3, bool) if space.lattice.vacuum is None else space.lattice.vacuum == 0
    return axes
