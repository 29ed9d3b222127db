"""The files that the jobs of `commands.py` read, each made at random when it is first needed."""

import shutil
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from ase.build import bulk
from ase.data import chemical_symbols
from ase.io import write

from matexplore import Campaign, Maximize, Minimize, Pool, SearchSpace
from matexplore.expansion import ClusterExpansion, ClusterSpace, ParentLattice, enumerate_orderings

# The usual sizes, which the scale multiplies.
CANDIDATES = 10_000
RESULTS = 100
ADDED = 100_000
MOLECULES = 500
FORMULAS = 1000
SPACE_RESULTS = 30
STRUCTURES = 60
ORDERINGS = 500

METALS = ["Al", "Ni", "Cu", "Pd", "Ag", "Pt", "Au"]  # those that the EMT calculator knows
CATIONS = chemical_symbols[19:32] + chemical_symbols[37:51] + chemical_symbols[55:84]

SPACE = """
where = ["T + 2 * minutes <= 240", "if gas = air then T <= 150"]

[settings]
T = { low = 80, high = 180 }
minutes = { low = 1, high = 60, log = true }
gas = ["air", "N2", "Ar"]
solvent = { smiles = { DMF = "CN(C)C=O", DMSO = "CS(C)=O", acetonitrile = "CC#N" } }
cations = { parts = ["FA", "MA", "Cs", "Rb"], at_most = 3, step = 0.01 }
"""

# It answers with a checksum of its input, so that a loop's time is matexplore's own.
PROGRAM = """#!/bin/sh
cksum < "$1" | cut -c 1-2
"""


def fcc(*species: str) -> ParentLattice:
    return ParentLattice.named("fcc", 3.8, species or ["Cu", "Au"])


