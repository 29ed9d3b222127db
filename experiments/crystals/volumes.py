"""The volumes of substituted crystals: fit the table of atoms, and test it on other formulas.

A test takes two crystals of one prototype, puts the second's elements into the first, and compares
the volume with the second's own. The model's form was chosen within the parts that it is fitted to.
"""

import argparse
import io
import lzma
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import spglib
import torch
from ase import Atoms
from ase.data import chemical_symbols
from ase.io import iread
from pymatgen.core import Element
from pymatgen.io.ase import AseAtomsAdaptor

from experiments import RESULTS, ROOT
from experiments.data import gap_data
from matexplore.pool.spaces import substitute

TABLE = ROOT / "matexplore/pool/spaces/atomic_volumes.csv"
FITTED_PARTS = range(8)
TEST_PARTS = range(8, 10)
FEWEST_CRYSTALS = 20  # of an element, for its two numbers
LEAST_SPACE_GROUP = 16  # in lower ones, equal Wyckoff letters do not make equal structures
MOST_ATOMS = 40
SYMMETRY_TOLERANCE = 0.05  # Å
USUAL_ELECTRONEGATIVITY = 2.3  # centring on it keeps the intercepts and slopes apart

Family = list[tuple[Atoms, list[str]]]  # crystals of one prototype, with their elements by role


def crystals(parts: Iterable[int]) -> Iterator[Atoms]:
    for part in parts:
        packed = (gap_data.folder() / f"mp_gap/part-{part}.extxyz.xz").read_bytes()
        text = io.StringIO(lzma.decompress(packed).decode())  # ASE seeks, which is slow in xz
        yield from iread(text, format="extxyz")


def formula(crystal: Atoms) -> str:
    return crystal.get_chemical_formula(empirical=True)


def fitted_table(families: Sequence[Family]) -> pd.DataFrame:
    """By least absolute errors in the logarithm. Each prototype has a packing factor of its own."""
    known = [crystal for family in families for crystal, _ in family]
    owners = torch.tensor([number for number, family in enumerate(families) for _ in family])
    counts = np.array([np.bincount(one.numbers, minlength=len(chemical_symbols)) for one in known])
    is_common = (counts > 0).sum(0) >= FEWEST_CRYSTALS
    is_usable = counts[:, ~is_common].sum(1) == 0
    symbols = np.array(chemical_symbols)[is_common]
    electronegativities = torch.tensor([Element(symbol).X for symbol in symbols]).double()
    atoms = torch.tensor(counts[is_usable][:, is_common]).double()
    volumes = torch.tensor([one.get_volume() for one in known])[is_usable]
    means = atoms @ electronegativities / atoms.sum(1) - USUAL_ELECTRONEGATIVITY

    levels = torch.full_like(electronegativities, 2.8, requires_grad=True)
    slopes = torch.zeros_like(electronegativities, requires_grad=True)
    packings = torch.zeros(len(families), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [levels, slopes, packings], max_iter=500, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        predicted = (atoms * (levels + slopes * means[:, None]).exp()).sum(1)
        logs = predicted.log() + packings[owners[is_usable]]
        errors = torch.nn.functional.smooth_l1_loss(logs, volumes.log(), beta=0.02)
        total = errors + 1e-5 * slopes.square().sum()  # for elements seen in one kind of compound
        total.backward()
        return total

    optimizer.step(loss)
    columns = {
        "electronegativity": electronegativities,
        "intercept": (levels - USUAL_ELECTRONEGATIVITY * slopes).detach(),
        "slope": slopes.detach(),
    }
    return pd.DataFrame(columns, index=pd.Index(symbols, name="element"))


def prototype(crystal: Atoms) -> tuple[tuple, list[str]] | None:
    """The space group with each element's Wyckoff letters, and the elements in that order."""
    cell = crystal.cell[:], crystal.get_scaled_positions(), crystal.numbers
    symmetry = spglib.get_symmetry_dataset(cell, symprec=SYMMETRY_TOLERANCE)
    if symmetry is None or symmetry.number < LEAST_SPACE_GROUP:
        return None
    letters = defaultdict(list)
    for site in set(symmetry.equivalent_atoms):
        letters[crystal.symbols[site]].append(symmetry.wyckoffs[site])
    elements = sorted(letters, key=lambda symbol: sorted(letters[symbol]))
    return (symmetry.number, *(tuple(sorted(letters[symbol])) for symbol in elements)), elements


def families_in(every: Iterable[Atoms]) -> list[Family]:
    """Those of the prototypes that have several crystals."""
    families = defaultdict(list)
    for crystal in every:
        if len(crystal) <= MOST_ATOMS and (found := prototype(crystal)):
            families[found[0]].append((crystal, found[1]))
    return [family for family in families.values() if len(family) > 1]


def errors(families: Iterable[Family]) -> pd.DataFrame:
    """The relative error for each pair. The parts are shuffled, so neighbours are random pairs."""
    rows = []
    for family in families:
        for (old, roles), (real, elements) in pairwise(family):
            given = {"prototype": AseAtomsAdaptor.get_structure(old)}
            swap = dict(zip(roles, elements, strict=True))
            (made,) = substitute(given, swap, balanced=False).values()
            volumes = {"substituted": made.volume, "unchanged": old.get_volume()}
            truth = real.get_volume() / len(real) * len(old)
            rows.append({name: abs(volume / truth - 1) for name, volume in volumes.items()})
    return pd.DataFrame(rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="write the package's table anew")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    known = list(crystals(FITTED_PARTS))
    if args.fit:
        fitted_table(families_in(known)).to_csv(TABLE, float_format="%.3f")
    seen = set(map(formula, known))
    found = errors(families_in(one for one in crystals(TEST_PARTS) if formula(one) not in seen))
    table = found.describe(percentiles=[0.5, 0.9]).loc[["count", "50%", "90%"]].T
    table.rename_axis("cell").to_csv(args.output / "volumes.csv", float_format="%.4g")
    print(table.to_string())


if __name__ == "__main__":
    main()
