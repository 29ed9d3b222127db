"""Finding the header among a file's rows, and what lies around the data: titles, units, totals."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.tables.cells import hold_numbers, is_no_number, is_number, outcome
from matexplore.tables.names import ID_NAMES, INDEX, MATERIAL_NAMES, column_key

log = logging.getLogger(__name__)

NumberedRows = list[tuple[int, list[str]]]  # each with its number in the file


class Cells(NamedTuple):
    """What a file holds. The fields from `worksheet` on are a workbook's.

    `others` are its other titles, quoted. Each of `merged` is a column, from 0, and the first and
    last line of a cell that spans rows.
    """

    rows: NumberedRows
    separator: str = ""
    worksheet: str = ""
    others: Sequence[str] = ()
    exact: Collection[str] = frozenset()
    merged: Sequence[tuple[int, int, int]] = ()


HEAD = 50  # rows searched for the header
MAX_COLUMNS = 16_384  # as in a workbook
_SUMMARIES = ("total", "sum", "mean", "average")
_NO_UNIT = re.compile(r"[-\u2013\u2014\[\]()]*|units?", re.IGNORECASE)


def tidy(rows: Iterable[Sequence[str]], first: int = 1) -> NumberedRows:
    """Numbered rows, without padding, trailing empty cells or empty rows."""
    kept = []
    for line, row in enumerate(rows, start=first):
        cells = list(map(str.strip, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append((line, cells))
    return kept


def has_id_name(cells: list[str]) -> bool:
    return len(cells) > 1 and any(column_key(cell) in ID_NAMES + MATERIAL_NAMES for cell in cells)


def header_row(rows: NumberedRows, origin: str) -> int:
    """The row that names an id column; else the fullest row of words, above any as full."""
    head = [cells for _, cells in rows[:HEAD]]
    widths = [len(cells) - cells[1:].count("") for cells in head]
    worded = [row for row, cells in enumerate(head) if not any(map(_is_value, cells))]
    widest = max((widths[row] for row in worded), default=0)
    for name in ID_NAMES + MATERIAL_NAMES:
        for row, cells in enumerate(head):
            is_wide = len(cells) > 1 and (name == "id" or widths[row] >= widest)
            if is_wide and name in map(column_key, cells):
                return row
    if head and head[0][:2] == ["", "0"]:  # pandas numbers unnamed columns
        return 0
    start = next((row for row in worded if widths[row] == widest), None)
    if start is None or any(widths[row] >= widest > 1 for row in range(start)):
        raise InputError(
            f"{origin}: found no header above rows of numbers; "
            "begin the table with a row of column names"
        )
    # A title may be as wide as a narrow table. Then its next row has words above the numbers.
    row = start + 1
    while row in worded:
        is_next = rows[row][0] == rows[row - 1][0] + 1
        heads, is_units = _over_numbers(head[row], head[row + 1 :])
        recurs = any(
            a == b != ""
            for below in head[row + 1 :]
            for a, b in zip(head[row], below, strict=False)
        )
        if widths[row] == widest and heads and not (recurs or (is_units and is_next)):
            start = row
        row += 1
    return start


def transposed(rows: NumberedRows, origin: str, cure: str) -> list[Sequence[str]]:
    """The columns under the header, which is the first of `rows`."""
    width = len(rows[0][1])
    if width > MAX_COLUMNS:
        raise InputError(f"{origin}: has more than {MAX_COLUMNS:,} columns; drop some")
    for line, cells in rows[1:]:
        if len(cells) > width:
            raise InputError(
                f"{origin}, row {line}: has more cells than the header has names{cure}"
            )
        cells += [""] * (width - len(cells))
    return list(map(list, zip(*(cells for _, cells in rows[1:]), strict=True)))


def named_columns(
    header: list[str], lines: Sequence[int], columns: list[Sequence[str]], origin: str
) -> tuple[Sequence[int], dict[str, Sequence[str]]]:
    """The rows of data, by their `lines`, and the columns by name."""
    start, stop = 0, len(lines)
    head = [[column[row] for column in columns] for row in range(min(stop, HEAD))]
    while start < min(stop, 2):  # Origin saves a row of units, and one of comments
        first, below = head[start], head[start + 2 :] or head[start + 1 :]
        if not (all(map(_NO_UNIT.fullmatch, first)) or _over_numbers(first, below)[1]):
            break
        log.info("%s: passed over row %d, which holds units", origin, lines[start])
        start += 1
    while start < stop and _sums_up(column[stop - 1] for column in columns):
        stop -= 1
        log.warning("%s: passed over row %d, which sums up the others", origin, lines[stop])
    if start == stop:
        raise InputError(f"{origin}: has a header but no rows; fill it in first")
    spellings = Counter(re.sub(r"[\s_]", "", name) for name in header if name)
    for name in (name for name, times in spellings.items() if times > 1):
        raise InputError(f"{origin}: has two columns called {name!r}; rename one of them")
    named: dict[str, Sequence[str]] = {}
    for number, (name, whole) in enumerate(zip(header, columns, strict=True), start=1):
        column = whole if stop - start == len(lines) else whole[start:stop]
        if name and not name.startswith("Unnamed: "):  # which is how pandas reads its index back
            named[name] = column
        elif any(column) and not name.startswith("Unnamed: 0."):
            named[f"column {number}" if named else INDEX] = column
    return lines[start:stop], named


def _sums_up(cells: Iterable[str]) -> bool:
    return column_key(next(filter(None, cells), "")).rstrip(":") in _SUMMARIES


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(outcome(cell))


def _over_numbers(cells: list[str], below: list[list[str]]) -> tuple[bool, bool]:
    """Whether a row has words above numbers; and if so, whether they are units.

    They are if it has no value, and nothing above the first column of text, such as the ids.
    """
    if any(map(_is_value, cells)):
        return False, False
    columns = [[row[n] for row in below if n < len(row) and row[n]] for n in range(len(cells))]
    kinds = [(cell, hold_numbers(column)) for cell, column in zip(cells, columns, strict=True)]
    heads = any(is_numeric and not is_no_number(cell) for cell, is_numeric in kinds)
    texts = (cell for (cell, num), column in zip(kinds, columns, strict=True) if column and not num)
    return heads, heads and bool(_NO_UNIT.fullmatch(next(texts, "")))
