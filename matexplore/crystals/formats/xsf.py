"""XCrySDen's XSF. ASE's reader wants the sections in one order, and a cell before every step."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from ase.data import chemical_symbols

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.cif.elements import site_contents
from matexplore.crystals.formats.entry import Entry, attempt, check_sites

_SECTION = re.compile(r"^[ \t]*(PRIMVEC|PRIMCOORD)\b.*", re.MULTILINE | re.IGNORECASE)
_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_ATOM = re.compile(r"\S+(\s+[-+]?[\d.]\S*){3}")


def parse_xsf(text: str) -> Iterator[Entry[Cell]]:
    """One entry for each PRIMCOORD section, in the cell of the last PRIMVEC before it."""
    vectors_start = None
    has_atoms = False
    for section in _SECTION.finditer(text):
        if section[1].upper() == "PRIMVEC":
            vectors_start = section.end()
        elif vectors_start is not None:
            has_atoms = True
            yield attempt(_parse_step, _lines(text, vectors_start), _lines(text, section.end()))
    if not has_atoms:
        raise ValueError("it has no unit cell with atoms; it needs PRIMVEC, and then PRIMCOORD")


def _lines(text: str, start: int) -> Iterator[str]:
    """The lines from `start` on, without blank ones and comments."""
    return (line[1] for line in _LINE.finditer(text, start))


def _parse_step(vector_lines: Iterator[str], atom_lines: Iterator[str]) -> Entry[Cell]:
    count = int(next(atom_lines).split()[0])
    check_sites(count)
    rows = [line.split() for line in islice(atom_lines, count) if _ATOM.match(line)]
    if len(rows) != count or _ATOM.match(next(atom_lines, "")):
        raise ValueError(f"PRIMCOORD says {count} atoms, and another number follow; mend the count")
    vectors = np.array([next(vector_lines).split()[:3] for _ in range(3)], dtype=float)
    if vectors.shape != (3, 3) or not np.linalg.det(vectors):
        raise ValueError("its PRIMVEC is not three independent vectors; mend it")
    names, kinds = np.unique([_symbol(row[0]) for row in rows], return_inverse=True)
    positions = np.array([row[1:4] for row in rows], dtype=float) @ np.linalg.inv(vectors)
    occupants = [(str(name), None, 1.0) for name in names]  # with no charge, and filling the site
    contents = [site_contents((occupant,)) for occupant in occupants]
    return Entry(Cell(vectors, positions, kinds, contents))


def _symbol(word: str) -> str:
    """The element of an atomic number, or of a symbol such as Quantum ESPRESSO's Fe1."""
    if word.isdigit() and int(word) < len(chemical_symbols):
        return str(chemical_symbols[int(word)])
    if (symbol := word.rstrip("0123456789").title()) in chemical_symbols:
        return symbol
    raise ValueError(f"{word!r} is not an element; give a symbol or an atomic number")
