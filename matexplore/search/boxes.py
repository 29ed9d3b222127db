"""Expectations over the region that a Pareto front leaves open, for goals that are independent."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.devices import chunk_entries, upload
from matexplore.search.pareto import open_boxes


def over_open_boxes(
    merits: NDArray[np.float64],
    reference: NDArray[np.float64],
    tails: Sequence[Callable[[float], Tensor]],
) -> Tensor:
    """(candidates,): the sum over the boxes of the product over the goals of tail(low) -
    tail(high).

    With each goal's expected gain above a level for its tail, that is the expected hypervolume
    improvement (Emmerich et al. 2011). With the chance of exceeding it, it is that of joining the
    front. merits: (points, goals); reference: (goals,)
    """
    tables, corners = [], np.stack(open_boxes(merits, reference))
    for tail, ends in zip(tails, corners.transpose(2, 0, 1), strict=True):
        levels, places = np.unique(ends, return_inverse=True)
        rows = [tail(level) for level in levels[:-1].tolist()]  # the last is infinite
        table = torch.stack([*rows, torch.zeros_like(rows[0])])
        tables.append((table, upload(places.reshape(2, -1), table.device)))
    total = torch.empty_like(tables[0][0][0])
    size = max(chunk_entries(total.device, 1 << 17) // corners.shape[1], 16)
    for part in (slice(start, start + size) for start in range(0, len(total), size)):
        product = total.new_ones(())
        for table, (low, high) in tables:
            product = product * (table[low, part] - table[high, part]).clamp_(min=0)
        total[part] = product.sum(0)
    return total
