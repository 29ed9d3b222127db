"""The rules by which results, corrections and retractions enter a campaign."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from matexplore.campaign.store.ledger import Ledger, Observation
from matexplore.errors import InputError
from matexplore.tables.read import Table, column_key
from matexplore.tables.results import IMPOSSIBLE, UNNAMED, Measurement, sheet_of

log = logging.getLogger(__name__)

Entry = tuple[Measurement, int]  # with the number of its property


def given(values: Any, sd: Any, note: str, main: str) -> Iterator[Measurement]:
    """From id -> value, or id -> property -> value. `main` names the goal's property.

    `sd` is a number, or a mapping by id or by property.
    """
    bars = {str(key): bar for key, bar in sd.items()} if hasattr(sd, "items") else {}
    spellings, unused = {column_key(key): key for key in bars}, set(bars)
    for name, cell in values.items():
        cells = cell if isinstance(cell, Mapping) else {None: cell}
        if len(cells) > 1 and sd is not None and (not bars or str(name) in bars):
            raise InputError("one sd cannot serve several properties; give sd={property: sd}")
        for key, value in cells.items():
            owner = None if key is None else str(key)
            found = str(name) if str(name) in bars else spellings.get(column_key(owner or main), "")
            unused.discard(found)
            bar = bars.get(found) if hasattr(sd, "items") else sd
            yield replace(Measurement.of(name, value, bar, note), property=owner)
    if unused:
        raise InputError(f"the sd of {min(unused)!r} fits no id or property given; check the name")


def from_table(ledger: Ledger, table: Table) -> list[Measurement]:
    """The results for the campaign's properties. The first table may name the goal's."""
    main, names = ledger.settings().property, ledger.properties()
    own = names.pop(main)
    sheet = sheet_of(table, own, [name or UNNAMED for name in names.values()])
    if sheet.name and not own and column_key(sheet.name) != UNNAMED:
        ledger.name_property(main, sheet.name)
    if sheet.unread:
        log.warning(
            "%s: did not record %s; name a property with --property, and call error bars 'sd'",
            *(table.path, ", ".join(map(repr, sheet.unread))),
        )
    return sheet.measurements


def record(ledger: Ledger, measurements: list[Measurement], correct: bool) -> None:
    results: dict[int, list[Observation]] = {}
    for entry in ledger.current() if correct else []:
        results.setdefault(entry.row, []).append(entry)
    for measurement, number in entries(ledger, measurements):
        if correct:
            earlier = results.get(ledger.row_of(measurement.id), [])
            wrong = _to_correct(measurement, number, earlier)
            earlier.remove(wrong)
            amend(ledger, wrong, measurement, number)
        else:
            ledger.observe(measurement, number)
    ledger.settle()


def amend(ledger: Ledger, wrong: Observation, right: Measurement, number: int) -> int:
    """A corrected value keeps its sd and note, unless `right` brings its own."""
    if wrong.value is not None and right.value is not None:
        sd = wrong.sd if right.sd is None else right.sd
        right = replace(right, sd=sd, note=right.note or wrong.note)
    return ledger.observe(right, number, wrong.number)


def retract(ledger: Ledger, name: str, value: object, property_name: str | None) -> Observation:
    """The latest result of the id that has this value and property, where those are given."""
    row = ledger.row_of(name)
    found = [entry for entry in ledger.current() if entry.row == row]
    if property_name is not None:
        found = [entry for entry in found if entry.property == ledger.find_property(property_name)]
    if value is not None:
        wanted = Measurement.of(name, value)
        result = wanted.value, wanted.bound, wanted.status
        found = [e for e in found if (e.value, e.bound, e.status) == result]
    if not found:
        raise InputError(f"{name!r} has no such result; export lists those that it has")
    ledger.retract(found[-1].number)
    return found[-1]


def entries(ledger: Ledger, measurements: list[Measurement]) -> list[Entry]:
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


def _to_correct(right: Measurement, number: int, results: list[Observation]) -> Observation:
    """A value corrects the latest value; else "impossible" goes first, and then the latest."""
    own = [entry for entry in results if entry.property == number]
    values = [entry for entry in own if entry.value is not None and right.value is not None]
    if found := values or [entry for entry in results if entry.status == IMPOSSIBLE] or own:
        return found[-1]
    raise InputError(f"{right.id!r} has no value to correct; record one")
