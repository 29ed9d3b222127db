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
    """Record the measurements. With `correct`, each supersedes an earlier result.

    The value of a cheap label goes to the pool instead.
    """
    measurements, _ = less_cheap_labels(ledger, stored, measurements)
    _check_named(ledger, measurements)
    if correct:
        _correct(ledger, measurements)
    else:
        for measurement, number in entries(ledger, measurements):
            ledger.observe(measurement, number)
    ledger.settle()
    stored.reconsider(ledger, [measurement.property for measurement in measurements])


def _correct(ledger: Ledger, measurements: list[Measurement]) -> None:
    """Let each measurement supersede a different earlier result of its candidate."""
    by_row: dict[int, list[Observation]] = {}
    for entry in ledger.current():
        by_row.setdefault(entry.row, []).append(entry)
    for measurement, number in entries(ledger, measurements):
        earlier = by_row.get(ledger.row_of(measurement.id), [])
        wrong = _to_correct(measurement, number, earlier)
        earlier.remove(wrong)
        amend(ledger, wrong, measurement, number)


def _check_named(ledger: Ledger, measurements: list[Measurement]) -> None:
    """Refuse a number without a property, if it could be for another as well as the goal's."""
    names = ledger.properties()
    first, *others = ledger.asked()
    cheaper = {name: number for name, number in ledger.waiting() if number != first}
    for row in measurements:
        is_bare_number = row.property is None and row.value is not None
        if is_bare_number and (others or row.id in cheaper):
            other = cheaper.get(row.id) or others[0]
            raise InputError(
                f"is the value of {row.id!r} its {names[first]} or its {names[other]}? "
                "Name it with --property, or in Python as {id: {property: value}}"
            )


def warn_of_far_values(state: State, after: int) -> None:
    """Warn of each outlier among the observations whose number is above `after`."""
    message = "%r is worth repeating: its %s of %g lies far from the other values; "
    message += "if it is a slip, mend it with --correct"
    for entry in state.far_out():
        if entry.number > after:
            log.warning(message, entry.id, state.name(entry.property), entry.value)


def amend(ledger: Ledger, wrong: Observation, right: Measurement, number: int) -> int:
    """Supersede `wrong` by `right`, of the property `number`. Return the new observation's number.

    A corrected value keeps its sd, note and date, unless `right` brings its own.
    """
    if wrong.value is not None and right.value is not None:
        sd = wrong.sd if right.sd is None else right.sd
        right = replace(right, sd=sd, note=right.note or wrong.note, date=right.date or wrong.date)
    return ledger.observe(right, number, supersedes=wrong.number)


def retract(ledger: Ledger, name: str, value: object, property_name: str | None) -> Observation:
    """Retract and return the id's latest result that has this value and property, if given."""
    row = ledger.row_of(name)
    matches = [entry for entry in ledger.current() if entry.row == row]
    if property_name is not None:
        matches = [
            entry for entry in matches if entry.property == ledger.find_property(property_name)
        ]
    if value is not None:
        wanted = Measurement.of(name, value)
        result = wanted.value, wanted.bound, wanted.status
        matches = [e for e in matches if (e.value, e.bound, e.status) == result]
    if not matches:
        raise InputError(f"{name!r} has no such result; export lists those that it has")
    ledger.retract(matches[-1].number)
    return matches[-1]


def entries(ledger: Ledger, measurements: list[Measurement]) -> list[Numbered]:
    """Pair each measurement with the number of its property, which is added if it is new."""
    names = dict.fromkeys(measurement.property for measurement in measurements)
    numbers = {name: property_number(ledger, name, is_alone=len(names) == 1) for name in names}
    numbers[None] = ledger.asked()[0]
    return [(measurement, numbers[measurement.property]) for measurement in measurements]


def property_number(ledger: Ledger, name: str | None, *, is_alone: bool = True) -> int:
    """Return the number of the property `name`, where None means the goal's.

    A new name is added as a property. But while the goal's property has neither a name nor results,
    it takes the new name, provided that this `is_alone`, with no other name given beside it.
    """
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
    """Return the one of a candidate's `results` that `right` supersedes.

    A value corrects the property's latest value. Failing that it is the latest "impossible", and
    else the property's latest result.
    """
    of_property = [entry for entry in results if entry.property == number]
    values = [entry for entry in of_property if entry.value is not None]
    impossible = [entry for entry in results if entry.status == IMPOSSIBLE]
    if values and right.value is not None:
        return values[-1]
    if impossible:
        return impossible[-1]
    if of_property:
        return of_property[-1]
    raise InputError(f"{right.id!r} has no value to correct; record one")
