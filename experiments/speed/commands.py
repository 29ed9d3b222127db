"""Time each command and its Python call, at the usual size and at ten times that.

A command's time is from start to exit, and its memory is the peak of its largest process. A Python
call starts with the libraries loaded, and its memory is what it adds to them. Each has a process
and a folder of its own. `challenge`, which waits for a player, is left out. Run this on an idle
Linux machine.
"""

import argparse
import compileall
import contextlib
import importlib
import logging
import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

from experiments import RESULTS, ROOT
from experiments.speed.command_inputs import Inputs
from experiments.speed.command_jobs import jobs

TABLE = RESULTS / "commands.csv"
SCALES = (1, 10)
# matexplore imports these when it first needs them, which a long session does not notice.
LIBRARIES = ("ase.io.extxyz", "matplotlib.figure", "numba", "rdkit.Chem", "scipy.optimize")
QUICK_SECONDS = 0.5  # a command this short is at the mercy of noise, so the best of a few counts
QUICK_REPEATS = 3

# Linux counts a parent's memory in the peak of its child, so a small process starts each command.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def in_a_fork(function: Callable[..., Cost | None], *arguments: object) -> Cost | None:
    """So that no job finds what another has left in memory."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = os.fork()
    if not child:
        try:
            sender.send(function(*arguments))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)  # an orderly exit would wait for idle workers, which end with their parent
    os.waitpid(child, 0)
    if not receiver.poll():
        raise RuntimeError(f"{function.__name__}{arguments} failed")
    return receiver.recv()


@contextlib.contextmanager
def folder_for(name: str, inputs: Inputs) -> Iterator[None]:
    words = shlex.split(jobs(inputs.scale)[name].line)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        in_a_fork(inputs.copy_here, [word.removeprefix("./") for word in words])
        yield


def command_cost(name: str, inputs: Inputs) -> Cost:
    words = shlex.split(jobs(inputs.scale)[name].line)
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "matexplore", *words]
    with folder_for(name, inputs):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def call_cost(name: str, scale: int) -> Cost:
    call = jobs(scale)[name].call
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    began = time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    cpu_seconds = sum(sum(process.cpu_times()[:4]) for process in family)  # all since the fork
    return Cost(seconds, cpu_seconds, peak_mib=(peak - held) / 1024)


def measured(name: str, inputs: Inputs) -> dict[str, object]:
    job = jobs(inputs.scale)[name]
    if job.compiles and inputs.scale == SCALES[0]:
        with folder_for(name, inputs):
            in_a_fork(call_cost, name, inputs.scale)
    costs = [command_cost(name, inputs)]
    while costs[0].seconds < QUICK_SECONDS and len(costs) < QUICK_REPEATS:
        costs.append(command_cost(name, inputs))
    row = {"job": name, "scale": inputs.scale, **min(costs)._asdict()}
    if job.call is not None:
        with folder_for(name, inputs):
            cost = in_a_fork(call_cost, name, inputs.scale)
        row |= {f"python_{key}": value for key, value in cost._asdict().items()}
    return row


def store(row: dict[str, object], path: Path) -> None:
    """In place of any earlier row of that job and scale. Rows are in the order of the jobs."""
    earlier = pd.read_csv(path).to_dict("records") if path.exists() else []
    rows = {(one.get("job"), one["scale"]): one for one in [*earlier, row]}
    keys = [(name, scale) for name in jobs(SCALES[0]) for scale in SCALES]
    table = pd.DataFrame([rows[key] for key in keys if key in rows])
    table.round(3).to_csv(path, index=False)


def main() -> None:
    names = list(jobs(SCALES[0]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--output", type=Path, default=TABLE, help="its other rows stay")
    parser.epilog = f"The jobs are {', '.join(names)}."
    args = parser.parse_args()
    compileall.compile_dir(ROOT / "matexplore", quiet=1)  # as pip does when it installs
    os.environ["MATEXPLORE_CACHE"] = "off"
    logging.disable(logging.WARNING)
    # It tidies up after the workers of a fork, and would say so each time.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    for library in LIBRARIES:
        importlib.import_module(library)
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            inputs = Inputs(Path(folder), scale)
            for name in filter(jobs(scale).__contains__, args.only):
                row = measured(name, inputs)
                store(row, args.output)
                print(
                    *(f"{x:.2f}" if isinstance(x, float) else x for x in row.values()), flush=True
                )


if __name__ == "__main__":
    main()
