"""Simulated annealing of a batch of chains."""

from collections.abc import Callable, Iterable

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.engine.chains import Chains
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.series import COUNTS, ENERGY
from matexplore.thermo.engine.sites import Labels

_COOLING = 300  # the first temperature over the last
_QUENCH = 1e6  # the same for one more sweep, which only descends
_PROBES = 32  # random moves, whose mean change of energy is the first temperature
_FEWEST_STEPS = 32  # at each temperature


def anneal(
    chains: Chains | Lockstep,
    sweeps: int,
    mus: Floats | None = None,
    target: float | None = None,
    progress: Callable[[list[float]], Iterable[float]] = iter,
) -> tuple[Labels, Floats]:
    """Cool the chains, and return each one's best labels and their loss.

    The loss is the grand energy at mus: (replicas, species), or its distance from `target`.
    """
    sites = chains.system.sites
    best = chains.labels
    if mus is None:
        mus = np.zeros((len(best), len(sites.species)))

    def grand_energies(samples: int, beta: float, steps: int) -> Floats:
        series = chains.run(samples, beta, mus, steps=steps)
        return np.asarray(series[..., ENERGY] - (series[..., COUNTS] * mus[:, None]).sum(2))

    changes = np.diff(grand_energies(samples=_PROBES + 1, beta=0.0, steps=1))
    first_kt = abs(changes).sum() / np.count_nonzero(changes) if changes.any() else 1.0
    steps = max(len(sites), _FEWEST_STEPS)
    least = np.full(len(best), np.inf)
    for cooling in progress([*np.geomspace(1, _COOLING, sweeps), _QUENCH]):
        energies = grand_energies(samples=1, beta=cooling / first_kt, steps=steps)[:, 0]
        losses = energies if target is None else abs(energies - target)
        is_better = losses < least
        best[is_better] = chains.labels[is_better]
        least = np.minimum(least, losses)
    return best, least
