"""From the tags of a CIF to a filled cell.

pymatgen's `CifParser` takes ten times as long, keeps one of two blocks with the same name,
drops the atoms called OH, and takes a space group that it does not know for P1.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pymatgen.core import Lattice

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.cif import symmetry
from matexplore.crystals.formats.cif.elements import (
    Occupant,
    elements_of,
    site_contents,
    stated_formula,
)
from matexplore.crystals.formats.cif.symmetry import Floats, Integers
from matexplore.crystals.formats.cif.tags import UNKNOWN, Tags, blocks_of, number, numbers
from matexplore.crystals.formats.entry import Entry, attempt, check_sites

_HAS_ATOMS = re.compile(r"_(?i:atom_site[._](fract|cartn)_x)")
_NAMES = ("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m")
_NUMBERS = ("_space_group_it_number", "_symmetry_int_tables_number")
_OTHER_SYMMETRY = (
    "_space_group_symop_magn_ssg_operation_algebraic",
    "_space_group_symop_ssg_operation_algebraic",
    "_space_group_magn_name_bns",
    "_space_group_magn_number_bns",
)
_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")


class _Unit(NamedTuple):
    """The asymmetric unit. coordinates: (rows, 3); kinds: (rows,), numbers in `occupants`."""

    labels: list[str]
    coordinates: Floats
    kinds: Integers
    occupants: list[tuple[Occupant, ...]]


def parse_cif(text: str) -> Iterator[Entry[Cell]]:
    """An entry for each data block that describes a structure."""
    blocks = [block for block in blocks_of(text) if _HAS_ATOMS.search(block)]
    if not blocks:
        raise ValueError("it has no _atom_site_fract_x, so no atoms; export it again")
    for block in blocks:
        yield attempt(_block, block)


def _block(text: str) -> Entry[Cell]:
    tags = Tags(text)
    parameters = [_cell_parameter(tags, name) for name in _CELL]
    vectors = Lattice.from_parameters(*parameters).matrix
    stated = tags.first("_chemical_formula_sum")
    units = tags.first("_cell_formula_units_z")
    formula = stated_formula(stated)
    unit = _unit(tags, formula)
    choices = _operators(tags, parameters[3], parameters[5])

    entries = [attempt(_filled, unit, operators, vectors) for operators in choices]
    cells = [entry.value for entry in entries if entry.value is not None]
    if not cells:
        return entries[0]
    if len(cells) > 1:
        cells = [cell for cell in cells if _fits(cell, formula, units)]
    if len(cells) != 1:
        raise ValueError(
            "its space group has several settings; name it, with :1 or :2 if it has two origins"
        )
    (cell,) = cells
    # With the symmetry lost, what is left is the asymmetric unit.
    is_p1 = tags.first(*_NAMES, *_NUMBERS).replace(" ", "").upper() in ("P1", "1")
    if len(choices[0]) == 1 and not is_p1 and _cells(cell.amounts, formula, units) < 0.6:
        raise ValueError(f"its sites are too few for Z = {units}; list its symmetry operators")
    if not formula or _agree(cell.amounts, formula):
        return Entry(cell)
    found = " ".join(f"{symbol}{amount:.4g}" for symbol, amount in cell.amounts.items())
    stated = " ".join(stated.split())
    return Entry(cell, f"its sites, which are used, hold {found}; its formula is {stated}")


def _cell_parameter(tags: Tags, name: str) -> float:
    default = "90" if name.startswith("angle") else ""  # as the CIF dictionary has it
    return number(tags.first(f"_cell_{name}") or default, f"_cell_{name}")


def _unit(tags: Tags, formula: dict[str, float]) -> _Unit:
    axes = [tags.column(f"_atom_site_fract_{axis}") for axis in "xyz"]
    labels = tags.column("_atom_site_label", "_atom_site_type_symbol")
    if not (labels and all(axes)):
        raise ValueError("it lists no named atoms in fractional coordinates; export it again")
    types = tags.column("_atom_site_type_symbol") or labels
    names = [label if kind in UNKNOWN else kind for label, kind in zip(labels, types, strict=True)]
    cells = tags.column("_atom_site_occupancy") or ["1"] * len(labels)
    shares = numbers(["1" if cell in UNKNOWN else cell for cell in cells], "an occupancy").tolist()
    flags = tags.column("_atom_site_calc_flag") or [""] * len(labels)
    # A dummy site stands for atoms that were not located.
    rows = [row for row, share in enumerate(shares) if share > 0 and flags[row].lower() != "dum"]
    if not rows:
        raise ValueError("none of its sites is occupied")

    states = zip(
        *map(tags.column, ("_atom_type_symbol", "_atom_type_oxidation_number")), strict=False
    )
    charges = {name: number(n, "an oxidation number") for name, n in states if n not in UNKNOWN}
    charges = charges if charges.keys() >= set(names) else {}
    distinct: dict[tuple[str, float], int] = {}
    kinds = [distinct.setdefault((names[row], shares[row]), len(distinct)) for row in rows]
    elements = elements_of([name for name, _ in distinct], formula)
    occupants = [
        tuple((symbol, charges.get(name), share * x) for symbol, x in mixture.items())
        for (name, share), mixture in zip(distinct, elements, strict=True)
    ]
    coordinates = numbers([axis[row] for row in rows for axis in axes], "a coordinate")
    return _Unit([labels[r] for r in rows], coordinates.reshape(-1, 3), np.array(kinds), occupants)


def _filled(unit: _Unit, operators: Floats, vectors: Floats) -> Entry[Cell]:
    totals = np.array([sum(share for *_, share in held) for held in unit.occupants])
    points, rows, shared = symmetry.fill_cell(
        unit.coordinates, totals[unit.kinds], operators, vectors
    )
    check_sites(len(points))
    kinds = unit.kinds[rows]
    contents = list(map(site_contents, unit.occupants))
    for site, others in shared.items():
        kinds[site] = len(contents)
        contents.append(site_contents(sum((unit.occupants[unit.kinds[r]] for r in others), ())))
    labels = [unit.labels[row] for row in rows.tolist()]
    return Entry(Cell(vectors, points, kinds, contents, labels=labels))


def _operators(tags: Tags, alpha: float, gamma: float) -> list[Floats]:
    """One set of operators, or one for each origin if only an ambiguous name is given."""
    listed = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
    if triplets := tags.column(*listed, *(f"{tag}_" for tag in listed)):
        return [symmetry.operators(triplets)]
    if triplets := tags.column("_space_group_symop_magn_operation_xyz"):
        centerings = tags.column("_space_group_symop_magn_centering_xyz") or ["x,y,z,+1"]
        # The fourth part reverses time, and moves no atom.
        left, right = ([t.rpartition(",")[0] for t in part] for part in (centerings, triplets))
        return [symmetry.products(left, right)]
    if hall := tags.first("_space_group_name_hall", "_symmetry_space_group_name_hall"):
        return [symmetry.hall_operators(hall)]
    name = tags.first(*_NAMES)
    listed_as = tags.first(*_NUMBERS)
    if not (name or listed_as) and tags.first(*_OTHER_SYMMETRY):
        raise ValueError(
            "it names a magnetic or superspace group, and lists no operators in three dimensions; "
            "export the average structure"
        )
    stated = name if len(name) > 1 else listed_as or name or "P1"
    if found := symmetry.named_operators(stated, alpha, gamma):
        return found
    raise ValueError(f"the space group {stated!r} is not known; list its operators")


def _fits(cell: Cell, formula: dict[str, float], units: str) -> bool:
    """Whether the sites give the stated formula and Z, hydrogen aside, and do not collide."""
    amounts = cell.amounts
    structure = cell.structure()
    if formula and not _agree(_heavy(amounts), _heavy(formula)):
        return False
    if abs(_cells(amounts, formula, units) - 1) > 0.05:
        return False
    return not (structure.is_ordered and len(structure.get_neighbor_list(0.7)[0]))


def _cells(amounts: dict[str, float], formula: dict[str, float], units: str) -> float:
    """How many times the sites fill what the formula and Z ask for; 1 if those are not given."""
    if not (_heavy(formula) and units) or (z := number(units, "Z")) <= 0:
        return 1
    found, stated = (sum(_heavy(part).values()) for part in (amounts, formula))
    # pymatgen writes the whole cell's formula, and its common factor as Z.
    is_whole = found == stated and all(amount % z == 0 for amount in formula.values())
    return 1 if is_whole else found / (z * stated)


def _heavy(amounts: dict[str, float]) -> dict[str, float]:
    return {symbol: amount for symbol, amount in amounts.items() if symbol != "H"}


def _agree(a: dict[str, float], b: dict[str, float]) -> bool:
    """Whether two formulas have the same proportions, to a percent of all atoms."""
    sum_a = sum(a.values()) or 1
    sum_b = sum(b.values()) or 1
    return all(abs(a.get(key, 0) / sum_a - b.get(key, 0) / sum_b) < 0.01 for key in a | b)
