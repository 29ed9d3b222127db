"""CSV, TSV and xlsx tables in and out. Every cell is text until a caller asks for numbers."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path
from typing import TYPE_CHECKING

from matexplore.errors import InputError, one_line, unreadable
from matexplore.files import PathLike, write_bytes
from matexplore.tables import numbers

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

ID_NAMES = ("id", "materialid", "tag", "candidate", "crystalname", "name", "material", "formula")
FORMULA_NAMES = ("formula", "composition", "prettyformula", "formulapretty", "chemicalformula")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx")
CGCNN_LABELS = "id_prop.csv"  # ids and values, with no header
MAX_BYTES = 1 << 30
_SUMMARIES = ("total", "sum", "mean", "average")
_NO_VALUE = ("na", "n/a", "nan", "none", "null", "inf")
_HEAD = 50  # rows searched for the header
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # what a spreadsheet would evaluate

Rows = list[tuple[int, list[str]]]


def column_key(name: str) -> str:
    """Column names match without regard to case, spaces or underscores."""
    return re.sub(r"[\s_]", "", name).casefold()


@dataclass(frozen=True)
class Table:
    """`lines` holds each row's number in the file; `columns` holds all but the id column."""

    path: Path
    lines: list[int]
    ids: list[str]
    columns: dict[str, list[str]]
    separator: str
    id_name: str

    def find(self, *names: str) -> str | None:
        """The file's own spelling of the first of `names` that it has."""
        spellings = {column_key(column): column for column in self.columns}
        return next((spellings[k] for k in map(column_key, names) if k in spellings), None)

    def is_numeric(self, column: str) -> bool:
        """Whether a column is meant as numbers; `numbers` then names any cell that is not."""
        filled = list(islice(filter(None, self.columns[column]), 1000))
        return bool(filled) and 2 * sum(map(_is_number, filled)) >= len(filled)

    def numbers(self, column: str) -> list[float | None]:
        """A column's finite numbers, with None for empty cells."""
        cells = self.columns[column]
        try:
            values = [float(cell) if cell else None for cell in cells]
            plain = math.isfinite(sum(filter(None, values))) and "_" not in "".join(cells)
            if plain and self.separator != ";":
                return values
        except ValueError:
            pass
        mark = self._decimal_mark(column)
        values = [numbers.parse(cell, mark) for cell in cells]
        for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
            if cell and (value is None or not math.isfinite(value)):
                mixed = value is None and numbers.readings(cell)
                cause = "mixes decimal marks with other rows" if mixed else "is not a finite number"
                cure = "correct the cell" + " (a missing result is left empty)" * (
                    cell.lower() in _NO_VALUE
                )
                raise InputError(f"{self.place(row, column)}: {cell!r} {cause}; {cure}")
        return values

    def numbers_or_bounds(self, column: str) -> list[float | str | None]:
        """As `numbers`, but a cell may be a bound, which comes as text such as "<0.5"."""
        signs, cells = zip(*map(numbers.split_bound, self.columns[column]), strict=True)
        values = replace(self, columns={**self.columns, column: list(cells)}).numbers(column)
        return [f"{sign}{v!r}" if sign else v for sign, v in zip(signs, values, strict=True)]

    def place(self, row: int, column: str | None = None) -> str:
        return f"{self.path}, row {self.lines[row]}" + (f", column {column!r}" if column else "")

    def _decimal_mark(self, column: str) -> str:
        cells = self.columns[column]
        marks = numbers.decimal_marks(cells) or numbers.decimal_marks(
            cell for other in self.columns.values() for cell in other[:1000]
        )
        if len(marks) == 1:
            return marks.pop()
        doubtful = [row for row, cell in enumerate(cells) if "," in cell and _is_number(cell)]
        if not doubtful or numbers.decimal_marks(cells):
            return "."
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        if self.separator == ";" and not any(re.fullmatch(r"-?\d{3}", cell) for cell in cells):
            return ","
        raise InputError(
            f"{self.place(doubtful[0], column)}: the comma in {cells[doubtful[0]]!r} could mark "
            "decimals or thousands; write a decimal point, and no thousands separator"
        )


