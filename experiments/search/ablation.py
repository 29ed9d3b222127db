"""What each part of the default search is worth: it is taken away, on the development pools.

Methods differ far more from pool to pool than from start to start, so each standard error is that
of the paired differences across the pools.
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from experiments import RESULTS
from experiments.search import pool_tasks, pools
from matexplore import workers

IMPROVEMENT = "matexplore.search.acquisition.improvement"
MODELS = "matexplore.search.models"

# By the name of a part, what takes it away.
REMOVALS = {
    "nothing": {},
    "the doubled sd": {f"{IMPROVEMENT}._SD_FACTOR_AT_EXTREME": 1},
    "the upper quartile as the bar": {f"{IMPROVEMENT}._GOOD_QUANTILE": 1},
    "the density": {f"{IMPROVEMENT}._DENSITY_POWER": 0},
    "all three (textbook expected improvement)": {
        f"{IMPROVEMENT}._SD_FACTOR_AT_EXTREME": 1,
        f"{IMPROVEMENT}._GOOD_QUANTILE": 1,
        f"{IMPROVEMENT}._DENSITY_POWER": 0,
    },
    "the compression of tails": {f"{MODELS}.warps._compressions": lambda *_: []},
    "the trend in one prediction": {f"{MODELS}.prior._LEAD_CHANCE": 1e-30},
    "the average over GPs": {f"{MODELS}.fit._MOST_TO_AVERAGE": 0},
    "the reining in of far inputs": {"matexplore.search.space._USUAL_SDS": np.inf},
}


def search_without(part: str, case: pools.Case) -> dict[str, float]:
    with ExitStack() as patches:
        for name, value in REMOVALS[part].items():
            patches.enter_context(patch(name, value))
        return pools.search(case)


def ablation(names: Sequence[str], starts: Sequence[int]) -> pd.DataFrame:
    cases = [(name, start) for name in names for start in starts]
    means = {}
    for part in REMOVALS:
        runs = pools.run(partial(search_without, part), cases, label=f"Without {part}")
        means[part] = runs.groupby([name for name, _ in cases]).mean()
    rows = {}
    for part, own in means.items():
        change = own - means["nothing"]
        rows[part] = {
            "rank": np.exp(own["log_rank"].mean()),
            "log_rank_change": change["log_rank"].mean(),
            "log_rank_change_se": change["log_rank"].sem(),
            "top_share": own["top_share"].mean(),
            "top_share_change_se": change["top_share"].sem(),
        }
    return pd.DataFrame(rows).T.rename_axis("without")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", nargs="+", help="by default all 28")
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    names = args.pools or pool_tasks.names_in("development")
    with workers(args.jobs):
        table = ablation(names, pool_tasks.REPORTED[: args.starts])
    table.to_csv(args.output / "ablation.csv", float_format="%.4g")
    print(table.to_string(float_format="%.3g"))


if __name__ == "__main__":
    main()
