"""Correlations: products of site functions, averaged over each orbit (Arnold 2010, Eq. 1)."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from matexplore.expansion.clusters.orbits import members
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell

_CHUNK_ENTRIES = 1 << 21


def site_functions(species: int) -> Floats:
    """(species, species - 1): each function's value for each species (van de Walle 2009).

    They are orthogonal to each other and to a constant. For two species they are -1 and +1.
    """
    function = np.arange(species - 1)
    angles = 2 * math.pi * np.outer(np.arange(species), function // 2 + 1) / species
    return -np.where(function % 2 == 0, np.cos(angles), np.sin(angles))


class Correlator:
    """Holds every member of every orbit. clusters: for each order, (clusters, order, 5)."""

    def __init__(self, lattice: ParentLattice, clusters: Sequence[Integers]) -> None:
        choices = [len(names) for names in lattice.species[: lattice.active]]
        self._functions = np.zeros((len(choices), max(choices), max(choices) - 1))
        for site, species in enumerate(choices):
            self._functions[site, :species, : species - 1] = site_functions(species)

        # A member is a product of factors, and a factor is a function on a site.
        images, owners = zip(*(members(lattice, block) for block in clusters), strict=True)
        rows = np.concatenate([block.reshape(-1, 5) for block in images])
        self._factors, numbers = np.unique(rows, axis=0, return_inverse=True)
        parts = np.split(numbers.ravel(), np.cumsum([block[..., 0].size for block in images]))
        self._members = [
            part.reshape(block.shape[:2]) for part, block in zip(parts[:-1], images, strict=True)
        ]
        starts = np.cumsum([0, *map(len, clusters)])
        self._columns = np.concatenate([owner + starts[i] for i, owner in enumerate(owners)])

    def __call__(self, orderings: Sequence[Ordering], device: torch.device) -> Tensor:
        """(orderings, clusters)"""
        groups = defaultdict(list)
        for row, ordering in enumerate(orderings):
            groups[ordering.supercell].append(row)
        columns = torch.from_numpy(self._columns).to(device)
        counts = torch.bincount(columns)
        sums = torch.zeros(len(orderings), len(counts), dtype=torch.float64, device=device)
        for supercell, rows in groups.items():
            shifts, products, which = self._fold(supercell, device)
            step = max(_CHUNK_ENTRIES // max(shifts.numel(), len(columns)), 1)
            for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
                labels = np.stack([orderings[row].labels for row in chunk])
                values = self._functions[np.arange(labels.shape[1]) % len(self._functions), labels]
                factors = torch.from_numpy(values).to(device).flatten(1).T[shifts]
                means = torch.cat([_mean_products(factors, block) for block in products])
                total = sums.new_zeros(len(counts), len(chunk))
                sums[chunk] = total.index_add_(0, columns, means[which]).T
        return sums / counts

    def _fold(
        self, supercell: Supercell, device: torch.device
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """In a small supercell most members fall on the same sites, and need computing once.

        Returns where each distinct factor lies after each shift: (factors, cells); for each
        order the distinct products: (products, order); and each member's product: (members,).
        """
        active, _, functions = self._functions.shape
        in_cell, cells = active * functions, supercell.cells
        slots = supercell.number(self._factors) * in_cell + self._factors[:, 3:] @ [functions, 1]
        slots, folded = np.unique(slots, return_inverse=True)
        shifts = supercell.number(cells[slots // in_cell, None] + cells) * in_cell
        products, which = list[Tensor](), []
        for block in self._members:
            factors, order = np.sort(folded[block]), block.shape[1]
            fits = len(slots) ** order < 1 << 63
            codes = factors @ len(slots) ** np.arange(order) if fits else np.arange(len(block))
            _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
            which.append(inverse + sum(map(len, products)))
            products.append(torch.from_numpy(factors[first]).to(device))
        return (
            torch.from_numpy(shifts + slots[:, None] % in_cell).to(device),
            products,
            torch.from_numpy(np.concatenate(which)).to(device),
        )


def _mean_products(factors: Tensor, products: Tensor) -> Tensor:
    """(products, orderings). factors: (factors, cells, orderings); products: (products, order)"""
    means = []
    for chunk in products.split(max(_CHUNK_ENTRIES // factors[0].numel(), 1)):
        product = factors.new_ones(len(chunk), *factors.shape[1:])
        for column in chunk.T:
            product *= factors.index_select(0, column)
        means.append(product.mean(1))
    return torch.cat(means)
