"""The default surrogate: a GP on the property itself, with heavy-tailed noise that follows it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.progress import track
from matexplore.search.hyperparameters import (
    Hyperparameters,
    Sample,
    WarmStart,
    fit_hyperparameters,
)
from matexplore.search.priors import OneSource, Prior

NINETY_PERCENT = 1.6448536269514722  # half the width of a 90% interval, in standard deviations

_CHUNK_ENTRIES = {"cpu": 1 << 16, "cuda": 1 << 25}  # to stay in the cache; to fill the card
_SLOW_ENTRIES = 1 << 23  # a kernel matrix this large is worth a progress bar


@dataclass(frozen=True)
class PropertyGP:
    """`held_out` and `held_out_sd`: (n,) predict each value from the others, in the units of y.

    `wild` holds the indices of the values that the model does not believe.
    """

    hyperparameters: Hyperparameters
    x: Tensor
    root: Tensor
    weights: Tensor
    offset: float
    scale: float
    widening: float
    held_out: Tensor
    held_out_sd: Tensor
    warm_start: WarmStart
    wild: Sequence[int] = ()

    @classmethod
    def fit(
        cls,
        x: Tensor,
        y: Tensor,
        sd: Tensor | None = None,
        prior: Prior | None = None,
        doubtful: Sequence[int] = (),
        starts: Sequence[WarmStart] = (),
    ) -> Self:
        """x: (n, features), standardised, float64; y: (n,); sd: (n,), known error bars or 0.

        The values at the indices `doubtful` count in full only if the others predict them.
        """
        prior, sd = prior or OneSource(x.shape[-1]), torch.zeros_like(y) if sd is None else sd
        tame, wide = _tamed(y, sd, list(doubtful))
        model = cls._fit(x, tame, wide, prior, starts)
        # A wide error bar is no explanation: the prediction itself must come halfway.
        is_missed = (y - model.held_out).abs() > (y - tame).abs() / 2
        wild = [index for index in doubtful if is_missed[index]]
        if len(wild) < len(doubtful):
            model = cls._fit(x, *_tamed(y, sd, wild), prior, starts)
        return replace(model, wild=wild)

    @classmethod
    def _fit(
        cls, x: Tensor, y: Tensor, sd: Tensor, prior: Prior, starts: Sequence[WarmStart]
    ) -> Self:
        offset = float(y.mean())
        # With no spread to go by, the size of the values is the only hint at their unit.
        scale = float(y.std()) if y.max() > y.min() else abs(offset) or 1.0
        sample = Sample(x, (y - offset) / scale, (sd / scale).square())
        fitted, warm = fit_hyperparameters(prior, sample, torch.column_stack([x, y, sd]), starts)

        kernel = fitted.kernel(x, x)
        noise = fitted.settle(kernel, sample)
        root = torch.linalg.cholesky(fitted.covariance(kernel, sample, noise))
        precision = torch.cholesky_inverse(root).diagonal()
        weights = torch.cholesky_solve(sample.y[:, None], root)[:, 0]
        errors = weights / precision
        latent = 1 / precision - fitted.noise(noise.level) * noise.factor - sample.known
        variance = latent.clamp(min=0) + fitted.noise(sample.y - errors)
        widening = _widening(errors / (variance + sample.known).sqrt())
        held_out = y - scale * errors, scale * widening * variance.sqrt()
        return cls(fitted, x, root, weights, offset, scale, widening, *held_out, warm)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and sd (n,) of a new measurement, in the units of y. x: (n, features)"""
        chunks = x.split(max(_CHUNK_ENTRIES[x.device.type] // len(self.x), 512))
        slow = len(x) * len(self.x) > _SLOW_ENTRIES
        mean, explained = x.new_empty(len(x)), x.new_empty(len(x))
        done = 0
        for chunk in track(chunks, "Predicting") if slow else chunks:
            cross, rows = self.hyperparameters.kernel(chunk, self.x), slice(done, done + len(chunk))
            mean[rows] = cross @ self.weights
            whitened = self._whiten(cross)
            explained[rows] = self.hyperparameters.variance(chunk) - whitened.square().sum(-1)
            done += len(chunk)
        variance = explained.clamp(min=0) + self.hyperparameters.noise(mean)
        return self.offset + self.scale * mean, self.scale * self.widening * variance.sqrt()

    def held_out_by_group(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """As `held_out` and its sd, with each value's replicates left out too. groups: (n,)"""
        mean, variance = self.held_out.clone(), self.held_out_sd.square()
        precision, (names, counts) = (
            torch.cholesky_inverse(self.root),
            groups.unique(return_counts=True),
        )
        for name in names[counts > 1]:
            (members,) = (groups == name).nonzero(as_tuple=True)
            joint = torch.linalg.inv(precision[members][:, members])
            alone, weights = 1 / precision.diagonal()[members], self.weights[members]
            mean[members] += self.scale * (alone * weights - joint @ weights)
            variance[members] += (self.scale * self.widening) ** 2 * (joint.diagonal() - alone)
        return mean, variance.sqrt()

    def explained(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A: (m, n), such that the posterior covariance of x: (m, features) is the prior's less
        A A^T, and the noise variance (m,). Both are in standardised units.
        """
        cross = self.hyperparameters.kernel(x, self.x)
        return self._whiten(cross), self.hyperparameters.noise(cross @ self.weights)

    def _whiten(self, cross: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self.root, cross.T, upper=False).T
        return white


def _tamed(y: Tensor, sd: Tensor, wild: list[int]) -> tuple[Tensor, Tensor]:
    """Wild values moved to the edge of the others, with an error bar that reaches back."""
    if not wild:
        return y, sd
    is_wild = torch.zeros_like(y, dtype=torch.bool)
    is_wild[wild] = True
    tame = y.clamp(*y[~is_wild].aminmax())
    return tame, sd.where(~is_wild, (y - tame).abs().clamp(max=1e3 * tame.std()))


def _widening(scores: Tensor) -> float:
    """The factor on sd that puts 90% of held-out errors, scores: (n,), inside their intervals.

    A few errors say little, so it starts from what the noise's heavy tails would need.
    """
    count, usual = len(scores), 1.3
    rank = min(math.ceil(0.9 * (count + 1)), count)
    found = max(float(scores.abs().kthvalue(rank).values) / NINETY_PERCENT, 0.5)
    # The hyperparameters saw every value, so the held-out errors are a little too small.
    return float(usual * (found / usual) ** (count / (count + 20)) * (1 + 2 / count**0.5))