class Inputs:
    """The files of one scale, in `folder`. A file's method has its name, with _ for the dot."""

    def __init__(self, folder: Path, scale: int) -> None:
        self.folder = folder
        self.scale = scale

    def maker(self, name: str) -> Callable[[Path], object] | None:
        return getattr(self, name.replace(".", "_"), None) if "." in name else None

    def path(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists():
            self.maker(name)(path)
        return path

    def copy_here(self, words: list[str]) -> None:
        """Every input that is among the words of a command line."""
        for name in filter(self.maker, words):
            shutil.copy(self.path(name), name)

    def pool_csv(self, path: Path) -> None:
        table = _recipes(CANDIDATES * self.scale, seed=0)
        table.rename(index="c{}".format).to_csv(path, index_label="id")

    def unnamed_csv(self, path: Path) -> None:
        _recipes(CANDIDATES * self.scale, seed=0).to_csv(path, index=False)

    def more_csv(self, path: Path) -> None:
        table = _recipes(ADDED * self.scale, seed=1)
        table.rename(index="m{}".format).to_csv(path, index_label="id")

    def more_unnamed_csv(self, path: Path) -> None:
        _recipes(ADDED * self.scale, seed=1).to_csv(path, index=False)

    def known_csv(self, path: Path) -> None:
        self._outcomes().iloc[: RESULTS * self.scale].to_csv(path)

    def later_csv(self, path: Path) -> None:
        self._outcomes().iloc[-RESULTS * self.scale :].to_csv(path)

    def answers_csv(self, path: Path) -> None:
        self._outcomes().to_csv(path)

    def last_year_csv(self, path: Path) -> None:
        table = _recipes(RESULTS * self.scale, seed=2)
        table.assign(y=2 * _measured(table)["y"] + 1).to_csv(path, index=False)

    def molecules_csv(self, path: Path) -> None:
        groups = ["C", "CC", "O", "N", "C(=O)", "C(F)", "C(Cl)", "c1ccccc1", "C(C)", "S"]
        every = [f"C{''.join(chain)}C" for chain in product(groups, repeat=4)]
        smiles = np.random.default_rng(0).choice(every, MOLECULES * self.scale, replace=False)
        table = pd.DataFrame({"smiles": smiles}).rename(index="c{}".format)
        table.to_csv(path, index_label="id")

    def formulas_csv(self, path: Path) -> None:
        rng = np.random.default_rng(0)
        formulas = set()
        while len(formulas) < FORMULAS * self.scale:
            first, second = sorted(rng.choice(CATIONS, 2, replace=False))
            amounts = rng.integers(1, 10, 3)
            formulas.add(f"{first}{amounts[0]}{second}{amounts[1]}O{amounts[2]}")
        pd.DataFrame({"formula": sorted(formulas)}).to_csv(path, index=False)

    def space_toml(self, path: Path) -> None:
        path.write_text(SPACE)

    def films_csv(self, path: Path) -> None:
        table = SearchSpace.read(self.path("space.toml")).sample(SPACE_RESULTS * self.scale)
        values = 20 - ((table["T"] - 140) / 20) ** 2 - 30 * (table["Cs"] - 0.15) ** 2
        table.assign(y=values).to_csv(path, index=False)

    def measure_sh(self, path: Path) -> None:
        path.write_text(PROGRAM)
        path.chmod(0o755)

    def pool_db(self, path: Path) -> None:
        """With one suggestion pending, which is c5000."""
        campaign = self._campaign(path, {"y": Maximize()})
        campaign.reserve("c5000")

    def unnamed_db(self, path: Path) -> None:
        Campaign(Pool.from_table(self.path("unnamed.csv")), {"y": Maximize()}, path=path)

    def goals_db(self, path: Path) -> None:
        self._campaign(path, {"y": Maximize(), "wear": Minimize()}, limits=["mass < 1"])

    def costs_db(self, path: Path) -> None:
        self._campaign(path, {"y": Maximize()}, costs={"y": 10, "quick": 1})

    def related_db(self, path: Path) -> None:
        self._campaign(path, {"y": Maximize()}, related=self.path("last_year.csv"))

    def molecules_db(self, path: Path) -> None:
        pool = Pool.from_table(self.path("molecules.csv"))
        table = pd.read_csv(self.path("molecules.csv"), index_col="id")
        smiles = table["smiles"][table.index.isin(pool.ids)].iloc[: SPACE_RESULTS * self.scale]
        campaign = Campaign(pool, {"y": Maximize()}, path=path)
        campaign.record(smiles.str.count("O") - smiles.str.len() / 10)

    def space_db(self, path: Path) -> None:
        campaign = Campaign(SearchSpace.read(self.path("space.toml")), {"y": Maximize()}, path=path)
        campaign.record_table(self.path("films.csv"))

    def prototype_cif(self, path: Path) -> None:
        write(path, bulk("CaF2", "fluorite", a=5.46))

    def elements_extxyz(self, path: Path) -> None:
        write(path, [bulk(metal) for metal in METALS])

    def crystals_extxyz(self, path: Path) -> None:
        """Alloys of four to twelve atoms, with no symmetry."""
        rng = np.random.default_rng(0)
        frames = []
        for number in range(STRUCTURES * self.scale):
            atoms = bulk("Cu", a=3.85).repeat((2, 2, rng.integers(1, 4)))
            atoms.symbols = rng.choice(rng.choice(METALS, 2, replace=False), len(atoms))
            atoms.rattle(0.02, seed=number)
            atoms.info = {"id": f"s{number}", "y": float(atoms.numbers.mean())}
            frames.append(atoms)
        write(path, frames)

    def crystals_db(self, path: Path) -> None:
        pool = Pool.from_structures(self.path("crystals.extxyz"))
        Campaign(pool, {"bulk_modulus": Maximize()}, limits=["e_above_hull < 0.1"], path=path)

    def runs_extxyz(self, path: Path) -> None:
        write(path, _computed(fcc(), STRUCTURES * self.scale))

    def orderings_extxyz(self, path: Path) -> None:
        write(path, _computed(fcc(), ORDERINGS * self.scale))

    def alloy_json(self, path: Path) -> None:
        ClusterExpansion.fit(self.path("runs.extxyz"), fcc(), "e").save(path)

    def binary_json(self, path: Path) -> None:
        """The same at every scale, as is the ternary."""
        _fit_pairs(fcc(), path)

    def ternary_json(self, path: Path) -> None:
        _fit_pairs(fcc("Cu", "Ag", "Au"), path)

    def _outcomes(self) -> pd.DataFrame:
        return _measured(pd.read_csv(self.path("pool.csv"), index_col="id"))

    def _campaign(self, path: Path, goals: dict, **options: object) -> Campaign:
        campaign = Campaign(Pool.from_table(self.path("pool.csv")), goals, path=path, **options)
        campaign.record_table(self.path("known.csv"))
        return campaign


def _recipes(count: int, seed: int) -> pd.DataFrame:
    """Six numbers, a temperature in steps, and a category."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 6)).round(4)).add_prefix("x")
    table["T"] = 25 * rng.integers(12, 40, count)
    table["gas"] = rng.choice(["air", "argon", "nitrogen", "oxygen"], count)
    return table


def _measured(recipes: pd.DataFrame) -> pd.DataFrame:
    noise = np.random.default_rng(0).normal(0, 0.05, (len(recipes), 2))
    truth = np.sin(recipes["x0"]) + recipes["x1"] * recipes["x2"] / 3 + (recipes["gas"] == "air")
    outcomes = {
        "y": truth + noise[:, 0],
        "quick": truth + 5 * noise[:, 1],
        "wear": (recipes["x0"] - recipes["x3"]) ** 2 + recipes["T"] / 500,
        "mass": recipes["x4"] + recipes["x1"] / 2,
    }
    return pd.DataFrame(outcomes).round(5)


def _computed(lattice: ParentLattice, count: int, cutoffs: tuple[float, ...] = (6, 4)) -> list:
    """The smallest orderings, each with an energy `e` from ECIs that fall off quickly."""
    orderings = list(islice(enumerate_orderings(lattice, 12), count))
    X = ClusterSpace.within(lattice, cutoffs).correlations(orderings).numpy()
    ecis = 0.2 / np.arange(1, X.shape[1] + 1) ** 2
    energies = X @ ecis + np.random.default_rng(0).normal(0, 0.001, count)
    frames = [ordering.to_atoms() for ordering in orderings]
    for number, (atoms, energy) in enumerate(zip(frames, energies, strict=True)):
        atoms.info = {"id": f"s{number}", "e": energy}
    return frames


def _fit_pairs(lattice: ParentLattice, path: Path) -> None:
    runs = path.with_suffix(".extxyz")
    write(runs, _computed(lattice, STRUCTURES, cutoffs=(4,)))
    ClusterExpansion.fit(runs, ClusterSpace.within(lattice, [4]), "e").save(path)
