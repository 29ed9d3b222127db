import pytest
import torch
from torch.nn.functional import layer_norm, softplus

from matexplore.errors import InputError
from matexplore.features import Extractor, crystal_graph, tensorfile
from matexplore.features.elements import element_table


def test_the_network_is_the_published_layer_written_out_atom_by_atom(crystals):
    extractor = Extractor.load()
    network = extractor.network.requires_grad_(False)
    graph = crystal_graph(crystals["SrTiO3"], network.graph)
    x = network.embedding(network.element_table[graph.atomic_number])
    edges = list(zip(*graph.edge_index, graph.distance, graph.edge_weight, strict=True))
    for layer in network.convolutions:
        matrix = torch.cat([layer.center.weight, layer.neighbor.weight, layer.bond.weight], dim=1)
        summed = torch.zeros_like(x)
        for j, i, distance, weight in edges:
            bond = torch.exp(-((distance - 0.2 * torch.arange(41)) ** 2) / 0.2**2)
            gate, core = (matrix @ torch.cat([x[i], x[j], bond]) + layer.center.bias).chunk(2)
            summed[i] += weight * torch.sigmoid(gate) * softplus(core)
        x = softplus(x + layer_norm(summed, (64,), layer.norm.weight, layer.norm.bias))
    features = extractor.run([graph])[0][0]
    assert features.shape == (128,)
    expected = softplus(network.hidden(softplus(x.mean(0))))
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
    assert (copy.label, copy.network.graph) == (original.label, original.network.graph)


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
