"""The grand potential of a Monte Carlo state, by integration from one of its configurations.

Along a path from t = 0 to 1, a configuration has the weight t^(2 n) exp(-t H), where
H = (E - mu N) / kT, and n counts the sites that differ from that pattern. At t = 0 only the pattern
is left, and at t = 1 the state is the real one, so that

    -ln Z = integral from 0 to 1 of <H> - 2 <n> / t dt.

The pin fades faster than the state is cooled, and holds it in its own phase. So the path crosses no
phase transition, whatever the ensemble and the number of species.
"""

import numpy as np

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.engine.batch import batch_of
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.series import COUNTS, ENERGY, OFF_PATTERN
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.statistics import mean_and_sd

NODES = 12  # of Gauss's rule, each of which is a chain

_DRIFT_NOISE = 5  # errors of the result: two standard errors of the drift, which has fewer samples
_DRIFT_LEFT = 2  # times the drift that was seen; against transfer matrices, no more was left


def grand_potentials(
    system: System,
    moves: Moves,
    patterns: Labels,
    *,
    betas: Floats,
    mus: Floats,
    sweeps: int,
    rng: np.random.Generator,
    device: Device = None,
) -> Floats:
    """(states, 2): each state's grand potential for one site, and its standard error.

    patterns: (states, sites) has a configuration of each; betas: (states,); mus: (states, species).
    A quarter of the `sweeps` is left for each node to settle. In a cold and crowded state, chains
    leave the pattern only slowly, and the error then covers how they still drift.
    """
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    t = np.tile((nodes + 1) / 2, len(patterns))
    chain_betas = betas.repeat(NODES)
    chain_mus = mus.repeat(NODES, axis=0)
    starts = patterns.repeat(NODES, axis=0)
    chains = batch_of(system, moves, starts, rng=rng, device=device)
    series = chains.run(sweeps, betas=t * chain_betas, mus=chain_mus, pins=-2 * np.log(t))
    discarded = sweeps // 8
    series = series[:, discarded:]
    settled_from = sweeps // 4 - discarded
    late_from = sweeps // 2 - discarded

    grand_energies = series[..., ENERGY] - np.einsum("cns,cs->cn", series[..., COUNTS], chain_mus)
    integrands = grand_energies - 2 * series[..., OFF_PATTERN] / (t * chain_betas)[:, None]
    means_and_sds = np.array([mean_and_sd(chain[settled_from:]) for chain in integrands])
    divisor = 2 * len(system.sites)  # Gauss's weights add up to 2
    terms = means_and_sds.reshape(-1, NODES, 2) * weights[:, None] / divisor
    potentials = terms[..., 0].sum(1)
    noise = np.linalg.norm(terms[..., 1], axis=1)

    early = integrands[:, :settled_from].mean(1)
    late = integrands[:, late_from:].mean(1)
    drifts = (early - late).reshape(-1, NODES) @ weights
    unexplained = abs(drifts) / divisor - _DRIFT_NOISE * noise
    errors = np.hypot(noise, _DRIFT_LEFT * unexplained.clip(min=0))
    return np.column_stack([potentials, errors])
