import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pymatgen.core import Structure

from matexplore import predict, pretrain
from matexplore.errors import InputError
from matexplore.features import Extractor, crystal_graph

MODELS = {
    "xie_band_gap": "band-gap.pth.tar",
    "xie_formation_energy": "formation-energy-per-atom.pth.tar",
}


@pytest.fixture
def home(data):
    return data / "cgcnn_reference"


@pytest.mark.parametrize("model", MODELS)
def test_predictions_and_features_are_those_of_the_original_code(home, model):
    extractor = Extractor.load(home / MODELS[model])
    compared = 0
    from_files = predict(home / "cif", model=home / MODELS[model])
    for entry in json.loads((home / "reference.json").read_text())["structures"]:
        right = entry[model]
        structure = Structure(entry["lattice"], entry["numbers"], entry["frac_coords"])
        features, prediction = extractor.run([crystal_graph(structure, extractor.network.graph)])
        if entry["padded"]:
            assert float(prediction) == pytest.approx(right["prediction"], abs=1)
        elif right["tie_spread_features"] < 2e-5:
            compared += 1
            assert np.allclose(features[0], right["features"], atol=1e-4, rtol=0)
            for found in (float(prediction), from_files[entry["material_id"]]):
                assert found == pytest.approx(right["prediction"], abs=1e-4)
    assert compared >= 28


def test_fine_tuning_lowers_the_error_and_gives_a_model_file_of_ours(home, tmp_path):
    start = home / "band-gap.pth.tar"
    labels = predict(home / "cif", model=home / "formation-energy-per-atom.pth.tar").to_dict()
    options = {"labels": labels, "init": start, "split": (30, 2, 2), "batch_size": 8}
    errors = []
    for epochs, rate in [(1, 1e-9), (20, None)]:
        pretrain(home / "cif", "e", tmp_path / "m", epochs=epochs, learning_rate=rate, **options)
        tuned = predict(home / "cif", model=tmp_path / "m")
        errors.append(np.mean([abs(tuned[name] - value) for name, value in labels.items()]))
    assert errors[1] < errors[0] / 2
    assert Extractor.load(tmp_path / "m").network.architecture.hidden == 32


def test_the_element_table_is_asked_for_and_found_with_the_structures(home, cifs, tmp_path):
    model = shutil.copy(home / "band-gap.pth.tar", tmp_path)
    with pytest.raises(InputError, match=r"needs the atom_init\.json"):
        predict(cifs, model=model)
    shutil.copy(home / "atom_init.json", cifs)
    assert predict(cifs, model=model).equals(predict(cifs, model=home / "band-gap.pth.tar"))


def test_further_dense_layers_are_run(home, crystals, tmp_path):
    checkpoint = torch.load(home / "band-gap.pth.tar", "cpu", weights_only=True)
    checkpoint["state_dict"] |= {"fcs.0.weight": -torch.eye(32), "fcs.0.bias": torch.ones(32)}
    torch.save(checkpoint, tmp_path / "deeper.pth.tar")
    plain, deeper = (
        Extractor.load(p, [home])
        for p in (home / MODELS["xie_band_gap"], tmp_path / "deeper.pth.tar")
    )
    graphs = [crystal_graph(crystals["skew"], plain.network.graph)]
    expected = torch.nn.functional.softplus(1 - plain.run(graphs)[0])
    torch.testing.assert_close(deeper.run(graphs)[0], expected)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": Planted()}, tmp_path / "a.pth.tar")
    with pytest.raises(InputError, match="plain weights"):
        Extractor.load(tmp_path / "a.pth.tar")
    assert not (tmp_path / "ran").exists()
