"""The roles of a pool's columns: as they are inferred, set, stored and changed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Pool
from matexplore.cli.app import run
from matexplore.errors import InputError

TABLE = """code,formula,T,batch,reference,operator,doi,unused,y,y_sd
1.10,GaN,400,07,Ag/AgCl,Ann,10.1000/a,,1,0.1
1.1,InN,450,12,SCE,Ann,10.1000/b,,2,0.1
1.2,GaN,400,12,SCE,Bo,10.1000/c,,PENDING,
1.3,ZnO,500,07,SCE,Bo,10.1000/d,,TBD,
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TABLE)
    return "t.csv"


def test_init_prints_and_stores_every_role_with_a_reason_for_each_note(path, capsys):
    options = ["--role", "Code=id", "--role", "batch=Category", "--role", "y=outcome"]
    assert run(["init", "c.db", "--pool", path, "--measured", path, "--maximize", *options]) == 0
    campaign = Campaign.open("c.db")
    printed = capsys.readouterr().out
    assert campaign.schema.roles == {
        "code": "id",
        "formula": "formula",
        "T": "number",
        "batch": "category",
        "reference": "category",
        "operator": "note",
        "doi": "note",
        "unused": "note",
        "y": "outcome",
        "y_sd": "note",
    }
    assert str(campaign.schema) in printed and printed.count("left out: ") == 4
    assert campaign.pool.ids == ["1.10", "1.1", "1.2", "1.3"]
    assert {"batch=7", "batch=12"} < set(campaign.pool.feature_names)
    assert campaign.observations()[["id", "value", "sd"]].to_numpy().tolist() == [
        ["1.10", 1, 0.1],
        ["1.1", 2, 0.1],
    ]


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ({"temp": "number"}, "no column 'temp'"),
        ({"T": "feature"}, "give one of id, number"),
        ({"T": "id", "code": "id"}, "cannot all give the ids"),
        ({"T": "id"}, "occurs twice"),
        ({"y": "number"}, "since you measure it"),
        ({"reference": "number"}, "'Ag/AgCl' is not a finite number"),
        ({"reference": "formula"}, "'Ag/AgCl' is no formula"),
    ],
)
def test_a_role_that_does_not_fit_is_refused(path, roles, cause):
    with pytest.raises(InputError, match=cause):
        Pool.from_table(path, measured="y", roles=roles)


def test_changing_a_role_gives_the_pool_that_began_with_it(path):
    roles = {"batch": "category", "T": "note", "operator": "category", "formula": "category"}
    first = Pool.from_table(path, measured="y", roles={"code": "id", "batch": "category"})
    campaign = Campaign(first, Maximize(), path="c.db")
    campaign.record_table(path)
    assert run(["columns", "c.db", *(f"--role={name}={role}" for name, role in roles.items())]) == 0
    expected = Pool.from_table(path, measured="y", roles={"code": "id", **roles})
    assert campaign.pool.to_frame().equals(expected.to_frame())
    assert len(campaign.observations()) == len(campaign.suggest(2)) == 2
    campaign.set_roles({"T": "number", "operator": "note", "formula": "formula"})
    assert campaign.pool.to_frame().equals(first.to_frame())
    for refused in ({"y": "number"}, {"code": "note"}, {"T": "id"}):
        with pytest.raises(InputError):
            campaign.set_roles(refused)


@given(st.integers(2, 200), st.integers(1, 3), st.booleans(), st.sampled_from(["salt", "smiles"]))
def test_no_two_recipes_look_alike_to_the_model(count, temperatures, has_ids, name):
    rows = itertools.product(range(300, 300 + temperatures), ("C" * n for n in range(1, count + 1)))
    frame = pd.DataFrame(rows, columns=["T", name])
    frame = frame.assign(id=frame.index.map("r{}".format)) if has_ids else frame
    assert len(np.unique(Pool.from_table(frame).features, axis=0)) == len(frame)


def test_a_category_of_many_words_is_learnt():
    effects = dict(zip(map("ligand {}".format, range(70)), np.linspace(0, 10, 70), strict=True))
    frame = pd.DataFrame(itertools.product([25, 50, 75], effects), columns=["T", "ligand"])
    truth = frame["ligand"].map(effects)
    campaign = Campaign(Pool.from_table(frame), Maximize())
    campaign.record(frame.assign(y=truth)[frame["T"] != 50])
    assert np.corrcoef(campaign.predict()["mean"][70:140], truth[70:140])[0, 1] > 0.95


