"""A campaign's energies above the hull: its competitors, and the hull that its candidates join."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.loop_tables import Competitor, RelaxedCrystal
from matexplore.crystals.cell import Cell, structure_from_json
from matexplore.crystals.formulas import elements_in
from matexplore.crystals.read import checked, iter_converted
from matexplore.errors import InputError
from matexplore.oracles.hull import Compound, System, heights_above_hull, subsystems, within
from matexplore.oracles.task import Relaxed, Task
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from pymatgen.core import Structure

    from matexplore.crystals.read import Structures
    from matexplore.oracles.calculator import Calculator

log = logging.getLogger(__name__)

MOST_ELEMENTS = 12  # in a candidate; the work on its hull grows faster than 2 to that power

_SYMMETRY_TOLERANCE = 0.01  # Å, for finding a competitor's primitive cell
_DIGITS = 6  # of a height in eV; beyond them two sums of one energy may differ


class _ReadCompetitor(NamedTuple):
    """A competitor as it is read. One that no candidate needs has only its `properties`."""

    properties: Mapping[str, Any]
    formula: str = ""
    text: str = ""


@cache
def system_of(formula: str) -> System:
    """Return a formula's chemical system: the set of its elements."""
    return elements_in(formula) or frozenset()


def read_competitors(source: Structures, formulas: Iterable[str]) -> list[tuple[str, str, str]]:
    """Return the id, formula and JSON of each structure in the chemical system of any formula."""
    systems = {system for system in map(system_of, set(formulas)) if len(system) <= MOST_ELEMENTS}
    parts = {part for system in systems for part in subsystems(system)}

    def described(cell: Cell) -> _ReadCompetitor:
        if frozenset(cell.amounts) not in parts:
            return _ReadCompetitor(cell.properties)
        if not checked(cell).structure().is_ordered:
            raise ValueError("a calculator cannot take a site that is partly occupied")
        return _ReadCompetitor(cell.properties, cell.reduced_formula(), cell.to_json())

    read = list(iter_converted(source, described))
    kept = [(name, crystal.formula, crystal.text) for name, crystal in read if crystal.text]
    log.info("%d of the %d competitors lie in a candidate's chemical system", len(kept), len(read))
    covered = {system_of(formula) for _, formula, _ in kept}
    bare = [s for s in systems if len(s) > 1 and covered.isdisjoint(subsystems(s))]
    if bare:
        example = min("-".join(sorted(system)) for system in bare)
        message = "%d of the %d chemical systems, such as %s, have no competitor but their elements"
        log.warning(message, len(bare), len(systems), example)
    return kept


def check_competitors_cover(ledger: Ledger, row: int) -> None:
    """Refuse a candidate that was added after the competitors were read.

    Only competitors that some candidate could need were kept, and a later one may need others.
    """
    if (covered := ledger.candidates_with_competitors()) is None:
        raise InputError(
            "e_above_hull needs the known compounds; give a file or database of their structures "
            "with --competitors, or in Python with competitors="
        )
    if row >= covered:
        raise InputError("candidates were added since the competitors were read; give those again")


