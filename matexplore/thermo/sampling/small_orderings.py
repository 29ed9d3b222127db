"""The orderings among which ground states are sought first: small ones, and the fitted."""

import math
from itertools import compress, islice

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import end_members, shares
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.region import Region
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.next_structures import MAX_CANDIDATES

SHALLOW = 0.01  # in kT a site, at the lowest temperature: too small a gain to matter

_ENOUGH_ORDERINGS = 1500  # their energies take under a second
_LISTED_SITES = 16  # larger ground states are left to annealing


def small_orderings(
    model: ClusterExpansion, region: Region, max_cells: int | None = None
) -> list[Ordering]:
    """The small and the fitted orderings that lie in the region, smallest first."""
    lattice = model.space.lattice
    listed = _up_to(model, max_cells) if max_cells else _enough(model)
    fitted = model.examples.distinct.orderings if model.examples else []
    orderings = [*end_members(lattice), *listed, *fitted]
    orderings.sort(key=lambda ordering: ordering.supercell.size)
    return list(compress(orderings, region.holds(shares(orderings))))


def _up_to(model: ClusterExpansion, max_cells: int) -> list[Ordering]:
    stream = enumerate_orderings(
        model.space.lattice, max_cells, neutral=model.is_neutral, device="cpu"
    )
    orderings = list(islice(stream, MAX_CANDIDATES + 1))
    if len(orderings) > MAX_CANDIDATES:
        raise InputError(f"there are over {MAX_CANDIDATES:,} orderings; lower --max-cells")
    return orderings


def _enough(model: ClusterExpansion) -> list[Ordering]:
    """The orderings of ever larger cells, until there are enough, or too many to list."""
    lattice = model.space.lattice
    orderings: list[Ordering] = []
    most_cells = math.ceil(_LISTED_SITES / lattice.active)
    for size in range(1, most_cells + 1):
        try:
            stream = enumerate_orderings(
                lattice, size, min_cells=size, neutral=model.is_neutral, device="cpu"
            )
        except InputError:
            break
        orderings += islice(stream, MAX_CANDIDATES)
        if len(orderings) > _ENOUGH_ORDERINGS:
            break
    return orderings
