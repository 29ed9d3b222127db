"""CIF files. pymatgen splits the text into tags; the cell is filled here.

pymatgen's own `CifParser` takes ten times as long, keeps one of two blocks with the same name,
drops the atoms called OH, and takes a space group that it does not know for P1.
"""

import re
import warnings
from collections.abc import Iterator

import numpy as np
from pymatgen.core import Lattice, Structure
from pymatgen.io.cif import CifBlock

from matexplore.crystals import symmetry
from matexplore.crystals.entries import Entry, attempt
from matexplore.crystals.formulas import element_amounts
from matexplore.crystals.occupants import Occupant, elements_of, site_contents, stated_formula
from matexplore.crystals.symmetry import Floats

Tags = dict[str, list[str]]

_UNKNOWN = ("?", ".", "")
_BLOCK = re.compile(r"^[ \t]*data_.*", re.MULTILINE | re.IGNORECASE)
_HAS_ATOMS = re.compile(r"_atom_site[._](fract|cartn)_x", re.IGNORECASE)
_NAMES = ("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m")
_NUMBERS = ("_space_group_it_number", "_symmetry_int_tables_number")
_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")


def parse_cif(text: str) -> Iterator[Entry[Structure]]:
    blocks = [block for block in _BLOCK.split(text) if _HAS_ATOMS.search(block)]
    if not blocks:
        raise ValueError("it has no _atom_site_fract_x, so no atoms; export it again")
    for block in blocks:
        yield attempt(_block, block)


def _block(text: str) -> Entry[Structure]:
    tags = _tags(text)
    lattice = Lattice.from_parameters(*(_cell_parameter(tags, name) for name in _CELL))
    formula = stated_formula(_first(tags, "_chemical_formula_sum"))
    labels, coordinates, occupants = _atoms(tags, formula)
    occupancies = np.array([sum(share for *_, share in row) for row in occupants])

    def fill(operators: Floats) -> Entry[Structure]:
        points, rows = symmetry.fill_cell(coordinates, occupancies, operators, lattice.matrix)
        contents = {on: site_contents(sum((occupants[i] for i in on), ())) for on in set(rows)}
        names = [labels[on[0]] for on in rows]
        return Entry(Structure(lattice, [contents[on] for on in rows], points, labels=names))

    choices, units = _operators(tags, lattice), _first(tags, "_cell_formula_units_z")
    entries = [attempt(fill, operators) for operators in choices]
    candidates = [entry.value for entry in entries if entry.value is not None]
    if not candidates:
        return entries[0]
    if len(candidates) > 1:
        candidates = [candidate for candidate in candidates if _fits(candidate, formula, units)]
    if len(candidates) != 1:
        raise ValueError(
            "its space group has several settings; name it, with :1 or :2 if it has two origins"
        )
    structure, amounts = candidates[0], element_amounts(candidates[0])
    # With the symmetry lost, what is left is the asymmetric unit.
    is_p1 = _first(tags, *_NAMES, *_NUMBERS).replace(" ", "").upper() in ("P1", "1")
    if len(choices[0]) == 1 and not is_p1 and _cells(amounts, formula, units) < 0.6:
        raise ValueError(f"its sites are too few for Z = {units}; list its symmetry operators")
    if not formula or _agree(amounts, formula):
        return Entry(structure)
    found = " ".join(f"{symbol}{amount:.4g}" for symbol, amount in amounts.items())
    stated = " ".join(_first(tags, "_chemical_formula_sum").split())
    return Entry(structure, f"its sites, which are used, hold {found}; its formula is {stated}")


def _tags(text: str) -> Tags:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of stray words, as in titles that run over a line
        try:
            data = CifBlock.from_str("data_\n" + re.sub("(?im)^ *LOOP_", "loop_", text)).data
        except (ValueError, ZeroDivisionError) as error:
            raise ValueError(
                "a loop ends in the middle of a row; is the file cut short?"
            ) from error
    return {
        tag.lower().replace(".", "_"): [value] if isinstance(value, str) else value
        for tag, value in data.items()
    }


def _column(tags: Tags, *names: str) -> list[str]:
    """The values of the first of these tags that has any."""
    columns = (tags.get(name, []) for name in names)
    return next((cells for cells in columns if any(c not in _UNKNOWN for c in cells)), [])


def _first(tags: Tags, *names: str) -> str:
    return "".join(_column(tags, *names)[:1]).strip()


