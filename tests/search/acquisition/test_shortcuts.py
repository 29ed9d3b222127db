"""Each shortcut for a large job gives what the plain computation gives."""

from dataclasses import replace

import pytest
import torch

from matexplore import BayesOpt, Maximize, Target
from matexplore.search import Outcome, Problem, Readings, Space, ciq_root_matmul, sample_pathwise
from matexplore.search.acquisition import ciq, improvement
from matexplore.search.acquisition.pathwise import sample_pathwise_peak
from matexplore.search.models.posterior import RBFPosterior


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def posterior(count, features, spread, device="cpu"):
    x = (spread * torch.randn(count + 60, features, generator=seeded(0), dtype=torch.float64)).to(
        device
    )
    return RBFPosterior(x[60:], x[:60], x[:60, 0].sin(), torch.full_like(x[:60, 0], 0.2), 1.5, 0.1)


@pytest.mark.parametrize(("features", "spread"), [(2, 0.5), (6, 0.4), (12, 1.0)])
def test_the_staged_draw_peaks_where_the_whole_one_does(features, spread):
    gp = posterior(33_000, features, spread)
    for seed in range(3):
        whole, staged = (f(gp, 1, seeded(seed))[0] for f in (sample_pathwise, sample_pathwise_peak))
        assert float(whole[staged.argmax()]) == pytest.approx(float(whole.max()), abs=1e-4)
        assert float(staged.max()) == pytest.approx(float(whole.max()), abs=1e-4)


@pytest.mark.parametrize("features", [2, 8])
def test_tiles_in_float32_keep_the_tolerance(monkeypatch, features):
    gp = posterior(1500, features, 0.5)
    noise = torch.randn(1, 1500, generator=seeded(1)).double()
    exact = ciq_root_matmul(gp, noise, tolerance=1e-7)
    heads = []
    tiled = ciq.TiledKernel
    monkeypatch.setattr(ciq, "TiledKernel", lambda *parts: heads.append(parts[2]) or tiled(*parts))
    assert (ciq_root_matmul(gp, noise) - exact).norm() < 1e-2 * exact.norm()
    assert heads[0] is not None


@pytest.mark.parametrize("goal", [Target(1.5), Maximize()])
def test_the_shortlist_from_a_sketch_holds_the_best_picks(monkeypatch, goal):
    x = torch.randn(6000, 5, generator=seeded(2), dtype=torch.float64)
    y = x[:, 0] + (2 * x[:, 1]).sin() * x[:, 2]
    rows = torch.arange(420)
    readings = replace(Readings.plain(rows, y[rows]), focus=goal.named_values)
    problem = Problem(
        space=Space.of(x),
        outcomes=(Outcome("y", readings, goal),),
        available=torch.arange(6000) >= 420,
        pending=rows[:0],
        contenders=rows,
        confirmed=rows,
    )
    monkeypatch.setattr(improvement, "_SHORTLIST", 6000)
    exact = BayesOpt()(problem, 3, seeded(0)).rows
    monkeypatch.setattr(improvement, "_SHORTLIST", 1000)
    assert BayesOpt()(problem, 3, seeded(0)).rows == exact
