"""Which supercells of the parent lattice a strained and rotated cell could be."""

import math
from functools import lru_cache

import numpy as np
from ase.geometry import minkowski_reduce

from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice


def with_vacuum_of(
    lattice: ParentLattice, cell: Floats, positions: Floats, size: float | None
) -> tuple[Floats, Floats]:
    """A slab's cell and fractional positions, in a box as high as the lattice's.

    If the number of parent cells is known, that height is scaled as the plane is.
    """
    reduced = minkowski_reduce(cell)[0]
    fractional = positions @ cell @ np.linalg.inv(reduced)
    levels = np.sort(fractional % 1, axis=0)
    heights = 1 / np.linalg.norm(np.linalg.inv(reduced), axis=0)
    gaps = np.diff(levels, axis=0, append=levels[:1] + 1)
    axis = int((gaps.max(0) * heights).argmax())
    widest = gaps[:, axis].argmax()
    fractional[:, axis] = (fractional[:, axis] - levels[widest, axis] - gaps[widest, axis] / 2) % 1
    own = minkowski_reduce(lattice.cell)[0]
    area = np.linalg.norm(np.cross(own[0], own[1]))
    scale = math.sqrt(abs(np.linalg.det(cell)) / heights[axis] / (size * area)) if size else 1
    normal = np.linalg.inv(reduced)[:, axis] * heights[axis]
    boxed = reduced.copy()
    boxed[axis] += (scale * abs(np.linalg.det(own)) / area - heights[axis]) * normal
    return boxed, fractional @ reduced @ np.linalg.inv(boxed)


def stretches(lattice: ParentLattice, matrices: Integers, cell: Floats) -> Floats:
    """(..., 3): principal strains from each of matrices: (..., 3, 3) to `cell`, at one volume."""
    values = np.linalg.svd(np.linalg.inv(matrices @ lattice.cell) @ cell, compute_uv=False)
    return values / np.cbrt(values.prod(-1, keepdims=True)) - 1


@lru_cache(maxsize=1024)  # the structures of a set share a few cells
def aligned(
    lattice: ParentLattice, cell: bytes, size: int, limit: float
) -> tuple[Integers, Floats]:
    """The supercell (0 or 1, 3, 3) that `cell` is if it is not rotated, and its strains."""
    vectors = np.frombuffer(cell).reshape(3, 3)
    matrix = (_scaled(lattice, vectors, size) @ np.linalg.inv(lattice.cell)).round().astype(int)
    return _within(lattice, matrix[None], vectors, size, limit)


@lru_cache(maxsize=256)
def similar(
    lattice: ParentLattice, cell: bytes, size: int, limit: float
) -> tuple[Integers, Floats]:
    """Supercells (matches, 3, 3) shaped like `cell`, least strained first, and their strains."""
    vectors = np.frombuffer(cell).reshape(3, 3)
    reduced, change = minkowski_reduce(_scaled(lattice, vectors, size))
    lengths = np.linalg.norm(reduced, axis=1)
    # A large cell would have thousands of matches within the strain allowed a small one.
    slack = np.minimum(limit / (1 - limit) * lengths, 0.75 * lattice.spacing)
    steps = lattice.cells_within(lengths[1] + slack[1])
    reach = np.linalg.norm(steps @ lattice.cell, axis=1)
    first, second = (steps[abs(reach - lengths[i]) <= slack[i]] for i in (0, 1))
    # One of each set of equivalent first vectors is enough.
    digits = (2 * abs(steps).max() + 1) ** np.arange(3)
    first = first[first @ digits == (first @ (digits @ lattice.rotations).T).max(1)]
    products = first @ lattice.cell @ (second @ lattice.cell).T
    i, j = (abs(products - reduced[0] @ reduced[1]) <= lengths[:2] @ slack[1::-1]).nonzero()

    # Two vectors fix the third, on either side of their plane, up to its strain.
    u = first[i] @ lattice.cell
    v = second[j] @ lattice.cell
    normal = np.cross(u, v)
    own = np.cross(reduced[0], reduced[1])
    along = reduced[2] @ np.linalg.inv([reduced[0], reduced[1], own])
    height = along[2] * normal * (own @ own) / (normal * normal).sum(1, keepdims=True).clip(1e-9)
    guesses = np.array([along[0] * u + along[1] * v + side * height for side in (1, -1)])
    nearest = (guesses @ np.linalg.inv(lattice.cell)).round().astype(int)
    third = nearest + (np.indices((3, 3, 3)).reshape(3, -1).T - 1)[:, None, None]
    *_, pair = fits = (abs((third * np.cross(first[i], second[j])).sum(-1)) == size).nonzero()
    matrices = np.stack([first[i[pair]], second[j[pair]], third[fits]], axis=1)
    return _within(
        lattice, np.linalg.inv(change).round().astype(int) @ matrices, vectors, size, limit
    )


def _scaled(lattice: ParentLattice, cell: Floats, size: int) -> Floats:
    return cell * np.cbrt(abs(size * np.linalg.det(lattice.cell) / np.linalg.det(cell)))


def _within(
    lattice: ParentLattice, matrices: Integers, cell: Floats, size: int, limit: float
) -> tuple[Integers, Floats]:
    matrices = matrices[abs(np.linalg.det(matrices)).round() == size]
    strains = stretches(lattice, matrices, cell)
    order = (strains * strains).sum(-1).argsort(kind="stable")
    order = order[abs(strains[order]).max(-1, initial=0) <= limit]
    return matrices[order], strains[order]
