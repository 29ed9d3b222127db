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
Key = Callable[[Measurement | Observation, int], Hashable]
Fits = Callable[[Measurement, Observation], bool]


class Imported(NamedTuple):
    added: int
    skipped: int


def import_sheet(
    ledger: Ledger, measurements: list[Measurement], table: Table, treat_as: Treatment | None
) -> Imported:
    """Add the rows that are new. Where a row may or may not be, `treat_as` must say.

    An observation is the sheet's own if a file of this name brought it; for replicates, one in a
    folder of this name too. The sheet is familiar if
    it repeats an observation exactly, as a grown or renamed copy does.
    """
    if treat_as not in (None, *get_args(Treatment)):
        raise InputError(f"cannot treat rows as {treat_as!r}, only as {get_args(Treatment)}")
    sheet = entries(ledger, measurements)
    path = table.path
    names = [path.name, table.worksheet, path.absolute().parent.name] if path else []
    keeps_all = treat_as == "replicates"
    corrects = treat_as == "corrections"
    own = ledger.imported_from(*names[: 3 if keeps_all else 2]) if names else set()
    history = [entry for entry in ledger.history() if not keeps_all or entry.number in own]
    # A value that the sheet itself has corrected may come back; one corrected by hand may not.
    outdated = {entry.supersedes for entry in history if entry.number in own}
    history = [entry for entry in history if entry.number not in outdated or entry.value is None]
    history.sort(key=lambda entry: entry.number not in own)

    def is_repeat(row: Measurement, old: Observation) -> bool:
        is_bare = old.number in own and row.sd in (None, old.sd) and row.note in ("", old.note)
        is_alike = is_bare or (row.sd, row.note) == (old.sd, old.note)
        return is_alike and not dates_differ(row.date, old.date)

    failed_anew = _failed_anew(ledger, sheet, history, own)
    anew = {id(row) for row, _ in failed_anew}
    same, fresh, left = _paired([e for e in sheet if id(e[0]) not in anew], history, _whole)
    repeats, fresh, left = _paired(fresh, left, _result, is_repeat)
    # Without its date, an old result would pass for every later replicate too.
    ledger.note_dates(
        {old.number: row.date for (row, _), old in repeats if row.date and not old.date}
    )
    is_familiar = bool(same or repeats)

    def may_be_redescribed(row: Measurement, old: Observation) -> bool:
        return old.number in own or is_familiar or not _contradicts(row, old)

    def may_be_corrected(row: Measurement, old: Observation) -> bool:
        is_listed = old.number in own or is_familiar or (corrects and not own)
        is_one_run = corrects or not dates_differ(row.date, old.date)
        return old.value is not None and is_listed and is_one_run

    edited, fresh, left = _paired(fresh, _current(ledger, left), _result, may_be_redescribed)
    changed, fresh, left = _paired(fresh, [] if keeps_all else left, _cell, may_be_corrected)
    for entry, old in edited:
        # A sheet's own row is amended, unless all rows differ: then it may be a namesake.
        is_plain = not _contradicts(entry[0], old) or (is_familiar and not keeps_all)
        if corrects or (old.number in own and is_plain):
            changed.append((entry, old))
        elif keeps_all:
            fresh.append(entry)
        else:
            raise _doubt(entry[0], old, "is recorded with another date, note or sd", own)
    for (row, number), old in [] if corrects else changed:
        if _result(row, number) != _result(old, old.property):
            now = spelled(row.value, row.bound, row.status)
            raise _doubt(row, old, f"is now {now}", own)
    added = [amend(ledger, old, *new) for new, old in changed]
    if corrects:  # a row whose id or settings were corrected still has its value
        vanished = [old for old in left if old.number in own and old.value is not None]
        moved, _, left = _paired(fresh, vanished, _value)
        for _, old in moved:
            ledger.retract(old.number)
            message = "%s: retracted %r = %s, which is now another candidate's"
            log.info(message, table.origin, old.id, spelled(old.value, old.bound, old.status))
    fresh += failed_anew
    order = {id(row): place for place, (row, _) in enumerate(sheet)}
    added += [ledger.observe(*entry) for entry in sorted(fresh, key=lambda e: order[id(e[0])])]
    if names:
        ledger.note_import("/".join(names), added)
    ledger.settle()
    gone = [e for e in left if e.number in own and e.value is not None and is_familiar and fresh]
    for old in gone[:3]:
        message = "%s no longer holds %r = %s, which stays recorded; retract it if it was a slip"
        log.warning(message, table.origin, old.id, spelled(old.value, old.bound))
    if not (own and added):
        _warn_of_repeated_failures(ledger, sheet)
    return Imported(len(added), len(sheet) - len(added))


