"""The names of what a lattice site may hold: an element, with any oxidation state and spin."""

import re
from functools import cache
from typing import NamedTuple

from matexplore.crystals.formulas import ELEMENTS
from matexplore.errors import InputError

VACANCY = "Vac"
CHARGES, SPINS = "oxi_states", "spins"  # arrays of an ASE Atoms, and columns of extended XYZ
# Its groups are the symbol, the size and the sign of the charge, and the signed spin.
SPELLING = r"([A-Za-z]+)(?:(\d*\.?\d*)([+-])(?![\d.]))?([+-]\d*\.?\d+)?"

_VACANCY_NAMES = ("vac", "va", "vacancy", "x")
_SYMBOLS = {name.lower(): name for name in ELEMENTS} | dict.fromkeys(_VACANCY_NAMES, VACANCY)


class SiteSpecies(NamedTuple):
    """Spelt as in Mn, Mn3+, O2- or Li+. A spin follows with its sign first, as ATAT writes it:
    Fe+2 and Fe-2 are up and down, and Fe3++5 has both.
    """

    element: str
    charge: float | None = None
    spin: float | None = None

    def __str__(self) -> str:
        text = self.element
        if self.charge:
            if abs(self.charge) != 1:
                text += f"{abs(self.charge):g}"
            text += "-" if self.charge < 0 else "+"
        if self.spin is not None:
            text += f"{self.spin:+g}"
        return text

    def may_be(self, other: "SiteSpecies") -> bool:
        """Whether the two agree in all that both of them state."""
        return all(None in (a, b) or a == b for a, b in zip(self, other, strict=True))


@cache
def parse_species(text: str) -> SiteSpecies:
    match = re.fullmatch(SPELLING, text.strip())
    symbol, size, sign, spin = match.groups() if match else ("", "", "", "")
    if symbol.lower() not in _SYMBOLS or size == ".":
        raise InputError(
            f"{text!r} is not an element; use chemical symbols, as in Mn or Mn3+, and {VACANCY} "
            "for vacancy"
        )
    charge = float(sign + (size or "1")) if sign else None
    return SiteSpecies(
        element=_SYMBOLS[symbol.lower()], charge=charge or None, spin=float(spin) if spin else None
    )


def species_name(text: str) -> str:
    """The usual spelling of the species that `text` names."""
    return str(parse_species(text))


def species_of(species: object) -> SiteSpecies:
    """Convert a pymatgen Element or Species."""
    states = vars(species)  # an Element is slow to say that it lacks an attribute
    symbol = species.symbol  # type: ignore[attr-defined]
    return SiteSpecies(
        element=VACANCY if symbol == "X" else symbol,
        charge=states.get("_oxi_state") or None,
        spin=states.get("_spin"),
    )
