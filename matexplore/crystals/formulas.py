"""Chemical formulas as people write them."""

import re
import unicodedata
from collections.abc import Sequence

from ase.data import chemical_symbols

ELEMENTS = frozenset(chemical_symbols[1:])
_STAND_INS = {"D": "H", "T": "H", "X": None}  # isotopes, and ASE's vacancy
_SYMBOL = re.compile(r"[A-Z][a-z]?")
_FORMULA = re.compile(r"(?:[A-Z][a-z]?|[\d.\s()\[\]{}·*])+")
_ADDUCT = re.compile(r"[·*]\s*([\d.]*)([^·*]+)")


def elements_in(formula: str | None) -> frozenset[str] | None:
    """None if it is no formula."""
    plain = unicodedata.normalize("NFKC", formula or "")
    symbols = frozenset(filter(None, (_STAND_INS.get(s, s) for s in _SYMBOL.findall(plain))))
    return symbols if symbols and symbols <= ELEMENTS and _FORMULA.fullmatch(plain) else None


def are_formulas(names: Sequence[str]) -> bool:
    """Whether these are formulas, and not labels such as S1 and S2 that only look like some."""
    found = [elements_in(name) for name in names[:: len(names) // 1000 + 1]]
    compounds = [elements for elements in found if elements and len(elements) > 1]
    return 2 * len(compounds) > len(found) and len(set(compounds)) > 1


def amounts_in(formula: str) -> dict[int, float]:
    """The amount of each atomic number. Raises ValueError if it is no formula."""
    from pymatgen.core import Composition

    if not elements_in(formula):
        raise ValueError("it has a symbol that is no element's")
    plain = _ADDUCT.sub(r"(\2)\1", unicodedata.normalize("NFKC", formula))
    amounts = Composition(re.sub(r"[DT](?![a-z])", "H", plain), strict=True)
    if not amounts:
        raise ValueError("it has no atoms")
    return {element.Z: amount for element, amount in amounts.items()}
