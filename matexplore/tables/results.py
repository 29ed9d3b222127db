"""Results tables: a column for each property, or a row for each value as in an export."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from matexplore.errors import InputError
from matexplore.tables import numbers
from matexplore.tables.cells import MEASURED, is_missing, is_no_number, outcome
from matexplore.tables.names import (
    NOTES,
    column_key,
    error_bar_keys,
    find,
    is_remark,
    listed,
    names_a_date,
    paired,
)
from matexplore.tables.read import TableSource, read_table
from matexplore.tables.table import Numbers, Table

log = logging.getLogger(__name__)

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
RETRACTED = "retracted"  # only in an exported history
UNNAMED = "value"
BOUND_STATUSES = {"<": "upper bound", ">": "lower bound"}  # how an export says so

_SOUND = ["", MEASURED, "ok", "done", "complete", "completed", "finished", "success", "successful"]
_SOUND += ["valid", "good", "pass", "passed", "accepted"]
# The statuses under which a value counts, and the sign that each gives it.
_SIGNS = dict.fromkeys(_SOUND, "") | {column_key(v): sign for sign, v in BOUND_STATUSES.items()}


@dataclass(frozen=True)
class Measurement:
    """Only the status "measured" has a `value`. `property` is None for the main one.

    With a `bound` of "<" or ">", the truth lies on that side of the value.
    `origin` is where the user wrote it, for error messages, and `date` is as they spelt it.
    """

    id: str
    value: float | None
    sd: float | None = None
    note: str = ""
    origin: str = ""
    status: str = MEASURED
    property: str | None = None
    bound: str = ""
    date: str = ""

    @classmethod
    def of(
        cls, name: object, value: object, sd: object = None, note: str = "", origin: str = ""
    ) -> Self:
        """From whatever the user gave, checked. `value` may be "<5", "failed" or "impossible"."""
        if status := outcome(value):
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
    """`name` is the main property's, and `rows` holds the table's row of each measurement.

    `unread` lists the columns of numbers that were left.
    """

    name: str | None
    measurements: list[Measurement]
    rows: list[int]
    unread: list[str]


def sheet_of(
    written: Table,
    id_column: str | None,
    name: str | None,
    others: Sequence[str] = (),
    apart: Collection[str] = (),
) -> Sheet:
    """The filled-in cells of the main property and of `others`.

    With no `name`, the table's only further property is the main one. The columns `apart` hold no
    results. Without an `id_column` the ids are empty, and the caller finds them.
    """
    ids = written.columns[id_column] if id_column is not None else [""] * len(written)
    kept = {c: cells for c, cells in written.columns.items() if c != id_column and c not in apart}
    table = replace(written, columns=kept)
    if (named := table.find("property")) and (column := table.find(UNNAMED)):
        name, owners = _long_form(table, named, name, others)
        read, unread = {column: owners}, []
    else:
        name, columns = _wide_form(table, name, others, listed(written.columns))
        read = {column: [owner] * len(table) for column, owner in columns.items()}
        unread = [column for column in value_columns(table, [name, *others]) if column not in read]
    found = dict(_rows(table, ids, read, name))
    names = " or ".join(map(repr, read)) or "'status'"
    if not any(found.values()):
        raise InputError(f"{table.origin}: the column {names} is empty; fill it in first")
    if empty := list(found.values()).count([]):
        log.warning("%s: passed over %d rows with nothing under %s", table.origin, empty, names)
    measurements = [measurement for row in found.values() for measurement in row]
    rows = [row for row, results in found.items() for _ in results]
    return Sheet(name, measurements, rows, list(filter(table.is_numeric, unread)))


def read_labels(source: TableSource, name: str | None) -> tuple[str, dict[str, float]]:
    """The property's name, and one value for each id."""
    table, labels = read_table(source), {}
    naming = table.id_columns(paired([name or UNNAMED], table.columns).values())
    if not naming and table.path is None:
        raise InputError(f"{table.origin}: has no ids; call a column 'id', or name the index")
    sheet = sheet_of(table, next(iter([*naming, *table.columns])), name, apart=naming)
    for row in sheet.measurements:
        if not row.id:
            raise InputError(f"{row.origin}: has no id; add one or delete it")
        if row.bound:
            raise InputError(f"{row.origin}: a label cannot be a bound; give a number, or no value")
        if row.value is None:
            log.warning("%s: passed over, as it says %s", row.origin, row.status)
        elif row.id in labels:
            raise InputError(f"{row.origin}: the id {row.id!r} occurs twice; keep one label")
        else:
            labels[row.id] = row.value
    if not labels:
        raise InputError(f"{table.origin}: holds no value; fill it in first")
    return sheet.name or UNNAMED, labels


def value_columns(table: Table, others: Sequence[str | None] = ()) -> list[str]:
    """The columns that are neither remarks, error bars nor those of `others`."""
    bars = {"time", *error_bar_keys(*table.columns, *others)}
    for key in map(column_key, table.columns):  # the ends of a predicted interval
        bars.update(key.removesuffix("prediction") + end for end in ("low", "high"))
    taken = set(paired(filter(None, others), table.columns).values())
    return [c for c in table.columns if not (c in taken or is_remark(c) or column_key(c) in bars)]


