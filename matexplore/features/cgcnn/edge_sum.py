"""The sum over edges in a crystal graph convolution, where nearly all of the time goes.

Autograd would keep six tensors of the size of the edges and take four transcendental functions
of each entry. By hand, one sigmoid serves the gate, the softplus and both derivatives, and every
gather and scatter is an `embedding_bag`, which is fast and sums in a fixed order on any device.
On a GPU that can run it, the kernel of `edge_kernel` takes over.
"""

import logging
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

log = logging.getLogger(__name__)

_MOST_GAUSSIANS = 128  # that the kernel's registers hold
_FIRST_WITH_TF32 = 8  # compute capability, from which the kernel's products use tensor cores
_FLOOR = -30.0  # below it, sigmoid and softplus are zero to float32, and then denormal


@dataclass(frozen=True)
class Wiring:
    """The edges of a batch, sorted once for all layers. neighbor, center: (edges,)"""

    neighbor: Tensor
    center: Tensor
    nodes: int

    @cached_property
    def ends(self) -> Tensor:
        """(edges, 2): rows of a table that holds each node as a centre, then as a neighbour."""
        return torch.stack([2 * self.center, 2 * self.neighbor + 1], dim=1)

    @cached_property
    def by_center(self) -> tuple[Tensor, Tensor]:
        """The edges in the order of their centres, and starts: (nodes + 1,)."""
        return _bags(self.center, self.nodes + 1)

    @cached_property
    def by_end(self) -> tuple[Tensor, Tensor]:
        """The edges in the order of their rows in `ends`, each twice, and starts: (2 nodes,)."""
        order, starts = _bags(self.ends.flatten(), 2 * self.nodes)
        return order >> 1, starts  # the flat `ends` have two entries for each edge


def gated_sum(
    atoms: Tensor, bonds: Tensor, bond_map: Tensor, weight: Tensor, wiring: Wiring
) -> Tensor:
    """(nodes, width): sum_j weight_ij sigmoid(f_ij) softplus(s_ij), in at least float32.

    (f_ij, s_ij) = atoms[i, 0] + atoms[j, 1] + bond_map @ bonds_ij, with atoms: (nodes, 2, 2 width);
    bonds: (edges, gaussians); bond_map: (2 width, gaussians); weight: (edges,).
    """
    inputs = atoms.to(bond_map.dtype), bonds, bond_map, weight
    summed: Tensor
    if has_kernel(bond_map) and not (bonds.requires_grad or weight.requires_grad):
        from matexplore.features.cgcnn.edge_kernel import KernelSum

        summed = KernelSum.apply(*inputs, wiring.neighbor, *wiring.by_center)
        return summed
    # The softplus below is a difference of near equals, which half precision would ruin.
    with torch.autocast(atoms.device.type, enabled=False):
        summed = _GatedSum.apply(*inputs, wiring)
    return summed


def has_kernel(bond_map: Tensor) -> bool:
    """Whether the Triton kernel serves a layer with these weights, under torch's present modes."""
    is_usual = bond_map.dtype == torch.float32 and bond_map.shape[1] <= _MOST_GAUSSIANS
    if not (bond_map.is_cuda and is_usual):
        return False
    return _kernel_runs(
        device=bond_map.device,
        shape=bond_map.shape,
        precision=torch.backends.cuda.matmul.fp32_precision,
        needs_gradients=torch.is_grad_enabled(),
    )


@cache
def _kernel_runs(
    device: torch.device, shape: torch.Size, precision: str, needs_gradients: bool
) -> bool:
    """Whether the kernel runs, on tensor cores.

    Triton compiles a kernel for each set of these arguments, so each is tried on one edge.
    """
    try:
        from matexplore.features.cgcnn.edge_kernel import try_out

        try_out(device, shape, needs_gradients)
    except Exception as error:  # of many kinds, by the GPU and by what is missing
        last_line = str(error).strip().split("\n")[-1]  # Triton ends with the cause
        _say_once(last_line[:100])
        return False
    major, _ = torch.cuda.get_device_capability(device)
    return major >= _FIRST_WITH_TF32


@cache
def _say_once(cause: str) -> None:
    log.info("the network runs more slowly without its Triton kernel (%s)", cause)


class _GatedSum(torch.autograd.Function):
    """`gated_sum` without Triton.

    `gate` is sigmoid(f), `core` is softplus(s), and `slope` is its derivative, sigmoid(s).
    """

    @staticmethod
    def forward(
        ctx: Any, atoms: Tensor, bonds: Tensor, bond_map: Tensor, weight: Tensor, wiring: Wiring
    ) -> Tensor:
        z = embedding_bag(wiring.ends, atoms.detach().flatten(0, 1), mode="sum")
        z.addmm_(bonds, bond_map.T).clamp_(min=_FLOOR)
        # Buffers are reused, since fresh memory costs a CPU as much as the arithmetic does.
        gate, slope = z.chunk(2, dim=1)
        core = slope.clone()
        z.sigmoid_()  # `gate` and `slope` are views of z
        scratch = slope.clone().log_()
        core -= scratch  # softplus(s) = s - log sigmoid(s)
        ctx.save_for_backward(gate, slope, core, bonds, bond_map, weight)
        ctx.wiring = wiring
        messages = torch.mul(gate, core, out=scratch)
        order, starts = wiring.by_center
        return embedding_bag(
            order, messages, starts[:-1], mode="sum", per_sample_weights=weight[order]
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, slope, core, bonds, bond_map, weight = ctx.saved_tensors
        _, needs_d_bonds, _, needs_d_weight, _ = ctx.needs_input_grad
        gated = grad.index_select(0, ctx.wiring.center).mul_(gate)
        d_weight = (gated * core).sum(1) if needs_d_weight else None
        d_z = gated.new_empty(len(gated), len(bond_map))
        d_gate, d_core = d_z.chunk(2, dim=1)
        gated.mul_(weight[:, None])
        torch.mul(gated, slope, out=d_core)
        gated.mul_(core)
        torch.addcmul(gated, gated, gate, value=-1, out=d_gate)  # gated (1 - gate)
        order, starts = ctx.wiring.by_end
        d_atoms = embedding_bag(order, d_z, starts, mode="sum").unflatten(0, (-1, 2))
        d_bonds = d_z @ bond_map if needs_d_bonds else None
        d_bond_map = (bonds.T @ d_z).T
        return d_atoms, d_bonds, d_bond_map, d_weight, None


def _bags(owner: Tensor, owners: int) -> tuple[Tensor, Tensor]:
    """Positions in `owner` grouped by its value, and where each of the groups starts."""
    ordered, order = owner.sort(stable=True)
    return order, torch.searchsorted(ordered, torch.arange(owners, device=owner.device))
