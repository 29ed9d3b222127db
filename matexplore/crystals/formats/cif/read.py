"""From the tags of a CIF to a filled cell.

pymatgen's `CifParser` takes ten times as long, keeps one of two blocks with the same name,
drops the atoms called OH, and takes a space group that it does not know for P1.
"""

import re
from collections.abc import Iterator
from itertools import chain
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
_OPERATORS = (
    "_space_group_symop_operation_xyz",
    "_symmetry_equiv_pos_as_xyz",
    "_space_group_symop_operation_xyz_",
    "_symmetry_equiv_pos_as_xyz_",
)
_OTHER_SYMMETRY = (
    "_space_group_symop_magn_ssg_operation_algebraic",
    "_space_group_symop_ssg_operation_algebraic",
    "_space_group_magn_name_bns",
    "_space_group_magn_number_bns",
)
_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
_LEAST_FILLING = 0.6  # of the atoms that the formula and Z ask for, if no symmetry is listed
_FILLING_TOLERANCE = 0.05  # for a setting of the space group to be the right one
_COLLISION = 0.7  # Å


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
        yield attempt(_parse_block, block)


def _parse_block(text: str) -> Entry[Cell]:
    tags = Tags(text)
    a, b, c, alpha, beta, gamma = (_cell_parameter(tags, name) for name in _CELL)
    vectors = Lattice.from_parameters(a, b, c, alpha=alpha, beta=beta, gamma=gamma).matrix
    formula_text = tags.first("_chemical_formula_sum")
    z_text = tags.first("_cell_formula_units_z")
    formula = stated_formula(formula_text)
    unit = _asymmetric_unit(tags, formula)
    settings = _operators(tags, alpha=alpha, gamma=gamma)

    entries = [attempt(_filled_cell, unit, operators, vectors) for operators in settings]
    cells = [entry.value for entry in entries if entry.value is not None]
    if not cells:
        return entries[0]
    if len(cells) > 1:
        cells = [cell for cell in cells if _is_plausible(cell, formula, z_text)]
    if len(cells) != 1:
        raise ValueError(
            "its space group has several settings; name it, with :1 or :2 if it has two origins"
        )
    (cell,) = cells

    # With the symmetry lost, what is left is the asymmetric unit.
    is_p1 = tags.first(*_NAMES, *_NUMBERS).replace(" ", "").upper() in ("P1", "1")
    lacks_symmetry = len(settings[0]) == 1 and not is_p1
    if lacks_symmetry and _filling(cell.amounts, formula, z_text) < _LEAST_FILLING:
        raise ValueError(f"its sites are too few for Z = {z_text}; list its symmetry operators")
    if not formula or _same_proportions(cell.amounts, formula):
        return Entry(cell)
    on_sites = " ".join(f"{symbol}{amount:.4g}" for symbol, amount in cell.amounts.items())
    stated = " ".join(formula_text.split())
    return Entry(cell, f"its sites, which are used, hold {on_sites}; its formula is {stated}")


def _cell_parameter(tags: Tags, name: str) -> float:
    default = "90" if name.startswith("angle") else ""  # as the CIF dictionary has it
    return number(tags.first(f"_cell_{name}") or default, f"_cell_{name}")


def _asymmetric_unit(tags: Tags, formula: dict[str, float]) -> _Unit:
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

    charges = _oxidation_states(tags, names)
    distinct: dict[tuple[str, float], int] = {}
    kinds = [distinct.setdefault((names[row], shares[row]), len(distinct)) for row in rows]
    mixtures = elements_of([name for name, _ in distinct], formula)
    occupants = []
    for (name, share), mixture in zip(distinct, mixtures, strict=True):
        charge = charges.get(name)
        occupants.append(tuple((symbol, charge, share * part) for symbol, part in mixture.items()))
    coordinates = numbers([axis[row] for row in rows for axis in axes], "a coordinate")
    return _Unit(
        labels=[labels[row] for row in rows],
        coordinates=coordinates.reshape(-1, 3),
        kinds=np.array(kinds),
        occupants=occupants,
    )


def _oxidation_states(tags: Tags, names: list[str]) -> dict[str, float]:
    """The oxidation state of each type of atom; none at all unless each of `names` has one."""
    symbols = tags.column("_atom_type_symbol")
    states = tags.column("_atom_type_oxidation_number")
    charges = {
        symbol: number(state, "an oxidation number")
        for symbol, state in zip(symbols, states, strict=False)
        if state not in UNKNOWN
    }
    return charges if charges.keys() >= set(names) else {}


