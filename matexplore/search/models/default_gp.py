"""The default surrogate: an average of a few warped GPs on the property itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from matexplore.search.models.fitted import LEAST_VARIANCE, Covariance, FittedModel
from matexplore.search.models.kernels import Measurements
from matexplore.search.models.marginals import Marginals
from matexplore.search.models.mixture import Mixture
from matexplore.search.models.mixture_fit import fit_mixture
from matexplore.search.models.posterior import Posterior
from matexplore.search.models.prior import Prior
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import NINETY_PERCENT
from matexplore.search.models.warps import Warp

if TYPE_CHECKING:
    from botorch.models.model import Model

_PRIOR_ERRORS = 20  # so many leave-one-out errors count as much as the GP's own error bars
_LEAST_WIDENING = 0.5  # that the leave-one-out errors may ask for


@dataclass
class FittedGP(FittedModel):
    """`mixture` holds the GPs. Their marginals come in chunks, and without BoTorch.

    variances: (n,) are those of `estimates`, and repeats: (n,) what measuring each again would add;
    the latter is infinite where nothing says. `scatter` is the usual variance among replicates.
    `widening` is the factor that calibrates an sd, and `unexplained` the share of the values'
    variance that leave-one-out predictions miss. `fidelities` names the cheaper measurements.
    """

    mixture: Mixture
    x: Tensor
    warp: Warp
    rows: Tensor
    estimates: Tensor
    estimated_values: Tensor
    variances: Tensor
    repeats: Tensor
    scatter: Tensor
    widening: float
    fidelities: tuple[str, ...]
    unexplained: float

    @classmethod
    def fit(
        cls,
        x: Tensor,
        prior: Prior,
        readings: Readings,
        cheaper: Mapping[str, Readings] | None = None,
    ) -> Self:
        """Fit the GPs to the readings, and to any `cheaper` ones, which are in the same units.

        x: (candidates, columns), as `prior` expects them.
        """
        cheaper = cheaper or {}
        all_readings = reduce(Readings.joined, cheaper.values(), readings)
        measured = _measurements(x, by_fidelity=[readings, *cheaper.values()])
        mixture, warp = fit_mixture(prior, measured, all_readings)
        if readings.focus and math.isfinite(readings.focus[0]) and not cheaper:
            # Toward a target a misfit is a nuisance, unless it is the nearest value so far. With
            # several fidelities the noise is the candidate's, so no value can have its own.
            mixture = mixture.with_heavy_tails(
                exempt=_is_nearest_to_focus(all_readings) | all_readings.is_bound
            )

        rows = readings.rows
        if cheaper:
            cheap_only = all_readings.rows[~torch.isin(all_readings.rows, rows)].unique()
            rows = torch.cat([rows, cheap_only])
        padding = (0, len(rows) - len(readings.rows))
        values = pad(readings.values, padding)

        # A value is its own estimate, unless it has an error bar, is a bound or is only cheap.
        is_own_estimate = ((readings.sds == 0) & ~readings.is_bound) | readings.doubted
        (unsure,) = (~pad(is_own_estimate, padding)).nonzero(as_tuple=True)
        estimates = warp(values)
        variances = torch.zeros_like(values)
        if len(unsure):
            estimates[unsure], variances[unsure] = mixture.candidate_moments(x, rows[unsure])
            values[unsure] = warp.inverse(estimates[unsure])
        repeats = warp.variances(readings.values, readings.sds.maximum(readings.scatters))
        repeats = repeats.where(repeats > 0, torch.inf)

        loo_errors, loo_variances = mixture.leave_one_out()
        z_scores = (loo_errors / loo_variances.sqrt())[all_readings.is_trusted_value]
        return cls(
            mixture=mixture,
            x=x,
            warp=warp,
            rows=rows,
            estimates=estimates,
            estimated_values=values,
            variances=variances,
            repeats=pad(repeats, padding),
            scatter=warp.variances(readings.values, readings.scatters).median(),
            widening=_widening(z_scores),
            unexplained=min(float(loo_errors.square().mean()), 1.0),
            fidelities=tuple(cheaper),
        )

    @cached_property
    def botorch_model(self) -> Model:
        from matexplore.search.models.botorch_models import PropertyModel

        return PropertyModel(self.mixture, self.warp, self.x[self.rows], self.estimates)

    @property
    def correlations(self) -> dict[str, float]:
        """The median correlation of each cheaper measurement with the property."""
        ordered, order = self.mixture.kernels.correlations[:, 1:].sort(dim=0)
        below_half = self.mixture.probabilities[order].cumsum(0) < 0.5 - 1e-9
        medians = ordered.gather(0, below_half.sum(0, keepdim=True))[0]
        return dict(zip(self.fidelities, medians.tolist(), strict=True))

    def mean_at(self, points: Tensor) -> Tensor:
        return self.mixture.means(points)

    def posterior(self, rows: Tensor) -> Marginals:
        """Most of the noise is what the inputs miss, so a measured candidate keeps its own."""
        mean, variance = self.mixture.moments(self.x, rows)
        places = self.places[rows]
        is_seen = places >= 0
        mean = torch.where(is_seen, self.estimates[places], mean)
        variance = torch.where(is_seen, self.variances[places], variance)
        return Marginals(self.warp, mean, variance.clamp(min=LEAST_VARIANCE).sqrt())

    def forecast(self, rows: Tensor) -> Marginals:
        mean, variance = self.mixture.moments(self.x, rows)
        variance = self.widening**2 * (variance + self.mixture.noise) + self.scatter
        places = self.places[rows]
        repeat_variance = (self.variances + self.repeats)[places].clamp(min=LEAST_VARIANCE)
        is_seen = places >= 0
        mean = torch.where(is_seen, self.estimates[places], mean)
        variance = torch.where(is_seen, repeat_variance.minimum(variance), variance)
        return Marginals(self.warp, mean, variance.sqrt())

    def covariance(self, rows: Tensor) -> Covariance:
        """The average of the members' posterior covariances."""
        kernels = self.mixture.kernels
        probabilities = self.mixture.probabilities
        points = self.x[rows]
        explained = self.mixture.explained(points) * probabilities.sqrt()[:, None, None]
        explained = explained.flatten(0, 1)

        def covariance_rows(picks: Tensor) -> Tensor:
            prior = torch.tensordot(probabilities, kernels(points[picks], points), dims=1)
            return prior - explained[:, picks].T @ explained

        variance = probabilities @ kernels.variance(points) - explained.square().sum(0)
        noise = self.mixture.noise.expand(len(rows))
        return Covariance(variance.clamp(min=0), noise, covariance_rows)

    def sketch(self) -> Self:
        return replace(self, mixture=self.mixture.sketch(self.x))

    def joint_posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        chances = self.mixture.probabilities.to(generator.device)
        drawn = torch.multinomial(chances, count, replacement=True, generator=generator)

        def joint_of(index: Tensor) -> Callable[[Tensor], Posterior]:
            return lambda rows: self.mixture.member(index).joint(self.x[rows])

        return [joint_of(index) for index in drawn.to(self.x.device).split(1)]


