import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pytest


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


def test_the_device_timings_need_only_the_torch_libraries():
    absent = ["ase", "ax", "lazy_loader", "pandas", "pymatgen", "rich", "safetensors", "spglib"]
    script = Path(peers.__file__).with_name("device_speed.py")
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
        f"sys.argv = ['', '--scale', '0.001']; runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.count(": CPU ") == 9, done.stderr
