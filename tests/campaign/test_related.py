"""Learning from related campaigns and sheets."""

import itertools

import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Pool, Range, SearchSpace
from matexplore.cli.app import run
from matexplore.errors import InputError
from matexplore.report.campaign_page import campaign_page

GRID = pd.DataFrame(
    itertools.product(range(10), range(10), ["Ar", "N2"]), columns=["a", "b", "gas"]
)
SPACE = SearchSpace({"a": Range(0, 9), "b": Range(0, 9), "gas": ["Ar", "N2"]})


def height(s):
    return 10 - (s["a"] - 7) ** 2 / 4 - (s["b"] - 2) ** 2 / 4 + 2 * (s["gas"] == "N2")


@pytest.fixture
def earlier():
    """Off the grid, on another scale, under another name, and in one more gas."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 9, (40, 2)), columns=["a", "b"])
    table["gas"] = rng.choice(["Ar", "N2", "He"], 40)
    return table.assign(signal=1000 + 30 * height(table), substrate="glass", furnace=2)


@pytest.mark.parametrize("candidates", [Pool.from_table(GRID), SPACE], ids=["pool", "space"])
def test_it_steers_at_once_and_never_counts_as_the_best(candidates, earlier, tmp_path):
    Campaign(candidates, Maximize(), path=tmp_path / "c.db", property_name="y", related=[earlier])
    campaign = Campaign.open(tmp_path / "c.db")
    assert campaign.status()["best"] is None and campaign.status()["related"] == {"related 1": 40}
    first = campaign.run(lambda one: height(one.settings), trials=4, batch=4)
    assert first["value"].min() > 7  # the median is 3
    campaign.run(lambda one: height(one.settings), trials=8)
    assert 11.7 < campaign.status()["best"]["value"] <= 12
    assert "related 1 agrees with this one" in campaign_page(campaign)


@pytest.mark.parametrize("change", [np.negative, np.random.default_rng(1).permutation])
def test_a_misleading_one_is_overruled(earlier, change):
    misleading = earlier.assign(signal=change(earlier["signal"].to_numpy()))
    campaign = Campaign(Pool.from_table(GRID), Maximize(), related=misleading)
    assert campaign.run(lambda one: height(one.settings), trials=16)["value"].max() == 12
    assert "related 1 agrees" not in campaign_page(campaign)


def test_a_campaigns_file_serves_and_its_own_goal_says_which_end_is_good(
    earlier, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    losses = earlier.assign(loss=-earlier["signal"]).drop(columns="signal")
    old = Campaign(Pool.from_table(losses, measured="loss"), Minimize(), path="old.db")
    old.record(losses)
    GRID.to_csv("grid.csv", index=False)
    assert run(["init", "c.db", "--pool", "grid.csv", "--maximize", "--related", "old.db"]) == 0
    assert run(["add", "c.db", "--related", "old.db"]) == 0
    assert run(["add", "c.db", "--related", "c.db"]) == 1
    campaign = Campaign.open("c.db")
    assert campaign.status()["related"] == {"old.db": 40} and len(campaign.pool) == len(GRID)
    assert height(campaign.suggest(3)).min() > 7


def test_each_goal_has_its_own_column_and_a_setting_may_be_lacking(earlier, caplog):
    sheet = earlier[["a", "b"]].assign(y=earlier["a"], z=earlier["b"])
    campaign = Campaign(SPACE, {"y": Maximize(), "z": Minimize()}, related=[sheet])
    assert "lacks 'gas'" in caplog.text
    picks = campaign.suggest(3)
    assert (picks["a"] - picks["b"]).min() > 3


def test_formulas_molecules_and_crystals_need_not_be_in_the_pool(crystals):
    shares = np.linspace(0.05, 0.95, 10)
    formulas = pd.DataFrame({"formula": [f"In{x:.2f}Ga{1 - x:.2f}N" for x in shares]})
    chains = pd.DataFrame({"smiles": ["C" * n + "O" for n in range(1, 11)]})
    for table in (formulas, chains):
        sheet = table.assign(y=range(10))[[n % 3 != 0 for n in range(10)]]
        campaign = Campaign(Pool.from_table(table[::3]), Maximize(), related=[sheet])
        assert campaign.suggest().iloc[0].isin(table.iloc[9]).any()
    old = Campaign(Pool.from_structures(crystals), Maximize())
    old.record({"SrTiO3": 1, "NaCl": 9, "GaAs": 2, "Fe": 0, "skew": 3})
    copies = {f"new {name}": crystals[name] for name in ("Fe", "NaCl", "GaAs")}
    campaign = Campaign(Pool.from_structures(copies), Maximize(), related=[old])
    state, advisor = campaign.core.consult()
    (hint,) = advisor.problem(state).hints
    assert hint.values.argsort().tolist() == [0, 2, 1]


def test_a_sheet_of_ids_serves_as_far_as_the_pool_has_them(pool, answers, caplog):
    sheet = pd.DataFrame(
        {"id": [*list(answers)[:40], "other"], "old": [*list(answers.values())[:40], 9]}
    )
    campaign = Campaign(pool, Maximize(), related=[sheet])
    assert "passed over 1 results" in caplog.text
    assert answers[campaign.suggest()["id"][0]] > np.quantile(list(answers.values()), 0.9)
    with pytest.raises(InputError, match="cannot tell which"):
        campaign.add_related(sheet.assign(more=range(41)))
    with pytest.raises(InputError, match="gives 2 values"):
        campaign.add_related(sheet[:2])
