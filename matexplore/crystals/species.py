"""The names of what a lattice site may hold: an element, with any oxidation state and spin."""

import re
from functools import cache
from typing import NamedTuple

from matexplore.crystals.formulas import ELEMENTS
from matexplore.errors import InputError

VACANCY = "Vac"
CHARGES, SPINS = "oxi_states", "spins"  # arrays of an ASE Atoms, and columns of extended XYZ
SPELLING = r"([A-Za-z]+)(?:(\d*\.?\d*)([+-])(?![\d.]))?([+-]\d*\.?\d+)?"

_SYMBOLS = {name.lower(): name for name in ELEMENTS} | dict.fromkeys(
    ("vac", "va", "vacancy", "x"), VACANCY
)


class SiteSpecies(NamedTuple):
    """Spelt as in Mn, Mn3+, O2- or Li+. A spin follows with its sign first, as ATAT writes it:
    Fe+2 and Fe-2 are up and down, and Fe3++5 has both.
    """

    element: str
    charge: float | None = None
    spin: float | None = None

    def __str__(self) -> str:
        charge = ""
        if self.charge:
            charge = f"{abs(self.charge):g}" * (abs(self.charge) != 1) + "+-"[self.charge < 0]
        return self.element + charge + ("" if self.spin is None else f"{self.spin:+g}")

    def may_be(self, other: "SiteSpecies") -> bool:
        """Whether the two agree in all that both of them state."""
        return all(None in (a, b) or a == b for a, b in zip(self, other, strict=True))


@cache
def parse_species(text: str) -> SiteSpecies:
    found = re.fullmatch(SPELLING, text.strip())
    if not found or found[1].lower() not in _SYMBOLS or found[2] == ".":
        raise InputError(
            f"{text!r} is not an element; use chemical symbols, as in Mn or Mn3+, and {VACANCY} "
            "for vacancy"
        )
    symbol, size, sign, spin = found.groups()
    charge = float(sign + (size or "1")) if sign else None
    return SiteSpecies(_SYMBOLS[symbol.lower()], charge or None, float(spin) if spin else None)


def species_name(text: str) -> str:
    """The usual spelling of the species that `text` names."""
    return str(parse_species(text))


def species_of(held: object) -> SiteSpecies:
    """That of a pymatgen Element or Species."""
    states = vars(held)  # an Element is slow to say that it lacks an attribute
    symbol = held.symbol  # type: ignore[attr-defined]
    return SiteSpecies(
        VACANCY if symbol == "X" else symbol, states.get("_oxi_state") or None, states.get("_spin")
    )
