"""Time each command and its Python call, on a small input and on ten times as much.

A command's time is from start to exit. With `--earlier`, a checkout of another release runs the
same command lines in the same run. Run it on an idle machine.
"""

import argparse
import contextlib
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from ase.io import write

from matexplore import Campaign, Maximize, Pool, featurize, predict
from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    ParentLattice,
    enumerate_orderings,
    ground_states,
    suggest,
)
from matexplore.thermo import design, monte_carlo, sqs

ROOT = Path(__file__).parents[1]
FCC = "--lattice fcc --a 3.8 --species Cu,Au"


def inputs(scale):
    rng, lattice = np.random.default_rng(scale), ParentLattice.named("fcc", 3.8, ["Cu", "Au"])
    table = pd.DataFrame(rng.normal(size=(10_000 * scale, 8)).round(5)).add_prefix("x")
    table.rename_axis("id").rename(index="c{}".format).to_csv("pool.csv")
    values = np.sin(table["x0"]) + table["x1"] * table["x2"] / 3
    values[: 100 * scale].rename("y").rename(index="c{}".format).rename_axis("id").to_csv(
        "known.csv"
    )
    orderings = list(islice(enumerate_orderings(lattice, 10), 60 * scale))
    X = ClusterSpace.within(lattice, [6, 4]).correlations(orderings).numpy()
    energies = X @ (0.05 / np.arange(1, X.shape[1] + 1) ** 2) + rng.normal(0, 0.001, len(X))
    frames = [o.to_atoms() for o in orderings]
    for number, (atoms, energy) in enumerate(zip(frames, energies, strict=True)):
        atoms.info = {"id": f"s{number}", "e": energy}
    write("runs.extxyz", frames)
    write("one.cif", frames[5])
    return lattice


def jobs(scale, lattice):
    """A command line, and the same work in Python."""
    cells, edge = (8, 6) if scale == 1 else (11, 13)
    box, shares = f"{edge},{edge},{edge + edge % 2}", {"Au": 0.5}
    repeats = list(map(int, box.split(",")))

    state = "--temperatures 900 --concentration Au=0.5 --sweeps 400"

    def begun():
        Campaign(Pool.from_table("pool.csv"), Maximize(), path="p.db").record_table("known.csv")

    def model():
        return ClusterExpansion.load("m.json")

    def candidates():
        return (own := model()), enumerate_orderings(own.space.lattice, cells)

    return {
        "init c.db --pool pool.csv --measured known.csv --maximize": begun,
        "suggest c.db -n 5": lambda: Campaign.open("p.db").suggest(5),
        "record c.db c9999 0.5": lambda: Campaign.open("p.db").record({"c9999": 0.5}),
        "status c.db": lambda: Campaign.open("p.db").status(),
        "export c.db --predictions -o all.csv": lambda: Campaign.open("p.db").predict(),
        "predict one.cif": lambda: predict("one.cif"),
        "featurize runs.extxyz -o f.csv": lambda: featurize("runs.extxyz"),
        f"ce enumerate {FCC} --max-cells {cells} -o all.extxyz": lambda: list(
            enumerate_orderings(lattice, cells)
        ),
        f"ce fit runs.extxyz {FCC} --property e -o m.json": lambda: ClusterExpansion.fit(
            "runs.extxyz", lattice, "e"
        ),
        "ce predict m.json all.extxyz -o p.csv": lambda: model().predict("all.extxyz"),
        f"ce ground-states m.json --max-cells {cells}": lambda: ground_states(*candidates()),
        f"ce suggest m.json --max-cells {cells}": lambda: suggest(*candidates()),
        f"ce design m.json --supercell {box} --minimize --sweeps 5": lambda: design(
            model(), repeats, -np.inf, sweeps=5
        ),
        f"ce mc m.json --supercell {box} {state}": lambda: monte_carlo(
            model(), repeats, [900], concentrations=shares, sweeps=400
        ),
        f"ce sqs {FCC} --supercell {box} --concentration Au=0.5 -o s.extxyz": lambda: sqs(
            lattice, shares, supercell=repeats
        ),
    }


def command(line, checkout, folder):
    """Seconds; NaN if that release has no such command."""
    settings, began = os.environ | {"PYTHONPATH": str(checkout)}, time.perf_counter()
    arguments = [sys.executable, "-m", "matexplore", *shlex.split(line)]
    done = subprocess.run(
        arguments, cwd=folder, env=settings, capture_output=True, check=checkout == ROOT
    )
    return np.nan if done.returncode else time.perf_counter() - began


def rows(earlier):
    for scale in 1, 10:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            lattice = inputs(scale)
            shutil.copytree(".", "earlier", ignore=shutil.ignore_patterns("earlier"))
            for line, call in jobs(scale, lattice).items():
                name = " ".join(line.split()[: 1 + line.startswith("ce ")])
                row = {"command": name, "scale": scale, "seconds": command(line, ROOT, ".")}
                began = time.perf_counter()
                with contextlib.redirect_stdout(io.StringIO()):
                    call()
                row["in Python"] = time.perf_counter() - began
                row |= {"earlier": command(line, earlier, "earlier")} if earlier else {}
                print(row, flush=True)
                yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=lambda text: Path(text).resolve(), help="a checkout")
    os.environ["MATEXPLORE_CACHE"] = "off"
    table = pd.DataFrame(rows(parser.parse_args().earlier))
    table.to_csv(ROOT / "experiments/results/commands.csv", index=False, float_format="%.3g")
