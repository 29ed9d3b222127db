"""From a structure to its ordering on the parent lattice.

The structure may be in any cell, rotated and shifted, with vacancies marked X or left out.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from ase.geometry import minkowski_reduce
from pymatgen.core import Structure

from matexplore.crystals.lattices import VACANCY
from matexplore.errors import InputError
from matexplore.expansion.lattice import Floats, Integers, ParentLattice
from matexplore.expansion.ordering import Ordering
from matexplore.expansion.supercells import Supercell

MAX_STRAIN = 0.05  # once the volume is scaled to the lattice's
MAX_DISPLACEMENT = 0.15  # of the least distance between sites
_MAX_TRIES = 100
_FORBIDDEN = 255


def map_structure(lattice: ParentLattice, structure: Structure, name: str = "") -> Ordering:
    """Raises InputError, with the structure's `name`, if it does not lie on the lattice."""
    try:
        return _map(lattice, structure)
    except InputError as error:
        raise InputError(f"structure {name or structure.formula!r}: {error}") from None


def _map(lattice: ParentLattice, structure: Structure) -> Ordering:
    names, _ = _label_table(lattice)
    atoms, positions = [], []
    for site in structure:
        (species, occupancy), *others = site.species.items()
        if others or occupancy != 1:
            raise InputError("has a partly occupied site; give an ordered structure")
        if species.symbol in names:
            atoms.append(names[species.symbol])
            positions.append(site.frac_coords)
        elif species.symbol != "X":
            raise InputError(
                f"holds {species.symbol}, but the lattice has only {', '.join(names)}; "
                "add the species, or remove the structure"
            )
    cell, cause = (
        structure.lattice.matrix,
        f"its cell is no supercell within {MAX_STRAIN:.0%} strain",
    )
    size, rest = divmod(len(atoms), len(lattice.species))
    if VACANCY in names:
        size, rest = round(structure.volume / abs(np.linalg.det(lattice.cell))), 0
    if size and atoms and not rest:
        for matrix, supercell in _supercells(lattice, cell, size):
            found = _labels(lattice, supercell, np.array(positions) @ matrix, np.array(atoms))
            if not isinstance(found, str):
                return Ordering(lattice, supercell, found)
            cause = found
    raise InputError(f"is off the lattice, as {cause}; check the lattice, or give it unrelaxed")


def _supercells(
    lattice: ParentLattice, cell: Floats, size: int
) -> Iterator[tuple[Integers, Supercell]]:
    """Integer matrices that turn the lattice's cell into one like `cell`, likeliest first."""
    if aligned := _aligned(lattice, cell.tobytes(), size):
        yield aligned
    reduced, change = minkowski_reduce(_scaled(lattice, cell, size))
    restore = np.linalg.inv(change).round().astype(int)
    for matrix in _similar_cells(lattice, reduced, size)[:_MAX_TRIES]:
        yield restore @ matrix, Supercell.of(matrix.tolist())


def _scaled(lattice: ParentLattice, cell: Floats, size: int) -> Floats:
    return cell * np.cbrt(abs(size * np.linalg.det(lattice.cell) / np.linalg.det(cell)))


@lru_cache(maxsize=1024)  # the structures of a set share a few cells
def _aligned(lattice: ParentLattice, cell: bytes, size: int) -> tuple[Integers, Supercell] | None:
    scaled = _scaled(lattice, np.frombuffer(cell).reshape(3, 3), size)
    matrix = (scaled @ np.linalg.inv(lattice.cell)).round().astype(int)
    if round(abs(np.linalg.det(matrix))) == size and _strain(lattice, matrix, scaled) <= MAX_STRAIN:
        return matrix, Supercell.of(matrix.tolist())
    return None


def _strain(lattice: ParentLattice, matrices: Integers, cell: Floats) -> Floats:
    stretches = np.linalg.svd(np.linalg.inv(matrices @ lattice.cell) @ cell, compute_uv=False)
    return abs(stretches - 1).max(-1)


