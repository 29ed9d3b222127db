"""From four prototypes to the stiffest compounds near the hull, with CHGNet.

Every candidate is relaxed once, to know the best twenty. Each search then runs the real loop, from
no measurements, and is scored by how many of those it has relaxed after 50 trials.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pymatgen.core import Lattice, Structure

from experiments import RESULTS
from experiments.crystals.relaxations import Remembering, known_crystals, labels, primitive
from matexplore import Campaign, Maximize, Pool
from matexplore.pool.spaces import substitute

METALS = "Sc Ti V Cr Mn Fe Co Ni Y Zr Nb Mo Ru Rh Hf Ta W Re Os Ir Pt".split()  # noqa: SIM905
PARTNERS = ["B", "C", "N", "Al", "Si", "P"]
NEAR_HULL = 0.05  # eV an atom
TRIALS = 50
BEST = 20
MOST_ATOMS = 24  # in a competitor's primitive cell, to keep the study within an hour


def candidates() -> dict[str, Structure]:
    corner = [0, 0, 0]
    centre = [0.5, 0.5, 0.5]
    prototypes = {
        "NaCl": ("Fm-3m", Lattice.cubic(4.33), ["Ti", "C"], [corner, centre]),
        "CsCl": ("Pm-3m", Lattice.cubic(2.89), ["Ni", "Al"], [corner, centre]),
        "WC": ("P-6m2", Lattice.hexagonal(2.91, 2.84), ["W", "C"], [corner, [1 / 3, 2 / 3, 0.5]]),
        "AlB2": (
            "P6/mmm",
            Lattice.hexagonal(3.03, 3.23),
            ["Ti", "B"],
            [corner, [1 / 3, 2 / 3, 0.5]],
        ),
    }
    made = {}
    for name, (group, lattice, (metal, partner), sites) in prototypes.items():
        crystal = primitive(Structure.from_spacegroup(group, lattice, [metal, partner], sites))
        swapped = substitute({name: crystal}, {metal: METALS, partner: PARTNERS}, balanced=False)
        made |= {f"{formula}-{name}": structure for formula, structure in swapped.items()}
    return made


def competitors() -> dict[str, Structure]:
    """The binaries of these systems, but for those that DFT puts well above the hull."""
    known = known_crystals(lambda held: len(held & {*METALS}) == len(held & {*PARTNERS}) == 1)
    heights = labels()["e_above_hull_eV_atom"]
    near = {
        name: primitive(structure)
        for name, structure in known.items()
        if len(structure.symbol_set) == 2 and not heights.get(name, 0) > NEAR_HULL
    }
    return {name: structure for name, structure in near.items() if len(structure) <= MOST_ATOMS}


def search(pool: Pool, modulus: str, known: dict, trials: int, **options: object) -> pd.DataFrame:
    """Each relaxed candidate's modulus and height above the hull."""
    campaign = Campaign(
        pool, {modulus: Maximize()}, limits=[f"e_above_hull < {NEAR_HULL}"], **options
    )
    made = campaign.run(Remembering("chgnet"), trials=trials, competitors=known)
    return made.pivot(index="id", columns="property", values="value")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moduli", nargs="+", default=["bulk_modulus", "shear_modulus"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--folder", type=Path, default=Remembering.folder, help="for relaxations")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    logging.basicConfig(level=logging.WARNING)
    Remembering.folder = args.folder
    pool = Pool.from_structures(candidates())
    known = competitors()
    print(f"{len(pool)} candidates and {len(known)} competitors", flush=True)
    rows = []
    for modulus in args.moduli:
        truth = search(pool, modulus, known, trials=len(pool), method="random")
        near = truth[truth["e_above_hull"] < NEAR_HULL]
        best = near.nlargest(BEST, modulus)
        print(f"{len(near)} lie near the hull. The best:\n{best.to_string()}", flush=True)
        for seed in range(args.runs):
            found = search(pool, modulus, known, trials=TRIALS, seed=seed).index
            row = {"modulus": modulus, "seed": seed, "found": len(best.index.intersection(found))}
            rows.append(row | {"by_chance": BEST * TRIALS / len(pool)})
            print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    table.to_csv(args.output / "stiff_and_stable.csv", index=False, float_format="%.3g")
    print(table.groupby("modulus")["found"].agg(["mean", "sem", "min"]).to_string())


if __name__ == "__main__":
    main()
