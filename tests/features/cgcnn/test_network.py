import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm, silu, softplus
from torch_geometric.data import Batch

from matexplore.errors import InputError
from matexplore.features import Extractor, crystal_graph, tensorfile
from matexplore.features.cgcnn.edge_sum import Wiring, gated_sum
from matexplore.features.cgcnn.element_table import element_table


def test_the_network_is_its_equations_written_out_atom_by_atom(crystals):
    extractor = Extractor.load()
    network = extractor.network.requires_grad_(False)
    graph = crystal_graph(crystals["SrTiO3"], network.graph)
    x = network.embedding(network.element_table[graph.atomic_number])
    edges = list(zip(*graph.edge_index, graph.distance, graph.edge_weight, strict=True))

    def feed_forward(block, x):
        return x + block.late(silu(block.widen(block.norm(x))))

    for layer, block in zip(network.convolutions, network.blocks, strict=False):
        matrix = torch.cat([layer.center.weight, layer.neighbor.weight, layer.bond.weight], dim=1)
        summed = torch.zeros_like(x)
        for j, i, distance, weight in edges:
            bond = torch.exp(-((distance - 0.2 * torch.arange(41)) ** 2) / 0.2**2)
            gate, core = (matrix @ torch.cat([x[i], x[j], bond]) + layer.center.bias).chunk(2)
            summed[i] += weight * torch.sigmoid(gate) * softplus(core)
        x = softplus(x + layer_norm(summed, x.shape[1:], layer.norm.weight, layer.norm.bias))
        x = feed_forward(block, x)
    features = extractor.run([graph])[0][0]
    assert features.shape == (128,)
    extremes = network.extremes.late((3 * network.extremes.probe(x)).exp().mean(0).log() / 3)
    hidden = softplus(network.hidden(softplus(x.mean(0))) + extremes)
    expected = feed_forward(network.blocks[-1], hidden)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)


def test_the_element_table_tells_all_elements_apart():
    table = element_table()
    assert table.isfinite().all()
    assert len(table.unique(dim=0)) == 119


def test_a_model_file_holds_the_whole_extractor(tmp_path):
    original = Extractor.load()
    original.save(tmp_path / "copy.safetensors")
    copy = Extractor.load(tmp_path / "copy.safetensors")
    assert copy.fingerprint() == original.fingerprint()
    assert (copy.labels, copy.network.graph) == (original.labels, original.network.graph)


def test_other_files_are_refused(tmp_path):
    torch.save({"a": 1}, tmp_path / "pickled.pt")
    (tmp_path / "cut").write_bytes(Extractor.load().to_bytes()[:-9])
    (tmp_path / "newer").write_bytes(
        tensorfile.pack("model", {"a": torch.ones(1)}, {"format_version": 99})
    )
    for name, cause in [
        ("pickled.pt", "not a matexplore"),
        ("cut", "damaged"),
        ("newer", "upgrade"),
    ]:
        with pytest.raises(InputError, match=cause):
            Extractor.load(tmp_path / name)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(0, 20), st.sampled_from([1, 100]))
def test_the_edge_sum_and_its_gradients_are_those_of_autograd(seed, nodes, edges, scale):
    generator = torch.Generator().manual_seed(seed)
    neighbor, center = torch.randint(nodes, (2, edges), generator=generator)
    inputs = atoms, bonds, bond_map, weight = [
        torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()
        for shape in [(nodes, 2, 6), (edges, 4), (6, 4), (edges,)]
    ]
    z = scale * (atoms[center, 0] + atoms[neighbor, 1]) + bonds @ bond_map.T
    messages = weight[:, None] * z[:, :3].sigmoid() * softplus(z[:, 3:], threshold=700)
    plain = messages.new_zeros(nodes, 3).index_add(0, center, messages)
    fused = gated_sum(scale * atoms, bonds, bond_map, weight, Wiring(neighbor, center, nodes))
    torch.testing.assert_close(fused, plain)
    gradients = (torch.autograd.grad(result.sin().sum(), inputs) for result in (fused, plain))
    torch.testing.assert_close(*gradients)


def test_mixed_precision_stays_near_float32_and_has_gradients(crystals):
    network = Extractor.load().network
    batch = Batch.from_data_list([crystal_graph(s, network.graph) for s in crystals.values()])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = network(batch).float()
    torch.testing.assert_close(mixed, network(batch), atol=0.1, rtol=0.02)
    mixed.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def gradient_of(network, batch):
    network.zero_grad()
    network(batch).square().sum().backward()
    return torch.cat([p.grad.flatten() for p in network.convolutions.parameters()])


def test_the_gradient_survives_the_rounding_of_tensor_float_32(crystals):
    network = Extractor.load().network
    batch = Batch.from_data_list([crystal_graph(s, network.graph) for s in crystals.values()])
    exact = gradient_of(network, batch)
    expand = network._gaussian_basis

    def rounded(tensor):  # to the 10 bits of mantissa that a card reads
        return (tensor.view(torch.int32) & ~0x1FFF).view(torch.float32)

    network._gaussian_basis = lambda distance: rounded(expand(distance))
    for layer in network.convolutions:
        layer.bond.weight.data = rounded(layer.bond.weight.data)
    assert 0 < (gradient_of(network, batch) - exact).norm() < 0.02 * exact.norm()
