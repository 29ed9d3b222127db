"""The rules by which values, corrections and whole sheets enter a campaign."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from matexplore.campaign.ledger import Ledger, Observation
from matexplore.errors import InputError
from matexplore.measurements import IMPOSSIBLE, Measurement

log = logging.getLogger(__name__)

Key = tuple[object, ...]
Entry = tuple[Measurement, int]  # with the number of its property


class Imported(NamedTuple):
    added: int
    skipped: int


def given(values: Any, sd: Any, note: str) -> Iterator[Measurement]:
    """From id -> value, id -> property -> value, or a DataFrame with a column per property."""
    rows = values.items()
    if hasattr(values, "iterrows"):
        table = values.set_index("id") if "id" in values else values
        rows = ((name, row.dropna().to_dict()) for name, row in table.iterrows())
    for name, cell in rows:
        cells = cell if isinstance(cell, Mapping) else {None: cell}
        if len(cells) > 1 and sd is not None and not isinstance(sd, Mapping):
            raise InputError("one sd cannot serve several properties; give sd={property: sd}")
        for key, value in cells.items():
            measurement = Measurement.of(
                name, value, sd.get(key) if isinstance(sd, Mapping) else sd, note
            )
            yield replace(measurement, property=None if key is None else str(key))


def record(ledger: Ledger, measurements: list[Measurement], correct: bool) -> None:
    current = ledger.current() if correct else []
    latest = {(entry.row, entry.property): entry.number for entry in current}
    verdicts = {entry.row: entry.number for entry in current if entry.status == IMPOSSIBLE}
    for measurement, number in _entries(ledger, measurements):
        row = ledger.row_of(measurement.id)
        wrong = verdicts.pop(row, None) or latest.get((row, number))
        if correct and wrong is None:
            raise InputError(f"{measurement.id!r} has no value to correct; record one")
        ledger.observe(measurement, number, wrong)
    ledger.settle()


def import_unseen(ledger: Ledger, measurements: list[Measurement]) -> Imported:
    """Add those that the campaign has not seen, counting repeats."""
    return _import(ledger, _entries(ledger, measurements), {})


def import_sheet(ledger: Ledger, measurements: list[Measurement]) -> Imported:
    """As above; in a sheet that came before, a changed note or sd amends what is held."""
    sheet, history = _entries(ledger, measurements), ledger.history()
    _refuse_edits(ledger, sheet)
    held = {_result(entry, entry.property) for entry in history}
    came_before = sum(_result(*entry) in held for entry in sheet) > 1
    listed = Counter(_whole(*entry) for entry in sheet)
    unlisted: dict[Key, list[Observation]] = {}
    for entry in ledger.current() if came_before else []:
        listed[_whole(entry, entry.property)] -= 1
        if listed[_whole(entry, entry.property)] < 0:
            unlisted.setdefault(_result(entry, entry.property), []).append(entry)
    return _import(ledger, sheet, unlisted)


def _import(ledger: Ledger, sheet: list[Entry], unlisted: dict[Key, list[Observation]]) -> Imported:
    """`unlisted` holds, by their result, the observations that a row may amend."""
    seen, added = Counter(_whole(entry, entry.property) for entry in ledger.history()), 0
    for row, number in sheet:
        seen[_whole(row, number)] -= 1
        if seen[_whole(row, number)] >= 0:
            continue
        alike = unlisted.get(_result(row, number))
        earlier = alike.pop() if alike else None
        if earlier:
            row = replace(row, sd=earlier.sd if row.sd is None else row.sd)
            row = replace(row, note=row.note or earlier.note)
        if not earlier or _whole(row, number) != _whole(earlier, number):
            ledger.observe(row, number, earlier.number if earlier else None)
            added += 1
    ledger.settle()
    return Imported(added, len(sheet) - added)


def _entries(ledger: Ledger, measurements: list[Measurement]) -> list[Entry]:
    names = dict.fromkeys(measurement.property for measurement in measurements)
    numbers = {name: property_number(ledger, name, is_alone=len(names) == 1) for name in names}
    return [(measurement, numbers[measurement.property]) for measurement in measurements]


def property_number(ledger: Ledger, name: str | None, *, is_alone: bool = True) -> int:
    """None is the goal's property. A new name is a new property, or the goal's if that has none."""
    main, properties = ledger.settings().property, ledger.properties()
    if name is None:
        return main
    if number := ledger.find_property(name):
        return number
    if properties[main] is not None:
        log.info("%r is a new property, beside the goal's %r", name, properties[main])
        return ledger.add_property(name)
    if not is_alone or any(entry.property == main for entry in ledger.current()):
        raise InputError(
            f"cannot tell whether {name!r} is the goal's property, which has no name yet; "
            "name that first, with: goal FILE --property NAME"
        )
    ledger.name_property(main, name)
    return main


def _result(entry: Measurement | Observation, number: int) -> Key:
    # A run fails as a whole, whatever the goal's property was at the time.
    return entry.id, entry.status if entry.value is None else (number, entry.value)


def _whole(entry: Measurement | Observation, number: int) -> Key:
    return *_result(entry, number), entry.sd, entry.note


def _refuse_edits(ledger: Ledger, sheet: list[Entry]) -> None:
    """In a sheet that was imported before, a changed value is no sure sign of a replicate."""
    held = {_result(entry, entry.property) for entry in ledger.history()}
    listed = {_result(*entry) for entry in sheet}
    gone = {
        (entry.id, entry.property): entry.value
        for entry in ledger.current()
        if entry.value is not None and _result(entry, entry.property) not in listed
    }
    for row, number in sheet if held & listed else []:
        if (row.id, number) in gone and _result(row, number) not in held:
            now = row.status if row.value is None else f"{row.value:g}"
            raise InputError(
                f"{row.origin}: {row.id!r} was {gone[row.id, number]:g} and is now {now}; record "
                "that row alone, with --correct unless it is a replicate, and then import again"
            )
