"""Expectations over the region that a Pareto front leaves open, for goals that are independent."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.devices import chunk_entries, upload
from matexplore.search.pareto import open_boxes

_CPU_CHUNK_ENTRIES = 1 << 17  # boxes times candidates that are held at once
_FEWEST_PER_CHUNK = 16  # candidates


def log_sum_over_open_boxes(
    points: NDArray[np.float64],
    reference: NDArray[np.float64],
    log_tails: Sequence[Callable[[float], Tensor]],
) -> Tensor:
    """(candidates,): log of the sum over boxes of the product over goals of tail(low) - tail(high).

    The boxes fill all above reference: (goals,) that none of points: (any, goals) dominates. With
    each goal's expected gain above a level for its tail, the sum is the expected hypervolume
    improvement (Emmerich et al. 2011). With the chance of exceeding the level, it is the chance of
    joining the front. One goal leaves one box, from its best point upward.
    """
    if len(log_tails) == 1:
        return log_tails[0](float(points.max(initial=reference[0])))

    corners = np.stack(open_boxes(points, reference))  # (low or high, boxes, goals)
    box_count = corners.shape[1]
    tables = []  # for each goal: its tails (levels, candidates), and each corner's level (2, boxes)
    log_units = []
    for goal, log_tail in enumerate(log_tails):
        levels, corner_levels = np.unique(corners[..., goal], return_inverse=True)
        logs = torch.stack([log_tail(level) for level in levels[:-1].tolist()])
        # In units of each candidate's largest tail, so that poor candidates do not all round to 0.
        log_unit = logs[0].clamp(min=torch.finfo(logs.dtype).min)
        tails = torch.nn.functional.pad((logs - log_unit).exp(), (0, 0, 0, 1))  # at infinity, 0
        tables.append((tails, upload(corner_levels.reshape(2, -1), tails.device)))
        log_units.append(log_unit)

    total = torch.empty_like(log_units[0])
    size = max(chunk_entries(total.device, _CPU_CHUNK_ENTRIES) // box_count, _FEWEST_PER_CHUNK)
    for start in range(0, len(total), size):
        part = slice(start, start + size)
        product = total.new_ones(())
        for tails, (low, high) in tables:
            product = product * (tails[low, part] - tails[high, part]).clamp_(min=0)
        total[part] = product.sum(0)
    return total.log() + sum(log_units)
