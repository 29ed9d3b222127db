"""The prior on the default GP's hyperparameters, as a fixed sample of kernels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from matexplore.search.models.kernels import Kernels


class LogNormal(NamedTuple):
    """The mean and sd of a hyperparameter's logarithm."""

    mean: float
    sd: float


class Hyperpriors(NamedTuple):
    """The prior of each hyperparameter.

    A lengthscale is in root-mean-square distances of the candidates from their mean, and variances
    are relative to the smooth part's. `weight_sd` is that of the log of a column's weight within
    its source. The trend's is wide, since a property may be all trend or have none.
    """

    lengthscale: LogNormal = LogNormal(mean=-0.2, sd=0.55)
    trend: LogNormal = LogNormal(mean=-1.8, sd=2.9)
    noise: LogNormal = LogNormal(mean=-2.8, sd=1.1)
    weight_sd: float = 1.7


IN_POOLS = Hyperpriors()
# A search space's settings leave nothing out, so the noise may be as low as a simulation's.
IN_RANGES = Hyperpriors(noise=LogNormal(mean=-5.5, sd=2.7))
# No single component stands for a cause, and like molecules act alike over long distances.
AMONG_MOLECULES = Hyperpriors(
    lengthscale=LogNormal(mean=0.3, sd=0.4), trend=LogNormal(mean=-1.5, sd=1.5), weight_sd=0.8
)

_LOG_SHARE_SD = 0.9  # of a source
_TREND_WITH_LENGTH = 0.5  # what varies slowly is more often linear too
_MOST_TREND = 1e3  # keeps the covariance well conditioned
_CONSTANT = 5.0  # so large that the values alone set the mean

_LEAD_STRENGTHS = 0.3, 2.0  # the variance of a weak and of a strong trend in one prediction
_LEAD_CHANCE = 0.85  # that the property follows any

# The correlations that a cheaper fidelity may have with the property. A quarter make it useless.
_CORRELATIONS = 0.0, 0.0, 0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999

DRAWS = 96
_SEED = 0


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior on the kernel, for columns that are centred on the pool.

    widths: the number of columns in each source; shares: (sources,), what each is expected to
    explain; variances: (columns,), which add up to 1 within a source unless it is constant.
    `leads` are the columns of which the property may follow any one. It `is_open` in a search
    space, where the search can come as close to a point as it likes.
    """

    widths: tuple[int, ...]
    shares: Tensor
    variances: Tensor
    leads: range = range(0)
    hyperpriors: Hyperpriors = IN_POOLS
    is_open: bool = False

    @cached_property
    def draws(self) -> Kernels:
        """A fixed sample of kernels, so that a fit depends on nothing but the data."""
        sources = len(self.widths)
        sizes = [sources, sources, sources, 1, len(self.variances)]
        generator = torch.Generator("cpu").manual_seed(_SEED)
        z = torch.randn(DRAWS, sum(sizes), generator=generator, dtype=torch.float64, device="cpu")
        z_length, z_trend, z_share, z_noise, z_weight = z.to(self.variances).split(sizes, dim=1)
        lengthscale, trend, noise, weight_sd = self.hyperpriors

        log_length_offsets = lengthscale.sd * z_length
        inverse_squared_lengths = (-2 * (lengthscale.mean + log_length_offsets)).exp()
        log_trends = trend.mean + trend.sd * z_trend + _TREND_WITH_LENGTH * log_length_offsets
        trends = self.shares * log_trends.clamp(max=math.log(_MOST_TREND)).exp()
        # The columns' weights are relative: together they give their source its lengthscale.
        weights = (weight_sd * z_weight).exp()
        weighted_variances = (weights * self.variances) @ self.membership.T + 1e-12
        return Kernels(
            widths=self.widths,
            weights=weights * ((inverse_squared_lengths / weighted_variances) @ self.membership),
            slopes=trends @ self.membership,
            shares=(self.shares.log() + _LOG_SHARE_SD * z_share).softmax(1),
            constant=_CONSTANT * (1 + trends.sum(1)),
            noise=(noise.mean + noise.sd * z_noise[:, 0]).exp(),
            correlations=torch.ones_like(z_noise),
        )

    @cached_property
    def lead_slopes(self) -> tuple[Tensor, Tensor]:
        """Guesses at what the property follows, as slopes: (guesses, columns), and their log prior.

        A guess is one of `leads` at some strength. The first is that it follows none.
        """
        unit_slopes = self.variances.new_zeros(len(self.leads), len(self.variances))
        unit_slopes.diagonal(offset=self.leads.start).fill_(1)
        unit_slopes /= self.variances.clamp(min=1e-12)
        no_lead = torch.zeros_like(self.variances)[None]
        slopes = torch.cat([no_lead] + [strength * unit_slopes for strength in _LEAD_STRENGTHS])
        chances = torch.full_like(slopes[:, 0], _LEAD_CHANCE / max(len(slopes) - 1, 1))
        chances[0] = 1 - _LEAD_CHANCE if self.leads else 1
        return slopes, chances.log()

    @cached_property
    def membership(self) -> Tensor:
        """(sources, columns): 1 where the column belongs to the source."""
        return torch.block_diag(*(self.variances.new_ones(1, width) for width in self.widths))


def with_every_correlation(kernels: Kernels, cheaper_fidelities: int) -> Kernels:
    """Each kernel once for every correlation that a cheaper fidelity may have, if there is any."""
    if not cheaper_fidelities:
        return kernels
    levels = kernels.noise.new_tensor(_CORRELATIONS)
    members = torch.arange(len(kernels) * len(levels), device=levels.device)
    kernel = members // len(levels)
    level = members % len(levels)
    # From one kernel to the next, the fidelities' levels shift against each other.
    columns = [levels[(level + step * kernel) % len(levels)] for step in range(cheaper_fidelities)]
    correlations = torch.column_stack([torch.ones_like(columns[0]), *columns])
    return replace(kernels.take(kernel), correlations=correlations)
