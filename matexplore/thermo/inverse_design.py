"""Inverse design: simulated annealing toward a value, with all replicas in one batch."""

import math
from functools import partial

import numpy as np
import torch

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.region import Concentrations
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
    sites.filling(limits)
    try:
        counts = sites.filling(region := model.region(extrapolate) & limits)
    except InputError as error:
        raise InputError(
            "no ordering of this supercell lies within both the limits and the fitted "
            "compositions; widen the limits, or --extrapolate"
        ) from error
    # A concentration that is fixed is kept by the moves, or most of them would be wasted.
    lows = limits.below[::2]
    highs = limits.below[1::2]
    kept = np.vstack([region.equal, highs[(abs(lows + highs) < 1e-12).all(1)]])
    aim = target * len(sites) if math.isfinite(target) else None
    system = System.of(
        model.space, model.result.eci.numpy() * (-1 if target == math.inf else 1), sites
    )
    starts = np.array([sites.shuffled(counts, rng) for _ in range(replicas)])
    moves = moves_keeping(sites, kept, with_swaps=True)
    seeds = rng.integers(1 << 63, size=replicas)
    chains = Chains(system, moves, starts, seeds, region=region, target=aim, device=device)

    best, least = anneal(chains, sweeps, aim=aim, shown=partial(track, description="Annealing"))
    ranked = list(map(sites.ordering, best[least.argsort(kind="stable")]))
    chosen = _first_distinct(model.space, ranked, count)
    return Selection(chosen, model.describe(chosen, device="cpu"))


def _first_distinct(space: ClusterSpace, ranked: list[Ordering], count: int) -> list[Ordering]:
    """Up to `count` with different correlations, which are worked out only as far as needed."""
    # Beside a row beyond any ordering's, rounding is judged on one scale, however few are compared.
    beyond = torch.full((1, len(space)), 2.0, dtype=torch.float64, device="cpu")
    X = beyond[:0]
    rows: list[int] = []
    while len(rows) < count and len(X) < len(ranked):
        more = ranked[len(X) : 2 * len(X) + count]
        X = torch.cat([X, space.correlations(more, device="cpu")])
        rows = unseen_rows(beyond, X)
    return [ranked[row] for row in rows[:count]]