def test_a_category_too_large_to_model_is_refused_with_the_cure():
    frame = pd.DataFrame({"T": 1, "lot": [f"lot {n // 2}" for n in range(9000)], "x": range(9000)})
    with pytest.raises(InputError, match=r"4,500 words.* --role 'lot=note'"):
        Pool.from_table(frame)


def test_numbered_materials_are_words():
    frame = pd.DataFrame({"T": [300, 300, 400, 400], "material": [304, 316] * 2})
    assert Pool.from_table(frame).feature_names == ["T", "material=304", "material=316"]


def test_two_columns_of_formulas_are_both_described():
    frame = pd.DataFrame({"host": ["ZnO", "ZnO", "GaN"], "dopant": ["Al", "Mg", "Mg"]})
    pool = Pool.from_table(frame, roles=dict.fromkeys(frame, "formula"))
    campaign = Campaign(pool, Maximize(), property_name="y")
    campaign.record({"host=GaN, dopant=Al": 1})
    hosts, dopants = np.split(campaign.pool.features, 2, axis=1)
    assert (hosts[3] == hosts[2]).all() and (dopants[3] == dopants[0]).all()
    assert (dopants[3] != dopants[2]).any()


@pytest.mark.parametrize("numbers", [{}, {"T": 300}])
def test_an_unreadable_formula_gets_no_composition(caplog, numbers):
    formulas = [f"In{n / 200}Ga{1 - n / 200:.3f}N" for n in range(1, 200)]
    frame = pd.DataFrame({"formula": [*formulas[:5], "STO", *formulas[5:]], **numbers})
    assert Pool.from_table(frame).formulas == formulas
    assert "row 6, column 'formula': 'STO' is no formula" in caplog.text
    with pytest.raises(InputError, match=r"'STO' is no formula .*write it out"):
        Pool.from_table(frame[:20])
    campaign = Campaign(Pool.from_table(frame[:5]), Maximize(), property_name="y")
    for attempt in (campaign.add, campaign.record):
        with pytest.raises(InputError, match="'STO' is no formula"):
            attempt(frame[5:].assign(y=1))


def test_names_beside_numbers_are_formulas_only_if_all_of_them_are():
    frame = pd.DataFrame({"id": ["GaN", "ZnO", "TiO2", "TiO2_rutile"], "x": range(4)})
    assert Pool.from_table(frame[:3]).schema.roles["id"] == "formula"
    assert Pool.from_table(frame).schema.roles["id"] == "id"
    campaign = Campaign(Pool.from_table(frame[:3]), Maximize())
    with pytest.raises(InputError, match="another role"):
        campaign.add(frame)
    campaign.set_roles({"id": "id"})
    assert campaign.add(frame) == (1, 3)


def test_a_column_that_was_averaged_cannot_become_a_setting():
    frame = pd.DataFrame({"T": [400, 400, 500], "hours": [1, 2, 1], "oven": [7, 7, 8]})
    campaign = Campaign(Pool.from_table(frame, ignore=["hours", "oven"]), Maximize())
    campaign.set_roles({"oven": "number"})
    with pytest.raises(InputError, match="were taken as one candidate"):
        campaign.set_roles({"hours": "number"})


def test_numbers_that_become_words_still_match_their_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("load;T\n0,50;20\n1,10;20\n0,50;40\n")
    campaign = Campaign(Pool.from_table(path), {"y": Maximize(), "T": Maximize()})
    campaign.set_roles({"load": "category"})
    assert campaign.add(path) == (0, 3)
    with pytest.raises(InputError, match="must stay a number"):
        campaign.set_roles({"T": "category"})


def test_a_first_row_of_words_is_no_header(tmp_path):
    (path := tmp_path / "t.csv").write_text("solvent,T\nwater,RT\nDMF,80\nDMF,100\nTHF,60\n")
    with pytest.raises(InputError, match=r"row 2, column 'T': 'RT' .* --role 'T=category'"):
        Pool.from_table(path)
