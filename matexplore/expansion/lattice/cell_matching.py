"""Which supercells of the parent lattice a strained and rotated cell could be."""

import math
from functools import lru_cache

import numpy as np
from ase.geometry import minkowski_reduce

from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice, integer_box

# In distances between sites. Without this cap on a vector's change of length, a large cell would
# have thousands of matches within the strain allowed a small one.
_MAX_LENGTH_CHANGE = 0.75


def with_vacuum_of(
    lattice: ParentLattice, cell: Floats, positions: Floats, size: float | None
) -> tuple[Floats, Floats]:
    """A slab's cell and fractional positions, in a box as high as the lattice's.

    If `size`, the number of parent cells, is known, that height is scaled as the plane is.
    """
    reduced = minkowski_reduce(cell)[0]
    inverse = np.linalg.inv(reduced)
    fractional = positions @ cell @ inverse
    heights = 1 / np.linalg.norm(inverse, axis=0)

    # The vacuum is the widest gap between layers of atoms. Put the cell's boundary in its middle.
    levels = np.sort(fractional % 1, axis=0)
    gaps = np.diff(levels, axis=0, append=levels[:1] + 1)
    axis = int((gaps.max(0) * heights).argmax())
    widest = gaps[:, axis].argmax()
    fractional[:, axis] = (fractional[:, axis] - levels[widest, axis] - gaps[widest, axis] / 2) % 1

    parent_cell = minkowski_reduce(lattice.cell)[0]
    parent_area = np.linalg.norm(np.cross(parent_cell[0], parent_cell[1]))
    area = abs(np.linalg.det(cell)) / heights[axis]
    scale = math.sqrt(area / (size * parent_area)) if size else 1
    new_height = scale * abs(np.linalg.det(parent_cell)) / parent_area
    normal = inverse[:, axis] * heights[axis]
    boxed = reduced.copy()
    boxed[axis] += (new_height - heights[axis]) * normal
    return boxed, fractional @ reduced @ np.linalg.inv(boxed)


@lru_cache(maxsize=1024)  # the structures of a set share a few cells
def unrotated_match(
    lattice: ParentLattice, cell: bytes, size: int, max_strain: float
) -> tuple[Integers, Floats]:
    """The supercell (0 or 1, 3, 3) that `cell` is if it is not rotated, and its strains."""
    vectors = np.frombuffer(cell).reshape(3, 3)
    scaled = _at_ideal_volume(lattice, vectors, size)
    matrix = (scaled @ np.linalg.inv(lattice.cell)).round().astype(int)
    return _least_strained(lattice, matrix[None], vectors, size=size, max_strain=max_strain)


@lru_cache(maxsize=256)
def rotated_matches(
    lattice: ParentLattice, cell: bytes, size: int, max_strain: float
) -> tuple[Integers, Floats]:
    """Supercells (matches, 3, 3) shaped like `cell`, least strained first, and their strains."""
    vectors = np.frombuffer(cell).reshape(3, 3)
    reduced, change = minkowski_reduce(_at_ideal_volume(lattice, vectors, size))
    first, second = _matching_pairs(lattice, reduced, max_strain)
    third = _third_vectors(lattice, reduced, first, second)
    has_size = abs((third * np.cross(first, second)).sum(-1)) == size
    pairs = has_size.nonzero()[-1]
    matrices = np.stack([first[pairs], second[pairs], third[has_size]], axis=1)
    unreduced = np.linalg.inv(change).round().astype(int) @ matrices
    return _least_strained(lattice, unreduced, vectors, size=size, max_strain=max_strain)


def _matching_pairs(
    lattice: ParentLattice, cell: Floats, max_strain: float
) -> tuple[Integers, Integers]:
    """Lattice vectors, both (pairs, 3), with about the lengths and angle of `cell`'s first two."""
    lengths = np.linalg.norm(cell, axis=1)
    slack = np.minimum(
        max_strain / (1 - max_strain) * lengths, _MAX_LENGTH_CHANGE * lattice.spacing
    )
    vectors = lattice.cells_within(lengths[1] + slack[1])
    vector_lengths = np.linalg.norm(vectors @ lattice.cell, axis=1)
    first = vectors[abs(vector_lengths - lengths[0]) <= slack[0]]
    second = vectors[abs(vector_lengths - lengths[1]) <= slack[1]]

    # Of each set of equivalent first vectors, that with the highest code is enough.
    place_values = (2 * abs(vectors).max() + 1) ** np.arange(3)
    image_codes = first @ (place_values @ lattice.rotations).T
    first = first[first @ place_values == image_codes.max(1)]

    dot_products = first @ lattice.cell @ (second @ lattice.cell).T
    dot_slack = lengths[:2] @ slack[1::-1]  # each length times the other's slack
    i, j = (abs(dot_products - cell[0] @ cell[1]) <= dot_slack).nonzero()
    return first[i], second[j]


def _third_vectors(
    lattice: ParentLattice, cell: Floats, first: Integers, second: Integers
) -> Integers:
    """(27, 2, pairs, 3): the lattice vectors around where each pair puts `cell`'s third vector.

    Two vectors fix the third, on either side of their plane, up to its strain.
    """
    u = first @ lattice.cell
    v = second @ lattice.cell
    normals = np.cross(u, v)
    cell_normal = np.cross(cell[0], cell[1])
    along_u, along_v, along_normal = cell[2] @ np.linalg.inv([cell[0], cell[1], cell_normal])
    squared_areas = (normals * normals).sum(1, keepdims=True).clip(1e-9)
    in_plane = along_u * u + along_v * v
    out_of_plane = along_normal * normals * (cell_normal @ cell_normal) / squared_areas
    guesses = np.array([in_plane + out_of_plane, in_plane - out_of_plane])
    nearest = (guesses @ np.linalg.inv(lattice.cell)).round().astype(int)
    return nearest + integer_box([1, 1, 1])[:, None, None]


def _at_ideal_volume(lattice: ParentLattice, cell: Floats, size: int) -> Floats:
    """`cell`, scaled to the volume of `size` parent cells."""
    return cell * np.cbrt(abs(size * np.linalg.det(lattice.cell) / np.linalg.det(cell)))


def _least_strained(
    lattice: ParentLattice, matrices: Integers, cell: Floats, *, size: int, max_strain: float
) -> tuple[Integers, Floats]:
    """The supercells of this size within `max_strain` of `cell`, best first, and their strains."""
    matrices = matrices[abs(np.linalg.det(matrices)).round() == size]
    strains = _principal_strains(lattice, matrices, cell)
    order = (strains * strains).sum(-1).argsort(kind="stable")
    order = order[abs(strains[order]).max(-1, initial=0) <= max_strain]
    return matrices[order], strains[order]


def _principal_strains(lattice: ParentLattice, matrices: Integers, cell: Floats) -> Floats:
    """(..., 3): the strains from each supercell matrix: (..., 3, 3) to `cell`, at equal volume."""
    deformations = np.linalg.inv(matrices @ lattice.cell) @ cell
    stretches = np.linalg.svd(deformations, compute_uv=False)
    return stretches / np.cbrt(stretches.prod(-1, keepdims=True)) - 1
