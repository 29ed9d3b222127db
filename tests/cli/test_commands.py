import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from matexplore import Campaign, Window, read_structures


def test_a_campaign_from_start_to_export(cli, known):
    cli("init c.db --pool pool.csv --window -1 2 --measured known.csv")
    assert Campaign.open("c.db").goal == Window(-1, 2)
    first, second = json.loads(cli("suggest c.db -n 2 --json"))
    assert set(first) == {"id", "mean", "sd", "low", "high", "chance", "settings"}
    cli(f"record c.db {first['id']} -1e-3 --note '=A1 [b]' --sd 0.1")
    status = json.loads(cli("status c.db --json"))
    assert (status["n_measured"], status["n_pending"]) == (13, 1)
    assert second["id"] in cli("status c.db")
    cli("export c.db -o out.csv")
    table = pd.read_csv("out.csv")
    assert list(table.columns[:3]) == ["id", "property", "value"]
    assert list(table["id"]) == [*known, first["id"]]
    assert list(table.iloc[-1, 1:6]) == ["gap", -0.001, 0.1, "measured", "'=A1 [b]"]
    assert cli("record c.db --from out.csv") == "recorded 0 rows; skipped 13 already recorded\n"


def test_a_value_changed_in_the_sheet_is_not_taken_for_a_replicate(cli, known):
    cli("init c.db --pool pool.csv --maximize --measured known.csv")
    pd.Series(known | {"c0": 99.0}, name="gap").rename_axis("id").to_csv("known.csv")
    assert "--as corrections" in cli("record c.db --from known.csv", fails=True)
    cli("record c.db c0 99 --correct")
    assert cli("record c.db --from known.csv").startswith("recorded 0")
    cli("export c.db --history -o history.csv")
    assert "c0 = 99" in cli("init new.db --pool pool.csv --maximize --measured history.csv")


def test_a_method_without_predictions_gives_null(cli):
    cli("init c.db --pool pool.csv --maximize --method random")
    assert json.loads(cli("suggest c.db --json"))[0]["mean"] is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("init c.db --pool pool.csv --target 1", "c.db: already exists"),
        ("init new.db --pool pool.csv", "give one goal"),
        ("init new.db --pool pool.csv --target 1 --maximize", "give one goal"),
        ("init new.db --pool pool.csv --target nan", "finite"),
        ("init new.db --pool pool.csv --target one", "--target"),
        ("init new.db --pool pool.csv --window 2 1", "lower end first"),
        ("init new.db --pool pool.csv --maximize --method discrete-bo", "positive target"),
        ("init new.db --pool pool.csv --target 1 --method best", "no method 'best'"),
        ("init new.db --pool nowhere --target 1", "nowhere: no such file"),
        ("init new.db --pool pool.csv --target 1 --measured stray.csv", "stray.csv, row 2"),
        ("init no/new.db --pool pool.csv --target 1", "does not exist"),
        ("record c.db c1000 1", "nearest ids are 'c100'"),
        ("record c.db c1 inf", "finite"),
        ("record c.db c1 -inf", "finite"),
        ("record c.db c1", "ID VALUE"),
        ("record pool.csv c1 1", "not a matexplore campaign"),
        ("suggest c.db --device tpu", "not available"),
        ("suggest c.db -n -1", "ask for 1"),
        ("status missing.db", "no such file"),
        ("export c.db -o c.db", "is also an input"),
        ("backtest --pool pool.csv --target 1", "--labels"),
        ("backtest --pool pool.csv --labels known.csv --target 1 -o known.csv", "also an input"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, line, cause):
    cli("init c.db --pool pool.csv --target 3")
    Path("stray.csv").write_text("id,gap\nnobody,1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (message,) = cli(line, fails=True).splitlines()
    assert cause in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_backtest_keeps_the_answers_out_of_the_features(cli, pool, answers):
    pool.to_frame().assign(gap=answers).to_csv("both.csv")
    common = "backtest --target 4 --trials 2 --runs 2"
    apart = cli(f"{common} --pool pool.csv --labels answers.csv -o trials.csv --plot curves.png")
    assert cli(f"{common} --pool both.csv --property gap") == apart
    assert len(pd.read_csv("trials.csv")) == 4
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_featurize_predict_and_pretrain(cli, cifs):
    cli("featurize cifs -o all.csv --dim 3")
    cli("featurize cifs/NaCl.cif -o one.csv --projection all.projection.safetensors")
    everything, one = (pd.read_csv(name, index_col="id") for name in ("all.csv", "one.csv"))
    assert everything.shape == (5, 3)
    assert list(one.loc["NaCl"]) == pytest.approx(list(everything.loc["NaCl"]), abs=1e-4)
    cli("predict cifs -o gaps.csv")
    report = cli("pretrain cifs --labels gaps.csv --label prediction --epochs 1 -o m.safetensors")
    assert "3 training, 1 validation, 1 test" in report
    assert cli("predict cifs/Fe.cif --model m.safetensors").startswith("id,prediction\nFe,")


def test_both_methods_on_real_crystals(cli, data):
    source = data / "measured_gap/experiment.extxyz.xz"
    gaps = {name: s.properties["band_gap"] for name, s in read_structures(source).items()}
    pd.Series(gaps, name="band_gap").rename_axis("id")[::20].to_csv("start.csv")
    for method in ("auto", "discrete-bo"):
        options = f"--target 2.534 --measured start.csv --method {method}"
        cli(f"init {method}.db --pool {shlex.quote(str(source))} {options}")
        for row in json.loads(cli(f"suggest {method}.db -n 3 --json")):
            cli(f"record {method}.db {row['id']} {gaps[row['id']]}")
        status = json.loads(cli(f"status {method}.db --json"))
        assert [status[f"n_{k}"] for k in ("candidates", "measured", "pending")] == [2062, 107, 0]
        assert set(Campaign.open(f"{method}.db").suggestions()["method"]) == {method}


@pytest.mark.parametrize("options", ["--cheap-label DFT", "--cheap-table dft.csv"])
def test_a_cheap_label_comes_from_the_pool_or_from_a_table(cli, answers, options):
    dft = pd.Series(answers, name="dft").rename_axis("id").iloc[:-3] / 2
    dft.to_csv("dft.csv")
    if "label" in options:
        pd.read_csv("pool.csv", index_col=0).join(dft).to_csv("pool.csv")
    cli(f"init c.db --pool pool.csv --maximize --measured known.csv {options}")
    campaign = Campaign.open("c.db")
    assert campaign.pool.feature_names == ["x1", "x2", "x3"]
    assert (campaign.predict()["mean"] - 2 * dft).abs().mean() < 0.05


def test_a_backtest_refuses_its_answers_as_a_cheap_label(cli):
    line = "backtest --pool pool.csv --maximize --labels answers.csv --cheap-table answers.csv"
    assert "cannot be the cheap label" in cli(line, fails=True)


def test_corrections_and_retractions_say_what_they_took_away(cli):
    cli("init c.db --pool pool.csv --target 3 --measured known.csv")
    assert "is also an input" in cli("export c.db -o known.csv", fails=True)
    Path("t.csv").write_text("id,gap\nc20,-2.62\nc20,2.25\n")
    cli("record c.db --from t.csv")
    Path("t.csv").write_text("id,gap\nc20,-2.26\nc20,2.25\n")
    assert "superseded c20 = -2.62" in cli("record c.db --from t.csv --as corrections")
    assert cli("retract c.db c20 -2.26") == "retracted c20 = -2.26\n"
    assert cli("export c.db").count("c20") == 1
