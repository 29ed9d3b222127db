import subprocess
import sys

import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Pool, Target


def loaded_by(code):
    script = f"{code}\nimport sys; print(*{{name.split('.')[0] for name in sys.modules}})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["--help", "status FILE", "record FILE c1 -2.5"])
def test_quick_commands_load_nothing_heavy(pool, tmp_path, command):
    Campaign(pool, Target(1), path=tmp_path / "c.db")
    arguments = [str(tmp_path / "c.db") if word == "FILE" else word for word in command.split()]
    loaded = loaded_by(f"from matexplore.cli.app import run; assert run({arguments!r}) == 0")
    assert not loaded & {"torch", "numpy", "pandas", "pymatgen", "matplotlib"}


def test_nor_do_they_for_a_pending_recipe_or_a_goal_that_the_pool_holds(tmp_path):
    recipes = pd.DataFrame({"T": [300, 400, 500], "price": [3, 1, 2], "gas": ["air", "N2", "air"]})
    path = str(tmp_path / "c.db")
    goals = {"yield": Maximize(), "price": Minimize()}
    campaign = Campaign(Pool.from_table(recipes), goals, path=path)
    campaign.record({"1": 5})
    campaign.reserve("2")
    loaded = loaded_by(f"from matexplore.cli.app import run; assert run(['status', {path!r}]) == 0")
    assert "numpy" not in loaded


def test_numerical_cores_need_no_crystal_library_and_change_no_setting():
    loaded = loaded_by(
        "import torch\n"
        "state = lambda: (torch.get_default_dtype(), torch.get_num_threads(),"
        " torch.get_rng_state().tolist())\n"
        "before = state()\n"
        "import matexplore.search.presets, matexplore.search.models.alebo\n"
        "import matexplore.features.training.loop\n"
        "import matexplore.expansion.inversion.methods, matexplore.expansion.inversion.nested\n"
        "assert state() == before"
    )
    assert "botorch" in loaded
    assert not loaded & {"pymatgen", "spglib", "ase", "ax"}
