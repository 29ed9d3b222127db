"""The text of a CIF, as blocks, and each block as columns of values by tag."""

import math
import re
import warnings
from itertools import islice, takewhile
from typing import Any

import gemmi
import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formats.entry import MAX_SITES, SizeError

UNKNOWN = ("?", ".", "")
MAX_ROWS = 4 * MAX_SITES  # several rows may share a site

_BLOCK = re.compile(r"\n[ \t]*(?:data|DATA|Data)_.*")
_ATOM_LOOP = re.compile(r"(?i)loop_((?:\s+_atom_site[._](?!aniso)\S+)+)")
_VALUE = re.compile(r"""#.*|('.*?'(?!\S)|".*?"(?!\S)|\S+)""")


def blocks_of(text: str) -> list[str]:
    """Cut the text at each line that begins with data_, unless that is inside a text field."""
    text = "\n" + text
    are_fields_closed = text.count("\n;") % 2 == 0
    blocks = []
    start = 0
    for header in _BLOCK.finditer(text):
        is_in_field = are_fields_closed and text.count("\n;", start, header.start()) % 2 == 1
        if not is_in_field:
            blocks.append(text[start : header.start()])
            start = header.end()
    return [*blocks, text[start:]]


class Tags:
    """The columns of one block. Tags are in lower case, with an underscore for any dot."""

    def __init__(self, block: str) -> None:
        if len(block) > 8 * MAX_ROWS:
            _check_rows(block)
        text = "data_block\n" + block
        try:
            columns = _parse_with_gemmi(text)
        except (ValueError, RuntimeError):  # programs write broken quotes and stray lines
            columns = _parse_with_pymatgen(text)
        self._columns = {tag.lower().replace(".", "_"): cells for tag, cells in columns.items()}

    def column(self, *names: str) -> list[str]:
        """The values of the first of these tags that has any."""
        for name in names:
            if any(cell not in UNKNOWN for cell in self._columns.get(name, ())):
                return self._columns[name]
        return []

    def first(self, *names: str) -> str:
        """The first value of `column`; empty if there is none."""
        values = self.column(*names)
        return values[0].strip() if values else ""


def number(cell: str, what: str) -> float:
    """Read a finite number, without any uncertainty as in 5.431(2). `what` names it in errors."""
    without_uncertainty, _, _ = cell.partition("(")
    try:
        value = float(without_uncertainty.replace(",", "."))
        if math.isfinite(value):
            return value
    except ValueError:
        pass
    raise ValueError(f"{what} is {repr(cell) if cell else 'missing'}; give a number")


def numbers(cells: list[str], what: str) -> NDArray[np.float64]:
    """`number` of each cell, with a fast path for a column of plain numbers."""
    try:
        plain = list(map(float, cells))
        if math.isfinite(sum(plain)):
            return np.array(plain)
    except ValueError:
        pass
    return np.array([number(cell, what) for cell in cells])


def _check_rows(block: str) -> None:
    """Count the values in the loop of atoms, and stop at the limit."""
    for loop in _ATOM_LOOP.finditer(block):
        most = MAX_ROWS * len(loop[1].split())
        values = (value[1] for value in _VALUE.finditer(block, loop.end()) if value[1])
        inside = takewhile(lambda value: value[0] != "_" and value.lower() != "loop_", values)
        if next(islice(inside, most, None), None):
            raise SizeError(f"it lists over {MAX_ROWS:,} atoms; the limit is {MAX_SITES:,} sites")


def _parse_with_gemmi(text: str) -> dict[str, list[str]]:
    columns = {}
    items: Any = gemmi.cif.read_string(text)[0]
    for item in items:
        if pair := item.pair:
            columns[pair[0]] = [gemmi.cif.as_string(pair[1])]
        elif loop := item.loop:
            tags = loop.tags
            values = [gemmi.cif.as_string(v).strip() if v[0] in "'\";" else v for v in loop.values]
            columns |= {tag: values[place :: len(tags)] for place, tag in enumerate(tags)}
    return columns


def _parse_with_pymatgen(text: str) -> dict[str, list[str]]:
    from pymatgen.io.cif import CifBlock

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            data = CifBlock.from_str(text).data
        except (ValueError, ZeroDivisionError) as error:
            raise ValueError("a loop ends within a row; is the file cut short?") from error
    return {tag: [value] if isinstance(value, str) else value for tag, value in data.items()}
