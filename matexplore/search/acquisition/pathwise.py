"""Posterior draws by random Fourier features and Matheron's rule (Wilson et al. 2020).

    f(x) = prior draw(x) + k(x, X) (K + noise)^-1 (y - prior draw(X) - a draw of the noise)

The second term is the update. float32 errs far less than the finite number of frequencies does, and
is thrice as fast. BoTorch's sampler is not used because it takes no generator.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.devices import chunk_entries
from matexplore.errors import InputError
from matexplore.search.models.kernels import LEAST_LOG2
from matexplore.search.models.posterior import Posterior, RBFPosterior

_FREQUENCIES = 1024
_STAGES = (96, 96, 128, 192, 256, 256)  # so many waves each, the strongest first
_PROBES = 2048  # candidates on which all stages are run, to show how much the later ones can add
_SAFETY = 1.3  # times the largest remainder among the probes, which is some 3.7 sd
_LEADERS = 256  # the highest candidates so far, whose whole draws set the level to reach
_CHUNK_ENTRIES = 1 << 17


class _Waves(NamedTuple):
    """The random part of some draws. frequencies: (waves, d); cosines, sines: (count, waves)

    The latter two are amplitudes. values: (count, n) are the measured values, less the constant and
    a draw of their errors.
    """

    posterior: RBFPosterior
    frequencies: Tensor
    cosines: Tensor
    sines: Tensor
    values: Tensor

    @classmethod
    def drawn(cls, posterior: Posterior, count: int, generator: torch.Generator) -> Self:
        if not isinstance(posterior, RBFPosterior):
            raise InputError("the pathwise sampler serves only the ALEBO GP; use ciq or cholesky")
        train = posterior.train_points
        amplitude = math.sqrt(posterior.outputscale / _FREQUENCIES)
        frequencies = draws.normal((_FREQUENCIES, train.shape[-1]), train, generator).float()
        cosines, sines = (
            amplitude * draws.normal((2, count, _FREQUENCIES), train, generator).float()
        )
        errors = posterior.noise.sqrt() * draws.normal((count, len(train)), train, generator)
        values = posterior.train_values - posterior.constant - errors
        return cls(posterior, frequencies, cosines=cosines, sines=sines, values=values)

    def prior(self, points: Tensor) -> Tensor:
        """(count, m): the prior draws at points: (m, d)."""
        phases = self.frequencies @ points.T.float()
        return (self.cosines @ phases.cos() + self.sines @ phases.sin_()).to(points)


class _StagedDraw:
    """One draw, less its constant, as a sum of stages: some waves, and their part of the update."""

    def __init__(self, waves: _Waves) -> None:
        # a cos t + b sin t = hypot(a, b) cos(t - atan2(b, a))
        cosines = waves.cosines[0]
        sines = waves.sines[0]
        amplitudes, order = cosines.hypot(sines).sort(descending=True)
        self._amplitudes = amplitudes.split(_STAGES)
        self._frequencies = waves.frequencies[order].split(_STAGES)
        self._shifts = (-sines.atan2(cosines)[order]).split(_STAGES)
        self._x = waves.posterior.points.float()
        self._squared_norms = self._x.square().sum(1, keepdim=True)
        self._updates = self._stage_updates(waves)

    def first_stage(self) -> Tensor:
        """(candidates,): what the first stage gives everywhere."""
        return self._updates[:, 0] + self._prior(0, self._x)

    def stage_at(self, stage: int, rows: Tensor) -> Tensor:
        """(len(rows),): what this stage adds at these candidates."""
        return self._updates[rows, stage] + self._prior(stage, self._x[rows])

    def with_stage(self, sums: Tensor, stage: int, rows: Tensor) -> Tensor:
        """The partial sums: (len(rows),) of these candidates, with this stage added."""
        return sums + self._updates[rows, stage] + self._prior(stage, self._x.index_select(0, rows))

    def largest_remainders(self) -> Tensor:
        """(stages,): the most that all later stages change, among the probes.

        Those are evenly spaced candidates, and the most remote ones.
        """
        size = len(self._x)
        spaced = torch.arange(0, size, size // _PROBES, device=self._x.device)
        remote = self._squared_norms[:, 0].topk(_PROBES // 8).indices
        probes = torch.cat([spaced, remote])
        terms = torch.stack([self.stage_at(stage, probes) for stage in range(len(_STAGES))], dim=1)
        return (terms.sum(1, keepdim=True) - terms.cumsum(1)).abs().amax(0)

    def _prior(self, stage: int, points: Tensor) -> Tensor:
        """(m,): the sum of this stage's waves at points: (m, d)."""
        values = points.new_empty(len(points))
        size = _CHUNK_ENTRIES // _STAGES[stage]
        for chunk, out in zip(points.split(size), values.split(size), strict=True):
            phases = torch.addmm(self._shifts[stage], chunk, self._frequencies[stage].T)
            np.cos(phases.numpy(), out=phases.numpy())  # on many CPUs, thrice as fast as torch's
            torch.mv(phases, self._amplitudes[stage], out=out)
        return values

    def _stage_updates(self, waves: _Waves) -> Tensor:
        """(candidates, stages): each stage's part of the update. The first also has the data's."""
        gp = waves.posterior
        train = gp.train_points.float()
        residuals = -torch.stack([self._prior(n, train) for n in range(len(_STAGES))]).double()
        residuals[0] += waves.values[0]
        weights = (gp.outputscale * gp.given.solve(residuals.T)).float()

        # exp(x z - |x|^2 / 2 - |z|^2 / 2) is one product and one pass, with the squares as columns.
        x_terms = -self._squared_norms / 2
        z_terms = -train.square().sum(1, keepdim=True) / 2
        left = torch.cat([self._x, x_terms, torch.ones_like(x_terms)], dim=1)
        right = torch.cat([train, torch.ones_like(z_terms), z_terms], dim=1) / math.log(2)
        updates = left.new_empty(len(left), len(_STAGES))
        size = _CHUNK_ENTRIES // len(train) + 1
        for chunk, out in zip(left.split(size), updates.split(size), strict=True):
            kernel = (chunk @ right.T).clamp_(min=LEAST_LOG2).exp2_()
            torch.mm(kernel, weights, out=out)
        return updates


