"""The one form of an ordering that enumeration gives, whatever cell and origin it came in."""

from functools import lru_cache

import numpy as np

from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import CELL, SITE_IN_CELL, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, sites_of, turned

_FIRST_BLOCK = 16  # sites that are compared first; each later block doubles those compared


def primitive(ordering: Ordering) -> Ordering:
    """The same ordering in its smallest repeat."""
    supercell = ordering.supercell
    cells = supercell.cells
    labels = ordering.labels.reshape(supercell.size, -1)
    # Cells of one kind have the same labels. A shift that leaves the ordering unchanged takes a
    # cell of the rarest kind to another, so only those shifts are tried.
    kinds = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    rare_cell = int(np.bincount(kinds)[kinds].argmin())
    smallest = supercell
    for shift in cells[kinds == kinds[rare_cell]] - cells[rare_cell]:
        is_known_period = smallest.number(shift) == 0
        if not is_known_period and (kinds[supercell.number(cells + shift)] == kinds).all():
            smallest = Supercell.of([*smallest.matrix.tolist(), shift.tolist()])
    return Ordering(ordering.lattice, smallest, labels[supercell.number(smallest.cells)].ravel())


def canonical(ordering: Ordering) -> Ordering:
    """The equivalent ordering in the first of its smallest supercells, with the lowest labels.

    Two orderings are equivalent by symmetry exactly if their results have the same `key`.
    """
    lattice = ordering.lattice
    smallest = primitive(ordering)
    cells = smallest.supercell.cells
    target, images = _first_equivalent_supercell(lattice, smallest.supercell)
    # Each operation, followed by each shift, labels the target's sites. These labelings are
    # compared a block of sites at a time, and only the lexically lowest stay in the running.
    operations, shifts = np.indices((len(images), len(cells))).reshape(2, -1)
    lowest_blocks = []
    start = 0
    while start < len(smallest.labels):
        stop = max(2 * start, _FIRST_BLOCK)
        sites = images[operations, start:stop]
        cell_numbers = smallest.supercell.number(sites[..., CELL] + cells[shifts, None])
        blocks = smallest.labels[cell_numbers * lattice.active + sites[..., SITE_IN_CELL]]
        lowest = blocks[np.lexsort(blocks.T[::-1])[0]]
        lowest_blocks.append(lowest)
        is_lowest = (blocks == lowest).all(1)
        operations = operations[is_lowest]
        shifts = shifts[is_lowest]
        start = stop
    return Ordering(lattice, target, np.concatenate(lowest_blocks))


def key(ordering: Ordering) -> tuple[Supercell, bytes]:
    """A hashable value that orderings share if they have the same supercell and labels."""
    return ordering.supercell, ordering.labels.tobytes()


@lru_cache(maxsize=1024)
def _first_equivalent_supercell(
    lattice: ParentLattice, supercell: Supercell
) -> tuple[Supercell, Integers]:
    """The first of the equivalent supercells, and (turns, sites, 4) the images of its sites under
    the operations that take it to this one.
    """
    target = min(turned(lattice, supercell), key=lambda s: (s.a, s.c, s.b, s.d, s.e))
    operations = [
        number for number, image in enumerate(turned(lattice, target)) if image == supercell
    ]
    return target, lattice.images(sites_of(target, lattice.active))[operations]
