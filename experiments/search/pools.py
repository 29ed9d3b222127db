"""The default search on real pools, with one setting.

Studies: `search` (beside random search and the stored runs of the peers), `pace` (the trials needed
to match BayBE, whose picks are kept in the output folder), `slips` (one known value is multiplied
by 100), `coverage` (of the 90% intervals) and `speed` (beside BayBE, in this run).

`--set` names the pools. Settings are chosen on `development`; `test` is only for reporting.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from experiments import RESULTS
from experiments.data import gap_data
from experiments.search import peer_methods, pool_tasks
from experiments.search.peers import ours
from experiments.search.pool_tasks import DEVELOPMENT, REPORTED, SETS, index, names_in, task
from matexplore import Campaign, spread, track, workers
from matexplore.report import COLORS

SLIP = 100
KNOWN_FOR_COVERAGE = 40
PEER_STARTS = 10

Case = tuple[str, int]  # a pool and a start


def search(case: Case) -> dict[str, float]:
    return pool_tasks.scores(task(*case), ours("auto", task(*case)))


def curve(case: Case) -> np.ndarray:
    return pool_tasks.log_ranks(task(*case), ours("auto", task(*case)))


def baybe_curves(cases: list[Case], path: Path) -> pd.DataFrame:
    """BayBE is run on the cases whose picks are not yet in the file, so that this resumes."""
    kept = pd.read_csv(path, index_col=[0, 1])["rows"].to_dict() if path.exists() else {}
    missing = [case for case in cases if case not in kept]
    for case in track(missing, "BayBE"):
        kept[case] = " ".join(map(str, peer_methods.baybe(task(*case))))
        pd.Series(kept, name="rows").rename_axis(["pool", "start"]).to_csv(path)
    picks = ([int(row) for row in kept[case].split()] for case in cases)
    return pd.DataFrame(map(pool_tasks.log_ranks, (task(*case) for case in cases), picks))


def pace(cases: list[Case], picks: Path) -> pd.DataFrame:
    """Each method's rank after each trial, by pool, kind of pool and overall."""
    names = pd.Series([name for name, _ in cases])
    tables = {}
    for method, logs in {"auto": run(curve, cases), "BayBE": baybe_curves(cases, picks)}.items():
        pools = logs.groupby(names, sort=False).mean()
        kinds = pools.groupby(lambda name: index()[name]["kind"]).mean()
        tables[method] = np.exp(pd.concat([pools, kinds, pools.mean().to_frame("all").T]))
    return pd.concat(tables, names=["method", "pool"]).rename(columns=lambda trial: trial + 1)


def efficiency(curves: pd.DataFrame) -> pd.DataFrame:
    """Adachi's Eq. 2. Where BayBE ends at rank 1, it is credited with the trial that got there."""
    own = curves.loc["auto"]
    peer = curves.loc["BayBE"]
    final = peer.iloc[:, -1]
    reached = {name: c.le(final + 1e-9, axis=0) for name, c in [("auto", own), ("baybe", peer)]}
    trials = {f"{k}_trials": r.idxmax(axis=1).where(r.any(axis=1)) for k, r in reached.items()}
    table = pd.DataFrame({"baybe_final_rank": final, "auto_final_rank": own.iloc[:, -1], **trials})
    table["baybe_trials"] = table["baybe_trials"].where(final < 1 + 1e-9, len(peer.columns))
    return table.assign(ratio=table["baybe_trials"] / table["auto_trials"])


def search_after_a_slip(case: Case) -> dict[str, float]:
    """The search is told the wrong value, and is scored on the true ones."""
    true = task(*case)
    values = true.values.copy()
    values[true.known[0]] *= SLIP
    return pool_tasks.scores(true, ours("auto", replace(true, values=values)))


def coverage(case: Case) -> dict[str, float]:
    problem = task(*case)
    values = pd.Series(problem.values, problem.pool.ids)
    known = values.sample(KNOWN_FOR_COVERAGE, random_state=problem.seed)
    campaign = Campaign(problem.pool, problem.goal)
    campaign.record(known)
    table = campaign.predict().drop(known.index)
    return {"coverage": values.drop(known.index).between(table["low"], table["high"]).mean()}


def _on_one_thread(function: Callable, case: object) -> dict[str, float]:
    torch.set_num_threads(1)
    return function(case)


def run(function: Callable, cases: Iterable, label: str = "") -> pd.DataFrame:
    cases = list(cases)
    rows = spread(partial(_on_one_thread, function), cases)
    return pd.DataFrame(track(rows, label or function.__name__, len(cases)))