def _similar_cells(lattice: ParentLattice, cell: Floats, size: int) -> Integers:
    """(matches, 3, 3): supercells with the lengths and angles of `cell`, least strained first."""
    lengths = np.linalg.norm(cell, axis=1)
    # A large cell would have thousands of matches within the strain allowed a small one.
    slack = np.minimum(MAX_STRAIN * lengths, 0.5 * lattice.spacing)
    steps = lattice.cells_within(lengths[1] + slack[1])
    reach = np.linalg.norm(steps @ lattice.cell, axis=1)
    first, second = (steps[abs(reach - lengths[i]) <= slack[i]] for i in (0, 1))
    # One of each set of equivalent first vectors is enough.
    digits = (2 * abs(steps).max() + 1) ** np.arange(3)
    first = first[first @ digits == (first @ (digits @ lattice.rotations).T).max(1)]
    products = first @ lattice.cell @ (second @ lattice.cell).T
    i, j = (abs(products - cell[0] @ cell[1]) <= lengths[:2] @ slack[1::-1]).nonzero()

    # Two vectors fix the third, on either side of their plane, up to its strain.
    u, v = first[i] @ lattice.cell, second[j] @ lattice.cell
    along = cell[2] @ np.linalg.inv([cell[0], cell[1], np.cross(cell[0], cell[1])])
    guesses = [along[0] * u + along[1] * v + side * along[2] * np.cross(u, v) for side in (1, -1)]
    nearest = (np.array(guesses) @ np.linalg.inv(lattice.cell)).round().astype(int)
    third = nearest + (np.indices((3, 3, 3)).reshape(3, -1).T - 1)[:, None, None]
    matrices = np.stack(np.broadcast_arrays(first[i], second[j], third), axis=-2).reshape(-1, 3, 3)
    matrices = matrices[abs(np.linalg.det(matrices)).round() == size]
    strains = _strain(lattice, matrices, cell)
    return matrices[strains.argsort(kind="stable")[: (strains <= MAX_STRAIN).sum()]]


def _labels(
    lattice: ParentLattice, supercell: Supercell, positions: Floats, atoms: Integers
) -> np.ndarray | str:
    """The active sites' labels, or what is wrong. positions: (atoms, 3), in parent cells."""
    names, table = _label_table(lattice)
    rows, cause = np.arange(len(atoms)), "an atom lies far from every site"
    for anchor in (table[:, atoms[0]] != _FORBIDDEN).nonzero()[0]:
        gaps = (positions + (lattice.positions[anchor] - positions[0]))[:, None] - lattice.positions
        cells = gaps.round()
        offsets = (gaps - cells) @ lattice.cell
        site = (offsets * offsets).sum(-1).argmin(1)
        moved = offsets[rows, site]
        moved -= moved.sum(0) / len(moved)
        if (moved * moved).sum(-1).max() > (MAX_DISPLACEMENT * lattice.spacing) ** 2:
            continue
        held = np.full((supercell.size, len(table)), len(names))
        held[supercell.number(cells[rows, site].astype(int)), site] = atoms
        labels = table[np.arange(len(table)), held]
        if np.count_nonzero(held < len(names)) < len(atoms):
            cause = "two atoms share a site"
        elif labels.max() == _FORBIDDEN:
            cause = "a site is empty, or holds a species that its sublattice does not allow"
        else:
            return labels[:, : lattice.active].ravel()
    return cause


@lru_cache(maxsize=8)
def _label_table(lattice: ParentLattice) -> tuple[dict[str, int], np.ndarray]:
    """A number for each species, and (sites, species + 1) its label; the last is for no atom."""
    names = list(dict.fromkeys(name for choice in lattice.species for name in choice))
    table = [
        [choice.index(name) if name in choice else _FORBIDDEN for name in [*names, VACANCY]]
        for choice in lattice.species
    ]
    return {name: number for number, name in enumerate(names)}, np.array(table, dtype=np.uint8)
