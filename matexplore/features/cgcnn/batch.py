"""Many crystal graphs in a few flat tensors, from which a batch is cut without a Python loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import torch
from torch import Tensor

from matexplore.devices import upload
from matexplore.features.cgcnn.graph import INDEX_KEYS, Graph

if TYPE_CHECKING:
    from torch_geometric.data import Batch, Data

NODES, EDGES, OCCUPANTS = range(3)  # the columns of `PackedGraphs.sizes`
_AXIS_OF = {
    "multiplicity": NODES,
    "edge_index": EDGES,
    "distance": EDGES,
    "edge_weight": EDGES,
    "occupant_index": OCCUPANTS,
    "atomic_number": OCCUPANTS,
    "occupancy": OCCUPANTS,
}


class GraphBatch(NamedTuple):
    """What the network reads of a torch-geometric `Batch`, whose library takes a second to load."""

    multiplicity: Tensor
    edge_index: Tensor
    distance: Tensor
    edge_weight: Tensor
    occupant_index: Tensor
    atomic_number: Tensor
    occupancy: Tensor
    batch: Tensor
    ptr: Tensor


def sums(rows: Tensor, owners: Tensor, count: int) -> Tensor:
    """(count, ...): each owner's total of rows: (n, ...), by owners: (n,)."""
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, owners, rows)


@dataclass(frozen=True)
class PackedGraphs:
    """Many crystal graphs in a few flat tensors, for fast training. Make one with `of`.

    tensors: the graphs' attributes, end to end; node numbers start from 0 in each graph
    sizes: (graphs, 3): nodes, edges and occupants. It stays on the CPU, so that cutting a batch
    never waits for the device.
    """

    sizes: Tensor
    tensors: Mapping[str, Tensor]

    @classmethod
    def of(cls, graphs: Iterable[Data | Graph] | PackedGraphs) -> PackedGraphs:
        """Pack results of `crystal_graph`, or the `graph` of each `Crystal`."""
        if isinstance(graphs, PackedGraphs):
            return graphs
        members = list(graphs)
        sizes = [
            [len(graph["multiplicity"]), len(graph["distance"]), len(graph["occupancy"])]
            for graph in members
        ]
        tensors = {}
        for key in _AXIS_OF:
            parts = [torch.as_tensor(graph[key], device="cpu") for graph in members]
            tensors[key] = torch.cat(parts, dim=-1)
        return cls(torch.tensor(sizes, device="cpu"), tensors)

    def __len__(self) -> int:
        return len(self.sizes)

    def to(self, device: torch.device) -> Self:
        """The same graphs on this device."""
        return type(self)(self.sizes, {key: upload(t, device) for key, t in self.tensors.items()})

    def take(self, rows: Tensor) -> Self:
        """These graphs alone. rows: (graphs,), on the CPU."""
        tensors, _, _ = self._cut(rows)
        return type(self)(self.sizes[rows], tensors)

    def batch(self, rows: Tensor) -> Batch:
        """What `Batch.from_data_list` makes of these graphs. rows: (graphs,), on the CPU."""
        from torch_geometric.data import Batch

        cut = self.cut(rows)
        return Batch(**cut._asdict(), num_nodes=len(cut.batch))

    def cut(self, rows: Tensor) -> GraphBatch:
        """The same tensors as `batch`, without torch-geometric."""
        tensors, owners, first_nodes = self._cut(rows)
        tensors |= {key: tensors[key].long() for key in INDEX_KEYS}
        tensors["edge_index"] += first_nodes[owners[EDGES]]
        tensors["occupant_index"] += first_nodes[owners[OCCUPANTS]]
        nodes = len(owners[NODES])
        ptr = torch.nn.functional.pad(first_nodes, (0, 1), value=nodes)
        return GraphBatch(**tensors, batch=owners[NODES], ptr=ptr)

    def batches(self, edges: int) -> Iterator[Batch]:
        """All graphs in order, about `edges` edges at a time, however large single crystals are."""
        return map(self.batch, self.groups(edges))

    def groups(self, edges: int) -> Sequence[Tensor]:
        """The rows of each of `batches`."""
        group_numbers = (self._starts[:, EDGES] + self._starts[:, NODES]) // edges
        _, counts = group_numbers.unique_consecutive(return_counts=True)
        return torch.arange(len(self), device="cpu").split(counts.tolist())

    @cached_property
    def _starts(self) -> Tensor:
        """(graphs, 3): where each graph's nodes, edges and occupants begin in the tensors."""
        return self.sizes.cumsum(0) - self.sizes

    def _cut(self, rows: Tensor) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
        """The attributes; the graph of each node, edge and occupant; each graph's first node."""
        device = self.tensors["distance"].device
        sizes = self.sizes[rows]
        starts = sizes.cumsum(0) - sizes
        offsets = self._starts[rows] - starts  # from a place in the result to its place here
        # Stacked, so that one transfer takes all three to the device.
        counts, first, shift = upload(torch.stack([sizes.T, starts.T, offsets.T]), device)
        owners = []
        places = []
        for axis, total in enumerate(sizes.sum(0).tolist()):
            owner = torch.repeat_interleave(counts[axis], output_size=total)
            owners.append(owner)
            places.append(shift[axis].index_select(0, owner) + torch.arange(total, device=device))
        tensors = {key: self.tensors[key][..., places[axis]] for key, axis in _AXIS_OF.items()}
        return tensors, owners, first[NODES]
