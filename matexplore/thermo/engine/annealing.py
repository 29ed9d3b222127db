"""Simulated annealing of a batch of chains."""

from collections.abc import Callable, Iterable

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.engine.chains import Chains
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.sites import Labels

_COOLING = 300  # the first temperature over the last


def anneal(
    chains: Chains | Lockstep,
    sweeps: int,
    mus: Floats | None = None,
    aim: float | None = None,
    shown: Callable[[list[float]], Iterable[float]] = iter,
) -> tuple[Labels, Floats]:
    """Each chain's best labels and their loss: the grand energy, or its distance from `aim`.

    mus: (replicas, species)
    """
    best, sites = chains.labels, chains.system.sites
    mus = np.zeros((len(best), len(sites.species))) if mus is None else mus

    def energies(samples: int, beta: float, steps: int) -> Floats:
        series = chains.run(samples, beta, mus, steps=steps)
        return np.asarray(series[..., 0] - (series[..., 2:] * mus[:, None]).sum(2))

    changes = np.diff(energies(33, 0.0, 1))
    least = np.full(len(best), np.inf)
    hottest = abs(changes).sum() / max(np.count_nonzero(changes), 1) or 1.0
    # The last sweep only descends.
    for beta in shown([*np.geomspace(1, _COOLING, sweeps), 1e6]):
        found = energies(1, beta / hottest, max(len(sites), 32))[:, 0]
        losses = found if aim is None else abs(found - aim)
        best[losses < least] = chains.labels[losses < least]
        least = np.minimum(least, losses)
    return best, least
