"""The crystal graph convolutional network of Xie and Grossman 2018, Eq. 5.

It departs from the published network in one way: layer normalisation stands where that has
batch normalisation, whose running statistics let rare crystals blow up. Published weights run
here too, with their statistics folded into the layers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from matexplore.errors import InputError
from matexplore.features.cgcnn.batch import GraphBatch, sums
from matexplore.features.cgcnn.edge_sum import Wiring, gated_sum, has_kernel
from matexplore.features.cgcnn.graph import GraphSettings

if TYPE_CHECKING:
    from torch_geometric.data import Batch

_MAX_WIDTH = 2048
_MAX_DEPTH = 64
_SHARPNESS = 3.0  # of the soft maximum
_SPARSE_INPUT_GAIN = 4  # an element or a bond lights up only a few columns, so these start larger


@dataclass(frozen=True)
class Architecture:
    """The size of a CGCNN.

    It has `depth` convolutions of `width` features, then `dense` layers of `hidden` features.
    `norm` is "frozen" only for weights imported from the original CGCNN. It predicts so many
    `labels`, from structures or, if it `reads_formulas`, from compositions alone.

    An `extended` network has a feed-forward block after each convolution and after the hidden
    layer, and pools a soft maximum over the atoms beside their mean.
    """

    width: int = 64
    depth: int = 4
    hidden: int = 128
    dense: int = 1
    norm: Literal["layer", "frozen"] = "layer"
    labels: int = 1
    extended: bool = False
    reads_formulas: bool = False

    def __post_init__(self) -> None:
        if not (1 < self.width <= _MAX_WIDTH and 0 < self.depth <= _MAX_DEPTH):
            raise InputError(
                f"the width must be 2 to {_MAX_WIDTH:,} and the depth 1 to {_MAX_DEPTH}"
            )


class FrozenNorm(nn.Module):
    """What batch normalisation is once its statistics are fixed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x, self.weight)


class FeedForward(nn.Module):
    """x <- x + W silu(V norm(x)). W starts at zero, so that it can join a trained network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, 2 * width)
        self.late = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.late(silu(self.widen(self.norm(x))))
        return x + change


class SoftMaximum(nn.Module):
    """What the most extreme atoms add to the hidden layer: one site can close a band gap."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.probe = nn.Linear(width, hidden)
        self.late = nn.Linear(hidden, hidden)

    def forward(self, x: Tensor, shares: Tensor, batch: Batch | GraphBatch) -> Tensor:
        """(graphs, hidden): W log(sum of shares exp(s probe(x))) / s; s is the sharpness.

        x: (nodes, width); shares: (nodes, 1), of each graph's atoms.
        """
        strengths = (_SHARPNESS * self.probe(x).float()).clamp(-30, 30).exp()
        pooled = _pooled(strengths * shares, batch)
        added: Tensor = self.late(pooled.log() / _SHARPNESS)
        return added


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
        norm_class = {"layer": nn.LayerNorm, "frozen": FrozenNorm}[architecture.norm]
        self.norm = norm_class(width)

    def forward(self, x: Tensor, wiring: Wiring, bonds: Tensor, weight: Tensor) -> Tensor:
        """x: (nodes, width); bonds: (edges, gaussians); weight: (edges,)"""
        atoms = torch.stack([self.center(x), self.neighbor(x)], dim=1)
        summed = gated_sum(atoms, bonds, bond_map=self.bond.weight, weight=weight, wiring=wiring)
        return softplus(x + self.norm(summed))


class CGCNN(nn.Module):
    """Maps a batch of crystal graphs to hidden features, and those to standardised labels.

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
        self.graph = graph
        self.architecture = architecture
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
            self.output = nn.Linear(architecture.hidden, architecture.labels)
            if architecture.extended:
                sizes = [architecture.width] * architecture.depth + [architecture.hidden]
                self.blocks = nn.ModuleList(map(FeedForward, sizes))
                self.extremes = SoftMaximum(architecture.width, architecture.hidden)

    def initialize(self, generator: torch.Generator) -> None:
        """Draw fresh weights, on the device of `generator`."""
        for module in self.modules():
            if isinstance(module, nn.LayerNorm | FrozenNorm):
                module.to_empty(device=generator.device).reset_parameters()
            elif isinstance(module, nn.Linear):
                bound = module.in_features**-0.5
                for parameter in module.to_empty(device=generator.device).parameters():
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)
        for name, parameter in self.named_parameters():
            if name.endswith(("embedding.weight", "bond.weight")):
                parameter.detach().mul_(_SPARSE_INPUT_GAIN)
            elif ".late." in name:  # the last layer of each block of an extended network
                parameter.detach().zero_()

    def features(self, batch: Batch | GraphBatch) -> Tensor:
        """(graphs, hidden): the last hidden layer."""
        occupants = self.element_table[batch.atomic_number] * batch.occupancy[:, None]
        nodes = len(batch.multiplicity)
        x = self.embedding(sums(occupants, batch.occupant_index, nodes))
        bonds = self._gaussian_basis(batch.distance)
        wiring = Wiring(neighbor=batch.edge_index[0], center=batch.edge_index[1], nodes=nodes)
        is_extended = self.architecture.extended
        for layer, convolution in enumerate(self.convolutions):
            x = convolution(x, wiring, bonds, batch.edge_weight)
            if is_extended:
                x = self.blocks[layer](x)

        atoms = batch.multiplicity[:, None]
        counts = _pooled(atoms, batch)
        mean = _pooled(x * atoms, batch) / counts
        hidden = self.hidden(softplus(mean))
        if is_extended:
            hidden = hidden + self.extremes(x, atoms / counts[batch.batch], batch)
        x = softplus(hidden)
        for dense in self.dense:
            x = softplus(dense(x))
        return self.blocks[-1](x) if is_extended else x

    def forward(self, batch: Batch | GraphBatch) -> Tensor:
        """(graphs,): the first label, standardised, of each graph in a torch-geometric batch.

        `output(features(batch))` gives all the labels.
        """
        prediction: Tensor = self.output(self.features(batch))
        return prediction[:, 0]

    @property
    def has_kernel(self) -> bool:
        """Whether its sums over edges run as one GPU kernel, where it is now."""
        return has_kernel(self.get_parameter("convolutions.0.bond.weight"))

    def seconds(self, edges: int) -> float:
        """About how long one CPU core takes to run it over so many edges."""
        return 5e-9 * edges * self.architecture.width * self.architecture.depth

    def _gaussian_basis(self, distance: Tensor) -> Tensor:
        """(edges, gaussians): exp(-(distance - centre)^2 / width^2), for evenly spaced centres."""
        centers = torch.linspace(0, self.graph.radius, self.graph.gaussians, device=distance.device)
        exponent = (distance[:, None] - centers).square_().mul_(-(self.graph.gaussian_width**-2))
        # The cap keeps the tails out of the denormal range, where CPUs crawl.
        return exponent.clamp_(min=-30).exp_()


def _pooled(rows: Tensor, batch: Batch | GraphBatch) -> Tensor:
    """(graphs, ...): each graph's sum of rows: (nodes, ...)."""
    return sums(rows, batch.batch, len(batch.ptr) - 1)
