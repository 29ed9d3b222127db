"""Ground states: the hull over a stream of orderings, under the ECIs and draws from them."""

import logging
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
import scipy.linalg
import torch

from matexplore.crystals.species import VACANCY
from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion import hull
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.picked_structures import Selection, chunks

log = logging.getLogger(__name__)

_MAX_KEPT = 200_000


def ground_states(
    model: ClusterExpansion,
    orderings: Iterable[Ordering],
    *,
    within: float = 0.0,
    least_probability: float = 0.05,
    draws: int = 200,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """Those at most `within` above the predicted hull, or on it with `least_probability`.

    `probability` is the share of draws of the ECIs in which an ordering is on the hull.
    Memory grows with the number of compositions and draws, and not with the number of orderings.
    """
    if not (within >= 0 and 1 <= draws <= 10_000):
        raise InputError("--within cannot be negative, and --draws is from 1 to 10,000")
    generator = torch.Generator().manual_seed(seed % 2**64)
    ecis = torch.column_stack([model.result.eci, model.result.draws(draws, generator)])
    kept: list[Ordering] = []
    values, groups = np.empty((0, draws + 1)), np.empty(0, dtype=np.int64)
    numbers: dict[tuple[float, ...], int] = {}
    if VACANCY in compositions.components(model.space.lattice)[0] and not model.training.per_cell:
        log.warning("this hull holds only if the values are per site or cell, and not per atom")
    for chunk in _informed(model, orderings):
        found = [
            numbers.setdefault(tuple(x), len(numbers)) for x in compositions.shares(chunk).tolist()
        ]
        new = (model.space.correlations(chunk, device=device).cpu() @ ecis).numpy()
        kept, values, groups = kept + chunk, np.vstack([values, new]), np.append(groups, found)
        rows = _contenders(values, groups, within)
        kept, values, groups = [kept[row] for row in rows], values[rows], groups[rows]
        if len(kept) * (draws + 1) > _MAX_KEPT * 201:
            raise InputError(
                f"over {len(kept):,} orderings are near the hull; lower --within or --max-cells"
            )
    if not kept:
        raise InputError("no ordering has a composition that the model knows; raise --max-cells")

    x = np.array(list(numbers))[groups]
    heights = hull.above_hull(x, values)
    probability = (heights[:, 1:] == 0).mean(1)
    rows = np.lexsort((heights[:, 0], *x.T))
    rows = rows[(heights[rows, 0] <= within) | (probability[rows] >= max(least_probability, 1e-9))]
    chosen = [kept[row] for row in rows]
    table = model.describe(chosen, device=device)
    return Selection(
        chosen, table.assign(above_hull=heights[rows, 0], probability=probability[rows])
    )


def _informed(model: ClusterExpansion, orderings: Iterable[Ordering]) -> Iterator[list[Ordering]]:
    """Chunks of those whose composition lies along directions in which the fitted ones vary."""
    if model.examples is None:
        yield from chunks(orderings)
        return
    unseen = scipy.linalg.null_space(np.unique(model.examples.shares, axis=0), 1e-9)
    is_whole = True
    for chunk in chunks(orderings):
        inside = (abs(compositions.shares(chunk) @ unseen) < 1e-9).all(1)
        is_whole &= bool(inside.all())
        if inside.any():
            yield list(compress(chunk, inside))
    if not is_whole:
        log.warning("the hull covers only the compositions that the fitted structures span")


def _contenders(values: Floats, groups: Integers, within: float) -> Integers:
    """The rows that are lowest at their composition in some column, or nearly so in the first."""
    lowest = hull.lowest_by_group(values, groups)
    lowest[:, 0] += within
    return np.flatnonzero((values <= lowest[groups] + hull.tolerance(values)).any(1))
