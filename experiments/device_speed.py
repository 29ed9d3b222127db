"""The numerical cores on the CPU and on CUDA: seconds on each, and how far the results differ."""

import argparse
import contextlib
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from matexplore import BayesOpt, Target
from matexplore.expansion import invert
from matexplore.features import CGCNN, Architecture, GraphSettings, PackedGraphs
from matexplore.search import (
    ALEBOGP,
    Problem,
    Readings,
    Space,
    sample_cholesky,
    sample_ciq,
    sample_pathwise,
    standardize,
)

Job = Callable[[], Tensor]


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def problem(rows: int, columns: int, device: str) -> tuple[Tensor, Tensor]:
    x = torch.randn(rows, columns, generator=seeded(), dtype=torch.float64).to(device)
    return x, x[:, 0] + (2 * x[:, 1]).sin()


def cgcnn(crystals: int, device: str) -> Job:
    """One pass forward and back through crystals of 24 atoms."""
    generator, centers = seeded(), torch.arange(24).repeat_interleave(12)
    graphs = [
        {
            "multiplicity": torch.ones(24),
            "edge_index": torch.stack([centers, torch.randint(24, (288,), generator=generator)]),
            "distance": 2 + 2 * torch.rand(288, generator=generator),
            "edge_weight": torch.ones(288),
            "occupant_index": torch.arange(24),
            "atomic_number": torch.randint(1, 84, (24,), generator=generator),
            "occupancy": torch.ones(24),
        }
        for _ in range(crystals)
    ]
    network = CGCNN(torch.eye(119), GraphSettings(), Architecture())
    network.initialize(generator)
    network, packed = network.to(device), PackedGraphs.of(graphs).to(torch.device(device))

    def job() -> Tensor:
        network.zero_grad()
        for rows in torch.arange(crystals).split(256):
            network(packed.batch(rows)).square().sum().backward()
        return network.hidden.weight.grad

    return job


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
    rows, available = (
        torch.arange(200, device=device),
        torch.arange(candidates, device=device) >= 200,
    )
    readings = replace(Readings.plain(rows, y[:200]), expected=(2.0,))
    task = Problem(Target(2), Space.of(x), available, rows[:0], readings, rows >= 0)
    return lambda: BayesOpt()(task, 1, seeded()).outlook.forecast.sd


def inversion(method: str) -> Callable[[int, str], Job]:
    def prepare(structures: int, device: str) -> Job:
        x, _ = problem(structures, 101, device)
        y = x[:, :5].sum(1) + 0.2 * x[:, -1]
        return lambda: invert(x[:, :-1], y, method, generator=seeded()).eci

    return prepare


# Each with a size for both devices, and perhaps a larger one for CUDA alone.
JOBS = {
    "CGCNN training step, crystals": (cgcnn, 1024, 32_768),
    "CIQ draw, candidates": (draw(sample_ciq), 6000, 100_000),
    "Cholesky draw, candidates": (draw(sample_cholesky), 4000, 20_000),
    "pathwise draw, candidates": (draw(sample_pathwise), 100_000, 10_000_000),
    "auto, candidates": (suggestion, 100_000, 10_000_000),
    **{f"{m}, structures": (inversion(m), 320, 0) for m in ("sparse", "bayes", "vcx", "ga")},
}


def timed(job: Job) -> tuple[float, Tensor]:
    """The second of two runs. Fetching the result waits for the device."""
    with contextlib.redirect_stderr(io.StringIO()):  # no progress bars
        job().cpu()
        began, result = time.perf_counter(), job().cpu()
    return time.perf_counter() - began, result


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    scale = parser.parse_args(arguments).scale
    has_cuda = torch.cuda.is_available()
    print(
        f"{torch.get_num_threads()} threads;",
        torch.cuda.get_device_name() if has_cuda else "no GPU",
    )
    for name, (prepare, *sizes) in JOBS.items():
        size, large = (size and max(round(size * scale), 250) for size in sizes)
        seconds, expected = timed(prepare(size, "cpu"))
        line = f"{name} {size:,}: CPU {seconds:.3g} s"
        if has_cuda:
            seconds, found = timed(prepare(size, "cuda"))
            line += (
                f", CUDA {seconds:.3g} s, off by {(found - expected).norm() / expected.norm():.1e}"
            )
            if large:
                line += f"; {large:,}: CUDA {timed(prepare(large, 'cuda'))[0]:.3g} s"
        print(line, flush=True)


if __name__ == "__main__":
    main()
