"""Trade-offs beside BayBE, cheap and costly measurements, and the honesty of the stopping rule."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from experiments import RESULTS
from experiments.data import gap_data
from experiments.search import pool_tasks
from matexplore import Campaign, Maximize, Minimize, Pool, spread
from matexplore.search import hypervolume

SIGNS = {"redoxmers": [-1, -1, -1], "dye_lasers": [1, -1, 1], "optical": [1, 1]}
KNOWN = 10
TRIALS = 30
MOST_TRIALS = 400


@cache
def trade_off(name: str) -> tuple[Pool, pd.DataFrame, pd.DataFrame]:
    """The pool, the table that BayBE gets, and the answers."""
    table = pd.read_csv(gap_data.folder() / f"tradeoffs/{name}.csv")
    inputs = table.iloc[:, : -len(SIGNS[name])]
    answers = table.iloc[:, -len(SIGNS[name]) :]
    if name != "optical":
        pool = Pool.from_table(inputs)
        return pool, inputs, answers.set_axis(pool.ids)
    pool = pool_tasks.task("electron_mass", 0).pool
    pool = pool.take(pd.Index(pool.ids).get_indexer(table["id"]))
    return pool, pd.DataFrame(pool.blocks["descriptors"].values), answers.set_axis(pool.ids)


def ours(name: str, known: list[int]) -> list[int]:
    pool, _, answers = trade_off(name)
    goals = {
        c: Maximize() if s > 0 else Minimize() for c, s in zip(answers, SIGNS[name], strict=True)
    }
    campaign = Campaign(pool, goals)
    by_id = answers.to_dict("index")
    campaign.record({pool.ids[row]: by_id[pool.ids[row]] for row in known})
    made = campaign.run(lambda candidate: by_id[candidate.id], TRIALS)
    return answers.index.get_indexer(made["id"].unique()).tolist()


def baybe(name: str, known: list[int]) -> list[int]:
    """`ParetoObjective` at its defaults, on the categories or the composition's descriptors."""
    from baybe import Campaign, Settings
    from baybe.objectives import ParetoObjective
    from baybe.parameters import CustomDiscreteParameter
    from baybe.targets import NumericalTarget

    _, inputs, answers = trade_off(name)
    x = pd.get_dummies(inputs, dtype=float)
    x = ((x - x.min()) / (x.max() - x.min())).dropna(axis=1).rename(index=str, columns=str)
    x += 1e-9 * np.random.default_rng(0).normal(size=x.shape)  # BayBE refuses equal rows
    targets = [
        NumericalTarget(c, minimize=s < 0) for c, s in zip(answers, SIGNS[name], strict=True)
    ]
    space = CustomDiscreteParameter("row", x).to_searchspace()
    campaign = Campaign(space, ParetoObjective(targets), allow_recommending_already_measured=False)
    rows = []
    new = known
    with Settings(random_seed=0):
        while len(rows) < TRIALS:
            campaign.add_measurements(answers.iloc[new].assign(row=list(map(str, new))))
            new = list(map(int, campaign.recommend(1)["row"]))
            rows += new
    return rows


def search(method: Callable[[str, list[int]], list[int]], case: tuple[str, int]) -> dict:
    torch.set_num_threads(1)
    name, start = case
    merits = trade_off(name)[2].to_numpy() * SIGNS[name]
    known = np.random.default_rng([78, start]).choice(len(merits), KNOWN, replace=False).tolist()
    began = time.process_time()
    rows = method(name, known)
    seconds = time.process_time() - began
    medians = np.median(merits, axis=0)
    share = hypervolume(merits[known + rows], medians) / hypervolume(merits, medians)
    return {"pool": name, "method": method.__name__, "share": share, "seconds": seconds}


def trade_offs(starts: range, with_baybe: int) -> pd.DataFrame:
    rows = []
    for method, count in ((ours, len(starts)), (baybe, with_baybe)):
        cases = [(name, start) for name in SIGNS for start in starts[:count]]
        rows += spread(partial(search, method), cases, is_long=True)
    figures = {"starts": "count", "share": "mean", "share_se": "sem"}
    table = pd.DataFrame(rows).groupby(["pool", "method"], sort=False)
    return table["share"].agg(**figures).assign(seconds=table["seconds"].median())


