"""A weighted average of a few GPs, conditioned on the same measurements."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from matexplore.devices import chunk_entries
from matexplore.progress import track
from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.kernels import Kernels, Measurements
from matexplore.search.models.posterior import JITTER, KernelPosterior

_DEGREES = 3  # of freedom of Student's t: the fewest that leave it a variance
_TAIL_STEPS = 2  # more change little
_SKETCH = 192  # measurements from which a sketch takes its variances
_PROBES = 256  # candidates on which those are compared with the true ones
_GOLDEN = 0.6180339887498949  # its multiples spread evenly
_SLOW_ENTRIES = 1 << 23  # a kernel matrix this large is worth a progress bar


@dataclass(frozen=True)
class Mixture:
    """Each member of `kernels` is one GP, with one of probabilities: (members,).

    `given` holds each one's covariance K of the measurements, and weights: (members, n) is K^-1 y.
    """

    kernels: Kernels
    probabilities: Tensor
    measured: Measurements
    given: Conditioning
    weights: Tensor
    _tails: Tensor | float = 0.0  # what `with_heavy_tails` has added to the diagonal of K
    _variance_factor: float = 1.0  # by which a `sketch` corrects its variances

    @classmethod
    def conditioned(
        cls,
        kernels: Kernels,
        probabilities: Tensor,
        measured: Measurements,
        values: Tensor,
        errors: Tensor,
    ) -> Self:
        """Condition each GP on values with these error variances: (n,), or (members, n)."""
        covariance = kernels.covariance(measured)
        covariance.diagonal(dim1=1, dim2=2).add_(errors)
        given = Conditioning.on(covariance)
        weights = given.solve(values[..., None])[..., 0]
        return cls(kernels, probabilities, measured=measured, given=given, weights=weights)

    @cached_property
    def noise(self) -> Tensor:
        """The members' mean variance of what the inputs miss."""
        return self.probabilities @ self.kernels.noise

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """The error (n,) in predicting each measurement from the others, and its variance (n,)."""
        precision = self.given.inverse_root.square().sum(1)
        return self._mixed(self.weights / precision, 1 / precision - self._tails)

    def with_heavy_tails(self, exempt: Tensor) -> Self:
        """This mixture with Student's t noise, so that a value which fits badly bends it less.

        Each value but those in exempt: (n,) gets its own noise variance by variational steps,

            (nu usual + misfit^2 + its posterior variance) / (nu + 1).
        """
        covariance = self.given.root @ self.given.root.mT
        values = covariance @ self.weights[..., None]
        usual = self.kernels.noise[:, None]
        given = self.given
        tails = torch.zeros_like(self.weights)
        for _ in range(_TAIL_STEPS):
            noise = usual + tails
            misfit = noise * given.solve(values)[..., 0]
            precision = given.inverse_root.square().sum(1)  # the diagonal of K^-1
            variance = (noise - noise.square() * precision).clamp(min=0)
            noise = (_DEGREES * usual + misfit.square() + variance) / (_DEGREES + 1)
            tails = (noise - usual).masked_fill(exempt, 0)
            given = Conditioning.on(covariance + tails.diag_embed())
        return replace(self, given=given, weights=given.solve(values)[..., 0], _tails=tails)

    def moments(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance, without the noise, at `rows` of x: (any, columns)."""
        mean = x.new_empty(len(rows))
        variance = x.new_empty(len(rows))
        for part in self._chunks(len(rows), x.device):
            points = x.index_select(0, rows[part])
            cross = self.kernels.cross(self.measured, points)
            mean[part], variance[part] = self._posterior_moments(
                cross, self.kernels.variance(points)
            )
        return mean, variance

    def means(self, points: Tensor) -> Tensor:
        """The mean alone, at points: (m, columns). Each costs n steps, and not n^2."""
        mean = points.new_empty(len(points))
        for part in self._chunks(len(points), points.device):
            cross = self.kernels.cross(self.measured, points[part])
            mean[part] = self.probabilities @ (self.weights[:, None] @ cross)[:, 0]
        return mean

    def candidate_moments(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """As `moments`, but with each candidate's own noise, as far as it has been measured."""
        cross = self.kernels.cross(self.measured, x[rows], rows)
        prior = self.kernels.variance(x[rows]) + self.kernels.noise[:, None]
        return self._posterior_moments(cross, prior)

    def explained(self, points: Tensor) -> Tensor:
        """A: (members, n, m). Conditioning takes A^T A off the covariance of points: (m, d)."""
        return self.given.whiten(self.kernels.cross(self.measured, points))

    def member(self, index: Tensor) -> Self:
        """One of the GPs alone. index: (1,)"""
        return replace(
            self,
            kernels=self.kernels.take(index),
            probabilities=self.probabilities.new_ones(1),
            given=Conditioning(self.given.root[index]),
            weights=self.weights[index],
        )

    def sketch(self, x: Tensor) -> Self:
        """The likeliest GP alone, for ranking many candidates x: (candidates, columns).

        A variance costs the square of the number of measurements, and a mean only that number. So
        the variance is that given the first few, scaled to what it is on average given all.
        """
        likeliest = self.member(self.probabilities.argmax()[None])
        count = len(self.measured.x)
        if count <= 2 * _SKETCH:
            return likeliest
        # In this order, the first few are spread over the campaign.
        order = (torch.arange(count, device=x.device) * _GOLDEN % 1).argsort()
        root = likeliest.given.root[:, order[:_SKETCH]]  # times its transpose, their covariance
        rough = replace(
            likeliest,
            measured=self.measured.take(order),
            weights=likeliest.weights[:, order],
            given=Conditioning.on(root @ root.mT),
        )
        probes = (torch.arange(_PROBES, device=x.device) * _GOLDEN % 1 * len(x)).long()
        _, true_variances = likeliest.moments(x, probes)
        _, rough_variances = rough.moments(x, probes)
        factor = true_variances.mean() / rough_variances.mean().clamp(min=1e-300)
        return replace(rough, _variance_factor=float(factor))

    def joint(self, points: Tensor) -> KernelPosterior:
        """The posterior of the first member at points: (m, columns), to draw from."""
        cross = self.kernels.cross(self.measured, points)
        explained = self.given.whiten(cross)[0]
        jitter = JITTER * float(self.kernels.shares[0].sum() + self.kernels.constant[0])
        return KernelPosterior(
            points=points,
            kernel=lambda a, b: self.kernels(a, b)[0],
            explained=explained,
            mean=self.weights[0] @ cross[0],
            variance=self.kernels.variance(points)[0] - explained.square().sum(0) + jitter,
            jitter=jitter,
        )

    def _chunks(self, count: int, device: torch.device) -> Iterable[slice]:
        """Cut `count` points into slices of a size that suits the device."""
        entries = self.weights.numel()
        size = max(chunk_entries(device, 1 << 16) // entries, 128)
        parts = [slice(start, start + size) for start in range(0, count, size)]
        return track(parts, "Predicting") if count * entries > _SLOW_ENTRIES else parts

    def _posterior_moments(self, cross: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The moments (m,), from the covariances cross: (members, n, m) and prior: (members, m)."""
        factored = self.given.root.shape[-1]  # in a sketch, only the first few measurements
        white = self.given.whiten(cross[:, :factored])
        squares = white.square() if white.requires_grad else white.square_()
        variances = self._variance_factor * (prior - squares.sum(1)).clamp(min=0)
        means = (self.weights[:, None] @ cross)[:, 0]
        return self._mixed(means, variances)

    def _mixed(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """The moments (m,) of the mixture. means, variances: (members, m)"""
        mean = self.probabilities @ means
        return mean, self.probabilities @ (variances + (means - mean).square())
