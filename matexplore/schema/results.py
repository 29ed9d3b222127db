"""Results tables: a column for each property, or a row for each value as in an export."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.tables import numbers
from matexplore.tables.cells import SOUND_STATUSES, is_missing, is_pending, marks_gap, outcome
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
    """The results that a table holds.

    `name` is the main property's, and `rows` holds the table's row of each measurement. `unread`
    lists the columns of numbers that were not read.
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
    property_column = table.find("property")
    value_column = table.find(UNNAMED)
    if property_column and value_column:
        name, property_of_row = _long_form(table, property_column, name, others)
        read = {value_column: property_of_row}
        unread = []
    else:
        name, property_of = _wide_form(table, name, others, names=listed(written.columns))
        read = {column: [property_of[column]] * len(table) for column in property_of}
        unread = [column for column in value_columns(table, [name, *others]) if column not in read]
    by_row = dict(_measurements_by_row(table, ids, read, main=name))
    names = " or ".join(map(repr, read)) or "'status'"
    if not any(by_row.values()) and not any(_awaits_results(table, column) for column in read):
        raise InputError(f"{table.origin}: the column {names} is empty; fill it in first")
    if empty := list(by_row.values()).count([]):
        log.info("%s: passed over %d rows with no result yet under %s", table.origin, empty, names)
    measurements = [measurement for results in by_row.values() for measurement in results]
    rows = [row for row, results in by_row.items() for _ in results]
    return Sheet(name, measurements, rows, unread=list(filter(table.is_numeric, unread)))


def property_names(main: str | None, others: Sequence[str]) -> list[str]:
    """The main property's name, if it has one, and then the others."""
    return [main, *others] if main else list(others)


def value_columns(table: Table, others: Sequence[str | None] = ()) -> list[str]:
    """The columns that are neither remarks, error bars nor those of `others`."""
    no_values = {"time", *error_bar_keys(*table.columns, *others)}
    for key in map(column_key, table.columns):  # the ends of a predicted interval
        no_values.update(key.removesuffix("prediction") + end for end in ("low", "high"))
    taken = set(paired(filter(None, others), table.columns).values())
    return [
        column
        for column in table.columns
        if not (column in taken or is_remark(column) or column_key(column) in no_values)
    ]


def _awaits_results(table: Table, column: str) -> bool:
    """Whether a column holds no numbers, but says somewhere that one is pending."""
    return not table.is_numeric(column) and any(map(is_pending, table.columns[column]))


def _measurements_by_row(
    table: Table, ids: Sequence[str], read: dict[str, list[str | None]], main: str | None
) -> Iterator[tuple[int, list[Measurement]]]:
    """Each row with its measurements. `read` gives each cell's property, by column of values."""
    notes = _remarks(table, table.find(*NOTES))
    statuses = _remarks(table, table.find("status"))
    dates = _remarks(table, _date_column(table))
    outcomes = list(map(outcome, statuses))
    superseded = _superseded(table)
    values = _values(table, read, outcomes)
    sds = {}
    for column, properties in read.items():
        alias = None if any(properties) else main
        sds[column] = _error_bars(table, column, alias, is_alone=len(read) == 1)

    for row in range(len(table)):
        if row in superseded:
            continue
        place = table.place(row)
        typed = {column: table.columns[column][row] for column in read}
        if outcomes[row]:
            note = _with_readings(notes[row], typed)
            failure = Measurement.of(ids[row], outcomes[row], note=note, origin=place)
            yield row, [replace(failure, date=dates[row])]
            continue
        sign = _SIGNS.get(column_key(statuses[row]).rstrip(".!"))
        if sign is None and any(values[column][row] is not None for column in read):
            raise InputError(
                f"{place}: has a value beside the status {statuses[row]!r}, which matexplore does "
                "not know; write measured, failed or impossible there, or clear the value"
            )
        results = []
        for column, cell in typed.items():
            value = outcome(cell) or values[column][row]
            if value is None:
                continue
            if sign and isinstance(value, float):
                value = numbers.with_bound(sign, value)
            sd = sds[column][row]
            result = Measurement.of(ids[row], value, sd, note=notes[row], origin=place)
            results.append(replace(result, property=read[column][row], date=dates[row]))
        yield row, results


def _remarks(table: Table, column: str | None) -> list[str]:
    """A column's text with empty cells for gaps; all are empty if there is no such column."""
    if not column:
        return [""] * len(table)
    return ["" if is_missing(cell) else cell for cell in table.text(column)]


