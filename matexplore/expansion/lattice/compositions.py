"""Compositions of orderings, and the end members that mixing energies refer to."""

import logging
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from matexplore.crystals.species import VACANCY
from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell

log = logging.getLogger(__name__)


@lru_cache(maxsize=8)
def components(lattice: ParentLattice) -> tuple[list[str], Integers]:
    """The species that mix, and (active sites, most choices) which of them each label means."""
    choices = lattice.species[: lattice.active]
    names = list(dict.fromkeys(name for choice in choices for name in choice))
    table = np.full((len(choices), max(map(len, choices))), -1)
    for site, choice in enumerate(choices):
        table[site, : len(choice)] = [names.index(name) for name in choice]
    return names, table


def shares(orderings: Sequence[Ordering]) -> Floats:
    """(orderings, components): each species' share of the mixing sites."""
    names, table = components(orderings[0].lattice)
    held = (table[np.arange(len(o.labels)) % len(table), o.labels] for o in orderings)
    return np.array([np.bincount(sites, minlength=len(names)) / len(sites) for sites in held])


def site_unit(lattice: ParentLattice) -> str:
    """What a value for one mixing site is called."""
    is_plain = lattice.active == len(lattice.species) and VACANCY not in components(lattice)[0]
    return "per atom" if is_plain else "per mixing site"


def end_members(lattice: ParentLattice) -> list[Ordering]:
    """Orderings with one species on each sublattice, as many as span all compositions.

    With several sublattices: all hold their first species, or all but one do.
    """
    choices = lattice.species[: lattice.active]
    labels = [np.zeros(len(choices), dtype=np.uint8)]
    for choice in dict.fromkeys(choices):
        here = np.array([other == choice for other in choices], dtype=np.uint8)
        labels += [here * np.uint8(label) for label in range(1, len(choice))]
    members: list[Ordering] = []
    for member in (Ordering(lattice, Supercell(1, 0, 1, 0, 0, 1), row) for row in labels):
        if np.linalg.matrix_rank(shares([*members, member])) > len(members):
            members.append(member)
    return members


def check_extent(orderings: Sequence[Ordering], values: Floats, per_cell: bool) -> None:
    """Refuse values that plainly grow with the cell and were not said to, or the reverse."""
    sizes = np.array([len(ordering.labels) for ordering in orderings])
    x = shares(orderings)
    if (spare := len(values) - x.shape[1]) < 2:
        return
    if np.ptp(values) == 0:
        log.warning("every structure has the value %g; check where that comes from", values[0])
        return
    margin = 20 if spare > 5 else 2000  # few values can fit either way by chance
    flat, growing = (
        np.square(values - a @ np.linalg.lstsq(a, values, rcond=None)[0]).sum()
        + 1e-20 * values @ values
        for a in (x, x * sizes[:, None])
    )
    if not per_cell and growing < flat / margin:
        raise InputError("the values grow with the size of the cell; for totals, give --per-cell")
    if per_cell and flat < growing / margin:
        raise InputError(
            "the values do not grow with the cell, so are no totals; give totals, or in `ce fit` "
            "omit --per-cell"
        )
