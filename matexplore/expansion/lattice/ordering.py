"""A periodic arrangement of species on the parent lattice."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray
from pymatgen.core import Structure

from matexplore.crystals.species import CHARGES, SPINS, parse_species
from matexplore.expansion.lattice.parent import Floats, ParentLattice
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
        labels = np.zeros((self.supercell.size, len(self.lattice.species)), dtype=int)
        labels[:, : self.lattice.active] = self.labels.reshape(len(labels), -1)
        table = _species_table(self.lattice)
        numbers, *states = table[np.arange(len(table)), labels].reshape(-1, 3).T
        order = numbers.argsort(kind="stable")[(numbers == 0).sum() :]
        atoms = Atoms(
            numbers=numbers[order].astype(int), positions=positions[order], cell=cell, pbc=True
        )
        for key, values, is_stated in zip(
            (CHARGES, SPINS), states, _stated(self.lattice), strict=True
        ):
            if is_stated:
                atoms.set_array(
                    key, np.nan_to_num(values[order]) if key == CHARGES else values[order]
                )
        return atoms

    def formula(self) -> str:
        """The chemical formula of the supercell, without its vacancies."""
        return str(self.to_atoms().get_chemical_formula())

    def name(self) -> str:
        """Its id: the formula and the fingerprint."""
        return f"{self.formula()}-{self.fingerprint()}"

    def fingerprint(self) -> str:
        """Twelve hex digits, the same whenever this ordering is enumerated on this lattice."""
        spelled = f"{_spelled(self.lattice)} {tuple(self.supercell)} {self.labels.tolist()}"
        return hashlib.sha256(spelled.encode()).hexdigest()[:12]

    def to_structure(self) -> Structure:
        """The same as `to_atoms`, as a pymatgen Structure."""
        from matexplore.crystals.formats.ase import cell_of  # ASE's readers take long to load

        return cell_of(self.to_atoms(), {}).structure()


@lru_cache(maxsize=8)
def _spelled(lattice: ParentLattice) -> str:
    numbers = np.vstack([lattice.cell, lattice.positions]).round(6) + 0.0  # without any -0.0
    return f"{numbers.tolist()} {lattice.species}"


@lru_cache(maxsize=64)
def _geometry(lattice: ParentLattice, supercell: Supercell) -> tuple[Floats, Floats]:
    cell = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
    cell = cell * np.sign(np.linalg.det(cell))  # DFT codes want it right-handed
    fractional = lattice.cartesian(sites_of(supercell, len(lattice.species))) @ np.linalg.inv(cell)
    return cell, (fractional - np.floor(fractional + 1e-9)) @ cell


@lru_cache(maxsize=8)
def _species_table(lattice: ParentLattice) -> Floats:
    """(sites, most choices, 3): each label's atomic number, charge and spin; NaN if not stated."""
    table = np.full((len(lattice.species), max(map(len, lattice.species)), 3), np.nan)
    for row, names in zip(table, lattice.species, strict=True):
        held = map(parse_species, names)
        row[: len(names)] = [(atomic_numbers.get(s.element, 0), s.charge, s.spin) for s in held]
    return table


@lru_cache(maxsize=8)
def _stated(lattice: ParentLattice) -> list[bool]:
    return [bool(np.isfinite(_species_table(lattice)[..., column]).any()) for column in (1, 2)]
