"""Columns of SMILES, as the candidates or as one setting among others."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import Crippen

from matexplore import Campaign, Maximize, Pool
from matexplore.errors import InputError
from matexplore.report.campaign_page import campaign_page

SOLVENTS = {"DMF": "CN(C)C=O", "ethanol": "CCO", "benzene": "c1ccccc1", "cyclohexane": "C1CCCCC1"}
RECIPES = pd.DataFrame(
    [(name, smiles, T) for name, smiles in SOLVENTS.items() for T in (25, 50)],
    columns=["solvent", "Solvent_SMILES", "T"],
)
CHAINS = [
    "C" * n + end for n, end in itertools.product(range(1, 16), ["O", "N", "Cl", "S", "C#N", "F"])
]


def test_an_unseen_molecule_is_predicted_from_its_like():
    truth = np.array([Crippen.MolLogP(Chem.MolFromSmiles(smiles)) for smiles in CHAINS])
    table = pd.DataFrame({"smiles": CHAINS, "y": truth})
    campaign = Campaign(Pool.from_table(table, measured="y"), Maximize())
    campaign.record(table[::5])
    assert abs(campaign.predict()["mean"].to_numpy() - truth).mean() < 0.15 * truth.std()


@given(st.integers(0, 1000))
def test_spellings_of_a_molecule_are_one(seed):
    def respelt(smiles):
        return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, seed + 1)[0]

    table = RECIPES.drop(columns="solvent")
    other = table.assign(Solvent_SMILES=table["Solvent_SMILES"].map(respelt))
    pool = Pool.from_table(pd.concat([table, other], ignore_index=True))
    assert np.array_equal(pool.features, Pool.from_table(table).features)
    campaign = Campaign(pool, Maximize(), property_name="y")
    campaign.record(other.assign(y=1))
    assert list(campaign.observations()["id"]) == pool.ids


def test_salts_polymers_metals_and_no_molecule_are_described():
    odd = ["CC(=O)[O-].[K+]", "CC(=O)[O-].[Cs+]", "*CC(*)c1ccccc1", "[*]OCC[*]", "[Pd]", "none"]
    features = Pool.from_table(pd.DataFrame({"SMILES": odd})).blocks["molecule:SMILES"].values
    distances = np.linalg.norm(features - features[0], axis=1)
    assert len(np.unique(features.round(6), axis=0)) == 6 and distances.argsort()[1] == 1


@pytest.mark.parametrize("bad", ["C(C", "CC O", "C(C)(C)(C)(C)C", "ethanol", "CC\u2013O"])
def test_an_unreadable_smiles_is_named(bad, capfd):
    with pytest.raises(InputError, match=r"row 2, column 'smiles': .* is no SMILES"):
        Pool.from_table(pd.DataFrame({"smiles": ["CCO", bad, "CN"]}))
    assert not capfd.readouterr().err


def test_names_are_shown_and_find_their_molecules(tmp_path):
    Campaign(Pool.from_table(RECIPES), Maximize(), path=tmp_path / "c.db", property_name="y")
    campaign = Campaign.open(tmp_path / "c.db")
    picks = campaign.suggest(2)
    assert list(picks["solvent"].map(SOLVENTS)) == list(picks["Solvent_SMILES"])
    campaign.record({"solvent=dmf, T=25": 1, "solvent_smiles=OCC, T=75": 2})
    campaign.record(
        pd.DataFrame({"solvent": ["THF"], "solvent_smiles": "C1CCOC1", "T": 25, "y": 3})
    )
    found = campaign.observations()[["id", "solvent", "Solvent_SMILES"]].to_numpy().tolist()
    assert found == [["1", "DMF", "CN(C)C=O"], ["9", "ethanol", "CCO"], ["10", "THF", "C1CCOC1"]]
    for recipe, cause in [
        ("solvent=etanol", "'ethanol'"),
        ("solvent=DMF, solvent_smiles=CCO", "is CN"),
    ]:
        with pytest.raises(InputError, match=cause):
            campaign.record({f"{recipe}, T=25": 1})
    page = campaign_page(campaign)
    assert "Best: id 10" in page and "<figcaption>THF<" in page


def test_a_grown_pool_is_the_pool_of_the_whole_table(tmp_path):
    table = pd.DataFrame({"smiles": CHAINS})
    Campaign(Pool.from_table(table[:60]), Maximize(), path=tmp_path / "c.db")
    campaign = Campaign.open(tmp_path / "c.db")
    assert campaign.add(table[:-1]) == (29, 60)
    campaign.record({"F" + "C" * 15: 1, "N#CC": 2})
    assert list(campaign.observations()["id"]) == ["90", "5"]
    assert campaign.pool.features == pytest.approx(Pool.from_table(table).features)


def test_the_evidence_chooses_between_categories_and_descriptors():
    """One property ignores the chain's length, and the other is only that."""
    table = pd.DataFrame(itertools.product(CHAINS[::6], range(4)), columns=["a_smiles", "T"])
    lengths = table["a_smiles"].str.len()
    pool = Pool.from_table(table)
    for truth, known in [(lengths % 2, table["T"] % 3 == 0), (lengths, lengths % 2 == 0)]:
        campaign = Campaign(pool, Maximize(), property_name="y")
        campaign.record(table.assign(y=truth)[known])
        errors = abs(campaign.predict()["mean"].to_numpy() - truth)[~known]
        assert errors.mean() < 0.25 * truth.std()
