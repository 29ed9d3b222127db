"""The shipped models, against textbook values."""

import pandas as pd
import pytest
from pymatgen.core import Lattice, Structure

from matexplore import predict
from matexplore.errors import InputError
from matexplore.features import Extractor
from matexplore.features.cgcnn.extractor import shipped_checkpoint


@pytest.mark.parametrize("from_formulas", [False, True])
def test_every_property_is_in_its_units(crystals, from_formulas):
    given = {name: crystals[name] for name in ("SrTiO3", "NaCl", "GaAs", "Fe")}
    found = predict(list(given) if from_formulas else given, all=True, intervals=True)
    assert found.shape == (4, 36)
    assert found["bulk_modulus_GPa"].tolist() == pytest.approx([175, 24, 68, 180], rel=0.5)
    assert found.loc["NaCl", "formation_energy_eV_atom"] == pytest.approx(-2.1, abs=0.3)
    assert found["magnetisation_muB_atom"].idxmax() == "Fe"
    assert found.loc["Fe", "prediction"] == 0
    middle, low, high = (found.iloc[:, first::3].to_numpy() for first in range(3))
    assert ((low <= middle) & (middle <= high)).all()


def test_a_formula_gives_the_same_however_it_is_written_or_given(crystals):
    plain = predict("SrTiO3")["SrTiO3"]
    table = pd.DataFrame({"Sample ID": ["a", "b"], "Formula": ["O6Ti2Sr2", "SrTiO3-δ"]})
    assert predict(table).to_dict() == pytest.approx({"a": plain, "b": plain}, abs=1e-4)
    assert predict(crystals, model="shipped-formulas")["SrTiO3"] == pytest.approx(plain, abs=1e-4)


def test_a_noble_gas_solid_is_called_unsure_and_rock_salt_is_not(crystals, caplog):
    predict({"NaCl": crystals["NaCl"]})
    assert not caplog.text
    predict({"Kr": Structure.from_spacegroup(225, Lattice.cubic(5.72), ["Kr"], [[0, 0, 0]])})
    assert "unsure of 'Kr'" in caplog.text


def test_what_cannot_be_predicted_is_named():
    with pytest.raises(InputError, match="'SrTi03x' is no file and no formula"):
        predict(["NaCl", "SrTi03x"])
    with pytest.raises(InputError, match="reads structures, not formulas"):
        predict("NaCl", model="shipped")


@pytest.mark.parametrize("name", ["shipped", "shipped-formulas"])
def test_a_shipped_model_beats_the_mean_on_every_label(name):
    figures = Extractor.load(name).training["test"]
    assert 0.85 < figures["band_gap"]["coverage"] < 0.95
    assert all(label["mae"] < label["mae_of_mean"] for label in figures.values())


def test_all_the_weights_take_under_15_megabytes():
    files = shipped_checkpoint().parent.rglob("*.safetensors")
    assert sum(file.stat().st_size for file in files) < 15e6


def test_cubic_boron_nitride_has_its_dft_gap():
    sites = [[0, 0, 0], [0.25, 0.25, 0.25]]
    crystal = Structure.from_spacegroup(216, Lattice.cubic(3.626), ["B", "N"], sites)
    assert predict({"BN": crystal})["BN"] == pytest.approx(4.45, abs=0.7)


def test_intervals_widen_for_crystals_that_are_swollen_beyond_any_in_training(crystals):
    def half_width(factor):
        names = "SrTiO3", "NaCl", "GaAs"
        scaled = {n: crystals[n].copy().scale_lattice(crystals[n].volume * factor) for n in names}
        table = predict(scaled, intervals=True)
        return (table["high"] - table["prediction"]).median()

    assert half_width(1.7) > 2 * half_width(1)


@pytest.mark.cuda
def test_a_gpu_gives_the_same_predictions_and_intervals(crystals):
    for given in (crystals, list(crystals)[:4]):
        cpu, gpu = (predict(given, all=True, intervals=True, device=d) for d in ("cpu", "cuda"))
        pd.testing.assert_frame_equal(cpu, gpu, rtol=0.05, atol=0.02)
