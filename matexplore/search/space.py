"""The pool's features, as the search methods read them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import upload
from matexplore.search.models.kernels import rbf
from matexplore.search.models.prior import AMONG_MOLECULES, Prior
from matexplore.search.models.scales import spans_decades

ESTIMATE_SHARE = 0.5  # what one estimate is expected to explain, beside a whole block of features

_USUAL_SDS = 6  # beyond so many standard deviations, an input is compressed
_PREDICTION_SHARE = 1.3  # as `ESTIMATE_SHARE`, for all the predictions together
_NEIGHBORHOOD = 0.4  # in root-mean-square distances of the candidates from their mean
_REFERENCES = 1500  # candidates that stand for a larger pool
_LEAST_DENSITY = 1e-3  # about that of a lone candidate among them
_CHUNK = 128  # candidates whose distances from them stay in the cache


class Views(NamedTuple):
    """The ways of looking at a pool's features, each of which is a source for the model.

    Each of `columns` lists the features of one view. Those `as_given` already have their scales.
    """

    columns: tuple[tuple[int, ...], ...]
    as_given: tuple[int, ...] = ()


@dataclass(frozen=True)
class Space:
    """features: (candidates, d), standardised. x: (candidates, any) is what `auto` reads.

    The columns of x come in the sources that `prior` names, each with a total variance of 1. The
    first ones are features, and `origins` says which. bounds: (2, any) are the ends of x where the
    candidates are only a sample of a search space.
    """

    features: Tensor
    x: Tensor
    prior: Prior
    origins: tuple[int, ...] = ()
    bounds: Tensor | None = None
    has_molecules: bool = False

    @classmethod
    def of(
        cls,
        features: Tensor,
        estimates: Tensor | None = None,
        descriptors: Tensor | None = None,
        predictions: Tensor | None = None,
        views: Views | None = None,
    ) -> Self:
        """Build the space from these columns, each of which is (candidates, any).

        Every estimate is a source of its own. The predictions are of other properties; this one may
        follow any of them, or an estimate.
        """
        scaled = _scaled(_with_decades_as_logs(features))
        viewed = [scaled]
        origins = tuple(range(features.shape[1]))
        if views is not None:
            scaled[:, views.as_given] = features[:, views.as_given]
            viewed = [scaled[:, columns] for columns in views.columns]
            origins = sum(views.columns, ())
        sources = list(map(_with_tails_compressed, viewed))
        shares = [1.0] * len(sources)
        if descriptors is not None:
            sources.append(_with_tails_compressed(standardize(as_logs(descriptors))))
            shares.append(1.0)
        first_lead = sum(source.shape[1] for source in sources)
        if predictions is not None:  # the main one is sure enough for its size to count too
            columns = torch.cat([_normal_scores(predictions), predictions[:, :1]], dim=1)
            sources.append(_with_tails_compressed(standardize(columns)))
            shares.append(_PREDICTION_SHARE)
        if estimates is not None:
            sources += standardize(estimates).split(1, dim=1)
            shares += [ESTIMATE_SHARE] * estimates.shape[1]
        x, prior = side_by_side(sources, shares, first_lead)
        if views is not None:
            prior = replace(prior, hyperpriors=AMONG_MOLECULES)
        return cls(
            features=viewed[0], x=x, prior=prior, origins=origins, has_molecules=views is not None
        )

    @property
    def is_open(self) -> bool:
        """Whether the candidates were drawn from a search space, which has many more."""
        return self.prior.is_open

    @cached_property
    def features_alone(self) -> Self:
        """This space without estimates and descriptors."""
        has_other_sources = len(self.prior.widths) > 1
        return self.of(self.features) if has_other_sources and not self.is_open else self

    @cached_property
    def unit_cube(self) -> Tensor:
        """x, with each column scaled to run from 0 to 1, as BoTorch's models expect."""
        low, high = self.x.aminmax(dim=0) if self.bounds is None else self.bounds
        return (self.x - low).div_((high - low).where(high > low, 1))

    def log_density(self, rows: Tensor) -> Tensor:
        """(len(rows),): the log of the share of the pool that lies near each.

        Nearness is by each column's ranks, so that one rare element does not isolate a candidate.
        """
        cached = self._log_densities
        missing = rows[cached[rows].isnan()]
        for start in range(0, len(missing), _CHUNK):
            part = missing[start : start + _CHUNK]
            nearness = rbf(self._in_rank_space(self.x[part]), self._references)
            cached[part] = (nearness.mean(1) + _LEAST_DENSITY).log()
        return cached[rows]

    @cached_property
    def _log_densities(self) -> Tensor:
        """(candidates,): the cache of `log_density`, with NaN where it is not yet worked out."""
        return torch.full_like(self.x[:, 0], torch.nan)

    @cached_property
    def _sample(self) -> Tensor:
        return sample_of(self.x, _REFERENCES)

    @cached_property
    def _rank_scale(self) -> tuple[Tensor, Tensor]:
        """The sample's columns in order: (columns, sampled), and the length of a step in each."""
        ordered = self._sample.T.sort().values.contiguous()
        prior = self.prior
        shares = prior.shares @ prior.membership
        spreads = _ranks(ordered, self._sample).std(0, correction=0).clamp(min=1)
        return ordered, (shares * prior.variances).sqrt() / (spreads * _NEIGHBORHOOD)

    @cached_property
    def _references(self) -> Tensor:
        return self._in_rank_space(self._sample)

    def _in_rank_space(self, x: Tensor) -> Tensor:
        """Each column's ranks within the sample, in units of the size of a neighbourhood."""
        ordered, steps = self._rank_scale
        return _ranks(ordered, x) * steps


