"""Ionic expansions beside smol, on its own two sets as saved, with the same clusters and splits.

smol's fit is that of its tutorial: least squares on the correlations and the Ewald term.
"""

import json
import warnings

import numpy as np
import pandas as pd
import torch
from monty.serialization import loadfn
from smol.cofe import ClusterSubspace, StructureWrangler
from smol.cofe.extern import EwaldTerm

from experiments import RESULTS
from experiments.data import alloy_data
from matexplore import MatexploreError
from matexplore.expansion import (
    ClusterSpace,
    FitProcedure,
    MappingLimits,
    ParentLattice,
    map_structure,
)

SETS = {"lno": [5, 4.1], "lmo_drx": [6, 3.1]}
LIMITS = {"lno": MappingLimits(0.1, 0.5), "lmo_drx": MappingLimits(displacement=0.6)}


def study(name, cutoffs):
    prim = alloy_data.path(f"cathodes/{name}_prim.json")
    lattice = ParentLattice.read(prim)
    options = {"supercell_size": "O2-"}
    limits = LIMITS[name]
    theirs = ClusterSubspace.from_cutoffs(loadfn(prim), dict(enumerate(cutoffs, 2)), **options)
    theirs.add_external_term(EwaldTerm())
    wrangler = StructureWrangler(theirs)
    orderings = []
    unmapped = 0
    elements = set(loadfn(prim).composition.element_composition)
    for entry in loadfn(alloy_data.path(f"cathodes/{name}_entries.json.gz")):
        if not set(entry.structure.composition.element_composition) <= elements:
            continue
        try:
            ordering = map_structure(lattice, entry.structure, limits=limits)
        except MatexploreError:
            unmapped += 1
            continue
        # On the ideal sites smol's matcher needs no search. The tutorial's set it maps by itself.
        before = wrangler.num_structures
        known = {}
        if name != "lno":
            ideal = ordering.to_structure()
            entry = type(entry)(ideal, entry.uncorrected_energy)
            matrix = ideal.lattice.matrix @ np.linalg.inv(theirs.structure.lattice.matrix)
            known = {"supercell_matrix": matrix.round().astype(int)}
        wrangler.add_entry(entry, verbose=False, **known)
        orderings += [ordering] * (wrangler.num_structures - before)
    space = ClusterSpace.within(lattice, cutoffs).with_ewald()
    X = space.correlations(orderings).numpy()
    Z = wrangler.feature_matrix
    y = 1000 * wrangler.get_property_vector("energy")  # meV a primitive cell

    def rmse(errors):
        return float(np.sqrt(np.mean(np.square(errors))))

    def squares(A, fitted=slice(None), held=slice(None)):
        return A[held] @ np.linalg.lstsq(A[fitted], y[fitted], rcond=1e-9)[0] - y[held]

    procedure = FitProcedure(space, torch.Generator().manual_seed(0))
    held_out = []
    for seed in range(3):
        for held in np.array_split(np.random.default_rng(seed).permutation(len(y)), 5):
            rest = np.setdiff1d(range(len(y)), held)
            fit = procedure(torch.tensor(X[rest]), torch.tensor(y[rest]))
            held_out.append(np.c_[X[held] @ fit.eci.numpy() - y[held], squares(Z, rest, held)])
    ranks = [np.linalg.matrix_rank(A[:, :-1], 1e-7) for A in (X, Z, np.c_[X[:, :-1], Z])]
    return {
        "set": name,
        "structures": len(y),
        "unmapped": unmapped,
        "functions": X.shape[1] - 1,
        "smol functions": Z.shape[1] - 1,
        "ranks (ours, smol, both)": json.dumps(list(map(int, ranks))),
        "least squares": rmse(squares(X[:, :-1])),
        "smol least squares": rmse(squares(Z[:, :-1])),
        "with Ewald": rmse(squares(X)),
        "smol with Ewald": rmse(squares(Z)),
        "held out": rmse(np.vstack(held_out)[:, 0]),
        "smol held out": rmse(np.vstack(held_out)[:, 1]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = []
    for pair in SETS.items():
        rows.append(study(*pair))
        print(rows[-1], flush=True)
    pd.DataFrame(rows).to_csv(RESULTS / "cathodes.csv", index=False, float_format="%.4g")
