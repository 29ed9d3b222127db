"""The names of phases: a formula, and the space group."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import turned
from matexplore.thermo.free_energies.ground_states import GroundState
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.symmetry import Occupations, Symmetry

DISORDERED = "disordered"


class Names:
    """A phase has the formula of the nearest ground state with its symmetry.

    If there is none, as for B2 above D0₃, it is that of the nearest of the `listed` orderings.
    """

    def __init__(
        self,
        section: Section,
        ground_states: Sequence[GroundState],
        listed: Sequence[Ordering],
        disordered: Symmetry,
    ) -> None:
        self._section = section
        self._ground_states = ground_states
        self._listed = listed
        self._disordered = disordered
        self._prototypes = cache(self._orderings_with)
        self._given: dict[tuple[str, Symmetry], str] = {}

    def of(self, symmetry: Symmetry, x: Floats) -> str:
        """The name of the phase of this symmetry around x. Primes tell namesakes apart."""
        if symmetry == self._disordered:
            return DISORDERED
        formula = "ordered"
        if prototypes := self._prototypes(symmetry):
            distances = np.linalg.norm(self._section.x(shares(prototypes)) - x, axis=1)
            formula = prototypes[distances.argmin()].formula()
        if (formula, symmetry) not in self._given:
            name = f"{formula} ({symmetry.space_group})"
            namesakes = [given for given in self._given.values() if given.startswith(name)]
            self._given[formula, symmetry] = name + len(namesakes) * "'"
        return self._given[formula, symmetry]

    def _orderings_with(self, symmetry: Symmetry) -> list[Ordering]:
        """The ground states that have this symmetry, or else the listed orderings that do."""
        ground_states = [
            state.ordering
            for state in self._ground_states
            if state.ordering and state.occupations.symmetry == symmetry
        ]
        if ground_states:
            return ground_states
        cells = set(turned(self._section.lattice, symmetry.unit))
        fitting = (ordering for ordering in self._listed if ordering.supercell in cells)
        return [ordering for ordering in fitting if Occupations.of(ordering).symmetry == symmetry]
