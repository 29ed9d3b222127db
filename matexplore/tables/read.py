"""A CSV, TSV or xlsx file, or a DataFrame, as a table."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, cast

from matexplore.errors import InputError, unreadable
from matexplore.files import PathLike
from matexplore.tables.cells import is_no_number
from matexplore.tables.header import (
    Cells,
    NumberedRows,
    has_id_name,
    header_row,
    named_columns,
    transposed,
)
from matexplore.tables.names import FORMULA_NAMES, column_key, find
from matexplore.tables.table import Numbers, Table
from matexplore.tables.text import text_rows
from matexplore.tables.workbook import sheet_rows

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

TableSource: TypeAlias = "PathLike | pd.DataFrame | Table"

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx")
CGCNN_LABELS = "id_prop.csv"  # ids and values, with no header
MAX_BYTES = 1 << 30
_BULK_BYTES = 1 << 22  # a longer text file is worth loading a faster reader for


def is_table(source: object) -> TypeGuard[TableSource]:
    """A DataFrame, or a file that is named like a table."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in TABLE_SUFFIXES
    return hasattr(source, "columns")


def table_among(source: Any) -> Any:
    """The table that `source` is or holds alone, or None if it is made of structures."""
    given = [source] if is_table(source) or isinstance(source, str | os.PathLike) else source
    return (
        given[0] if isinstance(given, Sequence) and len(given) == 1 and is_table(given[0]) else None
    )


def is_workbook(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".xlsx"


def read_table(source: TableSource, sheet: str | None = None) -> Table:
    """`sheet` names a worksheet; by default the first visible one that holds anything is read."""
    if sheet is not None and not is_workbook(source):
        raise InputError(f"only an .xlsx workbook has a worksheet {sheet!r}; leave out --sheet")
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return _frame_table(source)
    path = Path(source)
    with suppress(InputError, OSError):  # the reader below names the fault
        if table := _long_table(path):
            return table
    rows, separator, title, others, exact, merged = read_cells(path, sheet)
    origin = f"{path}, sheet {title!r}" if others else str(path)
    if others and sheet is None:
        log.warning("%s: was read, and not %s; --sheet chooses another", origin, ", ".join(others))
    if path.name.lower() == CGCNN_LABELS and _lacks_header(rows):
        rows = [(0, ["id", "value"]), *dropwhile(lambda row: len(row[1]) < 2, rows)]
    cure = "; name every column" + f", and quote any cell with {separator!r}" * bool(separator)
    rows = rows[header_row(rows, origin) :]
    body, whole = dict(rows[1:]) if merged else {}, transposed(rows, origin, cure)
    places = {line: place for place, line in enumerate(body)}
    for column, top, bottom in merged:  # a cell that spans rows of data belongs to each of them
        for line in range(top + 1, bottom + 1) if top in body and column < len(whole) else ():
            if line in places:
                cast(list[str], whole[column])[places[line]] = body[top][column]
    lines, columns = named_columns(rows[0][1], [line for line, _ in rows[1:]], whole, origin)
    return Table(origin, lines, columns, separator, path, title, exact)


def _long_table(path: Path) -> Table | None:
    is_text = not is_workbook(path) and path.name.lower() != CGCNN_LABELS
    if not (is_text and _BULK_BYTES < path.stat().st_size <= MAX_BYTES):
        return None
    from matexplore.tables.bulk import body

    rows, separator, *_ = text_rows(path, lines=300)
    (line, header), *_ = rows = rows[header_row(rows, str(path)) :]
    head = transposed(rows, str(path), "")
    found = body(path, separator, line, header, head) if head else None
    return found and Table(str(path), *named_columns(header, *found, str(path)), separator, path)


def read_cells(path: Path, sheet: str | None = None) -> Cells:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than {MAX_BYTES >> 30} GiB; split it")
        return sheet_rows(path, sheet, MAX_BYTES) if is_workbook(path) else text_rows(path)
    except OSError as error:
        raise unreadable(path, error) from error


def read_tables(paths: Sequence[Path | None], sheets: Sequence[str] | None) -> list[Table | None]:
    """Each file once. `sheets` holds one worksheet for all the workbooks, or one for each."""
    books, sheets = sum(map(is_workbook, paths)), sheets or []
    if len(sheets) not in (0, min(books, 1), books):
        raise InputError(f"{books} .xlsx workbooks are given; give --sheet once, or once for each")
    titles = iter([*sheets] * books)
    keys = [(path, next(titles, None) if is_workbook(path) else None) for path in paths]
    tables = {key: read_table(key[0], key[1]) for key in dict.fromkeys(keys) if key[0]}
    return [tables.get(key) for key in keys]


def _frame_table(frame: pd.DataFrame) -> Table:
    """An index gives the ids if it has a name or holds text; several levels become columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"a table is a file or a DataFrame, not a {type(frame).__name__}")
    header, origin = [str(name).strip() for name in frame.columns], "the DataFrame"
    columns: list[pd.Series | pd.Index] = [column for _, column in frame.items()]
    index, has_ids = frame.index, "id" in map(column_key, header)
    if index.nlevels > 1 or (index.name and str(index.name) not in header and not has_ids):
        is_id = (
            index.nlevels == 1
            and index.dtype.kind != "f"
            and not find(FORMULA_NAMES, str(index.name))
        )
        header[:0] = ["id"] if is_id else [str(name or "") for name in index.names]
        columns[:0] = map(index.get_level_values, range(index.nlevels))
    elif not has_ids and not pd.api.types.is_integer_dtype(index):
        header, columns = ["id", *header], [index, *columns]
    if not header:
        raise InputError(f"{origin}: has no columns")
    (filled,) = frame.notna().any(axis=1).to_numpy().nonzero()
    cells = [_frame_column(column.take(filled)) for column in columns]
    texts = (column for column in cells if isinstance(column, list))
    exact = {text for column in texts for text in column if text[-4:-3] == "."}
    return Table(origin, *named_columns(header, (filled + 1).tolist(), cells, origin), exact=exact)


def _frame_column(column: pd.Series | pd.Index) -> Sequence[str]:
    if column.dtype.kind == "f":
        return Numbers(column.to_numpy(dtype=float, na_value=math.nan))
    gaps = column.isna().tolist()
    values = [None if is_gap else cell for cell, is_gap in zip(column.tolist(), gaps, strict=True)]
    if column.dtype.kind in "iu":
        return Numbers(values if any(gaps) else column.to_numpy())
    return ["" if value is None else str(value).strip() for value in values]


def _lacks_header(rows: NumberedRows) -> bool:
    """Whether the first row of several cells is already an id and a value."""
    cells = next((cells for _, cells in rows if len(cells) > 1), [])
    if len(cells) != 2 or has_id_name(cells):
        return False
    return is_no_number(cells[1]) or not re.fullmatch(r"[A-Za-z]\D*", cells[1])
