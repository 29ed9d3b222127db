"""Results tables: a column for each property, or a row for each value as in an export."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.tables import numbers
from matexplore.tables.cells import SOUND_STATUSES, is_missing, is_no_number, is_pending, outcome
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
from matexplore.tables.results import BOUND_STATUSES, RETRACTED, UNNAMED, Measurement
from matexplore.tables.table import Numbers, Table

log = logging.getLogger(__name__)

# The statuses under which a value counts, and the sign that each gives it.
_SIGNS = dict.fromkeys(SOUND_STATUSES, "")
_SIGNS |= {column_key(status): sign for sign, status in BOUND_STATUSES.items()}


class Sheet(NamedTuple):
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
    ids = written.text(id_column) if id_column is not None else [""] * len(written)
    table = written.without(apart if id_column is None else [id_column, *apart])
    if (named := table.find("property")) and (column := table.find(UNNAMED)):
        name, owners = _long_form(table, named, name, others)
        read = {column: owners}
        unread = []
    else:
        name, columns = _wide_form(table, name, others, listed(written.columns))
        read = {column: [owner] * len(table) for column, owner in columns.items()}
        unread = [column for column in value_columns(table, [name, *others]) if column not in read]
    found = dict(_rows(table, ids, read, name))
    names = " or ".join(map(repr, read)) or "'status'"
    texts = (table.columns[column] for column in read if not table.is_numeric(column))
    if not any(found.values()) and not any(is_pending(cell) for cells in texts for cell in cells):
        raise InputError(f"{table.origin}: the column {names} is empty; fill it in first")
    if empty := list(found.values()).count([]):
        log.info("%s: passed over %d rows with no result yet under %s", table.origin, empty, names)
    measurements = [measurement for row in found.values() for measurement in row]
    rows = [row for row, results in found.items() for _ in results]
    return Sheet(name, measurements, rows, list(filter(table.is_numeric, unread)))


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
        ["" if is_missing(cell) else cell for cell in table.text(column)]
        if column
        else [""] * len(table)
        for column in (table.find(*NOTES), table.find("status"), _date_column(table))
    )
    ends = list(map(outcome, statuses))
    superseded = _superseded(table)
    blanked = {
        column: _without_ends(table.text(column), ends)
        for column in read
        if any(ends) or not isinstance(table.columns[column], Numbers)
    }
    values = {column: table.with_columns(blanked).numbers_or_bounds(column) for column in read}
    sds = {
        column: _error_bars(table, column, None if any(owners) else main, is_alone=len(read) == 1)
        for column, owners in read.items()
    }
    typed = table.columns
    for row in range(len(table)):
        if row in superseded:
            continue
        name = ids[row]
        note = notes[row]
        place = table.place(row)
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


def _without_ends(cells: Sequence[str], ends: Sequence[str | None]) -> list[str]:
    """With nothing in the rows that say "failed" or "impossible", there or in their status."""
    return ["" if end or outcome(cell) else cell for cell, end in zip(cells, ends, strict=True)]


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
    if isinstance(table.columns[found], Numbers):
        return table.numbers(found)
    bare = ["" if outcome(c) else c.removeprefix("±").strip() for c in table.columns[found]]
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
        column = found.get(name) or find(rest, UNNAMED)
        rest = [column] if column else []
    elif len(rest) > 1 or columns:
        rest = [c for c in rest if table.is_numeric(c) or any(map(is_pending, table.columns[c]))]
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
    unknown = [c for c in owners if not owners[c] and column_key(c) not in (UNNAMED, "")]
    if unknown:
        cell = unknown[0]
        raise InputError(
            f"{table.place(cells.index(cell))}: holds {cell!r}, not {name!r}; remove the row, or "
            "for a campaign, name each property with --property"
        )
    return name, [None if owners[cell] == name else owners[cell] for cell in cells]


def _superseded(table: Table) -> set[int]:
    """The rows of an exported history that later rows correct, or that were retracted."""
    own = table.find("number")
    corrects = table.find("supersedes")
    if not (own and corrects):
        return set()
    gone = set(table.numbers(corrects)) - {None}
    statuses = table.columns.get(table.find("status") or "", [])
    retracted = {row for row, status in enumerate(statuses) if status == RETRACTED}
    return retracted | {row for row, number in enumerate(table.numbers(own)) if number in gone}
