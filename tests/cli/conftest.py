import shlex

import pandas as pd
import pytest

from matexplore.cli.app import run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, pool, answers, known):
    """Runs a command line in a folder that holds pool.csv, answers.csv and known.csv."""
    monkeypatch.chdir(tmp_path)
    pool.to_frame().to_csv("pool.csv")
    for name, values in [("answers.csv", answers), ("known.csv", known)]:
        pd.Series(values, name="gap").rename_axis("id").to_csv(name)

    def call(line, fails=False):
        status = run(shlex.split(line))
        (out, err) = capsys.readouterr()
        assert bool(status) == fails, err
        return err if fails else out

    return call
