"""Inverse design: simulated annealing toward a value, with all replicas in one batch."""

import math
from functools import partial

import numpy as np
import torch

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.region import Concentrations, Region
from matexplore.expansion.lattice.supercells import Repeats, given_supercell
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.next_structures import unseen_rows
from matexplore.expansion.picked_structures import Selection
from matexplore.progress import track
from matexplore.thermo.engine.annealing import anneal
from matexplore.thermo.engine.chains import MAX_SITES, Chains, System
from matexplore.thermo.engine.moves import moves_keeping
from matexplore.thermo.engine.sites import Sites

MAX_REPLICAS = 4096


def design(
    model: ClusterExpansion,
    supercell: Repeats,
    target: float,
    count: int = 5,
    *,
    concentrations: Concentrations | None = None,
    extrapolate: bool = False,
    replicas: int = 64,
    sweeps: int = 100,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """Up to `count` different orderings with predictions nearest to `target`, best first.

    `supercell` is three repeats of the primitive cell, or an integer matrix. A `target` of
    -inf or inf asks for the lowest or the highest value. Unless you `extrapolate`, the orderings
    keep to the compositions that the fitted structures span.
    """
    sites = Sites(model.space.lattice, given_supercell(model.space.lattice, supercell, MAX_SITES))
    if math.isnan(target) or min(count, sweeps) < 1 or not 1 <= replicas <= MAX_REPLICAS:
        raise InputError(
            f"give a target, a positive count and sweeps, and 1 to {MAX_REPLICAS:,} replicas"
        )
    rng = np.random.default_rng(seed % 2**64)
    limits = sites.counted(concentrations or {})
    sites.filling(limits)  # raises its own error if the limits alone do not fit
    try:
        region = model.region(extrapolate) & limits
        counts = sites.filling(region)
    except InputError as error:
        raise InputError(
            "no ordering of this supercell lies within both the limits and the fitted "
            "compositions; widen the limits, or --extrapolate"
        ) from error

    eci = model.result.eci.numpy()
    if target == math.inf:  # annealing seeks the lowest value
        eci = -eci
    cell_target = target * len(sites) if math.isfinite(target) else None
    system = System.of(model.space, eci, sites)
    starts = np.array([sites.shuffled(counts, rng) for _ in range(replicas)])
    # A concentration that is fixed is kept by the moves, or most of them would be wasted.
    kept = np.vstack([region.equal, _fixed_sums(limits)])
    moves = moves_keeping(sites, kept, with_swaps=True)
    seeds = rng.integers(1 << 63, size=replicas)
    chains = Chains(system, moves, starts, seeds, region=region, target=cell_target, device=device)

    progress = partial(track, description="Annealing")
    best_labels, losses = anneal(chains, sweeps, target=cell_target, progress=progress)
    ranked = [sites.ordering(labels) for labels in best_labels[losses.argsort(kind="stable")]]
    chosen = _first_distinct(model.space, ranked, count)
    return Selection(chosen, model.describe(chosen, device="cpu"))


def _fixed_sums(limits: Region) -> Floats:
    """(any, species): the sums that are zero, since a species' two limits are the same.

    `limits` comes from `Sites.counted`.
    """
    lower = limits.below[::2]
    upper = limits.below[1::2]
    is_fixed = (abs(lower + upper) < 1e-12).all(1)
    return np.asarray(upper[is_fixed])


def _first_distinct(space: ClusterSpace, ranked: list[Ordering], count: int) -> list[Ordering]:
    """Up to `count` with different correlations, which are worked out only as far as needed."""
    # Beside a row beyond any ordering's, rounding is judged on one scale, however few are compared.
    beyond = torch.full((1, len(space)), 2.0, dtype=torch.float64, device="cpu")
    correlations = beyond[:0]
    rows: list[int] = []
    while len(rows) < count and len(correlations) < len(ranked):
        done = len(correlations)
        more = space.correlations(ranked[done : 2 * done + count], device="cpu")
        correlations = torch.cat([correlations, more])
        rows = unseen_rows(beyond, correlations)
    return [ranked[row] for row in rows[:count]]
