"""A bare formula as a graph, after Goodall and Lee 2020: each element is joined to every element.

The network for crystals then serves unchanged. In place of its length, an edge carries the cube
root of the neighbour's share, so that dopants are told apart too.
"""

from collections.abc import Mapping, Sequence

import torch

from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.graph import GraphSettings

FORMULA_GRAPH = GraphSettings(radius=1.0, gaussians=16, gaussian_width=0.08)


def formula_graphs(formulas: Sequence[Mapping[int, float]]) -> PackedGraphs:
    """A graph for each formula, which gives the amount of each atomic number."""
    atomic_numbers: list[int] = []
    shares = []
    for amounts in formulas:
        total = sum(amounts.values())
        atomic_numbers += amounts.keys()
        shares += [amount / total for amount in amounts.values()]
    share = torch.tensor(shares, dtype=torch.float32, device="cpu")

    nodes = torch.tensor([len(amounts) for amounts in formulas], device="cpu")
    edges = nodes.square()
    first_node = nodes.cumsum(0) - nodes
    first_edge = edges.cumsum(0) - edges
    graph_of_edge = torch.repeat_interleave(edges)
    # Within its graph, an edge's number is centre * nodes + neighbour.
    edge_number = torch.arange(len(graph_of_edge), device="cpu") - first_edge[graph_of_edge]
    neighbor = edge_number % nodes[graph_of_edge]
    center = edge_number // nodes[graph_of_edge]
    neighbor_share = share[first_node[graph_of_edge] + neighbor]
    node_number = torch.arange(len(share), device="cpu") - first_node.repeat_interleave(nodes)
    tensors = {
        "multiplicity": share,
        "edge_index": torch.stack([neighbor, center]),
        "distance": neighbor_share.pow(1 / 3),
        "edge_weight": neighbor_share.sqrt(),
        "occupant_index": node_number,
        "atomic_number": torch.tensor(atomic_numbers, device="cpu"),
        "occupancy": torch.ones_like(share),
    }
    occupants = nodes
    return PackedGraphs(torch.stack([nodes, edges, occupants], dim=1), tensors)
