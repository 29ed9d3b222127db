"""Which of a lattice's species each atom of a structure is."""

from functools import lru_cache
from itertools import chain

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
    vacant: the number of the last kind
    """

    def __init__(self, lattice: ParentLattice) -> None:
        sites = [list(map(parse_species, names)) for names in lattice.species]
        self._lattice_species = list(dict.fromkeys(chain.from_iterable(sites)))
        bare_elements = [SiteSpecies(species.element) for species in self._lattice_species]
        kinds = dict.fromkeys(self._lattice_species + bare_elements)
        self._kinds = [kind for kind in kinds if kind.element != VACANCY] + [SiteSpecies(VACANCY)]
        self.vacant = len(self._kinds) - 1

        self.labels: NDArray[np.uint8] = np.full(
            (len(sites), len(self._kinds)), FORBIDDEN, np.uint8
        )
        self._ambiguous_kinds = set[int]()
        for site, choice in enumerate(sites):
            for number, kind in enumerate(self._kinds):
                labels = self._matching_labels(kind, choice)
                if labels:
                    self.labels[site, number] = labels[0]
                if len(labels) > 1:
                    self._ambiguous_kinds.add(number)
        self._kind_by_species: dict[SiteSpecies, int] = {}

    def of(self, structure: Structure) -> tuple[list[int], set[SiteSpecies]]:
        """The kind of each site, and the species as the structure states them."""
        stated = []
        for site in structure.sites:
            content = site.species
            elements = content.elements
            if len(elements) != 1 or content.num_atoms != 1:
                raise InputError("has a partly occupied site; give an ordered structure")
            stated.append(species_of(elements[0]))
        distinct = set(stated)
        # Foreign elements sort first, so that they are the fault that is reported.
        for species in sorted(distinct - self._kind_by_species.keys(), key=self._has_element):
            self._kind_by_species[species] = self._kind_of(species)
        return [self._kind_by_species[species] for species in stated], distinct

    def merged(self, stated: set[SiteSpecies]) -> list[list[str]]:
        """The groups among these species that the lattice does not tell apart."""
        groups: dict[int, list[str]] = {}
        for species in stated:
            if species.charge is not None or species.spin is not None:
                groups.setdefault(self._kind_by_species[species], []).append(str(species))
        return [sorted(group) for group in groups.values() if len(group) > 1]

    def _matching_labels(self, kind: SiteSpecies, choice: list[SiteSpecies]) -> list[int]:
        """The labels that a kind may have on a site. A bare element matches all its states."""
        if kind in self._lattice_species:
            return [label for label, species in enumerate(choice) if species == kind]
        return [label for label, species in enumerate(choice) if species.element == kind.element]

    def _has_element(self, species: SiteSpecies) -> bool:
        return any(kind.element == species.element for kind in self._kinds)

    def _kind_of(self, species: SiteSpecies) -> int:
        """The number of the kind that a structure's species is; InputError if none or several."""
        if species.element == VACANCY:
            return self.vacant
        matches = self._matching_species(species)
        if len(matches) == 1:
            return self._kinds.index(matches[0])
        if not matches:
            known = ", ".join(map(str, self._lattice_species))
            raise ForeignError(
                f"holds {species}, but the lattice has only {known}; "
                "add the species, or remove the structure"
            )
        bare_kind = self._kinds.index(SiteSpecies(species.element))
        if bare_kind in self._ambiguous_kinds:
            raise InputError(
                f"holds {species}, which may be {' or '.join(map(str, matches))}; give structures "
                "with oxidation states and spins, such as pymatgen's JSON"
            )
        return bare_kind

    def _matching_species(self, species: SiteSpecies) -> list[SiteSpecies]:
        """The lattice's species that a structure's may be. An exact match excludes the others."""
        matches = [known for known in self._lattice_species if known.element == species.element]
        if len(matches) > 1:
            matches = [known for known in matches if known.may_be(species)]
        # Mn+3 is a spin to ATAT, but an oxidation state to many.
        charge_as_spin = SiteSpecies(species.element, spin=species.charge)
        for exact in (species, charge_as_spin):
            if exact in matches:
                return [exact]
        return matches


@lru_cache(maxsize=8)
def occupants_of(lattice: ParentLattice) -> Occupants:
    return Occupants(lattice)