def _failed_anew(
    ledger: Ledger, sheet: list[Numbered], history: list[Observation], own: set[int]
) -> list[Numbered]:
    """The failures of pending candidates, which may well have failed once before.

    In a copy of an earlier sheet, grown or not, such a row may be the earlier failure instead.
    """
    pending = {entry.id for entry in ledger.suggestions() if entry.state == "pending"}
    failures = [entry for entry in sheet if entry[0].status == FAILED and entry[0].id in pending]
    if not failures:
        return []
    repeated, _, missing = _paired(sheet, history, _result)
    has_other_results = any(entry not in failures for entry, _ in repeated)
    has_all_its_own = own and not any(entry.number in own for entry in missing)
    return [] if has_other_results or has_all_its_own else failures


def _contradicts(row: Measurement, old: Observation) -> bool:
    notes_differ = bool(row.note and old.note) and row.note != old.note
    return notes_differ or dates_differ(row.date, old.date)


def _doubt(row: Measurement, old: Observation, change: str, own: set[int]) -> InputError:
    whole = "" if old.number in own else " to add every one of its rows"
    return InputError(
        f"{row.origin}: {row.id!r} was {spelled(old.value, old.bound, old.status)} and {change}; "
        f"import the table --as corrections, or --as replicates{whole}"
    )


def import_trials(
    ledger: Ledger,
    measurements: list[Measurement],
    exported: Mapping[str, Collection[int]],
    prefix: str,
) -> Imported:
    """Each measurement's `origin` names its trial, and begins with `prefix`.

    A trial owns the observations that have its name as their note, or that were `exported` to it.
    Its new value supersedes its old one. A result that was also recorded by hand counts once.
    """
    owners = {number: origin for origin, numbers in exported.items() for number in numbers}

    def trial(entry: Measurement | Observation) -> str:
        if isinstance(entry, Measurement):
            return entry.origin
        return owners.get(entry.number, entry.note)

    rows = entries(ledger, measurements)
    history = ledger.history()
    _, fresh, left = _paired(rows, history, lambda e, n: (trial(e), _result(e, n), e.sd or None))
    changed, fresh, _ = _paired(fresh, _current(ledger, left), lambda e, n: (trial(e), _cell(e, n)))
    _, fresh, _ = _paired(fresh, [e for e in left if not trial(e).startswith(prefix)], _result)
    for (row, number), wrong in changed:
        ledger.observe(replace(row, note=row.origin), number, wrong.number)
    for entry in fresh:
        ledger.observe(*entry)
    ledger.settle()
    return Imported(added := len(changed) + len(fresh), len(rows) - added)


def _paired(
    rows: list[Numbered], held: list[Observation], key: Key, fits: Fits = lambda row, old: True
) -> tuple[list[tuple[Numbered, Observation]], list[Numbered], list[Observation]]:
    """Rows and observations that have equal keys and fit, paired in order; and the rest of each."""
    waiting = defaultdict(list)
    for entry in held:
        waiting[key(entry, entry.property)].append(entry)
    pairs = []
    left = []
    for row in rows:
        alike = waiting.get(key(*row), [])
        if (found := next((n for n, old in enumerate(alike) if fits(row[0], old)), None)) is None:
            left.append(row)
        else:
            pairs.append((row, alike.pop(found)))
    used = {entry.number for _, entry in pairs}
    return pairs, left, [entry for entry in held if entry.number not in used]


def _current(ledger: Ledger, observations: Iterable[Observation]) -> list[Observation]:
    numbers = {entry.number for entry in ledger.current()}
    return [entry for entry in observations if entry.number in numbers]


def _cell(entry: Measurement | Observation, number: int) -> Hashable:
    return entry.id, number


def _result(entry: Measurement | Observation, number: int) -> Hashable:
    # A run fails as a whole, whatever the goal's property was at the time.
    return entry.id, entry.status if entry.value is None else (number, entry.bound, entry.value)


def _value(entry: Measurement | Observation, number: int) -> Hashable:
    return number, entry.bound, entry.value


def _whole(entry: Measurement | Observation, number: int) -> Hashable:
    return _result(entry, number), entry.sd, entry.note, entry.date


def _warn_of_repeated_failures(ledger: Ledger, sheet: list[Numbered]) -> None:
    pending = {entry.id for entry in ledger.suggestions() if entry.state == "pending"}
    for name in sorted({row.id for row, _ in sheet if row.status == FAILED} & pending):
        log.warning(
            "%r stays pending: that failure was known; if it is new, give it a row of its own", name
        )
