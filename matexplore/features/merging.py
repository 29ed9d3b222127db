"""One node for each class of equivalent atoms, which more than halves the cost of training."""

import numpy as np

from matexplore.features.graph import Graph, Indices, compact


def merge_equivalent(graph: Graph, tolerance: float = 5e-4) -> Graph:
    """A smaller graph on which the network gives the same answer, to within `tolerance` in Å.

    Nodes that message passing cannot tell apart (colour refinement) become one node, and
    parallel edges of one length become one edge.
    """
    neighbor, center = graph["edge_index"].astype(np.int64)
    distance, site, nodes = graph["distance"], graph["occupant_index"], len(graph["multiplicity"])
    order = distance.argsort()
    shell = np.empty_like(order)
    shell[order] = (np.diff(distance[order], prepend=0) > tolerance).cumsum()

    amounts = graph["occupancy"] * graph["multiplicity"][site]
    contents = graph["atomic_number"].astype(np.int64) << 32 | amounts.view(np.int32)
    color = _colors(site, contents, nodes)
    while True:
        surroundings = _colors(center, shell << 32 | color[neighbor], nodes)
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
    occupants = np.isin(site, kept)
    return compact(
        edge_index=np.stack([source[first], target[first]]),
        distance=distance[edges][first],
        edge_weight=np.bincount(bundle, graph["edge_weight"][edges]),
        occupant_index=refined[site[occupants]],
        atomic_number=graph["atomic_number"][occupants],
        occupancy=graph["occupancy"][occupants],
        multiplicity=np.bincount(refined, graph["multiplicity"]),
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
