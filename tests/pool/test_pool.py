import numpy as np
import pandas as pd
import pytest
import torch

from matexplore import Campaign, Maximize, Pool
from matexplore.errors import InputError


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, pd.DataFrame])
def test_features_may_be_any_array(kind):
    pool = Pool([1, "b"], kind([[1.0, 2.0], [3.0, 4.0]]))
    assert (pool.ids, pool.features.tolist()) == (["1", "b"], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("ids", "features", "cause"),
    [
        ("aba", np.eye(3), "'a' occurs twice"),
        ("ab", np.eye(3), "2 ids but 3 rows"),
        ("ab", [[0], [np.nan]], "'x1' of 'b' is nan"),
        ("ab", [["x"], ["y"]], "numbers"),
        ("ab", [1, 2], "candidates, features"),
        ("", np.empty((0, 2)), "holds 1 to"),
    ],
)
def test_a_bad_pool_is_refused(ids, features, cause):
    with pytest.raises(InputError, match=cause):
        Pool(ids, features)


def test_a_table_parts_into_features_and_other_columns(tmp_path):
    (tmp_path / "p.csv").write_text("ID;Formula;a;Gap;b\n007;GaP;1,5;2,26;1\n1e3;ZnO;2;;0\n")
    pool = Pool.from_table(tmp_path / "p.csv", ignore="gap")
    assert (pool.ids, pool.formulas) == (["007", "1e3"], ["GaP", "ZnO"])
    assert (pool.feature_names, pool.features.tolist()) == (["a", "b"], [[1.5, 1], [2, 0]])
    assert pool.column("gap") == {"007": 2.26}
    with pytest.raises(InputError, match="row 3, column 'Gap': is empty"):
        Pool.from_table(tmp_path / "p.csv")


def test_a_repeated_id_in_a_table_is_located(tmp_path):
    (tmp_path / "p.csv").write_text("id,x\na,1\nb,2\na,3\n")
    with pytest.raises(InputError, match=r"p\.csv, row 4: the id 'a' occurs twice"):
        Pool.from_table(tmp_path / "p.csv")


def test_labels_in_structure_files_stay_out_of_the_features(crystals):
    plain = Pool.from_structures(crystals)
    crystals["NaCl"].properties = {"band_gap": 8.7, "stress": np.zeros(6)}
    labelled = Pool.from_structures(crystals)
    assert np.array_equal(labelled.features, plain.features)
    assert labelled.columns["band_gap"] == [None, 8.7, None, None, None]
    assert "stress" not in labelled.columns
    assert labelled.formulas[:2] == ["SrTiO3", "NaCl"]


def test_a_pool_from_arrays_means_the_same_after_reopening(tmp_path):
    columns = pd.DataFrame({"ok": np.arange(6) % 2 == 0, "cost": [1, 2, np.nan, 4, 5, 6]})
    pool = Pool(torch.arange(6), {"t": np.arange(6), "T": -np.arange(6)}, columns=columns)
    campaign = Campaign(pool, Maximize(), "random", path=tmp_path / "c.db")
    assert campaign.filter(where=["ok = 1", "cost < 9"]) == 2
    campaign = Campaign.open(tmp_path / "c.db")
    assert set(campaign.suggest(6)["id"]) == {"0", "4"}
    campaign.add(Pool([6], {"T": [2], "t": [1]}))
    assert campaign.pool.features[-1].tolist() == [1, 2]
