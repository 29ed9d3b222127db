"""The columns of a cluster expansion: orbits of clusters, with a function on each site."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from pymatgen.core import Structure
from torch import Tensor

from matexplore.devices import Device, resolve_device, upload
from matexplore.errors import InputError, memory_explained
from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import Correlator
from matexplore.expansion.clusters.ewald import charges_of, ewald_energies
from matexplore.expansion.lattice.mapping import map_structures
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice

MAX_COLUMNS = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class ClusterSpace:
    """The clusters of an expansion, one for each column of the correlations.

    Make one with `within` or `smallest`. The constant comes first, then the points, the pairs and
    so on, each order from compact to extended.

    blocks: for each order from 0, (clusters, order, 5): for each site of a cluster its cell's three
    coordinates, its number in the cell, and the number of its site function

    With `ewald`, one more column holds the ions' electrostatic energy in eV for each mixing site.
    Its order counts as -1, and its ECI is the inverse of a dielectric constant.
    """

    lattice: ParentLattice
    blocks: Sequence[Integers]
    ewald: bool = False

    def with_ewald(self) -> Self:
        """These clusters, and the Ewald term. Every element of the lattice needs a charge."""
        charges_of(self.lattice)
        return replace(self, ewald=True)

    @classmethod
    def within(cls, lattice: ParentLattice, cutoffs: Sequence[float]) -> Self:
        """`cutoffs` are the largest site distances in Å: for pairs, then triplets, and so on."""
        return cls._decorated(lattice, orbits.orbits_within(lattice, cutoffs))

    @classmethod
    def smallest(cls, lattice: ParentLattice, counts: Sequence[int]) -> Self:
        """The `counts` orbits with the least summed edge length: pairs, then triplets, ..."""
        orbits.check_count(sum(counts), MAX_COLUMNS, "clusters")
        found = [orbits.smallest_orbits(lattice, order, n) for order, n in enumerate(counts, 2)]
        return cls._decorated(lattice, found)

    @classmethod
    def _decorated(cls, lattice: ParentLattice, found: list[Integers]) -> Self:
        functions = np.array([len(names) - 1.0 for names in lattice.species])
        found = [orbits.point_orbits(lattice), *found]
        # A cluster's own symmetry merges at most this many of its decorations.
        ways = [functions[block[..., 3]].prod(1) for block in found]
        merged = [len(lattice.rotations) / orbits.multiplicities(lattice, block) for block in found]
        least = sum(np.ceil(w / m).sum() for w, m in zip(ways, merged, strict=True))
        orbits.check_count(least, MAX_COLUMNS, "different clusters")
        blocks = [
            np.concatenate([block[:0], *(orbits.decorations(lattice, orbit) for orbit in block)])
            for block in found
        ]
        return cls(lattice, [np.empty((1, 0, 5), dtype=np.int64), *blocks])

    @cached_property
    def orders(self) -> Integers:
        """(clusters,): the number of sites."""
        orders = np.arange(len(self.blocks)).repeat([len(block) for block in self.blocks])
        return np.append(orders, -1) if self.ewald else orders

    @cached_property
    def diameters(self) -> Floats:
        """(clusters,): the longest edge in Å."""
        lengths = (orbits.edges(self.lattice, block).max(1, initial=0) for block in self.blocks)
        return np.concatenate([*lengths, [0] * self.ewald])

    def take(self, columns: Sequence[int]) -> Self:
        """The space of these clusters, which must include the constant, the points and any Ewald
        term.
        """
        kept = np.isin(np.arange(len(self)), columns)
        blocks = [block[kept[self.orders == order]] for order, block in enumerate(self.blocks)]
        return type(self)(self.lattice, blocks[: self.orders[kept].max() + 1], self.ewald)

    @memory_explained()
    def correlations(
        self, structures: Iterable[Ordering | Structure], *, device: Device = None
    ) -> Tensor:
        """(structures, clusters), in float64: averages over each orbit, without multiplicities."""
        given = list(structures)
        mapped = iter(
            map_structures(self.lattice, [s for s in given if not isinstance(s, Ordering)])
        )
        orderings = [entry if isinstance(entry, Ordering) else next(mapped) for entry in given]
        if any(ordering.lattice is not self.lattice for ordering in orderings):
            raise InputError("an ordering is on another ParentLattice; pass its to_structure()")
        X = self._correlator(orderings, resolve_device(device, self._correlator.seconds(orderings)))
        return (
            torch.column_stack([X, upload(ewald_energies(orderings), X.device)])
            if self.ewald
            else X
        )

    def prior(self) -> tuple[Floats, Floats]:
        """The `descriptors` and `guess` for `invert`: what the size of an ECI should depend on.

        For each order, a constant and the log of the radius; and the log of the multiplicity.
        Until the data say otherwise, ECIs fall with the cube of the radius.
        """
        table = self.to_frame()
        order = np.equal.outer(self.orders, np.arange(2, len(self.blocks)))
        radius = np.log(
            table["radius"].to_numpy().clip(min=self.lattice.spacing / 2) / self.lattice.spacing
        )
        multiplicity = np.log(table["multiplicity"].to_numpy())
        return np.c_[order, order * radius[:, None], multiplicity - math.log(12)], -6 * radius

    def to_frame(self) -> pd.DataFrame:
        """A row for each cluster. `radius` is the mean distance of its sites from their centre."""
        rows = [(0, 1, 0.0, (), (), ())]
        for block in self.blocks[1:]:
            points = self.lattice.cartesian(block)
            radii = np.linalg.norm(points - points.mean(1, keepdims=True), axis=-1).mean(1)
            rows += zip(
                [block.shape[1]] * len(block),
                orbits.multiplicities(self.lattice, block).tolist(),
                radii.tolist(),
                map(tuple, orbits.edges(self.lattice, block).round(6).tolist()),
                map(tuple, block[..., 4].tolist()),
                points.round(9).tolist(),
                strict=True,
            )
        rows += [(-1, 1, 0.0, (), (), ())] * self.ewald
        columns = ["order", "multiplicity", "radius", "edges", "functions", "sites"]
        return pd.DataFrame(rows, columns=columns).rename_axis("cluster")

    def __len__(self) -> int:
        return len(self.orders)

    def __repr__(self) -> str:
        return f"{self.lattice}\n{self.to_frame().drop(columns='sites')}"

    @cached_property
    def _correlator(self) -> Correlator:
        return Correlator(self.lattice, self.blocks)
