"""From a model's values to energies of one mixing site, and Boltzmann's constant in their unit."""

from collections.abc import Sequence

from matexplore.errors import InputError
from matexplore.expansion.model import ClusterExpansion

MAX_STATES = 4096
_BOLTZMANN = 8.617333262e-5  # eV/K
_IN_EV = {
    "eV": 1.0,
    "meV": 1e-3,
    "Ry": 13.605693123,
    "mRy": 13.605693123e-3,
    "Ha": 27.211386246,
    "kJ/mol": 0.0103642697,
    "J/mol": 1.03642697e-5,
    "K": _BOLTZMANN,
}
UNITS = tuple(_IN_EV)


def boltzmann(unit: str) -> float:
    """Boltzmann's constant, in this unit for each kelvin."""
    for name, in_ev in _IN_EV.items():
        if name.lower() == unit.lower():
            return _BOLTZMANN / in_ev
    raise InputError(f"there is no energy unit {unit!r}; use {', '.join(UNITS)}")


def convention(model: ClusterExpansion, unit: str) -> str:
    """The sign, unit and reference of chemical potentials."""
    names = "the end members"
    if model.examples and model.examples.references:
        references = model.examples.references.orderings
        names = " and ".join(ordering.formula() or "the empty lattice" for ordering in references)
    zero = f"zero for {names}" if model.training.mixing else "as the fitted values are"
    return (
        f"weight exp(-(E - mu N)/kT), so a higher mu favours its species; in {unit} an "
        f"atom; E is {zero}"
    )


def checked_temperatures(temperatures: float | Sequence[float]) -> list[float]:
    """The distinct temperatures, in rising order."""
    if isinstance(temperatures, int | float):
        temperatures = [temperatures]
    if not 0 < len(temperatures) <= MAX_STATES:
        raise InputError(f"give 1 to {MAX_STATES:,} temperatures, as in 300,400 or 300:900:50")
    if not all(not isinstance(t, str) and 0 < t < 1e9 for t in temperatures):
        raise InputError("temperatures are in K and above zero, as in 300,400 or 300:900:50")
    return sorted(set(map(float, temperatures)))
