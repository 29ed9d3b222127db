"""One worksheet of an xlsx workbook, read or written."""

import io
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple

from matexplore.errors import InputError, MatexploreError, one_line
from matexplore.tables.cells import UNCALCULATED
from matexplore.tables.header import NumberedRows, tidy
from matexplore.tables.names import find, listed
from matexplore.tables.numbers import may_group_thousands

log = logging.getLogger(__name__)

# The limits of the format.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT = 32_767

# XML cannot hold most control characters, so the format spells them _x000B_.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")


class Worksheet(NamedTuple):
    """A worksheet's rows as text.

    `others` are the workbook's other titles, quoted, and `exact` is as in `Table`. Each of `merged`
    is a column, from 0, and the first and last line of a cell that spans rows.
    """

    rows: NumberedRows
    title: str
    others: Sequence[str]
    exact: Collection[str]
    merged: Sequence[tuple[int, int, int]]


def read_worksheet(path: Path, sheet: str | None, room: int) -> Worksheet:
    """Read the worksheet called `sheet`, or else the first visible one with data.

    `room` limits the bytes of the unpacked workbook.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > room:
                raise InputError(f"{path}: unpacks to more than {room >> 30} GiB; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that go unread
            return _read(path, sheet)
    except (MatexploreError, MemoryError, OSError):
        raise
    except Exception as error:  # openpyxl raises whatever its zip and XML readers do
        raise InputError(f"{path}: is not an xlsx workbook ({one_line(error)})") from error


def workbook_bytes(rows: Iterable[Sequence[Any]], shape: tuple[int, int], path: object) -> bytes:
    """An xlsx file of `rows`, whose `shape` counts the header. No text in it is evaluated."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    height, width = shape
    if height > MAX_ROWS or width > MAX_COLUMNS:
        raise InputError(
            f"{path}: a worksheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, and this "
            f"table has {height:,} of {width:,}; name the output .csv"
        )
    book = Workbook(write_only=True)
    content = io.BytesIO()
    sheet = book.create_sheet("Sheet1")

    def as_text(text: str) -> Any:
        escaped = _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(escaped) > MAX_TEXT:
            raise InputError(f"{path}: a cell holds {MAX_TEXT:,} characters; name the output .csv")
        cell = WriteOnlyCell(sheet, escaped)
        cell.data_type = "s"
        return cell

    def as_cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text(value)
        if isinstance(value, float) and math.isfinite(value) and float(f"{value:.16g}") != value:
            cell = WriteOnlyCell(sheet, repr(value))  # openpyxl would drop the 17th digit
            cell.data_type = "n"
            return cell
        return value

    try:
        with closing(book):
            try:
                for row in rows:
                    sheet.append(list(map(as_cell, row)))
            finally:
                book.save(content)  # which also removes openpyxl's temporary file
    except (MatexploreError, MemoryError):
        raise
    except Exception as error:  # the XML writer has errors of its own for a full disk
        cure = "make room in the folder for temporary files, or name the output .csv"
        raise InputError(f"{path}: cannot be written; {cure}") from error
    return content.getvalue()


def _read(path: Path, wanted: str | None) -> Worksheet:
    from openpyxl import load_workbook

    exact: set[str] = set()
    with closing(load_workbook(path, read_only=True)) as book:
        filled = {sheet.title: sheet for sheet in book.worksheets if _has_data(sheet)}
        visible = [title for title, sheet in filled.items() if sheet.sheet_state == "visible"]
        title = next(iter(visible), None) if wanted is None else find(filled, wanted)
        if title is None:
            which = "visible worksheet" if wanted is None else f"worksheet {wanted!r}"
            cure = f"choose one of {listed(filled)} with --sheet" if filled else "fill one in"
            raise InputError(f"{path}: has no {which} with data; {cure}")
        rows = [_texts(cells, exact) for cells in _cells(filled[title])]
        merged = _merged_cells(filled[title])
    if any(UNCALCULATED in row for row in rows):
        _fill_in_stored_values(rows, path, title, exact)

    titles = [other for other in filled if other != title]
    others = [repr(other) if other in visible else f"{other!r} (hidden)" for other in titles]
    return Worksheet(list(tidy(rows)), title=title, others=others, exact=exact, merged=merged)


def _fill_in_stored_values(rows: list[list[str]], path: Path, title: str, exact: set[str]) -> None:
    """Put the values of formulas into `rows`. openpyxl gives those only on a second reading."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for row, cells in zip(rows, _cells(book[title]), strict=True):
            for column, cell in enumerate(cells):
                if cell.value is not None or cell.data_type == "str":
                    row[column] = _text(cell.value, exact)


def _cells(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state too few rows, and others a million empty ones
    return iter(sheet.iter_rows())


def _merged_cells(sheet: Any) -> list[tuple[int, int, int]]:
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # a read-only worksheet does not list them itself
        areas = [range_boundaries(area.decode()) for area in _MERGED.findall(source.read())]
    return [(left - 1, top, bottom) for left, top, _, bottom in areas if bottom > top]


def _has_data(sheet: Any) -> bool:
    return any(_text(cell.value, set()).strip() for cells in _cells(sheet) for cell in cells)


def _texts(cells: Sequence[Any], exact: set[str]) -> list[str]:
    return [UNCALCULATED if cell.data_type == "f" else _text(cell.value, exact) for cell in cells]


def _text(value: object, exact: set[str]) -> str:
    """A cell's value as text. A number that could be misread as thousands is added to `exact`."""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    text = "" if value is None else str(value)
    if may_group_thousands(text):
        exact.add(text)
    return text
