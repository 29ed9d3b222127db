import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Pool, Target, Window, backtest
from matexplore.cli.app import run
from matexplore.errors import InputError


def results(campaign):
    return campaign.observations()[["id", "value", "status"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "sheet",
    [
        "id,sigma\nc1,<1E-10\nc2,0.5\nc3,>250\n",
        "sample;sigma\nc1;< 1,0e-10\nc2;0,5\nc3;≥250\n",
        "Run 4\n\nsample\tsigma\tnote\nc1\t<=1e-10\t\nc2\t0.5\t\nc3\t> 250.0\t\n",
        "id,value,status\nc1,1e-10,Upper bound\nc2,0.5,measured\nc3,>250,lower bound\n",
    ],
)
def test_bounds_in_a_sheet_are_recorded_once(pool, tmp_path, sheet):
    campaign = Campaign(pool, Maximize())
    path = tmp_path / "sheet.csv"
    path.write_text(sheet, encoding="utf-8")
    assert (campaign.record_table(path), campaign.record_table(path)) == ((3, 0), (0, 3))
    expected = [["c1", 1e-10, "upper bound"], ["c2", 0.5, "measured"], ["c3", 250, "lower bound"]]
    assert results(campaign) == expected


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_bounds_survive_an_export(pool, tmp_path, suffix, capsys):
    first = Campaign(pool, Maximize(), path=tmp_path / "c.db")
    for name, value in {"c1": "<1e-10", "c2": "1.234", "c3": ">-2.5"}.items():
        assert run(["record", str(first.path), name, value]) == 0
    assert run(["export", str(first.path)]) == 0 and "c1,value,<1e-10" in capsys.readouterr().out
    table = tmp_path / f"t.{suffix}"
    assert run(["export", str(first.path), "-o", str(table)]) == 0
    from_file = Campaign(pool, Maximize())
    from_frame = Campaign(pool, Maximize())
    from_file.record_table(table)
    from_frame.record(first.observations())
    assert results(from_file) == results(from_frame) == results(first)


def test_a_bound_is_not_the_value_of_its_number(pool, tmp_path):
    campaign = Campaign(pool, Maximize())
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("id,gap\nc1,<5\n")
    campaign.record_table(sheet)
    sheet.write_text("id,gap\nc1,5\n")
    with pytest.raises(InputError, match="was <5 and is now 5;"):
        campaign.record_table(sheet)
    with pytest.raises(InputError, match="no such result"):
        campaign.retract("c1", 5)
    campaign.retract("c1", "<5")
    assert results(campaign) == []


@pytest.mark.parametrize("text", ["<", "<<1", "<>1", "<LOD", "1<", "<inf"])
def test_what_is_no_bound_is_refused(pool, text):
    with pytest.raises(InputError, match="finite number"):
        Campaign(pool, Maximize()).record({"c1": text})


@pytest.mark.parametrize(
    ("goal", "best"),
    [
        (Maximize(), {"id": "c2", "value": 7, "bound": ">"}),
        (Minimize(), {"id": "c0", "value": 2, "bound": "<"}),
        (Target(9), {"id": "c4", "value": 7}),
        (Window(1, 2.5), {"id": "c3", "value": 3}),
    ],
    ids=str,
)
def test_a_bound_is_the_best_only_by_what_it_proves(pool, goal, best):
    campaign = Campaign(pool, goal)
    campaign.record({"c4": 7, "c0": "<2", "c1": "<9", "c2": ">7", "c3": 3})
    assert campaign.status()["best"] == best and not campaign.status()["in_window"]
    assert {"c0", "c1", "c2"}.isdisjoint(campaign.suggest(200)["id"])


def test_a_bound_settles_a_limit_only_if_it_proves_it(pool):
    campaign = Campaign(pool, Maximize(), property_name="gap", limits="leak < 5")
    leaks = {"c0": "<5", "c1": "<9", "c2": ">5"}
    campaign.record({name: {"gap": int(name[1]), "leak": leak} for name, leak in leaks.items()})
    assert campaign.status()["best"]["id"] == "c0"
    assert campaign.predict()["chance"]["c2"] == 0


@pytest.mark.parametrize("count", [30, 80])
def test_the_model_sees_past_a_detection_limit(pool, answers, count):
    truth = pd.Series(answers)
    known = truth[:count]
    errors = []
    for floor in ("<2.7", 2.7):
        campaign = Campaign(pool, Target(3))
        campaign.record({name: floor if y < 2.7 else y for name, y in known.items()})
        errors.append((campaign.predict()["mean"] - truth)[truth < 2.7].abs().mean())
    assert errors[0] < 0.6 * errors[1]


def test_a_bound_that_says_nothing_changes_little(pool, answers):
    tables = []
    for more in ({}, {"c50": "<1000", "c51": ">-1000"}):
        campaign = Campaign(pool, Maximize())
        campaign.record(dict(list(answers.items())[:30]) | more)
        tables.append(campaign.predict())
    assert (tables[0]["mean"] - tables[1]["mean"]).abs().max() < 0.15
    assert tables[1]["bound"].dropna().to_dict() == {"c50": "<1000", "c51": ">-1000"}


@pytest.mark.parametrize("method", ["auto", "discrete-bo", "continuous-bo"])
@pytest.mark.parametrize("values", [["<1"], ["<1"] * 6, ["<1", ">2", "<3", ">0.1", "<1e-9"]])
def test_bounds_alone_still_give_suggestions(pool, method, values):
    campaign = Campaign(pool, Target(3), method)
    campaign.record(dict(zip(pool.ids, values, strict=False)))
    assert len(campaign.suggest(2)) == 2
    assert np.isfinite(campaign.predict()[["mean", "low", "high", "chance"]]).all(axis=None)


def test_more_than_zero_says_nothing_on_a_log_scale(pool):
    campaign = Campaign(pool, Minimize(), scale="log")
    campaign.record({"c0": ">0", "c1": 1e-3, "c2": 1e-6})
    assert np.isfinite(campaign.predict()[["mean", "low", "high", "chance"]]).all(axis=None)


def test_a_table_with_bounds_can_be_the_pool_and_the_answers(pool, answers, tmp_path):
    table = pool.to_frame().assign(gap=[f"{y}" if y > 2 else "<2" for y in answers.values()])
    table.to_csv(path := tmp_path / "all.csv")
    options = [
        "--pool",
        str(path),
        "--property",
        "gap",
        "--maximize",
        "--trials",
        "3",
        "--runs",
        "1",
    ]
    assert run(["backtest", *options]) == run(["backtest", *options, "--labels", str(path)]) == 0
    found = backtest(
        Pool.from_table(path, ignore="gap"), table["gap"], Maximize(), trials=3, runs=1
    )
    assert found["best"].iloc[-1] > np.quantile(list(answers.values()), 0.9)
