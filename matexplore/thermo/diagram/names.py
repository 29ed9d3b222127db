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
        self._models = cache(self._orderings_with)
        self._given: dict[tuple[str, Symmetry], str] = {}

    def of(self, symmetry: Symmetry, x: Floats) -> str:
        if symmetry == self._disordered:
            return DISORDERED
        formula = "ordered"
        if models := self._models(symmetry):
            misses = np.linalg.norm(self._section.x(shares(models)) - x, axis=1)
            formula = models[misses.argmin()].formula()
        if (formula, symmetry) not in self._given:
            name = f"{formula} ({symmetry.space_group})"
            namesakes = sum(given.startswith(name) for given in self._given.values())
            self._given[formula, symmetry] = name + "'" * namesakes
        return self._given[formula, symmetry]

    def _orderings_with(self, symmetry: Symmetry) -> list[Ordering]:
        alike = (own for own in self._ground_states if own.occupations.symmetry == symmetry)
        if found := [own.ordering for own in alike if own.ordering]:
            return found
        cells = set(turned(self._section.lattice, symmetry.unit))
        fitting = (ordering for ordering in self._listed if ordering.supercell in cells)
        return [own for own in fitting if Occupations.of(own).symmetry == symmetry]
