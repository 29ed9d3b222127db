"""How far compounds lie above the convex hull of formation energies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

T = TypeVar("T")

System = frozenset[str]
"""A chemical system: the symbols of its elements."""


class Compound(NamedTuple):
    """The atoms of each element in a cell, and the formation energy in eV an atom."""

    amounts: Mapping[str, float]
    formation_energy: float

    @property
    def system(self) -> System:
        return frozenset(self.amounts)


def subsystems(system: System) -> Iterator[System]:
    """The system itself, and all that lie within it."""
    for size in range(1, len(system) + 1):
        yield from map(frozenset, combinations(sorted(system), size))


def within(system: System, by_system: Mapping[System, Sequence[T]]) -> list[T]:
    """Whatever is listed for the system or a part of it."""
    return [item for part in subsystems(system) for item in by_system.get(part, ())]


def heights_above_hull(
    compounds: Sequence[Compound], competing_phases: Iterable[Compound]
) -> list[float]:
    """Each compound's energy above the hull, in eV an atom.

    The hull is that of the compounds, the competing phases and the pure elements.
    """
    from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
    from pymatgen.core import Composition

    def as_entry(compound: Compound) -> PDEntry:
        composition = Composition(compound.amounts)
        return PDEntry(composition, compound.formation_energy * composition.num_atoms)

    compound_entries = [as_entry(compound) for compound in compounds]
    entries = compound_entries + [as_entry(phase) for phase in competing_phases]
    elements = {element for entry in entries for element in entry.composition.elements}
    entries += [PDEntry(Composition({element: 1}), 0.0) for element in elements]
    diagram = PhaseDiagram(entries)
    heights = (diagram.get_e_above_hull(entry, allow_negative=True) for entry in compound_entries)
    return [max(float(height), 0.0) for height in heights]
