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
    """From the amount of each atomic number in each formula."""
    counts = torch.tensor(list(map(len, formulas)), device="cpu")
    numbers = torch.tensor([z for amounts in formulas for z in amounts], device="cpu")
    shares = [x / sum(amounts.values()) for amounts in formulas for x in amounts.values()]
    share = torch.tensor(shares, dtype=torch.float32, device="cpu")
    first = counts.cumsum(0) - counts
    owner = torch.repeat_interleave(counts.square())
    edges = counts.square()
    place = torch.arange(len(owner), device="cpu") - (edges.cumsum(0) - edges)[owner]
    neighbor = place % counts[owner]
    center = place // counts[owner]
    near = share[first[owner] + neighbor]
    tensors = {
        "multiplicity": share,
        "edge_index": torch.stack([neighbor, center]),
        "distance": near.pow(1 / 3),
        "edge_weight": near.sqrt(),
        "occupant_index": torch.arange(len(share), device="cpu") - first.repeat_interleave(counts),
        "atomic_number": numbers,
        "occupancy": torch.ones_like(share),
    }
    return PackedGraphs(torch.stack([counts, edges, counts], dim=1), tensors)
