"""Run the `cuda` tests, then time the CPU against CUDA and write the table for docs/gpu.md.

Each job runs at one size on both devices, whose results are compared, and at a large size on CUDA.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pymatgen.core import Lattice, Structure
from torch import Tensor

from experiments import RESULTS, ROOT
from matexplore import BayesOpt, Target
from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    Fit,
    FitRecord,
    Ordering,
    ParentLattice,
    Supercell,
    invert,
)
from matexplore.expansion.inversion import invert_replicates
from matexplore.features import Extractor, PackedGraphs, crystal_graph
from matexplore.features.training import LabelledGraphs, Schedule, train
from matexplore.search import (
    ALEBOGP,
    Outcome,
    Problem,
    Readings,
    Space,
    sample_cholesky,
    sample_ciq,
    sample_pathwise,
    standardize,
)
from matexplore.thermo import design

Job = Callable[[], Tensor]


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def problem(rows: int, columns: int, device: str) -> tuple[Tensor, Tensor]:
    x = torch.randn(rows, columns, generator=seeded(), dtype=torch.float64).to(device)
    return x, x[:, 0] + (2 * x[:, 1]).sin()


def graphs(crystals: int, extractor: Extractor) -> PackedGraphs:
    """Random crystals of 24 atoms with no symmetry, the median size in the Materials Project."""
    rng = np.random.default_rng(0)
    grid = np.indices((2, 3, 4)).reshape(3, -1).T / [2, 3, 4]
    cell = Lattice.orthorhombic(5, 7.5, 10)
    made = (
        Structure(cell, rng.integers(3, 50, 24), grid + 0.02 * rng.random((24, 3)))
        for _ in range(16)
    )
    packed = PackedGraphs.of(crystal_graph(s, extractor.network.graph) for s in made)
    return packed.take(torch.arange(crystals) % 16)


def training(crystals: int, device: str, batch_size: int = 2048) -> Job:
    """One epoch of the shipped network, as `pretrain` runs it."""
    packed = graphs(crystals, Extractor.load()).to(torch.device(device))
    examples = LabelledGraphs(packed, torch.ones(crystals, 12))
    few = examples.take(torch.arange(16))

    def job() -> Tensor:
        extractor = Extractor.load()
        extractor.network.to(device)
        train(extractor, examples, few, Schedule(1, batch_size, 1e-4), seeded())
        return extractor.features(few.graphs)

    return job


def featurising(crystals: int, device: str) -> Job:
    extractor = Extractor.load()
    extractor.network.to(device)
    return partial(extractor.features, graphs(crystals, extractor))


def correlations(count: int, device: str) -> Job:
    lattice = ParentLattice.named("fcc", 4.09, ["Ag", "Pd"])
    space = ClusterSpace.within(lattice, [13.5, 6.5, 6])
    cell = Supercell(4, 0, 4, 0, 0, 2)
    labels = np.random.default_rng(0).integers(2, size=(count, 32), dtype=np.uint8)
    return partial(
        space.correlations, [Ordering(lattice, cell, row) for row in labels], device=device
    )


def annealing(replicas: int, device: str) -> Job:
    """In 1,728 sites, with the 82 clusters of the Ag-Pd model."""
    space = ClusterSpace.within(ParentLattice.named("fcc", 4.09, ["Ag", "Pd"]), [13.5, 6.5, 6])
    eci = torch.randn(len(space), generator=seeded(), dtype=torch.float64)
    fit = Fit(torch.arange(len(space)), eci, torch.eye(len(space)).double(), 1.0, [])
    model = ClusterExpansion(space, fit, FitRecord("energy", "bayes", "evidence", 0, 0))
    run = partial(design, model, [12] * 3, -np.inf, 1, replicas=replicas, sweeps=50, device=device)
    return lambda: torch.tensor(run().table["prediction"].tolist())


def replicates(count: int, device: str) -> Job:
    x, _ = problem(160, 100 + count, "cpu")
    ys = x[:, :5].sum(1) + 0.5 * x[:, 100:].T
    return partial(invert_replicates, x[:, :100], ys, device=device)


def draw(sampler: Callable[..., Tensor]) -> Callable[[int, str], Job]:
    def prepare(candidates: int, device: str) -> Job:
        x, y = problem(candidates + 100, 12, device)
        model = ALEBOGP(x[:100].cpu() / 2.5, standardize(y[:100, None]).cpu())
        model.fit(seeded())
        model = model.to(device)
        return lambda: sampler(model.joint_posterior(x[100:] / 2.5), 1, seeded())

    return prepare


def suggestion(candidates: int, device: str) -> Job:
    x, y = problem(candidates, 12, device)
    rows = torch.arange(200, device=device)
    readings = replace(Readings.plain(rows, y[:200]), expected=(2.0,), focus=(2.0,))
    task = Problem(
        space=Space.of(x),
        outcomes=(Outcome("y", readings, goal=Target(2)),),
        available=torch.arange(candidates, device=device) >= 200,
        pending=rows[:0],
        contenders=rows,
        confirmed=rows,
    )
    return lambda: BayesOpt()(task, 1, seeded()).prediction.forecasts["y"].sd


def inversion(method: str) -> Callable[[int, str], Job]:
    def prepare(structures: int, device: str) -> Job:
        x, _ = problem(structures, max(structures // 4, 20) + 1, "cpu")
        y = x[:, :5].sum(1) + 0.2 * x[:, -1]
        return lambda: invert(x[:, :-1], y, method, generator=seeded(), device=device).eci

    return prepare


# Each with its least size, one for both devices, and perhaps a larger one for CUDA alone.
JOBS = {
    "Training in batches of 32, crystals": (partial(training, batch_size=32), 16, 2048, 65_536),
    "Training in batches of 2,048, crystals": (training, 16, 2048, 262_144),
    "Featurising, crystals": (featurising, 16, 2048, 262_144),
    "`auto`, candidates": (suggestion, 250, 1_000_000, 10_000_000),
    "CIQ draw, candidates": (draw(sample_ciq), 250, 6000, 100_000),
    "Cholesky draw, candidates": (draw(sample_cholesky), 250, 4000, 20_000),
    "Pathwise draw, candidates": (draw(sample_pathwise), 250, 100_000, 10_000_000),
    "Correlations, orderings": (correlations, 10, 50_000, 500_000),
    "Annealing, replicas": (annealing, 2, 64, 1024),
    "Noisy inversions": (replicates, 3, 1000, 0),
    "`bayes`, structures": (inversion("bayes"), 40, 4000, 16_000),
    "`sparse`, structures": (inversion("sparse"), 40, 4000, 16_000),
    "`ga`, structures": (inversion("ga"), 40, 1000, 0),
    "`vcx`, structures": (inversion("vcx"), 40, 600, 0),
}


def timed(
    prepare: Callable[[int, str], Job], least: int, size: int, device: str
) -> tuple[float, Tensor]:
    """After a small run that loads what is needed. Fetching the result waits for the device."""
    with contextlib.redirect_stderr(io.StringIO()):  # no progress bars
        if size > least:
            prepare(least, device)().cpu()
        job = prepare(size, device)
        began = time.perf_counter()
        result = job().cpu()
    return time.perf_counter() - began, result


def cell_of(number: float) -> str:
    if isinstance(number, int):
        return f"{number:,}"
    return "" if np.isnan(number) else f"{number:.2g}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    has_cuda = torch.cuda.is_available()
    rows = []
    status = 0
    if has_cuda and not args.no_tests:
        command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
        status = subprocess.run(command, cwd=ROOT, check=False).returncode
    card = torch.cuda.get_device_name() if has_cuda else "no GPU"
    lines = [
        f"{torch.get_num_threads()} CPU threads; {card}; torch {torch.__version__}\n",
        "| Job | Size | CPU, s | CUDA, s | Difference | Large size | CUDA, s |",
        "|---|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    for name, (prepare, least, size, large) in JOBS.items():
        size = max(round(size * args.scale), least)
        large = round(large * args.scale)
        row = dict.fromkeys(["size", "cpu_s", "cuda_s", "difference", "large", "large_s"], np.nan)
        row["size"] = size
        (row["cpu_s"], expected) = timed(prepare, least, size, "cpu")
        if has_cuda:
            row["cuda_s"], found = timed(prepare, least, size, "cuda")
            row["difference"] = float((found - expected).norm() / expected.norm())
        if has_cuda and large:
            row["large"] = large
            row["large_s"] = timed(prepare, least, large, "cuda")[0]
        cells = map(cell_of, row.values())
        lines.append(f"| {name} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
        rows.append({"job": name, **row})
        pd.DataFrame(rows).to_csv(
            args.output / "device_speed.csv", index=False, float_format="%.3g"
        )
        (args.output / "device_speed.md").write_text("\n".join(lines) + "\n")
    if status:
        sys.exit("some of the cuda tests failed")


if __name__ == "__main__":
    main()
