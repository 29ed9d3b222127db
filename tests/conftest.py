import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from pymatgen.core import Lattice, Structure

from matexplore import Pool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The matrices are small, and several workers share the cores.
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["MATEXPLORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_runtest_setup(item):
    has_card = torch.cuda.is_available() or os.environ.get("NUMBA_ENABLE_CUDASIM")
    if item.get_closest_marker("cuda") and not has_card:
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("MATEXPLORE_DATA"):
        pytest.skip("MATEXPLORE_DATA is not set")
    return Path(os.environ["MATEXPLORE_DATA"]).resolve()


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def crystals():
    """Cubic cells whose twelfth neighbour is tied, and a triclinic one with no symmetry."""
    cubic = Lattice.cubic
    origin = [0, 0, 0]
    center = [0.5, 0.5, 0.5]
    build = Structure.from_spacegroup
    return {
        "SrTiO3": build(221, cubic(3.905), ["Sr", "Ti", "O"], [origin, center, [0.5, 0.5, 0]]),
        "NaCl": build(225, cubic(5.64), ["Na", "Cl"], [origin, center]),
        "GaAs": build(216, cubic(5.653), ["Ga", "As"], [origin, [0.25, 0.25, 0.25]]),
        "Fe": build(229, cubic(2.87), ["Fe"], [origin]),
        "skew": Structure(
            Lattice.from_parameters(4.1, 4.9, 5.6, 81, 97, 108),
            ["Zn", "O", "S", "Li"],
            [[0.02, 0.1, 0.05], [0.4, 0.33, 0.2], [0.7, 0.8, 0.55], [0.2, 0.45, 0.75]],
        ),
    }


@pytest.fixture
def cifs(crystals, tmp_path):
    folder = tmp_path / "cifs"
    folder.mkdir()
    for name, structure in crystals.items():
        structure.to(str(folder / f"{name}.cif"))
    return folder


@pytest.fixture
def pool():
    features = np.random.default_rng(0).normal(size=(120, 3))
    return Pool([f"c{row}" for row in range(120)], features)


@pytest.fixture
def answers(pool):
    x = pool.features
    return dict(zip(pool.ids, (3 + x[:, 0] + 0.5 * np.sin(2 * x[:, 1])).tolist(), strict=True))


@pytest.fixture
def known(answers):
    return dict(list(answers.items())[:12])
