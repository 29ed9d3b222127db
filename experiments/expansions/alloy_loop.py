"""`ce run` with EMT, beside the hull that computing every ordering gives.

Each of the 631 orderings of up to eight atoms is relaxed once, and the loops look their results up.
"""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import RESULTS
from matexplore.expansion import ParentLattice, above_hull, enumerate_orderings
from matexplore.oracles import Calculator, Task, find_hull

SYSTEMS = {"Cu,Au": 3.8, "Ag,Pt": 4.0}


def main() -> None:
    rows = []
    for species, edge in SYSTEMS.items():
        lattice = ParentLattice.named("fcc", edge, species.split(","))
        orderings = {o.name(): o for o in enumerate_orderings(lattice, 8)}
        rows += study(species, lattice, orderings)
    pd.DataFrame(rows).to_csv(RESULTS / "alloy_loop.csv", index=False)
    print(pd.DataFrame(rows).to_string())


def study(species, lattice, orderings):
    relaxed = cache(
        lambda name: Calculator("emt").relax(Task(name, "energy", orderings[name].to_structure()))
    )

    class Lookup:
        def relax(self, task):
            return relaxed(task.id)

    x = np.array([np.bincount(o.labels, minlength=2) / len(o.labels) for o in orderings.values()])
    energies = np.array([relaxed(name).energy / len(o.labels) for name, o in orderings.items()])
    stable = np.array(list(orderings))[above_hull(x, energies[:, None])[:, 0] == 0]
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            found = find_hull(lattice, Lookup(), folder, 126, seed=seed)
            done = {path.stem for path in Path(folder).glob("*/*.extxyz")}
        missed = [name for name in stable if name not in done]
        yield {
            "system": species,
            "seed": seed,
            "orderings": len(x),
            "computed": len(done),
            "confirmed": found.is_confirmed,
            "ground_states": len(stable),
            "missed": " ".join(missed),
        }


if __name__ == "__main__":
    main()