def _filled_cell(unit: _Unit, operators: Floats, vectors: Floats) -> Entry[Cell]:
    """The cell that the operators make of the asymmetric unit."""
    totals = np.array([sum(share for _, _, share in kind) for kind in unit.occupants])
    points, rows, shared_sites = symmetry.fill_cell(
        unit.coordinates, occupancies=totals[unit.kinds], symmetry=operators, cell=vectors
    )
    check_sites(len(points))
    kinds = unit.kinds[rows]
    contents = list(map(site_contents, unit.occupants))
    for site, sharing_rows in shared_sites.items():
        occupants = chain.from_iterable(unit.occupants[unit.kinds[row]] for row in sharing_rows)
        kinds[site] = len(contents)
        contents.append(site_contents(tuple(occupants)))
    labels = [unit.labels[row] for row in rows.tolist()]
    return Entry(Cell(vectors, points, kinds, contents, labels=labels))


def _operators(tags: Tags, alpha: float, gamma: float) -> list[Floats]:
    """One set of operators, or one for each origin if only an ambiguous name is given."""
    if triplets := tags.column(*_OPERATORS):
        return [symmetry.operators(triplets)]
    if triplets := tags.column("_space_group_symop_magn_operation_xyz"):
        centerings = tags.column("_space_group_symop_magn_centering_xyz") or ["x,y,z,+1"]
        return [symmetry.products(_spatial_parts(centerings), _spatial_parts(triplets))]
    if hall := tags.first("_space_group_name_hall", "_symmetry_space_group_name_hall"):
        return [symmetry.hall_operators(hall)]
    name = tags.first(*_NAMES)
    table_number = tags.first(*_NUMBERS)
    if not (name or table_number) and tags.first(*_OTHER_SYMMETRY):
        raise ValueError(
            "it names a magnetic or superspace group, and lists no operators in three dimensions; "
            "export the average structure"
        )
    stated = name if len(name) > 1 else table_number or name or "P1"
    if settings := symmetry.named_operators(stated, alpha, gamma):
        return settings
    raise ValueError(f"the space group {stated!r} is not known; list its operators")


def _spatial_parts(magnetic_operators: list[str]) -> list[str]:
    """Each without its fourth part, which reverses time and moves no atom."""
    return [operator.rpartition(",")[0] for operator in magnetic_operators]


def _is_plausible(cell: Cell, formula: dict[str, float], z_text: str) -> bool:
    """Whether the sites give the stated formula and Z, hydrogen aside, and do not collide."""
    amounts = cell.amounts
    structure = cell.structure()
    if formula and not _same_proportions(_without_hydrogen(amounts), _without_hydrogen(formula)):
        return False
    if abs(_filling(amounts, formula, z_text) - 1) > _FILLING_TOLERANCE:
        return False
    if not structure.is_ordered:
        return True
    colliding_sites, *_ = structure.get_neighbor_list(_COLLISION)
    return len(colliding_sites) == 0


def _filling(amounts: dict[str, float], formula: dict[str, float], z_text: str) -> float:
    """How many times the sites fill what the formula and Z ask for; 1 if those are not given."""
    heavy_formula = _without_hydrogen(formula)
    if not heavy_formula or not z_text:
        return 1
    z = number(z_text, "Z")
    if z <= 0:
        return 1
    on_sites = sum(_without_hydrogen(amounts).values())
    stated = sum(heavy_formula.values())
    # pymatgen writes the whole cell's formula, and its common factor as Z.
    is_whole_cell = on_sites == stated and all(amount % z == 0 for amount in formula.values())
    return 1 if is_whole_cell else on_sites / (z * stated)


def _without_hydrogen(amounts: dict[str, float]) -> dict[str, float]:
    return {symbol: amount for symbol, amount in amounts.items() if symbol != "H"}


def _same_proportions(a: dict[str, float], b: dict[str, float]) -> bool:
    """Whether two formulas have the same proportions, to a percent of all atoms."""
    sum_a = sum(a.values()) or 1
    sum_b = sum(b.values()) or 1
    return all(abs(a.get(key, 0) / sum_a - b.get(key, 0) / sum_b) < 0.01 for key in a | b)