def side_by_side(
    sources: list[Tensor], shares: list[float], first_lead: int
) -> tuple[Tensor, Prior]:
    """The sources' columns, centred and with a total variance of 1 in each, and their prior."""
    widths = tuple(source.shape[1] for source in sources)
    x = torch.cat(sources, dim=1)
    x -= x.mean(0)
    variances = x.var(0, correction=0)
    for columns, source_variances in zip(
        x.split(widths, dim=1), variances.split(widths), strict=True
    ):
        total = source_variances.sum().clamp(min=1e-30)
        columns.div_(total.sqrt())
        source_variances.div_(total)
    prior = Prior(
        widths=widths,
        shares=x.new_tensor(shares) / sum(shares),
        variances=variances,
        leads=range(first_lead, x.shape[1]),
    )
    return x, prior


def sample_of(x: Tensor, count: int) -> Tensor:
    """At most `count` rows, at random, since every n-th of a grid may hold a setting fixed."""
    if len(x) <= count:
        return x
    rows = np.random.default_rng(0).choice(len(x), count, replace=False)
    return x[upload(rows, x.device)]


def _with_decades_as_logs(features: Tensor) -> Tensor:
    """The logarithm of each column whose levels span decades, as those of a dilution series do.

    If zero is among them, the least positive level is added first.
    """
    sample = sample_of(features, _REFERENCES).cpu().numpy()
    (never_negative,) = (features.amin(0) >= 0).cpu().numpy().nonzero()
    wide = []
    for column in never_negative.tolist():
        levels = np.unique(sample[:, column])
        if spans_decades(levels[levels > 0].tolist()):
            wide.append(column)
    if not wide:
        return features
    columns = features[:, wide]
    least = columns.where(columns > 0, torch.inf).amin(0)
    features = features.clone()
    shifts = torch.where((columns == 0).any(0), least, 0)
    features[:, wide] = (columns + shifts).log()
    return features


def _ranks(ordered: Tensor, x: Tensor) -> Tensor:
    """Twice the centred rank of x: (n, columns) within ordered: (columns, m). Ties share theirs."""
    columns = x.T.contiguous()
    below = torch.searchsorted(ordered, columns)
    up_to = torch.searchsorted(ordered, columns, right=True)
    return (below + up_to - ordered.shape[1]).T.to(x)


def standardize(columns: Tensor) -> Tensor:
    """Zero mean and unit variance; a column that is constant up to rounding becomes zero."""
    mean = columns.mean(0)
    sd = columns.std(0, correction=0)
    return (columns - mean).div_(sd.where(sd > 1e-12 * mean.abs(), torch.inf))


def as_logs(columns: Tensor) -> Tensor:
    """The logarithm of each column that is positive throughout: properties follow power laws."""
    return columns.where((columns <= 0).any(0), columns.abs().log())


def _normal_scores(columns: Tensor) -> Tensor:
    """Each column's ranks, spread like a normal sample. A network's most extreme predictions are
    its least reliable, so how far they lie out must not count.
    """
    ranks = _ranks(columns.T.sort().values.contiguous(), columns)
    scores: Tensor = torch.special.ndtri(0.5 + ranks / (2 * len(columns)))
    return scores


def _with_tails_compressed(x: Tensor) -> Tensor:
    """Make standardised columns grow only logarithmically far from the mean.

    The linear trend would otherwise promise most of the pool's outliers.
    """
    is_far = x.abs() > _USUAL_SDS
    if not is_far.any():
        return x
    far = x[is_far]
    compressed = _USUAL_SDS + (far.abs() - _USUAL_SDS).log1p()
    return x.masked_scatter(is_far, compressed.copysign(far))


def _scaled(features: Tensor) -> Tensor:
    """Standardised, but with a step of 2 in any two-valued column, however rare one value is."""
    x = standardize(features)
    low, high = x.aminmax(dim=0)
    two_valued = ((x == low) | (x == high)).all(0) & (high > low)
    return x.mul_(torch.where(two_valued, 2 / (high - low), 1))
