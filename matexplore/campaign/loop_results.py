"""From an oracle's answer to a campaign's observations and relaxed crystals."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from matexplore.campaign import record
from matexplore.campaign.loop_setup import Setup
from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import MatexploreError, PartialAnswerError, cause_of
from matexplore.oracles.answers import measurements
from matexplore.oracles.task import BuiltInOracle, Relaxed
from matexplore.schema.columns import INPUT_ROLES
from matexplore.tables.cells import FAILED
from matexplore.tables.names import find, listed
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from pymatgen.core import Structure

log = logging.getLogger(__name__)


class Question(Protocol):
    """A `Candidate` or a `Task`."""

    @property
    def id(self) -> str: ...

    @property
    def wanted(self) -> tuple[str, ...]: ...

    @property
    def property(self) -> str: ...


class Results(NamedTuple):
    """A run's results, the one that was asked for first, and any relaxed crystal and energy."""

    rows: list[Measurement]
    structure: Structure | None = None
    energy: float | None = None


def ask(oracle: Callable[[Any], Any], task: Question) -> Results:
    """Ask the oracle, and read its answer. One that cannot be read raises, like a crash."""
    if not isinstance(oracle, BuiltInOracle):
        return Results(measurements(task.id, task.property, oracle(task)))
    answer = oracle.compute(task)
    rows = measurements(task.id, task.property, answer.values)
    return Results(rows, answer.structure, answer.energy)


def results_of_crash(candidate: Question, error: Exception) -> Results:
    """Return a crash as a failed run, after any values that the oracle gave before it."""
    failure = Measurement.of(candidate.id, FAILED, note=cause_of(error))
    if isinstance(error, PartialAnswerError):
        with suppress(MatexploreError):
            given = measurements(candidate.id, candidate.property, error.values)
            return Results([*given, replace(failure, property=error.lacking)])
    return Results([failure])


class Recorder:
    """Stores one loop's results, and keeps the heights above the hull up to date."""

    def __init__(self, stored_pool: StoredPool, setup: Setup) -> None:
        self._stored_pool = stored_pool
        self._oracle = setup.number
        self._stability = setup.stability
        self._warned_of: set[str] = set()

    def record(
        self, ledger: Ledger, candidate: Question, results: Results
    ) -> tuple[list[Measurement], range]:
        """Store a run's results and crystal. Return the results and their numbers."""
        rows = self._named_rows(ledger, candidate, results)
        before = ledger.count_observations()
        record.results(ledger, self._stored_pool, rows)
        observations = range(before + 1, ledger.count_observations() + 1)
        loop_tables.note_computed(ledger.db, after=before, oracle=self._oracle)
        if results.structure is not None:
            from matexplore.crystals.cell import Cell

            loop_tables.add_relaxed(
                ledger.db,
                row=ledger.row_of(candidate.id),
                observations=observations,
                oracle=self._oracle,
                energy=results.energy,
                text=Cell.of(results.structure).to_json(),
            )
            self.update_hull(ledger)
        return rows, observations

    def update_hull(self, ledger: Ledger) -> None:
        if self._stability is not None and self._stability.update(ledger):
            self._stored_pool.reconsider(ledger, [self._stability.name])

    def warn_of_gaps(self, candidate: Question, rows: list[Measurement], may_lack: bool) -> None:
        """Warn of a failure, and once of each wanted property that an answer lacks."""
        failure = next((row for row in rows if row.status == FAILED), None)
        if failure is not None:
            part = f" for {failure.property}" if failure.property and len(rows) > 1 else ""
            reason = failure.note.removeprefix(f"{FAILED}, as ") or "the oracle says so"
            log.warning("%r failed%s: %s", candidate.id, part, reason)
        given = [row.property or candidate.property for row in rows]
        lacking = {name for name in candidate.wanted if not find(given, name)} - self._warned_of
        if lacking and failure is None and rows[0].value is not None and not may_lack:
            message = "the oracle gave nothing for %s; let it return a dictionary with each of %s"
            log.warning(message, listed(sorted(lacking)), listed(candidate.wanted))
            self._warned_of |= lacking

    def _named_rows(
        self, ledger: Ledger, candidate: Question, results: Results
    ) -> list[Measurement]:
        """Return the results with their properties' names, and with the height above the hull."""
        if self._stability is None or results.energy is None:
            is_named = ledger.properties()[ledger.settings().property] is not None
            asked = candidate.property if is_named else None
            rows = _without_inputs(ledger, results.rows)
            return [replace(row, property=row.property or asked) for row in rows]
        rows = []
        if computed := [name for name in candidate.wanted if name != self._stability.name]:
            rows = [replace(row, property=row.property or computed[0]) for row in results.rows]
        if self._stability.name in candidate.wanted:
            relaxed = Relaxed(results.energy, results.structure)
            rows.append(self._stability.measurement(ledger, candidate.id, relaxed))
        return rows


def _without_inputs(ledger: Ledger, rows: list[Measurement]) -> list[Measurement]:
    """Drop results that repeat the id or a setting: as properties they would leave the model."""
    schema = ledger.schema()
    inputs = [*schema.named(*INPUT_ROLES), "id", schema.id or "id"]

    def is_input(name: str | None) -> bool:
        return bool(name and find(inputs, name) and not ledger.find_property(name))

    return [row for row in rows if not is_input(row.property)]
