from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Minimize, Pool, Target, Window, backtest
from matexplore.cli.app import run
from matexplore.demo.textbook import textbook_crystals
from matexplore.errors import InputError
from matexplore.search.models.outliers import far_out
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import choose_scale
from matexplore.search.models.warps import candidate_warps


@pytest.fixture
def decades(answers):
    return 10 ** (2 * pd.Series(answers) - 11)


@given(st.integers(0, 999), st.integers(20, 200), st.sampled_from([1e-9, 1, 1e9]))
def test_the_scale_follows_the_values_in_any_unit_and_no_single_slip(seed, count, unit):
    rng = np.random.default_rng(seed)
    wide = unit * 10 ** rng.uniform(0, 6, count)
    even = unit * rng.uniform(0, 1, count)
    assert choose_scale(wide) == choose_scale([*wide, 0, 0]) == "log"
    assert choose_scale([*wide, -unit]) == choose_scale(wide, [-unit]) == "linear"
    assert choose_scale(even) == choose_scale([*even, 1e4 * unit]) == "linear"


@given(st.integers(0, 999), st.integers(12, 200), st.sampled_from([1e-9, 1, -1e9]))
def test_only_slips_are_far_out_in_any_unit(seed, count, unit):
    values = np.random.default_rng(seed).normal(5, 1, count)
    assert far_out(unit * values, range(count)) == []
    values[3] *= 100
    assert far_out(unit * values, range(count)) == [3]
    assert far_out(unit * values, range(count), expected=[unit * values[3]]) == []


def test_true_gaps_of_salts_are_not_far_out_among_semiconductors():
    gaps = textbook_crystals()[1]
    values = [gap for gap in gaps.values() if gap < 3.5][:19]
    assert far_out([*values, gaps["LiBr"]], range(20)) == []


def readings_of(values, scale):
    return replace(Readings.plain(torch.arange(len(values)), values), scale=scale)


@given(st.integers(0, 999), st.sampled_from(["linear", "log"]), st.integers(0, 3))
def test_every_warp_rises_and_has_its_inverse(seed, scale, zeros):
    values = torch.from_numpy(np.random.default_rng(seed).lognormal(0, 3, 15))
    values[:zeros] = 0
    grid = torch.logspace(-6, 6, 200, dtype=torch.float64)
    for warp in candidate_warps(values, readings_of(values, scale))[0]:
        assert (warp(grid).diff() > 0).all()
        torch.testing.assert_close(warp.inverse(warp(grid)), grid, rtol=1e-5, atol=1e-9)
        assert (float(warp(values).mean()), float(warp(values).std(correction=0))) == pytest.approx(
            (0, 1)
        )


def test_the_weight_of_a_warp_is_its_jacobian():
    plain = torch.tensor([0.01, 0.3, 2.0, 3.0, 7.0, 50.0], dtype=torch.float64)
    for warp, weight in zip(*candidate_warps(plain, readings_of(plain, "log")), strict=True):
        inner = plain.clamp(plain[0] + 1e-9, plain[-1] - 1e-9).requires_grad_()  # off the kinks
        (slopes,) = torch.autograd.grad(warp(inner).sum(), inner)
        assert float(slopes.log().sum()) == pytest.approx(float(weight))


@pytest.mark.parametrize("zeros", [0, 4])
def test_decades_are_predicted_within_a_factor_and_never_below_zero(pool, decades, zeros):
    campaign = Campaign(pool, Maximize())
    known = decades[:30].sort_values()
    campaign.record(known * (np.arange(30) >= zeros))
    table = campaign.predict()[30:]
    assert campaign.status()["scale"] == "log" and (table["low"] >= 0).all()
    assert (table["high"] - table["mean"] > table["mean"] - table["low"]).mean() > 0.9
    assert np.log10(table["mean"] / decades[30:]).abs().median() < 0.5


@pytest.mark.parametrize(
    ("goal", "in_logs"),
    [
        (Target(1e-7), Target(-7)),
        (Window(5e-8, 5e-7), Window(-7.3, -6.3)),
        (Maximize(), Maximize()),
        (Minimize(), Minimize()),
    ],
    ids=str,
)
def test_decades_are_searched_about_as_well_as_their_logarithms(pool, decades, goal, in_logs):
    logs = np.log10(decades)
    good = in_logs.loss(logs.to_numpy()) <= np.quantile(in_logs.loss(logs.to_numpy()), 0.1)
    raw, by_hand = (
        backtest(pool, values, aim, trials=8, runs=6)["id"].isin(logs.index[good]).mean()
        for values, aim in [(decades, goal), (logs, in_logs)]
    )
    assert raw > max(0.8 * by_hand, 0.3)  # chance gives 0.1


def test_a_peak_seven_decades_up_is_approached():
    x = np.linspace(0, 1, 41)
    campaign = Campaign(Pool(range(41), x[:, None]), Maximize())
    rows = [*range(0, 22, 3), 27, 35, 38, 40]
    campaign.record({row: 10 ** (-2 - 10 * abs(x[row] - 0.7)) for row in rows})
    assert campaign.status()["far_out"] == []
    assert abs(x[campaign.suggest(3)["id"].astype(int)] - 0.7).max() < 0.11


@pytest.mark.parametrize("goal", [Target(0), Window(0, 1e-8), Minimize()], ids=str)
@pytest.mark.parametrize("values", [[0], [0] * 5, [1e-3], [0, 0, 1e-9, 1e-3, 1e90]], ids=str)
def test_a_log_scale_takes_zeros_in_values_and_goals(pool, goal, values):
    campaign = Campaign(pool, goal, scale="log")
    campaign.record(dict(zip(pool.ids, values, strict=False)))
    made = campaign.suggest(2).drop(columns="id")
    assert np.isfinite(made).all(axis=None) and (made >= 0).all(axis=None)


def test_the_scale_can_be_fixed_shown_and_freed(pool, decades, tmp_path, capsys):
    path = str(tmp_path / "c.db")
    pool.to_frame().to_csv(tmp_path / "pool.csv")
    start = ["init", path, "--pool", str(tmp_path / "pool.csv"), "--maximize", "--scale"]
    assert run([*start, "ln"]) == 1 and "auto, linear, log" in capsys.readouterr().err
    assert run([*start, "linear"]) == 0
    Campaign.open(path).record(decades[:20])
    assert Campaign.open(path).status()["scale"] == "linear"
    assert run(["goal", path, "--scale", "auto"]) == 0
    assert "log (chosen from the values)" in capsys.readouterr().out


def test_nothing_negative_gets_onto_a_fixed_log_scale(pool):
    fixed = Campaign(pool, Maximize(), scale="log")
    free = Campaign(pool, Maximize())
    free.record({"c1": -1})
    for refused in (
        lambda: fixed.record({"c0": 1, "c1": -1}),
        lambda: fixed.set_goal(Target(-1)),
        lambda: free.set_goal(scale="log"),
        lambda: Campaign(pool, Window(-2, 1), scale="log"),
    ):
        with pytest.raises(InputError, match="on a log scale"):
            refused()
    assert fixed.observations().empty and fixed.goal == Maximize()
    assert not free.status()["scale_is_fixed"]
