"""The model's inputs in a search space, scaled by its ranges and not by the candidates."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.prior import IN_RANGES, Prior
from matexplore.search.space import ESTIMATE_SHARE, Space, Views, side_by_side


@dataclass(frozen=True)
class Frame:
    """A fixed map from features, and then any estimates, to a `Space`.

    `centre` and `unit` are (features + estimates,), and `factors` and `bounds` are by column of x,
    whose sources take the `columns` of those in turn.
    """

    is_log: Tensor
    centre: Tensor
    unit: Tensor
    columns: tuple[tuple[int, ...], ...]
    factors: Tensor
    prior: Prior
    bounds: Tensor

    @classmethod
    def of(
        cls,
        sample: Tensor,
        ends: Tensor,
        is_log: Tensor,
        units: Tensor,
        views: Views | None,
        estimates: Tensor | None = None,
    ) -> Self:
        """From an even sample: (points, features) of the ranges, and their ends: (2, features).

        units: (features,) is NaN where it is the standard deviation. estimates: (points, any)
        """
        count = sample.shape[1]
        seen = ((*range(count),),) if views is None else views.columns
        if estimates is not None:
            sample = torch.cat([sample, estimates], dim=1)
            ends = torch.cat([ends, torch.stack(estimates.aminmax(dim=0))], dim=1)
        padding = (0, sample.shape[1] - count)
        is_log = torch.nn.functional.pad(is_log, padding)
        units = torch.nn.functional.pad(units, padding, value=torch.nan)
        sample, ends = (part.where(~is_log, part.log()) for part in (sample, ends))
        sd, centre = torch.std_mean(sample, dim=0, correction=0)
        # A setting with one value can still differ in what was really made.
        sd = sd.where(sd > 1e-12 * centre.abs(), centre.abs().where(centre != 0, 1))
        unit = units.where(units.isfinite(), sd)
        columns = (*seen, *((place,) for place in range(count, sample.shape[1])))
        sources = [((sample - centre) / unit)[:, own] for own in columns]
        shares = [1.0] * len(seen) + [ESTIMATE_SHARE] * (len(columns) - len(seen))
        _, prior = side_by_side(sources, shares, first_lead=sum(map(len, seen)))
        totals = [source.var(0, correction=0).sum().expand(source.shape[1]) for source in sources]
        factors = torch.cat(totals).clamp(min=1e-6).rsqrt()
        bounds = ((ends - centre) / unit)[:, sum(columns, ())] * factors
        prior = replace(prior, beliefs=IN_RANGES, is_open=True)
        return cls(
            is_log=is_log,
            centre=centre,
            unit=unit,
            columns=columns,
            factors=factors,
            prior=prior,
            bounds=bounds,
        )

    def space(self, features: Tensor, estimates: Tensor | None = None) -> Space:
        """features: (candidates, features); estimates: (candidates, any)"""
        given = features if estimates is None else torch.cat([features, estimates], dim=1)
        scaled = (given.where(~self.is_log, given.log()) - self.centre) / self.unit
        order = sum(self.columns, ())
        return Space(
            features=scaled[:, self.columns[0]],
            x=scaled[:, order] * self.factors,
            prior=self.prior,
            origins=tuple(place for place in order if place < features.shape[1]),
            bounds=self.bounds,
        )
