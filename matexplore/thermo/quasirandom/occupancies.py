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
    """The lattice with the file's occupancies, unless the user asks for another composition."""
    occupied = lattice if lattice.occupancies else lattice.occupied
    if occupied is None:
        return lattice
    stated = _mean_shares(occupied)
    asked = single_shares(lattice, concentrations)
    if all(abs(share - stated[name]) <= TYPED for name, (share, _) in asked.items()):
        return occupied
    contents = set(zip(occupied.species, occupied.occupancies or (), strict=True))
    differs_by_site = len(contents) > len(set(occupied.species))
    if occupied is lattice or differs_by_site:
        shown = ", ".join(f"{name}={stated[name]:.4g}" for name in asked)
        raise InputError(
            f"the lattice's occupancies are set site by site, and come to {shown}; for another "
            "composition, change them there, and give no concentration"
        )
    return lattice


def slot_counts(sites: Sites, concentrations: Mapping[str, Any]) -> Integers:
    """(slots,): the atoms in each. Occupancies stand in where `concentrations` leave it open."""
    lattice = sites.lattice
    neutral = Region.neutral(lattice)
    if lattice.occupancies:
        counts = _rounded_occupancies(sites)
        if not neutral.holds((sites.species @ counts)[None]).all():
            log.warning("with these occupancies the cell is not neutral")
        return counts
    try:
        return sites.fixed_counts(neutral.equal, concentrations)
    except InputError:
        if lattice.occupied is None:
            raise
    named = single_shares(lattice, concentrations).keys()
    changed: set[str] = set()  # the species of each sublattice for which one is named
    for choice in sites.choices:
        if named & set(choice):
            changed.update(choice)
    kept = {name: x for name, x in _mean_shares(lattice.occupied).items() if name not in changed}
    return sites.fixed_counts(neutral.equal, {**kept, **concentrations})


def _mean_shares(lattice: ParentLattice) -> dict[str, float]:
    """Each species' share of the mixing sites that can hold it."""
    contents = zip(lattice.species[: lattice.active], lattice.occupancies or (), strict=False)
    sites = [dict(zip(names, shares, strict=True)) for names, shares in contents]
    return {
        name: float(np.mean([site[name] for site in sites if name in site]))
        for name in components(lattice)[0]
    }


def _rounded_occupancies(sites: Sites) -> Integers:
    """(slots,): the occupancies as whole numbers of atoms."""
    sizes = np.bincount(sites.site_sublattices)
    sublattices = zip(sites.choices, sites.occupancies, sizes, strict=True)
    return np.concatenate([_rounded(names, shares, size) for names, shares, size in sublattices])


def _rounded(names: tuple[str, ...], shares: tuple[float, ...], size: int) -> Integers:
    """The counts that fill a sublattice of `size` sites, by the method of largest remainders."""
    stated = ",".join(f"{name}={share:g}" for name, share in zip(names, shares, strict=True))
    if abs(sum(shares) - 1) > 1.5 * _ROUNDING:
        raise InputError(f"the occupancies {stated} do not add up to 1; add Vac for vacancies")
    exact = size * np.array(shares) / sum(shares)
    counts = np.floor(exact).astype(int)
    by_remainder = np.argsort(counts - exact, kind="stable")
    counts[by_remainder[: size - counts.sum()]] += 1

    largest_error = abs(counts - exact).max() / size
    loses_species = (exact[counts == 0] > 0).any()
    if round(largest_error, 9) > _ROUNDING or loses_species:
        raise InputError(
            f"{size} sites cannot have the occupancies {stated}; choose a supercell in which "
            "they are whole numbers of sites"
        )
    if largest_error > TYPED:
        log.warning("%s is rounded to %s atoms", stated, ":".join(map(str, counts)))
    return counts
