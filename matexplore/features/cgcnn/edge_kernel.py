"""The sum over edges as one Triton kernel, which never writes a tensor of the size of the edges.

A program takes some nodes and some columns, and walks through those nodes' edges side by side. The
backward pass walks them again, and so needs nothing saved but the inputs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

# What one program takes.
_NODES = 16
_COLUMNS = 32


@triton.jit(do_not_specialize=["nodes"])
def _walk(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    atoms,
    bonds,
    bond_map,
    weight,
    neighbor,
    order,
    starts,
    summed,  # the result, or in the backward pass its gradient
    d_atoms,
    d_maps,
    nodes,
    WIDTH: tl.constexpr,
    GAUSSIANS: tl.constexpr,
    SPAN: tl.constexpr,
    NODES: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
):
    block = tl.program_id(0).to(tl.int64)
    node = block * NODES + tl.arange(0, NODES)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    gaussian = tl.arange(0, SPAN)
    first = tl.load(starts + node, node < nodes, 0)
    degree = tl.load(starts + node + 1, node < nodes, 0) - first

    # A node's row of `atoms` holds its gate and core as a centre, then both as a neighbour.
    center = node[:, None] * 4 * WIDTH + column
    is_center = (node < nodes)[:, None] & (column < WIDTH)
    center_gate = tl.load(atoms + center, is_center, 0)
    center_core = tl.load(atoms + center + WIDTH, is_center, 0)
    entry = column * GAUSSIANS + gaussian[:, None]
    is_entry = (gaussian < GAUSSIANS)[:, None] & (column < WIDTH)
    gate_map = tl.load(bond_map + entry, is_entry, 0)
    core_map = tl.load(bond_map + entry + WIDTH * GAUSSIANS, is_entry, 0)
    result = summed + node[:, None] * WIDTH + column
    total = tl.zeros_like(center_gate)  # the sum, or backward the gradient by the centre's gate
    if IS_BACKWARD:
        upstream = tl.load(result, is_center, 0)
        d_center_core = tl.zeros_like(center_core)
        d_gate_map = tl.zeros_like(gate_map)
        d_core_map = tl.zeros_like(core_map)

    step = 0
    steps = tl.max(degree)
    while step < steps:
        is_edge = step < degree
        edge = tl.load(order + first + step, is_edge, 0)
        strength = tl.load(weight + edge, is_edge, 0)[:, None]
        other = tl.load(neighbor + edge, is_edge, 0)[:, None] * 4 * WIDTH + 2 * WIDTH + column
        is_other = is_edge[:, None] & (column < WIDTH)
        is_bond = is_edge[:, None] & (gaussian < GAUSSIANS)[None, :]
        bond = tl.load(bonds + edge[:, None] * GAUSSIANS + gaussian[None, :], is_bond, 0)
        gate = center_gate + tl.load(atoms + other, is_other, 0)
        gate = tl.sigmoid(tl.dot(bond, gate_map, gate, input_precision=PRECISION))
        core = center_core + tl.load(atoms + other + WIDTH, is_other, 0)
        core = tl.dot(bond, core_map, core, input_precision=PRECISION)
        softplus = tl.maximum(core, 0) + tl.log(1 + tl.exp(-tl.abs(core)))
        if IS_BACKWARD:
            gated = upstream * strength * gate
            d_gate = gated * softplus * (1 - gate)
            d_core = gated * tl.sigmoid(core)
            total += d_gate
            d_center_core += d_core
            tl.atomic_add(d_atoms + other, d_gate, is_other, sem="relaxed")
            tl.atomic_add(d_atoms + other + WIDTH, d_core, is_other, sem="relaxed")
            d_gate_map = tl.dot(tl.trans(bond), d_gate, d_gate_map, input_precision=PRECISION)
            d_core_map = tl.dot(tl.trans(bond), d_core, d_core_map, input_precision=PRECISION)
        else:
            total += strength * gate * softplus
        step += 1

    if IS_BACKWARD:
        tl.store(d_atoms + center, total, is_center)
        tl.store(d_atoms + center + WIDTH, d_center_core, is_center)
        block_maps = d_maps + block * 2 * WIDTH * GAUSSIANS + entry
        tl.store(block_maps, d_gate_map, is_entry)
        tl.store(block_maps + WIDTH * GAUSSIANS, d_core_map, is_entry)
    else:
        tl.store(result, total, is_center)


class KernelSum(torch.autograd.Function):
    """`gated_sum` in float32, with gradients for `atoms` and `bond_map`.

    It takes that function's tensors; then each edge's neighbour, the edges in the order of their
    centres, and starts: (nodes + 1,) in that order. Edges from the last start on are left out.
    """

    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        inputs = [tensor.contiguous() for tensor in given]
        ctx.save_for_backward(*inputs)
        atoms = inputs[0]
        summed = atoms.new_empty(len(atoms), atoms.shape[2] // 2)
        _launch(inputs, summed)
        return summed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        atoms, _, bond_map, *rest = inputs
        d_atoms = torch.zeros_like(atoms)
        d_maps = bond_map.new_empty(triton.cdiv(len(atoms), _NODES), *bond_map.shape)
        _launch(inputs, grad.contiguous(), gradients=(d_atoms, d_maps))
        return d_atoms, None, d_maps.sum(0), *(None for _ in rest)


def try_out(device: torch.device, shape: torch.Size, needs_gradients: bool) -> None:
    """Raises if the kernel cannot be compiled or launched, for a `bond_map` of this shape."""
    columns, gaussians = shape
    # One node, with one edge to itself.
    atoms = torch.zeros(1, 2, columns, dtype=torch.float32, device=device)
    bonds = atoms.new_zeros(1, gaussians)
    bond_map = atoms.new_zeros(shape)
    weight = atoms.new_zeros(1)
    neighbor = order = torch.zeros(1, dtype=torch.long, device=device)
    starts = torch.arange(2, device=device)
    inputs = [atoms, bonds, bond_map, weight, neighbor, order, starts]
    summed = atoms.new_zeros(1, columns // 2)
    _launch(inputs, summed)
    if needs_gradients:
        _launch(inputs, summed, gradients=(torch.zeros_like(atoms), torch.zeros_like(bond_map)))


def _launch(
    inputs: list[Tensor], summed: Tensor, gradients: tuple[Tensor, Tensor] | None = None
) -> None:
    """Run the forward pass, or with `gradients` to write into, the backward pass."""
    nodes, width = summed.shape
    _, bonds, *_ = inputs
    gaussians = bonds.shape[1]
    is_backward = gradients is not None
    d_atoms, d_maps = gradients or (summed, summed)  # the forward pass does not touch them
    # Three products in TF32 make one that is as exact as float32.
    is_rounded = torch.backends.cuda.matmul.fp32_precision == "tf32"
    with torch.cuda.device_of(summed):
        _walk[triton.cdiv(nodes, _NODES), triton.cdiv(width, _COLUMNS)](
            *inputs,
            summed,
            d_atoms,
            d_maps,
            nodes,
            WIDTH=width,
            GAUSSIANS=gaussians,
            SPAN=max(triton.next_power_of_2(gaussians), 16),
            NODES=_NODES,
            COLUMNS=_COLUMNS,
            PRECISION="tf32" if is_rounded else "tf32x3",
            IS_BACKWARD=is_backward,
        )
