import numpy as np
import pytest
import torch
from pymatgen.core import Lattice, Structure
from scipy.spatial.transform import Rotation

from matexplore import featurize, predict, read_structures
from matexplore.errors import InputError
from matexplore.features import Extractor, Projection


def shuffled(structure, rng):
    return Structure.from_sites([structure[i] for i in rng.permutation(len(structure))])


def rotated(structure, rng):
    matrix = structure.lattice.matrix @ Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    return Structure(Lattice(matrix), structure.species, structure.frac_coords)


def moved_out_of_the_cell(structure, rng):
    shift = rng.random(3) + rng.integers(-3, 4, (len(structure), 3))
    return Structure(structure.lattice, structure.species, structure.frac_coords + shift)


def in_a_sheared_supercell(structure, rng):
    return structure * [[1, int(rng.integers(1, 4)), 0], [0, 2, 1], [0, 0, 1]]


def in_its_primitive_cell(structure, _):
    return structure.get_primitive_structure(tolerance=1e-3)


@pytest.mark.parametrize(
    "change",
    [shuffled, rotated, moved_out_of_the_cell, in_a_sheared_supercell, in_its_primitive_cell],
)
def test_features_do_not_depend_on_how_a_crystal_is_written(crystals, change):
    rng = np.random.default_rng(0)
    changed = {name: change(structure, rng) for name, structure in crystals.items()}
    assert np.allclose(featurize(changed), featurize(crystals), atol=1e-4)
    assert np.allclose(predict(changed), predict(crystals), atol=1e-4)


def test_a_saved_projection_places_a_crystal_alike_in_any_batch(crystals, tmp_path):
    together = featurize(crystals, save_projection=tmp_path / "p")
    assert together.shape == (5, 4)  # five points span four dimensions
    for name, structure in crystals.items():
        alone = featurize({name: structure}, projection=tmp_path / "p")
        assert np.allclose(alone, together.loc[[name]], atol=1e-4)


def test_a_projection_refuses_another_model(crystals, tmp_path):
    featurize(crystals, save_projection=tmp_path / "p")
    other = Extractor.load()
    other.network.hidden.bias.data += 1
    other.save(tmp_path / "other")
    with pytest.raises(InputError, match="another model"):
        featurize(crystals, projection=tmp_path / "p", model=tmp_path / "other")


def test_a_projection_holds_its_model(crystals, tmp_path):
    other = Extractor.load()
    other.network.hidden.bias.data += 1
    other.save(tmp_path / "other")
    expected = featurize(crystals, model=tmp_path / "other", save_projection=tmp_path / "p")
    both = featurize(crystals, model=tmp_path / "other", projection=tmp_path / "p")
    assert np.allclose(both, expected)
    (tmp_path / "other").unlink()
    found = featurize(crystals, projection=tmp_path / "p", save_projection=tmp_path / "again")
    assert np.allclose(found, expected)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "p").read_bytes()


def test_a_projection_whose_weights_are_damaged_is_refused(crystals, tmp_path):
    featurize(crystals, save_projection=tmp_path / "p")
    (tmp_path / "p").write_bytes((tmp_path / "p").read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        featurize(crystals, projection=tmp_path / "p")


def test_pca_agrees_with_the_singular_value_decomposition():
    x = np.random.default_rng(0).normal(size=(60, 20)) * np.arange(1, 21) + 5
    u, s, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    scores = Projection.fit(torch.from_numpy(x), 12)(torch.from_numpy(x))
    assert np.allclose(scores.abs(), abs(u * s)[:, :12])


def test_predictions_order_metal_semiconductor_and_insulator(crystals):
    gaps = predict(crystals)
    assert 0 <= gaps["Fe"] < 0.2
    assert gaps["GaAs"] < gaps["SrTiO3"] < gaps["NaCl"]


def test_predictions_follow_real_dft_gaps(data):
    structures = read_structures(data / "measured_gap/borlido.extxyz.xz")
    dft = {k: s.properties.get("band_gap_pbe") for k, s in structures.items()}
    errors = [abs(gap - dft[k]) for k, gap in predict(structures).items() if dft[k] is not None]
    assert len(errors) > 300
    assert np.mean(errors) < 0.55


@pytest.mark.cuda
def test_cuda_gives_the_same_features(crystals):
    on_cpu, on_cuda = (featurize(crystals, device=device) for device in ("cpu", "cuda"))
    assert np.allclose(on_cpu, on_cuda, atol=1e-3)


def test_elements_unseen_in_training_are_named(crystals, caplog):
    predict(crystals)
    assert "not trained on" not in caplog.text
    crystals["NaCl"].replace_species({"Na": "Fr"})
    predict(crystals)
    assert "not trained on Fr;" in caplog.text
