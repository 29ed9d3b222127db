"""The time of a whole campaign beside PHYSBO's, and that of the quick commands."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from experiments import RESULTS
from experiments.search.peers import METHODS
from experiments.search.search_tasks import REPORTED, task
from matexplore import Campaign


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def campaigns(tasks: int) -> list[tuple[str, float, str, float]]:
    """The mean over the same tasks, with the libraries imported beforehand."""
    import physbo  # noqa: F401

    problems = [task("adachi2021", REPORTED + number) for number in range(tasks)]
    for name in ("auto", "PHYSBO"):
        METHODS[name](problems[0])
    times = {
        name: statistics.mean(seconds(partial(METHODS[name], problem)) for problem in problems)
        for name in ("auto", "PHYSBO")
    }
    return [("30 trials", times["auto"], "PHYSBO", times["PHYSBO"])]


def commands() -> list[tuple[str, float, str, float]]:
    """The median of five new processes."""

    def median(*arguments: str) -> float:
        call = partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )
        return statistics.median(seconds(call) for _ in range(5))

    problem = task("adachi2021", REPORTED)
    importing = median("-c", "import torch")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/c.db"
        campaign = Campaign(problem.pool, problem.goal, path=path)
        campaign.record({problem.pool.ids[row]: problem.values[row] for row in problem.known})
        lines = [["--help"], ["record", path, problem.pool.ids[0], "1"], ["status", path]]
        return [(c[0], median("-m", "matexplore", *c), "import torch", importing) for c in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2)
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args()
    rows = commands() + campaigns(args.tasks)
    table = pd.DataFrame(rows, columns=["job", "seconds", "peer", "peer_seconds"])
    table["speed"] = table["peer_seconds"] / table["seconds"]
    table.to_csv(args.output / "search_speed.csv", index=False, float_format="%.3g")
    print(f"{torch.get_num_threads()} threads\n{table.to_string(index=False, float_format='%.3g')}")


if __name__ == "__main__":
    main()