def read_table(path: PathLike) -> Table:
    """Read a table with a header and an id column, skipping titles and empty rows."""
    path = Path(path)
    rows, separator = _read_rows(path)
    if path.name.lower() == CGCNN_LABELS and _lacks_header(rows):
        rows = [(0, ["id", "value"]), *dropwhile(lambda row: len(row[1]) < 2, rows)]
    return _table(path, rows, separator, _header_row(rows, path))


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame, as if read from a file. Its ids are in an id column, or in its index."""
    import pandas as pd

    names = [str(name) for name in frame.columns]
    keys = set(map(column_key, names))
    is_numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    if is_numbered and keys.isdisjoint(ID_NAMES):
        raise InputError("the DataFrame has no ids; call a column 'id', or give its index a name")
    has_index = not is_numbered and "id" not in keys
    rows = [
        ["" if pd.isna(cell) else str(cell) for cell in row]
        for row in frame.itertuples(index=has_index, name=None)
    ]
    tidy = _tidy([["id"] * has_index + names, *rows])
    return _table(Path("the DataFrame"), [(line - 1, cells) for line, cells in tidy], ",", 0)


def _table(path: Path, rows: Rows, separator: str, start: int) -> Table:
    """`rows[start]` is the header."""
    header, body = rows[start][1], rows[start + 1 :]
    for line, cells in body:
        if len(cells) > len(header):
            raise InputError(
                f"{path}, row {line}: has more cells than the header has names; name every "
                f"column, and quote any cell that contains {separator!r}"
            )
        cells += [""] * (len(header) - len(cells))
    while body and column_key(next(filter(None, body[-1][1]))).rstrip(":") in _SUMMARIES:
        log.warning("%s: passed over row %d, which sums up the others", path, body.pop()[0])
    if not body:
        raise InputError(f"{path}: has a header but no rows; fill it in first")
    columns = [list(column) for column in zip(*(cells for _, cells in body), strict=True)]
    keys = [column_key(name) for name in header]
    for name, key in zip(header, keys, strict=True):
        if key and keys.count(key) > 1:
            raise InputError(f"{path}: has two columns called {name!r}; rename one of them")

    first = next(index for index, column in enumerate(columns) if keys[index] or any(column))
    id_index = next((keys.index(name) for name in ID_NAMES if name in keys), first)
    ids = columns[id_index]
    if "" in ids:
        raise InputError(f"{path}, row {body[ids.index('')][0]}: has no id; add one or delete it")
    # A first column with no name and no ids in it is the row index that pandas and R write.
    named = {
        header[index] or f"column {index + 1}": column
        for index, column in enumerate(columns)
        if index != id_index and (keys[index] or (index > first and any(column)))
    }
    return Table(path, [line for line, _ in body], ids, named, separator, header[id_index])


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write CSV, TSV or xlsx, by suffix. No text is left for a spreadsheet to evaluate."""
    suffix = Path(path).suffix.lower()
    if suffix != ".xlsx":
        write_bytes(path, csv_text(table, "\t" if suffix == ".tsv" else ",").encode())
        return
    import pandas as pd

    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for cell in (cell for row in writer.book.worksheets[0].iter_rows() for cell in row):
            if isinstance(cell.value, str):
                cell.data_type = "s"
    write_bytes(path, content.getvalue())


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    safe = table.map(_escape).rename(columns=_escape)
    return safe.to_csv(index=False, sep=separator, lineterminator="\n")


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _is_number(cell: str) -> bool:
    return bool(numbers.readings(numbers.split_bound(cell)[1]))


def _read_rows(path: Path) -> tuple[Rows, str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than {MAX_BYTES >> 30} GiB; split it")
        if path.suffix.lower() == ".xlsx":
            return _tidy(_sheet_cells(path)), ","
        text = path.read_text(encoding="utf-8-sig")
        separator = max("\t;,|", key=lambda separator: _separator_score(text, separator))
        return _tidy(list(map(_unescape, row)) for row in _text_cells(text, separator)), separator
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8' or .xlsx") from error
    except OSError as error:
        raise unreadable(path, error) from error
    except csv.Error as error:
        raise InputError(f"{path}: is not a table ({one_line(error)}); save it as CSV") from error


def _text_cells(text: str, separator: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _sheet_cells(path: Path) -> list[list[str]]:
    import pandas as pd

    try:
        sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:  # openpyxl raises whatever its zip and XML readers do
        raise InputError(f"{path}: is not an xlsx workbook ({one_line(error)})") from error
    return [[str(cell) for cell in row] for row in sheet.itertuples(index=False)]


def _tidy(rows: Iterable[Sequence[str]]) -> Rows:
    """Numbered rows, without padding, trailing empty cells or empty rows."""
    tidy = []
    for line, row in enumerate(rows, start=1):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            tidy.append((line, cells))
    return tidy


def _separator_score(text: str, separator: str) -> tuple[bool, int]:
    """The right separator uncovers the id column's name, or else splits the most rows."""
    rows = [cells for _, cells in _tidy(islice(_text_cells(text[:100_000], separator), _HEAD))]
    return any(map(_names_an_id, rows)), sum(len(cells) > 1 for cells in rows)


def _names_an_id(cells: list[str]) -> bool:
    return len(cells) > 1 and any(column_key(cell) in ID_NAMES for cell in cells)


def _lacks_header(rows: Rows) -> bool:
    """Whether the first row of several cells is already an id and a value."""
    cells = next((cells for _, cells in rows if len(cells) > 1), [])
    if len(cells) != 2 or _names_an_id(cells):
        return False
    return cells[1].lower() in _NO_VALUE or not re.fullmatch(r"[A-Za-z]\D*", cells[1])


def _is_data(cells: list[str]) -> bool:
    """Whether a row holds a number, or marks all its values as missing. Na is sodium."""
    missing = [cell.lower() in _NO_VALUE and cell != "Na" for cell in cells[1:]]
    return any(map(_is_number, cells[1:])) or (bool(missing) and all(missing))


def _is_title(rows: list[list[str]]) -> bool:
    """Whether the first row has fewer cells than a row of names just below it."""
    filled = [sum(map(bool, cells)) for cells in rows[:2]]
    return len(rows) > 2 and filled[0] < filled[1] and not _is_data(rows[1]) and _is_data(rows[2])


def _header_row(rows: Rows, path: Path) -> int:
    head = [cells for _, cells in rows[:_HEAD]]
    for name in ID_NAMES:
        for index, cells in enumerate(head):
            if len(cells) > 1 and name in map(column_key, cells):
                return index
    # Failing that, the header is the fullest row above the first one that holds a number.
    data = next(
        (i for i, cells in enumerate(head) if _is_data(cells) and not _is_title(head[i:])), None
    )
    if data is not None and head[data][:2] == ["", "0"]:  # pandas numbers unnamed columns
        return data
    above = [(sum(map(bool, cells)), i) for i, cells in enumerate(head[:data]) if len(cells) > 1]
    if data is None or not above:
        for index, cells in enumerate(head):  # formulas, with no numbers beside them
            keys = set(map(column_key, cells))
            if keys.intersection(FORMULA_NAMES) or (data is None and keys.intersection(ID_NAMES)):
                return index
        raise InputError(
            f"{path}: found no header above rows of numbers; "
            "begin the table with a row of column names, one of them 'id' or 'formula'"
        )
    return max(above)[1]
