"""Voltages of an intercalation compound against the metal of its ion."""

import logging
import re
from collections import defaultdict

import numpy as np

from matexplore.crystals.species import VACANCY, parse_species
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.region import intrinsic
from matexplore.expansion.model import ClusterExpansion

log = logging.getLogger(__name__)

_NEARLY_ZERO = 0.01  # of the values' range, which allows for rounding in a table
_ROUNDING = 1e-6  # of a change of composition
_USUAL_CHARGES = {"Mg": 2, "Ca": 2, "Zn": 2, "Al": 3}  # and 1 for any other ion


def ion_of(lattice: ParentLattice, name: str) -> tuple[Floats, float]:
    """(species,), 1 for each that is this element; and the electrons that one ion carries.

    That charge is the one in `name`, or else the lattice's, or else the element's usual one.
    """
    ion = parse_species(name)
    mixing = [parse_species(text) for text in components(lattice)[0]]
    states = [species for species in mixing if species.element == ion.element]
    if not states:
        raise InputError(f"{name} is not among the species that mix, so it gives no voltage")
    is_ion = np.array([species in states for species in mixing], float)
    return is_ion, ion.charge or states[0].charge or _USUAL_CHARGES.get(ion.element, 1)


def check_only_ion_varies(lattice: ParentLattice, name: str, change: Floats) -> None:
    """Refuse an electrode in which more than the ion varies along its change: (species,)."""
    by_element: dict[str, float] = defaultdict(float)
    for species, step in zip(components(lattice)[0], change, strict=True):
        if species != VACANCY:
            by_element[parse_species(species).element] += step
    del by_element[parse_species(name).element]
    least = _ROUNDING * abs(change).max()
    if others := [element for element, step in by_element.items() if abs(step) > least]:
        raise InputError(
            f"a voltage needs a host that stays the same, but here the amount of "
            f"{' and '.join(others)} changes with that of {name}"
        )


def check_fixes_voltage(model: ClusterExpansion, metal: tuple[str, float]) -> None:
    """Refuse values from which the energy of taking up the ion has been subtracted."""
    name, energy = metal
    if model.examples is not None:
        known = model.examples
        is_ion, _ = ion_of(model.space.lattice, name)
        ions = (known.shares @ is_ion).round(12)
        given = known.values + known.shares @ model.plane
        ends = [given[ions == end].min() for end in (ions.min(), ions.max())]
        if max(map(abs, ends)) <= _NEARLY_ZERO * np.ptp(given):
            raise InputError(
                f"the fitted values are zero both with and without {name}, as mixing energies "
                "are, so they fix no voltage; fit total energies"
            )
        if given.min() > energy and abs(given).max() <= 2 * np.ptp(given):
            log.warning("the fitted values look like mixing energies; a voltage needs totals")
    if energy and re.search("formation|mixing", model.training.property, re.IGNORECASE):
        raise InputError(
            f"the model is of {model.training.property!r}, on whose scale the metal has no total "
            f"energy; fit total energies, or for formation energies from the elements give {name}=0"
        )


def voltages(
    model: ClusterExpansion,
    shares: Floats,
    values: Floats,
    is_stable: np.ndarray,
    metal: tuple[str, float],
    per: str | None,
) -> Floats:
    """(structures,): for each stable one, the plateau in V that leads to the next richer in the
    ion. With a cell's energy E and its number n of ions of charge z: V = (E_metal - dE/dn) / z.

    shares: (structures, species); values: (structures,), in eV as the model predicts them
    """
    lattice = model.space.lattice
    name, metal_energy = metal
    is_ion, charge = ion_of(lattice, name)
    check_fixes_voltage(model, metal)
    ions = (shares @ is_ion * lattice.active).round(12)
    _, directions = intrinsic(shares[is_stable])
    if len(directions) != 1 or np.ptp(ions[is_stable]) == 0:
        raise InputError(f"a voltage needs ground states on one line along which {name} varies")
    check_only_ion_varies(lattice, name, change=directions[0])
    totals = (values + shares @ model.plane) * model.per_cell(per)
    levels, first = np.unique(ions[is_stable], return_index=True)
    energy_per_ion = np.diff(totals[is_stable][first]) / np.diff(levels)
    plateaus = np.append((metal_energy - energy_per_ion) / charge, np.nan)  # none past the richest
    level_of_structure = np.searchsorted(levels, ions).clip(max=len(levels) - 1)
    return np.where(is_stable, plateaus[level_of_structure], np.nan)
