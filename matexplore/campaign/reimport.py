"""Taking in results that may have come before, so that each counts once."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from matexplore.campaign.record import Numbered, amend, entries
from matexplore.campaign.store.ledger import Ledger, Observation
from matexplore.errors import InputError
from matexplore.tables.cells import FAILED
from matexplore.tables.dates import dates_differ
from matexplore.tables.results import Measurement, spelled
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

Treatment = Literal["corrections", "replicates"]
Key = Callable[[Measurement | Observation, int], Hashable]  # given the number of its property too
Fits = Callable[[Measurement, Observation], bool]

_MOST_WARNINGS = 3  # of values that a sheet no longer holds


class Imported(NamedTuple):
    added: int
    skipped: int


def import_sheet(
    ledger: Ledger, measurements: list[Measurement], table: Table, treat_as: Treatment | None
) -> Imported:
    """Add the rows that are new. Where a row may or may not be, `treat_as` must say."""
    if treat_as not in (None, *get_args(Treatment)):
        raise InputError(f"cannot treat rows as {treat_as!r}, only as {get_args(Treatment)}")
    return _SheetImport(ledger, entries(ledger, measurements), table, treat_as).run()


class _SheetImport:
    """One import of a sheet. Each step pairs some of its rows with earlier observations.

    An observation is the sheet's *own* if a file of this name brought it; for replicates, one in a
    folder of this name too. The sheet is *familiar* if it repeats an observation exactly, as a
    grown or renamed copy does.
    """

    def __init__(
        self, ledger: Ledger, sheet: list[Numbered], table: Table, treat_as: Treatment | None
    ) -> None:
        self._ledger = ledger
        self._sheet = sheet
        self._table = table
        self._as_replicates = treat_as == "replicates"
        self._as_corrections = treat_as == "corrections"
        self._own = self._own_observations()
        self._is_familiar = False
        # What the steps so far have left unpaired.
        self._rows = sheet
        self._observations = self._comparable_history()

    def run(self) -> Imported:
        new_failures = self._set_new_failures_aside()
        self._skip_repeats()
        added = self._amend_changed_rows()
        if self._as_corrections:
            self._retract_moved_values()
        self._rows += new_failures
        added += self._add_remaining_rows()
        if path := self._table.path:
            name = f"{path.name}/{self._table.worksheet}/{path.absolute().parent.name}"
            self._ledger.note_import(name, added)
        self._ledger.settle()
        if self._is_familiar and self._rows:
            self._warn_of_vanished_values()
        if not (self._own and added):
            _warn_of_repeated_failures(self._ledger, self._sheet)
        return Imported(added=len(added), skipped=len(self._sheet) - len(added))

    def _own_observations(self) -> set[int]:
        path = self._table.path
        if path is None:
            return set()
        if self._as_replicates:
            folder = path.absolute().parent.name
            return self._ledger.imported_from(path.name, self._table.worksheet, folder)
        return self._ledger.imported_from(path.name, self._table.worksheet)

    def _comparable_history(self) -> list[Observation]:
        """Return the observations that a row may repeat, with the sheet's own first."""
        history = self._ledger.history()
        if self._as_replicates:
            history = [entry for entry in history if entry.number in self._own]
        # A value that the sheet itself has corrected may come back; one corrected by hand may not.
        outdated = {entry.supersedes for entry in history if entry.number in self._own}
        kept = [entry for entry in history if entry.number not in outdated or entry.value is None]
        return sorted(kept, key=lambda entry: entry.number not in self._own)

    def _set_new_failures_aside(self) -> list[Numbered]:
        """Keep the new failures of pending candidates from being paired with earlier ones."""
        failures = _new_failures(self._ledger, self._sheet, self._observations, self._own)
        identities = {id(row) for row, _ in failures}  # equal rows may stand twice in a sheet
        self._rows = [(row, number) for row, number in self._rows if id(row) not in identities]
        return failures

    def _skip_repeats(self) -> None:
        identical = self._pair(_whole_row)
        repeats = self._pair(_result, self._is_repeat)
        # Without its date, an old result would pass for every later replicate too.
        dates = {old.number: row.date for (row, _), old in repeats if row.date and not old.date}
        self._ledger.note_dates(dates)
        self._is_familiar = bool(identical or repeats)

    def _amend_changed_rows(self) -> list[int]:
        """Supersede the observations whose rows have changed. Return the new ones' numbers."""
        self._observations = _current(self._ledger, self._observations)
        redescribed = self._pair(_result, self._may_be_redescribed)
        if self._as_replicates:
            self._observations = []  # another value is then a replicate, and corrects nothing
        changed = self._pair(_cell, self._may_be_corrected)
        for (row, number), old in redescribed:
            if self._may_amend_description(row, old):
                changed.append(((row, number), old))
            elif self._as_replicates:
                self._rows.append((row, number))
            else:
                raise self._ambiguity(row, old, "is recorded with another date, note or sd")
        if not self._as_corrections:
            for (row, number), old in changed:
                if _result(row, number) != _result(old, old.property):
                    now = spelled(row.value, row.bound, row.status)
                    raise self._ambiguity(row, old, f"is now {now}")
        return [amend(self._ledger, old, row, number) for (row, number), old in changed]

    def _retract_moved_values(self) -> None:
        """Retract a value whose row now names another candidate, by its id or its settings."""
        moved, _, self._observations = _paired(self._rows, self._vanished_values(), _value)
        for _, old in moved:
            self._ledger.retract(old.number)
            message = "%s: retracted %r = %s, which is now another candidate's"
            log.info(message, self._table.origin, old.id, spelled(old.value, old.bound, old.status))

    def _add_remaining_rows(self) -> list[int]:
        """Record the unpaired rows in the sheet's order. Return the new observations' numbers."""
        places = {id(row): place for place, (row, _) in enumerate(self._sheet)}
        in_order = sorted(self._rows, key=lambda numbered: places[id(numbered[0])])
        return [self._ledger.observe(row, number) for row, number in in_order]

    def _warn_of_vanished_values(self) -> None:
        for old in self._vanished_values()[:_MOST_WARNINGS]:
            message = "%s no longer holds %r = %s, which stays recorded; "
            message += "retract it if it was a slip"
            log.warning(message, self._table.origin, old.id, spelled(old.value, old.bound))

    def _vanished_values(self) -> list[Observation]:
        """Return the sheet's own values that none of its rows has been paired with."""
        own = [old for old in self._observations if old.number in self._own]
        return [old for old in own if old.value is not None]

    def _pair(self, key: Key, fits: Fits | None = None) -> list[tuple[Numbered, Observation]]:
        """Take the pairs that `_paired` finds out of the unpaired rows and observations."""
        pairs, self._rows, self._observations = _paired(self._rows, self._observations, key, fits)
        return pairs

    def _is_repeat(self, row: Measurement, old: Observation) -> bool:
        """Whether a row with an observation's result says nothing else that is new."""
        adds_nothing = row.sd in (None, old.sd) and row.note in ("", old.note)
        is_alike = (row.sd, row.note) == (old.sd, old.note)
        is_same_run = is_alike or (old.number in self._own and adds_nothing)
        return is_same_run and not dates_differ(row.date, old.date)

    def _may_be_redescribed(self, row: Measurement, old: Observation) -> bool:
        """Whether a row with an observation's result may be it, with another date, note or sd."""
        return old.number in self._own or self._is_familiar or not _contradicts(row, old)

    def _may_amend_description(self, row: Measurement, old: Observation) -> bool:
        """A sheet's own row is amended, unless all rows differ: the file may only share a name."""
        if self._as_corrections:
            return True
        is_same_file = self._is_familiar and not self._as_replicates
        return old.number in self._own and (is_same_file or not _contradicts(row, old))

    def _may_be_corrected(self, row: Measurement, old: Observation) -> bool:
        """Whether a row of an observation's candidate and property may correct its value."""
        is_new_file_of_corrections = self._as_corrections and not self._own
        is_covered = old.number in self._own or self._is_familiar or is_new_file_of_corrections
        is_same_run = self._as_corrections or not dates_differ(row.date, old.date)
        return old.value is not None and is_covered and is_same_run

    def _ambiguity(self, row: Measurement, old: Observation, change: str) -> InputError:
        """Return the error for a row that may be a correction as well as a replicate."""
        before = spelled(old.value, old.bound, old.status)
        whole = "" if old.number in self._own else " to add every one of its rows"
        return InputError(
            f"{row.origin}: {row.id!r} was {before} and {change}; "
            f"import the table --as corrections, or --as replicates{whole}"
        )


