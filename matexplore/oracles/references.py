"""The elements' ground states, to which formation energies refer."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from matexplore.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import Structure

    from matexplore.crystals.read import Structures

# ASE knows the crystals of these, which are fcc, bcc, hcp or tetragonal.
_SIMPLE_METALS = (
    "Li Be Na Mg Al K Ca Sc Ti V Cr Fe Co Ni Cu Zn Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Cs Ba Ce "
    "Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Tl Pb Ac Th"
)
_DOUBLE_HEXAGONAL_EDGES = {"La": 3.77, "Pr": 3.67, "Nd": 3.66, "Pm": 3.65}  # Å
_DOUBLE_HEXAGONAL_RATIO = 3.22  # c/a, for the four layers
_DIAMOND_EDGES = {"Si": 5.43, "Ge": 5.66, "Sn": 6.49}  # Å
_GAS_BONDS = {"H": 0.74, "N": 1.10, "O": 1.21, "F": 1.42, "Cl": 1.99}  # Å
_MOMENTS = {"Fe": 2.2, "Co": 1.7, "Ni": 0.6, "Eu": 7.0, "Gd": 7.0, "O": 1.0}  # Bohr magnetons
_BOX_EDGE = 12.0  # Å; a molecule then feels none of its images


@cache
def shipped(name: str) -> dict[str, Any]:
    """A named calculator's `model`, package `version`, and `energies` in eV an atom by element."""
    text = (resources.files("matexplore.oracles") / "elemental_energies.json").read_text("utf-8")
    table: dict[str, Any] = json.loads(text).get(name, {"energies": {}})
    return table


def simple_ground_state(symbol: str) -> Atoms | None:
    """The element's crystal or molecule; None if that is as complex as boron's or sulphur's.

    A molecule's box is marked by `info["is_molecule"]`, and must keep its size.
    """
    from ase import Atoms
    from ase.build import bulk

    if symbol in _GAS_BONDS:
        positions = [[0, 0, 0], [0, 0, _GAS_BONDS[symbol]]]
        atoms = Atoms([symbol] * 2, positions, cell=[_BOX_EDGE] * 3, pbc=True)
        atoms.info["is_molecule"] = True
    elif symbol in _DIAMOND_EDGES:
        atoms = bulk(symbol, "diamond", a=_DIAMOND_EDGES[symbol])
    elif symbol in _DOUBLE_HEXAGONAL_EDGES:
        a = _DOUBLE_HEXAGONAL_EDGES[symbol]
        cell = [a, a, a * _DOUBLE_HEXAGONAL_RATIO, 90, 90, 120]
        layers = [(0, 0, 0), (1 / 3, 2 / 3, 1 / 4), (0, 0, 1 / 2), (2 / 3, 1 / 3, 3 / 4)]
        atoms = Atoms([symbol] * 4, scaled_positions=layers, cell=cell, pbc=True)
    elif symbol in _SIMPLE_METALS.split():
        atoms = bulk(symbol)
    else:
        return None
    atoms.set_initial_magnetic_moments([_MOMENTS.get(symbol, 0.0)] * len(atoms))
    return atoms


def read_references(source: Structures) -> dict[str, list[Structure]]:
    """The user's own elemental structures, by element."""
    from matexplore.crystals.read import iter_structures

    by_element = defaultdict(list)
    for name, structure in iter_structures(source, strict=True):
        symbol, *others = structure.symbol_set
        if others or not structure.is_ordered:
            raise InputError(
                f"the reference {name!r} is {structure.reduced_formula}; give only ordered "
                "structures of pure elements"
            )
        by_element[symbol].append(structure)
    return dict(by_element)
