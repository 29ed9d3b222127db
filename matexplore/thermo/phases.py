"""The phases that a binary diagram can have: its ground states, each in a cell that fits it."""

from dataclasses import dataclass
from functools import cached_property
from math import lcm
from typing import Self

import numpy as np

from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import Supercell, near_cube
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.chains import System
from matexplore.thermo.order import Order
from matexplore.thermo.sites import Labels, Sites
from matexplore.thermo.zero_kelvin import Hull, Line, coupled_axes

DISORDERED = "disordered"
_SITES, _MANY_SITES, _FEW_TERMS = 2000, 7000, 60


@dataclass(frozen=True, eq=False)
class Phase:
    """`pattern` is a ground state, which has the composition `x` and repeats with `unit`."""

    name: str
    system: System
    pattern: Labels
    x: float
    unit: Supercell

    def order_in(self, snapshots: Labels) -> tuple[float, float]:
        """How much of its own order snapshots: (any, sites) have, and how much of any other.

        Its own is that of the translation which they break least, of those that the ground state
        breaks. So it does not matter whether they drift, or lose a part of the pattern that needs
        no larger cell. Other order is the strongest wave that does not fit its unit cell, which a
        stacking fault hardly raises. For the disordered phase, it is all that persists.
        """
        waves = self._order.deviations(np.vstack([snapshots, self.pattern]))
        waves, half = waves.reshape(*waves.shape[:2], -1), len(snapshots) // 2
        waves /= np.linalg.norm(waves, axis=(1, 2), keepdims=True).clip(min=1e-9)
        if self.name == DISORDERED:
            overlaps = (waves[:half] * waves[half : 2 * half]).sum((1, 2))
            return 1.0, float(np.sqrt(abs(overlaps).mean()))
        cells, places = self.unit.cells, self.unit.number(self.system.sites.cell.cells)
        waves = waves[half:]
        folded = waves[:, places.argsort()].reshape(len(waves), len(cells), -1, waves.shape[2])
        folded = folded.mean(2)
        changes = folded[:, None] - folded[:, self.unit.number(cells[:, None] + cells)]
        changes[:, 0] = folded  # which also shows order within one primitive cell
        powers = np.square(changes).sum((2, 3))
        shares = powers[:-1] / powers[-1] - len(cells) / len(places)  # less that by chance
        # A real wave has the vectors k and -k.
        other = 2 * self._order.powers((waves - folded[:, places])[:-1]).mean(0).max()
        return float(np.sqrt(shares.clip(min=0)).mean(0).min()), float(np.sqrt(other))

    @cached_property
    def has_cubic_term(self) -> bool:
        return self.name != DISORDERED and self._order.has_cubic_term(self.pattern)

    @cached_property
    def _order(self) -> Order:
        return Order(self.system.sites)


@dataclass(frozen=True, eq=False)
class Binary:
    """A model along its `line`, with one of `phases` for each ground state of the `hull`.

    `fluid` is the disordered phase, and `small` that in a smaller cell.
    """

    line: Line
    hull: Hull
    phases: list[Phase]
    fluid: Phase
    small: Phase
    dimensions: int

    @classmethod
    def of(
        cls, model: ClusterExpansion, eci: Floats, line: Line, hull: Hull, size: int | None
    ) -> Self:
        """In cells of about `size` sites. `eci` gives the energy of one mixing site."""
        lattice, orderings, axes = model.space.lattice, hull.orderings, coupled_axes(model)
        is_ordered = list(map(_is_ordered, orderings))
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
            pattern, unit = sites.tiled(orderings[row]), orderings[row].supercell
            return Phase(name, systems[cell], pattern, float(hull.x[row]), unit)

        # The disordered phase gets a cell in which most of the ground states could form.
        period = lcm(_period(orderings[0]), _period(orderings[-1]))
        for more in [*sorted(map(_period, orderings)), 2]:
            if lcm(period, more) ** axes.sum() * lattice.active <= wanted / 2:
                period = lcm(period, more)
        common, phases = Supercell.of(np.diag(np.where(axes, period, 1)).tolist()), []
        for row, own in enumerate(orderings):
            if not is_ordered[row]:
                phases.append(phase(DISORDERED, row, common))
            else:
                is_taken = any(other.name == own.formula() for other in phases)
                name = own.formula() + f" ({hull.x[row]:.3g})" * is_taken
                phases.append(phase(name, row, own.supercell))
        small = phase(DISORDERED, 0, orderings[0].supercell, usual / (10 - 2 * axes.sum()))
        return cls(line, hull, phases, phase(DISORDERED, 0, common), small, int(axes.sum()))

    @property
    def sweeps(self) -> int:
        """The default: more where a trial is cheap."""
        tables = self.fluid.system.tables
        cost = 40 + tables.reach.max() + tables.worth.shape[1] * tables.near.shape[1] / 32
        return int(
            np.clip(40_000 / cost * min(1.1 * _SITES / len(self.fluid.pattern), 1), 150, 500)
        )


def _is_ordered(ordering: Ordering) -> bool:
    order = Order(Sites(ordering.lattice, ordering.supercell))
    return bool(abs(order.deviations(ordering.labels[None])).max() > 1e-9)


def _period(ordering: Ordering) -> int:
    """The fewest steps that repeat it along each primitive vector."""
    cell = ordering.supercell
    return next(
        n for n in range(1, cell.size + 1) if not cell.number(n * np.eye(3, dtype=int)).any()
    )