def _new_failures(
    ledger: Ledger, sheet: list[Numbered], history: list[Observation], own: set[int]
) -> list[Numbered]:
    """Return the rows that report a pending candidate's failure, which may not be its first.

    In a copy of an earlier sheet, grown or not, such a row may be the earlier failure instead.
    """
    pending = {entry.id for entry in ledger.suggestions() if entry.state == "pending"}
    failures = [(row, n) for row, n in sheet if row.status == FAILED and row.id in pending]
    if not failures:
        return []
    repeated, _, missing = _paired(sheet, history, _result)
    repeats_other_results = any(entry not in failures for entry, _ in repeated)
    repeats_all_its_own = own and not any(entry.number in own for entry in missing)
    return [] if repeats_other_results or repeats_all_its_own else failures


def _contradicts(row: Measurement, old: Observation) -> bool:
    """Whether both have a note, or both a date, and those differ."""
    notes_differ = bool(row.note and old.note) and row.note != old.note
    return notes_differ or dates_differ(row.date, old.date)


def import_trials(
    ledger: Ledger,
    measurements: list[Measurement],
    exported: Mapping[str, Collection[int]],
    prefix: str,
) -> Imported:
    """Add the results of Ax trials. Each one's `origin` names its trial, and begins with `prefix`.

    A trial owns the observations that have its name as their note, or that were `exported` to it.
    Its new value supersedes its old one. A result that was also recorded by hand counts once.
    """
    owners = {number: origin for origin, numbers in exported.items() for number in numbers}

    def trial(entry: Measurement | Observation) -> str:
        if isinstance(entry, Measurement):
            return entry.origin
        return owners.get(entry.number, entry.note)

    def trial_and_result(entry: Measurement | Observation, number: int) -> Hashable:
        return trial(entry), _result(entry, number), entry.sd or None

    def trial_and_cell(entry: Measurement | Observation, number: int) -> Hashable:
        return trial(entry), _cell(entry, number)

    rows = entries(ledger, measurements)
    _, new_rows, unpaired = _paired(rows, ledger.history(), trial_and_result)
    changed, new_rows, _ = _paired(new_rows, _current(ledger, unpaired), trial_and_cell)
    recorded_by_hand = [entry for entry in unpaired if not trial(entry).startswith(prefix)]
    _, new_rows, _ = _paired(new_rows, recorded_by_hand, _result)
    for (row, number), wrong in changed:
        ledger.observe(replace(row, note=row.origin), number, supersedes=wrong.number)
    for row, number in new_rows:
        ledger.observe(row, number)
    ledger.settle()
    added = len(changed) + len(new_rows)
    return Imported(added, skipped=len(rows) - added)


