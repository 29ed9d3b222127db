"""Taking in results that may have come before, so that each counts once."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from matexplore.campaign.record import Entry, amend, entries
from matexplore.campaign.store.ledger import Ledger, Observation
from matexplore.errors import InputError
from matexplore.tables.results import FAILED, Measurement, spelled

log = logging.getLogger(__name__)

Treatment = Literal["corrections", "replicates", "new"]
Key = Callable[[Measurement | Observation, int], Hashable]


class Imported(NamedTuple):
    added: int
    skipped: int


def import_sheet(
    ledger: Ledger, measurements: list[Measurement], name: str, treat_as: Treatment | None
) -> Imported:
    """A sheet came before if its file's `name` did, or if it holds results that the campaign has.

    In such a sheet a new note or sd amends its row, and a new value needs `treat_as`.
    """
    if treat_as not in (None, *get_args(Treatment)):
        raise InputError(f"cannot treat rows as {treat_as!r}, only as {get_args(Treatment)}")
    sheet, own = entries(ledger, measurements), ledger.imported_from(name)
    history = [entry for entry in ledger.history() if treat_as != "new" or entry.number in own]
    # A value that the sheet itself has corrected may come back; one corrected by hand may not.
    outdated = {entry.supersedes for entry in history if entry.number in own}
    history = [entry for entry in history if entry.number not in outdated or entry.value is None]
    held = {_result(entry, entry.property) for entry in history}
    shared = sum(_result(*entry) in held for entry in sheet)
    _, fresh, unlisted = _paired(sheet, history, _whole)
    unlisted = sorted(_current(ledger, unlisted), key=lambda entry: entry.number not in own)
    alike, fresh, gone = _paired(fresh, unlisted, _result)
    gone = [e for e in gone if e.value is not None and (shared or e.number in own)]
    may_correct = treat_as in (None, "corrections")
    changed, fresh, gone = _paired(fresh, gone if may_correct else [], _cell)
    for (row, _), wrong in [] if treat_as else changed:
        raise InputError(
            f"{row.origin}: {row.id!r} was {spelled(wrong.value, wrong.bound)} and is now "
            f"{spelled(row.value, row.bound, row.status)}; import the table "
            "--as corrections, or --as replicates"
        )
    for (row, number), old in alike:
        differs = row.sd not in (None, old.sd) or row.note not in ("", old.note)
        was_described = old.value is None or old.note or old.sd
        if shared < 2 and (old.number not in own or (differs and was_described)):
            fresh.append((row, number))  # one equal value, described otherwise, is a replicate
        elif differs:
            changed.append(((row, number), old))
    added = [amend(ledger, old, *new) for new, old in changed]
    added += [ledger.observe(*entry) for entry in fresh]
    ledger.note_import(name, added)
    ledger.settle()
    for entry in [e for e in gone if e.number in own and shared and fresh][:3]:
        message = "%s no longer holds %r = %s, which stays recorded; retract it if it was a slip"
        log.warning(message, name, entry.id, spelled(entry.value, entry.bound))
    if not own:
        _warn_of_repeated_failures(ledger, sheet)
    return Imported(len(added), len(sheet) - len(added))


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

    rows, history = entries(ledger, measurements), ledger.history()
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
    rows: list[Entry], held: list[Observation], key: Key
) -> tuple[list[tuple[Entry, Observation]], list[Entry], list[Observation]]:
    """Rows and observations with equal keys, paired in order, and what is left of each."""
    waiting = defaultdict(list)
    for entry in reversed(held):
        waiting[key(entry, entry.property)].append(entry)
    pairs, left = [], []
    for row in rows:
        if alike := waiting.get(key(*row)):
            pairs.append((row, alike.pop()))
        else:
            left.append(row)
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


def _whole(entry: Measurement | Observation, number: int) -> Hashable:
    return _result(entry, number), entry.sd, entry.note


def _warn_of_repeated_failures(ledger: Ledger, sheet: list[Entry]) -> None:
    pending = {entry.id for entry in ledger.suggestions() if entry.state == "pending"}
    for name in sorted({row.id for row, _ in sheet if row.status == FAILED} & pending):
        log.warning("%r stays pending: that failure was known; if it is new, record it", name)
