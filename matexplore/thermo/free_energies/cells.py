"""The cells in which phases are simulated, and the phase that a chain in one is found to have."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import Supercell, near_cube, turned
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.free_energies.ground_states import coupled_axes
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.symmetry import LEAST_VARIANCE, Occupations, folded
from matexplore.thermo.sampling.order import CRITICAL_EXPONENTS, Order

# By dimension: about half of what the Ising model's order has at its critical point, so that a
# phase with several domains or a third species reaches it there too.
_CRITICAL_AMPLITUDES = {2: 0.7, 3: 0.8}
_PERIODS = (1, 2, 3, 4, 6)  # of the phases that are recognised without being ground states
_FEWEST_REPEATS = 3  # of such a period along each edge of the cell
_NEARLY = 0.25  # of the critical order: correlations that reach across much of the cell
_GLASSY = 0.5  # of the variance that is left: if more stands still, the cell holds faults


@dataclass(frozen=True, eq=False)
class Phase:
    """A chain's order. It `is_critical` if another has nearly spread through its cell."""

    occupations: Occupations
    is_critical: bool


@dataclass(frozen=True, eq=False)
class Cell:
    """A supercell to simulate. `units` are the unit cells that a phase may have, smallest first."""

    system: System
    units: list[Supercell]
    dimensions: int

    def phases(self, halves: Floats) -> list[Phase | None]:
        """Each chain's phase, from its mean occupations in two halves of a run.

        halves: (chains, 2, sites, labels). None stands for a chain that is no single crystal of a
        known unit cell. It holds domains, two phases, or a superlattice of some other period.
        """
        sites = self.system.sites
        powers, variances = self._lasting_powers(halves)
        # A chain's unit is the smallest that explains nearly as much as any does.
        explained = powers @ self._fits.T
        unexplained = variances - explained.max(1)
        enough = explained.max(1) - self._threshold * unexplained / 2
        unit_numbers = (explained >= enough[:, None]).argmax(1)

        foreign_powers = np.where(self._fits[unit_numbers], 0, powers)
        # A real wave has both k and -k.
        has_foreign_wave = 2 * foreign_powers.max(1) > self._threshold * unexplained
        is_glassy = foreign_powers.sum(1) > _GLASSY * unexplained
        phases: list[Phase | None] = [None] * len(halves)
        for chain in np.flatnonzero(~has_foreign_wave & ~is_glassy):
            unit = Sites(sites.lattice, self.units[unit_numbers[chain]], sites.frozen)
            unit_halves = folded(halves[chain], cell=sites.cell, unit=unit.cell)
            occupations = Occupations.measured(unit, unit_halves, self._threshold)
            other_order = powers[chain, ~self._repeats_with(occupations.unit)].max(initial=0)
            is_critical = 2 * other_order > _NEARLY * self._threshold * unexplained[chain]
            phases[chain] = Phase(occupations, is_critical=bool(is_critical))
        return phases

    def _lasting_powers(self, halves: Floats) -> tuple[Floats, Floats]:
        """The power that each wave keeps through both halves, and the occupations' whole variance.

        They are (chains, waves) and (chains,). Noise drops out of the product of the two halves.
        """
        cells = self.system.sites.cell.size
        by_cell = halves[..., 1:].reshape(len(halves), 2, cells, -1)
        means = by_cell.mean((1, 2), keepdims=True)
        deviations = by_cell - means
        first = self._order.amplitudes(deviations[:, 0])
        second = self._order.amplitudes(deviations[:, 1])
        powers = (first * second.conj()).real.sum(-1)
        variances = cells * (means * (1 - means) + LEAST_VARIANCE).sum((1, 2, 3))
        return powers, variances

    @cached_property
    def _threshold(self) -> float:
        """The part of the variance that order has at a critical point, in a cell of this size."""
        dimensions = max(self.dimensions, 2)
        mobile = int((~self.system.sites.is_frozen).sum())
        exponent = CRITICAL_EXPONENTS[dimensions] - 1
        return float(_CRITICAL_AMPLITUDES[dimensions] * mobile**exponent)

    @cached_property
    def _order(self) -> Order:
        return Order(self.system.sites)

    @cached_property
    def _fits(self) -> np.ndarray:
        """(units, waves): whether the wave repeats with that unit cell."""
        return np.array([self._repeats_with(unit) for unit in self.units])

    def _repeats_with(self, unit: Supercell) -> np.ndarray:
        """(waves,): whether each is a reciprocal lattice vector of this unit cell."""
        steps = self._order.waves @ unit.matrix.T
        return np.asarray(abs(steps - steps.round()).max(1) < 1e-6)


