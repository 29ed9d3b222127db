"""How far 100 measurements go with the pretrained extractor, and without it."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from experiments import RESULTS
from experiments.data import gap_data
from matexplore import Block, Campaign, Maximize, Pool, read_structures
from matexplore.crystals import iter_structures
from matexplore.demo import adachi
from matexplore.features import Extractor

KNOWN = 100


@dataclass(frozen=True)
class Study:
    """`starts` holds the ids known in each task."""

    name: str
    pool: Pool
    values: pd.Series
    starts: list[list[str]]


def studies(crystal_ids: Sequence[str], args: argparse.Namespace) -> Iterator[Study]:
    """Three kinds of gap, and then these crystals' density, which the network never learnt."""
    data = gap_data.folder()
    for name in ("adachi2021", "experiment", "gllbsc"):
        if name == "adachi2021":
            paper = adachi.load()
            pool = paper.pool
            gaps = pd.Series(paper.gaps)
        else:
            pool = Pool.from_structures(data / f"measured_gap/{name}.extxyz.xz", model=args.model)
            gaps = pd.Series(pool.column("band_gap"))
        lines = (data / f"tasks/{name}.jsonl").read_text().splitlines()
        tasks = [json.loads(line) for line in lines[args.first : args.first + args.tasks]]
        starts = [[pool.ids[row] for row in task["known_rows"]] for task in tasks]
        yield Study(name, pool, gaps, starts)

    wanted = set(crystal_ids)
    every = iter_structures(data / "mp_gap")
    held = read_structures({k: s for k, s in every if k in wanted})
    pool = Pool.from_structures(held, model=args.model)
    seeds = range(args.first, args.first + args.tasks)
    starts = [np.random.default_rng(s).permutation(pool.ids)[:KNOWN].tolist() for s in seeds]
    yield Study("density", pool, pd.Series({k: float(s.density) for k, s in held.items()}), starts)


def inputs(pool: Pool) -> dict[str, Pool]:
    if (descriptors := pool.blocks.get("descriptors")) is None:
        return {"default": pool}
    composition = Block(descriptors.names[:-1], descriptors.values[:, :-1])  # the last is volume
    pools = {
        "composition alone": Pool(pool.ids, composition.values),
        "learned features alone": Pool(pool.ids, pool.features),
        "default": pool,
    }
    if "band_gap_pbe" in pool.columns:
        return pools | {"default and band_gap_pbe": pool.with_cheap_label("band_gap_pbe")}
    return pools | {
        "default less volume": Pool(pool.ids, pool.blocks | {"descriptors": composition})
    }


def errors(pool: Pool, values: pd.Series, known: list[str], inside: pd.Series) -> dict[str, float]:
    """Mean absolute errors on the rest of the pool, and the share inside the 90% intervals."""
    campaign = Campaign(pool, Maximize())
    campaign.record(values[known])
    predicted = campaign.predict().drop(known)
    error = (predicted["mean"] - values.drop(known)).abs()
    inside = inside.drop(known)
    return {
        "mae": error.mean(),
        "mae_inside": error[inside].mean(),
        "mae_outside": error[~inside].mean(),
        "coverage": values.drop(known).between(predicted["low"], predicted["high"]).mean(),
    }


def _means(rows: list[dict[str, float]], first: str) -> dict[str, float]:
    table = pd.DataFrame(rows)
    return {"tasks": len(rows), **table.mean(), f"{first}_ci95": 1.96 * table[first].sem()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="trained on mp_gap; by default the shipped one")
    parser.add_argument("--first", type=int, default=100, help="the first task")
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 is one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)

    extractor = Extractor.load(args.model)
    training, validation, test = gap_data.pretraining_parts(extractor)
    learnt = training | validation | test if extractor.training.get("refit") else training
    trained = {crystal.formula for crystal in learnt.values()}
    run = Parallel(args.jobs)
    predictions = []
    for study in studies(list(test), args):
        inside = pd.Series([f in trained for f in study.pool.formulas], index=study.pool.ids)
        about = {"set": study.name, "crystals": len(inside), "inside": inside.sum()}
        for name, pool in inputs(study.pool).items():
            rows = run(delayed(errors)(pool, study.values, ids, inside) for ids in study.starts)
            predictions.append({**about, "inputs": name, **_means(rows, "mae")})
    table = pd.DataFrame(predictions)
    table.to_csv(args.output / "transfer.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4g", na_rep=""))


if __name__ == "__main__":
    main()
