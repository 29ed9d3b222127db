"""The part of an expansion's value that involves one site, for many replicas at once."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Integers
from matexplore.expansion.lattice.supercells import Supercell


class _Terms(NamedTuple):
    """Terms of one order, in groups that differ only in their last factor, which is summed first.

    shared: (order - 1, groups); last, weights: (terms,); starts: (groups,)
    """

    shared: Tensor
    last: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def of(cls, factors: Integers, weights: np.ndarray, device: torch.device) -> Self:
        """factors: (terms, order), in lexical order."""
        starts = np.flatnonzero(np.diff(factors[:, :-1], axis=0, prepend=-1).any(1))
        starts = starts if len(starts) else np.zeros(1, int)  # points are one group
        arrays = factors[starts, :-1].T, factors[:, -1], starts, weights.astype(np.float32)
        return cls(*(torch.from_numpy(np.ascontiguousarray(a)).to(device) for a in arrays))

    def total(self, factors: Tensor) -> Tensor:
        """(replicas,), from the factors' values: (factors, replicas)."""
        sums = embedding_bag(
            self.last, factors, self.starts, mode="sum", per_sample_weights=self.weights
        )
        for column in self.shared:
            sums *= factors.index_select(0, column)
        return sums.sum(0)


class _Surroundings(NamedTuple):
    """The terms that hold one site of cell 0.

    cells: (factors, 3) and sites: (factors,), where each function acts
    rows: (factors, 1), where its values begin in the table
    """

    cells: Integers
    sites: Integers
    rows: Tensor
    terms: list[_Terms]


class SiteEnergy:
    """How much an expansion's value changes when one site of a supercell gets another species.

    Labels are (sites, replicas), with the sites in the order of an `Ordering`. Changes are
    computed in float32.
    """

    def __init__(self, space: ClusterSpace, eci: Tensor, supercell: Supercell) -> None:
        lattice, self._supercell, self._cells = space.lattice, supercell, supercell.cells
        self._active, choices = lattice.active, list(map(len, lattice.species[: lattice.active]))
        self._most = max(choices)
        table = np.zeros((len(choices), self._most - 1, self._most))
        for site, count in enumerate(choices):
            table[site, : count - 1, :count] = site_functions(count).T
        self._table = eci.new_tensor(table).flatten().float()

        blocks, values = [], eci.cpu().numpy()
        for order, block in enumerate(space.blocks):
            used = (own := values[space.orders == order]) != 0
            if order and used.any():
                images, owners = orbits.members(lattice, block[used])
                blocks.append((images, (own[used] / np.bincount(owners))[owners] / supercell.size))
        self._around = [self._gather(site, blocks, eci) for site in range(lattice.active)]

    def change(self, labels: Tensor, site: int, new: Tensor) -> Tensor:
        """(replicas,): what setting `site` to new: (replicas,) adds to the value. It is set."""
        cell, around = site // self._active, self._around[site % self._active]
        places = self._supercell.number(around.cells + self._cells[cell]) * self._active
        index = torch.from_numpy(places + around.sites).to(labels.device)
        before = labels.index_select(0, index)
        labels[site] = new
        both = torch.cat([before, labels.index_select(0, index)], dim=1)
        factors = self._table[around.rows + both]
        total = sum((terms.total(factors) for terms in around.terms), torch.zeros_like(factors[0]))
        return total[len(new) :] - total[: len(new)]

    def _gather(
        self, site: int, blocks: list[tuple[Integers, np.ndarray]], like: Tensor
    ) -> _Surroundings:
        functions, coded = self._most - 1, []
        for images, weights in blocks:
            member, place = (images[..., 3] == site).nonzero()
            cells = self._supercell.number(images[member, :, :3] - images[member, place, None, :3])
            sites = cells * self._active + images[member, :, 3]
            # In a small cell a term can hold the site twice, and is then found twice.
            shares = weights[member] / (sites == site).sum(1)
            codes = np.sort(sites * functions + images[member, :, 4])
            codes, inverse = np.unique(codes, axis=0, return_inverse=True)
            coded.append((codes, np.bincount(inverse.ravel(), shares, len(codes))))
        used = np.unique(np.concatenate([np.zeros(1, int), *(codes.ravel() for codes, _ in coded)]))
        cell, slot = np.divmod(used, self._active * functions)
        terms = [_Terms.of(np.searchsorted(used, c), w, like.device) for c, w in coded if len(w)]
        rows = torch.from_numpy(slot[:, None] * self._most).to(like.device)
        return _Surroundings(self._cells[cell], slot // functions, rows, terms)