def _measurements(x: Tensor, by_fidelity: list[Readings]) -> Measurements:
    """Where the readings were made. The property's come first, and then each cheaper fidelity's."""
    rows = torch.cat([readings.rows for readings in by_fidelity])
    if len(by_fidelity) == 1:
        return Measurements(x[rows], rows)
    fidelities = [torch.full_like(readings.rows, n) for n, readings in enumerate(by_fidelity)]
    return Measurements(
        x[rows], rows, fidelities=torch.cat(fidelities), cheaper_fidelities=len(by_fidelity) - 1
    )


def _is_nearest_to_focus(readings: Readings) -> Tensor:
    """(measured,): True for the values that lie nearest to the target or window."""
    nearest_ideal = readings.values.clamp(readings.focus[0], readings.focus[-1])
    distances = (readings.values - nearest_ideal).abs()
    return distances == distances.min()


def _widening(scores: Tensor) -> float:
    """The factor on sd that puts 90% of leave-one-out errors, scores: (n,), in their intervals.

    A few errors say little, so it starts from 1.
    """
    count = len(scores)
    if not count:
        return 1.0
    rank = min(math.ceil(0.9 * (count + 1)), count)
    empirical = max(float(scores.abs().kthvalue(rank).values) / NINETY_PERCENT, _LEAST_WIDENING)
    shrunk = empirical ** (count / (count + _PRIOR_ERRORS))
    # The hyperparameters saw every value, so those errors are a little too small.
    return float(shrunk * (1 + 1 / count**0.5))
