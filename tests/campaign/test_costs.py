import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, MatexploreError, Maximize, Target, backtest

COSTS = {"high": 1, "low": 0.05}


def truth_of(answers, kind):
    high = pd.Series(answers).rename_axis("id")
    rng = np.random.default_rng(0)
    near = high + 0.1 * rng.normal(size=len(high))
    low = {"same": near, "other units": 500 - 40 * near, "useless": rng.permutation(near)}[kind]
    return pd.DataFrame({"high": high, "low": low})


@pytest.mark.parametrize("kind", ["same", "other units"])
def test_a_cheap_measurement_finds_the_best_for_less(pool, answers, kind):
    truth = truth_of(answers, kind)
    table = backtest(
        pool,
        truth.reset_index(),
        Maximize(),
        property_name="high",
        costs=COSTS,
        known=5,
        trials=30,
        runs=2,
    )
    for _, run in table.groupby("run"):
        assert run[run["best"] >= truth["high"].nlargest(2).min()]["spent"].min() < 3
    assert (
        table["value"]
        == [truth.at[pick] for pick in zip(table["id"], table["property"], strict=True)]
    ).all()


def test_a_useless_one_is_given_up(pool, answers):
    truth = truth_of(answers, "useless").reset_index()
    table = backtest(
        pool, truth, Maximize(), property_name="high", costs=COSTS, known=6, trials=30, runs=3
    )
    assert (table["property"] == "low").mean() < 0.45  # which is 4% of what is spent


def test_a_campaign_begins_with_nothing_and_keeps_what_it_asked_for(pool, answers, tmp_path):
    truth = truth_of(answers, "same")
    Campaign(pool, Target(4), property_name="high", costs=COSTS, path=tmp_path / "c.db")
    campaign = Campaign.open(tmp_path / "c.db")
    made = campaign.run(lambda one: truth.at[one.id, one.property], trials=15, batch=2)
    assert made["value"].tolist() == [
        truth.at[p] for p in zip(made["id"], made["property"], strict=True)
    ]
    assert not made.duplicated(["id", "property"]).any()
    assert campaign.status()["spent"] == pytest.approx(made["property"].map(COSTS).sum())
    assert campaign.status()["best"]["value"] in made[made["property"] == "high"]["value"].tolist()

    picks = campaign.suggest(8)
    name = picks[picks["property"] == "low"]["id"].iloc[0]
    with pytest.raises(MatexploreError, match="its high or its low"):
        campaign.record({name: 1.0})
    campaign.record({name: {"low": 1.0}})
    assert campaign.status()["n_pending"] == 7


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"costs": {"low": 0}, "property_name": "high"}, "positive"),
        ({"costs": COSTS}, "name the goal's property"),
        ({"costs": COSTS, "property_name": "high", "method": "discrete-bo"}, "cannot weigh costs"),
    ],
)
def test_costs_that_cannot_serve_are_refused(pool, options, cause):
    with pytest.raises(MatexploreError, match=cause):
        Campaign(pool, Target(3), **options)


def test_a_cheap_label_joins_a_running_campaign(pool, answers, known, tmp_path):
    cheap = truth_of(answers, "same")["low"]
    early = Campaign(pool.with_cheap_label("dft", cheap), Maximize())
    late = Campaign(pool, Maximize(), path=tmp_path / "c.db")
    for campaign in (early, late):
        campaign.record(known)
    late.add_cheap_label("dft", cheap)
    pd.testing.assert_frame_equal(Campaign.open(late.path).predict(), early.predict())
