"""Later sheets: filled in from our outputs, exported again by another tool, or mistyped."""

import itertools
import logging

import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Pool
from matexplore.cli.app import run
from matexplore.errors import InputError

GRID = pd.DataFrame(
    itertools.product(["A1", "A2", "A3"], ["water", "ethanol"], [30, 60]),
    columns=["amine", "solvent", "T"],
)
YIELDS = [12, 31, 8, 22, 45, 61, 17, 40, 5, 9, 3, 7]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scope(done, mark="PENDING", **columns):
    return GRID.assign(**columns, **{"yield": YIELDS[:done] + [mark] * (12 - done)})


def begun(table, **options):
    pool = Pool.from_table(table, measured="yield", **options)
    campaign = Campaign(pool, Maximize(), path="c.db")
    campaign.record_table(table)
    return campaign


def counts(campaign):
    return campaign.status()["n_candidates"], campaign.status()["n_observations"]


@pytest.mark.parametrize("mark", ["PENDING", "TBD", "t.b.d.", "not measured", "In progress", "?"])
@pytest.mark.parametrize("done", [0, 4])
def test_a_pending_cell_is_not_measured_yet(mark, done):
    scope(done, mark).to_csv("t.csv", index=False)
    assert (
        run(
            [
                "init",
                "c.db",
                "--pool",
                "t.csv",
                "--measured",
                "t.csv",
                "--maximize",
                "--property",
                "yield",
            ]
        )
        == 0
    )
    assert counts(Campaign.open("c.db")) == (12, done)


@pytest.mark.parametrize(
    "row", ["str,str,int64,float64", "categorical,categorical,°C,%", "<chr>,<chr>,<dbl>,<dbl>"]
)
def test_a_row_of_types_is_passed_over(tmp_path, row):
    header, *lines = scope(4).to_csv(index=False).splitlines()
    (tmp_path / "t.csv").write_text("\n".join([header, row, *lines]))
    campaign = begun("t.csv")
    assert counts(campaign) == (12, 4)
    assert campaign.pool.to_frame().equals(Pool.from_table(scope(4), measured="yield").to_frame())


def ranks(done, seed):
    return [-1] * done + np.random.default_rng(seed).permutation(12 - done).tolist()


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        lambda done: {"priority": ranks(done, done)},
        lambda done: {"rank": ranks(done, done)},
        lambda done: {"is_done": [1] * done + [0] * (12 - done)},
        lambda done: {"EI": np.random.default_rng(done).random(12), "turn": ranks(done, done)},
    ],
)
def test_a_column_that_changes_between_exports_makes_no_new_recipes(columns, has_ids):
    def export(done):
        table = scope(done, **columns(done))
        table = table.assign(id=list("abcdefghijkl")) if has_ids else table
        return table.sample(frac=1, random_state=done)

    campaign = begun(export(4))
    for done in (6, 9):
        campaign.record_table(export(done))
        assert counts(campaign) == (12, done)
    found = campaign.observations().merge(scope(12), on=list(GRID))
    assert list(found["value"]) == list(found["yield"])


def test_what_was_really_made_still_joins_from_a_sheet_of_the_whole_pool():
    planned = np.linspace(1, 2, 12).round(2)
    campaign = begun(scope(4, hours=planned))
    made = np.where(np.isin(np.arange(12), [4, 5]), planned + 0.25, planned)
    campaign.record_table(scope(6, hours=made))
    assert counts(campaign) == (14, 6)


def test_the_same_recipes_at_a_new_value_of_a_setting_are_new():
    campaign = begun(scope(12, bar=1))
    campaign.record(scope(2, bar=5))
    assert counts(campaign) == (14, 14)


