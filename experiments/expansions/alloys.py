"""Real alloys: errors beside trainstation, chosen cutoffs, and replays of `ce suggest`.

Errors are in meV, and `_se` is a standard error over folds, draws or replays.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

from experiments import RESULTS
from experiments.data import alloy_data
from experiments.data.alloy_data import SETS, Alloy
from matexplore.expansion import (
    ClusterExpansion,
    above_hull,
    pick_for_error,
    pick_for_hull,
    unseen_rows,
)
from matexplore.expansion.inversion import row_groups

PEERS = (
    "least-squares",
    "ridge",
    "bayesian-ridge",
    "lasso",
    "rfe",
    "ardr",
)  # omp is 100 times slower
SHUFFLES = 3
FEW = 80
START = 10
BATCH = 5

Rows = np.ndarray


def rmse(errors: torch.Tensor) -> float:
    return float(errors.square().mean().sqrt())


def held_out_error(alloy: Alloy, method: str, seen: Rows, held: Rows) -> float:
    if method == "matexplore":
        return rmse(alloy.X[held] @ alloy.fit(seen).eci - alloy.y[held])
    import trainstation

    # The peers penalise every column, so the large trend with composition is taken out for them.
    trend = (
        alloy.shares
        @ torch.linalg.lstsq(alloy.shares[seen], alloy.y[seen], driver="gelsd").solution
    )
    X = alloy.X.numpy()
    y = (alloy.y - trend).numpy()
    logging.getLogger("trainstation").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        eci = trainstation.fit(X[seen], y[seen], method, check_condition=False)["parameters"]
    return rmse(torch.from_numpy(X[held] @ eci - y[held]))


def beside_peers(name: str, args: argparse.Namespace) -> Iterator[dict[str, object]]:
    alloy = alloy_data.load(name)
    rng = np.random.default_rng(args.seed)
    groups = row_groups(alloy.X)
    rows = np.arange(len(alloy.y))
    shuffles = [(rng.permutation(groups.max() + 1) % 10)[groups] for _ in range(SHUFFLES)]
    folds = [(rows[fold != k], rows[fold == k]) for fold in shuffles for k in range(10)]
    draws = [np.split(rng.permutation(rows), [FEW]) for _ in range(args.repeats)]
    for test, splits, peers in [("10-fold", folds, args.peers), (f"from {FEW}", draws, ["ardr"])]:
        errors = {
            method: np.array(
                Parallel(args.jobs)(delayed(held_out_error)(alloy, method, *s) for s in splits)
            )
            for method in ["matexplore", *peers]
        }
        ours = errors.pop("matexplore")
        peer = min(errors, key=lambda method: errors[method].mean())
        summary = (
            _mean("ours", ours) | _mean("peer", errors[peer]) | _mean("ratio", ours / errors[peer])
        )
        if test == "10-fold":  # the shuffles reuse the data, so they do not narrow the error bar
            summary = {k: v * SHUFFLES**0.5 if k.endswith("_se") else v for k, v in summary.items()}
        yield {"set": name, "clusters": len(alloy.space), "test": test, "best": peer, **summary}


def chosen_cutoffs(name: str, args: argparse.Namespace) -> dict[str, object]:
    file, key, _ = SETS[name]
    model = ClusterExpansion.fit(
        alloy_data.path(file), alloy_data.lattice(name), key, seed=args.seed
    )
    table = model.fitted_to().table
    squares = (1000 * (table["held_out"] - table["value"])) ** 2
    return {
        "set": name,
        "cutoffs": " ".join(f"{cutoff:.1f}" for cutoff in model.training.chosen_cutoffs),
        "clusters": len(model.space),
        "rmse": squares.mean() ** 0.5,
        "rmse_se": squares.sem() / (2 * squares.mean() ** 0.5),
        "coverage": model.training.coverage,
    }


def error_replay(alloy: Alloy, seed: int) -> tuple[float, list[float]]:
    """The error of FEW random structures, and that after START, START + BATCH, ... suggested.

    A quarter of the database is the test, which neither may compute.
    """
    test, pool = np.split(
        np.random.default_rng(seed).permutation(len(alloy.y)), [len(alloy.y) // 4]
    )
    known = list(pool[:START])
    errors = []
    while len(known) <= FEW:
        fit = alloy.fit(known)
        errors.append(rmse(alloy.X[test] @ fit.eci - alloy.y[test]))
        fresh = pool[unseen_rows(alloy.X[known], alloy.X[pool])]
        known += list(fresh[pick_for_error(fit, alloy.X[fresh], BATCH)[0]])
    return held_out_error(alloy, "matexplore", pool[:FEW], test), errors


def hull_replay(alloy: Alloy, seed: int) -> tuple[int, int, float]:
    """The size of the DFT hull, the calculations that find all of it, and random order's mean."""
    x = alloy.shares.numpy()
    y = alloy.y.numpy()
    generator = torch.manual_seed(seed)
    wanted = set(np.flatnonzero(above_hull(x, y[:, None]) == 0))
    known = list(np.random.default_rng(seed).permutation(len(y))[:START])
    while not wanted <= set(known):
        fresh = np.array(unseen_rows(alloy.X[known], alloy.X), dtype=int)
        if not len(fresh):  # the rest look like computed ones to these clusters
            known += [row for row in range(len(y)) if row not in known]
            break
        picks, _ = pick_for_hull(
            alloy.fit(known), alloy.X[fresh], x[fresh], (x[known], y[known]), BATCH, generator
        )
        known += list(fresh[picks])
    last = max(map(known.index, wanted)) + 1
    return len(wanted), last, len(wanted) * (len(y) + 1) / (len(wanted) + 1)


def replays(name: str, args: argparse.Namespace) -> dict[str, object]:
    alloy = alloy_data.load(name)
    seeds = range(args.seed, args.seed + args.repeats)
    run = Parallel(args.jobs)
    random, curves = map(
        np.array, zip(*run(delayed(error_replay)(alloy, s) for s in seeds), strict=True)
    )
    counts = np.arange(START, FEW + 1, BATCH)
    reached = counts[curves.mean(0) <= random.mean()]
    hulls = np.array(run(delayed(hull_replay)(alloy, seed) for seed in seeds[: args.hull_repeats]))
    return {
        "set": name,
        **_mean(f"random_{FEW}", random),
        **_mean("suggested_55", curves[:, counts == 55][:, 0]),
        "needed": reached[0] if len(reached) else np.nan,
        "hull_size": hulls[0, 0],
        **_mean("hull_found_after", hulls[:, 1]),
        "random_order": hulls[0, 2],
    }


def _mean(name: str, values: np.ndarray) -> dict[str, float]:
    return {name: values.mean(), f"{name}_se": pd.Series(values).sem()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "cutoffs", "suggest"])
    parser.add_argument("--peers", nargs="+", default=PEERS)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--hull-repeats", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 is one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    parts = {
        "peers": (row for name in SETS for row in beside_peers(name, args)),
        "cutoffs": (chosen_cutoffs(name, args) for name in SETS),
        "suggest": (replays(name, args) for name in ("AgPd", "CuAgAu")),
    }
    for part in args.parts:
        table = pd.DataFrame(parts[part])
        table.to_csv(args.output / f"alloys_{part}.csv", index=False, float_format="%.4g")
        print(f"\n{part}\n{table.to_string(index=False, float_format='%.4g')}", flush=True)


if __name__ == "__main__":
    main()
