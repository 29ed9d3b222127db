"""A campaign's energies above the hull: its competitors, and the hull that its finds join."""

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


class _Described(NamedTuple):
    """A competitor as it is read. One that no candidate needs has only its `properties`."""

    properties: Mapping[str, Any]
    formula: str = ""
    text: str = ""


@cache
def system_of(formula: str) -> System:
    return elements_in(formula) or frozenset()


def read_competitors(source: Structures, formulas: Iterable[str]) -> list[tuple[str, str, str]]:
    """The id, formula and JSON of those within the chemical system of any of these formulas."""
    systems = {system for system in map(system_of, set(formulas)) if len(system) <= MOST_ELEMENTS}
    parts = {part for system in systems for part in subsystems(system)}

    def described(cell: Cell) -> _Described:
        if frozenset(cell.amounts) not in parts:
            return _Described(cell.properties)
        if not checked(cell).structure().is_ordered:
            raise ValueError("a calculator cannot take a site that is partly occupied")
        return _Described(cell.properties, cell.reduced_formula(), cell.to_json())

    read = list(iter_converted(source, described))
    kept = [(name, held.formula, held.text) for name, held in read if held.text]
    log.info("%d of the %d competitors lie in a candidate's chemical system", len(kept), len(read))
    held = {system_of(formula) for _, formula, _ in kept}
    if bare := [one for one in systems if len(one) > 1 and held.isdisjoint(subsystems(one))]:
        message = "%d of the %d chemical systems, such as %s, have no competitor but their elements"
        log.warning(message, len(bare), len(systems), min("-".join(sorted(one)) for one in bare))
    return kept


def check_competitors_cover(ledger: Ledger, row: int) -> None:
    """Only those that some candidate could need were kept, and later candidates may need others."""
    if (covered := ledger.candidates_with_competitors()) is None:
        raise InputError(
            "e_above_hull needs the known compounds; give a file or database of their structures "
            "with --competitors, or in Python with competitors="
        )
    if row >= covered:
        raise InputError("candidates were added since the competitors were read; give those again")


class Stability:
    """The hull under one calculator, whose number in the campaign is `oracle`.

    `name` is how the campaign spells e_above_hull.
    """

    def __init__(self, ledger: Ledger, calculator: Calculator, oracle: int, name: str) -> None:
        self.name = name
        self._calculator = calculator
        self._oracle = oracle
        self._formulas = loop_tables.formulas(ledger.db)
        loop_tables.add_competitors(ledger.db, self._finds_of_others(ledger))
        self._competitors: dict[System, list[Competitor]] = defaultdict(list)
        for competitor in loop_tables.competitors(ledger.db):
            self._competitors[system_of(competitor.formula)].append(competitor)
        self._failed: set[int] = set()  # competitors; the next command tries them again
        self._compounds: dict[int, Compound] = {}  # by the number of the relaxed crystal
        self._settled: dict[System, object] = {}  # what each hull was last made from

    def missing(self, ledger: Ledger, systems: Iterable[System]) -> list[Competitor]:
        """The competitors in these systems that have yet to be computed."""
        tried = {crystal.competitor for crystal in self._crystals(ledger)} | self._failed
        needed = (one for system in systems for one in within(system, self._competitors))
        return [one for one in dict.fromkeys(needed) if one.number not in tried]

    def systems_of_finds(self, ledger: Ledger) -> list[System]:
        finds = (crystal for crystal in self._crystals(ledger) if crystal.row is not None)
        return list(dict.fromkeys(self._compound(ledger, find).system for find in finds))

    def computed_competitor(self, ledger: Ledger) -> Competitor | None:
        done = {crystal.competitor for crystal in self._crystals(ledger)}
        return next((one for one in loop_tables.competitors(ledger.db) if one.number in done), None)

    def task(self, ledger: Ledger, competitor: Competitor) -> Task:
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
        self._failed.add(competitor.number)

    def measurement(self, ledger: Ledger, name: str, relaxed: Relaxed) -> Measurement:
        """The height of a candidate that has just been relaxed."""
        assert relaxed.structure is not None
        compound = self._as_compound(relaxed.structure, relaxed.energy)
        crystals = within(compound.system, self._by_system(ledger))
        rivals = [self._compound(ledger, crystal) for crystal in crystals]
        (height,) = heights_above_hull([compound], rivals)
        return self._measurement(name, height, compound.system)

    def update(self, ledger: Ledger) -> bool:
        """Correct the heights that a lower hull has changed, and add those that earlier finds lack.

        Returns whether there were any. A height that a person has recorded stays.
        """
        number = ledger.find_property(self.name)
        assert number is not None
        heights = {entry.row: entry for entry in ledger.current() if entry.property == number}
        by_loops = loop_tables.computed(ledger.db)
        before = ledger.count_observations()
        for row, measurement in self._new_heights(ledger):
            held = heights.get(row)
            if held is not None:
                is_same = (held.value, held.note) == (measurement.value, measurement.note)
                if is_same or by_loops.get(held.number) != self._oracle:
                    continue
            ledger.observe(measurement, number, supersedes=held and held.number)
        loop_tables.note_computed(ledger.db, after=before, oracle=self._oracle)
        ledger.settle()
        return ledger.count_observations() > before

    def _finds_of_others(self, ledger: Ledger) -> Iterable[tuple[str, str, str]]:
        """What an earlier oracle relaxed must be relaxed again, and so joins the competitors."""
        ids = {entry.row: entry.id for entry in ledger.history()}
        for crystal in loop_tables.relaxed_crystals(ledger.db):
            if crystal.row in self._formulas and crystal.oracle != self._oracle:
                text = loop_tables.relaxed_json(ledger.db, crystal.number)
                yield ids[crystal.row], self._formulas[crystal.row], text

    def _new_heights(self, ledger: Ledger) -> Iterable[tuple[int, Measurement]]:
        """Of the finds in each system whose hull is complete, and may have changed."""
        by_system = self._by_system(ledger)
        ids = {entry.row: entry.id for entry in ledger.history()}
        incomplete = {system_of(one.formula) for one in self.missing(ledger, by_system)}
        for system, own in by_system.items():
            finds = {crystal.row: crystal for crystal in own if crystal.row is not None}
            crystals = within(system, by_system)
            if not finds or self._settled.get(system) == crystals:
                continue
            if any(part <= system for part in incomplete):
                continue
            self._settled[system] = crystals
            heights = heights_above_hull(
                [self._compound(ledger, find) for find in finds.values()],
                rivals=[self._compound(ledger, crystal) for crystal in crystals],
            )
            for row, height in zip(finds, heights, strict=True):
                yield row, self._measurement(ids[row], height, system)

    def _measurement(self, name: str, height: float, system: System) -> Measurement:
        known = within(system, self._competitors)
        lacking = [one.id for one in known if one.number in self._failed]
        note = f"it may be higher, as the hull lacks {', '.join(lacking)}" if lacking else ""
        if len(system) > 1 and not known:
            note = "it may be higher, as no competitor lies in its chemical system"
        return Measurement(name, round(height, _DIGITS), note=note, property=self.name)

    def _crystals(self, ledger: Ledger) -> list[RelaxedCrystal]:
        """Energies of two calculators must never meet in one hull.

        A find that is filtered out may lack a reference, and no hull needs it then.
        """
        own = [c for c in loop_tables.relaxed_crystals(ledger.db) if c.oracle == self._oracle]
        covered = self._calculator.elements_with_references()
        return [c for c in own if c.row is None or system_of(self._formulas[c.row]) <= covered]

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
