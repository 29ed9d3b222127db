"""The crystal graph convolutional network of Xie and Grossman 2018, Eq. 5.

It departs from the published network in one way: layer normalisation stands where that has
batch normalisation, whose running statistics let rare crystals blow up.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch_geometric.data import Batch
from torch_geometric.nn import MessagePassing, global_add_pool
from torch_geometric.utils import scatter

from matexplore.features.graph import GraphSettings


@dataclass(frozen=True)
class Architecture:
    width: int = 64
    depth: int = 4
    hidden: int = 128


class CrystalConv(MessagePassing):
    """x_i <- softplus(x_i + norm(sum_j w_ij sigmoid(z_ij W_f) softplus(z_ij W_s)))."""

    def __init__(self, width: int, gaussians: int) -> None:
        super().__init__(aggr="add")
        # One linear map of z = (centre, neighbour, bond), split so that the atom parts are
        # applied once per atom and not once per edge.
        self.center = nn.Linear(width, 2 * width)
        self.neighbor = nn.Linear(width, 2 * width, bias=False)
        self.bond = nn.Linear(gaussians, 2 * width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, edge_index: Tensor, bonds: Tensor, weight: Tensor) -> Tensor:
        """x: (nodes, width); edge_index: (2, edges); bonds: (edges, gaussians); weight: (edges,)"""
        summed = self.propagate(
            edge_index, center=self.center(x), neighbor=self.neighbor(x), bonds=bonds, weight=weight
        )
        return softplus(x + self.norm(summed))

    def message(
        self, center_i: Tensor, neighbor_j: Tensor, bonds: Tensor, weight: Tensor
    ) -> Tensor:
        z = torch.addmm(center_i + neighbor_j, bonds, self.bond.weight.T)
        gate, core = z.chunk(2, dim=-1)
        return gate.sigmoid() * softplus(core) * weight[:, None]


class CGCNN(nn.Module):
    """Maps a batch of crystal graphs to hidden features, and those to a standardised label."""

    element_table: Tensor

    def __init__(
        self,
        element_table: Tensor,
        graph: GraphSettings,
        architecture: Architecture,
    ) -> None:
        """element_table: (elements, columns), indexed by atomic number."""
        super().__init__()
        self.graph, self.architecture = graph, architecture
        self.register_buffer("element_table", element_table)
        # Built without storage, so that the global random state is left alone. The weights
        # come from `initialize` or from a checkpoint.
        with torch.device("meta"):
            self.embedding = nn.Linear(element_table.shape[1], architecture.width)
            self.convolutions = nn.ModuleList(
                CrystalConv(architecture.width, graph.gaussians) for _ in range(architecture.depth)
            )
            self.hidden = nn.Linear(architecture.width, architecture.hidden)
            self.output = nn.Linear(architecture.hidden, 1)

    def initialize(self, generator: torch.Generator) -> None:
        """Draw fresh weights, on the device of `generator`."""
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                module.to_empty(device=generator.device).reset_parameters()
            elif isinstance(module, nn.Linear):
                bound = module.in_features**-0.5
                for parameter in module.to_empty(device=generator.device).parameters():
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)

    def features(self, batch: Batch) -> Tensor:
        """(graphs, hidden): the last hidden layer."""
        occupants = self.embedding(self.element_table)[batch.atomic_number]
        x = scatter(
            occupants * batch.occupancy[:, None], batch.occupant_index, dim_size=batch.num_nodes
        )
        bonds = self._expand(batch.distance)
        for convolution in self.convolutions:
            x = convolution(x, batch.edge_index, bonds, batch.edge_weight)
        atoms = batch.multiplicity[:, None]
        total = global_add_pool(x * atoms, batch.batch, batch.num_graphs)
        mean = total / global_add_pool(atoms, batch.batch, batch.num_graphs)
        return softplus(self.hidden(softplus(mean)))

    def forward(self, batch: Batch) -> Tensor:
        """(graphs,)"""
        prediction: Tensor = self.output(self.features(batch))
        return prediction.squeeze(-1)

    def _expand(self, distance: Tensor) -> Tensor:
        centers = torch.linspace(0, self.graph.radius, self.graph.gaussians, device=distance.device)
        exponent = ((distance[:, None] - centers) / self.graph.gaussian_width).square()
        # The cap keeps the tails out of the denormal range, where CPUs crawl.
        return (-exponent.clamp(max=30)).exp()
