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
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.statistics import mean_and_sd

NODES = 12  # of Gauss's rule, each of which is a chain

_DRIFT_NOISE = 5  # errors of the result: two standard errors of the drift, which has fewer samples
_LEFT = 2  # times the drift that was seen; against transfer matrices, no more was left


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
    """(states, 2): each one's for one site, and its standard error.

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
    series = series[:, sweeps // 8 :]
    settled = sweeps // 4 - sweeps // 8

    grand_energies = series[..., 0] - np.einsum("cns,cs->cn", series[..., 2:], chain_mus)
    integrands = grand_energies - 2 * series[..., 1] / (t * chain_betas)[:, None]
    figures = np.array([mean_and_sd(own[settled:]) for own in integrands]).reshape(-1, NODES, 2)
    terms = figures * weights[:, None] / (2 * len(system.sites))
    noise = np.linalg.norm(terms[..., 1], axis=1)

    late = integrands[:, sweeps // 2 - sweeps // 8 :].mean(1)
    drifts = (integrands[:, :settled].mean(1) - late).reshape(-1, NODES) @ weights
    unexplained = abs(drifts) / (2 * len(system.sites)) - _DRIFT_NOISE * noise
    return np.c_[terms[..., 0].sum(1), np.hypot(noise, _LEFT * unexplained.clip(min=0))]
