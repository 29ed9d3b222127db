"""ASE's formats: extended XYZ, and databases in SQLite or JSON."""

import io
import math
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.db import connect
from ase.io.extxyz import key_val_str_to_dict, read_extxyz
from pymatgen.core import Composition

from matexplore.crystals.cell import Cell, as_pymatgen
from matexplore.crystals.formats.cif.elements import site_contents
from matexplore.crystals.formats.entry import ID_KEYS, Entry, attempt, check_sites
from matexplore.crystals.species import CHARGES, SPINS, SiteSpecies
from matexplore.errors import one_line

_XYZ_PAIR = re.compile(r"""([^\s=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S+))""")
_XYZ_COUNT = re.compile(r"^[ \t]*\d+[ \t]*\n", re.MULTILINE)
_XYZ_MATRIX = re.compile(r"(?i)(?<=lattice)\s*=\s*(\[\s*(?:\[[^\[\]]*\][\s,]*)+\])")
_XYZ_WIDE = re.compile(r":[RISL]:(\d{5,})")
_JSON_ARRAY = re.compile(r'(?:"(\w+)":\s*\{\s*)?"__ndarray__":\s*\[\s*\[([\d,\s]*)\]')


def parse_extxyz(text: str) -> Iterator[Entry[Cell]]:
    """Frames are cut apart first: ASE would end at a blank line, or lose all for one bad frame."""
    starts = [match.start() for match in _XYZ_COUNT.finditer(text)]
    if not starts:
        raise ValueError("no line holds an atom count, which begins a frame")
    if "lattice" in text[: starts[0]].lower():
        yield Entry(None, "its first line must hold the atom count alone")
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield attempt(_frame, text[start:end].strip())


def parse_database(content: bytes, kind: str = "db") -> Iterator[Entry[Cell]]:
    """ASE opens only paths, locks them and may migrate them, so it is given a copy."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"copy.{kind}")).write_bytes(content)
        if kind == "db":
            with closing(sqlite3.connect(path)) as db:
                if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'systems'").fetchone():
                    raise ValueError("it is not an ASE database")
        for row in connect(str(path)).select(include_data=False):
            yield replace(attempt(_row, row), number=row.id - 1)


def parse_json_database(text: str) -> Iterator[Entry[Cell]]:
    """ASE allocates each array from its stated shape, so the shapes are checked first."""
    is_alone = text.count('"numbers"') == 1
    for name, shape in _JSON_ARRAY.findall(text):
        size = math.prod(map(int, re.findall(r"\d+", shape)))
        if name == "numbers" and is_alone:
            check_sites(size)
        if size > len(text):
            raise ValueError(f"an array lacks most of its {size:,} numbers; export it again")
    return parse_database(text.encode(), "json")


def _frame(text: str) -> Entry[Cell]:
    stated = int(text.partition("\n")[0])
    found = text.count("\n") - 1
    check_sites(stated)
    if found != stated:
        raise ValueError(f"its first line says {stated} atoms, and {max(found, 0)} lines follow")
    try:
        atoms = next(read_extxyz(io.StringIO(text + "\n"), index=0, properties_parser=_xyz_header))
    except (ValueError, OSError) as error:
        raise ValueError(f"a line is incomplete or mistyped ({one_line(error)})") from error
    # ASE moves keys such as `energy` out of `info` and into a calculator.
    return Entry(cell_of(atoms, {**atoms.info, **(atoms.calc.results if atoms.calc else {})}))


def _xyz_header(line: str) -> dict[str, Any]:
    if wide := _XYZ_WIDE.search(line):
        raise ValueError(f"Properties asks for {wide[1]} columns")
    if "[" in line:  # ASE reads the lattice only as one row of numbers
        line = _XYZ_MATRIX.sub(lambda rows: '="' + re.sub(r"[\[\],]", " ", rows[1]) + '"', line)
    header: dict[str, Any] = key_val_str_to_dict(line)
    # ASE would turn the ids 007, 1e3 and F into 7, 1000.0 and False.
    for key, *spellings in _XYZ_PAIR.findall(line):
        if key.lower() in ID_KEYS:
            header[key.lower()] = "".join(spellings)
    return header


def _row(row: Any) -> Entry[Cell]:
    check_sites(len(row.numbers))
    atoms = Atoms(row.numbers, positions=row.positions, cell=row.cell)
    energy = {"energy": row.energy} if "energy" in row else {}
    return Entry(cell_of(atoms, {**energy, **row.key_value_pairs}))


def cell_of(atoms: Atoms, properties: dict[str, Any]) -> Cell:
    if atoms.cell.rank < 3:
        raise ValueError('it has no unit cell; in XYZ, add Lattice="..." to the second line')
    symbols = atoms.get_chemical_symbols()
    if isinstance(mixed := atoms.info.get("occupancy"), dict):  # as ASE reads it from a CIF
        keys = atoms.arrays.get("spacegroup_kinds", atoms.get_tags())
        sites = [tuple(mixed[str(key)].items()) for key in keys]
    else:
        shares = atoms.arrays["occupancy"].tolist() if atoms.has("occupancy") else [1] * len(atoms)
        sites = [(occupant,) for occupant in zip(symbols, shares, strict=True)]
    distinct: dict[tuple[tuple[str, float], ...], int] = {}
    kinds = np.array([distinct.setdefault(site, len(distinct)) for site in sites], dtype=np.int64)
    contents = [site_contents(tuple((name, None, x) for name, x in site)) for site in distinct]
    if atoms.has(CHARGES) or atoms.has(SPINS):
        states = (
            atoms.arrays.get(key, np.full(len(atoms), np.nan)).tolist() for key in (CHARGES, SPINS)
        )
        named = [
            SiteSpecies(s, q if abs(q) > 0 else None, m if m == m else None)
            for s, q, m in zip(symbols, *states, strict=True)
        ]
        if all(site[0][1] == 1 for site in sites) and "X" not in symbols:
            known = list(dict.fromkeys(named))
            kinds = np.array(list(map(known.index, named)), dtype=np.int64)
            contents = [Composition({as_pymatgen(species): 1}) for species in known]
    positions = atoms.get_scaled_positions(wrap=False)
    return Cell(atoms.cell.array, positions, kinds, contents, properties)
