"""One node for each class of equivalent atoms, which more than halves the network's work."""

import numpy as np
from numpy.typing import NDArray

from matexplore.features.cgcnn.graph import Graph, Indices, compact

Hashes = NDArray[np.uint64]

_GAP = 3e-4  # Å between the lengths of one shell: what four decimals of rounding leave
_WIDTH = 1e-3  # Å
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(29)


def merge_equivalent(graph: Graph) -> Graph:
    """A smaller graph on which the network gives the same answer.

    Nodes that message passing cannot tell apart (colour refinement) become one node, and
    parallel edges of one shell become one edge. Lengths and weights are averaged, so that the
    error is of second order in their differences.
    """
    neighbor, center = graph["edge_index"].astype(np.int64)
    distance = graph["distance"]
    weight = graph["edge_weight"]
    site = graph["occupant_index"]
    shell = _shells(distance)
    color = np.zeros(len(graph["multiplicity"]), np.uint64)

    amounts = (graph["occupancy"] * graph["multiplicity"][site]).view(np.uint32)
    contents = graph["atomic_number"].astype(np.uint64) << np.uint64(32) | amounts
    np.add.at(color, site, _scrambled(contents))
    bonds = _scrambled(shell.astype(np.uint64))
    classes = 0
    while classes < (classes := len(set(color.tolist()))) < len(color):
        np.add.at(color, center, _scrambled(bonds + color[neighbor]))

    _, kept, node, counts = np.unique(color, True, True, True)
    codes, bundle = np.unique(node[center] << 44 | node[neighbor] << 24 | shell, False, True)
    target = codes >> 44
    total = np.bincount(bundle, weight)
    occupants = kept[node[site]] == site
    return compact(
        edge_index=np.array([codes >> 24 & 0xFFFFF, target]),
        distance=np.bincount(bundle, weight * distance.astype(np.float64)) / total,
        edge_weight=total / counts[target],
        occupant_index=node[site[occupants]],
        atomic_number=graph["atomic_number"][occupants],
        occupancy=graph["occupancy"][occupants],
        multiplicity=np.bincount(node, graph["multiplicity"]),
    )


def _shells(distance: NDArray[np.float32]) -> Indices:
    """A number for each run of near-equal lengths. A disordered cell's long runs are cut up."""
    order = distance.argsort()
    ordered = distance[order]
    begins = np.ones(len(order), bool)
    begins[1:] = ordered[1:] - ordered[:-1] > _GAP
    piece = (ordered - ordered[begins][begins.cumsum() - 1]) // _WIDTH
    begins[1:] |= piece[1:] != piece[:-1]
    shell = np.empty_like(order)
    shell[order] = begins.cumsum()
    return shell


def _scrambled(items: Hashes) -> Hashes:
    """Sums of these are equal only for equal multisets of items, up to a chance of 2^-64."""
    for _ in range(2):
        items = items * _MULTIPLIER
        items ^= items >> _SHIFT
    return items
