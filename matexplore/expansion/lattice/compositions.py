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
    names, component_of = components(orderings[0].lattice)
    rows = []
    for ordering in orderings:
        site_count = len(ordering.labels)
        sites_in_cell = np.arange(site_count) % len(component_of)
        counts = np.bincount(component_of[sites_in_cell, ordering.labels], minlength=len(names))
        rows.append(counts / site_count)
    return np.array(rows)


def site_unit(lattice: ParentLattice) -> str:
    """What a value for one mixing site is called."""
    is_plain = lattice.active == len(lattice.species) and VACANCY not in components(lattice)[0]
    return "per atom" if is_plain else "per mixing site"


def end_members(lattice: ParentLattice) -> list[Ordering]:
    """Orderings with one species on each sublattice, as many as span all compositions.

    With several sublattices: all hold their first species, or all but one do.
    """
    choices = lattice.species[: lattice.active]
    labelings = [np.zeros(len(choices), dtype=np.uint8)]
    for choice in dict.fromkeys(choices):
        on_sublattice = np.array([other == choice for other in choices])
        for label in range(1, len(choice)):
            labelings.append(np.where(on_sublattice, label, 0).astype(np.uint8))
    one_cell = Supercell(a=1, b=0, c=1, d=0, e=0, f=1)
    members: list[Ordering] = []
    for labels in labelings:
        member = Ordering(lattice, one_cell, labels)
        if np.linalg.matrix_rank(shares([*members, member])) > len(members):
            members.append(member)
    return members


def check_extent(orderings: Sequence[Ordering], values: Floats, per_cell: bool) -> None:
    """Refuse values that plainly grow with the cell and were not said to, or the reverse.

    They are fitted as linear in the species' shares, and as linear in their counts. One of these
    fits is plainly right if its residual is many times smaller.
    """
    sizes = np.array([len(ordering.labels) for ordering in orderings])
    x = shares(orderings)
    degrees_of_freedom = len(values) - x.shape[1]
    if degrees_of_freedom < 2:
        return
    if np.ptp(values) == 0:
        log.warning("every structure has the value %g; check where that comes from", values[0])
        return
    margin = 20 if degrees_of_freedom > 5 else 2000  # few values can fit either way by chance
    as_intensive = _squared_residual(x, values)
    as_totals = _squared_residual(x * sizes[:, None], values)
    if not per_cell and as_totals < as_intensive / margin:
        raise InputError("the values grow with the size of the cell; for totals, give --per-cell")
    if per_cell and as_intensive < as_totals / margin:
        raise InputError(
            "the values do not grow with the cell, so are no totals; give totals, or in `ce fit` "
            "omit --per-cell"
        )


def _squared_residual(design: Floats, values: Floats) -> float:
    """The residual sum of squares of a least-squares fit, with a floor so that exact fits tie."""
    residuals = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
    return float(np.square(residuals).sum() + 1e-20 * values @ values)
