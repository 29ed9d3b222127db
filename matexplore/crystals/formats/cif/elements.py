"""Which elements the labels and type symbols of a CIF mean."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

from pymatgen.core import Composition, Element, Species, get_el_sp

Occupant = tuple[str, float | None, float]
"""An element's symbol, its oxidation state if that is given, and its occupancy."""

_SYMBOLS = {element.symbol for element in Element} - {"D", "T"}
_GROUPS = re.compile(r"(?P<O>(?i:wat|ow)|H2O)|(?P<N>NH[2-4]|NO[23])")  # not W, H, Nh or No
_MIXTURE = re.compile(r"(\d*\.\d+)(?:\(\d+\))? ?([A-Z][a-z]?)")  # Pauling File: 0.8(1)Nb + 0.2Zr
_OFTEN_O_OR_H = ("Os", "Ho", "Hf", "Hg", "Hs", "Og")
_OVERFILLED = 1.05  # refined and rounded occupancies add up to a little over one


def stated_formula(text: str) -> dict[str, float]:
    """The amounts in a CIF's `_chemical_formula_sum`; nothing if it cannot be understood."""
    amounts: dict[str, float] = {}
    terms = re.findall(r"([A-Z][a-z]*) ?(\d*\.?\d+)?", text)
    for symbol, amount in terms:
        symbol = "H" if symbol == "D" else symbol
        amounts[symbol] = amounts.get(symbol, 0) + float(amount or 1)
    has_multiplied_group = re.search(r"\)\s*\d", text)
    if has_multiplied_group or not amounts.keys() <= _SYMBOLS:
        return {}
    return amounts


def elements_of(names: Sequence[str], formula: Collection[str]) -> list[dict[str, float]]:
    """Each name's elements and their shares. `formula` and the other names settle CA or HO."""
    distinct = set(names)
    uses_case = any(name[:2] in _SYMBOLS for name in distinct if name[1:2].islower())
    meanings = {name: _meaning(name, formula, uses_case) for name in distinct}
    return [meanings[name] for name in names]


def _meaning(name: str, formula: Collection[str], uses_case: bool) -> dict[str, float]:
    """One name's elements and their shares. If the file `uses_case`, as in Ca, then CA is C."""
    if name[:1] in "0." and (mixture := _MIXTURE.findall(name)):
        return {symbol: float(share) for share, symbol in mixture}
    if group := _GROUPS.match(name):
        return {str(group.lastgroup): 1.0}
    readings = [name[:2].title(), name[:1].upper().replace("D", "H")]
    if uses_case and name[1:2].isupper():
        readings.reverse()
    valid = [symbol for symbol in readings if symbol in _SYMBOLS]
    if not valid:
        raise ValueError(f"the atom {name!r} names no element; give its _atom_site_type_symbol")
    # Ca1 is calcium even under a stale formula; Os1 and Ho1 are often O and H.
    is_plain_symbol = name[:2] in _SYMBOLS and not re.match(r"[A-Z][a-z]", name[2:])
    if is_plain_symbol and name[:2] not in _OFTEN_O_OR_H:
        return {valid[0]: 1.0}
    in_formula = [symbol for symbol in valid if symbol in formula]
    element = in_formula[0] if in_formula else valid[0]
    return {element: 1.0}


@lru_cache(maxsize=4096)
def site_contents(occupants: tuple[Occupant, ...]) -> Composition:
    """What one site holds. Sites that share a Composition are built several times faster."""
    if sum(occupancy for *_, occupancy in occupants) > _OVERFILLED:
        occupants = tuple(dict.fromkeys(occupants))  # a symmetry mate that is listed again
    total = sum(occupancy for *_, occupancy in occupants)
    if total > _OVERFILLED:
        listed = " + ".join(f"{occupancy:g} {symbol}" for symbol, _, occupancy in occupants)
        raise ValueError(f"one site holds {listed}; occupancies must add up to at most 1")
    amounts: Counter[Element | Species] = Counter()
    for symbol, charge, occupancy in occupants:
        species = get_el_sp(symbol) if charge is None else Species(symbol, charge)
        amounts[species] += occupancy / max(total, 1)  # type: ignore[assignment]
    return Composition(amounts)
