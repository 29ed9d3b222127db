"""Cheaper measurements in the units of the property, so that one GP can hold them all.

This only puts them on one scale. How closely they follow the property is for that GP to learn.
"""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LINEAR, LOG
from matexplore.search.models.warps import Warp, plain_warp

FEWEST_PAIRS = 3  # candidates with both values; any two lie on a line


def in_units_of(costly: Readings, cheap: Readings) -> Readings | None:
    """The cheap readings in the units of the costly ones; None until enough candidates have both.

    On those candidates, the cheap values get the mean and the sd of the costly ones, and the sign
    that makes them rise together. If either spans decades, that is done to the logarithms.
    """
    cheap_values, costly_values = paired_values(cheap, costly)
    if len(cheap_values) < FEWEST_PAIRS:
        return None
    if not (cheap_values.std() > 0 and costly_values.std() > 0):
        return None
    spans_decades = LOG in (cheap.scale, costly.scale)
    cheap_warp = _warp(cheap, spans_decades).standardizing(cheap_values)
    costly_warp = _warp(costly, spans_decades).standardizing(costly_values)
    sign = 1 if cheap_warp(cheap_values) @ costly_warp(costly_values) >= 0 else -1

    def converted(values: Tensor) -> Tensor:
        return costly_warp.inverse(sign * cheap_warp(values))

    values = converted(cheap.values)
    return replace(
        cheap,
        values=values,
        sds=(converted(cheap.values + cheap.sds) - values).abs(),
        scatters=torch.zeros_like(values),
        sides=sign * cheap.sides,
    )


def _warp(readings: Readings, as_log: bool) -> Warp:
    """The plain warp, but with no floor, which would give all poor candidates the same value."""
    scale = LOG if as_log and readings.values.min() >= 0 else LINEAR
    return plain_warp(readings.values, replace(readings, scale=scale, floor=-torch.inf))


def paired_values(first: Readings, second: Readings) -> tuple[Tensor, Tensor]:
    """The values of the candidates that have both, without bounds and slips."""

    def shared_values(readings: Readings, rows: Tensor) -> Tensor:
        shared = readings.take(torch.isin(readings.rows, rows))
        return shared.values[shared.rows.argsort()]

    first = first.take(first.is_trusted_value)
    second = second.take(second.is_trusted_value)
    return shared_values(first, second.rows), shared_values(second, first.rows)
