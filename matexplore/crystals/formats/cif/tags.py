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
    """A line that begins with data_ starts a block, unless it is inside a text field."""
    text = "\n" + text
    are_fields_closed = text.count("\n;") % 2 == 0
    blocks = []
    start = 0
    for header in _BLOCK.finditer(text):
        if not (are_fields_closed and text.count("\n;", start, header.start()) % 2):
            blocks.append(text[start : header.start()])
            start = header.end()
    return [*blocks, text[start:]]


class Tags:
    """Tags are in lower case, and the dot of newer dictionaries is an underscore."""

    def __init__(self, block: str) -> None:
        if len(block) > 8 * MAX_ROWS:
            _check_rows(block)
        text = "data_block\n" + block
        try:
            columns = _strictly(text)
        except (ValueError, RuntimeError):  # programs write broken quotes and stray lines
            columns = _leniently(text)
        self._columns = {tag.lower().replace(".", "_"): cells for tag, cells in columns.items()}

    def column(self, *names: str) -> list[str]:
        """The values of the first of these tags that has any."""
        for name in names:
            if any(cell not in UNKNOWN for cell in self._columns.get(name, ())):
                return self._columns[name]
        return []

    def first(self, *names: str) -> str:
        return "".join(self.column(*names)[:1]).strip()


def number(cell: str, what: str) -> float:
    """5.431(2) is 5.431 with an uncertainty."""
    try:
        if math.isfinite(value := float(cell.partition("(")[0].replace(",", "."))):
            return value
    except ValueError:
        pass
    raise ValueError(f"{what} is {repr(cell) if cell else 'missing'}; give a number")


def numbers(cells: list[str], what: str) -> NDArray[np.float64]:
    try:
        if math.isfinite(sum(plain := list(map(float, cells)))):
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


def _strictly(text: str) -> dict[str, list[str]]:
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


def _leniently(text: str) -> dict[str, list[str]]:
    from pymatgen.io.cif import CifBlock

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            data = CifBlock.from_str(text).data
        except (ValueError, ZeroDivisionError) as error:
            raise ValueError("a loop ends within a row; is the file cut short?") from error
    return {tag: [value] if isinstance(value, str) else value for tag, value in data.items()}
