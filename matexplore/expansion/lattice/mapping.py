"""From structures to their orderings on the parent lattice, naming those that are left out."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from pymatgen.core import Structure

from matexplore.crystals.formats.atat import RELAXED
from matexplore.crystals.read import Structures, iter_structures
from matexplore.crystals.species import SiteSpecies
from matexplore.errors import InputError
from matexplore.expansion.lattice.occupants import ForeignError, occupants_of
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.lattice.placing import MappingLimits, Placement, place_all
from matexplore.progress import track

log = logging.getLogger(__name__)

_CHUNK = 256  # structures that are placed at once
_MOST_NAMED = 50  # of the structures of other elements, in warnings

T = TypeVar("T", bound=tuple)


def map_structure(
    lattice: ParentLattice,
    structure: Structure,
    name: str = "",
    limits: MappingLimits | None = None,
) -> Ordering:
    """The ordering that a structure has on `lattice`; it may be relaxed, rotated or shifted.

    Raises InputError, with the structure's `name`, if it does not lie on the lattice.
    """
    (placement,) = place_all(lattice, [structure], limits or MappingLimits())
    return _ordering_or_raise(placement, structure, name)


def map_structures(lattice: ParentLattice, structures: Sequence[Structure]) -> list[Ordering]:
    """Apply `map_structure` to each structure, in one batch."""
    placements = place_all(lattice, structures, MappingLimits())
    return list(map(_ordering_or_raise, placements, structures))


def placed(
    lattice: ParentLattice,
    rows: Iterable[T],
    min_share: float = 0,
    limits: MappingLimits | None = None,
) -> Iterator[tuple[T, Placement]]:
    """Yield each row, which begins with an id and a structure, with its placement.

    Those off the lattice are named and left out. If no more than `min_share` of the structures
    remain, that is an InputError. Structures of other elements do not count in that share.
    """
    limits = limits or MappingLimits()
    stream = iter(rows)
    stated_species = set[SiteSpecies]()
    mapped_count = 0
    off_lattice = list[str]()
    foreign = list[str]()
    while chunk := list(islice(stream, _CHUNK)):
        structures = [structure for _, structure, *_ in chunk]
        results = place_all(lattice, structures, limits, stated_species=stated_species)
        for row, result in zip(chunk, results, strict=True):
            name, structure = row[:2]
            if isinstance(result, ForeignError):
                foreign.append(f"structure {name!r}: {result}")
            elif isinstance(result, InputError):
                off_lattice.append(f"structure {name!r}: {result}")
            else:
                mapped_count += 1
                yield row, _with_atat_relaxation(result, name, structure, limits)

    left_out = off_lattice + foreign
    if mapped_count <= min_share * (mapped_count + len(off_lattice)):
        total = mapped_count + len(left_out)
        others = f" ({len(left_out):,} of {total:,} fail)" if len(left_out) > 1 else ""
        raise InputError(left_out[0] + others)
    for fault in off_lattice + foreign[:_MOST_NAMED]:
        log.warning("left out %s", fault)
    if left_out:
        log.warning("mapped %d structures; left out %d", mapped_count, len(left_out))
    for group in occupants_of(lattice).merged(stated_species):
        message = "%s count as one species; to tell them apart, list each in the lattice"
        log.warning(message, " and ".join(group))


def read_orderings(
    lattice: ParentLattice, structures: Structures, limits: MappingLimits | None = None
) -> dict[str, Ordering]:
    """The ordering of each structure that lies on the lattice, by id."""
    rows = track(iter_structures(structures, on_lattice=True), "Mapping")
    placements = placed(lattice, rows, limits=limits)
    return {name: placement.ordering for (name, _), placement in placements}


def _ordering_or_raise(
    result: Placement | InputError, structure: Structure, name: str = ""
) -> Ordering:
    if isinstance(result, InputError):
        raise InputError(f"structure {name or structure.formula!r}: {result}")
    return result.ordering


def _with_atat_relaxation(
    placement: Placement, name: str, structure: Structure, limits: MappingLimits
) -> Placement:
    """An ATAT run's ordering is that of its input, and its relaxation that of its output."""
    if RELAXED not in structure.properties:
        return placement
    if isinstance(relaxed := structure.properties[RELAXED], Structure):
        (result,) = place_all(placement.ordering.lattice, [relaxed], limits)
        if isinstance(result, Placement):
            return replace(result, ordering=placement.ordering)
        log.warning("structure %r is kept, but once relaxed it %s", name, result)
    return replace(placement, displacement=math.nan, strain=math.nan)
