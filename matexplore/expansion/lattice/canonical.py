"""The one spelling of an ordering that enumeration gives, whatever cell and origin it came in."""

from functools import lru_cache

import numpy as np

from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, sites_of, turned

_FIRST_SITES = 16


def primitive(ordering: Ordering) -> Ordering:
    """The same ordering in its smallest repeat."""
    cell, cells = ordering.supercell, ordering.supercell.cells
    labels = ordering.labels.reshape(cell.size, -1)
    smallest = ordering.supercell
    kinds = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    rare = int(np.bincount(kinds)[kinds].argmin())
    for shift in cells[kinds == kinds[rare]] - cells[rare]:
        if smallest.number(shift) and (kinds[cell.number(cells + shift)] == kinds).all():
            smallest = Supercell.of([*smallest.matrix.tolist(), shift.tolist()])
    return Ordering(ordering.lattice, smallest, labels[cell.number(smallest.cells)].ravel())


def canonical(ordering: Ordering) -> Ordering:
    """Two orderings are equivalent by symmetry exactly if their results have the same `key`."""
    lattice = ordering.lattice
    small = primitive(ordering)
    target, images = _frames(lattice, small.supercell)
    cells, labels = small.supercell.cells, small.labels
    # Each turn, followed by each shift, is a reading of the target's sites. The lowest is kept.
    turn, shift = np.indices((len(images), len(cells))).reshape(2, -1)
    done = 0
    found = []
    while done < len(labels):
        some = images[turn, done : (done := max(2 * done, _FIRST_SITES))]
        places = small.supercell.number(some[..., :3] + cells[shift, None])
        read = labels[places * lattice.active + some[..., 3]]
        found.append(read[np.lexsort(read.T[::-1])[0]])
        is_lowest = (read == found[-1]).all(1)
        turn = turn[is_lowest]
        shift = shift[is_lowest]
    return Ordering(lattice, target, np.concatenate(found))


def key(ordering: Ordering) -> tuple[Supercell, bytes]:
    return ordering.supercell, ordering.labels.tobytes()


@lru_cache(maxsize=1024)
def _frames(lattice: ParentLattice, supercell: Supercell) -> tuple[Supercell, Integers]:
    """The first of the equivalent supercells, and (turns, sites, 4) the images of its sites under
    the operations that take it to this one.
    """
    target = min(turned(lattice, supercell), key=lambda s: (s.a, s.c, s.b, s.d, s.e))
    operations = [
        number for number, image in enumerate(turned(lattice, target)) if image == supercell
    ]
    return target, lattice.images(sites_of(target, lattice.active))[operations]
