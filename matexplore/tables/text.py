"""The rows of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from matexplore.errors import InputError, one_line
from matexplore.tables.cells import is_number
from matexplore.tables.header import HEAD, Cells, has_id_name, tidy

EVALUATED = re.compile(r"'*[=+\-@\t\r]")  # by a spreadsheet, so we write an apostrophe before it
_END = "\0end"


def text_rows(path: Path, lines: int | None = None) -> Cells:
    """All of them, or those in the first `lines`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read() if lines is None else "".join(islice(file, lines))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8' or .xlsx") from error
    try:
        separator = max("\t;,|", key=lambda separator: _fitness(text[:100_000], separator))
    except csv.Error as error:
        raise InputError(f"{path}: is not a table ({one_line(error)}); save it as CSV") from error
    rows = _checked(text, separator, path) if '"' in text else _split(text, separator)
    if "'" in text:
        rows = ([c[1:] if c[:1] == "'" and EVALUATED.match(c) else c for c in row] for row in rows)
    try:
        return Cells(tidy(rows), separator)
    except csv.Error as error:
        raise InputError(f"{path}: is not a table ({one_line(error)}); save it as CSV") from error


def _split(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _fitness(text: str, separator: str) -> tuple[bool, int, int]:
    """The right separator uncovers the id column's name, or else the most numbers or cells."""
    rows = [cells for _, cells in tidy(islice(_split(text, separator), HEAD)) if len(cells) > 1]
    numbers = sum(is_number(cell) for cells in rows for cell in cells[:HEAD])
    return any(map(has_id_name, rows)), numbers, len(rows)


def _checked(text: str, separator: str, path: Path) -> Iterator[list[str]]:
    """The rows, unless a stray quote has made one cell of several. Notes may hold line breaks."""
    # Prose has a space after each comma, and rows have none, unless all of them are padded.
    splits = re.compile(re.escape(separator) + "(?! )")
    if not splits.search(text[:1000]):
        splits = re.compile(re.escape(separator))
    line = 0
    try:
        for line, cells in enumerate(_split(f"{text}\n{_END}", separator), start=1):
            if cells == [_END]:
                return
            for number, cell in enumerate(cells):
                if "\n" in cell and (
                    cell.endswith(_END)
                    or cell[0] in ("\n", separator)
                    or len(splits.findall(cell.partition("\n")[2])) >= min(max(number, 1), 2)
                ):
                    raise _stray_quote(path, line)
            yield cells
    except csv.Error as error:  # a cell has grown past the limit of the csv module
        raise _stray_quote(path, line + 1) from error


def _stray_quote(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, row {line}: a quotation mark is not closed in this row, and would swallow the "
        "next ones; close or remove it, and write out what a ditto mark stands for"
    )
