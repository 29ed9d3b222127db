"""Supercells in Hermite normal form (Hart and Forcade 2008, Sec. II A)."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from matexplore.expansion.lattice.parent import Integers, ParentLattice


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
        """The one normal form of the lattice that three integer vectors span."""
        rows = [list(vector) for vector in vectors]

        def reduce(row: int, by: int) -> None:
            times = rows[row][by] // rows[by][by]
            rows[row] = [x - times * y for x, y in zip(rows[row], rows[by], strict=True)]

        for pivot in (2, 1, 0):
            for row in range(pivot):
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
            rotated = supercell.matrix @ lattice.rotations.transpose(0, 2, 1)
            images = list(map(Supercell.of, rotated.tolist()))
            seen.update(images)
            yield supercell, [number for number, image in enumerate(images) if image == supercell]


@lru_cache(maxsize=64)
def sites_of(supercell: Supercell, per_cell: int) -> Integers:
    """(size * per_cell, 4): the first `per_cell` sites of each cell, cell by cell."""
    numbers = np.tile(np.arange(per_cell), supercell.size)
    return np.c_[supercell.cells.repeat(per_cell, axis=0), numbers]


def _diagonals(size: int) -> list[tuple[int, int, int]]:
    divisors = [number for number in range(1, size + 1) if size % number == 0]
    return [(a, c, size // (a * c)) for a in divisors for c in divisors if size % (a * c) == 0]
