"""One node for each class of equivalent atoms, which more than halves the network's work."""

import numpy as np
from numpy.typing import NDArray

from matexplore.features.cgcnn.graph import Graph, Indices, compact

Hashes = NDArray[np.uint64]

_GAP = 3e-4  # Å between the lengths of one shell: what four decimals of rounding leave
_WIDTH = 1e-3  # Å that one shell may span
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(29)
# One integer holds an edge's centre, neighbour and shell, from its highest bits to its lowest.
_NODE_BITS = 20
_SHELL_BITS = 24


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
    colors = _refined_colors(graph, neighbor=neighbor, center=center, shell=shell)
    _, representatives, new_node, class_sizes = np.unique(
        colors, return_index=True, return_inverse=True, return_counts=True
    )

    pairs = (new_node[center] << _NODE_BITS) | new_node[neighbor]
    codes, new_edge = np.unique((pairs << _SHELL_BITS) | shell, return_inverse=True)
    new_center, new_neighbor = np.divmod(codes >> _SHELL_BITS, 1 << _NODE_BITS)
    total_weight = np.bincount(new_edge, weight)
    is_kept = representatives[new_node[site]] == site  # of each occupant
    return compact(
        edge_index=np.array([new_neighbor, new_center]),
        distance=np.bincount(new_edge, weight * distance.astype(np.float64)) / total_weight,
        edge_weight=total_weight / class_sizes[new_center],
        occupant_index=new_node[site[is_kept]],
        atomic_number=graph["atomic_number"][is_kept],
        occupancy=graph["occupancy"][is_kept],
        multiplicity=np.bincount(new_node, graph["multiplicity"]),
    )


def _refined_colors(graph: Graph, neighbor: Indices, center: Indices, shell: Indices) -> Hashes:
    """(nodes,): a hash that is equal for the nodes that message passing cannot tell apart.

    It begins with what each node holds, and takes in its neighbours' until no class splits.
    """
    site = graph["occupant_index"]
    amount_bits = (graph["occupancy"] * graph["multiplicity"][site]).view(np.uint32)
    contents = (graph["atomic_number"].astype(np.uint64) << np.uint64(32)) | amount_bits
    colors = np.zeros(len(graph["multiplicity"]), np.uint64)
    np.add.at(colors, site, _scrambled(contents))

    bonds = _scrambled(shell.astype(np.uint64))
    classes_before = 0
    while True:
        classes = len(set(colors.tolist()))
        if classes <= classes_before or classes == len(colors):
            return colors
        classes_before = classes
        np.add.at(colors, center, _scrambled(bonds + colors[neighbor]))


def _shells(distance: NDArray[np.float32]) -> Indices:
    """A number for each run of near-equal lengths. A disordered cell's long runs are cut up."""
    order = distance.argsort()
    ordered = distance[order]
    begins = np.ones(len(order), bool)
    begins[1:] = ordered[1:] - ordered[:-1] > _GAP
    run_start = ordered[begins][begins.cumsum() - 1]
    piece = (ordered - run_start) // _WIDTH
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
