"""The grand potential of a Monte Carlo state, by integration from a single configuration.

Each site that differs from a pattern is given the weight u. At u = 0 only the pattern is left, and
at u = 1 the state is the real one, so that

    ln Z = -(E - mu N)(pattern) / kT + integral from 0 to 1 of <sites off the pattern> / u du.

The pattern is taken from the state itself, so this path crosses no phase transition, whatever the
ensemble and the number of species.
"""

import numpy as np

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.chains import Chains, System
from matexplore.thermo.moves import Moves
from matexplore.thermo.sites import Labels
from matexplore.thermo.statistics import mean_and_sd

_NODES = 12  # of Gauss's rule; the chain at a smaller u than its first would hardly move
_QUENCH_SWEEPS = 4  # enough to heal thermal defects, each of which would put a spike near u = 0
_QUENCH_FACTOR = 1e6  # by which it is colder than the state


def grand_potential(
    system: System,
    moves: Moves,
    labels: Labels,
    *,
    beta: float,
    mu: Floats,
    sweeps: int,
    rng: np.random.Generator,
    device: Device = None,
) -> tuple[float, float]:
    """For one site, and its standard error. labels: (sites,) is a configuration of the state.

    Each node gets a quarter of the `sweeps` to settle, and as many again to be sampled.
    """
    quenched = Chains(system, moves, labels[None], seeds=rng.integers(1 << 63, size=1))
    energy, _, *counts = quenched.run(_QUENCH_SWEEPS, betas=_QUENCH_FACTOR * beta, mus=mu)[0, -1]
    pattern = quenched.labels[0]

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    u = (nodes + 1) / 2
    chains = Chains(
        system,
        moves,
        np.tile(pattern, (_NODES, 1)),
        seeds=rng.integers(1 << 63, size=_NODES),
        pattern=pattern,
        device=device,
    )
    length = max(sweeps // 4, 8)
    off_pattern = chains.run(2 * length, betas=beta, mus=mu, pins=-np.log(u))[:, length:, 1]
    means, errors = np.transpose([mean_and_sd(series) for series in off_pattern])
    factors = weights / (2 * u * beta)
    potential = energy - mu @ counts - factors @ means
    return float(potential / len(labels)), float(np.linalg.norm(factors * errors) / len(labels))
