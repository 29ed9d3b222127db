"""What the states of a Monte Carlo run hold fixed, and where their cold chains start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Region, checked_limits
from matexplore.thermo.engine.moves import moves_keeping
from matexplore.thermo.engine.sites import Labels, Sites, single_shares
from matexplore.thermo.sampling.cold_start import GroundStates
from matexplore.thermo.sampling.units import MAX_STATES


@dataclass(frozen=True)
class Conditions:
    """What the states hold fixed, and their chemical `potentials`: (states, species).

    The sums kept @ counts of species stay as in `counts`: (slots,). Where only some species are
    fixed, `partly_fixed` has the counts that this allows.
    """

    counts: Integers
    kept: Floats
    potentials: Floats
    is_canonical: bool = False
    partly_fixed: Region | None = None


def conditions_of(
    sites: Sites, line: Floats, concentrations: Mapping[str, Any], mu: Mapping[str, Any] | None
) -> Conditions:
    """`line` has the sums of counts that the model keeps at zero, such as the charge."""
    names = components(sites.lattice)[0]
    species = np.eye(len(names))
    if mu is None:
        counts = sites.fixed(line, concentrations)
        return Conditions(counts, species, np.zeros((1, len(names))), is_canonical=True)
    region = Region(line, line[:0])
    if not concentrations:
        return Conditions(sites.filling(region), line, _potentials(sites, mu))
    limits = single_shares(sites.lattice, concentrations)
    region &= sites.counted(limits)
    kept = np.vstack([line, species[[names.index(name) for name in limits]]])
    changes = moves_keeping(sites, kept).net @ sites.species.T
    for name in checked_limits(sites.lattice, dict.fromkeys(mu, (0, 1))):
        if not changes[:, names.index(name)].any():
            raise InputError(f"those concentrations fix the share of {name}, so it takes no mu")
    return Conditions(sites.filling(region), kept, _potentials(sites, mu), partly_fixed=region)


def cold_starts(ground_states: GroundStates, conditions: Conditions, seed: int) -> Labels | None:
    """(chemical potentials, sites)"""
    rng = np.random.default_rng(seed % 2**64)
    if conditions.is_canonical:
        mixture = ground_states.at_counts(conditions.counts, rng)
        return None if mixture is None else mixture[None]
    if conditions.partly_fixed is None:
        return ground_states.at_potentials(conditions.potentials)
    return ground_states.at_both(
        conditions.kept, conditions.counts, conditions.partly_fixed, conditions.potentials, rng
    )


def _potentials(sites: Sites, mu: Mapping[str, Any]) -> Floats:
    """(combinations, species)"""
    names = components(sites.lattice)[0]
    named = list(checked_limits(sites.lattice, dict.fromkeys(mu, (0, 1))))
    values = [[x] if isinstance(x, int | float) else x for x in mu.values()]
    if not 0 < math.prod(map(len, values)) <= MAX_STATES or not all(
        not isinstance(x, str) and math.isfinite(x) for own in values for x in own
    ):
        raise InputError(f"--mu takes 1 to {MAX_STATES:,} numbers, as in Au=-0.1:0.1:0.02")
    ways = np.array(list(product(*values)), float)
    return np.asarray(ways @ np.eye(len(names))[list(map(names.index, named))])
