"""The model's inputs in a search space, scaled by its ranges and not by the candidates."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.prior import IN_RANGES, Prior
from matexplore.search.space import ESTIMATE_SHARE, Space, Views, side_by_side


@dataclass(frozen=True)
class Frame:
    """A fixed map from features, followed by any estimates, to a `Space`.

    is_log, centre, unit: (features + estimates,) scale each input. `columns` lists the inputs of
    each source, and x holds the sources side by side. factors: (columns of x,) give each source a
    total variance of 1, and bounds: (2, columns of x) are the ends of the ranges.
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
        """Fit it to an even sample: (points, features) of ranges with these ends: (2, features).

        units: (features,) is NaN where it is the standard deviation. estimates: (points, any)
        """
        feature_count = sample.shape[1]
        view_columns = (tuple(range(feature_count)),) if views is None else views.columns
        if estimates is not None:
            sample = torch.cat([sample, estimates], dim=1)
            ends = torch.cat([ends, torch.stack(estimates.aminmax(dim=0))], dim=1)
        padding = (0, sample.shape[1] - feature_count)
        is_log = torch.nn.functional.pad(is_log, padding)
        units = torch.nn.functional.pad(units, padding, value=torch.nan)
        sample = torch.where(is_log, sample.log(), sample)
        ends = torch.where(is_log, ends.log(), ends)

        sd, centre = torch.std_mean(sample, dim=0, correction=0)
        # A setting with one value can still differ in what was really made.
        magnitude = centre.abs().where(centre != 0, 1)
        sd = torch.where(sd > 1e-12 * centre.abs(), sd, magnitude)
        unit = units.where(units.isfinite(), sd)

        estimate_columns = tuple((column,) for column in range(feature_count, sample.shape[1]))
        columns = view_columns + estimate_columns
        scaled = (sample - centre) / unit
        sources = [scaled[:, source_columns] for source_columns in columns]
        shares = [1.0] * len(view_columns) + [ESTIMATE_SHARE] * len(estimate_columns)
        _, prior = side_by_side(sources, shares, first_lead=sum(map(len, view_columns)))
        totals = [source.var(0, correction=0).sum().expand(source.shape[1]) for source in sources]
        factors = torch.cat(totals).clamp(min=1e-6).rsqrt()
        bounds = ((ends - centre) / unit)[:, sum(columns, ())] * factors
        prior = replace(prior, hyperpriors=IN_RANGES, is_open=True)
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
        inputs = features if estimates is None else torch.cat([features, estimates], dim=1)
        scaled = (torch.where(self.is_log, inputs.log(), inputs) - self.centre) / self.unit
        order = sum(self.columns, ())
        return Space(
            features=scaled[:, self.columns[0]],
            x=scaled[:, order] * self.factors,
            prior=self.prior,
            origins=tuple(column for column in order if column < features.shape[1]),
            bounds=self.bounds,
        )
