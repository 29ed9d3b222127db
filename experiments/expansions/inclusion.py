"""Whether the clusters that a method calls likely are true, and how often it gives a wrong answer.

The data are Arnold's five ECIs on 80 structures under Gaussian noise, with equal pools for all.
"""

import pandas as pd
import torch

from experiments import RESULTS
from experiments.expansions.arnold_data import LARGE_POOL, POOL, SIGMAS, Case
from matexplore.expansion import invert
from matexplore.expansion.inversion import UnresolvedError

POOLS = {"100": POOL, "1,000": LARGE_POOL}
LEVELS = SIGMAS[:3]
SEEDS = 4


def rows():
    for name, pool in POOLS.items():
        for level in LEVELS:
            for seed in range(SEEDS):
                case = Case(80, "G", level, seed, draw=seed, pool=pool)
                for method in "sparse", "recipe":
                    row = {"pool": name, "noise": level, "seed": seed, "method": method}
                    try:
                        fit = invert(
                            case.exact.X,
                            case.values,
                            method=method,
                            generator=torch.Generator().manual_seed(seed),
                        )
                    except UnresolvedError:
                        yield row | {"answer": "unresolved"}
                        continue
                    truth = set(case.exact.truth)
                    chosen = set(fit.support.tolist())
                    likely = set((fit.probability >= 0.9).nonzero()[:, 0].tolist())
                    answer = (
                        "unresolved" if fit.doubtful else "right" if chosen == truth else "wrong"
                    )
                    yield row | {
                        "answer": answer,
                        "likely": len(likely),
                        "true": len(likely & truth),
                    }


if __name__ == "__main__":
    table = pd.DataFrame(rows())
    table.to_csv(RESULTS / "inclusion.csv", index=False)
    groups = table.groupby(["pool", "method"])
    print(
        groups[["likely", "true"]].sum().join(groups["answer"].value_counts().unstack(fill_value=0))
    )
