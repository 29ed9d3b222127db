"""A CSV or TSV file. Its first rows show how it is laid out, and pandas reads the rest."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from matexplore.errors import InputError, one_line, unreadable
from matexplore.tables import names, numbers
from matexplore.tables.cells import MISSING, is_missing, is_number
from matexplore.tables.header import HEAD, has_id_name, tidy
from matexplore.tables.table import Numbers

if TYPE_CHECKING:
    import pandas as pd

EVALUATED = re.compile(r"'*[=+\-@\t\r]")  # by a spreadsheet, so we write an apostrophe before it

_SNIFFED = 100_000  # characters in which the separator is looked for
_MOST_PADDING = 256  # empty cells by which a later row may be longer than the first ones
_TEXTS_KEPT = 4  # columns of numbers whose text was asked for, at 60 MB for a million rows
_TOO_WIDE = re.compile(r"in line (\d+), saw (\d+)")
_NOT_CLOSED = re.compile(r"EOF inside string starting at row (\d+)")


class TextFile:
    """A text file of rows. `head` holds the first filled ones: any titles, and a sample of data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._piped = None if path.is_file() else path.read_bytes()  # a pipe can be read but once
        self._line_counts = [0]  # of the lines up to each row, since a cell may hold line breaks
        self._width = 0
        with self._open() as file:
            start = file.read(_SNIFFED)
            self.separator = max("\t;,|", key=partial(_separator_score, start))
            self._is_padded = start.count(self.separator) == start.count(f"{self.separator} ")
            file.seek(0)
            self.head = list(islice(tidy(self._first_rows(file)), 2 * HEAD))

    def body(self, header: Sequence[str], after: int) -> tuple[Sequence[int], list[Sequence[str]]]:
        """The numbers of the rows below the row `after`, and their columns.

        There may be more columns than `header` has names. Those of nothing but plain numbers come
        as `Numbers`, which saves time and memory, and gives the same values as their text.
        """
        first_rows = [cells for line, cells in self.head if line > after]
        samples = _filled_cells_by_column(first_rows, width=len(header))
        marks = [numbers.first_proved_mark(cells) for cells in samples]
        decimal = _commonest_mark(header, marks)
        numeric = {
            column
            for column, sample in enumerate(samples)
            if not names.names_an_id(header[column]) and _are_plain(sample, decimal)
        }
        frame = self._parse(after, numeric, decimal)
        if mixed := {column for column in numeric if frame[column].dtype.kind not in "if"}:
            numeric -= mixed
            frame = self._parse(after, numeric, decimal)

        @lru_cache(maxsize=_TEXTS_KEPT)
        def text_of(column: int) -> list[str]:
            return self._texts(self._parse(after, numeric - {column}, decimal), column, after)

        columns: list[Sequence[str]] = []
        for column in range(frame.shape[1]):
            if column in numeric:
                values = frame[column].to_numpy()
                is_settled = values.dtype.kind == "i" or marks[column] == decimal
                mark = decimal if values.dtype.kind == "f" else ""
                columns.append(
                    Numbers(
                        values, mark=mark, is_settled=is_settled, typed=partial(text_of, column)
                    )
                )
            else:
                columns.append(self._texts(frame, column, after))
        return range(after + 1, after + 1 + len(frame)), columns

    def too_many_cells(self, line: int) -> InputError:
        return InputError(
            f"{self.path}, row {line}: has more cells than the header has names; name every "
            f"column, and quote any cell with {self.separator!r}"
        )

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            stream = self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as file:
                yield file
        except OSError as error:
            raise unreadable(self.path, error) from error
        except UnicodeDecodeError as error:
            cure = "save it as 'CSV UTF-8' or .xlsx"
            raise InputError(f"{self.path}: is not UTF-8 text; {cure}") from error
        except csv.Error as error:  # a cell has grown past the limit of the csv module
            raise self._stray_quote(len(self._line_counts)) from error

    def _first_rows(self, file: TextIO) -> Iterator[list[str]]:
        reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True)
        for line, cells in enumerate(reader, start=1):
            self._line_counts.append(reader.line_num)
            self._width = max(self._width, len(cells))
            if any(self._swallows_rows(cell, column) for column, cell in enumerate(cells)):
                raise self._stray_quote(line)
            yield list(map(_unescaped, cells))

    def _parse(self, after: int, numeric: Collection[int], decimal: str) -> pd.DataFrame:
        """The rows below the row `after`, as text but for the columns that may be `numeric`."""
        import pandas as pd

        texts: dict[Any, type] = {c: object for c in range(self._width) if c not in numeric}
        gaps: dict[Any, list[str]] = {column: list(MISSING) for column in numeric}
        with self._open() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `body` sees to mixed columns
            for _ in range(self._line_counts[after]):  # skip all above the data
                file.readline()
            try:
                return pd.read_csv(
                    file,
                    sep=self.separator,
                    decimal=decimal,
                    header=None,
                    names=list(range(self._width)),
                    dtype=texts,
                    na_values=gaps,
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            except pd.errors.ParserError as error:
                self._widen_or_refuse(error, after)
        return self._parse(after, numeric, decimal)

    def _widen_or_refuse(self, error: Exception, after: int) -> None:
        """After an error of pandas, allow for a longer row, or else say what is wrong.

        A row that is longer than the first ones may only end in empty cells.
        """
        if match := _NOT_CLOSED.search(str(error)):
            raise self._stray_quote(after + int(match[1]) + 1) from error
        if not (match := _TOO_WIDE.search(str(error))):
            raise InputError(f"{self.path}: is not a table ({one_line(error)})") from error
        line, width = map(int, match.groups())
        if width > self._width + _MOST_PADDING:
            raise self.too_many_cells(after + line) from error
        self._width = width

    def _texts(self, frame: pd.DataFrame, column: int, after: int) -> list[str]:
        """One column's cells, without padding or the apostrophes that guard against formulas."""
        cells: list[str] = frame[column].tolist()
        whole = "".join(cells)
        if "\n" in whole:
            for line, cell in enumerate(cells, start=after + 1):
                if self._swallows_rows(cell, column):
                    raise self._stray_quote(line)
        if "'" in whole:
            cells = list(map(_unescaped, cells))
        return list(map(str.strip, cells))

    def _swallows_rows(self, cell: str, column: int) -> bool:
        """Whether a line of the cell looks like the start of a row, up to this column.

        A note may hold line breaks too, but prose has a space after each comma. So may a row, if
        all of them are padded.
        """
        if "\n" not in cell:
            return False
        separators = re.escape(self.separator) + ("" if self._is_padded else "(?! )")
        later_lines = cell.split("\n")[1:]
        return any(len(re.findall(separators, line)) >= max(column, 1) for line in later_lines)

    def _stray_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.path}, row {line}: a quotation mark is not closed in this row, and would "
            "swallow the next ones; close or remove it, and write out what a ditto mark stands for"
        )


def _separator_score(text: str, separator: str) -> tuple[bool, int, int]:
    """A key by which the right separator sorts last.

    That one uncovers the id column's name, or else the most numbers, or else the most rows of
    cells.
    """
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [cells for _, cells in tidy(islice(reader, HEAD)) if len(cells) > 1]
    count = sum(is_number(cell) for cells in rows for cell in cells[:HEAD])
    return any(map(has_id_name, rows)), count, len(rows)


def _commonest_mark(header: Sequence[str], marks: Sequence[str | None]) -> str:
    """The decimal mark that most columns prove, remarks aside. A tie goes to the point."""
    votes = [mark for name, mark in zip(header, marks, strict=True) if not names.is_remark(name)]
    return "," if votes.count(",") > votes.count(".") else "."


def _filled_cells_by_column(rows: list[list[str]], width: int) -> list[list[str]]:
    columns: list[list[str]] = [[] for _ in range(width)]
    for cells in rows:
        for column, cell in zip(columns, cells, strict=False):
            if not is_missing(cell):
                column.append(cell)
    return columns


def _are_plain(cells: Iterable[str], decimal: str) -> bool:
    return all(numbers.is_plain(cell, decimal) for cell in cells)


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and EVALUATED.match(cell) else cell
