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
_MAX_METRIC_CHANGE = 0.05  # relative, under an operator that the cell is to have
# A rounded special position, such as 0.333, has images beside itself, within this many Å. A site
# that is at most half full may really be split, so its reach is shorter.
_ROUNDING_REACH = 0.4
_SPLIT_SITE_REACH = 0.05
_HALF_FULL = 0.51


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
        groups = [group for group in gemmi.spacegroup_table_itb() if group.number == int(plain)]
    else:
        # The ICSD marks origins 1 and 2 with a closing S and Z.
        if plain.endswith("S"):
            plain = plain[:-1] + ":1"
        elif plain.endswith("Z"):
            plain = plain[:-1] + ":2"
        groups = [
            gemmi.find_spacegroup_by_name(plain, alpha, gamma, prefer=origin) for origin in "12"
        ]
    hall_symbols = dict.fromkeys(group.hall for group in groups if group)
    return [hall_operators(symbol) for symbol in hall_symbols]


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
    return _merge_coincident(points, rows)


def _merge_coincident(
    points: Floats, rows: Integers
) -> tuple[Floats, Integers, dict[int, list[int]]]:
    """The results of `fill_cell`, from points of which several may lie on one site."""
    tree = cKDTree(points, boxsize=1)
    if len(points) > 1000 and tree.count_neighbors(tree, _SAME_SITE, p=np.inf) > _MAX_IMAGES:
        raise ValueError("a great many of its atoms lie on the same site; check the coordinates")
    pairs = tree.query_pairs(_SAME_SITE, p=np.inf, output_type="ndarray")
    if not len(pairs):
        return points, rows, {}
    first = np.arange(len(points))  # for each point, the earliest that it coincides with
    np.minimum.at(first, pairs[:, 1], pairs[:, 0])
    rows_by_point: dict[int, set[int]] = {}
    for site, row in zip(first[first].tolist(), rows.tolist(), strict=True):
        rows_by_point.setdefault(site, set()).add(row)
    shared = {
        site: sorted(sharing)
        for site, sharing in enumerate(rows_by_point.values())
        if len(sharing) > 1
    }
    kept = list(rows_by_point)
    return points[kept], rows[kept], shared


def _images(
    coordinates: Floats, occupancies: Floats, symmetry: Floats, cell: Floats
) -> tuple[Floats, Integers]:
    """The images of all rows, inside the cell and without exact repeats; and each one's row."""
    if len(coordinates) * len(symmetry) > _MAX_IMAGES:
        raise SizeError(_TOO_MANY)
    rotations = symmetry[:, :3, :3]
    translations = symmetry[:, :3, 3]
    _check_metric(cell, rotations)

    def images(points: Floats) -> Floats:
        """(points, operators, 3)"""
        return (points @ rotations.transpose(0, 2, 1) + translations[:, None]).transpose(1, 0, 2)

    # Move each rounded special position to the middle of the images that lie beside it.
    shifts = images(coordinates) - coordinates[:, None]
    shifts -= shifts.round()
    reach = np.where(occupancies > _HALF_FULL, _ROUNDING_REACH, _SPLIT_SITE_REACH)
    is_fixed = np.linalg.norm(shifts @ cell, axis=-1) < reach[:, None]
    if not is_fixed.any(1).all():
        raise ValueError("its symmetry operators lack x,y,z; complete the list")
    stabilizer_sizes = is_fixed.sum(1)
    if (len(symmetry) / stabilizer_sizes).sum() > MAX_ROWS:
        raise SizeError(_TOO_MANY)
    exact = coordinates + (shifts * is_fixed[..., None]).sum(1) / stabilizer_sizes[:, None]

    points = images(exact).reshape(-1, 3).round(10) % 1
    rows = np.arange(len(points)) // len(symmetry)
    kept = _first_of_repeats(points, rows)
    return points[kept], rows[kept]


def _check_metric(cell: Floats, rotations: Floats) -> None:
    metric = cell @ cell.T
    lengths = np.sqrt(metric.diagonal())
    change = rotations.transpose(0, 2, 1) @ metric @ rotations - metric
    if abs(change / np.outer(lengths, lengths)).max() > _MAX_METRIC_CHANGE:
        raise ValueError("its cell does not have the symmetry that it states; check both")


def _first_of_repeats(points: Floats, rows: Integers) -> Integers:
    """The numbers of the points that repeat no earlier one of their row, to six digits."""
    millionths = (points * 1e6).round().astype(np.int64) % 10**6
    codes = millionths @ [1, 10**6, 10**12]
    order = np.lexsort((codes, rows))
    is_new = (np.diff(codes[order], prepend=-1) != 0) | (np.diff(rows[order], prepend=-1) != 0)
    return np.sort(order[is_new])


def _check_operators(count: int) -> None:
    if count > _MAX_OPERATORS:
        raise ValueError(f"it lists more than {_MAX_OPERATORS:,} symmetry operators")


@lru_cache(maxsize=4096)
def _operator(triplet: str) -> Floats:
    matrix: Floats = SymmOp.from_xyz_str(triplet).affine_matrix
    if abs(abs(np.linalg.det(matrix)) - 1) > 1e-6:
        raise ValueError(f"{triplet!r} is not a symmetry operator")
    return matrix
