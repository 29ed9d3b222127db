"""The default surrogate: an average of a few warped GPs on the property itself."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.devices import chunk_entries
from matexplore.progress import track
from matexplore.search.models import calibration
from matexplore.search.models.censoring import stand_ins
from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.fit import KernelFit, Sample, fit_kernels
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.kernels import Kernels, Prior
from matexplore.search.models.peaks import Peaks, leaders
from matexplore.search.models.posterior import JITTER, KernelPosterior
from matexplore.search.models.readings import Readings
from matexplore.search.models.warps import Warp, candidate_warps

_SKETCH, _GAUGES = 192, 256  # measurements, and candidates
_GOLDEN = 0.6180339887498949
_SLOW_ENTRIES = 1 << 23  # a kernel matrix this large is worth a progress bar


@dataclass(frozen=True)
class PropertyGP:
    """Each member of `kernels` is one GP. All numbers are on the scale of `warp`.

    `given` conditions each on the measurements, at x: (n, columns); weights: (members, n);
    probabilities: (members,). `held_out` predicts each measurement from the others, and `own`: (n,)
    is what the model makes of each given all. `widening` is the factor that calibrates an sd.
    `unexplained` is the share of the values' variance that the held-out predictions miss.
    """

    readings: Readings
    warp: Warp
    kernels: Kernels
    probabilities: Tensor
    x: Tensor
    given: Conditioning
    weights: Tensor
    held_out: Forecast
    own: Tensor
    unexplained: float
    widening: float
    _doubt: float = 1.0  # the factor on the variance of a `sketch`

    @classmethod
    def fit(cls, x: Tensor, prior: Prior, readings: Readings) -> Self:
        """x: (candidates, columns), float64, as `prior` expects them."""
        guesses, errors = readings.first_guesses()
        merits, is_bound = readings.merits(guesses), readings.sides != 0
        ahead = leaders(merits)
        fit, warp = _choose(prior, x, readings, guesses, errors, ahead)
        x, y, as_given = x[readings.rows], warp(guesses), warp(readings.values)
        if readings.sds.any():
            errors = errors + warp.variances(guesses, readings.sds)
        if is_bound.any():
            y = as_given.where(is_bound, y)
            fit, y, errors = _censor(prior, fit, x, y, errors, readings.sides, ~ahead)

        covariance, noise, extra = fit.kernels.covariance(x), fit.kernels.noise, errors
        covariance.diagonal(dim1=1, dim2=2).add_(errors)
        if not readings.seeks_extreme:  # in which case the rare values are what is sought
            exempt = is_bound | ((merits == merits.max()) & bool(readings.direction))
            tails = calibration.heavy_tails(covariance, noise, y, exempt)
            covariance.diagonal(dim1=1, dim2=2).add_(tails)
            extra = errors + tails
        inverse = (given := Conditioning.on(covariance)).inverse_root
        weights, precision = ((inverse @ y[..., None]).mT @ inverse)[:, 0], inverse.square().sum(1)

        left = (1 / precision - extra).maximum(noise[:, None])
        mean, variance = _mixed(fit.probabilities, y - weights / precision, left)
        scores = (as_given - mean) / (variance + errors.view(-1, len(x))[0]).sqrt()
        widening = calibration.widening(scores[~(is_bound | readings.doubted | ahead)])
        own = (fit.probabilities @ (y - errors * weights)).where(~readings.doubted, as_given)
        unexplained = min(float((own - mean)[~ahead].square().mean()), 1.0)
        held_out = Forecast(warp, mean, widening * variance.sqrt())
        parts = x, given, weights, held_out, own, unexplained, widening
        return cls(readings, warp, fit.kernels, fit.probabilities, *parts)

    def member(self, index: Tensor) -> Self:
        """One of the GPs alone. index: (1,)"""
        one = self.probabilities.new_ones(1)
        return replace(
            self,
            kernels=self.kernels.take(index, one),
            probabilities=one,
            given=Conditioning(self.given.root[index]),
            weights=self.weights[index],
        )

    def sketch(self, x: Tensor) -> Self:
        """The likeliest GP alone, for ranking many candidates x: (candidates, columns).

        A variance costs the square of the number of measurements, and a mean only that number. So
        the variance is that given the first few, scaled to what it is on average given all.
        """
        one = self.member(self.probabilities.argmax()[None])
        if len(self.x) <= 2 * _SKETCH:
            return one
        order = torch.arange(len(self.x), device=x.device)
        order = (order * _GOLDEN % 1).argsort()  # so that the first are spread over the campaign
        spread = one.given.root[:, order[:_SKETCH]]
        few = replace(
            one,
            x=self.x[order],
            weights=one.weights[:, order],
            given=Conditioning.on(spread @ spread.mT),
        )
        gauges = x[(torch.arange(_GAUGES, device=x.device) * _GOLDEN % 1 * len(x)).long()]
        whole, part = (gp._marginals(gauges)[1].mean() for gp in (one, few))
        return replace(few, _doubt=float(whole / part.clamp(min=1e-300)))

    def joint(self, points: Tensor) -> KernelPosterior:
        """The posterior of the first member at points: (m, columns), to draw from."""
        cross = self.kernels(self.x, points)
        explained, prior = self.given.whiten(cross)[0], self.kernels.variance(points)[0]
        jitter = JITTER * float(self.kernels.shares[0].sum())
        variance = prior - explained.square().sum(0) + jitter
        mean = self.weights[0] @ cross[0]
        return KernelPosterior(
            points, lambda a, b: self.kernels(a, b)[0], explained, mean, variance, jitter
        )

    def forecast(self, x: Tensor, rows: Tensor) -> Forecast:
        """Of a measurement of each of `rows`. x is that of `fit`.

        Most of the noise is what the features miss, and a repeat would show that again. A measured
        candidate is therefore expected to keep its value, but for its own error bar.
        """
        (mean, variance), warp, known = self.moments(x, rows), self.warp, self.readings
        index = rows.new_full((len(x),), -1)
        index[known.rows] = torch.arange(len(known.rows), device=rows.device)
        index, variance = index[rows], self.widening**2 * variance
        if known.sds.any():
            repeat = warp.variances(known.values, known.sds.maximum(known.scatters))
            stated = (repeat + warp.variances(known.values, known.sds))[index]
            variance += warp.variances(known.values, known.scatters).median()
            variance = variance.minimum(stated.where((index >= 0) & (stated > 0), torch.inf))
        return Forecast(warp, mean.where(index < 0, self.own[index]), variance.sqrt())

    def moments(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and uncalibrated variance, noise included, at `rows` of x: (any, columns)."""
        entries, count = self.weights.numel(), len(rows)
        size = max(chunk_entries(x.device, 1 << 16) // entries, 128)
        starts, mean, variance = range(0, count, size), x.new_empty(count), x.new_empty(count)
        for start in track(starts, "Predicting") if count * entries > _SLOW_ENTRIES else starts:
            chunk = x.index_select(0, rows[part := slice(start, start + size)])
            means, left = self._marginals(chunk)
            variances = left + self.kernels.noise[:, None]
            mean[part], variance[part] = _mixed(self.probabilities, means, variances)
        return mean, variance

    def _marginals(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's means and variances (members, m), without the noise."""
        cross = self.kernels(self.x, points)
        white = self.given.whiten(cross[:, : self.given.root.shape[-1]])
        squares = white.square() if white.requires_grad else white.square_()
        left = (self.kernels.variance(points) - squares.sum(1)).clamp(min=0)
        return (self.weights[:, None] @ cross)[:, 0], self._doubt * left


def _choose(
    prior: Prior, x: Tensor, readings: Readings, guesses: Tensor, errors: Tensor, ahead: Tensor
) -> tuple[KernelFit, Warp]:
    """The kernels and warp that suit all but the values `ahead`, which then get their peaks."""
    (rest,), far = (~ahead).nonzero(as_tuple=True), guesses[ahead]
    values, errors, sds = guesses[rest], errors[None, rest], readings.sds[rest]
    warps, weights = candidate_warps(values, readings.scale, [*readings.expected, *far.tolist()])
    if sds.any():
        errors = errors + torch.stack([warp.variances(values, sds) for warp in warps])
    warped = torch.stack([warp(values) for warp in warps])
    fit = fit_kernels(prior, Sample(x[readings.rows[rest]], warped, errors, weights))
    if not len(far):
        return fit, warps[fit.warp]
    warp = warps[fit.warp].reaching(values, far)
    return fit.with_peaks(Peaks.around(x, readings.rows[ahead], warp(far))), warp


def _censor(
    prior: Prior, fit: KernelFit, x: Tensor, y: Tensor, errors: Tensor, sides: Tensor, rest: Tensor
) -> tuple[KernelFit, Tensor, Tensor]:
    """The fit to what the bounds say, and each member's stand-ins for them: (members, n)."""
    best = fit.probabilities.argmax()[None]
    values, variances = stand_ins(fit.kernels.covariance(x)[best], y, errors, sides)
    sample = Sample(x[rest], values[:, rest], variances[:, rest], y.new_zeros(1))
    fit = fit_kernels(prior, sample).with_peaks(fit.kernels.peaks)
    return fit, *stand_ins(fit.kernels.covariance(x), y, errors, sides)


def _mixed(probabilities: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The moments (m,) of a mixture. means, variances: (members, m)"""
    mean = probabilities @ means
    return mean, probabilities @ (variances + (means - mean).square())
