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

_CHUNK = 256
_MOST_NAMED = 50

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
    (found,) = place_all(lattice, [structure], limits or MappingLimits())
    return _ordering(found, name or structure)


def map_structures(lattice: ParentLattice, structures: Sequence[Structure]) -> list[Ordering]:
    """`map_structure` of each."""
    return list(map(_ordering, place_all(lattice, structures, MappingLimits()), structures))


def placed(
    lattice: ParentLattice, rows: Iterable[T], least: float = 0, limits: MappingLimits | None = None
) -> Iterator[tuple[T, Placement]]:
    """Each row, which begins with an id and a structure, with its placement.

    Those off the lattice are named and left out, unless no more than the share `least` remains.
    Structures of other elements do not count in that.
    """
    limits = limits or MappingLimits()
    stream = iter(rows)
    stated = set[SiteSpecies]()
    count = 0
    faults = list[str]()
    foreign = list[str]()
    while chunk := list(islice(stream, _CHUNK)):
        results = place_all(lattice, [row[1] for row in chunk], limits, stated)
        for row, found in zip(chunk, results, strict=True):
            if isinstance(found, InputError):
                kind = foreign if isinstance(found, ForeignError) else faults
                kind.append(f"structure {row[0]!r}: {found}")
            else:
                count += 1
                yield row, _as_relaxed(found, row[0], row[1], limits)
    left_out = faults + foreign
    if count <= least * (count + len(faults)):
        others = f" ({len(left_out):,} of {count + len(left_out):,} fail)" if left_out[1:] else ""
        raise InputError(left_out[0] + others)
    for fault in faults + foreign[:_MOST_NAMED]:
        log.warning("left out %s", fault)
    if left_out:
        log.warning("mapped %d structures; left out %d", count, len(left_out))
    for group in occupants_of(lattice).merged(stated):
        message = "%s count as one species; to tell them apart, list each in the lattice"
        log.warning(message, " and ".join(group))


def read_orderings(
    lattice: ParentLattice, structures: Structures, limits: MappingLimits | None = None
) -> dict[str, Ordering]:
    """The ordering of each structure that lies on the lattice, by id."""
    rows = track(iter_structures(structures, on_lattice=True), "Mapping")
    return {name: found.ordering for (name, _), found in placed(lattice, rows, limits=limits)}


def _ordering(found: Placement | InputError, what: str | Structure) -> Ordering:
    if isinstance(found, InputError):
        raise InputError(f"structure {what if isinstance(what, str) else what.formula!r}: {found}")
    return found.ordering


def _as_relaxed(
    placement: Placement, name: str, structure: Structure, limits: MappingLimits
) -> Placement:
    """An ATAT run's ordering is that of its input, and its relaxation that of its output."""
    if RELAXED not in structure.properties:
        return placement
    if isinstance(relaxed := structure.properties[RELAXED], Structure):
        (found,) = place_all(placement.ordering.lattice, [relaxed], limits)
        if isinstance(found, Placement):
            return replace(found, ordering=placement.ordering)
        log.warning("structure %r is kept, but once relaxed it %s", name, found)
    return replace(placement, displacement=math.nan, strain=math.nan)
