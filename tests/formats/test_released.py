"""Files that releases wrote. expected-1, -2 and -3.json hold what 0.1.0, 0.2.0 and 0.3.0 found."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from pymatgen.core import Lattice, Structure
from scipy.stats import norm

from matexplore import Campaign, MatexploreError, Target, featurize, predict
from matexplore.expansion import ClusterExpansion, enumerate_orderings, ground_states
from matexplore.features import Extractor

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected-1.json").read_text())
LATER = json.loads((HERE / "expected-2.json").read_text())
SALTS = {
    a + b: Structure(Lattice.cubic(3.6 + 0.1 * i + 0.2 * j), [a, b], [[0, 0, 0], [0.5, 0.5, 0.5]])
    for i, a in enumerate(["Li", "K", "Ag"])
    for j, b in enumerate(["F", "Cl", "I"])
}


def test_a_model_predicts_what_it_did():
    found = predict(SALTS, model=HERE / "model-1.safetensors")
    assert found.to_dict() == pytest.approx(EXPECTED["predictions"], abs=1e-4)


def test_a_projection_finds_the_model_that_was_shipped_with_it():
    found = featurize(SALTS, projection=HERE / "projection-1.safetensors")
    assert found.to_numpy() == pytest.approx(pd.DataFrame(EXPECTED["features"]).T.values, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "model", "counts"),
    [("campaign-1", "model-1", (4, 1)), ("campaign-1-estimates", "model-2", (5, 1))],
)
def test_a_campaign_of_version_1_is_read_unchanged_and_goes_on(tmp_path, name, model, counts):
    campaign = Campaign.open(shutil.copy(HERE / f"{name}.db", tmp_path))
    assert (campaign.status()["n_measured"], campaign.status()["n_pending"]) == counts
    assert campaign.predict()["mean"].notna().all()
    assert campaign.path.read_bytes() == (HERE / f"{name}.db").read_bytes()
    stored = Extractor.from_bytes(campaign.pool.featurizer["model"])
    assert stored.fingerprint() == Extractor.load(HERE / f"{model}.safetensors").fingerprint()

    before = campaign.observations(history=True)
    features = campaign.pool.features
    assert campaign.add({**SALTS, "again": SALTS["KI"]}) == (1, 9)
    assert campaign.pool.features[-1] == pytest.approx(features[list(SALTS).index("KI")], abs=1e-4)
    campaign.record(dict.fromkeys(campaign.suggest(2)["id"], "failed"))
    assert campaign.observations(history=True).loc[before.index, before.columns].equals(before)
    with closing(sqlite3.connect(campaign.path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (5,)


def test_the_rows_of_a_campaign_are_what_they_were():
    campaign = Campaign.open(HERE / "campaign-1-estimates.db")
    assert campaign.observations(history=True).to_csv(index=False) == LATER["observations"]
    assert (
        campaign.suggestions().drop(columns=["low", "high"]).to_csv(index=False)
        == LATER["suggestions"]
    )


def test_a_campaign_of_version_2_opens_whole(tmp_path):
    campaign = Campaign.open(shutil.copy(HERE / "campaign-2.db", tmp_path))
    expected = json.loads((HERE / "expected-3.json").read_text())
    found = campaign.status()
    (pending,) = expected["status"].pop("pending")
    assert expected["status"].items() <= found.items()
    assert pending.items() <= found["pending"][0].items()
    assert found["pending"][0]["high"] == pytest.approx(
        norm.ppf(0.95, pending["mean"], pending["sd"])
    )
    assert list(campaign.predict().query("excluded").index) == ["LiF", "AgF", "AgCl", "AgI"]
    history = campaign.observations(history=True)
    assert history.drop(columns=["cost", "phase"]).to_csv(index=False) == expected["observations"]
    assert history.loc[0, ["id", "cost", "phase"]].tolist() == ["LiF", 0, "cubic"]
    assert campaign.pool.to_frame().to_csv() == expected["pool"]
    assert sorted(campaign.suggest(99)["id"]) == expected["left"]


def test_a_campaign_of_version_3_remembers_retractions_and_sheets(tmp_path):
    campaign = Campaign.open(shutil.copy(HERE / "campaign-3.db", tmp_path))
    assert list(campaign.observations(history=True)["status"]) == ["retracted", "measured"]
    (tmp_path / "sheet.csv").write_text("id,gap\nb,2.5\n")
    assert campaign.record_table(tmp_path / "sheet.csv", treat_as="corrections") == (1, 0)
    assert list(campaign.observations()["value"]) == [2.5]


def layout(path):
    with closing(sqlite3.connect(path)) as db:
        names = db.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
        pragmas = ("table_info", "foreign_key_list")
        return [
            (name, [sorted(row[1:] for row in db.execute(f"PRAGMA {p}({name})")) for p in pragmas])
            for _, name in names
        ]


@pytest.mark.parametrize("name", ["campaign-1", "campaign-2", "campaign-3", "campaign-4"])
def test_the_first_change_gives_an_old_campaign_the_tables_of_a_new_one(pool, tmp_path, name):
    old = Campaign.open(shutil.copy(HERE / f"{name}.db", tmp_path))
    status = old.status()
    stored = old.path.read_bytes()
    with pytest.raises(MatexploreError):
        old.record({"no such id": 1})
    assert old.path.read_bytes() == stored
    old.set_goal()
    assert old.status() == status
    assert layout(old.path) == layout(Campaign(pool, Target(1), path=tmp_path / "new.db").path)


def test_a_campaign_of_version_4_keeps_its_bounds_scale_and_filters():
    campaign = Campaign.open(HERE / "campaign-4.db")
    status = campaign.status()
    assert (status["scale"], status["scale_is_fixed"]) == ("log", True)
    assert status["best"] == {"id": "b", "value": 250, "bound": ">"}
    assert list(campaign.observations()["status"]) == ["upper bound", "lower bound", "measured"]
    assert list(campaign.predict()["excluded"]) == [False, False, False, True]


def test_a_model_and_an_expansion_of_version_2_predict_what_they_did():
    found = predict(SALTS, model=HERE / "model-2.safetensors")
    assert found.to_dict() == pytest.approx(LATER["predictions"], abs=1e-4)
    model = ClusterExpansion.load(HERE / "expansion-2.json")
    table = model.describe(list(enumerate_orderings(model.space.lattice, 3)))
    for column, values in LATER["expansion"].items():
        assert table[column].tolist() == pytest.approx(values, abs=1e-8)
    assert len(model.fitted_to().orderings) == model.training.structures


def test_an_expansion_predicts_what_it_did_and_has_ground_states(tmp_path):
    ClusterExpansion.load(HERE / "expansion-1.json").save(tmp_path / "again.json")
    model = ClusterExpansion.load(tmp_path / "again.json")
    orderings = list(enumerate_orderings(model.space.lattice, 4))
    for column, values in EXPECTED["expansion"].items():
        assert model.describe(orderings)[column].tolist() == pytest.approx(values, abs=1e-8)
    assert 0.5 in ground_states(model, orderings).table["Co"].tolist()


def test_an_ionic_expansion_of_version_3_predicts_what_it_did():
    model = ClusterExpansion.load(HERE / "expansion-3.json")
    table = model.describe(model.fitted_to().orderings[:3])
    assert table["sd"].tolist() == pytest.approx([0.00199852, 0.00187246, 0.00245704], abs=1e-7)
    assert table["prediction"].tolist() == pytest.approx(
        [0.12396521, 0.01278464, 0.77986643], abs=1e-7
    )
    assert model.space.ewald and model.fitted_to().references
    assert set(model.fitted_to().weights) == {1, 2}
