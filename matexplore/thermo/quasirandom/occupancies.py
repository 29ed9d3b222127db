"""The composition of a quasirandom structure: a file's occupancies, or the user's shares."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Integers, ParentLattice
from matexplore.expansion.lattice.region import TYPED, Region
from matexplore.thermo.engine.sites import Sites, single_shares

log = logging.getLogger(__name__)

_ROUNDING = 0.01  # of an occupancy, which is about as well as a refinement knows it


def lattice_to_fill(lattice: ParentLattice, concentrations: Mapping[str, Any]) -> ParentLattice:
    """The one with the file's occupancies, unless the user asks for another composition."""
    occupied = lattice if lattice.occupancies else lattice.occupied
    if occupied is None:
        return lattice
    stated = _mean_shares(occupied)
    asked = single_shares(lattice, concentrations)
    if all(abs(share - stated[name]) <= TYPED for name, (share, _) in asked.items()):
        return occupied
    contents = set(zip(occupied.species, occupied.occupancies or (), strict=True))
    if occupied is lattice or len(contents) > len(set(occupied.species)):
        shown = ", ".join(f"{name}={stated[name]:.4g}" for name in asked)
        raise InputError(
            f"the lattice's occupancies are set site by site, and come to {shown}; for another "
            "composition, change them there, and give no concentration"
        )
    return lattice


def slot_counts(sites: Sites, concentrations: Mapping[str, Any]) -> Integers:
    """(slots,). Occupancies stand in for the concentrations that these leave open."""
    lattice = sites.lattice
    neutral = Region.neutral(lattice)
    if lattice.occupancies:
        counts = _rounded_occupancies(sites)
        if not neutral.holds((sites.species @ counts)[None]).all():
            log.warning("with these occupancies the cell is not neutral")
        return counts
    try:
        return sites.fixed(neutral.equal, concentrations)
    except InputError:
        if lattice.occupied is None:
            raise
    named = single_shares(lattice, concentrations).keys()
    changed = {name for choice in sites.choices if named & set(choice) for name in choice}
    kept = {name: x for name, x in _mean_shares(lattice.occupied).items() if name not in changed}
    return sites.fixed(neutral.equal, {**kept, **concentrations})


def _mean_shares(lattice: ParentLattice) -> dict[str, float]:
    """Each species' share of the mixing sites that can hold it."""
    contents = zip(lattice.species[: lattice.active], lattice.occupancies or (), strict=False)
    sites = [dict(zip(names, shares, strict=True)) for names, shares in contents]
    return {
        name: float(np.mean([site[name] for site in sites if name in site]))
        for name in components(lattice)[0]
    }


def _rounded_occupancies(sites: Sites) -> Integers:
    """By largest remainders, so that each sublattice is full."""
    rooms = np.bincount(sites.sublattices[sites.first_slots])
    found = []
    for names, shares, room in zip(sites.choices, sites.occupancies, rooms, strict=True):
        stated = ",".join(f"{name}={share:g}" for name, share in zip(names, shares, strict=True))
        if abs(sum(shares) - 1) > 1.5 * _ROUNDING:
            raise InputError(f"the occupancies {stated} do not add up to 1; add Vac for vacancies")
        exact = room * np.array(shares) / sum(shares)
        counts = np.floor(exact).astype(int)
        counts[np.argsort(counts - exact, kind="stable")[: room - counts.sum()]] += 1
        miss = abs(counts - exact).max() / room
        if round(miss, 9) > _ROUNDING or (exact[counts == 0] > 0).any():
            raise InputError(
                f"{room} sites cannot have the occupancies {stated}; choose a supercell in which "
                "they are whole numbers of sites"
            )
        if miss > TYPED:
            log.warning("%s is rounded to %s atoms", stated, ":".join(map(str, counts)))
        found.append(counts)
    return np.concatenate(found)