def sample_pathwise(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Random Fourier features and Matheron's rule; linear time and memory.

    The draws of one call share their frequencies.
    """
    waves = _Waves.drawn(posterior, count, generator)
    gp = waves.posterior
    train = gp.train_points
    update = gp.given.solve((waves.values - waves.prior(train)).T).T
    # Thousands of small results between large temporaries would fragment the heap.
    drawn = train.new_empty(count, len(gp.points))
    size = chunk_entries(train.device, 1 << 18) // _FREQUENCIES
    for x, out in zip(gp.points.split(size), drawn.split(size, dim=-1), strict=True):
        out.copy_(gp.constant + waves.prior(x) + update @ gp.kernel(train, x))
    return drawn


def sample_pathwise_peak(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """The same draw as `sample_pathwise`, but exact only at candidates that may be its highest.

    The waves are added in stages. After a stage, a candidate is dropped if it lies further behind
    than the remaining stages could make up.
    """
    if count > 1 or posterior.points.is_cuda or len(posterior.points) < 16 * _PROBES:
        return sample_pathwise(posterior, count, generator)
    waves = _Waves.drawn(posterior, count=1, generator=generator)
    draw = _StagedDraw(waves)
    remainders = draw.largest_remainders()

    drawn = draw.first_stage()
    rows = torch.arange(len(drawn), device=drawn.device)  # those that may still be the highest
    sums = drawn.clone()  # of the stages so far, at those rows
    for stage in range(1, len(_STAGES)):
        top = sums.topk(min(_LEADERS, len(sums)))
        leaders = rows[top.indices]
        rest = sum(draw.stage_at(later, leaders) for later in range(stage, len(_STAGES)))
        highest = (top.values + rest).max()
        (kept,) = (sums >= highest - _SAFETY * remainders[stage - 1]).nonzero(as_tuple=True)
        if not len(kept):
            kept = top.indices
        rows = rows[kept]
        sums = draw.with_stage(sums[kept], stage, rows)
        drawn[rows] = sums
    # None of the dropped may pass for the highest on a partial sum.
    drawn.clamp_(max=float(sums.max()) - 1e-3)
    drawn[rows] = sums
    return drawn.double()[None] + waves.posterior.constant
