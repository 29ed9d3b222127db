"""Covariance functions, and the prior on those of the default GP."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.peaks import Peaks

# The mean and sd of each hyperparameter's logarithm. Variances are relative to the smooth part's.
_LENGTHSCALE = -0.2, 0.55  # in root-mean-square distances of the candidates from their mean
_TREND = -1.8, 2.9
_NOISE = -3.1, 1.1
_SHARE_SD = 0.9
_COLUMN_SD = 1.7
_TREND_WITH_LENGTH = 0.5  # what varies slowly is more often linear too
_MOST_TREND = 1e3
_CONSTANT = 5.0
_LEAD_STRENGTHS = 0.3, 2.0  # the variance that a lead explains
_LEAD_CHANCE = 0.85  # that the property follows any
_TOGETHER = 64  # points
_DRAWS, _SEED = 96, 0


def rbf(a: Tensor, b: Tensor) -> Tensor:
    """exp(-|a - b|^2 / 2): (..., n, m), from a: (..., n, d) and b: (..., m, d)."""
    left, right = (x.square().sum(-1, keepdim=True) for x in (a, b))
    a = -0.5 / math.log(2) * torch.cat([-2 * a, left, torch.ones_like(left)], dim=-1)
    exponent = a @ torch.cat([b, torch.ones_like(right), right], dim=-1).mT
    return exponent.clamp_(min=-86).exp2_()  # faster than exp; the floor keeps denormals away


@dataclass(frozen=True)
class Kernels:
    """A batch of kernels on columns that come in sources, such as descriptors or a cheap label.

    k(x, x') = sum over sources of share / (1 + sum of weights (x - x')^2)
               + sum of slopes x x' + constant + the bumps of any peaks

    The smooth part is the rational quadratic with alpha = 1, a mixture of many lengthscales.
    weights, slopes: (batch, columns); shares: (batch, sources); constant, noise: (batch,)
    """

    widths: tuple[int, ...]
    weights: Tensor
    slopes: Tensor
    shares: Tensor
    constant: Tensor
    noise: Tensor
    peaks: Peaks | None = None

    def __len__(self) -> int:
        return len(self.noise)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """(batch, n, m), without the noise, from a: (n, columns) and b: (m, columns)."""
        total = torch.addmm(
            self.constant.repeat_interleave(len(a))[:, None],
            (self.slopes[:, None] * a).flatten(0, 1),
            b.T,
        )
        if self.peaks:
            total += (self.peaks(a) @ self.peaks(b).T).repeat(len(self), 1)
        parts = (part.split(self.widths, -1) for part in (a, b, self.weights))
        for u, v, weights, share in zip(*parts, self.shares.T[..., None], strict=True):
            weights = weights / share  # which leaves only a reciprocal to take of the matrix
            ends = (weights @ u.square().T + 1 / share)[..., None] + (weights @ v.square().T)[
                :, None
            ]
            scaled = (weights[:, None] * u).flatten(0, 1)
            total += ends.view_as(total).addmm_(scaled, v.T, alpha=-2).reciprocal_()
        return total.view(len(self), len(a), len(b))

    def within(self, groups: Tensor) -> Tensor:
        """(batch, b, q, q), without the noise, within each of groups: (b, q, columns)."""
        count, size, _ = groups.shape
        step = max(_TOGETHER // size, 1)  # small groups share a call, of which the diagonal is kept
        parts = []
        for part in groups.split(step):
            points = part.flatten(0, 1)
            matrix = self(points, points).view(len(self), len(part), size, len(part), size)
            parts.append(matrix.diagonal(dim1=1, dim2=3).movedim(-1, 1))
        return torch.cat(parts, dim=1).view(len(self), count, size, size)

    def variance(self, x: Tensor) -> Tensor:
        """The diagonal (batch, n), without the noise. x: (n, columns)"""
        level = (self.shares.sum(1) + self.constant)[:, None]
        if self.peaks:
            level = level + self.peaks(x).square().sum(1)
        return torch.addmm(level, self.slopes, x.square().T)

    def covariance(self, x: Tensor) -> Tensor:
        """(batch, n, n), of measurements at x: (n, columns)."""
        matrix = self(x, x)
        matrix.diagonal(dim1=1, dim2=2).add_(self.noise[:, None])
        return matrix

    def take(self, members: Tensor | slice, factors: Tensor) -> Self:
        """Some of the batch, with their variances multiplied by factors: (any,)."""
        return replace(
            self,
            weights=self.weights[members],
            slopes=self.slopes[members] * factors[:, None],
            shares=self.shares[members] * factors[:, None],
            constant=self.constant[members] * factors,
            noise=self.noise[members] * factors,
        )


@dataclass(frozen=True)
class Prior:
    """Log-normal beliefs about the kernel, for columns that are centred on the pool.

    widths: the number of columns in each source; shares: (sources,), what each is expected to
    explain; variances: (columns,), which add up to 1 within a source unless it is constant.
    `leads` are the columns of which the property may follow any one.
    """

    widths: tuple[int, ...]
    shares: Tensor
    variances: Tensor
    leads: range = range(0)

    @property
    def size(self) -> int:
        """The number of hyperparameters."""
        return 3 * len(self.widths) + len(self.variances) + 1

    def kernels(self, standard: Tensor) -> Kernels:
        """standard: (batch, size), in which the prior is standard normal. Columns come last."""
        sources, owner = len(self.widths), self.owners
        length, trend, share, noise, column = standard.split([sources] * 3 + [1, owner.shape[1]], 1)
        length = _LENGTHSCALE[1] * length
        trend = _TREND[0] + _TREND[1] * trend + _TREND_WITH_LENGTH * length
        trend = self.shares * trend.clamp(max=math.log(_MOST_TREND)).exp()
        weights = (_COLUMN_SD * column).exp()
        spreads = (weights * self.variances) @ owner.T + 1e-12
        return Kernels(
            self.widths,
            weights * (((-2 * (_LENGTHSCALE[0] + length)).exp() / spreads) @ owner),
            trend @ owner,
            (self.shares.log() + _SHARE_SD * share).softmax(1),
            _CONSTANT * (1 + trend.sum(1)),
            (_NOISE[0] + _NOISE[1] * noise[:, 0]).exp(),
        )

    @cached_property
    def draws(self) -> Tensor:
        """(any, size): a fixed sample, so that a fit depends on nothing but the data."""
        generator = torch.Generator("cpu").manual_seed(_SEED)
        drawn = torch.randn(
            _DRAWS, self.size, generator=generator, dtype=torch.float64, device="cpu"
        )
        return drawn.to(self.variances)

    @cached_property
    def drawn_kernels(self) -> Kernels:
        return self.kernels(self.draws)

    @cached_property
    def lead_slopes(self) -> tuple[Tensor, Tensor]:
        """Each guess at what the property follows, as slopes: (guesses, columns), and its log
        prior.

        A guess is one of `leads` at some strength. The first is that it follows none.
        """
        variances, count = self.variances, len(self.leads)
        unit = (1 / variances.clamp(min=1e-12)).diag()[self.leads.start : self.leads.stop]
        slopes = torch.cat(
            [0 * variances[None], *(strength * unit for strength in _LEAD_STRENGTHS)]
        )
        chances = torch.full_like(slopes[:, 0], _LEAD_CHANCE / max(count * len(_LEAD_STRENGTHS), 1))
        chances[0] = 1 - _LEAD_CHANCE if count else 1
        return slopes, chances.log()

    @cached_property
    def owners(self) -> Tensor:
        """(sources, columns): 1 where the column belongs to the source."""
        return torch.block_diag(*(self.variances.new_ones(1, width) for width in self.widths))