def _paired(
    rows: list[Numbered], observations: list[Observation], key: Key, fits: Fits | None = None
) -> tuple[list[tuple[Numbered, Observation]], list[Numbered], list[Observation]]:
    """Pair each row with the first free observation that has an equal key, and that `fits` it.

    Returns the pairs, the rows that are left, and the observations that are left.
    """
    by_key = defaultdict(list)
    for entry in observations:
        by_key[key(entry, entry.property)].append(entry)
    pairs = []
    rows_left = []
    for row, number in rows:
        alike = by_key.get(key(row, number), [])
        for place, old in enumerate(alike):
            if fits is None or fits(row, old):
                pairs.append(((row, number), alike.pop(place)))
                break
        else:
            rows_left.append((row, number))
    used = {entry.number for _, entry in pairs}
    return pairs, rows_left, [entry for entry in observations if entry.number not in used]


def _current(ledger: Ledger, observations: Iterable[Observation]) -> list[Observation]:
    """Return those of the observations that are neither superseded nor retracted."""
    numbers = {entry.number for entry in ledger.current()}
    return [entry for entry in observations if entry.number in numbers]


def _cell(entry: Measurement | Observation, number: int) -> Hashable:
    """The key of a candidate and a property, whatever the value."""
    return entry.id, number


def _result(entry: Measurement | Observation, number: int) -> Hashable:
    """The key of a candidate's result: a property's value, or how its run ended."""
    if entry.value is None:  # a run fails as a whole, whatever the goal's property was at the time
        return entry.id, entry.status
    return entry.id, (number, entry.bound, entry.value)


def _value(entry: Measurement | Observation, number: int) -> Hashable:
    """The key of a property's value, whatever the candidate."""
    return number, entry.bound, entry.value


def _whole_row(entry: Measurement | Observation, number: int) -> Hashable:
    """The key of a result with its sd, note and date."""
    return _result(entry, number), entry.sd, entry.note, entry.date


def _warn_of_repeated_failures(ledger: Ledger, sheet: list[Numbered]) -> None:
    pending = {entry.id for entry in ledger.suggestions() if entry.state == "pending"}
    for name in sorted({row.id for row, _ in sheet if row.status == FAILED} & pending):
        log.warning(
            "%r stays pending: that failure was known; if it is new, give it a row of its own", name
        )
