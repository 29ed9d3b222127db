"""Which of a lattice's species each atom of a structure is."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pymatgen.core import Structure

from matexplore.crystals.species import VACANCY, SiteSpecies, parse_species, species_of
from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import ParentLattice

FORBIDDEN = 255


class ForeignError(InputError):
    """A structure holds an element that the lattice lacks, and so belongs to another system."""


class Occupants:
    """Numbers the kinds of atom: each species of the lattice, each bare element, and last no atom.

    labels: (sites, kinds), the label that a kind has on a site, or else FORBIDDEN.
    """

    def __init__(self, lattice: ParentLattice) -> None:
        sites = [list(map(parse_species, names)) for names in lattice.species]
        self._named = list(dict.fromkeys(held for choice in sites for held in choice))
        bare = [SiteSpecies(held.element) for held in self._named]
        self._kinds = [*(k for k in dict.fromkeys(self._named + bare) if k.element != VACANCY)]
        self._kinds.append(SiteSpecies(VACANCY))
        fitting = [[self._fitting(kind, choice) for kind in self._kinds] for choice in sites]
        self._is_clear = [all(len(fits) < 2 for fits in own) for own in zip(*fitting, strict=True)]
        rows = [[fits[0] if fits else FORBIDDEN for fits in row] for row in fitting]
        self.labels: NDArray[np.uint8] = np.array(rows, dtype=np.uint8)
        self._numbers: dict[SiteSpecies, int] = {}
        self.vacant = len(self._kinds) - 1

    def of(self, structure: Structure) -> tuple[list[int], set[SiteSpecies]]:
        """The kind of each site, and the species as the structure states them."""
        stated = []
        for site in structure.sites:
            held = site.species
            if len(elements := held.elements) != 1 or held.num_atoms != 1:
                raise InputError("has a partly occupied site; give an ordered structure")
            stated.append(species_of(elements[0]))
        distinct = set(stated)
        for species in sorted(distinct - self._numbers.keys(), key=self._is_known):
            self._numbers[species] = self._number(species)
        return list(map(self._numbers.__getitem__, stated)), distinct

    def merged(self, stated: set[SiteSpecies]) -> list[list[str]]:
        """The groups among these that the lattice does not tell apart."""
        groups: dict[int, list[str]] = {}
        for species in (s for s in stated if s.charge is not None or s.spin is not None):
            groups.setdefault(self._numbers[species], []).append(str(species))
        return [sorted(group) for group in groups.values() if len(group) > 1]

    def _fitting(self, kind: SiteSpecies, choice: list[SiteSpecies]) -> list[int]:
        is_bare = kind not in self._named
        return [
            n for n, s in enumerate(choice) if s == kind or (is_bare and s.element == kind.element)
        ]

    def _is_known(self, species: SiteSpecies) -> bool:
        return any(kind.element == species.element for kind in self._kinds)

    def _number(self, species: SiteSpecies) -> int:
        if species.element == VACANCY:
            return self.vacant
        own = [held for held in self._named if held.element == species.element]
        fits = [held for held in own if held.may_be(species)] if own[1:] else own
        # Mn+3 is a spin to ATAT, but an oxidation state to many.
        alike = (species, SiteSpecies(species.element, None, species.charge))
        if len(fits := next(([s] for s in alike if s in fits), fits)) == 1:
            return self._kinds.index(fits[0])
        if not fits:
            raise ForeignError(
                f"holds {species}, but the lattice has only {', '.join(map(str, self._named))}; "
                "add the species, or remove the structure"
            )
        if not self._is_clear[number := self._kinds.index(SiteSpecies(species.element))]:
            raise InputError(
                f"holds {species}, which may be {' or '.join(map(str, fits))}; give structures "
                "with oxidation states and spins, such as pymatgen's JSON"
            )
        return number


@lru_cache(maxsize=8)
def occupants_of(lattice: ParentLattice) -> Occupants:
    return Occupants(lattice)
