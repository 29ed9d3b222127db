"""What goes into a search method, and what comes out. Numbers are float64, on one device."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from matexplore.search.priors import OneSource, Prior, SeveralSources

MIN_MEASURED = 4  # with fewer candidates measured, a model cannot yet steer
_USUAL = 4  # standard deviations


@dataclass(frozen=True)
class Space:
    """features: (candidates, d), standardised. x: (candidates, any) is what `auto` reads."""

    features: Tensor
    x: Tensor
    prior: Prior

    @classmethod
    def of(
        cls, features: Tensor, estimates: Tensor | None = None, descriptors: Tensor | None = None
    ) -> Self:
        """Each is (candidates, any)."""
        features, width = _scaled(features), features.shape[1]
        if estimates is None and descriptors is None:
            return cls(features, _reined_in(features), OneSource(width))
        more = [features[:, :0] if c is None else standardize(c) for c in (estimates, descriptors)]
        x = torch.cat([_reined_in(features), more[0], _reined_in(more[1])], dim=1)
        return cls(features, x, SeveralSources(width, *(columns.shape[1] for columns in more)))


@dataclass(frozen=True)
class Readings:
    """One property. rows, values, sds: (measurements,); an sd is 0 where none is known."""

    rows: Tensor
    values: Tensor
    sds: Tensor


@dataclass(frozen=True)
class Limit:
    """A measured property that must lie from `low` to `high`, either of which may be infinite."""

    readings: Readings
    low: float
    high: float


@dataclass(frozen=True)
class Knowledge:
    """available: (candidates,), True where a row may be chosen; pending: (any,), rows under way.

    `readings` are of the goal's property. `warm_start` is what the last choice left for this one.
    """

    space: Space
    available: Tensor
    pending: Tensor
    readings: Readings
    limits: tuple[Limit, ...] = ()
    warm_start: list[Any] | None = None

    @property
    def can_steer(self) -> bool:
        enough = len(self.readings.rows.unique()) >= MIN_MEASURED
        return enough and bool(self.readings.values.max() > self.readings.values.min())


@dataclass(frozen=True)
class Choice:
    """`method` and `sampler` say what really ran. mean, sd: (len(rows),), of the property.

    `warm_start` can be written as JSON. `wild` holds the indices of readings in doubt.
    """

    rows: list[int]
    method: str
    sampler: str | None = None
    mean: Tensor | None = None
    sd: Tensor | None = None
    warm_start: list[Any] | None = None
    wild: tuple[int, ...] = ()


def standardize(columns: Tensor) -> Tensor:
    """Zero mean and unit variance; a column that is constant up to rounding becomes zero."""
    mean, sd = columns.mean(0), columns.std(0, correction=0)
    return (columns - mean).div_(sd.where(sd > 1e-12 * mean.abs(), torch.inf))


def _reined_in(x: Tensor) -> Tensor:
    """Logarithmic far from the mean. The trend would else promise most of freak candidates."""
    far = x.abs() > _USUAL
    if not far.any():
        return x
    return x.masked_scatter(far, (_USUAL + (x[far].abs() - _USUAL).log1p()).copysign(x[far]))


def _scaled(features: Tensor) -> Tensor:
    """Standardised, but with a step of 2 in any two-valued column, however rare one value is."""
    x = standardize(features)
    low, high = x.aminmax(dim=0)
    two_valued = ((x == low) | (x == high)).all(0) & (high > low)
    return x.mul_(torch.where(two_valued, 2 / (high - low), 1))
