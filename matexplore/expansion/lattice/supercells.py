"""Supercells in Hermite normal form (Hart and Forcade 2008, Sec. II A)."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import Integers, ParentLattice

_MOST_SHAPES = 1500

Repeats = Sequence[int] | Sequence[Sequence[int]]
"""Three repeats of the primitive cell, or an integer matrix with a vector in each row."""


class Supercell(NamedTuple):
    """A supercell of the parent lattice, in Hermite normal form. `of` takes any integer matrix.

    Its vectors are (a, 0, 0), (b, c, 0) and (d, e, f), in units of the parent's.
    """

    a: int
    b: int
    c: int
    d: int
    e: int
    f: int

    @classmethod
    def of(cls, vectors: Sequence[Sequence[int]]) -> Self:
        """The one normal form of the lattice that three or more integer vectors span."""
        rows = [list(vector) for vector in vectors]

        def reduce(row: int, by: int) -> None:
            times = rows[row][by] // rows[by][by]
            rows[row] = [x - times * y for x, y in zip(rows[row], rows[by], strict=True)]

        for pivot in (2, 1, 0):
            for row in [*range(pivot), *range(3, len(rows))]:
                while rows[row][pivot]:  # Euclid's algorithm
                    rows[row], rows[pivot] = rows[pivot], rows[row]
                    reduce(row, pivot)
            if rows[pivot][pivot] < 0:
                rows[pivot] = [-x for x in rows[pivot]]
            for row in range(pivot + 1, 3):
                reduce(row, pivot)
        return cls(rows[0][0], *rows[1][:2], *rows[2])

    @property
    def size(self) -> int:
        """The number of parent cells in it."""
        return self.a * self.c * self.f

    @property
    def matrix(self) -> Integers:
        """(3, 3): its vectors, in rows, in units of the parent's."""
        return np.array([[self.a, 0, 0], [self.b, self.c, 0], [self.d, self.e, self.f]])

    @property
    def cells(self) -> Integers:
        """(size, 3): the parent cells that it holds, in the order of their numbers."""
        return np.indices((self.a, self.c, self.f)).reshape(3, -1).T

    def number(self, cells: Integers) -> Integers:
        """(...,): the number of the cell that each of cells: (..., 3) is a periodic image of."""
        layers, z = np.divmod(cells[..., 2], self.f)
        rows, y = np.divmod(cells[..., 1] - layers * self.e, self.c)
        x = (cells[..., 0] - layers * self.d - rows * self.b) % self.a
        return (x * self.c + y) * self.f + z


def all_supercells(size: int) -> Iterator[Supercell]:
    """Every supercell of `size` parent cells, those that symmetry makes equivalent included."""
    for a, c, f in _diagonals(size):
        for b, d, e in product(range(a), range(a), range(c)):
            yield Supercell(a, b, c, d, e, f)


def count_supercells(size: int) -> int:
    """How many `all_supercells` yields."""
    return sum(a * a * c for a, c, _ in _diagonals(size))


def distinct_supercells(lattice: ParentLattice, size: int) -> Iterator[tuple[Supercell, list[int]]]:
    """One of each set of equivalent supercells, with the operations that map it onto itself."""
    seen: set[Supercell] = set()
    for supercell in all_supercells(size):
        if lattice.vacuum is not None and supercell.number(lattice.vacuum):
            continue
        if supercell not in seen:
            seen.update(images := turned(lattice, supercell))
            yield supercell, [number for number, image in enumerate(images) if image == supercell]


def turned(lattice: ParentLattice, supercell: Supercell) -> list[Supercell]:
    """Its image under each operation."""
    rotated = supercell.matrix @ lattice.rotations.transpose(0, 2, 1)
    return list(map(Supercell.of, rotated.tolist()))


def stabilizer(lattice: ParentLattice, supercell: Supercell) -> list[int]:
    """The operations that map it onto itself."""
    return [n for n, image in enumerate(turned(lattice, supercell)) if image == supercell]


