"""The results of a batch of states: each one's averages, free energy and last configuration."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.observables import observed, stable_chain
from matexplore.thermo.sampling.order import Order
from matexplore.thermo.sampling.pinning import grand_potentials
from matexplore.thermo.sampling.replica_exchange import COLD, StateBatch, Trace, sample_ladders

_SHELLS = 3  # of pairs, whose Warren-Cowley parameters are given
_PINNING_STREAM = 2  # of a state's random numbers; its chains have HOT and COLD


class StateResult(NamedTuple):
    row: dict[str, Any]
    last_labels: Labels


def batch_results(
    batch: StateBatch, with_free_energy: bool, finished: FinishedParts
) -> list[StateResult]:
    """Sample the batch, and work out each state's row of the table."""
    whole = sample_ladders(batch, finished)
    order = Order(batch.system.sites, shells=_SHELLS)
    count = len(batch.numbers)
    states: Iterable[int] = range(count)
    if with_free_energy:
        states = track(states, "Free energies")

    results = []
    for state in states:
        trace = whole._replace(
            series=whole.series[state::count], snapshots=whole.snapshots[state::count]
        )
        potentials = None
        if with_free_energy:
            potentials = _grand_potentials(batch, state, trace.snapshots[:, -1], finished)
            trace, potentials = _without_metastable_chain(trace, potentials)
        row = observed(
            order, trace, beta=batch.betas[state], mu=batch.mus[state], potentials=potentials
        )
        results.append(StateResult(row=row, last_labels=trace.snapshots[COLD, -1]))
    return results


def _grand_potentials(
    batch: StateBatch, state: int, labels: Labels, finished: FinishedParts
) -> Floats:
    """(2, 2): the grand potential and its error for a state's chains, from labels: (2, sites)."""
    part = "grand potentials", int(batch.numbers[state])
    if (recalled := finished.recall(part)) is not None:
        return np.array(recalled)
    potentials = grand_potentials(
        batch.system,
        batch.moves,
        patterns=labels,
        betas=batch.betas[[state, state]],
        mus=batch.mus[[state, state]],
        sweeps=batch.sweeps // 2,
        rng=np.random.default_rng([batch.seed, batch.numbers[state], _PINNING_STREAM]),
        device=batch.device,
    )
    finished.keep(part, potentials.tolist())
    return potentials


def _without_metastable_chain(trace: Trace, potentials: Floats) -> tuple[Trace, Floats]:
    """If one chain is clearly the stable one, its two halves take the place of both chains."""
    stable = stable_chain(potentials)
    if stable is None:
        return trace, potentials
    halves = trace._replace(
        series=_in_halves(trace.series[stable]), snapshots=_in_halves(trace.snapshots[stable])
    )
    potential, error = potentials[stable]
    error_of_half = error * 2**0.5  # so that pooling the two gives the error back
    return halves, np.tile([potential, error_of_half], (2, 1))


def _in_halves(samples: np.ndarray) -> np.ndarray:
    """One chain's samples, as if they were two chains'. An odd first one is dropped."""
    return np.stack(np.split(samples[len(samples) % 2 :], 2))
