"""Finding the header among a file's rows, and what lies around the data: titles, units, totals."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from matexplore.errors import InputError
from matexplore.tables.cells import hold_numbers, is_missing, is_number, marks_gap, outcome
from matexplore.tables.names import ID_NAMES, INDEX, MATERIAL_NAMES, column_key
from matexplore.tables.table import Numbers, cells_at

log = logging.getLogger(__name__)

NumberedRows = list[tuple[int, list[str]]]  # each with its number in the file


HEAD = 50  # rows searched for the header
MAX_COLUMNS = 16_384  # as in a workbook
_MOST_UNIT_ROWS = 2  # Origin saves a row of units, and one of comments
_SUMMARIES = ("total", "sum", "mean", "average")
_NO_UNIT = re.compile(r"[-\u2013\u2014\[\]()]*|units?", re.IGNORECASE)
_TYPE = re.compile(  # as pandas, R, databases and other optimisers name them
    r"[<(\[]?(?:d?types?|data|metadata|str|string|text|object|chr|char|varchar|factor|fct|category"
    r"|categorical|nominal|ordinal|discrete|continuous|numeric|numerical|number|num|real|dbl|double"
    r"|(?:float|int)\d*|integer|bool|boolean|lgl|date|datetime|input|output|parameter|feature"
    r"|target|objective|response)[>)\]]?",
    re.IGNORECASE,
)


def tidy(rows: Iterable[Sequence[str]]) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows, without padding, trailing empty cells or empty rows."""
    for line, row in enumerate(rows, start=1):
        cells = list(map(str.strip, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def has_id_name(cells: list[str]) -> bool:
    return len(cells) > 1 and any(column_key(cell) in ID_NAMES + MATERIAL_NAMES for cell in cells)


def header_row(rows: NumberedRows, origin: str) -> int:
    """The index of the header among `rows`.

    That is the row which names an id column, or else the first of the fullest rows of words.
    """
    head = [cells for _, cells in rows[:HEAD]]
    widths = [len(cells) - cells[1:].count("") for cells in head]  # an index has no name
    rows_of_words = [row for row, cells in enumerate(head) if not any(map(_is_value, cells))]
    widest = max((widths[row] for row in rows_of_words), default=0)
    for name in ID_NAMES + MATERIAL_NAMES:
        for row, cells in enumerate(head):
            is_wide = len(cells) > 1 and (name == "id" or widths[row] >= widest)
            if is_wide and name in map(column_key, cells):
                return row
    if head and head[0][:2] == ["", "0"]:  # pandas numbers unnamed columns
        return 0

    header = next((row for row in rows_of_words if widths[row] == widest), None)
    above = [row for row in range(header or 0) if not head[row][0].startswith("#")]
    has_data_above = widest > 1 and any(widths[row] >= widest for row in above)
    if header is None or has_data_above:
        raise InputError(
            f"{origin}: found no header above rows of numbers; "
            "begin the table with a row of column names"
        )

    # A title may be as wide as a narrow table. Then the row after a gap has words above numbers.
    lines = [line for line, _ in rows[:HEAD]]
    row = header + 1
    while row in rows_of_words:
        follows_a_gap = lines[row] > lines[row - 1] + 1
        if follows_a_gap and widths[row] == widest:
            below = head[row + 1 :]
            if _has_words_above_numbers(head[row], below) and not _recurs_below(head[row], below):
                header = row
        row += 1
    return header


def count_rows_of_units(rows: NumberedRows, origin: str) -> int:
    """How many of the first `rows` under the header hold units, types or comments."""
    head = [cells for _, cells in rows[:HEAD]]
    count = 0
    while count < min(len(head), _MOST_UNIT_ROWS):
        below = head[count + 2 :] or head[count + 1 :]
        if not (_are_types(head[count]) or _are_units(head[count], below)):
            break
        line, _ = rows[count]
        log.info("%s: passed over row %d, which holds units or types", origin, line)
        count += 1
    return count


def named_columns(
    header: Sequence[str], lines: Sequence[int], columns: Sequence[Sequence[str]], origin: str
) -> tuple[Sequence[int], dict[str, Sequence[str]]]:
    """The line numbers of the data, and its columns by name. Empty rows and totals are dropped."""
    rows = _filled_rows(columns, len(lines))
    while rows and _is_summary(column[rows[-1]] for column in columns):
        log.warning("%s: passed over row %d, which sums up the others", origin, lines[rows[-1]])
        rows = rows[:-1]
    if not rows:
        raise InputError(f"{origin}: has a header but no rows; fill it in first")
    if len(rows) < len(lines):
        lines = [lines[row] for row in rows]
        columns = [cells_at(column, rows) for column in columns]
    spellings = Counter(re.sub(r"[\s_]", "", name) for name in header if name)
    for name, times in spellings.items():
        if times > 1:
            raise InputError(f"{origin}: has two columns called {name!r}; rename one of them")
    named: dict[str, Sequence[str]] = {}
    for number, (name, column) in enumerate(zip(header, columns, strict=True), start=1):
        if name and not name.startswith("Unnamed: "):  # which is how pandas reads its index back
            named[name] = column
        elif any(column) and not name.startswith("Unnamed: 0."):
            named[f"column {number}" if named else INDEX] = column
    return lines, named


def _filled_rows(columns: Sequence[Sequence[str]], count: int) -> Sequence[int]:
    """The rows, of `count`, that hold more than marks of a missing value."""
    import numpy as np

    is_empty = np.ones(count, dtype=bool)
    for column in columns:
        if isinstance(column, Numbers):
            is_empty &= np.isnan(column.values)
    empty = np.flatnonzero(is_empty).tolist()
    for column in columns:
        empty = [row for row in empty if is_missing(column[row])]
    return np.delete(np.arange(count), empty).tolist() if empty else range(count)


def _recurs_below(cells: list[str], below: list[list[str]]) -> bool:
    """Whether one of a row's words comes again in the same column, as it does in data."""
    return any(a == b != "" for row in below for a, b in zip(cells, row, strict=False))


def _is_summary(cells: Iterable[str]) -> bool:
    """Whether a row's first filled cell is a word such as "Total:"."""
    first = next(filter(None, cells), "")
    return column_key(first).rstrip(":") in _SUMMARIES


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(outcome(cell))


def _has_words_above_numbers(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds no value, and has a word above some column of numbers."""
    if any(map(_is_value, cells)):
        return False
    return any(
        not marks_gap(cell) and hold_numbers(_filled_cells(below, column))
        for column, cell in enumerate(cells)
    )


def _are_units(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row has words above numbers, and at most a type above the first column of text.

    That column mostly holds the ids, so a row of data would have a word there.
    """
    if not _has_words_above_numbers(cells, below):
        return False
    for column, cell in enumerate(cells):
        filled = _filled_cells(below, column)
        if filled and not hold_numbers(filled):
            return _is_type_or_nothing(cell)
    return True


def _filled_cells(rows: list[list[str]], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column]]


def _is_type_or_nothing(cell: str) -> bool:
    return bool(_NO_UNIT.fullmatch(cell) or _TYPE.fullmatch(cell))


def _are_types(cells: list[str]) -> bool:
    """Whether a row only names types. A single word, such as "text", may as well be data."""
    if all(map(_NO_UNIT.fullmatch, cells)):
        return True
    return len(cells) > 1 and all(map(_is_type_or_nothing, cells))
