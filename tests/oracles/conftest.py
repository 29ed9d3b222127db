import os
import time
from pathlib import Path

import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Pool


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a shell script into the test's folder, which it knows as $HERE."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HERE", str(tmp_path))

    def write(body, name="measure.sh"):
        Path(name).write_text(f"#!/bin/bash\n{body}\n")
        os.chmod(name, 0o755)  # noqa: PTH101
        return f"./{name}"

    return write


@pytest.fixture
def line(tmp_path):
    """Makes c.db, a random search of 30 candidates whose ids count from 1."""

    def make(goal=None, **options):
        pool = Pool.from_table(pd.DataFrame({"T": range(400, 700, 10)}))
        if goal is None:
            options |= {"method": "random", "property_name": "y"}
        return Campaign(pool, goal or Maximize(), path=tmp_path / "c.db", **options)

    return make


@pytest.fixture
def logged(tmp_path):
    """The words that a script has appended to $HERE/log."""
    file = tmp_path / "log"
    return lambda: file.read_text().split() if file.exists() else []


@pytest.fixture
def soon():
    """Whether a condition comes true within a generous time."""

    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)
        return bool(condition())

    return wait
