import pytest
import torch

from matexplore.features import Extractor, PackedGraphs, crystal_graph
from matexplore.features.training import LabelledGraphs, Schedule, loop, train
from matexplore.features.training.step import Padded, Step


@pytest.fixture
def examples(crystals, generator):
    extractor = Extractor.load()
    graphs = PackedGraphs.of(crystal_graph(s, extractor.network.graph) for s in crystals.values())
    labels = 1 + torch.rand(len(graphs), len(extractor.labels), generator=generator)
    return LabelledGraphs(graphs, labels).take(torch.arange(23) % len(graphs))


def test_padding_changes_no_loss_and_no_gradient(examples):
    learner = loop.Learner(Extractor.load(), torch.ones(12))

    def gradient(batch, targets):
        edges = batch.edge_index[1] < len(batch.batch)  # the kernel leaves out the others
        kept = {k: getattr(batch, k)[..., edges] for k in ("edge_index", "distance", "edge_weight")}
        loss = learner(batch._replace(**kept), targets).sum()
        return loss, torch.autograd.grad(loss, list(learner.parameters()))

    padded, made = None, 0
    for rows in map(torch.tensor, [[1, 2], [3, 1], [3], [4, 0, 4], [0, 1], [3] * 4, [4, 0, 4]]):
        given = examples.graphs.cut(rows), examples.labels[rows]
        if not (padded and padded.load_if_fits(*given)):
            padded = Padded(*given, padded)
            made = made + 1
        found = gradient(padded.batch, padded.targets)
        torch.testing.assert_close(found, gradient(*given), atol=1e-4, rtol=1e-3)
    assert 1 < made < 5


def test_a_network_of_many_labels_learns_from_its_first_alone(examples, generator):
    extractor = Extractor.load()
    gaps = LabelledGraphs(examples.graphs, examples.labels[:, 0])
    before = loop.mean_absolute_error(extractor, gaps)
    assert min(train(extractor, gaps, gaps, Schedule(4, 8, 1e-3), generator)) < before / 2


@pytest.mark.cuda
def test_replayed_steps_train_as_plain_ones_do(examples, monkeypatch):
    def moved():
        network = (extractor := Extractor.load().bare()).network.to("cuda")
        if not network.has_kernel:
            pytest.skip("no Triton")
        before = torch.nn.utils.parameters_to_vector(network.parameters())
        train(extractor, examples, examples, Schedule(1, 2, 1e-4), torch.Generator().manual_seed(0))
        return torch.nn.utils.parameters_to_vector(network.parameters()) - before

    monkeypatch.setattr(loop, "_has_bfloat16", lambda device: False)
    replayed = moved()
    monkeypatch.setattr(loop, "Step", lambda *parts, is_replayed: Step(*parts, is_replayed=False))
    assert 0 < (plain := moved()).norm() > 10 * (replayed - plain).norm()
