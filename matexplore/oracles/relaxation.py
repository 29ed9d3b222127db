"""Relaxing a crystal with an ASE calculator, and the properties that follow."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.data import chemical_symbols, covalent_radii, reference_states
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, LBFGS

from matexplore.errors import OracleError

_FORCE, _STEPS = 0.005, 400  # eV/Å; the cell's forces are in the same units
_LOOSE_FORCE = 0.05  # a potential in float32 may never get further
_STRAIN = 0.007  # of each edge, for the bulk modulus
_CUBES = {"fcc": 2**0.5, "bcc": 2 / 3**0.5, "diamond": 4 / 3**0.5, "sc": 1.0}  # edges, in bonds
_MOLECULAR = ("H", "N", "O", "F", "Cl", "Br", "I")


class Laboratory:
    """Keeps the energies of the elements from one crystal to the next."""

    def __init__(self, calculator: Any) -> None:
        self._calculator, self._references = calculator, dict[int, float]()

    def answer(
        self, numbers: Sequence[int], cell: Any, positions: Any, wanted: Sequence[str]
    ) -> dict[str, Any]:
        """The relaxed `cell`, fractional `positions`, `energy`, `volume` and what is `wanted`."""
        atoms = self._relaxed(
            Atoms(numbers=numbers, cell=cell, scaled_positions=positions, pbc=True)
        )
        found = {
            "cell": atoms.cell.array.tolist(),
            "positions": atoms.get_scaled_positions(wrap=False).tolist(),
            "energy": (energy := float(atoms.get_potential_energy()) / len(atoms)),
            "volume": float(atoms.get_volume()) / len(atoms),
        }
        if "formation_energy" in wanted:
            found["formation_energy"] = energy - math.fsum(map(self._reference, numbers)) / len(
                atoms
            )
        if "bulk_modulus" in wanted:
            small, large = (self._pressure(atoms, 1 + side * _STRAIN) for side in (-1, 1))
            found["bulk_modulus"] = (small - large) / (6 * math.atanh(_STRAIN)) / units.GPa
        return found

    def _relaxed(self, atoms: Atoms, is_cell_free: bool = True) -> Atoms:
        atoms.calc = self._calculator
        moving = FrechetCellFilter(atoms) if is_cell_free else atoms
        (BFGS if len(atoms) < 100 else LBFGS)(moving, logfile=None).run(_FORCE, _STEPS)
        if not abs(moving.get_forces()).max() < _LOOSE_FORCE:
            raise OracleError(f"the relaxation did not converge in {_STEPS} steps")
        return atoms

    def _pressure(self, atoms: Atoms, scale: float) -> float:
        strained = atoms.copy()
        strained.set_cell(atoms.cell * scale, scale_atoms=True)
        return -float(np.mean(self._relaxed(strained, is_cell_free=False).get_stress()[:3]))

    def _reference(self, number: int) -> float:
        if number not in self._references:
            energies = []
            for atoms in _elemental_forms(number):
                with suppress(OracleError):
                    relaxed = self._relaxed(
                        atoms, is_cell_free=chemical_symbols[number] not in _MOLECULAR
                    )
                    energies.append(float(relaxed.get_potential_energy()) / len(atoms))
            if not energies:
                raise OracleError(f"no form of pure {chemical_symbols[number]} could be relaxed")
            self._references[number] = min(energies)
        return self._references[number]


def _elemental_forms(number: int) -> Iterator[Atoms]:
    """A molecule, the known crystal if that is a simple one, or else several simple crystals."""
    symbol, bond = chemical_symbols[number], 2 * covalent_radii[number]
    if symbol in _MOLECULAR:
        yield Atoms([symbol] * 2, [[0, 0, 0], [0, 0, bond]], cell=[12, 12, 12], pbc=True)
    elif (reference_states[number] or {}).get("symmetry") in (*_CUBES, "hcp"):
        yield bulk(symbol)
    else:
        yield from (bulk(symbol, kind, a=edge * bond) for kind, edge in _CUBES.items())