def hours_to_the_best(cheap: str, case: tuple[int, list[int]]) -> dict:
    """With the starts at both fidelities, as in the paper. Only the mean costs are known ahead."""
    torch.set_num_threads(1)
    (seed, start) = case
    (pool, table) = pool_tasks.frameworks()
    names = ["high"] if cheap == "none" else ["high", "low"]
    values = table[[f"selectivity_{name}" for name in names]].set_axis(names, axis=1)
    hours = table[[f"cost_{name}_min" for name in names]].set_axis(names, axis=1) / 60
    if cheap == "shuffled":
        values["low"] = np.random.default_rng(seed).permutation(values["low"])
    campaign = Campaign(pool, Maximize(), property_name="high", costs=hours.mean().to_dict())
    campaign.record(values.iloc[start].to_dict("index"))
    made = [(pool.ids[row], name) for row in start for name in names]
    while (values["high"].idxmax(), "high") not in made and len(made) < MOST_TRIALS:
        picks = campaign.suggest()
        pick = picks["id"][0], picks.get("property", ["high"])[0]
        made.append(pick)
        campaign.record({pick[0]: {pick[1]: values.at[pick]}})
    counts = {name: sum(asked == name for _, asked in made) for name in ("high", "low")}
    return {"cheap": cheap, "hours": sum(hours.at[pick] for pick in made), **counts}


def costs(count: int, is_development: bool) -> pd.DataFrame:
    published = pd.read_csv(gap_data.folder() / "fidelity/cofs_published_runs.csv")[:count]
    starts = published.filter(like="start_row").to_numpy().tolist()
    rng = np.random.default_rng(0)
    if is_development:
        starts = [rng.choice(608, 3, replace=False).tolist() for _ in starts]
    rows = [{"cheap": "Gantzler 2023", "hours": hours} for hours in published["mfbo_hours"]]
    for cheap in ("real", "shuffled", "none"):
        rows += spread(partial(hours_to_the_best, cheap), list(enumerate(starts)), is_long=True)
    table = pd.DataFrame(rows).groupby("cheap", sort=False)
    return table.mean().assign(hours_se=table["hours"].sem(), median_hours=table["hours"].median())


def forecasts(case: tuple[str, int]) -> list[dict]:
    """Every ten trials, at several margins: what is said, and whether a better one was left."""
    torch.set_num_threads(1)
    task = pool_tasks.task(*case)
    rows = []
    campaign = Campaign(task.pool, task.goal)
    values = pd.Series(task.values, task.pool.ids)
    campaign.record(values.iloc[task.known])
    for _ in range(4):
        campaign.run(lambda candidate: values[candidate.id], 10)
        gap = task.goal.loss(campaign.status()["best"]["value"]) - task.goal.loss(values).min()
        for margin in values.std() * np.array([0, 0.25, 1]):
            rows.append(
                {
                    "said": campaign.chance_of_better(margin),
                    "was_left": gap > margin,
                    "margin": bool(margin),
                }
            )
    return rows


def stopping(starts: range, set_names: Sequence[str]) -> pd.DataFrame:
    """By the band in which it lies, the mean chance given and the share that came true."""
    cases = [(n, start) for s in set_names for n in pool_tasks.names_in(s) for start in starts]
    runs = zip(cases, spread(forecasts, cases, is_long=True), strict=True)
    table = pd.DataFrame(
        row | {"set": pool_tasks.index()[name]["set"]} for (name, _), rows in runs for row in rows
    )
    labels = ["0-10%", "10-30%", "30-60%", "60-100%"]
    table["band"] = pd.cut(table["said"], [-1, 0.1, 0.3, 0.6, 1], labels=labels)
    bands = pd.concat([table, table.assign(set="all")]).groupby(["set", "margin", "band"])
    return bands[["said", "was_left"]].mean().assign(cases=bands.size())


def main(arguments: Sequence[str] | None = None) -> None:
    names = ["trade_offs", "costs", "stopping"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=names, default=names)
    parser.add_argument("--development", action="store_true", help="other starts; saves nothing")
    parser.add_argument("--starts", type=int, help="20, 100 and 5 for the three studies")
    parser.add_argument("--baybe", type=int, default=1, help="starts on which BayBE runs too")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    starts = pool_tasks.DEVELOPMENT if args.development else pool_tasks.REPORTED
    sets = ["development"] if args.development else ["development", "test"]
    studies = {
        "trade_offs": lambda: trade_offs(starts[: args.starts or 20], args.baybe),
        "costs": lambda: costs(args.starts or 100, args.development),
        "stopping": lambda: stopping(starts[: args.starts or 5], sets),
    }
    for name in args.studies:
        table = studies[name]()
        print(table.to_string(float_format="%.3g"), flush=True)
        if not args.development:
            table.to_csv(args.output / f"{name}.csv", float_format="%.4g")


if __name__ == "__main__":
    main()
