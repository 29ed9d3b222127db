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
    """What a file holds. The last three fields are a workbook's; `others` are its quoted titles."""

    rows: NumberedRows
    separator: str = ""
    worksheet: str = ""
    others: Sequence[str] = ()
    exact: Collection[str] = frozenset()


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
        if widths[row] == widest and heads and not (is_units and is_next):
            start = row
        row += 1
    return start


def named_columns(
    rows: NumberedRows, origin: str, cure: str
) -> tuple[list[int], dict[str, list[str]]]:
    """The number of each row of data, and the columns. The first of `rows` is the header."""
    header, body = rows[0][1], rows[1:]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{origin}: has more than {MAX_COLUMNS:,} columns; drop some")
    for line, cells in body:
        if len(cells) > len(header):
            raise InputError(
                f"{origin}, row {line}: has more cells than the header has names{cure}"
            )
        cells += [""] * (len(header) - len(cells))
    for _ in ("units", "comments"):  # Origin saves a row of each
        first, below = body[0][1] if body else ["0"], [cells for _, cells in body[1:HEAD]]
        if all(map(_NO_UNIT.fullmatch, first)) or _over_numbers(first, below[1:] or below)[1]:
            log.info("%s: passed over row %d, which holds units", origin, body.pop(0)[0])
    while body and column_key(next(filter(None, body[-1][1]))).rstrip(":") in _SUMMARIES:
        log.warning("%s: passed over row %d, which sums up the others", origin, body.pop()[0])
    if not body:
        raise InputError(f"{origin}: has a header but no rows; fill it in first")
    spellings = Counter(re.sub(r"[\s_]", "", name) for name in header if name)
    for name in (name for name, times in spellings.items() if times > 1):
        raise InputError(f"{origin}: has two columns called {name!r}; rename one of them")
    columns: dict[str, list[str]] = {}
    transposed = zip(*(cells for _, cells in body), strict=True)
    for number, (name, column) in enumerate(zip(header, transposed, strict=True), start=1):
        if name.startswith("Unnamed: "):  # how pandas reads its own index back
            name = INDEX
        if name or (any(column) and not header[number - 1].startswith("Unnamed: 0.")):
            columns[name or (f"column {number}" if columns else INDEX)] = list(column)
    return [line for line, _ in body], columns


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
