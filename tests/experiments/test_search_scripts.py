import ast
import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments.search import peers
from experiments.speed import device_speed


def test_errors_are_the_least_so_far_and_hits_count_every_trial():
    errors = np.repeat([[0.3, 0.05, 0.2], [9.0, 9.0, 0.15]], 10, axis=1)
    row = peers.means(errors)
    assert (row["error_10"], row["hits"]) == pytest.approx((4.65, 5))
    assert (row["error_30"], row["error_30_se"]) == pytest.approx((0.1, 0.05))


def test_the_comparison_runs_on_a_real_task(data, tmp_path):
    options = [
        "--studies",
        "batches",
        "--methods",
        "top 5",
        "random",
        "--first",
        "0",
        "--tasks",
        "1",
    ]
    peers.main([*options, "--output", str(tmp_path), "--cache", str(tmp_path)])
    hits = pd.read_csv(tmp_path / "peers.csv", index_col="method")["hits"]
    assert min(hits["auto"], hits["top 5"]) > hits["random"]


@pytest.mark.parametrize("card", [False, pytest.param(True, marks=pytest.mark.cuda)])
def test_every_device_timing_runs(capsys, tmp_path, card):
    device_speed.main(["--scale", "0", "--no-tests", "--output", str(tmp_path)])
    table = pd.read_csv(tmp_path / "device_speed.csv")
    assert list(table["job"]) == list(device_speed.JOBS)
    assert not card or table["difference"].max() < 0.01  # training differs most, by its rounding


@pytest.mark.parametrize(
    "script", sorted(Path(peers.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_the_scripts_use_only_public_names(script):
    """Those that a package's stub exports, which the API reference lists."""
    for node in ast.walk(ast.parse(script.read_text())):
        assert not isinstance(node, ast.Import) or "matexplore." not in ast.unparse(node)
        if script.name == "monte_carlo_speed.py":  # it times the bare kernel, as it does the peers'
            continue
        if isinstance(node, ast.ImportFrom) and node.module.startswith("matexplore"):
            package = importlib.import_module(node.module)
            public = dir(package) if "demo" in node.module else getattr(package, "__all__", [])
            public = [*public, "adachi"]
            assert {name.name for name in node.names} <= set(public), node.module
