"""From the asymmetric unit of a CIF to all sites of its cell."""

from collections.abc import Sequence
from functools import lru_cache

import gemmi
import numpy as np
from numpy.typing import NDArray
from pymatgen.core import SymmOp
from scipy.spatial import cKDTree

from matexplore.crystals.formats.cif.tags import MAX_ROWS
from matexplore.crystals.formats.entry import MAX_SITES, SizeError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_MAX_OPERATORS = 192 * 8
_MAX_IMAGES = 96 * MAX_SITES  # at most 48 operators, with and without time reversal, fix a site
_TOO_MANY = f"its symmetry gives more than {MAX_SITES:,} sites, which is the limit"
_IDENTITY = np.eye(4)
_SAME_SITE = 1e-3  # in fractional coordinates


def operators(triplets: Sequence[str]) -> Floats:
    """Affine matrices (n, 4, 4) from text such as '-y, x+1/2, z'."""
    _check_operators(len(triplets))
    return np.array([_operator(triplet) for triplet in triplets])


def products(left: Sequence[str], right: Sequence[str]) -> Floats:
    """Each operator of `left` after each of `right`."""
    _check_operators(len(left) * len(right))
    return (operators(left)[:, None] @ operators(right)).reshape(-1, 4, 4)


def hall_operators(symbol: str) -> Floats:
    return operators([op.triplet() for op in gemmi.symops_from_hall(symbol)])


def named_operators(name: str, alpha: float, gamma: float) -> list[Floats]:
    """The operators of a Hermann-Mauguin symbol or a number, for each setting that it may mean.

    The cell's angles tell rhombohedral from hexagonal axes. An unknown name gives none.
    """
    plain = "".join(character for character in name if character not in "~_()").strip()
    if plain.isdigit():
        groups = [g for g in gemmi.spacegroup_table_itb() if g.number == int(plain)]
    else:
        # The ICSD marks origins 1 and 2 with a closing S and Z.
        plain = plain[:-1] + {"S": ":1", "Z": ":2"}.get(plain[-1:], plain[-1:])
        groups = [gemmi.find_spacegroup_by_name(plain, alpha, gamma, prefer=o) for o in "12"]
    return [hall_operators(hall) for hall in dict.fromkeys(g.hall for g in groups if g)]


def fill_cell(
    coordinates: Floats, occupancies: Floats, symmetry: Floats, cell: Floats
) -> tuple[Floats, Integers, dict[int, list[int]]]:
    """All sites (sites, 3), the row of coordinates: (rows, 3) that each comes from, and all the
    rows on each site that several share.

    occupancies: (rows,); symmetry: (operators, 4, 4); cell: (3, 3), vectors in rows.
    """
    if len(symmetry) == 1 and (symmetry[0] == _IDENTITY).all():
        points = coordinates.round(10) % 1
        rows = np.arange(len(coordinates))
    else:
        points, rows = _images(coordinates, occupancies, symmetry, cell)
    tree = cKDTree(points, boxsize=1)
    if len(points) > 1000 and tree.count_neighbors(tree, _SAME_SITE, np.inf) > _MAX_IMAGES:
        raise ValueError("a great many of its atoms lie on the same site; check the coordinates")
    pairs = tree.query_pairs(_SAME_SITE, np.inf, output_type="ndarray")
    if not len(pairs):
        return points, rows, {}
    first = np.arange(len(points))
    np.minimum.at(first, pairs[:, 1], pairs[:, 0])
    members: dict[int, set[int]] = {}
    for site, row in zip(first[first].tolist(), rows.tolist(), strict=True):
        members.setdefault(site, set()).add(row)
    shared = {site: sorted(held) for site, held in enumerate(members.values()) if len(held) > 1}
    return points[list(members)], rows[list(members)], shared


def _images(
    coordinates: Floats, occupancies: Floats, symmetry: Floats, cell: Floats
) -> tuple[Floats, Integers]:
    """Where the operators take each row, inside the cell and without exact repeats; and whose."""
    if len(coordinates) * len(symmetry) > _MAX_IMAGES:
        raise SizeError(_TOO_MANY)
    rotations = symmetry[:, :3, :3]
    translations = symmetry[:, :3, 3]
    metric = cell @ cell.T
    lengths = np.sqrt(metric.diagonal())
    strain = (rotations.transpose(0, 2, 1) @ metric @ rotations - metric) / np.outer(
        lengths, lengths
    )
    if abs(strain).max() > 0.05:
        raise ValueError("its cell does not have the symmetry that it states; check both")

    def images(points: Floats) -> Floats:
        return (points @ rotations.transpose(0, 2, 1) + translations[:, None]).transpose(1, 0, 2)

    # A rounded special position, such as 0.333, has images beside itself: move it to their
    # middle. A site that is at most half full may really be split, so its reach is shorter.
    shifts = images(coordinates) - coordinates[:, None]
    shifts -= shifts.round()
    fixed = (
        np.linalg.norm(shifts @ cell, axis=-1) < np.where(occupancies > 0.51, 0.4, 0.05)[:, None]
    )
    if not fixed.any(1).all():
        raise ValueError("its symmetry operators lack x,y,z; complete the list")
    if (len(symmetry) / fixed.sum(1)).sum() > MAX_ROWS:
        raise SizeError(_TOO_MANY)
    exact = coordinates + (shifts * fixed[..., None]).sum(1) / fixed.sum(1, keepdims=True)
    points = images(exact).reshape(-1, 3).round(10) % 1

    rows = np.arange(len(points)) // len(symmetry)
    codes = (points * 1e6).round().astype(np.int64) % 10**6 @ [1, 10**6, 10**12]
    order = np.lexsort((codes, rows))
    is_new = (np.diff(codes[order], prepend=-1) != 0) | (np.diff(rows[order], prepend=-1) != 0)
    kept = np.sort(order[is_new])
    return points[kept], rows[kept]


def _check_operators(count: int) -> None:
    if count > _MAX_OPERATORS:
        raise ValueError(f"it lists more than {_MAX_OPERATORS:,} symmetry operators")


@lru_cache(maxsize=4096)
def _operator(triplet: str) -> Floats:
    matrix: Floats = SymmOp.from_xyz_str(triplet).affine_matrix
    if abs(abs(np.linalg.det(matrix)) - 1) > 1e-6:
        raise ValueError(f"{triplet!r} is not a symmetry operator")
    return matrix
