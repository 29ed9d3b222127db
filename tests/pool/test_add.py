import numpy as np
import pytest

from matexplore import Campaign, Pool, Target, featurize
from matexplore.errors import InputError
from matexplore.features.base import DESCRIPTORS, ESTIMATES


def table(tmp_path, text, name="pool.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_added_structures_land_in_the_stored_space(crystals, tmp_path):
    first = dict(list(crystals.items())[:3])
    saved = tmp_path / "pca.safetensors"
    featurize(first, save_projection=saved)
    watcher = Campaign(Pool.from_structures(first), Target(1), path=tmp_path / "c.db")
    assert Campaign.open(watcher.path).add(crystals) == (2, 3)
    expected = featurize(crystals, projection=saved)
    whole = Pool.from_structures(crystals)
    assert watcher.pool.features == pytest.approx(expected.to_numpy(), abs=1e-4)
    for key in (ESTIMATES, DESCRIPTORS):
        assert watcher.pool.blocks[key].values == pytest.approx(whole.blocks[key].values, abs=1e-4)
    assert sorted(watcher.suggest(5)["id"]) == sorted(crystals)
    with pytest.raises(InputError, match="another projection"):
        watcher.add(whole)
    with pytest.raises(InputError, match="'Fe' is in the pool with other features"):
        watcher.add({"Fe": crystals["NaCl"]})


def test_a_grown_table_pool_is_the_pool_of_the_whole_table(tmp_path):
    rows = [f"{i},{i * 1e9},7,{word},{i % 3}" for i, word in enumerate("aAbbabcc")]
    whole = table(tmp_path, "\n".join(["id,x,const,kind,dft", *rows]), "whole.csv")
    first = table(tmp_path, "\n".join(["id,x,const,kind,dft", *rows[:6]]))
    more = table(tmp_path, "Kind;DFT;ID;const;X\nc;0;6;7;6e9\nC;1;7;7;7e9\n", "more.csv")
    pools = [Pool.from_table(p, ignore="dft").with_cheap_label("dft") for p in (first, whole)]
    campaign = Campaign(pools[0], Target(1), path=tmp_path / "c.db")
    assert campaign.add(more) == (2, 0)
    grown = Campaign.open(campaign.path).pool
    assert grown.feature_names == ["x", "const", "kind=a", "kind=b", "kind=c"]
    for key, block in pools[1].blocks.items():
        assert np.array_equal(grown.blocks[key].values, block.values)
    with pytest.raises(InputError, match="no column 'const'"):
        campaign.add(table(tmp_path, "id,x,kind\n9,1,a\n"))


@pytest.mark.parametrize("method", ["auto", "discrete-bo"])
def test_a_search_goes_on_when_a_category_gains_a_word(tmp_path, method):
    rows = "\n".join(f"c{i},{i},{'ab'[i % 2]}" for i in range(8))
    campaign = Campaign(Pool.from_table(table(tmp_path, f"id,x,kind\n{rows}")), Target(2), method)
    campaign.record({f"c{i}": 1 + i for i in range(7)})
    campaign.suggest()
    campaign.add(table(tmp_path, "id,x,kind\nnew,3,c\n"))
    assert list(campaign.suggest()["id"]) == ["new"]


def test_spellings_of_a_word_are_one_category(tmp_path):
    words = ["Fu\u0308r", "f\u00fcr.", "\uff41ir", "AIR"]
    rows = "\n".join(f"c{i},{i},{word}" for i, word in enumerate(words))
    pool = Pool.from_table(table(tmp_path, f"id,x,gas\n{rows}"))
    assert pool.features[:, 1:].tolist() == [[0, 1], [0, 1], [1, 0], [1, 0]]


def test_a_category_is_learnt(tmp_path):
    rng = np.random.default_rng(0)
    effect = {"film": 0, "bulk": 3, "": 1}
    kinds = rng.choice(list(effect), 90)
    rows = "\n".join(f"c{i},{rng.normal()},{kind},sample {i}" for i, kind in enumerate(kinds))
    pool = Pool.from_table(table(tmp_path, f"id,x,form,label\n{rows}"))
    assert pool.feature_names == ["x", "form=", "form=bulk", "form=film"]
    campaign = Campaign(pool, Target(1))
    campaign.record({f"c{i}": effect[kinds[i]] for i in range(20)})
    assert list(campaign.predict()["mean"]) == pytest.approx([effect[k] for k in kinds], abs=0.2)


@pytest.mark.parametrize("header", ["formula", "Candidates, 2026\n\nComposition", "id"])
def test_a_column_of_formulas_is_a_pool(tmp_path, crystals, header):
    pool = Pool.from_table(table(tmp_path, f"{header}\nSrTiO3\nNa2Cl2\nAs Ga\nFe\n"))
    described = Pool.from_structures(crystals).blocks[DESCRIPTORS].values
    assert pool.features == pytest.approx(described[:4, :-1])
    campaign = Campaign(pool, Target(1))
    campaign.add(table(tmp_path, "formula\nPbS\n"))
    assert (len(campaign.pool), campaign.filter(exclude="Pb")) == (5, 4)


@pytest.mark.parametrize(("cell", "cause"), [("", "is empty"), ("Xy2", "no formula")])
def test_a_bad_formula_is_located(tmp_path, cell, cause):
    with pytest.raises(InputError, match=f"row 3, column 'formula': .*{cause}"):
        Pool.from_table(table(tmp_path, f"id,formula\na,GaP\nb,{cell}\n"))