class Cells:
    """Phases share a cell where they can, so that their chains run in one batch.

    `units` are the ground states' unit cells, and the shared cell's period is chosen so that a cell
    of `fewest_sites` repeats it.
    """

    def __init__(
        self,
        model: ClusterExpansion,
        eci: Floats,
        section: Section,
        units: list[Supercell],
        fewest_sites: int,
    ) -> None:
        self._space = model.space
        self._eci = eci
        self._section = section
        self._axes = coupled_axes(model)
        self.dimensions = int(self._axes.sum())
        self._made: dict[tuple[Supercell, int], Cell] = {}
        lattice = section.lattice
        self._units = set(units)
        if not section.unit.frozen:
            self._units = {variant for unit in self._units for variant in turned(lattice, unit)}
        period = 1
        for unit_period in sorted({2, *map(self._period, units)}):
            wider = self._grained(self._repeated(math.lcm(period, unit_period)))
            if wider.size * lattice.active <= fewest_sites / 2:
                period = math.lcm(period, unit_period)
        self._shared = self._grained(self._repeated(period))

    def holding(self, unit: Supercell, sites: int) -> Cell:
        """A nearly cubic cell of about so many sites, which repeats this unit."""
        base = self._shared if _repeats(self._shared, unit) else self._grained(unit)
        if (base, sites) not in self._made:
            self._made[base, sites] = self._cell(base, sites)
        return self._made[base, sites]

    def _cell(self, base: Supercell, size: int) -> Cell:
        lattice = self._section.lattice
        cell = near_cube(lattice, base, size / lattice.active, self._axes)
        largest_unit = max(
            cell.size / _FEWEST_REPEATS**self.dimensions, self._section.unit.cell.size
        )
        periodic = {unit for unit in map(self._repeated, _PERIODS) if unit.size <= largest_unit}
        units = [unit for unit in self._units | periodic if _repeats(cell, unit)]
        sites = Sites(lattice, cell, self._section.unit.frozen)
        return Cell(
            system=System.of(self._space, self._eci, sites),
            units=sorted(units, key=lambda unit: (unit.size, unit)),
            dimensions=self.dimensions,
        )

    def _repeated(self, period: int) -> Supercell:
        """The section's unit, so many times along each coupled axis."""
        repeats = np.where(self._axes, period, 1)
        return Supercell.of((repeats[:, None] * self._section.unit.cell.matrix).tolist())

    def _period(self, unit: Supercell) -> int:
        """The fewest repeats along each coupled axis that hold this unit; 1 if none do."""
        for period in range(1, unit.size + 1):
            if _repeats(self._repeated(period), unit):
                return period
        return 1

    def _grained(self, unit: Supercell) -> Supercell:
        """A compact multiple that can hold the section's fixed shares exactly."""
        matrix = unit.matrix
        missing = self._section.grain // math.gcd(self._section.grain, unit.size)
        while missing > 1:
            factor = next(n for n in range(2, missing + 1) if missing % n == 0)
            lengths = np.linalg.norm(matrix @ self._section.lattice.cell, axis=1)
            shortest_axis = np.where(self._axes, lengths, np.inf).argmin()
            matrix[shortest_axis] *= factor
            missing //= factor
        return Supercell.of(matrix.tolist())


def _repeats(cell: Supercell, unit: Supercell) -> bool:
    """Whether `cell` is a supercell of `unit`."""
    return not unit.number(cell.matrix).any()
