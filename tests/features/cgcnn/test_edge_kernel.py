"""The Triton kernel on a card, or without one under TRITON_INTERPRET=1."""

import os

import pytest
import torch

from matexplore.features.cgcnn.edge_sum import Wiring, gated_sum

pytest.importorskip("triton")
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
pytestmark = [pytest.mark.cuda] * (DEVICE == "cuda")


@pytest.mark.parametrize(
    ("nodes", "edges", "width", "gaussians", "scale"),
    [(1, 0, 3, 4, 1), (70, 500, 96, 41, 1), (33, 200, 40, 16, 100)],
)
def test_it_has_the_values_and_gradients_of_the_plain_sum(
    generator, nodes, edges, width, gaussians, scale
):
    from matexplore.features.cgcnn.edge_kernel import KernelSum

    neighbor, center = torch.randint(nodes, (2, edges), generator=generator)
    shapes = [(nodes, 2, 2 * width), (edges, gaussians), (2 * width, gaussians), (edges,)]
    exact = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    exact[0] *= scale
    upstream = torch.randn(nodes, width, generator=generator)
    single = [tensor.to(DEVICE, torch.float32) for tensor in exact]
    wiring = Wiring(neighbor.to(DEVICE), center.to(DEVICE), nodes)

    def results(inputs, function):
        learnt = inputs[0].requires_grad_(), inputs[2].requires_grad_()
        summed = function(*inputs)
        return summed, *torch.autograd.grad(summed, learnt, upstream.to(summed))

    expected = results(exact, lambda *t: gated_sum(*t, Wiring(neighbor, center, nodes)))
    found = results(single, lambda *t: KernelSum.apply(*t, wiring.neighbor, *wiring.by_center))
    for one, other in zip(found, expected, strict=True):
        assert (one.cpu() - other).norm() <= 1e-5 * other.norm()
