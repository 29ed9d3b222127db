"""The crystal graph convolutional network of Xie and Grossman 2018, Eq. 5.

It departs from the published network in one way: layer normalisation stands where that has
batch normalisation, whose running statistics let rare crystals blow up. Published weights run
here too, with their statistics folded into the layers.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch_geometric.data import Batch
from torch_geometric.nn import global_add_pool
from torch_geometric.utils import scatter

from matexplore.errors import InputError
from matexplore.features.cgcnn.edge_sum import Wiring, gated_sum
from matexplore.features.cgcnn.graph import GraphSettings

_MAX_WIDTH, _MAX_DEPTH = 2048, 64


@dataclass(frozen=True)
class Architecture:
    """The size of a CGCNN.

    It has `depth` convolutions of `width` features, then `dense` layers of `hidden` features.
    `norm` is "frozen" only for weights imported from the original CGCNN.
    """

    width: int = 64
    depth: int = 4
    hidden: int = 128
    dense: int = 1
    norm: Literal["layer", "frozen"] = "layer"

    def __post_init__(self) -> None:
        if not (1 < self.width <= _MAX_WIDTH and 0 < self.depth <= _MAX_DEPTH):
            raise InputError(
                f"the width must be 2 to {_MAX_WIDTH:,} and the depth 1 to {_MAX_DEPTH}"
            )


class FrozenNorm(nn.Module):
    """What batch normalisation is once its statistics are fixed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x, self.weight)


class CrystalConv(nn.Module):
    """x_i <- softplus(x_i + norm(sum_j w_ij sigmoid(z_ij W_f) softplus(z_ij W_s)))."""

    def __init__(self, architecture: Architecture, gaussians: int) -> None:
        super().__init__()
        width = architecture.width
        # One linear map of z = (centre, neighbour, bond), split so that the atom parts are
        # applied once per atom and not once per edge.
        self.center = nn.Linear(width, 2 * width)
        self.neighbor = nn.Linear(width, 2 * width, bias=False)
        self.bond = nn.Linear(gaussians, 2 * width, bias=False)
        self.norm = {"layer": nn.LayerNorm, "frozen": FrozenNorm}[architecture.norm](width)

    def forward(self, x: Tensor, wiring: Wiring, bonds: Tensor, weight: Tensor) -> Tensor:
        """x: (nodes, width); bonds: (edges, gaussians); weight: (edges,)"""
        atoms = torch.stack([self.center(x), self.neighbor(x)], dim=1)
        return softplus(x + self.norm(gated_sum(atoms, bonds, self.bond.weight, weight, wiring)))


class CGCNN(nn.Module):
    """Maps a batch of crystal graphs to hidden features, and those to a standardised label.

    A new one, such as `CGCNN(element_table(), GraphSettings(), Architecture())`, has no weights
    until you call `initialize`. The shipped one is `Extractor.load().network`.
    """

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
                CrystalConv(architecture, graph.gaussians) for _ in range(architecture.depth)
            )
            self.hidden = nn.Linear(architecture.width, architecture.hidden)
            self.dense = nn.ModuleList(
                nn.Linear(architecture.hidden, architecture.hidden)
                for _ in range(architecture.dense - 1)
            )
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
        # An element or a bond lights up only a few of its columns, so these start larger.
        for name, parameter in self.named_parameters():
            if name.endswith(("embedding.weight", "bond.weight")):
                parameter.detach().mul_(4)

    def features(self, batch: Batch) -> Tensor:
        """(graphs, hidden): the last hidden layer."""
        occupants = self.embedding(self.element_table)[batch.atomic_number]
        x = scatter(
            occupants * batch.occupancy[:, None], batch.occupant_index, dim_size=batch.num_nodes
        )
        bonds = self._expand(batch.distance)
        wiring = Wiring(batch.edge_index[0], batch.edge_index[1], batch.num_nodes)
        for convolution in self.convolutions:
            x = convolution(x, wiring, bonds, batch.edge_weight)
        atoms = batch.multiplicity[:, None]
        total = global_add_pool(x * atoms, batch.batch, batch.num_graphs)
        x = softplus(total / global_add_pool(atoms, batch.batch, batch.num_graphs))
        for layer in (self.hidden, *self.dense):
            x = softplus(layer(x))
        return x

    def forward(self, batch: Batch) -> Tensor:
        """(graphs,): the standardised label of each graph in a torch-geometric batch."""
        prediction: Tensor = self.output(self.features(batch))
        return prediction.squeeze(-1)

    def _expand(self, distance: Tensor) -> Tensor:
        centers = torch.linspace(0, self.graph.radius, self.graph.gaussians, device=distance.device)
        exponent = (distance[:, None] - centers).square_().mul_(-(self.graph.gaussian_width**-2))
        # The cap keeps the tails out of the denormal range, where CPUs crawl.
        return exponent.clamp_(min=-30).exp_()
