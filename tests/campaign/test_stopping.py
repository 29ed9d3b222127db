import numpy as np
import pandas as pd
import pytest
import torch

from matexplore import Campaign, Maximize, Minimize, Pool, Window, backtest
from matexplore.pool.spaces import grid


def test_the_chance_lies_between_the_likeliest_one_and_independence(pool, known, monkeypatch):
    monkeypatch.setattr("matexplore.search.stopping._SD_FACTORS", (1.0,))
    campaign = Campaign(pool, Maximize())
    campaign.record(known)
    margins = [0, 0.5, 1, 2, 50]
    chances = [campaign.chance_of_better(margin) for margin in margins]
    state, advisor = campaign.core.consult()
    for margin, chance in zip(margins, chances, strict=True):
        each = advisor.models(state).predict(torch.arange(12, 120), margin).chance
        assert float(each.max()) - 0.05 <= chance <= float(1 - (1 - each).prod()) + 0.05
    assert chances == sorted(chances, reverse=True)


def test_copies_of_a_candidate_are_hardly_more_chances():
    def chance(copies):
        x = np.r_[np.linspace(0, 1, 9), np.full(copies, 1.25)][:, None]
        campaign = Campaign(Pool(range(len(x)), x), Maximize())
        campaign.record({n: -((x[n, 0] - 0.95) ** 2) for n in range(9)})
        return campaign.chance_of_better()

    assert chance(40) < 1 - (1 - chance(1)) ** 10


def test_status_shows_it_only_while_it_is_current(pool, known):
    campaign = Campaign(pool, Window(3.9, 4))
    assert campaign.chance_of_better() is None
    campaign.record(known)
    assert campaign.chance_of_better() == campaign.status()["chance_of_better"] > 0.5
    campaign.record({"c50": 1.0})
    assert campaign.status()["chance_of_better"] is None


def test_a_loop_stops_once_the_best_is_sure(pool, answers, known):
    campaign = Campaign(pool, Maximize())
    campaign.record(known)
    assert len(campaign.run(lambda one: answers[one.id], trials=80, stop_at=0.1)) < 50
    assert campaign.status()["best"]["value"] == max(answers.values())


def test_a_batch_shares_the_setting_that_the_model_favours():
    table = grid({"T": "300:900:100", "x": "0:1:0.1"}).astype({"id": str}).set_index("id")
    yields = -(((table["T"] - 700) / 200) ** 2) - (table["x"] - 0.5) ** 2
    campaign = Campaign(Pool.from_table(table), Maximize())
    campaign.record(yields[::4])
    assert campaign.suggest(4, same="T")["T"].tolist() == [700] * 4


def test_backtests_keep_filters_and_limits(pool, answers):
    truth = pd.DataFrame({"id": pool.ids, "gap": answers.values(), "mass": pool.features[:, 0]})
    options = {"limits": "mass < 0.5", "where": "x2 + x3 < 0.5", "trials": 12, "runs": 1}
    table = backtest(pool, truth, Maximize(), property_name="gap", **options)
    passes = pd.Series(pool.features[:, 1:].sum(1) < 0.5, pool.ids)
    assert passes[table["id"]].all()
    assert table["best"].max() == pytest.approx(
        truth["gap"][passes.to_numpy() & (truth["mass"] < 0.5)].max(), abs=0.15
    )


def test_a_trend_toward_negative_values_does_not_stop_the_search_at_zero():
    campaign = Campaign(Pool(range(20), np.arange(20.0)[:, None]), Minimize())
    campaign.record({row: row - 11.9 for row in range(12, 20)})
    assert campaign.chance_of_better(margin=1) > 0.2
