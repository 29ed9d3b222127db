"""A large job must not make the host wait for the GPU in each of its iterations."""

import sys
import warnings

import numpy as np
import pytest
import torch

from matexplore import Campaign, Pool, Target, devices
from matexplore.expansion import ClusterExpansion, ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.expansion.inversion import Genetics, invert, invert_replicates
from matexplore.features import Extractor, PackedGraphs, crystal_graph
from matexplore.features.training import LabelledGraphs, Schedule, train
from matexplore.optimize import by_autograd, minimize

pytestmark = pytest.mark.cuda


def syncs(job):
    """Counted by the simulated card's plugin if that is loaded, and else by torch."""
    if simulated := sys.modules.get("pretend_cuda"):
        before = simulated.counts["sync"], simulated.counts["launch"]
        job()
        assert simulated.counts["launch"] > before[1]
        return simulated.counts["sync"] - before[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            job()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(warning.message) for warning in caught)


@pytest.fixture
def as_if_large(monkeypatch):
    """The default device is the GPU, as it is for a large job."""
    monkeypatch.setattr(devices, "_START_SECONDS", -1)
    devices.resolve_device(None)


@pytest.fixture
def problem():
    X = np.random.default_rng(0).normal(size=(60, 25))
    return X, X[:, :4].sum(1) + 0.1 * np.sin(np.arange(60))


def test_the_optimiser_asks_a_bounded_number_of_times():
    x = torch.ones(2, 3, dtype=torch.float64, device="cuda")
    endless = by_autograd(lambda points: -points.abs().log1p().sum(1))
    assert syncs(lambda: minimize(endless, x, -x[0] * torch.inf, x[0] * torch.inf, 150, 0)) <= 12


@pytest.mark.parametrize(
    ("options", "measured", "count"),
    [
        ({}, 30, 20),
        ({}, 420, 2),
        ({"method": "continuous-bo"}, 30, 1),
        ({"method": "discrete-bo", "sampler": "ciq"}, 30, 2),
        ({"method": "discrete-bo", "sampler": "cholesky"}, 30, 2),
        ({"method": "discrete-bo", "sampler": "pathwise"}, 30, 20),
    ],
)
def test_a_suggestion(as_if_large, options, measured, count):
    x = np.random.default_rng(0).random((9000 if measured > 100 else 600, 4))
    campaign = Campaign(Pool(range(len(x)), x), Target(1), **options)
    campaign.record(dict(enumerate(np.sin(3 * x[:measured]).sum(1))))
    assert syncs(lambda: campaign.suggest(count)) <= 100


@pytest.mark.parametrize("method", ["bayes", "sparse"])
def test_a_fit_with_its_folds(as_if_large, method):
    lattice = ParentLattice.named("fcc", 4, ["Cu", "Ag", "Au"])
    orderings = list(enumerate_orderings(lattice, 3, device="cpu"))
    space = ClusterSpace.within(lattice, [3])
    X = space.correlations(orderings, device="cpu").numpy()
    y = X.sum(1) + 0.05 * np.sin(np.arange(len(X)))
    structures = {o.name(): o.to_structure() for o in orderings}
    labels = dict(zip(structures, y, strict=True))
    assert (
        syncs(lambda: ClusterExpansion.fit(structures, space, "e", labels=labels, method=method))
        <= 100
    )


def test_generations_and_replicates_cost_none(as_if_large, problem):
    X, y = problem
    few, many = (
        syncs(lambda n=n: invert(X, y, "ga", genetics=Genetics(generations=n))) for n in (5, 25)
    )
    assert few == many <= 30
    assert syncs(lambda: invert(X, y, "vcx")) <= 30
    ys = y + 0.1 * np.random.default_rng(1).normal(size=(40, 60))
    assert syncs(lambda: invert_replicates(X, ys)) <= 30


def test_training_steps_cost_none(as_if_large, crystals, generator):
    def epoch(steps):
        extractor = Extractor.load().bare()
        extractor.network.to("cuda")
        graphs = PackedGraphs.of([crystal_graph(crystals["skew"], extractor.network.graph)] * 12)
        examples = LabelledGraphs(graphs, torch.ones(len(graphs), len(extractor.labels)))
        schedule = Schedule(1, len(graphs) // steps)
        return syncs(lambda: train(extractor, examples, examples, schedule, generator))

    epoch(1)  # whatever happens only once
    assert epoch(2) == epoch(6)
