"""Redraw Figures 1 to 9 of Arnold 2010, repeat its studies, and tabulate its claims.

Each finished inversion is kept under experiments/runs/, so an interrupted call goes on where it
stopped. Delete that folder after changing a method.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path

import arnold_figures as figures
import arnold_studies as studies
import pandas as pd
from joblib import Memory, Parallel, delayed

from experiments import RESULTS, RUNS
from experiments.expansions.arnold_claims import claims
from experiments.expansions.arnold_data import LARGE_POOL, SIGMAS, SIZES, Case
from matexplore import track
from matexplore.expansion.inversion import rounding_noise

SYSTEMATIC = [("R", 1.0), ("S", 1.0), ("S", 2.0), ("S", 3.0)]
METHODS = ["sparse", "vcx", "ga"]

Tables = dict[str, pd.DataFrame]


def run_studies(args: argparse.Namespace) -> Tables:
    def table(study: Callable[..., list[dict]], cases: Iterable[object]) -> pd.DataFrame:
        jobs = [delayed(Memory(args.cache, verbose=0).cache(study))(case) for case in cases]
        done = track(Parallel(args.jobs, return_as="generator")(jobs), study.__name__, len(jobs))
        return pd.DataFrame(row for rows in done for row in rows)

    seeds = range(args.seeds)
    few = range(-(-args.seeds // 2))
    noises = [*SYSTEMATIC, *product("G", SIGMAS)]
    return {
        "noise_free": table(studies.rules, [*map(Case, SIZES), Case(80, draw=0)]),
        "grid": table(studies.rules, [Case(*cell) for cell in product(SIZES, "G", SIGMAS, seeds)]),
        "systematic": table(
            studies.rules, [Case(size, *noise) for noise in SYSTEMATIC for size in SIZES]
        ),
        "random": table(studies.random_hamiltonian, range(5 * args.seeds)),
        # Each seed has a database of its own, since the fork depends on the structures.
        "paper_style": table(
            studies.rules,
            [Case(80, *noise, s, s) for noise in [*noises[:-1], ("G", 0.0)] for s in seeds],
        ),
        "recipe": table(
            studies.recipe,
            [Case(80, "G", sigma, s, s, LARGE_POOL) for sigma in SIGMAS[:3] for s in few],
        ),
        "validation_size": table(
            studies.validation_size, [Case(160, "R", 1.0), *(Case(80, "G", 0.79, s) for s in few)]
        ),
        "database_size": table(
            studies.database_size, [Case(size, *noise) for noise in noises for size in SIZES]
        ),
        "transfer": table(studies.transfer, [Case(160, "G", 0.79, seed) for seed in seeds]),
    }


def summarize(raw: Tables) -> Tables:
    def rates(name: str, rows: list[str], columns: list[str], what: str = "exact") -> pd.DataFrame:
        return raw[name].pivot_table(what, rows, columns, sort=False)

    outcomes = ["exact", "unresolved"]
    return {
        "noise_free": rates("noise_free", ["rule"], ["size"]).loc[METHODS],
        "recovery": raw["grid"].groupby("rule", sort=False)[outcomes].mean(),
        "recovery_grid": rates("grid", ["rule", "level"], ["size"]).loc[METHODS],
        "systematic": rates("systematic", ["model", "level", "rule"], ["size"]).sort_index(),
        "random_hamiltonians": raw["random"].groupby("rule").mean(),
        "paper_style": raw["paper_style"].groupby(["model", "level", "rule"])[outcomes].mean(),
        "recipe": raw["recipe"].groupby("level")[[*outcomes, "noise"]].mean(),
        "validation_size": raw["validation_size"]
        .groupby(["model", "level", "size", "leave_out"])[["exact", "eci_mse"]]
        .mean(),
        "database_size": rates("database_size", ["noise"], ["size"], "eci_mse"),
        "transfer": raw["transfer"].query("new == 1715").groupby("rule")[["score", "error"]].mean(),
    }


def draw(transfer: pd.DataFrame, args: argparse.Namespace) -> None:
    def paths(model: str, *levels: float) -> dict:
        kept = Memory(args.cache, verbose=0).cache(studies.paths)
        return {case: kept(case) for case in (Case(80, model, level, draw=0) for level in levels)}

    rounded = paths("R", 1.0)
    gaussian = paths("G", *SIGMAS[:3])
    drawn = [
        figures.databases(),
        figures.noise_model("R", (1.0,), 1.0),
        figures.noise_model("S", (1.0, 2.0, 3.0), 3.0),
        figures.noise_model("G", SIGMAS, 0.79),
        figures.set_counts(),
        figures.error_paths(rounded, dict.fromkeys(rounded, rounding_noise(1.0))),
        figures.error_paths(paths("S", 1.0, 2.0, 3.0), {}),
        figures.error_paths(gaussian, {case: case.level for case in gaussian}),
        figures.transfer(transfer),
    ]
    for number, figure in enumerate(drawn, start=1):
        figure.savefig(args.output / f"figure{number}.png", dpi=90)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for each noise level and size")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 is one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS / "arnold2010")
    parser.add_argument("--cache", type=Path, default=RUNS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)

    raw = run_studies(args)
    tables = summarize(raw)
    for name, table in {**tables, "claims": claims(tables)}.items():
        table.to_csv(args.output / f"{name}.csv", float_format="%.3g")
        print(f"\n{name}\n{table.to_string(float_format='%.3g')}")
    draw(raw["transfer"], args)


if __name__ == "__main__":
    main()
