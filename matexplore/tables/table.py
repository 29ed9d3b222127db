"""A table that has been read. A file's cells are text until a caller asks for numbers."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

from matexplore.errors import InputError
from matexplore.tables import names, numbers
from matexplore.tables.cells import UNCALCULATED, hold_numbers, is_missing, is_no_number

_HUNDREDS = re.compile(r"-?\d{3}")
_DECIMAL_POINT = re.compile(r"\.(?!\d{3}\b)")  # and so no mark of thousands
_DITTOS = frozenset(['"', "''", "\u201c", "\u201d", "\u3003"])


@dataclass(frozen=True, eq=False)
class Numbers(Sequence[str]):
    """A column that came as numbers. It is turned into text only where it serves as that.

    `values` is a list with None for gaps, or an array with NaN.
    """

    values: Any

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Numbers(self.values[index])
        value = self.values[index]
        value = value.item() if hasattr(value, "item") else value
        return "" if value is None or value != value else repr(value).removesuffix(".0")

    def take(self, rows: Sequence[int]) -> "Numbers":
        values = self.values
        return Numbers([values[row] for row in rows] if isinstance(values, list) else values[rows])


@dataclass(frozen=True)
class Table:
    """`origin` names it in messages, and `lines` holds each row's number there.

    `separator` is empty for a workbook or a DataFrame. Their `exact` cells were numbers, and never
    text, so that the point in 1.250 marks decimals.
    """

    origin: str
    lines: Sequence[int]
    columns: dict[str, Sequence[str]]
    separator: str = ""
    path: Path | None = None
    worksheet: str = ""
    exact: Collection[str] = frozenset()

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *wanted: str) -> str | None:
        """The table's own spelling of the first of `wanted` that it has."""
        return names.find(self.columns, *wanted)

    def id_columns(self, taken: Collection[str] = ()) -> list[str]:
        """Those that may name the rows, the likeliest first. `taken` are known not to.

        A first column does, unless it holds numbers that neither count the rows nor are called ids.
        """
        free = [name for name in self.columns if name not in taken and not names.is_remark(name)]
        found = list(names.paired(names.ID_NAMES + names.MATERIAL_NAMES, free).values())
        first = next(iter(self.columns))
        found += [
            name
            for name in free
            if names.names_an_id(name) and (name == first or not self.is_numeric(name))
        ]
        is_index = first == names.INDEX or self.counts_rows(first)
        if first in free and (is_index or not self.is_numeric(first)) and any(self.columns[first]):
            found.append(first)
        return list(dict.fromkeys(found))

    def counts_rows(self, column: str) -> bool:
        """Whether it holds 1, 2, 3 and so on, or 0, 1, 2."""
        cells = self.columns[column]
        expected = count(0 if cells[0] == "0" else 1)
        return all(cell.isdecimal() and int(cell) == next(expected) for cell in cells)

    def is_numeric(self, column: str) -> bool:
        """Whether a column is meant as numbers; `numbers` then names any cell that is not."""
        return hold_numbers(self.columns[column])

    def words(self, column: str) -> list[str]:
        """A column's text, in which marks such as n/a are empty."""
        cells = self.columns[column]
        for cell in (_DITTOS | {UNCALCULATED}).intersection(cells):
            raise self._refusal(cells.index(cell), column)
        gaps = set(filter(is_missing, set(cells)))
        return ["" if cell in gaps else cell for cell in cells]

    def array(self, column: str) -> Any:
        """`numbers` as an array, with NaN for empty cells."""
        import numpy as np

        if not isinstance(cells := self.columns[column], Numbers):
            return np.array(self.numbers(column), dtype=float)
        for row in np.flatnonzero(np.isinf(values := np.asarray(cells.values, dtype=float))):
            raise self._refusal(int(row), column)
        return values

    def numbers(self, column: str) -> list[float | None]:
        """A column's finite numbers, with None for empty cells."""
        cells = self.columns[column]
        if isinstance(cells, Numbers):
            return [None if value != value else value for value in self.array(column).tolist()]
        with suppress(ValueError):
            values = [float(cell) if cell else None for cell in cells]
            text = "\n".join(cells)
            is_plain = math.isfinite(sum(filter(None, values))) and "_" not in text
            if is_plain and ("." not in text or _DECIMAL_POINT.search(text)):
                return values
        distinct = dict.fromkeys(cell for cell in cells if not is_no_number(cell))
        mark = self._decimal_mark(column, distinct)
        parsed = {cell: numbers.parse(cell, mark) for cell in distinct}
        for cell, value in parsed.items():
            if value is None or not math.isfinite(value):
                raise self._refusal(cells.index(cell), column)
        return [parsed.get(cell) for cell in cells]

    def numbers_or_bounds(self, column: str) -> list[float | str | None]:
        """As `numbers`, but a cell may be a bound, which comes as text such as "<0.5"."""
        if isinstance(self.columns[column], Numbers):
            return list(self.numbers(column))
        signs, cells = zip(*map(numbers.split_bound, self.columns[column]), strict=True)
        values = self.with_columns({column: list(cells)}).numbers(column)
        return [numbers.with_bound(sign, value) for sign, value in zip(signs, values, strict=True)]

    def with_columns(self, columns: Mapping[str, Sequence[str]]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def take(self, rows: Sequence[int]) -> Self:
        columns: dict[str, Sequence[str]] = {
            name: cells.take(rows) if isinstance(cells, Numbers) else [cells[row] for row in rows]
            for name, cells in self.columns.items()
        }
        return replace(self, lines=[self.lines[row] for row in rows], columns=columns)

    def place(self, row: int, column: str | None = None) -> str:
        line = f", row {self.lines[row]}" if self.lines[row] else ""
        return f"{self.origin}{line}" + (f", column {column!r}" if column else "")

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether the file comes from where 1.250 can be 1250. That settles no column's mark."""
        if self.separator == ";":
            return True
        heads = (cells[:200] for name, cells in self.columns.items() if not names.is_remark(name))
        commas = (head for head in heads if "," in "".join(head) and hold_numbers(head))
        return any(numbers.decimal_marks(head) == {","} for head in commas)

    def _decimal_mark(self, column: str, cells: Collection[str]) -> str:
        marks = numbers.decimal_marks(cells)
        marks |= {"." for cell in cells if cell in self.exact}
        if marks == {","}:
            return ","
        doubtful = None if marks else next((c for c in cells if len(numbers.readings(c)) > 1), None)
        # Tabs and workbooks are written in every country, and 1.250 beside 980 could come from any.
        has_hundreds = self.separator in ("\t", "") and any(map(_HUNDREDS.fullmatch, cells))
        if doubtful and ("," in "".join(cells) or self._has_decimal_commas or has_hundreds):
            mark = "comma" if "," in doubtful else "point"
            raise InputError(
                f"{self.place(self.columns[column].index(doubtful), column)}: the {mark} in "
                f"{doubtful!r} could mark decimals or thousands; for decimals write {doubtful}0 in "
                "this cell, and for thousands save the column without separators"
            )
        return "."

    def _refusal(self, row: int, column: str) -> InputError:
        cell = self.columns[column][row]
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
