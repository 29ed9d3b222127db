"""Which rows of a table are the same recipe."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formulas import formula_key
from matexplore.schema.columns import FORMULA, MOLECULE, NUMBER
from matexplore.schema.smiles import canonical, fault_of
from matexplore.schema.words import word_keys
from matexplore.tables.table import Table

Rows = NDArray[np.int64]


class Groups(NamedTuple):
    """The rows of each candidate.

    `firsts` holds each candidate's first row. For one with several rows, `repeated` lists them all,
    under the first.
    """

    firsts: Sequence[int]
    repeated: dict[int, list[int]]

    @classmethod
    def of(cls, first_rows: Rows) -> Self:
        """From first_rows: (rows,), which gives each row the first row of its candidate."""
        is_first = first_rows == np.arange(len(first_rows))
        repeated: dict[int, list[int]] = {}
        for row in np.flatnonzero(~is_first).tolist():
            first = int(first_rows[row])
            repeated.setdefault(first, [first]).append(row)
        firsts = np.flatnonzero(is_first).tolist() if repeated else range(len(first_rows))
        return cls(firsts, repeated)


def first_of_recipe(table: Table, roles: Mapping[str, str]) -> Rows:
    """(rows,): the first row that agrees with each in the columns of `roles`."""
    firsts = np.arange(len(table))
    if not roles:
        return firsts
    # Each column splits the groups so far, and a row that is alone needs no further look.
    rows = firsts.copy()
    groups = np.zeros(len(table), int)
    for column, role in roles.items():
        _, codes = np.unique(_comparable(table, column, role)[rows], return_inverse=True)
        pairs = groups * len(table) + codes
        _, groups, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        has_equal = sizes[groups] > 1
        rows = rows[has_equal]
        groups = groups[has_equal]
    _, starts, groups = np.unique(groups, return_index=True, return_inverse=True)
    firsts[rows] = rows[starts][groups]
    return firsts


def first_of_key(keys: Sequence[Hashable]) -> Rows:
    """(rows,): the first row that has the same key."""
    seen: dict[Hashable, int] = {}
    return np.fromiter(map(seen.setdefault, keys, range(len(keys))), int, len(keys))


def _comparable(table: Table, column: str, role: str) -> NDArray[np.generic]:
    """(rows,): numbers that are equal wherever the column's cells mean the same."""
    if role == NUMBER:
        return np.asarray(np.nan_to_num(table.array(column), nan=np.inf))
    cells = table.words(column)
    if role == FORMULA:
        keys: Mapping[str, Hashable] = {cell: formula_key(cell) for cell in set(cells)}
    elif role == MOLECULE:  # one that cannot be read is named later
        keys = {cell: cell if fault_of(cell) else canonical(cell) for cell in set(cells)}
    else:
        keys = word_keys(column, cells)
    return first_of_key(list(map(keys.get, cells)))
