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
from matexplore.expansion.lattice.parent import SITE_IN_CELL, Floats, Integers, ParentLattice

MAX_COLUMNS = 20_000
_EWALD_ORDER = -1
_REFERENCE_MULTIPLICITY = 12  # at which the prior's descriptor of the multiplicity is zero
_VARIANCE_EXPONENT = -6  # of the radius, for ECIs that fall with its cube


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
        by_order = [
            orbits.smallest_orbits(lattice, order, count)
            for order, count in enumerate(counts, start=2)
        ]
        return cls._decorated(lattice, by_order)

    @classmethod
    def _decorated(cls, lattice: ParentLattice, by_order: list[Integers]) -> Self:
        """The constant, the points, and these pairs, triplets, ..., with all site functions."""
        by_order = [orbits.point_orbits(lattice), *by_order]
        fewest = sum(_fewest_decorations(lattice, block) for block in by_order)
        orbits.check_count(fewest, MAX_COLUMNS, "different clusters")
        blocks = [np.empty((1, 0, 5), dtype=np.int64)]  # the constant is the cluster of no sites
        for block in by_order:
            decorated = [orbits.decorations(lattice, orbit) for orbit in block]
            blocks.append(np.concatenate(decorated) if decorated else block)
        return cls(lattice, blocks)

    @cached_property
    def orders(self) -> Integers:
        """(clusters,): the number of sites."""
        orders = np.arange(len(self.blocks)).repeat([len(block) for block in self.blocks])
        return np.append(orders, _EWALD_ORDER) if self.ewald else orders

    @cached_property
    def diameters(self) -> Floats:
        """(clusters,): the longest edge in Å."""
        by_order = [orbits.edges(self.lattice, block).max(1, initial=0) for block in self.blocks]
        diameters = np.concatenate(by_order)
        return np.append(diameters, 0) if self.ewald else diameters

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
        unmapped = [entry for entry in given if not isinstance(entry, Ordering)]
        mapped = iter(map_structures(self.lattice, unmapped))
        orderings = [entry if isinstance(entry, Ordering) else next(mapped) for entry in given]
        if any(ordering.lattice is not self.lattice for ordering in orderings):
            raise InputError("an ordering is on another ParentLattice; pass its to_structure()")
        seconds = self._correlator.seconds(orderings)
        X = self._correlator(orderings, resolve_device(device, seconds))
        if self.ewald:
            return torch.column_stack([X, upload(ewald_energies(orderings), X.device)])
        return X

    def prior(self) -> tuple[Floats, Floats]:
        """The `descriptors` and `guess` for `invert`: what the size of an ECI should depend on.

        For each order, a constant and the log of the radius; and the log of the multiplicity.
        Until the data say otherwise, ECIs fall with the cube of the radius.
        """
        table = self.to_frame()
        spacing = self.lattice.spacing
        has_order = np.equal.outer(self.orders, np.arange(2, len(self.blocks)))
        log_radius = np.log(table["radius"].to_numpy().clip(min=spacing / 2) / spacing)
        log_multiplicity = np.log(table["multiplicity"].to_numpy())
        descriptors = np.c_[
            has_order,
            has_order * log_radius[:, None],
            log_multiplicity - math.log(_REFERENCE_MULTIPLICITY),
        ]
        return descriptors, _VARIANCE_EXPONENT * log_radius

    def to_frame(self) -> pd.DataFrame:
        """A row for each cluster. `radius` is the mean distance of its sites from their centre."""
        columns = ["order", "multiplicity", "radius", "edges", "functions", "sites"]
        rows = [(0, 1, 0.0, (), (), ())]  # the constant
        for block in self.blocks[1:]:
            points = self.lattice.cartesian(block)
            radii = np.linalg.norm(points - points.mean(1, keepdims=True), axis=-1).mean(1)
            rows += zip(
                [block.shape[1]] * len(block),
                orbits.multiplicities(self.lattice, block).tolist(),
                radii.tolist(),
                map(tuple, orbits.edges(self.lattice, block).round(6).tolist()),
                map(tuple, block[..., orbits.FUNCTION].tolist()),
                points.round(9).tolist(),
                strict=True,
            )
        if self.ewald:
            rows.append((_EWALD_ORDER, 1, 0.0, (), (), ()))
        return pd.DataFrame(rows, columns=columns).rename_axis("cluster")

    def __len__(self) -> int:
        return len(self.orders)

    def __repr__(self) -> str:
        return f"{self.lattice}\n{self.to_frame().drop(columns='sites')}"

    @cached_property
    def _correlator(self) -> Correlator:
        return Correlator(self.lattice, self.blocks)


def _fewest_decorations(lattice: ParentLattice, block: Integers) -> float:
    """A lower bound on the number of columns that the orbits in block: (orbits, order, 5) give."""
    function_counts = np.array([len(names) - 1.0 for names in lattice.species])
    ways = function_counts[block[..., SITE_IN_CELL]].prod(1)
    # A cluster's own symmetry merges at most this many of its decorations.
    stabilizer_sizes = len(lattice.rotations) / orbits.multiplicities(lattice, block)
    return float(np.ceil(ways / stabilizer_sizes).sum())
