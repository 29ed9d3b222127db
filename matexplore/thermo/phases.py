"""The phases that a binary diagram can have: its ground states, each in a cell that fits it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import lcm
from typing import Self

import numpy as np
from scipy.linalg import null_space

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice.compositions import components, end_members, shares
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.region import Region, intrinsic
from matexplore.expansion.lattice.supercells import Supercell, near_cube
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.chains import System
from matexplore.thermo.moves import Moves, moves_keeping
from matexplore.thermo.order import Order
from matexplore.thermo.sites import Labels, Sites

DISORDERED = "disordered"
_SITES, _MANY_SITES, _FEW_TERMS = 2000, 7000, 60
_ENOUGH_ORDERINGS, _MOST_CELLS = 1500, 24


@dataclass(frozen=True, eq=False)
class Phase:
    """`pattern` is a ground state, which has the composition `x`."""

    name: str
    system: System
    pattern: Labels
    x: float

    @cached_property
    def order(self) -> Order:
        return Order(self.system.sites)


@dataclass(frozen=True, eq=False)
class Binary:
    """A model along its one line of compositions.

    x is the share of the species number `axis` on the sites that can hold it, which are the part
    `room` of all mixing sites. Energies are for one of those. `phases` rise in x and have the
    `energies`; `fluid` is the disordered one, and `small` that in a smaller cell.
    direction: (species,) is each one's change with x.
    """

    phases: list[Phase]
    energies: Floats
    fluid: Phase
    small: Phase
    axis: int
    room: float
    direction: Floats
    origin: Floats
    moves: Moves
    walls: Region | None
    dimensions: int

    @classmethod
    def of(
        cls, model: ClusterExpansion, scale: float, size: int | None, max_cells: int | None
    ) -> Self:
        """In cells of about `size` sites. `scale` turns the model's values into a site's."""
        lattice, region = model.space.lattice, model.region()
        table = components(lattice)[1]
        unit = Sites(lattice, Supercell(1, 0, 1, 0, 0, 1))
        if model.examples:
            _line(model.examples.shares)  # before the search
        orderings = _candidates(model, max_cells)
        direction = _line(held := shares(orderings))
        axis = int(np.flatnonzero(abs(direction) > 1e-9)[-1])
        room, eci = float((table == axis).any(1).mean()), model.result.eci.numpy() * scale
        x = (held[:, axis] / room).round(10)
        energies = model.space.correlations(orderings, device="cpu").numpy() @ eci / room
        rows, axes = _corners(x, energies), _coupled_axes(model)
        is_ordered = [_is_ordered(orderings[row]) for row in rows]
        # Ordering is often weakly first order, which only a large cell shows.
        terms = model.space.to_frame().query("order > 1")["multiplicity"].sum() / lattice.active
        is_large = any(is_ordered) and axes.all() and terms < _FEW_TERMS and not model.space.ewald
        usual = size or _SITES
        wanted = size or (_MANY_SITES if is_large else _SITES)
        systems: dict[Supercell, System] = {}

        def phase(name: str, row: int, base: Supercell, size: float = wanted) -> Phase:
            sites = Sites(lattice, cell := near_cube(lattice, base, size / lattice.active, axes))
            if cell not in systems:
                systems[cell] = System.of(model.space, eci, sites)
            return Phase(name, systems[cell], sites.tiled(orderings[row]), float(x[row]))

        # The disordered phase gets a cell in which most of the ground states could form.
        period = lcm(_period(orderings[rows[0]]), _period(orderings[rows[-1]]))
        for more in [*sorted(_period(orderings[row]) for row in rows), 2]:
            if lcm(period, more) ** axes.sum() * lattice.active <= wanted / 2:
                period = lcm(period, more)
        common, phases = Supercell.of(np.diag(np.where(axes, period, 1)).tolist()), []
        for row, has_order in zip(rows, is_ordered, strict=True):
            own = orderings[row]
            if not has_order:
                phases.append(phase(DISORDERED, row, common))
            else:
                is_taken = any(other.name == own.formula() for other in phases)
                name = own.formula() + f" ({x[row]:.3g})" * is_taken
                phases.append(phase(name, row, own.supercell))
        is_whole = x[rows[0]] == 0 and x[rows[-1]] == 1
        direction = direction / direction[axis]
        return cls(
            phases,
            energies[rows],
            phase(DISORDERED, rows[0], common),
            phase(DISORDERED, rows[0], orderings[rows[0]].supercell, usual / (10 - 2 * axes.sum())),
            axis,
            room,
            direction,
            held[0] / room - direction * x[0],
            moves_keeping(unit, null_space(held[[rows[0], rows[-1]]], 1e-9).T),
            None if is_whole or not len(region.below) else region,
            int(axes.sum()),
        )

    @cached_property
    def steps(self) -> Floats:
        """(phases - 1,): the chemical potentials at which one ground state follows another."""
        return np.diff(self.energies) / np.diff([phase.x for phase in self.phases])

    @property
    def sweeps(self) -> int:
        """The default: more where a trial is cheap."""
        tables = self.fluid.system.tables
        cost = 40 + tables.partners.shape[1] + tables.worth.shape[1] * tables.near.shape[1] / 32
        return int(
            np.clip(40_000 / cost * min(1.1 * _SITES / len(self.fluid.pattern), 1), 150, 500)
        )

    def coldest(self, mu: float) -> float:
        """The grand potential at 0 K, which none at another temperature exceeds."""
        return float((self.energies - mu * np.array([p.x for p in self.phases])).min())


def _line(held: Floats) -> Floats:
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


def _is_ordered(ordering: Ordering) -> bool:
    order = Order(Sites(ordering.lattice, ordering.supercell))
    return bool(abs(order.deviations(ordering.labels[None])).max() > 1e-9)


def _period(ordering: Ordering) -> int:
    """The fewest steps that repeat it along each primitive vector."""
    cell = ordering.supercell
    return next(
        n for n in range(1, cell.size + 1) if not cell.number(n * np.eye(3, dtype=int)).any()
    )


def _coupled_axes(model: ClusterExpansion) -> np.ndarray:
    """(3,): whether any interaction reaches along each primitive vector."""
    space, eci, axes = model.space, abs(model.result.eci.numpy()), np.zeros(3, bool)
    for order, block in enumerate(space.blocks[2:], start=2):
        if (used := eci[space.orders == order] > 1e-5 * eci[space.orders > 1].max(initial=0)).any():
            axes |= np.ptp(orbits.members(space.lattice, block[used])[0][..., :3], axis=1).any(0)
    if space.ewald or not axes.any():
        return np.ones(3, bool) if space.lattice.vacuum is None else space.lattice.vacuum == 0
    return axes
