"""What the states of a Monte Carlo run hold fixed, and where their cold chains start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Region
from matexplore.thermo.engine.moves import moves_keeping
from matexplore.thermo.engine.sites import Labels, Sites, single_shares, where_zero
from matexplore.thermo.sampling.cold_start import GroundStates
from matexplore.thermo.sampling.constraints import species_numbers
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
    sites: Sites,
    zero_sums: Floats,
    concentrations: Mapping[str, Any],
    mu: Mapping[str, Any] | None,
) -> Conditions:
    """The canonical ensemble without `mu`, the semi-grand without `concentrations`, or a mix.

    zero_sums: (any, species) has the sums of counts that stay at zero, such as the charge.
    """
    names = components(sites.lattice)[0]
    species = np.eye(len(names))
    if mu is None:
        return Conditions(
            counts=sites.fixed_counts(zero_sums, concentrations),
            kept=species,
            potentials=np.zeros((1, len(names))),
            is_canonical=True,
        )
    region = where_zero(zero_sums)
    if not concentrations:
        counts = sites.filling(region)
        return Conditions(counts=counts, kept=zero_sums, potentials=_potentials(sites, mu))

    limits = single_shares(sites.lattice, concentrations)
    region &= sites.counted(limits)
    kept = np.vstack([zero_sums, species[[names.index(name) for name in limits]]])
    species_changes = moves_keeping(sites, kept).net @ sites.species.T
    for number in species_numbers(sites.lattice, mu):
        if not species_changes[:, number].any():
            raise InputError(
                f"those concentrations fix the share of {names[number]}, so it takes no mu"
            )
    counts = sites.filling(region)
    potentials = _potentials(sites, mu)
    return Conditions(counts=counts, kept=kept, potentials=potentials, partly_fixed=region)


def cold_starts(ground_states: GroundStates, conditions: Conditions, seed: int) -> Labels | None:
    """(potentials, sites): the ground state at each set of potentials; None if none fits."""
    rng = np.random.default_rng(seed % 2**64)
    if conditions.is_canonical:
        mixture = ground_states.at_counts(conditions.counts, rng)
        return None if mixture is None else mixture[None]
    if conditions.partly_fixed is None:
        return ground_states.at_potentials(conditions.potentials)
    return ground_states.at_both(
        kept=conditions.kept,
        counts=conditions.counts,
        region=conditions.partly_fixed,
        mus=conditions.potentials,
        rng=rng,
    )


def _potentials(sites: Sites, mu: Mapping[str, Any]) -> Floats:
    """(combinations, species): every combination of the values, with 0 for the other species."""
    numbers = species_numbers(sites.lattice, mu)
    values = [[given] if isinstance(given, int | float) else given for given in mu.values()]
    count = math.prod(map(len, values))
    if not 0 < count <= MAX_STATES or not all(map(_is_finite_number, chain.from_iterable(values))):
        raise InputError(f"--mu takes 1 to {MAX_STATES:,} numbers, as in Au=-0.1:0.1:0.02")
    combinations = np.array(list(product(*values)), float)
    return np.asarray(combinations @ np.eye(len(sites.species))[numbers])


def _is_finite_number(value: Any) -> bool:
    return not isinstance(value, str) and math.isfinite(value)
