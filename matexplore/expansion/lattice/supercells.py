"""Supercells in Hermite normal form (Hart and Forcade 2008, Sec. II A)."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import Integers, ParentLattice

_MOST_SHAPES = 1500  # that `compact_supercells` compares; of more, it draws this many at random
_TRIAL_EDGES = np.geomspace(0.7, 1.6, 40)  # for `near_cube`, in edges of the ideal cube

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
            """Subtract the multiple of row `by` that leaves a remainder in its diagonal column."""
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
        (a, _, _), (b, c, _), (d, e, f) = rows[:3]
        return cls(a, b, c, d, e, f)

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
        if supercell not in seen and not _repeats_across_vacuum(lattice, supercell):
            images = turned(lattice, supercell)
            seen.update(images)
            yield supercell, [number for number, image in enumerate(images) if image == supercell]


def turned(lattice: ParentLattice, supercell: Supercell) -> list[Supercell]:
    """The supercell's image under each symmetry operation of the lattice."""
    rotated = supercell.matrix @ lattice.rotations.transpose(0, 2, 1)
    return list(map(Supercell.of, rotated.tolist()))


def stabilizer(lattice: ParentLattice, supercell: Supercell) -> list[int]:
    """The numbers of the symmetry operations that map the supercell onto itself."""
    return [n for n, image in enumerate(turned(lattice, supercell)) if image == supercell]


def given_supercell(lattice: ParentLattice, repeats: Repeats, most_sites: int) -> Supercell:
    """Check the supercell that a user gave, and return its normal form."""
    matrix = np.array(repeats)
    matrix = np.diag(matrix) if matrix.shape == (3,) else matrix
    is_whole = matrix.shape == (3, 3) and matrix.dtype.kind == "i"
    if not (is_whole and 0 < round(abs(np.linalg.det(matrix))) * lattice.active <= most_sites):
        raise InputError(
            f"a supercell is 3 or 9 whole numbers, for 1 to {most_sites:,} mixing sites"
        )
    cell = Supercell.of(matrix.tolist())
    if _repeats_across_vacuum(lattice, cell):
        raise InputError("a slab repeats only within its plane; use 1 across the vacuum")
    return cell


@lru_cache(maxsize=64)
def sites_of(supercell: Supercell, per_cell: int) -> Integers:
    """(size * per_cell, 4): the first `per_cell` sites of each cell, cell by cell."""
    numbers = np.tile(np.arange(per_cell), supercell.size)
    return np.c_[supercell.cells.repeat(per_cell, axis=0), numbers]


def _repeats_across_vacuum(lattice: ParentLattice, supercell: Supercell) -> bool:
    """Whether the lattice is a slab, and the vector across its vacuum no period of `supercell`."""
    return lattice.vacuum is not None and bool(supercell.number(lattice.vacuum) != 0)


def _diagonals(size: int) -> list[tuple[int, int, int]]:
    """Every (a, c, f) whose product is `size`."""
    divisors = [number for number in range(1, size + 1) if size % number == 0]
    return [(a, c, size // (a * c)) for a in divisors for c in divisors if size % (a * c) == 0]


def near_cube(lattice: ParentLattice, base: Supercell, cells: float, axes: np.ndarray) -> Supercell:
    """A multiple of `base` with about so many cells, which is near to a cube.

    It grows only along those primitive vectors that axes: (3,) marks. Cubes of several edges are
    rounded to `base`, and that with the least |ln(size / cells)| + 2 ln(aspect ratio) is taken.
    """
    from ase.geometry import minkowski_reduce

    dimensions = axes.sum()
    reduced, change = minkowski_reduce(base.matrix @ lattice.cell)
    directions = np.eye(3) if axes.all() else np.linalg.qr(lattice.cell[axes].T)[0].T
    volume = np.sqrt(np.linalg.det(lattice.cell[axes] @ lattice.cell[axes].T)) * cells
    fixed_vectors = [_shortest_period(base, axis) for axis in np.eye(3, dtype=int)[~axes]]
    best = base
    best_score = np.inf
    for edge in volume ** (1 / dimensions) * _TRIAL_EDGES:
        multiples = (edge * directions @ np.linalg.inv(reduced)).round()
        matrix = np.vstack([multiples @ change @ base.matrix, *fixed_vectors])
        size = round(abs(np.linalg.det(matrix)))
        if size == 0:
            continue
        lengths = np.linalg.svd(matrix[:dimensions] @ lattice.cell, compute_uv=False)
        score = abs(np.log(size / cells)) + 2 * np.log(lengths[0] / lengths[-1])
        if score < best_score:
            best = Supercell.of(matrix.astype(int).tolist())
            best_score = score
    return best


def _shortest_period(supercell: Supercell, step: Integers) -> Integers:
    """The first multiple of step: (3,) that is a period of the supercell."""
    multiples = (count * step for count in range(1, supercell.size + 1))
    return next(vector for vector in multiples if supercell.number(vector) == 0)


def compact_supercells(lattice: ParentLattice, size: int, count: int) -> list[Supercell]:
    """Up to `count` shapes of this size, those whose images lie furthest apart first."""
    from ase.geometry import minkowski_reduce

    if lattice.vacuum is not None:
        candidates = [supercell for supercell, _ in distinct_supercells(lattice, size)]
    elif count_supercells(size) <= _MOST_SHAPES:
        candidates = list(all_supercells(size))
    else:
        candidates = _random_supercells(size, count=_MOST_SHAPES)
    by_edges = {}
    for supercell in candidates:
        vectors = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
        edges = np.sort(np.linalg.norm(vectors, axis=1)).round(4)
        by_edges[tuple(edges)] = supercell
    return [by_edges[key] for key in sorted(by_edges, reverse=True)[:count]]


def _random_supercells(size: int, count: int) -> list[Supercell]:
    """Supercells of this size, drawn at random but the same at each call."""
    rng = np.random.default_rng(size)
    diagonals = _diagonals(size)
    supercells = []
    for drawn in rng.integers(len(diagonals), size=count):
        a, c, f = diagonals[drawn]
        b, d, e = rng.integers([a, a, c]).tolist()
        supercells.append(Supercell(a, b, c, d, e, f))
    return supercells