@pytest.mark.parametrize(("word", "cause"), [("Watre", "has 'water', not 'Watre'"), ("", "empty")])
@pytest.mark.parametrize("label", [{}, {"id": "1"}])
def test_a_misspelt_category_is_refused(word, cause, label):
    campaign = begun(scope(4))
    row = pd.DataFrame([{"amine": "A1", "solvent": word, "T": 35, "yield": 3, **label}])
    with pytest.raises(InputError, match=cause):
        campaign.record(row)
    assert counts(campaign) == (12, 4)
    assert campaign.add(row[list(GRID)].assign(solvent="waters")) == (1, 0)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("done", [0, 6])
@pytest.mark.parametrize("command", ["suggest c.db -n 2", "export c.db --predictions"])
def test_our_own_sheet_comes_back_filled_in_without_a_warning(caplog, suffix, done, command):
    campaign = begun(scope(max(done, 5 * ("export" in command)), cost=1.0), ignore="cost")
    campaign.set_goal(limits=["purity > 90"])
    campaign.record({"1": {"purity": 95}, "2": {"purity": 80}, "12": "failed"})
    before = counts(campaign)[1]
    assert run([*command.split(), "-o", f"s.{suffix}"]) == 0
    sheet = pd.read_csv("s.csv") if suffix == "csv" else pd.read_excel("s.xlsx")
    filled = sheet[-2:].assign(**{"yield": [50, 60], "purity": 93})
    filled.to_csv("back.csv", index=False)
    caplog.clear()
    assert campaign.record_table("back.csv") == (4, 0)
    assert [entry.message for entry in caplog.records if entry.levelno > logging.INFO] == []
    assert counts(campaign) == (12, before + 4) and campaign.observations()["sd"].isna().all()


def test_an_error_bar_typed_over_the_predicted_one_is_kept():
    campaign = begun(scope(6))
    sheet = campaign.suggest(2).round(2).assign(**{"yield": [50, 60]})
    sheet.loc[1, "sd"] = 0.25
    campaign.record(sheet)
    assert campaign.observations()["sd"].fillna(0).tolist()[-2:] == [0, 0.25]


def test_predictions_are_no_results_of_a_property_that_shares_their_name():
    costs = {"high": 1, "low": 0.1}
    campaign = Campaign(Pool.from_table(GRID), Maximize(), property_name="high", costs=costs)
    campaign.record({n + 1: {"high": y, "low": y + n} for n, y in enumerate(YIELDS[:6])})
    sheet = campaign.suggest(2)
    with pytest.raises(InputError, match="has no column 'high'"):
        campaign.record_table(sheet)
    assert campaign.record_table(sheet.assign(value=[7, 9])) == (2, 0)
    assert list(campaign.observations()["property"][-2:]) == list(sheet["property"])


def test_a_second_failure_is_recorded_and_a_repeated_import_is_not(tmp_path):
    campaign = begun(scope(4))

    def week(name, rows):
        campaign.reserve("9")
        (tmp_path / name).write_text("id,yield\n" + rows)
        campaign.record_table(name)
        failures = (campaign.observations()["status"] == "failed").sum()
        return failures, campaign.status()["n_pending"]

    assert week("1.csv", "9,failed") == (1, 0)
    assert week("2.csv", "9,failed") == (2, 0)
    assert week("1.csv", "9,failed") == (2, 1)
    assert week("1.csv", "9,failed\n7,17") == (2, 1)
    assert week("copy.csv", "9,failed\n7,17") == (2, 1)
    assert week("1.csv", "8,40\n9,failed") == (3, 0)


@pytest.mark.parametrize("done", [0, 4])
def test_a_revised_plan_is_not_taken_for_a_changing_column(done):
    planned = np.linspace(1, 2, 12).round(2)
    campaign = begun(scope(done, hours=planned))
    revised = scope(done + 2, hours=planned + 5 * (np.arange(12) >= done))
    with pytest.raises(InputError, match="other values of 'hours'"):
        campaign.record_table(revised)
    campaign.set_roles({"hours": "number"})
    campaign.record_table(revised)
    assert counts(campaign) == (14, done + 2)
