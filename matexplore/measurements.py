"""Results tables: an id column and a column per property."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from matexplore import numerals
from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.tables import Table, column_key, read_table

log = logging.getLogger(__name__)

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite

# Columns that describe a measurement and are not one.
_REMARKS = ("sd", "note", "notes", "comment", "comments", "date", "time", "status")


@dataclass(frozen=True)
class Measurement:
    """`origin` is where the user wrote it, for error messages."""

    id: str
    value: float
    sd: float | None = None
    note: str = ""
    origin: str = ""

    @classmethod
    def of(
        cls, name: object, value: object, sd: object = None, note: str = "", origin: str = ""
    ) -> Self:
        """A measurement from whatever the user gave, checked."""
        place = f"{origin}: " if origin else ""
        number = finite(value, f"{place}the value of {str(name)!r}")
        spread = None if sd is None else finite(sd, f"{place}the sd of {str(name)!r}")
        if spread is not None and spread < 0:
            raise InputError(f"{place}the sd of {str(name)!r} is negative; correct it")
        return cls(str(name), number, spread, note.strip(), origin)


def finite(value: Any, what: str) -> float:
    """`value` as a number. Text may have a decimal comma where that has only one reading."""
    if isinstance(value, str):
        point, readings = numerals.parse(value.strip(), "."), numerals.readings(value.strip())
        if "," in value and len(readings) > 1:
            raise InputError(f"{what} is {value}, which can be read two ways; use a decimal point")
        value = point if len(readings) > 1 else next(iter(readings), value)
    try:
        if not isinstance(value, str) and abs(float(value)) < MAX_MAGNITUDE:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} is {value!r}; give a finite number, below {MAX_MAGNITUDE:g} in size")


def read_measurements(path: PathLike, name: str | None) -> tuple[str, list[Measurement]]:
    """The property's name and its filled-in rows. With no `name`, the table must hold one."""
    table = read_table(path)
    column = _value_column(table, name)
    rows = range(len(table.ids))
    name = name or _own_name(table, column)
    _check_long_form(table, name)
    values = table.numbers(column)
    sd_column, note_column = table.find("sd"), table.find("note", "notes", "comment", "comments")
    sds = table.numbers(sd_column) if sd_column else [None for _ in rows]
    notes = table.columns[note_column] if note_column else ["" for _ in rows]
    superseded = _superseded(table)
    measurements = [
        Measurement.of(table.ids[row], value, sds[row], notes[row], table.place(row))
        for row, value in enumerate(values)
        if value is not None and row not in superseded
    ]
    if not measurements:
        raise InputError(f"{path}: the column {column!r} is empty; fill it in first")
    if empty := values.count(None):
        log.warning("%s: passed over %d rows with nothing under %r", path, empty, column)
    return name, measurements


def read_labels(path: PathLike, name: str | None) -> tuple[str, dict[str, float]]:
    """The property's name and one value for each id."""
    name, measurements = read_measurements(path, name)
    labels: dict[str, float] = {}
    for row in measurements:
        if row.id in labels:
            raise InputError(f"{row.origin}: the id {row.id!r} occurs twice; keep one label")
        labels[row.id] = row.value
    return name, labels


def _value_column(table: Table, name: str | None) -> str:
    listed = ", ".join(map(repr, table.columns))
    if name:
        if column := table.find(name, "value"):
            return column
        raise InputError(f"{table.path}: has no column {name!r}, only {listed}; rename one")
    if table.find("property") and (column := table.find("value")):  # an export
        return column
    candidates = [column for column in table.columns if column_key(column) not in _REMARKS]
    if len(candidates) > 1:
        candidates = [column for column in candidates if table.is_numeric(column)]
    if len(candidates) != 1:
        raise InputError(
            f"{table.path}: cannot tell which of {listed} holds the values; "
            "keep one column of numbers, or name it (--property, --label or --cheap-label)"
        )
    return candidates[0]


def _superseded(table: Table) -> set[int]:
    """The rows of an exported history that later rows correct."""
    numbers, corrects = table.find("number"), table.find("supersedes")
    if not (numbers and corrects):
        return set()
    gone = set(table.numbers(corrects)) - {None}
    return {row for row, number in enumerate(table.numbers(numbers)) if number in gone}


def _own_name(table: Table, column: str) -> str:
    long_form = table.find("property")
    return (table.columns[long_form][0] if long_form else "") or column


def _check_long_form(table: Table, name: str) -> None:
    """An export names the property on each row; those must all be the one being read."""
    column = table.find("property")
    for row, other in enumerate(table.columns[column] if column else []):
        if column_key(other) not in (column_key(name), "value", ""):
            raise InputError(f"{table.place(row)}: holds {other!r}, not {name!r}; remove the row")
