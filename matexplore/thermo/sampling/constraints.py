"""What a user may hold fixed beside concentrations: ratios of species, and an arrangement."""

import math
from collections.abc import Iterable, Mapping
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


def species_numbers(lattice: ParentLattice, names: Iterable[str]) -> list[int]:
    """The places of these species among those that mix. An unknown one is an `InputError`."""
    known_names = checked_limits(lattice, dict.fromkeys(names, (0, 1)))
    return [components(lattice)[0].index(name) for name in known_names]


def species_number(lattice: ParentLattice, name: str) -> int:
    (number,) = species_numbers(lattice, [name])
    return number


def can_hold(lattice: ParentLattice, species: int) -> NDArray[np.bool_]:
    """(active,): whether each mixing site of a primitive cell can hold this species."""
    return np.asarray((components(lattice)[1] == species).any(1))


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
    """The sites that `freeze` names, and their arrangement, which must fit `concentrations`."""
    if freeze is None:
        return None
    name, structure = freeze
    is_frozen = can_hold(lattice, species_number(lattice, name))
    if is_frozen.all():
        raise InputError(f"every mixing site can hold {name}, so freezing them leaves none to vary")
    ordering = _one_ordering(lattice, structure)
    _check_agreement(ordering, is_frozen, concentrations or {})
    labels = np.where(np.tile(is_frozen, ordering.supercell.size), ordering.labels, 0)
    arrangement = primitive(Ordering(lattice, ordering.supercell, labels))
    return Frozen(ordering=arrangement, is_frozen=is_frozen)


def _check_agreement(
    ordering: Ordering, is_frozen: NDArray[np.bool_], concentrations: Mapping[str, Any]
) -> None:
    lattice = ordering.lattice
    for name, (asked, _) in single_shares(lattice, concentrations).items():
        number = species_number(lattice, name)
        is_possible = can_hold(lattice, number)
        share = shares([ordering])[0, number] / is_possible.mean()
        if is_frozen[is_possible].all() and abs(share - asked) > TYPED:
            raise InputError(
                f"the frozen structure has {name}={share:.4g}, and not {asked:.4g}; leave out "
                "that concentration"
            )


def _one_ordering(lattice: ParentLattice, structure: Ordering | Structures) -> Ordering:
    if isinstance(structure, Ordering):
        if _are_same(structure.lattice, lattice):
            return structure
        structure = {"frozen": structure.to_structure()}
    orderings = list(read_orderings(lattice, structure).values())
    if len(orderings) != 1:
        raise InputError(f"give one structure to freeze, and not {len(orderings):,}")
    return orderings[0]


def _are_same(one: ParentLattice, other: ParentLattice) -> bool:
    return (
        one.species == other.species
        and np.allclose(one.cell, other.cell)
        and np.allclose(one.positions, other.positions)
    )