def given_supercell(lattice: ParentLattice, repeats: Repeats, most_sites: int) -> Supercell:
    """A user's, once it is checked."""
    matrix = np.array(repeats)
    matrix = np.diag(matrix) if matrix.shape == (3,) else matrix
    is_whole = matrix.shape == (3, 3) and matrix.dtype.kind == "i"
    if not (is_whole and 0 < round(abs(np.linalg.det(matrix))) * lattice.active <= most_sites):
        raise InputError(
            f"a supercell is 3 or 9 whole numbers, for 1 to {most_sites:,} mixing sites"
        )
    cell = Supercell.of(matrix.tolist())
    if lattice.vacuum is not None and cell.number(lattice.vacuum):
        raise InputError("a slab repeats only within its plane; use 1 across the vacuum")
    return cell


@lru_cache(maxsize=64)
def sites_of(supercell: Supercell, per_cell: int) -> Integers:
    """(size * per_cell, 4): the first `per_cell` sites of each cell, cell by cell."""
    numbers = np.tile(np.arange(per_cell), supercell.size)
    return np.c_[supercell.cells.repeat(per_cell, axis=0), numbers]


def _diagonals(size: int) -> list[tuple[int, int, int]]:
    divisors = [number for number in range(1, size + 1) if size % number == 0]
    return [(a, c, size // (a * c)) for a in divisors for c in divisors if size % (a * c) == 0]


def near_cube(lattice: ParentLattice, base: Supercell, cells: float, axes: np.ndarray) -> Supercell:
    """A multiple of `base` with about so many cells, which is near to a cube.

    It grows only along those primitive vectors that axes: (3,) marks.
    """
    from ase.geometry import minkowski_reduce

    vectors, change = minkowski_reduce(base.matrix @ lattice.cell)
    frame = np.eye(3) if axes.all() else np.linalg.qr(lattice.cell[axes].T)[0].T
    content = np.sqrt(np.linalg.det(lattice.cell[axes] @ lattice.cell[axes].T)) * cells
    flat = [
        next(n * own for n in range(1, base.size + 1) if not base.number(n * own))
        for own in np.eye(3, dtype=int)[~axes]
    ]
    best, least = base, np.inf
    for edge in content ** (1 / axes.sum()) * np.geomspace(0.7, 1.6, 40):
        rows = np.vstack(
            [(edge * frame @ np.linalg.inv(vectors)).round() @ change @ base.matrix, *flat]
        )
        if size := round(abs(np.linalg.det(rows))):
            lengths = np.linalg.svd(rows[: axes.sum()] @ lattice.cell, compute_uv=False)
            if (miss := abs(np.log(size / cells)) + 2 * np.log(lengths[0] / lengths[-1])) < least:
                best = Supercell.of(rows.astype(int).tolist())
                least = miss
    return best


def compact_supercells(lattice: ParentLattice, size: int, count: int) -> list[Supercell]:
    """Up to `count` shapes of this size, those whose images lie furthest apart first."""
    from ase.geometry import minkowski_reduce

    rng = np.random.default_rng(size)
    shapes = {}
    diagonals = _diagonals(size)
    if lattice.vacuum is not None or count_supercells(size) <= _MOST_SHAPES:
        cells = list(
            all_supercells(size)
            if lattice.vacuum is None
            else (c for c, _ in distinct_supercells(lattice, size))
        )
    else:
        drawn = (diagonals[n] for n in rng.integers(len(diagonals), size=_MOST_SHAPES))
        cells = [
            Supercell(a, b, c, d, e, f)
            for a, c, f in drawn
            for b, d, e in [rng.integers([a, a, c]).tolist()]
        ]
    for cell in cells:
        vectors = minkowski_reduce(cell.matrix @ lattice.cell)[0]
        shapes[tuple(np.sort(np.linalg.norm(vectors, axis=1)).round(4))] = cell
    return [shapes[lengths] for lengths in sorted(shapes, reverse=True)[:count]]