class Stability:
    """The convex hull under one calculator, whose number in the campaign is `oracle`.

    `name` is how the campaign spells e_above_hull.
    """

    def __init__(self, ledger: Ledger, calculator: Calculator, oracle: int, name: str) -> None:
        self.name = name
        self._calculator = calculator
        self._oracle = oracle
        self._formulas = loop_tables.formulas(ledger.db)
        loop_tables.add_competitors(ledger.db, self._relaxed_by_other_oracles(ledger))
        self._competitors: dict[System, list[Competitor]] = defaultdict(list)
        for competitor in loop_tables.competitors(ledger.db):
            self._competitors[system_of(competitor.formula)].append(competitor)
        self._failed: set[int] = set()  # competitors; the next command tries them again
        self._compounds: dict[int, Compound] = {}  # by the number of the relaxed crystal
        self._settled: dict[System, object] = {}  # what each hull was last made from

    def missing(self, ledger: Ledger, systems: Iterable[System]) -> list[Competitor]:
        """Return the competitors in these systems that have yet to be computed."""
        tried = {crystal.competitor for crystal in self._crystals(ledger)} | self._failed
        needed = (
            competitor for system in systems for competitor in within(system, self._competitors)
        )
        return [
            competitor for competitor in dict.fromkeys(needed) if competitor.number not in tried
        ]

    def systems_of_candidates(self, ledger: Ledger) -> list[System]:
        """Return the chemical systems of the candidates that have been relaxed."""
        candidates = (crystal for crystal in self._crystals(ledger) if crystal.row is not None)
        return list(
            dict.fromkeys(self._compound(ledger, candidate).system for candidate in candidates)
        )

    def computed_competitor(self, ledger: Ledger) -> Competitor | None:
        """Return the first competitor that this calculator has relaxed, or None."""
        done = {crystal.competitor for crystal in self._crystals(ledger)}
        for competitor in loop_tables.competitors(ledger.db):
            if competitor.number in done:
                return competitor
        return None

    def task(self, ledger: Ledger, competitor: Competitor) -> Task:
        """Return the task of relaxing a competitor's primitive cell."""
        structure = structure_from_json(loop_tables.competitor_json(ledger.db, competitor.number))
        primitive = structure.get_primitive_structure(tolerance=_SYMMETRY_TOLERANCE)
        return Task(id=competitor.id, property="energy", structure=primitive)

    def add_competitor(self, ledger: Ledger, competitor: Competitor, relaxed: Relaxed) -> None:
        assert relaxed.structure is not None
        loop_tables.add_relaxed(
            ledger.db,
            competitor=competitor.number,
            oracle=self._oracle,
            energy=relaxed.energy,
            text=Cell.of(relaxed.structure).to_json(),
        )

    def pass_over(self, competitor: Competitor) -> None:
        """Leave a competitor that failed out of the hull, for the rest of this loop."""
        self._failed.add(competitor.number)

    def measurement(self, ledger: Ledger, name: str, relaxed: Relaxed) -> Measurement:
        """Return the height above the hull of a candidate that has just been relaxed."""
        assert relaxed.structure is not None
        compound = self._as_compound(relaxed.structure, relaxed.energy)
        crystals = within(compound.system, self._by_system(ledger))
        competing_phases = [self._compound(ledger, crystal) for crystal in crystals]
        (height,) = heights_above_hull([compound], competing_phases)
        return self._measurement(name, height, compound.system)

    def update(self, ledger: Ledger) -> bool:
        """Correct the heights that a lower hull has changed, and add any that candidates lack.

        Returns whether there were any. A height that a person has recorded stays.
        """
        number = ledger.find_property(self.name)
        assert number is not None
        heights = {entry.row: entry for entry in ledger.current() if entry.property == number}
        by_loops = loop_tables.computed(ledger.db)
        before = ledger.count_observations()
        for row, measurement in self._new_heights(ledger):
            old = heights.get(row)
            if old is not None:
                is_same = (old.value, old.note) == (measurement.value, measurement.note)
                if is_same or by_loops.get(old.number) != self._oracle:
                    continue
            ledger.observe(measurement, number, supersedes=None if old is None else old.number)
        loop_tables.note_computed(ledger.db, after=before, oracle=self._oracle)
        ledger.settle()
        return ledger.count_observations() > before

    def _relaxed_by_other_oracles(self, ledger: Ledger) -> Iterable[tuple[str, str, str]]:
        """Yield the candidates that an earlier oracle relaxed, to be redone as competitors."""
        ids = {entry.row: entry.id for entry in ledger.history()}
        for crystal in loop_tables.relaxed_crystals(ledger.db):
            if crystal.row in self._formulas and crystal.oracle != self._oracle:
                text = loop_tables.relaxed_json(ledger.db, crystal.number)
                yield ids[crystal.row], self._formulas[crystal.row], text

    def _new_heights(self, ledger: Ledger) -> Iterable[tuple[int, Measurement]]:
        """Yield each candidate's row and height, in the complete hulls that may have changed."""
        by_system = self._by_system(ledger)
        ids = {entry.row: entry.id for entry in ledger.history()}
        incomplete = {
            system_of(competitor.formula) for competitor in self.missing(ledger, by_system)
        }
        for system, in_system in by_system.items():
            candidates = {crystal.row: crystal for crystal in in_system if crystal.row is not None}
            crystals = within(system, by_system)
            if not candidates or self._settled.get(system) == crystals:
                continue
            if any(part <= system for part in incomplete):
                continue
            self._settled[system] = crystals
            heights = heights_above_hull(
                [self._compound(ledger, candidate) for candidate in candidates.values()],
                [self._compound(ledger, crystal) for crystal in crystals],
            )
            for row, height in zip(candidates, heights, strict=True):
                yield row, self._measurement(ids[row], height, system)

    def _measurement(self, name: str, height: float, system: System) -> Measurement:
        """Return a height as a result, with a note if its hull may lack a phase."""
        known = within(system, self._competitors)
        lacking = [competitor.id for competitor in known if competitor.number in self._failed]
        note = f"it may be higher, as the hull lacks {', '.join(lacking)}" if lacking else ""
        if len(system) > 1 and not known:
            note = "it may be higher, as no competitor lies in its chemical system"
        return Measurement(name, round(height, _DIGITS), note=note, property=self.name)

    def _crystals(self, ledger: Ledger) -> list[RelaxedCrystal]:
        """Return the crystals that this calculator relaxed: two must never meet in one hull.

        A candidate that is filtered out may lack an elemental reference, and no hull needs it then.
        """
        relaxed = [c for c in loop_tables.relaxed_crystals(ledger.db) if c.oracle == self._oracle]
        covered = self._calculator.elements_with_references()
        return [c for c in relaxed if c.row is None or system_of(self._formulas[c.row]) <= covered]

    def _by_system(self, ledger: Ledger) -> dict[System, list[RelaxedCrystal]]:
        by_system = defaultdict(list)
        for crystal in self._crystals(ledger):
            by_system[self._compound(ledger, crystal).system].append(crystal)
        return dict(by_system)

    def _compound(self, ledger: Ledger, crystal: RelaxedCrystal) -> Compound:
        if crystal.number not in self._compounds:
            assert crystal.energy is not None
            structure = structure_from_json(loop_tables.relaxed_json(ledger.db, crystal.number))
            self._compounds[crystal.number] = self._as_compound(structure, crystal.energy)
        return self._compounds[crystal.number]

    def _as_compound(self, structure: Structure, energy: float) -> Compound:
        formation_energy = self._calculator.formation_energy(structure, energy)
        return Compound(Cell.of(structure).amounts, formation_energy)
