"""A user's own features of structures."""

import numpy as np
import pytest
import torch

from matexplore import Block, Campaign, Embedding, Maximize, Pool, read_structures
from matexplore.cli.app import run
from matexplore.errors import InputError


def sizes(structures):
    return torch.tensor(
        [[s.volume, len(s), *s.lattice.abc] for s in structures], requires_grad=True
    )


def test_the_features_are_the_functions_in_any_batches(crystals):
    pool = Pool.from_structures(crystals, featurizer=Embedding(sizes, batch_size=2))
    assert pool.features.tolist() == sizes(crystals.values()).tolist()
    assert (pool.ids, pool.formulas[1]) == (list(crystals), "NaCl")
    assert pool.cells("density")[1] == pytest.approx(float(crystals["NaCl"].density))


@pytest.mark.parametrize("dim", [None, 2])
def test_added_structures_land_in_the_same_space_after_reopening(crystals, tmp_path, dim):
    pool = Pool.from_structures(crystals, featurizer=Embedding(sizes, dim=dim))
    path = tmp_path / "c.db"
    Campaign(pool, Maximize(), path=path)
    more = {"salt": crystals["NaCl"], "Fe": crystals["Fe"]}
    with pytest.raises(InputError, match="from 'sizes'"):
        Campaign.open(path).add(more)
    with pytest.raises(InputError, match="no longer gives"):
        Campaign.open(path, featurizer=Embedding(lambda s: 1.1 * sizes(s), dim=dim)).add(more)
    campaign = Campaign.open(path, featurizer=Embedding(sizes, dim=dim))
    assert campaign.add(more) == (1, 1) and campaign.pool.features.shape == (6, dim or 5)
    assert campaign.pool.features[-1] == pytest.approx(pool.features[1])
    assert campaign.structure("salt").matches(crystals["NaCl"])
    assert len(Campaign.open(path).suggest(6)) == 6


def test_a_featurizer_of_ones_own_gives_blocks_with_roles(crystals):
    class Centred:
        def fit_transform(self, structures):
            self.mean = np.mean([s.volume for s in structures])
            return self.transform(structures)

        def transform(self, structures):
            volumes = np.array([[s.volume - self.mean] for s in structures])
            return {"size": Block(["v"], volumes), "guess": Block(["g"], -volumes, "estimates")}

    campaign = Campaign(Pool.from_structures(crystals, featurizer=Centred()), Maximize())
    campaign.add({"again": crystals["Fe"]})
    assert (campaign.pool.feature_names, campaign.pool.cheap_labels) == (["v"], ["g"])
    assert campaign.pool.cells("g")[-1] == campaign.pool.cells("g")[3]
    assert campaign.inputs().shape == (6, 2)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda s: np.ones((1, 3)), "one row for each"),
        (lambda s: np.full((len(s), 2), np.nan), "'x1' of 'SrTiO3' is nan"),
        (lambda s: np.ones(len(s)), "candidates, features"),
    ],
)
def test_what_is_no_table_of_features_is_refused(crystals, function, cause):
    with pytest.raises(InputError, match=cause):
        Pool.from_structures(crystals, featurizer=Embedding(function))


def test_suggest_writes_the_chosen_structures_and_overwrites_none(cifs, crystals, monkeypatch):
    monkeypatch.chdir(cifs.parent)
    campaign = Campaign(Pool.from_structures(cifs), Maximize(), path="c.db")
    assert run(["suggest", "c.db", "-n", "5", "-o", "next"]) == 0
    written = read_structures("next")
    assert all(
        written[name].matches(structure, scale=False) for name, structure in crystals.items()
    )
    campaign.withdraw("Fe")
    (cifs.parent / "next/Fe/POSCAR").write_text("relaxed")
    assert run(["suggest", "c.db", "-o", "next"]) == 1
    assert campaign.status()["n_pending"] == 4
    assert run(["suggest", "c.db", "-o", "next.csv"]) == 0
    assert (cifs.parent / "next.csv").read_text().splitlines()[1].startswith("Fe,")


def test_a_stored_structure_keeps_its_charge_and_moments(crystals):
    crystals["Fe"].add_site_property("magmom", [2.2, -2.2]).set_charge(1)
    campaign = Campaign(Pool.from_structures(crystals, featurizer=Embedding(sizes)), Maximize())
    kept = campaign.structure("Fe")
    assert (kept.charge, kept.site_properties) == (1, {"magmom": [2.2, -2.2]})
