"""The symmetry of a supercell whose mixing sites are marked, by spglib."""

import warnings

import numpy as np
import spglib

from matexplore.expansion.lattice.parent import Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, sites_of

_TOLERANCE = 0.01  # of the distance between sites


def space_group(lattice: ParentLattice, cell: Supercell, marks: Integers) -> tuple[str, Integers]:
    """The space group's symbol, and (sites,) a number that equivalent mixing sites share.

    marks: (sites,), a number on each mixing site, such as its label, that symmetry must keep
    """
    kinds = np.tile([lattice.species.index(names) for names in lattice.species], (cell.size, 1))
    kinds[:, : lattice.active] += len(lattice.species) * (1 + marks.reshape(cell.size, -1))
    vectors = cell.matrix @ lattice.cell
    positions = lattice.cartesian(sites_of(cell, len(lattice.species))) @ np.linalg.inv(vectors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # it will raise, not return None
        dataset = spglib.get_symmetry_dataset(
            (vectors, positions, kinds.ravel()), symprec=_TOLERANCE * lattice.spacing
        )
    if dataset is None:
        return "P1", np.arange(len(marks))
    orbits = dataset.crystallographic_orbits.reshape(cell.size, -1)[:, : lattice.active]
    return dataset.international, orbits.ravel()
