"""A CSV, TSV or xlsx file, or a DataFrame, as a table."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from matexplore.errors import InputError, unreadable
from matexplore.files import PathLike
from matexplore.outputs import TABLE_SUFFIXES
from matexplore.tables.cells import marks_gap
from matexplore.tables.header import (
    HEAD,
    MAX_COLUMNS,
    NumberedRows,
    count_rows_of_units,
    has_id_name,
    header_row,
    named_columns,
)
from matexplore.tables.names import FORMULA_NAMES, column_key, find
from matexplore.tables.numbers import may_group_thousands
from matexplore.tables.table import Numbers, Table
from matexplore.tables.text import TextFile
from matexplore.tables.workbook import read_worksheet

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

TableSource: TypeAlias = "PathLike | pd.DataFrame | Table"

CGCNN_LABELS = "id_prop.csv"  # ids and values, with no header
MAX_BYTES = 1 << 30


class _DecimalPoints:
    """The `exact` cells of a DataFrame: all, since in Python a point always marks decimals."""

    def __contains__(self, cell: object) -> bool:
        return isinstance(cell, str) and may_group_thousands(cell)


def is_table(source: object) -> TypeGuard[TableSource]:
    """A DataFrame, or a file that is named like a table."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in TABLE_SUFFIXES
    return hasattr(source, "columns")


def table_among(source: Any) -> Any:
    """The table that `source` is or holds alone, or None if it is made of structures."""
    if is_table(source):
        return source
    if isinstance(source, str | os.PathLike):
        return None
    if isinstance(source, Sequence) and len(source) == 1 and is_table(source[0]):
        return source[0]
    return None


def is_workbook(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".xlsx"


def read_table(source: TableSource, sheet: str | None = None) -> Table:
    """Read a file or a DataFrame.

    `sheet` names a worksheet; by default the first visible one that holds anything is read.
    """
    if sheet is not None and not is_workbook(source):
        raise InputError(f"only an .xlsx workbook has a worksheet {sheet!r}; leave out --sheet")
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return _frame_table(source)
    path = Path(source)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than {MAX_BYTES >> 30} GiB; split it")
        return _workbook_table(path, sheet) if is_workbook(path) else _text_table(path)
    except OSError as error:
        raise unreadable(path, error) from error


def read_tables(paths: Sequence[Path | None], sheets: Sequence[str] | None) -> list[Table | None]:
    """A table for each path that is not None. A file that is named twice is read once.

    `sheets` holds one worksheet for all the workbooks, or one for each.
    """
    books = sum(map(is_workbook, paths))
    sheets = sheets or []
    if len(sheets) not in (0, min(books, 1), books):
        raise InputError(f"{books} .xlsx workbooks are given; give --sheet once, or once for each")
    titles = cycle(sheets)
    sources = [(path, next(titles, None) if is_workbook(path) else None) for path in paths]
    tables = {}
    for path, title in dict.fromkeys(sources):
        if path:
            tables[path, title] = read_table(path, title)
    return [tables[path, title] if path else None for path, title in sources]


def _text_table(path: Path) -> Table:
    file = TextFile(path)
    origin = str(path)
    rows = file.head
    if path.name.lower() == CGCNN_LABELS and _lacks_header(rows):
        rows = _with_cgcnn_header(rows)
    header, above = _header(rows, origin)
    lines, columns = file.body(header, after=above)
    for column in columns[len(header) :]:
        for line, cell in zip(lines, column, strict=True):
            if cell:
                raise file.too_many_cells(line)
    lines, named = named_columns(header, lines, columns[: len(header)], origin)
    return Table(origin, lines, named, separator=file.separator, path=path)


def _workbook_table(path: Path, sheet: str | None) -> Table:
    worksheet = read_worksheet(path, sheet, room=MAX_BYTES)
    origin = f"{path}, sheet {worksheet.title!r}" if worksheet.others else str(path)
    if worksheet.others and sheet is None:
        others = ", ".join(worksheet.others)
        log.warning("%s: was read, and not %s; --sheet chooses another", origin, others)
    header, above = _header(worksheet.rows, origin)
    body = {line: cells for line, cells in worksheet.rows if line > above}
    for line, cells in body.items():
        if len(cells) > len(header):
            raise InputError(
                f"{origin}, row {line}: has more cells than the header has names; name every column"
            )
        cells += [""] * (len(header) - len(cells))
    for column, top, bottom in worksheet.merged:  # such a cell belongs to each of its rows
        if top in body and column < len(header):
            for line in filter(body.__contains__, range(top + 1, bottom + 1)):
                body[line][column] = body[top][column]
    columns = [[cells[column] for cells in body.values()] for column in range(len(header))]
    lines, named = named_columns(header, list(body), columns, origin)
    return Table(origin, lines, named, path=path, worksheet=worksheet.title, exact=worksheet.exact)


def _header(rows: NumberedRows, origin: str) -> tuple[list[str], int]:
    """The names of the columns, and the number of the last row above the data."""
    place = header_row(rows, origin)
    _, header = rows[place]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{origin}: has more than {MAX_COLUMNS:,} columns; drop some")
    units = count_rows_of_units(rows[place + 1 : place + 1 + HEAD], origin)
    last_line, _ = rows[place + units]
    return header, last_line


def _frame_table(frame: pd.DataFrame) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"a table is a file or a DataFrame, not a {type(frame).__name__}")
    origin = "the DataFrame"
    header = [str(name).strip() for name in frame.columns]
    index_names, index_columns = _index_as_columns(frame.index, header)
    header = index_names + header
    columns = index_columns + [column for _, column in frame.items()]
    if not header:
        raise InputError(f"{origin}: has no columns")
    (filled,) = frame.notna().any(axis=1).to_numpy().nonzero()
    cells = [_frame_column(column.take(filled)) for column in columns]
    lines = (filled + 1).tolist()
    head = [(line, [column[row] for column in cells]) for row, line in enumerate(lines[:HEAD])]
    if units := count_rows_of_units(head, origin):
        lines = lines[units:]
        cells = [column[units:] for column in cells]
    data_lines, named = named_columns(header, lines, cells, origin)
    return Table(origin, data_lines, named, exact=_DecimalPoints())


