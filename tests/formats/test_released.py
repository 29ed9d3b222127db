"""The files beside this one, and the results in expected-1.json, come from release 0.1.0."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pymatgen.core import Lattice, Structure

from matexplore import Campaign, featurize, predict
from matexplore.expansion import ClusterExpansion, enumerate_orderings, ground_states
from matexplore.features import Extractor

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected-1.json").read_text())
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


def test_a_campaign_goes_on_as_it_would_have(tmp_path):
    campaign = Campaign.open(shutil.copy(HERE / "campaign-1.db", tmp_path))
    assert (campaign.status()["n_measured"], campaign.status()["n_pending"]) == (4, 1)
    expected = pd.DataFrame(EXPECTED["suggestions"])
    pd.testing.assert_frame_equal(campaign.suggest(2), expected, atol=1e-3)
    stored = Extractor.from_bytes(campaign.pool.featurizer["model"])
    assert stored.fingerprint() == Extractor.load(HERE / "model-1.safetensors").fingerprint()


def test_an_expansion_predicts_what_it_did_and_has_ground_states(tmp_path):
    ClusterExpansion.load(HERE / "expansion-1.json").save(tmp_path / "again.json")
    model = ClusterExpansion.load(tmp_path / "again.json")
    orderings = list(enumerate_orderings(model.space.lattice, 4))
    for column, values in EXPECTED["expansion"].items():
        assert model.describe(orderings)[column].tolist() == pytest.approx(values, abs=1e-8)
    assert 0.5 in ground_states(model, orderings).table["Co"].tolist()
