"""Relaxing a crystal with an ASE calculator, and its elastic moduli."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, LBFGS
from ase.stress import voigt_6_to_full_3x3_strain
from numpy.typing import NDArray

from matexplore.errors import OracleError

# Forces are in eV/Å, and those on the cell are scaled to the same unit.
_CONVERGED_FORCE = 0.03  # the energy is then right to about 1 meV an atom
_MOST_STEPS = 400
_POLISHED_FORCE = 0.005  # for moduli; a potential in float32 may never get there
_POLISHING_STEPS = 25
_MOST_ATOMS_FOR_BFGS = 100  # it diagonalises the whole Hessian in each step
_STRAIN = 0.007  # above the noise of float32, and within the linear regime


@dataclass(frozen=True)
class Relaxation:
    """The cell's vectors, fractional positions, total energy in eV, and moduli in GPa by name.

    `moments` are those that the calculator found, if it gives any. A modulus of None means that the
    crystal is mechanically unstable.
    """

    cell: NDArray[np.float64]
    positions: NDArray[np.float64]
    energy: float
    moments: NDArray[np.float64] | None = None
    moduli: dict[str, float | None] = field(default_factory=dict)


def relax(calculator: Any, atoms: Atoms, wanted: Collection[str]) -> Relaxation:
    """Relax the cell and atoms, and compute those of the `wanted` properties that are moduli."""
    _minimize(calculator, atoms, is_cell_free=not atoms.info.get("is_molecule"))
    energy = float(atoms.get_potential_energy())
    moments = getattr(calculator, "results", {}).get("magmoms")
    moduli: dict[str, float | None] = {}
    if "bulk_modulus" in wanted:
        moduli["bulk_modulus"] = _bulk_modulus(calculator, atoms)
    if "shear_modulus" in wanted:
        moduli["shear_modulus"] = shear_modulus(_elastic_constants(calculator, atoms))
    return Relaxation(
        cell=atoms.cell.array,
        positions=atoms.get_scaled_positions(wrap=False),
        energy=energy,
        moments=None if moments is None else np.array(moments, dtype=float),
        moduli=moduli,
    )


def shear_modulus(stiffness: NDArray[np.float64]) -> float | None:
    """Hill's mean of the Voigt and Reuss bounds, from the (6, 6) elastic constants.

    None if they break Born's criterion, as a crystal does that gives way under some strain.
    """
    if np.linalg.eigvalsh(stiffness).min() <= 0:
        return None

    def sums(matrix: NDArray[np.float64]) -> tuple[float, float]:
        """M11 + M22 + M33 - (M12 + M13 + M23), and M44 + M55 + M66."""
        normal = matrix[:3, :3]
        return np.trace(normal) - np.triu(normal, k=1).sum(), np.trace(matrix[3:, 3:])

    normal, shear = sums(stiffness)
    voigt = (normal + 3 * shear) / 15
    normal, shear = sums(np.linalg.inv(stiffness).astype(np.float64))
    reuss = 15 / (4 * normal + 3 * shear)
    return float(voigt + reuss) / 2


def _minimize(calculator: Any, atoms: Atoms, is_cell_free: bool) -> None:
    """Move the atoms, and the cell if it is free, to the nearest minimum of the energy."""
    atoms.calc = calculator
    moving = FrechetCellFilter(atoms) if is_cell_free else atoms
    method = BFGS if len(atoms) < _MOST_ATOMS_FOR_BFGS else LBFGS
    optimizer = method(moving, logfile=None)
    if not optimizer.run(fmax=_CONVERGED_FORCE, steps=_MOST_STEPS):
        raise OracleError(f"the relaxation did not converge in {_MOST_STEPS} steps")
    optimizer.run(fmax=_POLISHED_FORCE, steps=_POLISHING_STEPS)


def _stress(calculator: Any, atoms: Atoms, strain: NDArray[np.float64]) -> NDArray[np.float64]:
    """The stress in GPa once the atoms have relaxed under a strain, both in Voigt's notation."""
    strained = atoms.copy()
    strained.set_cell(atoms.cell @ voigt_6_to_full_3x3_strain(strain), scale_atoms=True)
    _minimize(calculator, strained, is_cell_free=False)
    return np.asarray(strained.get_stress(), dtype=float) / units.GPa


def _bulk_modulus(calculator: Any, atoms: Atoms) -> float:
    """B = -dp / d(ln V), with all edges scaled alike."""
    swelling = _STRAIN * np.array([1.0, 1, 1, 0, 0, 0])
    change = _stress(calculator, atoms, swelling) - _stress(calculator, atoms, -swelling)
    log_volume_ratio = 3 * math.log((1 + _STRAIN) / (1 - _STRAIN))
    return float(change[:3].mean()) / log_volume_ratio


def _elastic_constants(calculator: Any, atoms: Atoms) -> NDArray[np.float64]:
    """(6, 6): the elastic constants in GPa, by central differences of the stress."""
    changes = [
        _stress(calculator, atoms, strain) - _stress(calculator, atoms, -strain)
        for strain in _STRAIN * np.eye(6)
    ]
    slopes = np.array(changes) / (2 * _STRAIN)
    return (slopes + slopes.T) / 2
