"""Correlations: products of site functions, averaged over each orbit (Arnold 2010, Eq. 1)."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from matexplore.devices import chunk_entries, upload
from matexplore.expansion.clusters.orbits import FUNCTION, members
from matexplore.expansion.lattice.ordering import Ordering, rows_by_supercell
from matexplore.expansion.lattice.parent import CELL, SITE_IN_CELL, Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell

_MOST_CODES = 1 << 16  # equal halves are merged only if a table of this size can tell them apart
_CHUNK_ENTRIES = 1 << 19  # on a CPU
_SECONDS_A_MEMBER = 1e-9  # for each cell, on one CPU core
_MOST_WASTE = 24  # a matrix product may compute this many entries for each that is needed


def site_functions(species: int) -> Floats:
    """(species, species - 1): each function's value for each species (van de Walle 2009).

    They are orthogonal to each other and to a constant. For two species they are -1 and +1.
    """
    function = np.arange(species - 1)
    angles = 2 * math.pi * np.outer(np.arange(species), function // 2 + 1) / species
    return -np.where(function % 2 == 0, np.cos(angles), np.sin(angles))


class _Halves(NamedTuple):
    """The first, or the second, halves of all members.

    factors: (distinct halves, factors), each half's; of_member: (members,), each member's half
    """

    factors: Integers
    of_member: Integers


class Correlator:
    """Computes correlations from a list of every member of every orbit.

    A member is a product of factors, and a factor is a function on a site. Members share their
    first two factors and their other ones, so the mean over a cell of all of them is one matrix
    product of those halves.

    clusters: for each order, (clusters, order, 5)
    """

    def __init__(self, lattice: ParentLattice, clusters: Sequence[Integers]) -> None:
        choices = [len(names) for names in lattice.species[: lattice.active]]
        # (sites, labels, functions). The last function is the constant, which pads short halves.
        self._functions = np.ones((len(choices), max(choices), max(choices)))
        for site, species in enumerate(choices):
            self._functions[site, :species, : species - 1] = site_functions(species)

        member_blocks, orbit_numbers = zip(
            *(members(lattice, block) for block in clusters), strict=True
        )
        self._factors, by_member = _number_factors(member_blocks, constant=max(choices) - 1)
        self._left = _Halves(*np.unique(by_member[:, :2], axis=0, return_inverse=True))
        self._right = _Halves(*np.unique(by_member[:, 2:], axis=0, return_inverse=True))
        orbit_sizes = np.concatenate([np.bincount(numbers) for numbers in orbit_numbers])
        self._orbit_starts = orbit_sizes.cumsum() - orbit_sizes

    def seconds(self, orderings: Sequence[Ordering]) -> float:
        """About how long one CPU core takes over these orderings."""
        cell_count = sum(ordering.supercell.size for ordering in orderings)
        return _SECONDS_A_MEMBER * len(self._left.of_member) * cell_count

    def __call__(self, orderings: Sequence[Ordering], device: torch.device) -> Tensor:
        """(orderings, clusters): the correlations."""
        orbit_starts = upload(self._orbit_starts, device)
        max_entries = chunk_entries(device, _CHUNK_ENTRIES)
        chunks = [torch.empty(len(orbit_starts), 0, dtype=torch.float64, device=device)]
        computed_rows = []
        for supercell, rows in rows_by_supercell(orderings).items():
            labels = np.array([orderings[row].labels for row in rows])
            chunks += self._in_supercell(supercell, labels, orbit_starts, max_entries)
            computed_rows += rows
        given_order = np.array(computed_rows, dtype=int).argsort()
        return torch.cat(chunks, dim=1).T[upload(given_order, device)]

    def _in_supercell(
        self, supercell: Supercell, labels: np.ndarray, orbit_starts: Tensor, max_entries: int
    ) -> Iterator[Tensor]:
        """Yield the correlations (clusters, some orderings) of labels: (orderings, sites)."""
        device = orbit_starts.device
        # In a small supercell most halves fall on the same sites, and need computing once.
        slots, folded_factor = self._slots(supercell)
        left = _folded(self._left, folded_factor, factor_count=len(slots))
        right = _folded(self._right, folded_factor, factor_count=len(slots))
        member_count = len(left.of_member)
        pair_count = len(left.factors) * len(right.factors)
        use_all_pairs = pair_count <= _MOST_WASTE * member_count
        if use_all_pairs:
            row_of_member = left.of_member * len(right.factors) + right.of_member
        else:
            row_of_member = np.arange(member_count)

        half_entries = (len(left.factors) + len(right.factors)) * supercell.size
        table_entries = pair_count if use_all_pairs else member_count
        step = max_entries // (half_entries + table_entries) + 1
        sites_in_cell = np.arange(labels.shape[1]) % len(self._functions)
        slot_index = upload(slots, device)
        member_index = upload(row_of_member, device)
        left_index = upload(left.factors.T, device)
        right_index = upload(right.factors.T, device)
        for start in range(0, len(labels), step):
            values = upload(self._functions[sites_in_cell, labels[start : start + step]], device)
            factors = values.flatten(1).index_select(1, slot_index.flatten())
            factors = factors.unflatten(1, slots.shape)  # (orderings, factors, cells)
            lefts = _products(factors, left_index)
            rights = _products(factors, right_index)
            # The sums over the cells: (pairs of halves, orderings).
            if use_all_pairs:
                sums = (lefts @ rights.mT).flatten(1).T.contiguous()
            else:
                pairs = upload(np.stack([left.of_member, right.of_member]), device)
                parts = pairs.split(max_entries // lefts[:, 0].numel() + 1, dim=1)
                sums = torch.cat(
                    [torch.linalg.vecdot(lefts[:, i], rights[:, j]).T for i, j in parts]
                )
            yield embedding_bag(member_index, sums, orbit_starts, mode="mean") / supercell.size

    def _slots(self, supercell: Supercell) -> tuple[Integers, Integers]:
        """Fold the factors into a supercell, in which each function on each site has a slot.

        Returns the slot of each distinct factor when it is shifted to each cell: (distinct factors,
        cells); and which of those each factor is: (factors,).
        """
        site_count, _, function_count = self._functions.shape
        slots_per_cell = site_count * function_count
        cells = supercell.cells
        slots = (
            supercell.number(self._factors[:, CELL]) * slots_per_cell
            + self._factors[:, SITE_IN_CELL] * function_count
            + self._factors[:, FUNCTION]
        )
        slots, folded_factor = _distinct(slots, len(cells) * slots_per_cell)
        cell_numbers, slots_in_cell = np.divmod(slots, slots_per_cell)
        shifted_cells = supercell.number(cells[cell_numbers, None] + cells)
        return shifted_cells * slots_per_cell + slots_in_cell[:, None], folded_factor


def _number_factors(blocks: Sequence[Integers], constant: int) -> tuple[Integers, Integers]:
    """The distinct factors (factors, 5) of some members, and each member's: (members, width).

    blocks: for each order from 0, (members, order, 5). Members of low order are padded with the
    function `constant`, to at least three factors, so that no half is empty.
    """
    constant_factor = [[0, 0, 0, 0, constant]]
    rows = np.concatenate([constant_factor, *(block.reshape(-1, 5) for block in blocks)])
    factors, numbers = np.unique(rows, axis=0, return_inverse=True)
    numbers = numbers.ravel()
    width = max(len(blocks) - 1, 3)
    padded_blocks = []
    start = 1
    for block in blocks:
        count, order, _ = block.shape
        padded = np.full((count, width), numbers[0])
        padded[:, :order] = numbers[start : start + count * order].reshape(count, order)
        padded_blocks.append(padded)
        start += count * order
    return factors, np.concatenate(padded_blocks)


def _products(factors: Tensor, halves: Tensor) -> Tensor:
    """(orderings, halves, cells): the product of each half's factors.

    factors: (orderings, factors, cells), their values; halves: (factors of a half, halves)
    """
    return reduce(torch.mul, (factors.index_select(1, numbers) for numbers in halves))


def _folded(halves: _Halves, folded_factor: Integers, factor_count: int) -> _Halves:
    """The halves in terms of folded factors, with those merged that have become equal."""
    factors = folded_factor[halves.factors]
    width = factors.shape[1]
    code_count = factor_count**width
    if code_count > _MOST_CODES:
        return _Halves(factors, halves.of_member)
    place_values = factor_count ** np.arange(width)
    codes, merged_half = _distinct(np.sort(factors) @ place_values, code_count)
    return _Halves(codes[:, None] // place_values % factor_count, merged_half[halves.of_member])


def _distinct(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """`np.unique` with its inverse, for codes below `count`, without a sort."""
    is_used = np.zeros(count, bool)
    is_used[codes] = True
    return is_used.nonzero()[0], is_used.cumsum()[codes] - 1
