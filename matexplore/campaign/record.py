"""The rules by which results, corrections and retractions enter a campaign."""

import logging
from dataclasses import replace

from matexplore.campaign.intake import less_cheap_labels
from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Ledger, Observation
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import InputError
from matexplore.tables.cells import IMPOSSIBLE
from matexplore.tables.results import Measurement

log = logging.getLogger(__name__)

Numbered = tuple[Measurement, int]  # with the number of its property


def results(
    ledger: Ledger, stored: StoredPool, measurements: list[Measurement], correct: bool = False
) -> None:
    """With `correct`, each supersedes an earlier result. A cheap label's value goes to the pool."""
    measurements, _ = less_cheap_labels(ledger, stored, measurements)
    _check_named(ledger, measurements)
    held: dict[int, list[Observation]] = {}
    for entry in ledger.current() if correct else []:
        held.setdefault(entry.row, []).append(entry)
    for measurement, number in entries(ledger, measurements):
        if correct:
            earlier = held.get(ledger.row_of(measurement.id), [])
            wrong = _to_correct(measurement, number, earlier)
            earlier.remove(wrong)
            amend(ledger, wrong, measurement, number)
        else:
            ledger.observe(measurement, number)
    ledger.settle()
    stored.reconsider(ledger, [measurement.property for measurement in measurements])


def _check_named(ledger: Ledger, measurements: list[Measurement]) -> None:
    """A bare number is for the goal, unless it could as well be for something else."""
    names = ledger.properties()
    first, *others = ledger.asked()
    cheaper = {name: number for name, number in ledger.waiting() if number != first}
    for row in (row for row in measurements if row.property is None and row.value is not None):
        if others or row.id in cheaper:
            other = cheaper.get(row.id) or others[0]
            raise InputError(
                f"is the value of {row.id!r} its {names[first]} or its {names[other]}? "
                "Name it with --property, or in Python as {id: {property: value}}"
            )


def warn_of_far_values(state: State, after: int) -> None:
    """Among the observations whose number is above `after`."""
    for entry in (entry for entry in state.far_out() if entry.number > after):
        message = "%r is worth repeating: its %s of %g lies far from the other values; "
        message += "if it is a slip, mend it with --correct"
        log.warning(message, entry.id, state.name(entry.property), entry.value)


def amend(ledger: Ledger, wrong: Observation, right: Measurement, number: int) -> int:
    """A corrected value keeps its sd, note and date, unless `right` brings its own."""
    if wrong.value is not None and right.value is not None:
        sd = wrong.sd if right.sd is None else right.sd
        right = replace(right, sd=sd, note=right.note or wrong.note, date=right.date or wrong.date)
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


def entries(ledger: Ledger, measurements: list[Measurement]) -> list[Numbered]:
    names = dict.fromkeys(measurement.property for measurement in measurements)
    numbers = {name: property_number(ledger, name, is_alone=len(names) == 1) for name in names}
    numbers[None] = ledger.asked()[0]
    return [(measurement, numbers[measurement.property]) for measurement in measurements]


def property_number(ledger: Ledger, name: str | None, *, is_alone: bool = True) -> int:
    """None is the goal's property. A new name is a new property, or the goal's if that has none."""
    main = ledger.settings().property
    properties = ledger.properties()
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
