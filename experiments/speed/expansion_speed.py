"""Time the cluster-expansion kernels beside icet and trainstation. Run it on an idle machine.

Each pair does the same job from the same kind of input, and their results are checked to agree.
The peers run on the CPU; matexplore runs there and, if there is one, on CUDA.
"""

import argparse
import copy
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import ase.io
import icet
import icet.tools
import numpy as np
import pandas as pd
import torch
import trainstation
from ase import Atoms
from ase.build import bulk

from experiments import RESULTS
from experiments.data import alloy_data
from experiments.expansions.arnold_data import Case
from matexplore import read_structures
from matexplore.expansion import (
    ClusterSpace,
    Ordering,
    ParentLattice,
    enumerate_orderings,
    map_structure,
)
from matexplore.expansion.inversion import prediction_error, validation_sets

A = 2.87
SPECIES = ["Fe", "Co"]
CUTOFFS = [12.0, 7.2, 5.0]

T = TypeVar("T", ClusterSpace, ParentLattice)
Job = tuple[str, Callable[[], Any], Callable[[str], Any], Callable[[Any, Any], bool]]


def jobs() -> Iterator[Job]:
    """A name, the peer's way, ours on a device, and whether two results agree."""
    lattice = ParentLattice.named("bcc", A, SPECIES)
    primitive = bulk("Fe", "bcc", a=A)
    theirs = icet.ClusterSpace(primitive, CUTOFFS, SPECIES)
    ours = ClusterSpace.within(lattice, CUTOFFS)
    orderings = list(enumerate_orderings(lattice, 8))
    atoms = [o.to_atoms() for o in orderings]
    structures = [o.to_structure() for o in orderings]

    ours.correlations(orderings[:1])  # sets up its tables, as the peer has by now

    def correlate(device: str) -> np.ndarray:
        return as_new(ours).correlations(structures, device=device).cpu().numpy()

    yield (
        f"correlations of {len(atoms)} structures, {len(ours)} clusters (icet)",
        lambda: np.array([theirs.get_cluster_vector(entry) for entry in atoms]),
        correlate,
        # The two order their clusters differently, and may give either species the spin +1.
        lambda one, other: np.allclose(np.sort(abs(one)), np.sort(abs(other)), atol=1e-10, rtol=0),
    )
    yield (
        "bcc to 12 atoms, as ASE objects (icet)",
        lambda: list(icet.tools.enumerate_structures(primitive, range(1, 13), SPECIES)),
        lambda device: [o.to_atoms() for o in enumerate_orderings(lattice, 12, device=device)],
        lambda one, other: len(one) == len(other),
    )

    if os.environ.get("MATEXPLORE_DATA"):
        yield mapping_job()

    case = Case(160, "G", 0.43)
    sets = validation_sets(160, 10, 5000, torch.manual_seed(0))
    X = case.exact.X[:, :20]
    y = case.values

    def refit() -> float:
        A = X.numpy()
        b = y.numpy()
        errors = []
        for held in sets.numpy():
            rest = np.delete(A, held, 0), np.delete(b, held)
            eci = trainstation.fit(*rest, "least-squares", standardize=False, check_condition=False)
            errors.append(A[held] @ eci["parameters"] - b[held])
        return float(np.sqrt(np.mean(np.square(errors))))

    yield (
        "5,000 sets of 10 left out of 160, 20 clusters (trainstation)",
        refit,
        lambda device: float(prediction_error(X.to(device), y.to(device), sets=sets.to(device))),
        np.isclose,
    )


def mapping_job() -> Job:
    path = alloy_data.path("CuAgAu_fcc_relaxed.extxyz")
    lattice = alloy_data.lattice("CuAgAu")
    atoms = ase.io.read(path, ":")
    structures = list(read_structures(path).values())
    primitive = bulk("Cu", "fcc", a=4.0)

    def theirs() -> list[Atoms | None]:
        found = []
        for entry in atoms:
            try:
                ideal, _ = icet.tools.map_structure_to_reference(
                    entry, primitive, inert_species=list(set(entry.symbols)), suppress_warnings=True
                )
            except ValueError:
                ideal = None
            found.append(ideal)
        return found

    def ours(_: str) -> list[Ordering]:
        fresh = as_new(lattice)
        return [map_structure(fresh, structure) for structure in structures]

    def agree(orderings: list[Ordering], ideals: list[Atoms | None]) -> bool:
        """The truth is the set's own file of ideal cells. icet may refuse some."""
        print(f"icet refuses {ideals.count(None)} of {len(ideals)} relaxed cells")
        truth = read_structures(alloy_data.path("CuAgAu_fcc_ideal.extxyz")).values()
        space = ClusterSpace.within(orderings[0].lattice, [7, 4.1])
        return torch.allclose(space.correlations(orderings), space.correlations(truth))

    return f"mapping {len(atoms):,} relaxed Cu-Ag-Au cells (icet)", theirs, ours, agree


def as_new(holder: T) -> T:
    """A lattice remembers the cells that were matched to it, and a repeat must not gain by that."""
    return copy.deepcopy(holder)


def timed(work: Callable[..., Any], repeats: int, *arguments: str) -> tuple[float, Any]:
    """The median time, and the result. Results are on the host, so a GPU has finished."""
    seconds: list[float] = []
    # A job of milliseconds must outlast the peer's BLAS threads, which spin for a while after it.
    while len(seconds) < repeats or sum(seconds) < 2:
        began = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="at least; and for at least 2 s")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args()
    rows = []
    for name, peer, ours, agree in jobs():
        slow, expected = timed(peer, args.repeats)
        for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
            fast, found = timed(ours, args.repeats, device)
            if not agree(found, expected):
                raise SystemExit(f"{name}: the results differ")
            rows.append((name, device, slow, fast, slow / fast))
    table = pd.DataFrame(rows, columns=["job", "device", "peer_s", "matexplore_s", "speedup"])
    table.to_csv(args.output / "expansion_speed.csv", index=False, float_format="%.3g")
    print(f"{torch.get_num_threads()} threads\n{table.to_string(index=False, float_format='%.3g')}")


if __name__ == "__main__":
    main()
