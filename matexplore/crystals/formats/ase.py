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
from numpy.typing import NDArray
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
    """An entry for each frame.

    Frames are cut apart first: ASE would end at a blank line, or lose all for one bad frame.
    """
    starts = [match.start() for match in _XYZ_COUNT.finditer(text)]
    if not starts:
        raise ValueError("no line holds an atom count, which begins a frame")
    if "lattice" in text[: starts[0]].lower():
        yield Entry(None, "its first line must hold the atom count alone")
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield attempt(_parse_frame, text[start:end].strip())


def parse_database(content: bytes, kind: str = "db") -> Iterator[Entry[Cell]]:
    """An entry for each row of a database whose `kind` is "db" or "json".

    ASE opens only paths, locks them and may migrate them, so it is given a copy.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"copy.{kind}")
        path.write_bytes(content)
        if kind == "db":
            with closing(sqlite3.connect(path)) as db:
                if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'systems'").fetchone():
                    raise ValueError("it is not an ASE database")
        for row in connect(str(path)).select(include_data=False):
            yield replace(attempt(_parse_row, row), number=row.id - 1)


def parse_json_database(text: str) -> Iterator[Entry[Cell]]:
    """An entry for each row. ASE allocates arrays by their stated shapes, so those are checked."""
    has_one_row = text.count('"numbers"') == 1
    for name, shape in _JSON_ARRAY.findall(text):
        size = math.prod(map(int, re.findall(r"\d+", shape)))
        if name == "numbers" and has_one_row:
            check_sites(size)
        if size > len(text):
            raise ValueError(f"an array lacks most of its {size:,} numbers; export it again")
    return parse_database(text.encode(), "json")


def _parse_frame(text: str) -> Entry[Cell]:
    stated = int(text.partition("\n")[0])
    atom_lines = text.count("\n") - 1
    check_sites(stated)
    if atom_lines != stated:
        raise ValueError(
            f"its first line says {stated} atoms, and {max(atom_lines, 0)} lines follow"
        )
    try:
        atoms = next(read_extxyz(io.StringIO(text + "\n"), index=0, properties_parser=_xyz_header))
    except (ValueError, OSError) as error:
        raise ValueError(f"a line is incomplete or mistyped ({one_line(error)})") from error
    # ASE moves keys such as `energy` out of `info` and into a calculator.
    results = atoms.calc.results if atoms.calc else {}
    return Entry(cell_of(atoms, {**atoms.info, **results}))


def _xyz_header(line: str) -> dict[str, Any]:
    """The keys and values on a frame's second line, with any id kept as text."""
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


def _parse_row(row: Any) -> Entry[Cell]:
    check_sites(len(row.numbers))
    atoms = Atoms(row.numbers, positions=row.positions, cell=row.cell)
    energy = {"energy": row.energy} if "energy" in row else {}
    return Entry(cell_of(atoms, {**energy, **row.key_value_pairs}))


def cell_of(atoms: Atoms, properties: dict[str, Any]) -> Cell:
    """Convert ASE's Atoms, with their occupancies, or if ordered their charges and spins."""
    if atoms.cell.rank < 3:
        raise ValueError('it has no unit cell; in XYZ, add Lattice="..." to the second line')
    symbols = atoms.get_chemical_symbols()
    sites = _occupants(atoms, symbols)
    kinds, distinct_sites = _numbered(sites)
    contents = []
    for site in distinct_sites:
        contents.append(site_contents(tuple((symbol, None, share) for symbol, share in site)))
    if atoms.has(CHARGES) or atoms.has(SPINS):
        species = _species_with_states(atoms, symbols)
        first_occupants = (site[0] for site in sites)
        if all(share == 1 for _, share in first_occupants) and "X" not in symbols:
            kinds, distinct_species = _numbered(species)
            contents = [Composition({as_pymatgen(kind): 1}) for kind in distinct_species]
    return Cell(
        vectors=atoms.cell.array,
        coordinates=atoms.get_scaled_positions(wrap=False),
        kinds=kinds,
        contents=contents,
        properties=properties,
    )


def _occupants(atoms: Atoms, symbols: list[str]) -> list[tuple[tuple[str, float], ...]]:
    """For each site, pairs of a symbol and its occupancy."""
    by_kind = atoms.info.get("occupancy")
    if isinstance(by_kind, dict):  # as ASE reads it from a CIF
        kinds = atoms.arrays.get("spacegroup_kinds", atoms.get_tags())
        return [tuple(by_kind[str(kind)].items()) for kind in kinds]
    shares = atoms.arrays["occupancy"].tolist() if atoms.has("occupancy") else [1] * len(atoms)
    return [(occupant,) for occupant in zip(symbols, shares, strict=True)]


def _species_with_states(atoms: Atoms, symbols: list[str]) -> list[SiteSpecies]:
    """Each site's species. A charge of zero or NaN, and a spin of NaN, count as not stated."""
    unstated = np.full(len(atoms), np.nan)
    charges = atoms.arrays.get(CHARGES, unstated).tolist()
    spins = atoms.arrays.get(SPINS, unstated).tolist()
    species = []
    for symbol, charge, spin in zip(symbols, charges, spins, strict=True):
        has_charge = abs(charge) > 0
        has_spin = spin == spin  # false only for NaN, whatever type the file gave the column
        species.append(
            SiteSpecies(symbol, charge if has_charge else None, spin if has_spin else None)
        )
    return species


def _numbered(values: list[Any]) -> tuple[NDArray[np.int64], list[Any]]:
    """The place of each value among the distinct ones, and those in order of first mention."""
    numbers: dict[Any, int] = {}
    places = [numbers.setdefault(value, len(numbers)) for value in values]
    return np.array(places, dtype=np.int64), list(numbers)
