"""projection-2.safetensors holds the small model-2, and projection-2.csv what it then gave."""

from pathlib import Path

import pandas as pd
import pytest

from matexplore import featurize
from matexplore.features import Extractor, Projection, tensorfile
from matexplore.features.cgcnn.inference import projection_bytes

HERE = Path(__file__).parent


@pytest.mark.parametrize("model", [None, HERE / "model-2.safetensors"])
def test_a_projection_of_version_2_needs_no_other_file(crystals, model):
    found = featurize(crystals, projection=HERE / "projection-2.safetensors", model=model)
    expected = pd.read_csv(HERE / "projection-2.csv", index_col="id")
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_a_projection_of_version_1_is_saved_again_with_its_model(crystals, tmp_path):
    old = HERE / "projection-1.safetensors"
    new = tmp_path / "new"
    expected = featurize(crystals, projection=old, save_projection=new)
    assert tensorfile.read("projection", new)[1]["format_version"] == 2
    assert featurize(crystals, projection=new).equals(expected)


def test_what_a_campaign_stores_of_a_projection_has_no_weights():
    tensors, _ = tensorfile.read("projection", HERE / "projection-2.safetensors")
    projection = Projection(tensors["mean"], tensors["axes"])
    stored = projection_bytes(projection, Extractor.load(HERE / "model-2.safetensors"))
    assert tensorfile.unpack("projection", stored, "")[0].keys() == {"mean", "axes"}