def _rows(
    table: Table, ids: Sequence[str], read: dict[str, list[str | None]], main: str | None
) -> Iterator[tuple[int, list[Measurement]]]:
    """Each row's measurements. `read` gives, for each column of values, each cell's property."""
    notes, statuses, dates = (
        ["" if is_missing(cell) else cell for cell in table.columns[column]]
        if column
        else [""] * len(table)
        for column in (table.find(*NOTES), table.find("status"), _date_column(table))
    )
    ends, superseded = list(map(outcome, statuses)), _superseded(table)
    blanked = {
        column: ["" if end or outcome(c) else c for c, end in zip(cells, ends, strict=True)]
        for column, cells in table.columns.items()
        if column in read and (any(ends) or not isinstance(cells, Numbers))
    }
    values = {column: table.with_columns(blanked).numbers_or_bounds(column) for column in read}
    sds = {
        column: _error_bars(table, column, None if any(owners) else main, is_alone=len(read) == 1)
        for column, owners in read.items()
    }
    for row in (row for row in range(len(table)) if row not in superseded):
        name, note, place, typed = ids[row], notes[row], table.place(row), table.columns
        if ends[row]:  # what a failed run read is no measurement, but it is not thrown away
            junk = [f"({c}: {typed[c][row]})" for c in read if not is_no_number(typed[c][row])]
            ended = Measurement.of(name, ends[row], None, " ".join([note, *junk]), place)
            yield row, [replace(ended, date=dates[row])]
            continue
        cells = {c: outcome(typed[c][row]) or values[c][row] for c in read}
        sign = _SIGNS.get(column_key(statuses[row]).rstrip(".!"))
        if sign is None and any(values[column][row] is not None for column in read):
            raise InputError(
                f"{place}: has a value beside the status {statuses[row]!r}, which matexplore does "
                "not know; write measured, failed or impossible there, or clear the value"
            )
        results = []
        for column, cell in cells.items():
            if cell is not None:
                cell = numbers.with_bound(sign, cell) if sign and isinstance(cell, float) else cell
                result = Measurement.of(name, cell, sds[column][row], note, place)
                results.append(replace(result, property=read[column][row], date=dates[row]))
        yield row, results


def _date_column(table: Table) -> str | None:
    # The `time` of an export, which has a column `property`, is when its row was recorded.
    time = None if table.find("property") else table.find("time")
    fallback = time if time and not table.is_numeric(time) else None
    return next(filter(names_a_date, table.columns), fallback)


def _error_bars(table: Table, column: str, alias: str | None, is_alone: bool) -> list[float | None]:
    """`alias` is the name of the property in `column`, which may be headed just `value`."""
    # Beside `mean`, as in a table of suggestions, `sd` is that of the prediction.
    bars = [] if table.find("mean") not in (None, column) else ["sd"]
    found = table.find(*error_bar_keys(column, alias), *bars * is_alone)
    if not is_alone and (plain := table.find(*bars)) and any(table.columns[plain]):
        raise InputError(
            f"{table.origin}: cannot tell which property {plain!r} belongs to; "
            f"name it like '{column}_sd'"
        )
    if not found:
        return [None] * len(table)
    bare = [
        "" if outcome(cell) else cell.removeprefix("±").strip() for cell in table.columns[found]
    ]
    return table.with_columns({found: bare}).numbers(found)


def _wide_form(
    table: Table, name: str | None, others: Sequence[str], names: str
) -> tuple[str | None, dict[str, str | None]]:
    """The main property's name, and the property of each column that is to be read.

    `names` lists all columns, for messages.
    """
    found = paired([*filter(None, [name]), *others], table.columns)
    columns: dict[str, str | None] = {c: other for other, c in found.items() if other != name}
    rest = value_columns(table, others)
    if name:
        rest = [column] if (column := found.get(name) or find(rest, UNNAMED)) else []
    elif len(rest) > 1 or columns:
        rest = list(filter(table.is_numeric, rest))
    if len(rest) == 1:
        return name or rest[0], {rest[0]: None, **columns}
    if not rest and (columns or (table.find("status") and not value_columns(table))):
        return name, columns
    if name:
        raise InputError(
            f"{table.origin}: has no column {name!r}, only {names}; rename the one that holds "
            "it, or for a campaign's other properties, name them with --property"
        )
    raise InputError(
        f"{table.origin}: cannot tell which of {names} holds the values; "
        "keep one column of numbers, or name it (--property, --label or --cheap-label)"
    )


def _long_form(
    table: Table, column: str, name: str | None, others: Sequence[str]
) -> tuple[str | None, list[str | None]]:
    """The main property's name, and the property of each row."""
    cells = table.columns[column]
    wanted = dict.fromkeys([*filter(None, [name]), *others])
    owners = {cell: find(wanted, cell) for cell in dict.fromkeys(cells)}
    if name is None and (name := next((c for c in owners if c and not owners[c]), None)):
        owners = {cell: owner or find([name], cell) for cell, owner in owners.items()}
    for cell in (c for c in owners if not owners[c] and column_key(c) not in (UNNAMED, "")):
        raise InputError(
            f"{table.place(cells.index(cell))}: holds {cell!r}, not {name!r}; remove the row, or "
            "for a campaign, name each property with --property"
        )
    return name, [None if owners[cell] == name else owners[cell] for cell in cells]


def _superseded(table: Table) -> set[int]:
    """The rows of an exported history that later rows correct, or that were retracted."""
    own, corrects = table.find("number"), table.find("supersedes")
    if not (own and corrects):
        return set()
    gone = set(table.numbers(corrects)) - {None}
    statuses = table.columns.get(table.find("status") or "", [])
    retracted = {row for row, status in enumerate(statuses) if status == RETRACTED}
    return retracted | {row for row, number in enumerate(table.numbers(own)) if number in gone}
