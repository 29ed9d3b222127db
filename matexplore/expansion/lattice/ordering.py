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
        """In the supercell's most compact shape, sorted by element. Vacant sites are left out."""
        cell, positions, elements = _geometry(self.lattice, self.supercell)
        labels = np.zeros((self.supercell.size, len(elements)), dtype=int)
        labels[:, : self.lattice.active] = self.labels.reshape(len(labels), -1)
        numbers = elements[np.arange(len(elements)), labels].ravel()
        order = numbers.argsort(kind="stable")[(numbers == 0).sum() :]
        return Atoms(numbers=numbers[order], positions=positions[order], cell=cell, pbc=True)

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
        atoms = self.to_atoms()
        return Structure(atoms.cell.array, atoms.numbers, atoms.get_scaled_positions())


@lru_cache(maxsize=8)
def _spelled(lattice: ParentLattice) -> str:
    numbers = np.vstack([lattice.cell, lattice.positions]).round(6) + 0.0  # without any -0.0
    return f"{numbers.tolist()} {lattice.species}"


@lru_cache(maxsize=64)
def _geometry(lattice: ParentLattice, supercell: Supercell) -> tuple[Floats, Floats, Integers]:
    cell = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
    cell = cell * np.sign(np.linalg.det(cell))  # DFT codes want it right-handed
    fractional = lattice.cartesian(sites_of(supercell, len(lattice.species))) @ np.linalg.inv(cell)
    elements = np.zeros((len(lattice.species), max(map(len, lattice.species))), dtype=int)
    for site, names in enumerate(lattice.species):
        elements[site, : len(names)] = [atomic_numbers.get(name, 0) for name in names]
    return cell, (fractional - np.floor(fractional + 1e-9)) @ cell, elements
