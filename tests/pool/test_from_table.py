"""Tables of recipes: as pools, and as results that name candidates by their settings."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Pool, backtest
from matexplore.cli.app import run
from matexplore.errors import InputError
from matexplore.report.campaign_page import campaign_page

GRID = pd.DataFrame(
    itertools.product([400, 450], [1.5, 13.10132], ["DMF", "water"]), columns=["T", "t", "solvent"]
)


@pytest.fixture
def table(tmp_path):
    def call(text, name="t.csv"):
        (tmp_path / name).write_text(text.replace(" ", "\n").replace("~", " "))
        return tmp_path / name

    return call


@pytest.fixture
def campaign():
    return Campaign(Pool.from_table(GRID), Maximize(), property_name="yield")


def results(campaign, *columns):
    return campaign.observations()[[*columns, "value"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "ids", "features"),
    [
        ("T,x 300.5,1 310,2", ["1", "2"], ["T", "x"]),
        ("T,x 300,1 310,2 300,1 320,2", ["1", "2", "4"], ["T", "x"]),
        ("wave~number,x 1600,1 1700,2", ["1", "2"], ["wave number", "x"]),
        ("Sample~no.,x 17,1 4,2", ["17", "4"], ["x"]),
        ("k,x 0,5 1,7 2,9", ["0", "1", "2"], ["x"]),
        ("layers 1 2 3", ["1", "2", "3"], ["layers"]),
        (",x 3,5 8,7", ["3", "8"], ["x"]),
        ("id,x a,1 b,1 c,2", ["a", "b", "c"], ["x"]),
        ("metal,x Fe,1 Fe,2 Ni,1 Ni,2", ["1", "2", "3", "4"], ["x", "metal=fe", "metal=ni"]),
        ("x,replicate,date,y_sd 5,1,20240301,1 5,2,20240302,2 6,1,,", ["1", "3"], ["x"]),
        ("id,k a,Co b,CO c,Co d,CO", list("abcd"), ["k=CO", "k=Co"]),
        ("id,k a,No b,NO c,yes d,Yes.", list("abcd"), ["k=no", "k=yes"]),
    ],
)
def test_which_column_is_what(table, text, ids, features):
    pool = Pool.from_table(table(text), measured="y")
    assert (pool.ids, pool.feature_names) == (ids, features)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(1, 9)), min_size=2), st.randoms())
def test_one_table_is_pool_and_results_in_any_order(draws, random):
    rows = GRID.iloc[[0, 7, *(row for row, _ in draws)]].reset_index(drop=True)
    rows["yield"] = [1, 2, *(value for _, value in draws)]
    pool = Pool.from_table(rows, ignore="yield")
    campaign = Campaign(pool, Maximize(), property_name="yield")
    shuffled = rows.iloc[random.sample(range(len(rows)), len(rows)), ::-1]
    assert campaign.record_table(shuffled) == (len(rows), 0)
    assert len(campaign.pool) == len(rows.drop_duplicates(list(GRID)))
    assert sorted(results(campaign, *GRID)) == sorted(rows.to_numpy().tolist())
    means = rows.groupby(list(GRID))["yield"].mean()
    assert (means - campaign.status()["best"]["value"]).abs().min() < 1e-9
    assert sorted(pool.column("yield").values()) == pytest.approx(sorted(means))


def test_rounded_settings_and_a_sheets_own_numbering_find_the_candidate(campaign, table):
    campaign.record_table(table("run,Solvent,T,t,yield 1,Water,450,13.1,7 2,DMF,450.0,1.5,8"))
    assert results(campaign, "id") == [["8", 7], ["5", 8]] and len(campaign.pool) == 8


def test_what_was_really_made_joins_the_pool_once(campaign, table, caplog):
    path = table("T,t,solvent,yield 455,2,DMF,7 455,2,dmf,8 400,1.5,THF,9")
    assert campaign.record_table(path) == (3, 0)
    assert "row 2: T = 455, t = 2, solvent = DMF was not in the pool" in caplog.text
    assert campaign.record_table(path) == (0, 3)
    campaign.record({"T=455, t=2, solvent=DMF": 6})
    assert [name for name, _ in results(campaign, "id")] == ["9", "9", "10", "9"]
    assert campaign.pool.feature_names[2:] == ["solvent=dmf", "solvent=thf", "solvent=water"]
    assert campaign.pool.features[-2:].tolist() == [[455, 2, 1, 0, 0], [400, 1.5, 0, 1, 0]]


def test_a_refused_table_adds_no_candidate(campaign, table):
    with pytest.raises(InputError, match=r"row 3: .* lacks 't'"):
        campaign.record_table(table("T,t,solvent,yield 455,2,DMF,7 460,,DMF,8"))
    with pytest.raises(InputError, match=r"fits 2 candidates.* add the column 'solvent'"):
        campaign.record_table(table("T,t,yield 400,1.5,7"))
    with pytest.raises(InputError, match="has no id of the pool"):
        campaign.record_table(table("run,temp,yield 1,400,7 2,450,8"))
    assert (len(campaign.pool), len(campaign.observations())) == (8, 0)


def test_an_id_is_held_to_the_settings_beside_it(table):
    pool = Pool.from_table(table("id,T,t a,400,1 b,450,2"))
    campaign = Campaign(pool, Maximize(), property_name="y")
    for text in ("id,T,y a,455,1", "id,T,t,y a,450,2,1"):
        with pytest.raises(InputError, match="'a' has T = 400"):
            campaign.record_table(table(text))
    for expected in [(3, 0), (0, 3)]:
        assert campaign.record_table(table("id,T,t,y a,405,1,1 b,,,2 S7,400,1,3")) == expected
    assert results(campaign, "id", "T") == [["a-2", 405, 1], ["b", 450, 2], ["a", 400, 3]]


def test_each_run_of_a_planned_replicate_keeps_its_number(table):
    pool = Pool.from_table(table("run,T 1,400 2,450 3,400"))
    campaign = Campaign(pool, Maximize())
    campaign.record_table(table("run,y 1,5 2,6 3,7"))
    assert results(campaign, "id") == [["1", 5], ["2", 6], ["1", 7]]


def test_a_formula_is_found_in_any_order_and_a_new_one_is_described_alike(table):
    campaign = Campaign(Pool.from_table(table("formula GaN In0.5Ga0.5N InN")), Maximize())
    campaign.record({"Ga0.5In0.5N": 1, "InGaN2": 2, "In0.27Ga0.73N": 3})
    assert [row[0] for row in results(campaign, "id")] == ["In0.5Ga0.5N"] * 2 + ["In0.27Ga0.73N"]
    whole = Pool.from_table(table("formula GaN In0.27Ga0.73N"))
    assert campaign.pool.features[-1] == pytest.approx(whole.features[-1])
    for slip in ("INN", "S12", "GaX"):
        with pytest.raises(InputError, match="not in the pool"):
            campaign.record({slip: 1})


def test_formulas_are_described_beside_any_number_of_columns():
    frame = pd.DataFrame(np.eye(3, 9)).add_prefix("f").assign(formula=["GaN", "InN", "SrTiO3"])
    descriptors = Pool.from_table(frame).blocks["descriptors"].values
    assert descriptors == pytest.approx(Pool.from_table(frame[["formula"]]).features)


def test_names_that_differ_in_case_are_two_columns(campaign):
    assert campaign.filter(where="t < 2") == campaign.filter(where="T < 420", clear=True) == 4
    pool = Pool("abcd", pd.DataFrame({"x": range(4), "gas": ["Co", "CO"] * 2}))
    assert set(Campaign(pool, Maximize(), "random").suggest(4)["gas"]) == {"Co", "CO"}
    assert Campaign(pool, Maximize()).filter(where="gas = CO") == 2


def test_outputs_show_the_recipe_and_an_export_comes_back(tmp_path, capsys):
    frame = GRID.rename(columns={"t": "time"})
    path = str(tmp_path / "c.db")
    campaign = Campaign(Pool.from_table(frame), Maximize(), path=path, property_name="yield")
    campaign.record({"2": 1, "3": 2})
    assert run(["suggest", path, "--json"]) == 0
    (picked,) = json.loads(capsys.readouterr().out)
    assert picked["settings"] == frame.iloc[int(picked["id"]) - 1].to_dict()
    assert "solvent" in repr(campaign) and "<td>13.10132<" in campaign_page(campaign)
    assert campaign.predict()[list(frame)].to_numpy().tolist() == frame.to_numpy().tolist()
    assert results(campaign, "time (setting)") == [[1.5, 1], [13.10132, 2]]
    other = Campaign(Pool.from_table(frame[::-1]), Maximize())
    other.record_table(campaign.observations())
    assert results(other, "id") == [["7", 1], ["6", 2]]


def test_a_dataframe_serves_wherever_a_table_does(campaign):
    more = pd.DataFrame({"solvent": ["DMF", "THF"], "T": [400, 500], "t": 1.5})
    assert campaign.add(more) == (1, 1)
    answers = pd.concat([GRID.assign(y=GRID["T"] + GRID["t"] + step) for step in (-1, 1)])
    pool = Pool.from_table(GRID).with_cheap_label("y", answers.assign(y=np.log(answers["y"])))
    trials = backtest(pool, answers, Maximize(), known=2, trials=2, runs=1)
    assert list(trials["value"]) == pytest.approx(list(trials["T"] + trials["t"]))


def test_a_pool_in_which_nothing_varies_is_refused(table):
    for text in ("id,x a,1 b,1", "x,z 5,1 5,1"):
        with pytest.raises(InputError, match="same features"):
            Pool.from_table(table(text))
    with pytest.raises(InputError, match="same features"):
        Campaign(Pool("ab", np.ones((2, 3))), Maximize())


@pytest.mark.parametrize("keeps_projections", [True, False])
def test_features_from_another_projection_are_refused(cifs, monkeypatch, keeps_projections):
    monkeypatch.chdir(cifs)
    assert run(["featurize", "NaCl.cif", "GaAs.cif", "Fe.cif", "-o", "one.csv"]) == 0
    more = ["featurize", "SrTiO3.cif", "skew.cif", "Fe.cif", "-o"]
    assert run([*more, "own.csv"]) == 0
    assert run([*more, "same.csv", "--projection", "one.projection.safetensors"]) == 0
    for path in [] if keeps_projections else cifs.glob("*.safetensors"):
        path.unlink()
    campaign = Campaign(Pool.from_table("one.csv"), Maximize())
    with pytest.raises(InputError, match="another projection"):
        campaign.add("own.csv")
    assert campaign.add("same.csv") == (2, 1)


def test_a_cheap_labels_value_updates_it_for_every_reader(table, tmp_path):
    pool = Pool.from_table(table("id,x,pbe a,1,0.6 b,2,1.6 c,3,2"), ignore="pbe")
    campaign = Campaign(pool.with_cheap_label("pbe"), Maximize(), path=tmp_path / "c.db")
    other = Campaign.open(campaign.path)
    assert other.filter(where="pbe > 1") == 2
    campaign.record({"a": {"PBE": 1.2}})
    assert campaign.record_table(table("id,pbe b,0.7")) == (1, 0)
    assert (campaign.status()["property"], len(campaign.observations())) == (None, 0)
    campaign.record_table(table("id,pbe,gap c,2,3.1"))
    assert other.pool.blocks["estimates"].values[:, 0].tolist() == [1.2, 0.7, 2]
    assert other.status()["properties"] == ["gap"]
    assert list(other.suggest(3)["id"]) == ["a"]


@pytest.mark.parametrize("ignore", [[], ["cost"]])
def test_a_limit_on_a_column_of_the_pool_is_applied(ignore, caplog):
    frame = pd.DataFrame({"id": list("abcd"), "x": [3, 1, 4, 2], "cost": [10, 20, 30, 40]})
    pool = Pool.from_table(frame, ignore=ignore)
    campaign = Campaign(pool, Maximize(), property_name="y", limits="cost < 25")
    campaign.record({"a": 1, "d": 5})
    facts = campaign.status()
    assert (facts["best"]["id"], facts["best_is_unchecked"]) == ("a", False)
    assert list(campaign.suggest(4)["id"]) == ["b"] and "cannot steer" not in caplog.text
    campaign.record({"c": {"cost": 22}})  # a measurement outranks the column
    assert list(campaign.suggest(4)["id"]) == ["c"]
    campaign.set_goal(limits=[])
    assert campaign.status()["best"]["id"] == "d"
    with pytest.raises(InputError, match="no candidate keeps"):
        campaign.set_goal(limits="x > 9")


def test_results_outside_a_pool_that_cannot_grow_may_be_passed_over(pool, table):
    campaign = Campaign(pool, Maximize())
    path = table("id,y c1,1 zz,2")
    with pytest.raises(InputError, match="--skip-unknown"):
        campaign.record_table(path)
    assert campaign.record_table(path, skip_unknown=True) == (1, 0)


@pytest.mark.parametrize("name", ["AgNP", "CrossedBarrel", "P3HT", "vickers_hardness"])
def test_published_tables_go_through_as_they_were_saved(data, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(path := str(data / "as_saved" / f"{name}.csv"))
    column = "hardness" if "hardness" in frame else frame.columns[-1]
    options = ["--pool", path, "--property", column, "--maximize"]
    for command in (
        ["init", "c.db", *options],
        ["suggest", "c.db"],
        ["record", "c.db", "--from", path],
        ["backtest", *options, "--runs", "1", "--trials", "2"],
    ):
        assert run(command) == 0
    means = frame.groupby([other for other in frame if other != column])[column].mean()
    facts = Campaign.open("c.db").status()
    assert (facts["n_candidates"], facts["n_observations"]) == (len(means), len(frame))
    assert facts["best"]["value"] == pytest.approx(means.max())


def test_a_misspelt_setting_is_refused_though_the_rest_fit_one_candidate(table):
    campaign = Campaign(Pool.from_table(table("T,t 400,1 450,2")), Maximize(), property_name="y")
    with pytest.raises(InputError, match="lacks the setting 'T', and has a column 'Temp'"):
        campaign.record_table(table("Temp,t,y 300,1,0.9"))


@pytest.mark.parametrize("count", [3, 80])
def test_words_that_never_recur_are_shown_and_checked(count, caplog):
    frame = pd.DataFrame(
        {"T": range(400, 400 + count), "source": [f"salt {n}" for n in range(count)]}
    )
    campaign = Campaign(Pool.from_table(frame), Maximize(), property_name="y")
    campaign.record(pd.DataFrame({"T": 400, "source": ["salt 0", "salt 1"], "gas": "Ar", "y": 1}))
    assert results(campaign, "id", "source") == [["1", "salt 0", 1], [str(count + 1), "salt 1", 1]]
    assert "'gas' is no setting of the pool" in caplog.text


def test_a_slip_of_case_invents_no_candidate_and_a_new_recipe_gets_a_number(table):
    pool = Pool.from_table(table("formula,metal,load ZnO,Ni,1 ZnO,Ni,2 GaN,Co,1"))
    campaign = Campaign(pool, Maximize(), property_name="y")
    with pytest.raises(InputError, match="the pool has 'Ni', not 'NI'"):
        campaign.record({"formula=ZnO, metal=NI, load=1": 1})
    campaign.record_table(table("formula,metal,load,y ZnO,ni,3,1"))
    assert results(campaign, "id") == [["4", 1]]
