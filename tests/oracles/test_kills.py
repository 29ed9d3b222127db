"""Each loop is killed at random moments, by each signal."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from ase.io import read

SIGNALS = [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL, signal.SIGINT]
# Beside itself, it starts a process in a group of its own, and an orphan.
PROGRAM = """
echo "$2" >> "$HERE/log"
timeout 200 sleep 200 &
(sleep 200 &)
sleep 0.3
"""
ENERGY = """awk 'NR==7 {n = $1 + $2; print n * (-3 - 0.2 * $1 * $2 / n / n)}' "$1" """
ALLOY = "ce run --lattice fcc --a 3.8 --species Cu,Au --max-cells 4 --structures 14 -o alloy"


def start(line):
    environment = os.environ | {"STARTED_IN": str(Path.cwd())}
    return subprocess.Popen(
        [sys.executable, "-m", "matexplore", *line.split()],
        env=environment,
        preexec_fn=lambda: [signal.signal(one, signal.SIG_DFL) for one in SIGNALS if one != 9],
    )


def still_running():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STARTED_IN") == str(Path.cwd()):
                found.append(process.cmdline())
    return found


def kill_by_each_signal(line, results, logged, soon):
    """Returns how many runs were cut short, at most."""
    generator = random.Random(0)
    for number in generator.sample(SIGNALS, len(SIGNALS)):
        before = results()
        begun = len(logged())
        with start(line) as process:
            assert soon(lambda begun=begun: len(logged()) > begun)
            time.sleep(generator.uniform(0, 0.45))
            process.send_signal(number)
        assert process.returncode != 0
        assert soon(lambda: not still_running(), seconds=10), still_running()
        assert before.items() <= results().items()
    with start(line) as process:
        assert process.wait() == 0
    assert soon(lambda: not still_running(), seconds=10), still_running()
    return 2 * len(SIGNALS)


def test_run(script, line, logged, soon):
    campaign = line()

    def results():
        table = campaign.observations()
        assert table["id"].is_unique
        return dict(zip(table["id"], table["value"], strict=True))

    command = script(PROGRAM + 'echo "$2"')
    cut = kill_by_each_signal(
        f"run c.db --trials 16 --jobs 2 --command {command}", results, logged, soon
    )
    assert results() == {name: int(name) for name in logged()}
    assert len(results()) == 16 and len(logged()) <= 16 + cut
    assert not campaign.status()["pending"]


def test_ce_run(script, logged, soon):
    def results():
        return {path.stem: path.stat().st_mtime_ns for path in Path().glob("alloy/runs/[!.]*")}

    command = script(PROGRAM + ENERGY)
    cut = kill_by_each_signal(f"{ALLOY} --jobs 2 --command {command}", results, logged, soon)
    assert len(results()) == 14 and len(logged()) <= 14 + cut
    assert not list(Path("alloy/failed").iterdir())
    for name in results():
        atoms = read(f"alloy/runs/{name}.extxyz")
        x = atoms.symbols.count("Au") / len(atoms)
        expected = len(atoms) * (-3 - 0.2 * x * (1 - x))
        assert atoms.get_potential_energy() == pytest.approx(expected, rel=1e-5)


def test_the_workers_of_spread_end_with_their_parent(script, logged, soon):
    code = (
        "import os, time, matexplore\n"
        "def nap(_): print(os.getpid(), file=open('log', 'a'), flush=True); time.sleep(200)\n"
        "with matexplore.workers(jobs=2): list(matexplore.spread(nap, range(2)))"
    )
    environment = os.environ | {"STARTED_IN": str(Path.cwd())}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as process:
        assert soon(lambda: len(logged()) == 2)
        assert len(still_running()) >= 3
        process.kill()
    assert soon(lambda: not still_running(), seconds=10), still_running()


def test_a_time_out_ends_even_what_ignores_sigterm(script, line, logged):
    from matexplore import Program

    program = Program(script("trap '' TERM; sleep 200 & echo $! >> $HERE/log; wait"), timeout=1)
    assert "time-out" in line().run(program, trials=1)["note"][0]
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(logged()[0])).status() == psutil.STATUS_ZOMBIE
