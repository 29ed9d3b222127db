import numpy as np
import pandas as pd
import pytest
from pymatgen.core import Element

from matexplore import Campaign, Maximize, Pool, Target
from matexplore.demo.textbook import textbook_crystals
from matexplore.errors import InputError
from matexplore.features.base import DESCRIPTORS, ESTIMATES, Block


def error_after(pool, values, known):
    campaign = Campaign(pool, Maximize())
    campaign.record(values[known])
    return (campaign.predict()["mean"] - values).drop(known).abs().mean()


@pytest.fixture
def cheap(pool):
    return pd.Series(np.random.default_rng(1).normal(size=len(pool)), index=pool.ids)


def test_the_pretrained_model_predicts_measured_gaps_from_fifteen_of_them():
    structures, gaps = textbook_crystals()
    pool = Pool.from_structures(structures)
    gaps = pd.Series(gaps)
    starts = [np.random.default_rng(seed).permutation(pool.ids)[:15].tolist() for seed in range(5)]

    def error(pool):
        return np.mean([error_after(pool, gaps, known) for known in starts])

    # In eV: about 0.5 with everything, 1.0 with either half alone, and 1.9 for the mean gap.
    assert (default := error(pool)) < 0.6
    assert error(Pool(pool.ids, pool.features)) < 1.15
    assert 1.5 * default < error(Pool(pool.ids, pool.blocks[DESCRIPTORS].values)) < 1.15


def test_a_cheap_label_is_learnt_from_a_few_values_and_stored(pool, cheap, tmp_path):
    values = 5 + 2 * cheap + 0.3 * pool.features[:, 0]
    known = pool.ids[:10]
    Campaign(pool.with_cheap_label("dft", cheap.to_dict()), Maximize(), path=tmp_path / "c.db")
    stored = Campaign.open(tmp_path / "c.db").pool
    assert error_after(stored, values, known) < 0.2 * error_after(pool, values, known)


def test_useless_sources_cost_little(pool, answers, cheap):
    noise = Block(list("abcdefghij"), np.random.default_rng(2).normal(size=(len(pool), 10)))
    cluttered = Pool(pool.ids, pool.blocks | {DESCRIPTORS: noise}).with_cheap_label("x", cheap)
    values = pd.Series(answers)
    assert error_after(cluttered, values, pool.ids[:40]) < 0.25 * values.std()


def test_missing_cheap_labels_are_estimated_and_counted(pool, caplog):
    whole = pd.Series(pool.features @ [1, 2, 3], index=pool.ids)
    column = pool.with_cheap_label("dft", whole[:100].to_dict()).blocks[ESTIMATES].values[:, 0]
    assert np.array_equal(column[:100], whole[:100])
    assert abs(column - whole)[100:].mean() < 0.3
    assert "20 of 120" in caplog.text
    with pytest.raises(InputError, match="no dft belongs"):
        pool.with_cheap_label("dft", {"other": 1})


def test_no_value_in_a_structure_file_is_read_unasked(crystals):
    def predictions(label):
        for number, structure in enumerate(crystals.values()):
            structure.properties = {"band_gap": label(number), "band_gap_pbe": label(number)}
        campaign = Campaign(Pool.from_structures(crystals), Target(2), property_name="band_gap")
        campaign.record({"Fe": 0, "NaCl": 8.5, "GaAs": 1.4})
        return campaign.predict()

    assert predictions(float).equals(predictions(lambda number: -(number**2)))


def test_descriptors_are_those_of_the_formula_and_the_cell(crystals):
    crystals["NaCl"].replace_species({"Na": {"Na": 0.5, "K": 0.25}})
    block = Pool.from_structures(crystals).blocks[DESCRIPTORS]
    for row, structure in zip(block.values, crystals.values(), strict=True):
        found = dict(zip(block.names, row, strict=True))
        formula = structure.composition
        assert found["mean_X"] == pytest.approx(formula.average_electroneg)
        assert found["max_atomic_mass"] == max(Element(e).atomic_mass for e in formula)
        volume = np.exp(found["log_volume_per_atom"])
        assert volume == pytest.approx(structure.volume / formula.num_atoms)
