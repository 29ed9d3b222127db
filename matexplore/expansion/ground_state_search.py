"""Ground states: the hull over a stream of orderings, under the ECIs and draws from them."""

import logging
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd
import torch

from matexplore.crystals.species import VACANCY
from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion import hull
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.canonical import canonical, key
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Concentrations, Region
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.picked_structures import Selection, chunks, chunks_within
from matexplore.expansion.voltage import voltages

log = logging.getLogger(__name__)

_MAX_KEPT_VALUES = 200_000 * 201  # orderings, each with its prediction and the default 200 draws


def ground_states(
    model: ClusterExpansion,
    orderings: Iterable[Ordering],
    *,
    within: float = 0.0,
    least_probability: float = 0.05,
    draws: int = 200,
    concentrations: Concentrations | None = None,
    extrapolate: bool = False,
    metal: tuple[str, float] | None = None,
    per: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """Those at most `within` above the predicted hull, or on it with `least_probability`.

    `probability` is the share of draws of the ECIs in which an ordering is on the hull. The fitted
    structures are always candidates, and their own ground states are always listed: `computed` is
    the value and `run` the id of each. `note` says if a ground state is confirmed by that value,
    invented, missed, undercut by a prediction, or not computed. Only rows within `concentrations`
    are listed, and unless you `extrapolate`, only those within the fitted compositions.

    `metal` is an ion and the energy of its metal, as in ("Li", -1.9). It adds the `voltage` from
    each ground state to the next richer in that ion; `per` is as in `ClusterExpansion.per_cell`.
    Memory grows with the number of compositions and draws, and not with the number of orderings.
    """
    if not (within >= 0 and 1 <= draws <= 10_000):
        raise InputError("--within cannot be negative, and --draws is from 1 to 10,000")
    lattice = model.space.lattice
    generator = torch.Generator().manual_seed(seed % 2**64)
    ecis = torch.column_stack([model.result.eci, model.result.draws(draws, generator)])
    limits = Region.limited(lattice, concentrations)
    known = model.examples.distinct if model.examples else None
    if VACANCY in compositions.components(lattice)[0] and not model.training.per_cell:
        log.warning("this hull holds only if the values are per site or cell, and not per atom")
    fitted = list(known.orderings) if known else []
    stream = chain(chunks(fitted), chunks_within(model.region(extrapolate) & limits, orderings))
    kept, x, values = _near_hull(
        model, stream, ecis, within=within, always_kept=len(fitted), device=device
    )

    # The first column is for the fitted ECIs, and the others are for the draws.
    all_heights = hull.above_hull(x, values)
    predictions = values[:, 0]
    heights = all_heights[:, 0]
    probability = (all_heights[:, 1:] == 0).mean(1)
    table = pd.DataFrame({"above_hull": heights, "probability": probability})
    is_stable = heights == 0
    was_stable = np.zeros(len(kept), bool)
    if known:
        was_stable[: len(fitted)] = hull.is_on_hull(known.shares, known.values)
        table["computed"] = pd.Series(known.values)
        table["run"] = pd.Series(known.table.index)
        table["note"] = _notes(
            is_stable=is_stable,
            was_stable=was_stable,
            is_stable_among_fitted=hull.is_on_hull(x[: len(fitted)], predictions[: len(fitted)]),
        )

    is_likely = probability >= max(least_probability, 1e-9)
    is_inside = limits.holds(x)
    if not is_inside.any():
        raise InputError("no ordering lies within the limits; widen them, or raise --max-cells")
    is_low = heights <= max(within, heights[is_inside].min())
    is_listed = is_inside & (is_low | is_likely | was_stable)
    by_row = _distinct_orderings(kept, rows=np.flatnonzero(is_listed).tolist())
    rows = sorted(by_row, key=lambda row: (tuple(x[row, ::-1]), heights[row]))
    chosen = [by_row[row] for row in rows]
    described = model.describe(chosen, device=device)
    described = described.join(table.iloc[rows].set_axis(described.index))
    if metal:
        described["voltage"] = voltages(
            model,
            shares=x[rows],
            values=predictions[rows],
            is_stable=is_stable[rows],
            metal=metal,
            per=per,
        )
    return Selection(chosen, described)


def _distinct_orderings(orderings: list[Ordering], rows: list[int]) -> dict[int, Ordering]:
    """By row, the canonical form of each of these that is equivalent to no earlier one."""
    seen = set()
    by_row = {}
    for row in rows:
        ordering = canonical(orderings[row])
        if key(ordering) not in seen:
            seen.add(key(ordering))
            by_row[row] = ordering
    return by_row


def _near_hull(
    model: ClusterExpansion,
    stream: Iterable[list[Ordering]],
    ecis: torch.Tensor,
    *,
    within: float,
    always_kept: int,
    device: Device,
) -> tuple[list[Ordering], Floats, Floats]:
    """The orderings that may matter to a hull, with their shares and their values under `ecis`.

    The first `always_kept` of the stream stay, however high. ecis: (clusters, sets)
    """
    kept: list[Ordering] = []
    values = np.empty((0, ecis.shape[1]))
    groups = np.empty(0, dtype=np.int64)
    group_of_composition: dict[tuple[float, ...], int] = {}
    for chunk in stream:
        shares = compositions.shares(chunk).tolist()
        new_groups = [
            group_of_composition.setdefault(tuple(x), len(group_of_composition)) for x in shares
        ]
        new_values = (model.space.correlations(chunk, device=device).cpu() @ ecis).numpy()
        kept = kept + chunk
        values = np.vstack([values, new_values])
        groups = np.append(groups, new_groups)
        rows = np.union1d(
            _contenders(values, groups, within), np.arange(min(always_kept, len(kept)))
        )
        kept = [kept[row] for row in rows]
        values = values[rows]
        groups = groups[rows]
        if values.size > _MAX_KEPT_VALUES:
            raise InputError(
                f"over {len(kept):,} orderings are near the hull; lower --within or --max-cells"
            )
    if not kept:
        raise InputError("no ordering has a composition that the model knows; raise --max-cells")
    return kept, np.array(list(group_of_composition))[groups], values


def _notes(
    *, is_stable: np.ndarray, was_stable: np.ndarray, is_stable_among_fitted: np.ndarray
) -> list[str | None]:
    """How each prediction, `is_stable`, compares with the computed hull, `was_stable`.

    The fitted structures come first. A computed ground state is missed only if the model ranks
    other computed ones below it.
    """
    notes: list[str | None] = ["not computed" if stable else None for stable in is_stable]
    for row, is_best_of_fitted in enumerate(is_stable_among_fitted):
        if was_stable[row] and is_stable[row]:
            notes[row] = "confirmed"
        elif was_stable[row]:
            notes[row] = "undercut" if is_best_of_fitted else "missed"
        elif is_stable[row]:
            notes[row] = "invented"
    return notes


def _contenders(values: Floats, groups: Integers, within: float) -> Integers:
    """The rows that are lowest at their composition in some column, or nearly so in the first."""
    lowest = hull.lowest_by_group(values, groups)
    lowest[:, 0] += within
    return np.flatnonzero((values <= lowest[groups] + hull.tolerance(values)).any(1))
