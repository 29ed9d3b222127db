"""How many DFT structures a cheap calculator saves, when its expansion is the prior."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import RESULTS
from experiments.data import alloy_data
from matexplore import read_structures
from matexplore.expansion import ClusterExpansion, TrainingSet, enumerate_orderings
from matexplore.oracles import Calculator, Task

SIZES = (20, 27, 40, 80)
DRAWS = 8
CHEAP = 300


def cheap_model(name, calculator, folder):
    """Of the smallest orderings and a random share of larger ones. It is kept in `folder`."""
    if not (file := folder / f"{name}-{calculator}.json").exists():
        lattice = alloy_data.lattice(name)
        rng = np.random.default_rng(0)
        orderings = list(enumerate_orderings(lattice, 6 if name == "CuAgAu" else 8))
        rows = [*range(30), *30 + rng.choice(len(orderings) - 30, CHEAP - 30, replace=False)]
        oracle = Calculator(calculator)
        runs = {
            str(n): oracle.relax(Task(str(n), "energy", orderings[n].to_structure())) for n in rows
        }
        structures, energies = ({key: run[part] for key, run in runs.items()} for part in (1, 0))
        options = {"labels": energies, "per_cell": True, "mixing": True, "folds": 0}
        ClusterExpansion.fit(structures, lattice, "energy", **options).save(file)
    return ClusterExpansion.load(file)


def study(name, calculator, folder):
    prior = cheap_model(name, calculator, folder)
    (file, key, _) = alloy_data.SETS[name]
    structures = read_structures(alloy_data.path(file))
    alloy = TrainingSet.read(structures, prior.space.lattice, key)
    ids = alloy.table.index.to_numpy()
    for size in SIZES:
        for draw in range(DRAWS):
            held, chosen = np.split(
                np.random.default_rng([size, draw]).permutation(len(ids)), [-size]
            )
            row = {"alloy": name, "calculator": calculator, "structures": size, "draw": draw}
            for column, own in ("alone", None), ("with prior", prior):
                some = {n: structures[n] for n in ids[chosen]}
                model = ClusterExpansion.fit(some, prior.space.lattice, key, prior=own, folds=0)
                errors = 1000 * model.describe([alloy.orderings[n] for n in held])["prediction"]
                row[column] = float(np.sqrt(np.square(errors - 1000 * alloy.values[held]).mean()))
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cheap expansions")
    parser.add_argument("--calculator", default="sevennet")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    table = pd.DataFrame(
        row
        for name in ("CuAgAu", "AgPd")
        for row in study(name, options.calculator, options.folder)
    )
    table.to_csv(
        RESULTS / f"cheap_alloys_{options.calculator}.csv", index=False, float_format="%.4g"
    )
    print(table.groupby(["alloy", "structures"])[["alone", "with prior"]].mean())
