"""Posterior draws by random Fourier features and Matheron's rule (Wilson et al. 2020).

float32 errs far less than the finite number of frequencies does, and is thrice as fast. BoTorch's
sampler is not used because it takes no generator.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.devices import chunk_entries
from matexplore.errors import InputError
from matexplore.search.models.posterior import Posterior, RBFPosterior

_FREQUENCIES = 1024
_STAGES = (96, 96, 128, 192, 256, 256)  # so many waves each, the strongest first
_GAUGES = 2048
_SAFETY = 1.3  # times the largest remainder among the gauges, which is some 3.7 sd


class _Waves(NamedTuple):
    """frequencies: (waves, d); the amplitudes of the cosines and sines: (count, waves).

    `values`: (count, n) are those measured, less the constant and a draw of their errors.
    """

    posterior: RBFPosterior
    frequencies: Tensor
    even: Tensor
    odd: Tensor
    values: Tensor

    @classmethod
    def drawn(cls, posterior: Posterior, count: int, generator: torch.Generator) -> Self:
        if not isinstance(posterior, RBFPosterior):
            raise InputError("the pathwise sampler serves only the ALEBO GP; use ciq or cholesky")
        known = posterior.train_points
        amplitude = math.sqrt(posterior.outputscale / _FREQUENCIES)
        frequencies = draws.normal((_FREQUENCIES, known.shape[-1]), known, generator).float()
        even, odd = amplitude * draws.normal((2, count, _FREQUENCIES), known, generator).float()
        errors = posterior.noise.sqrt() * draws.normal((count, len(known)), known, generator)
        values = posterior.train_values - posterior.constant - errors
        return cls(posterior, frequencies, even, odd, values)

    def prior(self, points: Tensor) -> Tensor:
        phases = self.frequencies @ points.T.float()
        return (self.even @ phases.cos() + self.odd @ phases.sin_()).to(points)


def sample_pathwise(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Random Fourier features and Matheron's rule; linear time and memory.

    The draws of one call share their frequencies.
    """
    waves = _Waves.drawn(posterior, count, generator)
    gp, known = waves.posterior, waves.posterior.train_points
    update = gp.given.solve((waves.values - waves.prior(known)).T).T
    # Thousands of small results between large temporaries would fragment the heap.
    drawn = known.new_empty(count, len(gp.points))
    size = chunk_entries(known.device, 1 << 18) // _FREQUENCIES
    for x, part in zip(gp.points.split(size), drawn.split(size, dim=-1), strict=True):
        part.copy_(gp.constant + waves.prior(x) + update @ gp.kernel(known, x))
    return drawn


def sample_pathwise_peak(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """The same draw, but exact only at candidates that may be its highest.

    The waves are added in stages, each with its own part of the update. After a stage, a candidate
    is dropped if it lies further behind than the remaining stages could make up. How much that is,
    some candidates show on which all stages are run: evenly spaced ones, and the most remote.
    """
    if count > 1 or posterior.points.is_cuda or len(posterior.points) < 16 * _GAUGES:
        return sample_pathwise(posterior, count, generator)
    gp, frequencies, (even,), (odd,), values = _Waves.drawn(posterior, 1, generator)
    heights, order = even.hypot(odd).sort(descending=True)
    parts = frequencies[order], -odd.atan2(even)[order], heights
    stages = list(zip(*(part.split(_STAGES) for part in parts), strict=True))
    x = gp.points.float()
    known = gp.train_points.float()

    def prior(stage: int, points: Tensor) -> Tensor:
        frequencies, shifts, heights = stages[stage]
        found = points.new_empty(len(points))
        size = (1 << 17) // len(heights)
        for some, part in zip(points.split(size), found.split(size), strict=True):
            phases = torch.addmm(shifts, some, frequencies.T)
            np.cos(phases.numpy(), out=phases.numpy())  # on many CPUs, thrice as fast as torch's
            torch.mv(phases, heights, out=part)
        return found

    misfits = -torch.stack([prior(stage, known) for stage in range(len(stages))]).double()
    misfits[0] += values[0]
    # exp(x z - |x|^2 / 2 - |z|^2 / 2) is one product and one pass, with the squares as columns.
    lengths = -x.square().sum(1, keepdim=True) / 2
    ones = torch.ones_like(known[:, :1])
    right = torch.cat([known, ones, -known.square().sum(1, keepdim=True) / 2], dim=1) / math.log(2)
    left = torch.cat([x, lengths, torch.ones_like(lengths)], dim=1)
    weights = (gp.outputscale * gp.given.solve(misfits.T)).float()
    size = (1 << 17) // len(known) + 1
    updates = x.new_empty(len(x), len(stages))
    for some, part in zip(left.split(size), updates.split(size), strict=True):
        torch.mm((some @ right.T).clamp_(min=-86).exp2_(), weights, out=part)

    spaced = torch.arange(0, len(x), len(x) // _GAUGES, device=x.device)
    gauges = torch.cat([spaced, (-lengths[:, 0]).topk(_GAUGES // 8).indices])
    whole = updates[gauges] + torch.stack([prior(n, x[gauges]) for n in range(len(stages))], dim=1)
    remainders = (whole.sum(1, keepdim=True) - whole.cumsum(1)).abs().amax(0)
    drawn = updates[:, 0] + prior(0, x)
    rows = torch.arange(len(x), device=x.device)
    alive = drawn.clone()
    for stage in range(1, len(stages)):
        top = alive.topk(min(256, len(alive)))
        leaders = rows[top.indices]
        rest = sum(prior(n, x[leaders]) + updates[leaders, n] for n in range(stage, len(stages)))
        (kept,) = (alive >= (top.values + rest).max() - _SAFETY * remainders[stage - 1]).nonzero().T
        kept = kept if len(kept) else top.indices
        rows = rows[kept]
        alive = alive[kept] + updates[rows, stage] + prior(stage, x.index_select(0, rows))
        drawn[rows] = alive
    # None of the dropped may pass for the highest on a partial sum.
    drawn.clamp_(max=float(alive.max()) - 1e-3)[rows] = alive
    return drawn.double()[None] + gp.constant
