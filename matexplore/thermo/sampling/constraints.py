"""What a user may hold fixed beside concentrations: ratios of species, and an arrangement."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.read import Structures
from matexplore.errors import InputError
from matexplore.expansion.lattice.canonical import primitive
from matexplore.expansion.lattice.compositions import components, shares
from matexplore.expansion.lattice.mapping import read_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.region import TYPED, checked_limits
from matexplore.thermo.engine.sites import Frozen, single_shares

Ratios = Mapping[tuple[str, str], float]
"""The first species' atoms over the second's."""

Freeze = tuple[str, Ordering | Structures]
"""A species, and a structure. The sites that can hold that species stay as they are in it."""


def species_number(lattice: ParentLattice, name: str) -> int:
    """Its place among the species that mix."""
    (known,) = checked_limits(lattice, {name: (0, 1)})
    return components(lattice)[0].index(known)


def ratio_sums(lattice: ParentLattice, ratios: Ratios) -> Floats:
    """(ratios, species): the sums of counts that the ratios keep at zero."""
    sums = np.zeros((len(ratios), len(components(lattice)[0])))
    for row, (names, ratio) in zip(sums, ratios.items(), strict=True):
        first, second = (species_number(lattice, name) for name in names)
        if first == second or not 0 < ratio < math.inf:
            raise InputError("a ratio is of two species and above zero, as in Ni:Mn=3:1")
        row[first] = 1
        row[second] = -ratio
    return sums


def frozen_sites(
    lattice: ParentLattice, freeze: Freeze | None, concentrations: Mapping[str, Any] | None
) -> Frozen | None:
    """The `concentrations` must agree with it."""
    if freeze is None:
        return None
    name, structure = freeze
    is_frozen = (components(lattice)[1] == species_number(lattice, name)).any(1)
    if is_frozen.all():
        raise InputError(f"every mixing site can hold {name}, so freezing them leaves none to vary")
    ordering = _one_ordering(lattice, structure)
    _check_agreement(ordering, is_frozen, concentrations or {})
    labels = ordering.labels * np.tile(is_frozen, ordering.supercell.size)
    arrangement = primitive(Ordering(lattice, ordering.supercell, labels))
    return Frozen(ordering=arrangement, is_frozen=is_frozen)


def _check_agreement(
    ordering: Ordering, is_frozen: NDArray[np.bool_], concentrations: Mapping[str, Any]
) -> None:
    lattice = ordering.lattice
    for name, (asked, _) in single_shares(lattice, concentrations).items():
        number = species_number(lattice, name)
        can_hold = (components(lattice)[1] == number).any(1)
        held = shares([ordering])[0, number] / can_hold.mean()
        if is_frozen[can_hold].all() and abs(held - asked) > TYPED:
            raise InputError(
                f"the frozen structure has {name}={held:.4g}, and not {asked:.4g}; leave out "
                "that concentration"
            )


def _one_ordering(lattice: ParentLattice, structure: Ordering | Structures) -> Ordering:
    if isinstance(structure, Ordering):
        own = structure.lattice
        is_same = own.species == lattice.species and np.allclose(own.cell, lattice.cell)
        if is_same and np.allclose(own.positions, lattice.positions):
            return structure
        structure = {"frozen": structure.to_structure()}
    orderings = list(read_orderings(lattice, structure).values())
    if len(orderings) != 1:
        raise InputError(f"give one structure to freeze, and not {len(orderings):,}")
    return orderings[0]