def _index_as_columns(index: pd.Index, header: list[str]) -> tuple[list[str], list[Any]]:
    """The names and the values of the columns that a DataFrame's index adds to its `header`.

    An index gives the ids if it has a name or holds text; several levels become columns.
    """
    import pandas as pd

    has_ids = "id" in map(column_key, header)
    if index.nlevels > 1:
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        return [str(name or "") for name in index.names], levels
    if has_ids:
        return [], []
    if index.name and str(index.name) not in header:
        is_setting = index.dtype.kind == "f" or find(FORMULA_NAMES, str(index.name))
        name = str(index.name) if is_setting else "id"
        return [name], [index.get_level_values(0)]
    if pd.api.types.is_integer_dtype(index):
        return [], []
    return ["id"], [index]


def _frame_column(column: pd.Series | pd.Index) -> Sequence[str]:
    if column.dtype.kind == "f":
        return Numbers(column.to_numpy(dtype=float, na_value=math.nan))
    gaps = column.isna().tolist()
    if column.dtype.kind in "iu" and not any(gaps):
        return Numbers(column.to_numpy())
    cells = zip(column.tolist(), gaps, strict=True)
    return ["" if is_gap else str(cell).strip() for cell, is_gap in cells]


def _lacks_header(rows: NumberedRows) -> bool:
    """Whether the first row of several cells is already an id and a value."""
    cells = next((cells for _, cells in rows if len(cells) > 1), [])
    if len(cells) != 2 or has_id_name(cells):
        return False
    return marks_gap(cells[1]) or not re.fullmatch(r"[A-Za-z]\D*", cells[1])


def _with_cgcnn_header(rows: NumberedRows) -> NumberedRows:
    """The rows from the first with several cells on, under the header that CGCNN leaves out."""
    first = next(row for row, (_, cells) in enumerate(rows) if len(cells) > 1)
    line, _ = rows[first]
    return [(line - 1, ["id", "value"]), *rows[first:]]
