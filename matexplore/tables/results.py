"""Results tables: an id column and a column per property, or a row per value as in an export."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.tables import numbers
from matexplore.tables.read import Table, column_key, read_table

log = logging.getLogger(__name__)

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
MEASURED, FAILED, IMPOSSIBLE = "measured", "failed", "impossible"
RETRACTED = "retracted"  # only in an exported history
UNNAMED = "value"
BOUND_STATUSES = {"<": "upper bound", ">": "lower bound"}  # how an export says so

_NOTES = ("note", "notes", "comment", "comments")
# Columns that describe a measurement and are not one.
REMARKS = ("sd", *_NOTES, "date", "time", "status")
_OUTCOMES = {"failed": FAILED, "fail": FAILED, "impossible": IMPOSSIBLE, "cannotbemade": IMPOSSIBLE}


@dataclass(frozen=True)
class Measurement:
    """Only the status "measured" has a `value`. `property` is None for the main one.

    With a `bound` of "<" or ">", the truth lies on that side of the value.
    `origin` is where the user wrote it, for error messages.
    """

    id: str
    value: float | None
    sd: float | None = None
    note: str = ""
    origin: str = ""
    status: str = MEASURED
    property: str | None = None
    bound: str = ""

    @classmethod
    def of(
        cls, name: object, value: object, sd: object = None, note: str = "", origin: str = ""
    ) -> Self:
        """From whatever the user gave, checked. `value` may be "<5", "failed" or "impossible"."""
        if status := _outcome(value):
            return cls(str(name), None, None, note.strip(), origin, status)
        place = f"{origin}: " if origin else ""
        bound, value = numbers.split_bound(value.strip()) if isinstance(value, str) else ("", value)
        number = finite(value, f"{place}the value of {str(name)!r}")
        spread = None if sd is None else finite(sd, f"{place}the sd of {str(name)!r}")
        if spread is not None and spread < 0:
            raise InputError(f"{place}the sd of {str(name)!r} is negative; correct it")
        return cls(str(name), number, spread, note.strip(), origin, bound=bound)


def spelled(value: float | None, bound: str, status: str = MEASURED, digits: int = 6) -> str:
    """A result as it would be typed."""
    return status if value is None else f"{bound}{value:.{digits}g}"


def finite(value: Any, what: str) -> float:
    """`value` as a number. Text may have a decimal comma where that has only one reading."""
    if isinstance(value, str):
        point, readings = numbers.parse(value.strip(), "."), numbers.readings(value.strip())
        if "," in value and len(readings) > 1:
            raise InputError(f"{what} is {value}, which can be read two ways; use a decimal point")
        value = point if len(readings) > 1 else next(iter(readings), value)
    try:
        if not isinstance(value, str) and abs(float(value)) < MAX_MAGNITUDE:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} is {value!r}; give a finite number, below {MAX_MAGNITUDE:g} in size")


@dataclass(frozen=True)
class Sheet:
    """`name` is the main property's; `unread` lists the columns of numbers that were left."""

    name: str | None
    measurements: list[Measurement]
    unread: list[str]


def read_sheet(path: PathLike, name: str | None, others: Sequence[str] = ()) -> Sheet:
    return sheet_of(read_table(path), name, others)


def sheet_of(written: Table, name: str | None, others: Sequence[str] = ()) -> Sheet:
    """The filled-in cells of the main property and of `others`.

    With no `name`, the table's only further property is the main one.
    """
    path = written.path
    blanked = {
        column: ["" if _outcome(cell) else cell for cell in cells]
        for column, cells in written.columns.items()
    }
    table = replace(written, columns=blanked)
    named = table.find("property")
    if named and (column := table.find(UNNAMED)):
        name, owners = _long_form(table, named, name, others)
        read, unread = {column: owners}, []
    else:
        name, columns = _wide_form(table, name, others)
        read = {column: [owner] * len(table.ids) for column, owner in columns.items()}
        unread = [column for column in _value_columns(table, [name, *others]) if column not in read]
    superseded = _superseded(table)
    rows = [row for n, row in enumerate(_rows(written, table, read, name)) if n not in superseded]
    listed = " or ".join(map(repr, read)) or "'status'"
    if not any(rows):
        raise InputError(f"{path}: the column {listed} is empty; fill it in first")
    if empty := rows.count([]):
        log.warning("%s: passed over %d rows with nothing under %s", path, empty, listed)
    measurements = [measurement for row in rows for measurement in row]
    return Sheet(name, measurements, list(filter(table.is_numeric, unread)))


def read_answers(path: PathLike, name: str | None) -> tuple[str, dict[str, Measurement]]:
    """The property's name, and one value or bound for each id."""
    sheet = read_sheet(path, name)
    answers: dict[str, Measurement] = {}
    for row in sheet.measurements:
        if row.value is None:
            log.warning("%s: passed over, as it says %s", row.origin, row.status)
        elif row.id in answers:
            raise InputError(f"{row.origin}: the id {row.id!r} occurs twice; keep one label")
        else:
            answers[row.id] = row
    if not answers:
        raise InputError(f"{path}: holds no value; fill it in first")
    return sheet.name or UNNAMED, answers


def read_labels(path: PathLike, name: str | None) -> tuple[str, dict[str, float]]:
    """The property's name and one value for each id."""
    name, answers = read_answers(path, name)
    for row in (row for row in answers.values() if row.bound):
        raise InputError(f"{row.origin}: a label cannot be a bound; give a number, or no value")
    return name, {key: row.value or 0.0 for key, row in answers.items()}


