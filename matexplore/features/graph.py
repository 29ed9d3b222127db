"""Periodic crystal graphs (Xie and Grossman 2018): sites are nodes, near neighbours are edges.

A graph is a `torch_geometric.data.Data` with

- `edge_index` (2, edges): the neighbour, then the centre; periodic images are separate edges
- `distance`, `edge_weight` (edges,)
- `occupant_index`, `atomic_number`, `occupancy` (occupants,): what sits on which node
- `multiplicity` (nodes,): how many atoms of the cell a node stands for
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

if TYPE_CHECKING:
    from pymatgen.core import Structure

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class GraphSettings:
    """Lengths are in Å."""

    neighbors: int = 12
    radius: float = 8.0
    tie_width: float = 0.01
    gaussians: int = 41
    gaussian_width: float = 0.2


def crystal_graph(structure: Structure, settings: GraphSettings) -> Data:
    """The graph of `structure`, which varies continuously with its coordinates."""
    center, neighbor, distance, last = _neighbor_list(structure, settings)
    weight = _shell_weights(center, distance, last, settings)
    kept = weight > 0
    sites, numbers, occupancies = zip(
        *(
            (index, species.Z, occupancy)
            for index, site in enumerate(structure)
            for species, occupancy in site.species.items()
        ),
        strict=True,
    )
    return Data(
        num_nodes=len(structure),
        edge_index=torch.from_numpy(np.stack([neighbor[kept], center[kept]])),
        distance=torch.from_numpy(distance[kept]).float(),
        edge_weight=torch.from_numpy(weight[kept]).float(),
        occupant_index=torch.from_numpy(np.array(sites)),
        atomic_number=torch.from_numpy(np.array(numbers)),
        occupancy=torch.from_numpy(np.array(occupancies)).float(),
        multiplicity=torch.from_numpy(np.bincount(sites, occupancies)).float(),
    )


def _neighbor_list(
    structure: Structure, settings: GraphSettings
) -> tuple[Indices, Indices, Floats, Floats]:
    """Centres, neighbours and distances, and each site's distance to its last full neighbour."""
    sites = len(structure)
    # The full radius holds ten times more pairs than are needed: begin with a small sphere.
    reach = (0.6 * settings.neighbors * structure.volume / sites) ** (1 / 3)
    while True:
        reach = min(reach, settings.radius)
        center, neighbor, _, distance = structure.get_neighbor_list(reach)
        order = np.lexsort((distance, center))
        center, neighbor, distance = center[order], neighbor[order], distance[order]
        counts = np.bincount(center, minlength=sites)
        full = counts >= settings.neighbors
        last = np.full(sites, 2 * settings.radius)
        last[full] = distance[(counts.cumsum() - counts)[full] + settings.neighbors - 1]
        if reach == settings.radius or last.max() + settings.tie_width < reach:
            return center, neighbor, distance, last
        reach *= 1.3


def _shell_weights(
    center: Indices, distance: Floats, last: Floats, settings: GraphSettings
) -> Floats:
    """Weights that add up to `neighbors` on each site, shared evenly across a tied last shell.

    Keeping exactly twelve neighbours would let rounding and atom order pick among equals.
    """
    beyond = (distance - last[center]) / settings.tie_width
    certain = np.clip(-beyond, 0, 1)
    contested = np.clip(1 - beyond, 0, 1) - certain
    spare = settings.neighbors - np.bincount(center, certain)
    share = spare / np.bincount(center, contested).clip(min=1)
    taper = np.clip((settings.radius - distance) / settings.tie_width, 0, 1)
    return (certain + contested * share[center]) * taper


def merge_equivalent(graph: Data, tolerance: float = 5e-4) -> Data:
    """A smaller graph on which the network gives the same answer, to within `tolerance` in Å.

    Nodes that message passing cannot tell apart (colour refinement) become one node, and
    parallel edges of one length become one edge.
    """
    neighbor, center = graph.edge_index.numpy()
    distance, weight = graph.distance.numpy(), graph.edge_weight.numpy()
    order = distance.argsort()
    shell = np.empty_like(order)
    shell[order] = (np.diff(distance[order], prepend=0) > tolerance).cumsum()

    contents = graph.atomic_number.numpy() << 32 | graph.occupancy.numpy().view(np.int32)
    color = _colors(graph.occupant_index.numpy(), contents, graph.num_nodes)
    while True:
        surroundings = _colors(center, shell << 32 | color[neighbor], graph.num_nodes)
        _, kept, refined = np.unique(
            color << 32 | surroundings, return_index=True, return_inverse=True
        )
        if len(kept) == color.max() + 1:
            break
        color = refined

    edges = np.isin(center, kept)
    source, target = refined[neighbor[edges]], refined[center[edges]]
    _, first, bundle = np.unique(
        target << 44 | source << 24 | shell[edges], return_index=True, return_inverse=True
    )
    occupants = torch.from_numpy(np.isin(graph.occupant_index.numpy(), kept))
    return Data(
        num_nodes=len(kept),
        edge_index=torch.from_numpy(np.stack([source[first], target[first]])),
        distance=torch.from_numpy(distance[edges][first]),
        edge_weight=torch.from_numpy(np.bincount(bundle, weight[edges])).float(),
        occupant_index=torch.from_numpy(refined)[graph.occupant_index[occupants]],
        atomic_number=graph.atomic_number[occupants],
        occupancy=graph.occupancy[occupants],
        multiplicity=torch.from_numpy(np.bincount(refined, graph.multiplicity.numpy())).float(),
    )


def _colors(node: Indices, item: Indices, nodes: int) -> Indices:
    """Number the nodes so that two share a number when they hold the same multiset of items."""
    scrambled = item.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        scrambled *= np.uint64(0x9E3779B97F4A7C15)
        scrambled ^= scrambled >> np.uint64(29)
    digest = np.zeros(nodes, np.uint64)
    np.add.at(digest, node, scrambled)
    return np.unique(digest, return_inverse=True)[1]