def _number(cell: str, tag: str) -> float:
    """5.431(2) is 5.431 with an uncertainty."""
    try:
        if np.isfinite(number := float(cell.partition("(")[0].replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError(f"{tag} is {repr(cell) if cell else 'missing'}; give a number")


def _cell_parameter(tags: Tags, name: str) -> float:
    default = "90" if name.startswith("angle") else ""  # as the CIF dictionary has it
    return _number(_first(tags, f"_cell_{name}") or default, f"_cell_{name}")


def _atoms(
    tags: Tags, formula: dict[str, float]
) -> tuple[list[str], Floats, list[tuple[Occupant, ...]]]:
    """The asymmetric unit's labels, coordinates (rows, 3) and occupants."""
    axes = [_column(tags, f"_atom_site_fract_{axis}") for axis in "xyz"]
    labels = _column(tags, "_atom_site_label", "_atom_site_type_symbol")
    if not (labels and all(axes)):
        raise ValueError("it lists no named atoms in fractional coordinates; export it again")
    types = _column(tags, "_atom_site_type_symbol") or labels
    names = [label if kind in _UNKNOWN else kind for label, kind in zip(labels, types, strict=True)]
    cells = _column(tags, "_atom_site_occupancy") or ["1"] * len(labels)
    shares = [1.0 if c in _UNKNOWN else _number(c, "_atom_site_occupancy") for c in cells]
    flags = _column(tags, "_atom_site_calc_flag") or [""] * len(labels)
    # A dummy site stands for atoms that were not located.
    rows = [row for row, share in enumerate(shares) if share > 0 and flags[row].lower() != "dum"]
    if not rows:
        raise ValueError("none of its sites is occupied")
    known = zip(
        tags.get("_atom_type_symbol", []), tags.get("_atom_type_oxidation_number", []), strict=False
    )
    charges = {name: _number(n, "an oxidation number") for name, n in known if n not in _UNKNOWN}
    charges = charges if charges.keys() >= set(names) else {}
    elements = elements_of([names[row] for row in rows], formula)
    occupants = [
        tuple((symbol, charges.get(names[row]), shares[row] * x) for symbol, x in mixture.items())
        for row, mixture in zip(rows, elements, strict=True)
    ]
    coordinates = [[_number(axis[row], "a coordinate") for axis in axes] for row in rows]
    return [labels[row] for row in rows], np.array(coordinates), occupants


def _operators(tags: Tags, lattice: Lattice) -> list[Floats]:
    """One set of operators, or one for each origin if only an ambiguous name is given."""
    listed = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
    if triplets := _column(tags, *listed, *(f"{tag}_" for tag in listed)):
        return [symmetry.operators(triplets)]
    if triplets := _column(tags, "_space_group_symop_magn_operation_xyz"):
        centerings = _column(tags, "_space_group_symop_magn_centering_xyz") or ["x,y,z,+1"]
        # The fourth part reverses time, and moves no atom.
        left, right = ([t.rpartition(",")[0] for t in part] for part in (centerings, triplets))
        return [(symmetry.operators(left)[:, None] @ symmetry.operators(right)).reshape(-1, 4, 4)]
    if hall := _first(tags, "_space_group_name_hall", "_symmetry_space_group_name_hall"):
        return [symmetry.hall_operators(hall)]
    name, number = _first(tags, *_NAMES), _first(tags, *_NUMBERS)
    stated = name if len(name) > 1 else number or name or "P1"
    if found := symmetry.named_operators(stated, lattice.alpha, lattice.gamma):
        return found
    raise ValueError(f"the space group {stated!r} is not known; list its operators")


def _fits(structure: Structure, formula: dict[str, float], units: str) -> bool:
    """Whether the sites give the stated formula and Z, hydrogen aside, and do not collide."""
    amounts = element_amounts(structure)
    if formula and not _agree(_heavy(amounts), _heavy(formula)):
        return False
    if abs(_cells(amounts, formula, units) - 1) > 0.05:
        return False
    return not (structure.is_ordered and len(structure.get_neighbor_list(0.7)[0]))


def _cells(amounts: dict[str, float], formula: dict[str, float], units: str) -> float:
    """How many times the sites fill what the formula and Z ask for; 1 if those are not given."""
    if not (_heavy(formula) and units) or (z := _number(units, "Z")) <= 0:
        return 1
    found, stated = (sum(_heavy(part).values()) for part in (amounts, formula))
    # pymatgen writes the whole cell's formula, and its common factor as Z.
    is_whole = found == stated and all(amount % z == 0 for amount in formula.values())
    return 1 if is_whole else found / (z * stated)


def _heavy(amounts: dict[str, float]) -> dict[str, float]:
    return {symbol: amount for symbol, amount in amounts.items() if symbol != "H"}


def _agree(a: dict[str, float], b: dict[str, float]) -> bool:
    """Whether two formulas have the same proportions, to a percent of all atoms."""
    sum_a, sum_b = sum(a.values()) or 1, sum(b.values()) or 1
    return all(abs(a.get(key, 0) / sum_a - b.get(key, 0) / sum_b) < 0.01 for key in a | b)
