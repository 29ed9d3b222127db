"""A periodic arrangement of species on the parent lattice."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray
from pymatgen.core import Structure

from matexplore.crystals.species import CHARGES, SPINS, parse_species
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, sites_of


@dataclass(frozen=True, eq=False, slots=True)
class Ordering:
    """One arrangement of the species on a supercell of the parent lattice.

    Get them from `enumerate_orderings`, `read_orderings` or `map_structure`.

    labels: (cells * active sites,), cell by cell: each site's species, by its place in
    `lattice.species`
    """

    lattice: ParentLattice
    supercell: Supercell
    labels: NDArray[np.uint8]

    def to_atoms(self) -> Atoms:
        """In the supercell's most compact shape, sorted by element. Vacant sites are left out.

        Any oxidation states and spins are in the arrays `oxi_states` and `spins`.
        """
        cell, positions = _geometry(self.lattice, self.supercell)
        table = _species_table(self.lattice)
        by_site = table[np.arange(len(table)), labels_of_all_sites(self)]
        numbers, charges, spins = by_site.reshape(-1, 3).T
        vacancy_count = (numbers == 0).sum()
        order = numbers.argsort(kind="stable")[vacancy_count:]
        atoms = Atoms(
            numbers=numbers[order].astype(int), positions=positions[order], cell=cell, pbc=True
        )
        has_charges, has_spins = _has_charges_and_spins(self.lattice)
        if has_charges:
            atoms.set_array(CHARGES, np.nan_to_num(charges[order]))
        if has_spins:
            atoms.set_array(SPINS, spins[order])
        return atoms

    def formula(self) -> str:
        """The chemical formula of the supercell, without its vacancies."""
        return str(self.to_atoms().get_chemical_formula())

    def name(self) -> str:
        """Its id: the formula and the fingerprint."""
        return f"{self.formula()}-{self.fingerprint()}"

    def fingerprint(self) -> str:
        """Twelve hex digits, the same whenever this ordering is enumerated on this lattice."""
        text = f"{_lattice_text(self.lattice)} {tuple(self.supercell)} {self.labels.tolist()}"
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def to_structure(self) -> Structure:
        """The same as `to_atoms`, as a pymatgen Structure."""
        from matexplore.crystals.formats.ase import cell_of  # ASE's readers take long to load

        return cell_of(self.to_atoms(), {}).structure()


def labels_of_all_sites(ordering: Ordering) -> Integers:
    """(cells, sites in a cell): the ordering's labels, with 0 on the sites that have no choice."""
    lattice = ordering.lattice
    labels = np.zeros((ordering.supercell.size, len(lattice.species)), dtype=int)
    labels[:, : lattice.active] = ordering.labels.reshape(len(labels), -1)
    return labels


def rows_by_supercell(orderings: Sequence[Ordering]) -> dict[Supercell, list[int]]:
    """The places in `orderings` of those that share each supercell."""
    rows = defaultdict(list)
    for row, ordering in enumerate(orderings):
        rows[ordering.supercell].append(row)
    return rows


@lru_cache(maxsize=8)
def _lattice_text(lattice: ParentLattice) -> str:
    numbers = np.vstack([lattice.cell, lattice.positions]).round(6) + 0.0  # without any -0.0
    return f"{numbers.tolist()} {lattice.species}"


@lru_cache(maxsize=64)
def _geometry(lattice: ParentLattice, supercell: Supercell) -> tuple[Floats, Floats]:
    """The supercell's most compact vectors, and the Cartesian positions of its sites in them."""
    cell = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
    cell = cell * np.sign(np.linalg.det(cell))  # DFT codes want it right-handed
    fractional = lattice.cartesian(sites_of(supercell, len(lattice.species))) @ np.linalg.inv(cell)
    return cell, (fractional - np.floor(fractional + 1e-9)) @ cell


@lru_cache(maxsize=8)
def _species_table(lattice: ParentLattice) -> Floats:
    """(sites, most choices, 3): each label's atomic number, charge and spin; NaN if not stated."""
    table = np.full((len(lattice.species), max(map(len, lattice.species)), 3), np.nan)
    for row, names in zip(table, lattice.species, strict=True):
        for label, species in enumerate(map(parse_species, names)):
            row[label] = atomic_numbers.get(species.element, 0), species.charge, species.spin
    return table


@lru_cache(maxsize=8)
def _has_charges_and_spins(lattice: ParentLattice) -> tuple[bool, bool]:
    """Whether any species of the lattice states a charge, and whether any states a spin."""
    _, charges, spins = _species_table(lattice).T
    return bool(np.isfinite(charges).any()), bool(np.isfinite(spins).any())