def _outcome(cell: object) -> str | None:
    return _OUTCOMES.get(column_key(cell)) if isinstance(cell, str) and cell[:1].isalpha() else None


def _rows(
    written: Table, table: Table, read: dict[str, list[str | None]], main: str | None
) -> Iterator[list[Measurement]]:
    """Each row's measurements. `read` gives, for each column of values, each cell's property."""
    values = {column: table.numbers_or_bounds(column) for column in read}
    sds = {
        column: _error_bars(table, column, None if any(owners) else main, is_alone=len(read) == 1)
        for column, owners in read.items()
    }
    notes, statuses = (
        written.columns[column] if (column := table.find(*names)) else [""] * len(table.ids)
        for names in (_NOTES, ["status"])
    )
    signs = {column_key(status): sign for sign, status in BOUND_STATUSES.items()}
    for row, name in enumerate(table.ids):
        note, place, status = notes[row], table.place(row), _outcome(statuses[row])
        if status:  # what a failed run read is no measurement, but it is not thrown away
            junk = [f"({c}: {table.columns[c][row]})" for c in read if table.columns[c][row]]
            yield [Measurement.of(name, status, None, " ".join([note, *junk]), place)]
            continue
        cells = {c: _outcome(written.columns[c][row]) or values[c][row] for c in read}
        if sign := signs.get(column_key(statuses[row])):
            cells = {c: f"{sign}{v!r}" if isinstance(v, float) else v for c, v in cells.items()}
        yield [
            replace(Measurement.of(name, cell, sds[c][row], note, place), property=read[c][row])
            for c, cell in cells.items()
            if cell is not None
        ]


def _error_bar_keys(*names: str | None) -> list[str]:
    """The keys of the columns that may hold the error bars of `names`."""
    keys = [column_key(name) for name in names if name]
    return [spelling for key in keys for spelling in (f"{key}sd", f"sd{key}")]


def _error_bars(table: Table, column: str, alias: str | None, is_alone: bool) -> list[float | None]:
    """`alias` is the name of the property in `column`, which may be headed just `value`."""
    # Beside `mean`, as in a table of suggestions, `sd` is that of the prediction.
    bars = [] if table.find("mean") not in (None, column) else ["sd"]
    found = table.find(*_error_bar_keys(column, alias), *bars * is_alone)
    if not is_alone and (plain := table.find(*bars)) and any(table.columns[plain]):
        raise InputError(
            f"{table.path}: cannot tell which property {plain!r} belongs to; "
            f"name it like '{column}_sd'"
        )
    return table.numbers(found) if found else [None] * len(table.ids)


def _value_columns(table: Table, others: Sequence[str | None] = ()) -> list[str]:
    """The columns that are neither remarks, error bars nor those of `others`."""
    bars = _error_bar_keys(*table.columns, *others)
    left_out = {*REMARKS, *bars, *(column_key(name) for name in others if name)}
    return [column for column in table.columns if column_key(column) not in left_out]


def _wide_form(
    table: Table, name: str | None, others: Sequence[str]
) -> tuple[str | None, dict[str, str | None]]:
    """The main property's name, and the property of each column that is to be read."""
    columns: dict[str, str | None] = {c: other for other in others if (c := table.find(other))}
    rest, listed = _value_columns(table, others), ", ".join(map(repr, table.columns))
    if name:
        rest = [column] if (column := table.find(name, UNNAMED)) else []
    elif len(rest) > 1 or columns:
        rest = list(filter(table.is_numeric, rest))
    if len(rest) == 1:
        return name or rest[0], {rest[0]: None, **columns}
    if not rest and (columns or (table.find("status") and not _value_columns(table))):
        return name, columns
    if name:
        raise InputError(
            f"{table.path}: has no column {name!r}, only {listed}; rename the one that holds "
            "it, or for a campaign's other properties, name them with --property"
        )
    raise InputError(
        f"{table.path}: cannot tell which of {listed} holds the values; "
        "keep one column of numbers, or name it (--property, --label or --cheap-label)"
    )


def _long_form(
    table: Table, column: str, name: str | None, others: Sequence[str]
) -> tuple[str | None, list[str | None]]:
    """The main property's name, and the property of each row."""
    known = {column_key(other): other for other in others}
    cells = [(cell, column_key(cell)) for cell in table.columns[column]]
    name = name or next((cell for cell, key in cells if key and key not in known), None)
    for row, (cell, key) in enumerate(cells):
        if key not in (*known, column_key(name or ""), UNNAMED, ""):
            raise InputError(
                f"{table.place(row)}: holds {cell!r}, not {name!r}; remove the row, or for a "
                "campaign, name each property with --property"
            )
    return name, [known.get(key) for _, key in cells]


def _superseded(table: Table) -> set[int]:
    """The rows of an exported history that later rows correct, or that were retracted."""
    numbers, corrects = table.find("number"), table.find("supersedes")
    if not (numbers and corrects):
        return set()
    gone = set(table.numbers(corrects)) - {None}
    statuses = table.columns.get(table.find("status") or "", [])
    retracted = {row for row, status in enumerate(statuses) if status == RETRACTED}
    return retracted | {row for row, number in enumerate(table.numbers(numbers)) if number in gone}
