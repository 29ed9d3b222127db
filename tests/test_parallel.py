import os
import signal
import threading
import time

import pandas as pd
import pytest

from matexplore import Target, backtest, featurize, workers
from matexplore.campaign import backtesting
from matexplore.cli.app import run
from matexplore.errors import InputError, WorkerError
from matexplore.features.cgcnn import read_graphs
from matexplore.parallel import spread


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with pytest.importorskip("distributed").LocalCluster(n_workers=2, **options) as local:
        yield local


@pytest.fixture
def frames(tmp_path):
    """150 frames, of which the 70th is cut short."""
    texts = [
        f'1\nLattice="{3 + row / 100} 0 0 0 3 0 0 0 3"\n' + "Fe 0 0 0\n" * (row != 70)
        for row in range(150)
    ]
    (tmp_path / "many.extxyz").write_text("".join(texts))
    return tmp_path / "many.extxyz"


def test_results_do_not_depend_on_where_they_are_computed(
    pool, answers, frames, cifs, cluster, monkeypatch
):
    monkeypatch.setenv("MATEXPLORE_CACHE", "off")
    monkeypatch.setattr(read_graphs, "_GROUP_BYTES", 1000)
    results = []
    for where in ({"jobs": 1}, {"jobs": 2}, {"scheduler": cluster.scheduler_address}):
        with workers(**where):
            table = backtest(pool, answers, Target(3), trials=4, runs=3, batch=2)
            results.append((table, featurize([frames, cifs])))
            assert (os.getpid() in spread(lambda _: os.getpid(), range(4))) == (
                where == {"jobs": 1}
            )
    assert list(results[0][1].index[:149]) == [f"many:{row}" for row in range(150) if row != 70]
    for table, features in results[1:]:
        assert table.equals(results[0][0]) and features.equals(results[0][1])


def test_a_backtest_outlives_a_lost_worker(pool, answers, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    pool.to_frame().assign(gap=answers).to_csv("pool.csv")
    line = ["backtest", "--pool", "pool.csv", "--property", "gap", "--target", "3", "--trials", "6"]
    assert run([*line, "--runs", "12", "--jobs", "1", "-o", "alone.csv"]) == 0
    finished = []

    def kill_one_midway():
        while not (done := list(tmp_path.glob("backtests/*/*.json"))):
            time.sleep(0.01)
        os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        finished.append(len(done))

    threading.Thread(target=kill_one_midway, daemon=True).start()
    assert (
        run([*line, "--runs", "12", "--scheduler", cluster.scheduler_address, "-o", "b.csv"]) == 0
    )
    assert finished[0] < 12
    assert pd.read_csv("b.csv").equals(pd.read_csv("alone.csv"))


def test_an_interrupted_backtest_goes_on(pool, answers, tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    real = backtesting.loop.run
    calls = []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    def search(target):
        return backtest(pool, answers, Target(target), trials=2, runs=4)

    whole = search(3)
    other = search(5)
    monkeypatch.setattr(backtesting.loop, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        search(3)
    assert search(5).equals(other) and len(calls) == 7
    assert search(3).equals(whole) and len(calls) == 9
    assert not list(tmp_path.glob("backtests/*"))


def test_interrupted_featurising_goes_on_inside_a_file(frames, tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    monkeypatch.setattr(read_graphs, "_GROUP_BYTES", 1000)
    real = read_graphs._describe
    calls = []

    def interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == 100:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(read_graphs, "_describe", interrupted)
    with workers(jobs=1):
        with pytest.raises(KeyboardInterrupt):
            featurize(frames)
        assert len(featurize(frames)) == 149
    assert len(calls) == 100 + 149 - 64


def test_a_dead_process_and_a_bad_choice_are_named():
    with workers(jobs=2), pytest.raises(WorkerError, match="died"):
        list(spread(os._exit, [1, 1]))
    with pytest.raises(InputError, match="at least 1"), workers(jobs=0):
        pass