def summarize(runs: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Means for each pool, with standard errors over its starts; then for each kind and for all,
    with standard errors across the pools.
    """
    by_pool = runs.groupby("pool", sort=False)[list(columns)]
    means = by_pool.mean()
    by_kind = means.groupby(lambda name: index()[name]["kind"])
    together = means.groupby(lambda name: "all")
    parts = [g.mean().join(g.sem().add_suffix("_se")) for g in (by_pool, by_kind, together)]
    table = pd.concat(parts).rename_axis("pool")
    if "log_rank" in table:
        table.insert(0, "rank", np.exp(table.pop("log_rank")))
        table.insert(1, "rank_se", table["rank"] * table.pop("log_rank_se"))
    return table


def stored_runs(names: Iterable[str]) -> pd.DataFrame:
    """Those of the peers, as they come with the pools. Some files hold only each pool's mean."""
    paths = {gap_data.folder() / index()[name]["folder"] / "peers.csv" for name in names}
    tables = [pd.read_csv(path) for path in sorted(paths) if path.exists()]
    table = pd.concat(tables) if tables else pd.DataFrame(columns=["pool", "method", "rank"])
    table = table[table["pool"].isin(names) & table["method"].str.startswith("BayBE")]
    return table.assign(log_rank=np.log(table["rank"].astype(float)), failed=np.nan)


def compare(cases: list[Case], studies: Sequence[str]) -> pd.DataFrame:
    """A row for each method and pool."""
    named = pd.DataFrame(cases, columns=["pool", "start"])
    runs = {"random": named.join(pd.DataFrame(pool_tasks.random_scores(task(*c)) for c in cases))}
    if "search" in studies:
        runs["auto"] = named.join(run(search, cases))
    if "slips" in studies:
        runs["auto after a slip"] = named.join(run(search_after_a_slip, cases))
    runs |= dict(list(stored_runs(set(named["pool"])).groupby("method")))
    columns = ["log_rank", "top_share", "failed"]
    tables = {name: summarize(table, columns) for name, table in runs.items()}
    return pd.concat(tables, names=["method"])


def plot(table: pd.DataFrame, curves: pd.DataFrame | None, path: Path) -> None:
    """Each method's rank on each pool, beside its course over the trials."""
    figure = Figure(figsize=(7 if curves is None else 10, 4.6), layout="constrained")
    *course, axes = figure.subplots(1, 1 if curves is None else 2, squeeze=False)[0]
    shown = table[table.index.isin([*index(), "all"], level="pool")]
    for left in course:
        for method, color in zip(["auto", "BayBE"], COLORS, strict=False):
            left.plot(curves.loc[method, "all"], c=color)
        left.axhline(curves.loc["BayBE", "all"].iloc[-1], c=COLORS[1], ls=":", lw=1)
        left.set(yscale="log", xlabel="trials", ylabel="rank of the best find, over all pools")
        left.yaxis.set_major_formatter("{x:g}")
        left.grid(alpha=0.25, which="both")
    styles = {"auto": ("o", COLORS[0]), "BayBE 0.15.0": ("s", COLORS[1]), "random": ("|", "k")}
    for method, (marker, color) in styles.items():
        if method in shown.index:
            rows = shown.loc[method]
            names = [name.replace("_", " ") for name in rows.index]
            label = "matexplore" if method == "auto" else method
            axes.errorbar(
                rows["rank"], names, xerr=rows["rank_se"], fmt=marker, c=color, label=label
            )
    axes.set(xscale="log", xlabel="rank of the best find so far, over 30 trials (1 is best)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=120)


def speed(cases: list[Case]) -> pd.DataFrame:
    """Seconds for a whole campaign on one thread, once the libraries and the pool are loaded."""
    torch.set_num_threads(1)
    methods = {"auto": partial(ours, "auto"), "BayBE": peer_methods.baybe}
    for method in methods.values():
        method(task("silver_particles", DEVELOPMENT[0]))
    rows: dict[str, dict[str, float]] = {}
    for name, start in track(cases, "speed", len(cases)):
        problem = task(name, start)
        rows[name] = {}
        for label, method in methods.items():
            began = time.perf_counter()
            method(problem)
            rows[name][label] = time.perf_counter() - began
    table = pd.DataFrame(rows).T.rename_axis("pool")
    table.loc["all"] = table.mean()
    return table.assign(speed=table["BayBE"] / table["auto"])


def main(arguments: Sequence[str] | None = None) -> None:
    studies = ["search", "pace", "slips", "coverage", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=studies, default=studies)
    parser.add_argument("--set", choices=SETS, default="development")
    parser.add_argument("--pools", nargs="+", help="by default all of the set")
    parser.add_argument(
        "--development", action="store_true", help="the starts for choosing settings"
    )
    parser.add_argument("--starts", type=int, help="at most")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    names = args.pools or names_in(args.set)
    starts = DEVELOPMENT if args.development else REPORTED
    cases = [(name, start) for name in names for start in starts[: args.starts]]

    def publish(name: str, table: pd.DataFrame) -> None:
        table.to_csv(args.output / f"pools_{args.set}{name}.csv", float_format="%.4g")
        print(table.to_string(float_format="%.3g"), flush=True)

    with workers(args.jobs):
        curves = None
        if "pace" in args.studies:
            shared = [case for case in cases if case[1] in starts[:PEER_STARTS]]
            curves = pace(shared, args.output / "pools_baybe_picks.csv")
            publish("_pace", efficiency(curves))
        if {"search", "slips"} & set(args.studies):
            table = compare(cases, args.studies)
            publish("", table)
            plot(table, curves, args.output / f"pools_{args.set}.png")
        if "coverage" in args.studies:
            runs = run(coverage, cases).assign(pool=[name for name, _ in cases])
            publish("_coverage", summarize(runs, ["coverage"]))
    if "speed" in args.studies:
        publish("_speed", speed([(name, starts[0]) for name in names]))


if __name__ == "__main__":
    main()