def _values(
    table: Table, columns: Collection[str], outcomes: Sequence[str | None]
) -> dict[str, list[float | str | None]]:
    """The numbers and bounds in each column, with None for gaps and for runs that failed."""
    blanked = {
        column: _without_outcomes(table.text(column), outcomes)
        for column in columns
        if any(outcomes) or not isinstance(table.columns[column], Numbers)
    }
    table = table.with_columns(blanked)
    return {column: table.numbers_or_bounds(column) for column in columns}


def _with_readings(note: str, typed: dict[str, str]) -> str:
    """A failed run's note, with what the run read: no measurement, but not to be thrown away."""
    readings = [f"({column}: {cell})" for column, cell in typed.items() if not marks_gap(cell)]
    return " ".join([note, *readings])


def _without_outcomes(cells: Sequence[str], outcomes: Sequence[str | None]) -> list[str]:
    """A column that is empty wherever it, or the status, says "failed" or "impossible"."""
    return [
        "" if status or outcome(cell) else cell
        for cell, status in zip(cells, outcomes, strict=True)
    ]


def _date_column(table: Table) -> str | None:
    # The `time` of an export, which has a column `property`, is when its row was recorded.
    time = None if table.find("property") else table.find("time")
    fallback = time if time and not table.is_numeric(time) else None
    return next(filter(names_a_date, table.columns), fallback)


def _error_bars(table: Table, column: str, alias: str | None, is_alone: bool) -> list[float | None]:
    """Each row's error bar for the values in `column`, which `is_alone` if no other is read.

    `alias` is the name of the property in that column, which may be headed just `value`.
    """
    # Beside `mean`, as in a table of suggestions, `sd` is that of the prediction.
    has_predictions = table.find("mean") not in (None, column)
    plain_names = [] if has_predictions else ["sd"]
    names = error_bar_keys(column, alias)
    if is_alone:
        names += plain_names
    elif (plain := table.find(*plain_names)) and any(table.columns[plain]):
        raise InputError(
            f"{table.origin}: cannot tell which property {plain!r} belongs to; "
            f"name it like '{column}_sd'"
        )
    sd_column = table.find(*names)
    if not sd_column:
        return [None] * len(table)
    cells = table.columns[sd_column]
    if isinstance(cells, Numbers):
        return table.numbers(sd_column)
    bare = ["" if outcome(cell) else cell.removeprefix("±").strip() for cell in cells]
    return table.with_columns({sd_column: bare}).numbers(sd_column)


def _wide_form(
    table: Table, name: str | None, others: Sequence[str], names: str
) -> tuple[str | None, dict[str, str | None]]:
    """The main property's name, and the property of each column that is to be read.

    That property is None for the main one. `names` lists all columns, for messages.
    """
    column_of = paired(property_names(name, others), table.columns)
    property_of: dict[str, str | None] = {
        column: other for other, column in column_of.items() if other != name
    }
    may_be_main = value_columns(table, others)
    if name:
        main = column_of.get(name) or find(may_be_main, UNNAMED)
        may_be_main = [main] if main else []
    elif len(may_be_main) > 1 or property_of:
        may_be_main = [
            column
            for column in may_be_main
            if table.is_numeric(column) or _awaits_results(table, column)
        ]
    if len(may_be_main) == 1:
        main = may_be_main[0]
        return name or main, {main: None, **property_of}
    has_only_statuses = table.find("status") and not value_columns(table)
    if not may_be_main and (property_of or has_only_statuses):
        return name, property_of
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
    """The main property's name, and the property that `column` gives each row: None if the main."""
    cells = table.columns[column]
    wanted = dict.fromkeys(property_names(name, others))
    property_of = {cell: find(wanted, cell) for cell in dict.fromkeys(cells)}
    if name is None:  # the main property is then the first that was not asked for
        name = next((cell for cell, known in property_of.items() if cell and not known), None)
        if name:
            property_of = {cell: known or find([name], cell) for cell, known in property_of.items()}
    for cell, known in property_of.items():
        if not known and column_key(cell) not in (UNNAMED, ""):
            raise InputError(
                f"{table.place(cells.index(cell))}: holds {cell!r}, not {name!r}; remove the row, "
                "or for a campaign, name each property with --property"
            )
    return name, [None if property_of[cell] == name else property_of[cell] for cell in cells]


def _superseded(table: Table) -> set[int]:
    """The rows of an exported history that later rows correct, or that were retracted."""
    number_column = table.find("number")
    supersedes_column = table.find("supersedes")
    if not (number_column and supersedes_column):
        return set()
    corrected = set(table.numbers(supersedes_column)) - {None}
    rows = {row for row, number in enumerate(table.numbers(number_column)) if number in corrected}
    statuses = table.columns.get(table.find("status") or "", [])
    return rows | {row for row, status in enumerate(statuses) if status == RETRACTED}
