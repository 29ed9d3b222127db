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

log = logging.getLogger(__name__)

MAX_ROWS, MAX_COLUMNS, MAX_TEXT = 1_048_576, 16_384, 32_767  # those of the format
# XML cannot hold most control characters, so the format spells them _x000B_.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_SPELT = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")


class Worksheet(NamedTuple):
    """`others` are the workbook's other titles, quoted, and `exact` is as in `Table`.

    Each of `merged` is a column, from 0, and the first and last line of a cell that spans rows.
    """

    rows: NumberedRows
    title: str
    others: Sequence[str]
    exact: Collection[str]
    merged: Sequence[tuple[int, int, int]]


def read_worksheet(path: Path, sheet: str | None, room: int) -> Worksheet:
    """The one called `sheet`, or else of the first visible one with data.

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
    """`shape` counts the header. Text is marked as text, so that none is evaluated."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if shape[0] > MAX_ROWS or shape[1] > MAX_COLUMNS:
        raise InputError(
            f"{path}: a worksheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, and this "
            f"table has {shape[0]:,} of {shape[1]:,}; name the output .csv"
        )
    book = Workbook(write_only=True)
    content = io.BytesIO()
    sheet = book.create_sheet("Sheet1")

    def as_text(text: str) -> Any:
        spelt = _CONTROL.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        if len(spelt) > MAX_TEXT:
            raise InputError(f"{path}: a cell holds {MAX_TEXT:,} characters; name the output .csv")
        cell = WriteOnlyCell(sheet, spelt)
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
        merged = _merged(filled[title])
    if any(UNCALCULATED in row for row in rows):  # openpyxl gives either formulas or their values
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            for row, cells in zip(rows, _cells(book[title]), strict=True):
                for number, cell in enumerate(cells):
                    if cell.value is not None or cell.data_type == "str":
                        row[number] = _text(cell.value, exact)

    others = [f"{t!r}{' (hidden)' * (t not in visible)}" for t in filled if t != title]
    return Worksheet(list(tidy(rows)), title, others, exact, merged)


def _cells(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state too few rows, and others a million empty ones
    return iter(sheet.iter_rows())


def _merged(sheet: Any) -> list[tuple[int, int, int]]:
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # a read-only worksheet does not list them itself
        areas = [range_boundaries(area.decode()) for area in _MERGED.findall(source.read())]
    return [(left - 1, top, bottom) for left, top, _, bottom in areas if bottom > top]


def _has_data(sheet: Any) -> bool:
    return any(_text(cell.value, set()).strip() for cells in _cells(sheet) for cell in cells)


def _texts(cells: Sequence[Any], exact: set[str]) -> list[str]:
    return [UNCALCULATED if cell.data_type == "f" else _text(cell.value, exact) for cell in cells]


def _text(value: object, exact: set[str]) -> str:
    """`exact` gains the spelling of a number that, as text, could be one with thousands."""
    if isinstance(value, str):
        return _SPELT.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    text = "" if value is None else str(value)
    if text[-4:-3] == ".":
        exact.add(text)
    return text
