"""A table that has been read, and the rule by which its cells become numbers."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from matexplore.errors import InputError
from matexplore.tables import names, numbers
from matexplore.tables.cells import UNCALCULATED, hold_numbers, is_missing, marks_gap

_DITTOS = frozenset(['"', "''", "\u201c", "\u201d", "\u3003"])


@dataclass(frozen=True, eq=False)
class Numbers(Sequence[str]):
    """A column that came as numbers: an array with NaN for gaps. Its items are their plain text.

    Those of a text file were read with the decimal `mark`, and `typed` gives them as they were
    spelt there. Unless the column `is_settled`, that mark could also be one of thousands.
    """

    values: Any
    mark: str = ""
    is_settled: bool = True
    typed: Callable[[], Sequence[str]] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return _plain(self.values[index].item())

    def take(self, rows: Sequence[int]) -> "Numbers":
        typed = self.typed
        if typed is None:
            return replace(self, values=self.values[rows])

        @cache
        def typed_rows() -> list[str]:
            cells = typed()
            return [cells[row] for row in rows]

        return replace(self, values=self.values[rows], typed=typed_rows)


@dataclass(frozen=True)
class Table:
    """Named columns of cells. `origin` and `lines` say where each row came from, for messages.

    `separator` is empty for a workbook or a DataFrame. Their `exact` cells were numbers, and never
    text, so that the point in 1.250 marks decimals.
    """

    origin: str
    lines: Sequence[int]
    columns: dict[str, Sequence[str]]
    separator: str = ""
    path: Path | None = None
    worksheet: str = ""
    exact: Container[str] = frozenset()

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *wanted: str) -> str | None:
        """The table's own spelling of the first of `wanted` that it has."""
        return names.find(self.columns, *wanted)

    def is_numeric(self, column: str) -> bool:
        """Whether a column is meant as numbers; `numbers` then names any cell that is not."""
        cells = self.columns[column]
        if isinstance(cells, Numbers):
            is_filled = cells.values == cells.values  # NaN differs from itself
            return bool(is_filled.any())
        return hold_numbers(cells)

    def is_empty(self, column: str) -> bool:
        cells = self.columns[column]
        if isinstance(cells, Numbers):
            return not self.is_numeric(column)
        return all(map(marks_gap, cells))

    def text(self, column: str) -> Sequence[str]:
        """A column as it was typed, in which 007 is not 7, nor 1.10 the same as 1.1."""
        cells = self.columns[column]
        if isinstance(cells, Numbers):
            return cells.typed() if cells.typed else list(map(_plain, cells.values.tolist()))
        return cells

    def words(self, column: str) -> list[str]:
        """A column's text, in which marks such as n/a are empty."""
        cells = self.text(column)
        distinct = set(cells)
        if unreadable := distinct & {*_DITTOS, UNCALCULATED}:
            raise self._unreadable_cell(cells.index(unreadable.pop()), column)
        gaps = set(filter(is_missing, distinct)) - {""}
        return ["" if cell in gaps else cell for cell in cells] if gaps else list(cells)

    def array(self, column: str) -> Any:
        """A column's finite numbers, with NaN for empty cells."""
        import numpy as np

        cells = self.columns[column]
        if isinstance(cells, Numbers) and self._is_beyond_doubt(column, cells):
            values = np.asarray(cells.values, dtype=float)
        else:
            values = self._parsed(column)
        if np.isinf(values).any():
            raise self._unreadable_cell(int(np.isinf(values).argmax()), column)
        return values

    def numbers(self, column: str) -> list[float | None]:
        """As `array`, with None for empty cells."""
        return [None if math.isnan(value) else value for value in self.array(column).tolist()]

    def numbers_or_bounds(self, column: str) -> list[float | str | None]:
        """As `numbers`, but a cell may be a bound, which comes as text such as "<0.5"."""
        if isinstance(self.columns[column], Numbers):
            return list(self.numbers(column))
        signs, cells = zip(*map(numbers.split_bound, self.columns[column]), strict=True)
        values = self.with_columns({column: list(cells)}).numbers(column)
        return list(map(numbers.with_bound, signs, values))

    def with_columns(self, columns: Mapping[str, Sequence[str]]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def without(self, columns: Iterable[str]) -> Self:
        dropped = set(columns)
        kept = {name: cells for name, cells in self.columns.items() if name not in dropped}
        return replace(self, columns=kept)

    def take(self, rows: Sequence[int]) -> Self:
        columns = {name: cells_at(cells, rows) for name, cells in self.columns.items()}
        return replace(self, lines=[self.lines[row] for row in rows], columns=columns)

    def place(self, row: int, column: str | None = None) -> str:
        """Where a row or a cell is, for a message, as in "pool.csv, row 7"."""
        line = f", row {self.lines[row]}" if self.lines[row] else ""
        heading = f", column {column!r}" if column else ""
        return f"{self.origin}{line}{heading}"

    def _parsed(self, column: str) -> Any:
        """A column's text as an array of numbers, with NaN for gaps.

        The first cell that can be read in only one way settles the decimal mark. Without one, a
        comma is refused, and so is a point wherever it could mark thousands.
        """
        import numpy as np

        cells = self.text(column)
        distinct = [cell for cell in dict.fromkeys(cells) if not marks_gap(cell)]
        proved = self._proved_mark(distinct)
        parsed = {cell: numbers.parse(cell, proved or ".") for cell in distinct}
        for cell, value in parsed.items():
            if value is None:
                raise self._unreadable_cell(cells.index(cell), column)
        values = np.array(list(map(parsed.get, cells)), dtype=float)
        if proved is None:
            marks = ",." if self._may_group_by_points(column, values) else ","
            for cell in distinct:
                if any(mark in cell for mark in marks):
                    raise self._ambiguous_mark(cells.index(cell), column)
        return values

    def _proved_mark(self, cells: Sequence[str]) -> str | None:
        """The decimal mark that these cells must have, or None if they leave it open."""
        if self.exact and any(cell in self.exact for cell in cells):
            return "."
        return numbers.first_proved_mark(cells)

    def _is_beyond_doubt(self, column: str, cells: Numbers) -> bool:
        """Whether `_parsed` is sure to give the values that these cells already have."""
        if cells.is_settled:
            return True
        return cells.mark == "." and not self._may_group_by_points(column, cells.values)

    def _may_group_by_points(self, column: str, values: Any) -> bool:
        """Whether 1.250 could mean 1250 in a column. `values` reads its points as decimal."""
        if self.separator == ";" or self._has_decimal_commas:
            return True
        if self.separator not in ("\t", ""):
            return False
        # Tabs and workbooks are written in every country, and 1.250 beside 980 could come from any.
        sizes = abs(values)
        (hundreds,) = ((sizes >= 100) & (sizes < 1000) & (sizes == sizes.round())).nonzero()
        return any("." not in self.text(column)[row] for row in hundreds)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        columns = (cells for name, cells in self.columns.items() if not names.is_remark(name))
        return any(map(_proves_commas, columns))

    def _ambiguous_mark(self, row: int, column: str) -> InputError:
        cell = self.text(column)[row]
        return InputError(
            f"{self.place(row, column)}: the {'comma' if ',' in cell else 'point'} in {cell!r} "
            f"could mark decimals or thousands; for decimals write {cell}0 in this cell, and for "
            "thousands save the column without separators"
        )

    def _unreadable_cell(self, row: int, column: str) -> InputError:
        cell = self.text(column)[row]
        if cell == UNCALCULATED:
            cause = (
                "holds a formula with no stored value; open the workbook in a spreadsheet program "
                "and save it again"
            )
        elif cell in _DITTOS:
            cause = "holds a ditto mark; write out what it stands for"
        elif any(map(math.isfinite, numbers.readings(cell))):
            cause = f"{cell!r} mixes decimal marks with other rows; correct the cell"
        else:
            cause = f"{cell!r} is not a finite number; correct the cell"
        return InputError(f"{self.place(row, column)}: {cause}")


def as_column(cells: Sequence[str | float | None]) -> Sequence[str]:
    """Cells that have been read before, as a table's column again."""
    import numpy as np

    if not any(isinstance(cell, str) for cell in cells):
        return Numbers(np.array(cells, dtype=float))
    return ["" if cell is None else str(cell) for cell in cells]


def cells_at(cells: Sequence[str], rows: Sequence[int]) -> Sequence[str]:
    return cells.take(rows) if isinstance(cells, Numbers) else [cells[row] for row in rows]


def _plain(value: float) -> str:
    return "" if math.isnan(value) else repr(value).removesuffix(".0")


def _proves_commas(cells: Iterable[str]) -> bool:
    """Whether a column holds a number whose comma can only mark decimals."""
    if isinstance(cells, Numbers):
        return cells.mark == ","
    with_commas = (cell for cell in cells if "," in cell)
    return hold_numbers(cells) and "," in map(numbers.proved_mark, with_commas)
