"""The default surrogate: an average of a few warped GPs on the property itself."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.progress import track
from matexplore.search.models.censoring import stand_ins
from matexplore.search.models.fit import Fit, Sample, fit_kernels
from matexplore.search.models.forecast import NINETY_PERCENT, Forecast
from matexplore.search.models.kernels import Kernels, Prior
from matexplore.search.models.peaks import Peaks, leaders
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LOG
from matexplore.search.models.warps import Warp, candidate_warps

_CHUNK_ENTRIES = {"cpu": 1 << 16, "cuda": 1 << 25}  # to stay in the cache; to fill the card
_SLOW_ENTRIES = 1 << 23  # a kernel matrix this large is worth a progress bar
_MOST_TO_INVERT = 128  # values; on so few, a product with the inverse beats a triangular solve
_DOUBT = 4.0  # the error variance of a doubted value, standardised
_GUESS = 0.3  # and that of the first guess at what a bound hides


@dataclass(frozen=True)
class PropertyGP:
    """Each member of `kernels` is one GP. All numbers are on the scale of `warp`.

    root, inverse_root: (members, n, n), of the measurements' covariance; weights: (members, n);
    probabilities: (members,). `held_out` predicts each measurement from the others, and `own`: (n,)
    is what the model makes of each given all. `widening` is the factor that calibrates an sd.
    `unexplained` is the share of the values' variance that the held-out predictions miss.
    """

    readings: Readings
    warp: Warp
    kernels: Kernels
    probabilities: Tensor
    x: Tensor
    root: Tensor
    inverse_root: Tensor
    weights: Tensor
    held_out: Forecast
    own: Tensor
    unexplained: float
    widening: float

    @classmethod
    def fit(cls, x: Tensor, prior: Prior, readings: Readings) -> Self:
        """x: (candidates, columns), float64, as `prior` expects them."""
        guesses, unsure = _first_guesses(readings)
        is_log, rows = readings.scale == LOG, readings.rows
        ahead = leaders(readings.direction * (_logarithms(guesses) if is_log else guesses))
        (rest,), far = (~ahead).nonzero(as_tuple=True), guesses[ahead]
        fit, warp = _chosen(prior, x[rows[rest]], readings, guesses, unsure, rest, far)
        if len(far):
            warp = warp.reaching(guesses[rest], far)
            fit = fit.with_peaks(Peaks.around(x, rows[ahead], warp(far)))

        x, y, as_given, errors = x[rows], warp(guesses), warp(readings.values), unsure
        if readings.sds.any():
            errors = errors + _variances(warp, guesses, readings.sds)
        is_bound = readings.sides != 0
        if is_bound.any():
            fit, y, errors = _censored(
                prior, fit, x, as_given.where(is_bound, y), errors, readings.sides, rest
            )

        covariance = fit.kernels.covariance(x)
        covariance.diagonal(dim1=1, dim2=2).add_(errors)
        root = torch.linalg.cholesky(covariance)
        unit = torch.eye(len(x), dtype=x.dtype, device=x.device)
        inverse = torch.linalg.solve_triangular(root, unit, upper=False)
        weights = ((inverse @ y[..., None]).mT @ inverse)[:, 0]
        precision = inverse.square().sum(1)
        left = (1 / precision - errors).maximum(fit.kernels.noise[:, None])
        mean, variance = _mixed(fit.probabilities, y - weights / precision, left)
        is_plain = ~(is_bound | readings.doubted | ahead)
        scores = (as_given - mean) / (variance + errors.view(-1, len(x))[0]).sqrt()
        widening = _widening(scores[is_plain])
        own = (fit.probabilities @ (y - errors * weights)).where(~readings.doubted, as_given)
        unexplained = min(float((own - mean)[rest].square().mean()), 1.0)
        held_out = Forecast(warp, mean, widening * variance.sqrt())
        parts = x, root, inverse, weights, held_out, own, unexplained, widening
        return cls(readings, warp, fit.kernels, fit.probabilities, *parts)

    def forecast(self, x: Tensor) -> Forecast:
        """Of a measurement of each candidate. x is that of `fit`.

        Most of the noise is what the features miss, and a repeat would show that again. A measured
        candidate is therefore expected to keep its value, but for its own error bar.
        """
        mean, variance = self.moments(x)
        variance, readings = self.widening**2 * variance, self.readings
        mean[readings.rows] = self.own
        if readings.sds.any():
            repeat = _variances(self.warp, readings.values, readings.sds.maximum(readings.scatters))
            known = repeat + _variances(self.warp, readings.values, readings.sds)
            variance += _variances(self.warp, readings.values, readings.scatters).median()
            variance[readings.rows] = variance[readings.rows].minimum(
                known.where(known > 0, torch.inf)
            )
        return Forecast(self.warp, mean, variance.sqrt())

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and uncalibrated variance (m,), noise included, at x: (m, columns)."""
        entries = self.weights.numel()
        size = max(_CHUNK_ENTRIES[x.device.type] // entries, 512)
        starts, mean, variance = range(0, len(x), size), x.new_empty(len(x)), x.new_empty(len(x))
        for start in track(starts, "Predicting") if len(x) * entries > _SLOW_ENTRIES else starts:
            chunk = x[rows := slice(start, start + size)]
            cross = self.kernels(self.x, chunk)
            left = self.kernels.variance(chunk) - self.whiten(cross).square_().sum(1)
            variances = left.clamp(min=0) + self.kernels.noise[:, None]
            means = (self.weights[:, None] @ cross)[:, 0]
            mean[rows], variance[rows] = _mixed(self.probabilities, means, variances)
        return mean, variance

    def whiten(self, cross: Tensor) -> Tensor:
        """A: (members, n, m), such that the posterior covariance is the prior's less A^T A."""
        if len(self.x) <= _MOST_TO_INVERT:
            return self.inverse_root @ cross
        white: Tensor = torch.linalg.solve_triangular(
            self.root.mT, cross.mT, upper=True, left=False
        )
        return white.mT


def _chosen(
    prior: Prior,
    x: Tensor,
    readings: Readings,
    guesses: Tensor,
    unsure: Tensor,
    rest: Tensor,
    far: Tensor,
) -> tuple[Fit, Warp]:
    """The kernels and warp that suit the measurements `rest`, which lie at x."""
    values, errors = guesses[rest], unsure[None, rest]
    warps, log_weights = candidate_warps(
        values, readings.scale, [*readings.expected, *far.tolist()]
    )
    if (sds := readings.sds[rest]).any():
        errors = errors + torch.stack([_variances(warp, values, sds) for warp in warps])
    fit = fit_kernels(
        prior, Sample(x, torch.stack([warp(values) for warp in warps]), errors, log_weights)
    )
    return fit, warps[fit.warp]


def _logarithms(values: Tensor) -> Tensor:
    """A zero counts as half the least of the positive values."""
    least = values.where(values > 0, values.max()).min() / 2
    return values.maximum(least).clamp(min=torch.finfo(values.dtype).tiny).log()


def _first_guesses(readings: Readings) -> tuple[Tensor, Tensor]:
    """Values (n,) to fit at first, and standardised error variances for those that are guesses.

    A doubted value is moved to the edge of the others. A bound stands for its own number, unless
    most values lie beyond that, as they do for "<1000" among values near 1.
    """
    values, sides, doubted = readings.values, readings.sides, readings.doubted
    if (is_plain := (sides == 0) & ~doubted).any() and not is_plain.all():
        plain = values[is_plain]
        values = values.clamp(*plain.aminmax()).where(doubted, values)
        values = values.where(sides * (values - plain.median()) >= 0, plain.median())
    return values, _GUESS * sides.abs() + _DOUBT * doubted


def _censored(
    prior: Prior, fit: Fit, x: Tensor, y: Tensor, errors: Tensor, sides: Tensor, rest: Tensor
) -> tuple[Fit, Tensor, Tensor]:
    """The fit to what the bounds say, and each member's stand-ins for them: (members, n)."""
    best, first = (
        fit.probabilities.argmax()[None],
        stand_ins(fit.kernels.covariance(x), y, errors, sides),
    )
    sample = Sample(x[rest], first[0][best][:, rest], first[1][best][:, rest], y.new_zeros(1))
    fit = fit_kernels(prior, sample).with_peaks(fit.kernels.peaks)
    return fit, *stand_ins(fit.kernels.covariance(x), y, errors, sides)


def _variances(warp: Warp, values: Tensor, sds: Tensor) -> Tensor:
    """Error bars on the warp's scale. They are taken upward, where a log scale has room."""
    return (warp(values + sds) - warp(values)).square()


def _mixed(probabilities: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The moments (m,) of a mixture. means, variances: (members, m)"""
    mean = probabilities @ means
    return mean, probabilities @ (variances + (means - mean).square())


def _widening(scores: Tensor) -> float:
    """The factor on sd that puts 90% of held-out errors, scores: (n,), inside their intervals.

    A few errors say little, so it starts from 1.
    """
    if not (count := len(scores)):
        return 1.0
    rank = min(math.ceil(0.9 * (count + 1)), count)
    found = max(float(scores.abs().kthvalue(rank).values) / NINETY_PERCENT, 0.5)
    # The hyperparameters saw every value, so the held-out errors are a little too small.
    return float(found ** (count / (count + 20)) * (1 + 1 / count**0.5))
