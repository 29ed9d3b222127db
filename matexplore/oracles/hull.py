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


def heights_above_hull(compounds: Sequence[Compound], rivals: Iterable[Compound]) -> list[float]:
    """In eV an atom. The hull is that of the compounds, their rivals and the pure elements."""
    from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
    from pymatgen.core import Composition

    def entry(compound: Compound) -> PDEntry:
        composition = Composition(compound.amounts)
        return PDEntry(composition, compound.formation_energy * composition.num_atoms)

    own = list(map(entry, compounds))
    entries = [*own, *map(entry, rivals)]
    elements = {element for one in entries for element in one.composition.elements}
    diagram = PhaseDiagram([*entries, *(PDEntry(Composition({e: 1}), 0.0) for e in elements)])
    return [max(float(diagram.get_e_above_hull(one, allow_negative=True)), 0.0) for one in own]
