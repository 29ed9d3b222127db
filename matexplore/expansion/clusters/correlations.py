"""Correlations: products of site functions, averaged over each orbit (Arnold 2010, Eq. 1)."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from matexplore.devices import chunk_entries, upload
from matexplore.expansion.clusters.orbits import members
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell

_MOST_CODES = 1 << 16
_MOST_WASTE = 24  # a matrix product may compute this many entries for each that is needed


def site_functions(species: int) -> Floats:
    """(species, species - 1): each function's value for each species (van de Walle 2009).

    They are orthogonal to each other and to a constant. For two species they are -1 and +1.
    """
    function = np.arange(species - 1)
    angles = 2 * math.pi * np.outer(np.arange(species), function // 2 + 1) / species
    return -np.where(function % 2 == 0, np.cos(angles), np.sin(angles))


class Correlator:
    """Holds every member of every orbit. clusters: for each order, (clusters, order, 5).

    A member is a product of factors, and a factor is a function on a site. Members share their
    first two factors and their other ones, so the mean over a cell of all of them is one matrix
    product of those halves.
    """

    def __init__(self, lattice: ParentLattice, clusters: Sequence[Integers]) -> None:
        choices = [len(names) for names in lattice.species[: lattice.active]]
        # Each site has one function more, the constant, which pads short halves.
        self._functions = np.ones((len(choices), max(choices), max(choices)))
        for site, species in enumerate(choices):
            self._functions[site, :species, : species - 1] = site_functions(species)

        images, owners = zip(*(members(lattice, block) for block in clusters), strict=True)
        rows = np.concatenate(
            [[[0, 0, 0, 0, max(choices) - 1]], *(b.reshape(-1, 5) for b in images)]
        )
        self._factors, numbers = np.unique(rows, axis=0, return_inverse=True)
        unit, *parts = np.split(numbers.ravel(), np.cumsum([1, *(b[..., 0].size for b in images)]))
        width = max(len(clusters) - 1, 3)
        padded = np.concatenate(
            [
                np.pad(
                    part.reshape(b.shape[:2]),
                    [(0, 0), (0, width - b.shape[1])],
                    constant_values=unit,
                )
                for part, b in zip(parts, images, strict=False)
            ]
        )
        self._halves = [np.unique(h, axis=0, return_inverse=True) for h in np.hsplit(padded, [2])]
        sizes = np.concatenate([np.bincount(owner) for owner in owners])
        self._starts = sizes.cumsum() - sizes

    def seconds(self, orderings: Sequence[Ordering]) -> float:
        """About how long one CPU core takes over them."""
        return 1e-9 * len(self._halves[0][1]) * sum(o.supercell.size for o in orderings)

    def __call__(self, orderings: Sequence[Ordering], device: torch.device) -> Tensor:
        """(orderings, clusters)"""
        groups = defaultdict(list)
        for row, ordering in enumerate(orderings):
            groups[ordering.supercell].append(row)
        starts = upload(self._starts, device)
        room = chunk_entries(device, 1 << 19)
        found = [torch.empty(len(starts), 0, dtype=torch.float64, device=device)]
        for supercell, rows in groups.items():
            labels = np.array([orderings[row].labels for row in rows])
            found += self._in_cell(supercell, labels, starts, room)
        order = np.array([row for rows in groups.values() for row in rows], dtype=int).argsort()
        return torch.cat(found, dim=1).T[upload(order, device)]

    def _in_cell(
        self, supercell: Supercell, labels: np.ndarray, starts: Tensor, room: int
    ) -> Iterator[Tensor]:
        """(clusters, some) for labels: (orderings, sites), in chunks of about `room` entries."""
        active, _, functions = self._functions.shape
        in_cell = active * functions
        cells = supercell.cells
        # In a small supercell most halves fall on the same sites, and need computing once.
        slots = supercell.number(self._factors) * in_cell + self._factors[:, 3:] @ [functions, 1]
        slots, folded = _distinct(slots, len(cells) * in_cell)
        shifts = supercell.number(cells[slots // in_cell, None] + cells) * in_cell
        places = upload(shifts + slots[:, None] % in_cell, starts.device)
        (left, i), (right, j) = (_folded(folded[h], which, len(slots)) for h, which in self._halves)
        is_dense = len(left) * len(right) <= _MOST_WASTE * len(i)
        wanted = upload(i * len(right) + j if is_dense else np.arange(len(i)), starts.device)
        halves = [upload(half.T, starts.device) for half in (left, right)]
        entries = (len(left) + len(right)) * len(cells) + (
            len(left) * len(right) if is_dense else len(i)
        )
        sites = np.arange(labels.shape[1]) % active
        step = room // entries + 1
        for start in range(0, len(labels), step):
            values = upload(self._functions[sites, labels[start : start + step]], starts.device)
            factors = values.flatten(1).index_select(1, places.flatten()).unflatten(1, places.shape)
            a, b = (reduce(torch.mul, (factors.index_select(1, f) for f in h)) for h in halves)
            if is_dense:
                table = (a @ b.mT).flatten(1).T.contiguous()
            else:
                parts = upload(np.stack([i, j]), starts.device).split(
                    room // a[:, 0].numel() + 1, dim=1
                )
                table = torch.cat([torch.linalg.vecdot(a[:, u], b[:, v]).T for u, v in parts])
            yield embedding_bag(wanted, table, starts, mode="mean") / len(cells)


def _folded(halves: Integers, which: Integers, slots: int) -> tuple[Integers, Integers]:
    """The distinct ones among halves: (any, factors), and each member's."""
    if slots ** halves.shape[1] > _MOST_CODES:
        return halves, which
    powers = slots ** np.arange(halves.shape[1])
    codes, inverse = _distinct(np.sort(halves) @ powers, slots ** halves.shape[1])
    return codes[:, None] // powers % slots, inverse[which]


def _distinct(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """`np.unique` with its inverse, for codes below `count`, without a sort."""
    is_used = np.zeros(count, bool)
    is_used[codes] = True
    return is_used.nonzero()[0], is_used.cumsum()[codes] - 1
