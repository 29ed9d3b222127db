"""A crystal as plain arrays. Building a pymatgen Structure would take longer than parsing it."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from pymatgen.core import Composition, Element, Lattice, Species, Structure

from matexplore.crystals.formulas import elements_in
from matexplore.crystals.species import SiteSpecies

_DENSITY_UNIT = 1.66053906892  # one dalton in a cubic ångström, in g/cm^3


@dataclass(frozen=True, eq=False)
class Cell:
    """A periodic structure as plain arrays, in the cell that its file gives.

    vectors: (3, 3), in rows, in Å; coordinates: (sites, 3), fractional
    kinds: (sites,), which of `contents` each site holds
    """

    vectors: NDArray[np.float64]
    coordinates: NDArray[np.float64]
    kinds: NDArray[np.int64]
    contents: Sequence[Composition]
    properties: dict[str, Any] = field(default_factory=dict)
    labels: Sequence[str] | None = None
    original: Structure | None = None

    @classmethod
    def of(cls, structure: Structure) -> Self:
        """The cell of a pymatgen Structure, which it keeps as its `original`."""
        numbers: dict[Composition, int] = {}
        kinds = [numbers.setdefault(site.species, len(numbers)) for site in structure.sites]
        return cls(
            vectors=structure.lattice.matrix,
            coordinates=structure.frac_coords,
            kinds=np.array(kinds, dtype=np.int64),
            contents=list(numbers),
            properties=structure.properties,
            original=structure,
        )

    def structure(self) -> Structure:
        """As a pymatgen Structure."""
        if self.original is not None:
            return self.original
        species = [self.contents[kind] for kind in self.kinds.tolist()]
        return Structure(
            Lattice(self.vectors),
            species,
            self.coordinates,
            labels=self.labels,
            properties=self.properties,
        )

    def to_json(self) -> str:
        """The cell as compact JSON, with every digit. `structure_from_json` reads it.

        Its keys are `lattice` (3, 3) in Å, `coords` (sites, 3), fractional, and `species`: for
        each site a symbol such as "Fe" or "Fe2+", or a mapping from symbol to occupancy. Any
        `charge` and numeric `site_properties`, such as magnetic moments, follow.
        """
        species_by_kind = [_site_species(content) for content in self.contents]
        document: dict[str, Any] = {
            "lattice": self.vectors.tolist(),
            "species": [species_by_kind[kind] for kind in self.kinds.tolist()],
            "coords": self.coordinates.tolist(),
        }
        if self.original is not None:
            document |= _extras(self.original)
        return orjson.dumps(document).decode()  # json takes ten times as long over floats

    @cached_property
    def volume(self) -> float:
        """In Å^3."""
        return abs(float(np.linalg.det(self.vectors)))

    @cached_property
    def amounts(self) -> dict[str, float]:
        """Atoms in the cell by element symbol, counted by occupancy."""
        amounts: dict[str, float] = {}
        for content, count in zip(self.contents, np.bincount(self.kinds).tolist(), strict=False):
            if count == 0:
                continue
            for species, occupancy in content.items():
                amounts[species.symbol] = amounts.get(species.symbol, 0) + occupancy * count
        return amounts

    @property
    def density(self) -> float:
        """In g/cm^3."""
        mass = sum(_mass(symbol) * amount for symbol, amount in self.amounts.items())
        return _DENSITY_UNIT * mass / self.volume

    def reduced_formula(self) -> str:
        """The formula in its smallest amounts, such as "SrTiO3"."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pymatgen sorts by electronegativity, which He lacks
            formula = str(Composition(self.amounts).reduced_formula)
        # Without an amount, KNO would be taken for an acronym when it is read again.
        if not elements_in(formula) and elements_in(formula + "1"):
            return formula + "1"
        return formula

    def __len__(self) -> int:
        return len(self.kinds)


@cache
def as_pymatgen(species: SiteSpecies) -> Element | Species:
    element, charge, spin = species
    if charge is None and spin is None:
        return Element(element)
    return Species(element, charge or 0, spin=spin)


def structure_from_json(text: str) -> Structure:
    """The structure in a `Crystal.cell_json`, which is also how a campaign stores one.

    The text is a JSON object: `lattice` (3, 3) in Å, fractional `coords` (sites, 3), and `species`.
    Only numbers and symbols are read from it, never the name of a class.
    """
    document = orjson.loads(text)
    species = [site if isinstance(site, dict) else {site: 1} for site in document["species"]]
    return Structure(
        Lattice(document["lattice"]),
        species,
        document["coords"],
        charge=document.get("charge"),
        site_properties=document.get("site_properties"),
    )


def _extras(structure: Structure) -> dict[str, Any]:
    """The structure's `charge` and numeric `site_properties`, each only if it has any."""
    numeric = {}
    for key, values in structure.site_properties.items():
        with suppress(TypeError, ValueError):  # a ragged list
            array = np.asarray(values)
            if array.dtype.kind in "biuf" and np.isfinite(array).all():
                numeric[str(key)] = array.tolist()
    extras: dict[str, Any] = {}
    if structure._charge:
        extras["charge"] = float(structure._charge)
    if numeric:
        extras["site_properties"] = numeric
    return extras


def _site_species(content: Composition) -> str | dict[str, float]:
    """The symbol of the one species that fills a site, or else each one's occupancy."""
    shares = {str(species): float(occupancy) for species, occupancy in content.items()}
    return next(iter(shares)) if list(shares.values()) == [1] else shares


@cache
def _mass(symbol: str) -> float:
    return float(Element(symbol).atomic_mass)
