"""The sampling of a batch of states, by chains that exchange replicas between temperatures.

Each state is sampled twice, from a hot start and from a cold one. So a batch of n states has 2 n
*rungs*: first the hot side of every state, and then the cold side. The rungs of a *ladder* differ
only in temperature, and after each block of sweeps neighbouring ones may exchange their chains.
"""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.thermo.engine.chains import Chains, System
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.series import COUNTS, ENERGY, FIRST_COUNT
from matexplore.thermo.engine.sites import Labels

log = logging.getLogger(__name__)

HOT = 0
COLD = 1
MOST_SAMPLES = 20_000  # kept of each rung

_SNAPSHOTS = 32  # of each rung
_BLOCK_SWEEPS = 8  # between exchanges, unless that makes too many or too few blocks
_MOST_BLOCKS = 256
_SAVE_SECONDS = 30
_ANNEALING = np.geomspace(0.5, 2, 16)  # times its own beta, for a cold chain with no ground state
_ANNEALING_PART = 10  # it takes one in so many of the sweeps


@dataclass(frozen=True)
class StateBatch:
    """Whole ladders of states, which are sampled together."""

    system: System
    moves: Moves
    counts: Integers  # (slots,): those with which the hot chains start
    numbers: Integers  # (states,): each one's place among all states, which seeds its chains
    betas: Floats  # (states,)
    mus: Floats  # (states, species)
    ladders: Integers  # (states,): a number that those of one ladder share
    ground_states: Labels | None  # (states, sites), if any is known that fits the cell
    sweeps: int
    seed: int
    use_lockstep: bool
    device: Device


class Trace(NamedTuple):
    """What was recorded on each rung, whichever chain was there."""

    series: Floats  # (rungs, samples, columns)
    snapshots: Labels  # (rungs, any, sites), evenly spaced
    sweeps_per_sample: int


def sample_ladders(batch: StateBatch, finished: FinishedParts) -> Trace:
    """Run the batch's chains. They go on from where `finished` has them, and are saved there."""
    sites = batch.system.sites
    rungs = 2 * len(batch.numbers)
    blocks, block_samples, sweeps_per_sample = _schedule(batch.sweeps)
    rngs = [
        np.random.default_rng([batch.seed, number, side])
        for side in (HOT, COLD)
        for number in batch.numbers
    ]
    chains = _started_chains(batch, rngs)
    uniforms = np.array([rng.random(blocks) for rng in rngs])
    betas = np.tile(batch.betas, 2)
    mus = np.tile(batch.mus, (2, 1))
    ladders = np.concatenate([batch.ladders, -1 - batch.ladders])  # the two sides never exchange

    first_block = 0
    chain_at = np.arange(rungs)  # the chain that is on each rung
    series = np.zeros((rungs, blocks * block_samples, FIRST_COUNT + len(sites.species)))
    snapshots = np.zeros((rungs, min(blocks, _SNAPSHOTS), len(sites)), np.uint8)
    part = batch.numbers[0]
    if saved := finished.recall_arrays(part):
        chains.restore(saved)
        first_block = int(saved["blocks_done"])
        chain_at = saved["chain_at"]
        series = saved["series"]
        snapshots = saved["snapshots"]
        sweeps_done = min(first_block * block_samples * sweeps_per_sample, batch.sweeps)
        log.info("going on after %d of %d sweeps", sweeps_done, batch.sweeps)
    elif batch.ground_states is None:
        _anneal_cold_side(chains, betas, mus, batch.sweeps)

    steps = sweeps_per_sample * len(sites)
    snapshot_every = blocks // snapshots.shape[1]
    last_saved = time.monotonic()
    for block in track(range(first_block, blocks), "Sampling"):
        rung_of = chain_at.argsort()
        samples = chains.run(block_samples, betas[rung_of], mus[rung_of], steps=steps)[chain_at]
        series[:, block * block_samples : (block + 1) * block_samples] = samples
        if (block + 1) % snapshot_every == 0:
            snapshots[:, block // snapshot_every] = chains.labels[chain_at]

        grand_energies = samples[:, -1, ENERGY] - (samples[:, -1, COUNTS] * mus).sum(1)
        lower = _rungs_to_try(ladders, parity=block % 2)
        log_odds = np.diff(betas)[lower] * np.diff(grand_energies)[lower]
        lower = lower[np.log(uniforms[lower, block]) < log_odds]
        chain_at[lower], chain_at[lower + 1] = chain_at[lower + 1], chain_at[lower]

        if time.monotonic() - last_saved > _SAVE_SECONDS or block + 1 == blocks:
            progress: dict[str, Any] = {"blocks_done": block + 1, "chain_at": chain_at}
            progress |= {"series": series, "snapshots": snapshots}
            finished.keep_arrays(part, chains.saved() | progress)
            last_saved = time.monotonic()
    return Trace(series=series, snapshots=snapshots, sweeps_per_sample=sweeps_per_sample)


def _schedule(sweeps: int) -> tuple[int, int, int]:
    """The number of blocks, the samples in each block, and the sweeps before each sample."""
    blocks_per_snapshot = max(sweeps // _BLOCK_SWEEPS // _SNAPSHOTS, 1)
    blocks = min(blocks_per_snapshot * _SNAPSHOTS, _MOST_BLOCKS, sweeps)
    sweeps_per_sample = math.ceil(sweeps / MOST_SAMPLES)
    block_samples = math.ceil(sweeps / (blocks * sweeps_per_sample))
    return blocks, block_samples, sweeps_per_sample


def _started_chains(batch: StateBatch, rngs: list[np.random.Generator]) -> Chains | Lockstep:
    """A chain for each rung: at random, or on the cold side in the ground state if it is known."""
    labels = np.array([batch.system.sites.shuffled(batch.counts, rng) for rng in rngs])
    seeds = [rng.integers(1 << 63) for rng in rngs]
    if batch.ground_states is not None:
        labels[len(batch.numbers) :] = batch.ground_states
    if batch.use_lockstep:
        return Lockstep(batch.system, batch.moves, labels, seeds=seeds, shared=batch.seed)
    return Chains(batch.system, batch.moves, labels, seeds=seeds, device=batch.device)


def _anneal_cold_side(chains: Chains | Lockstep, betas: Floats, mus: Floats, sweeps: int) -> None:
    """Cool the cold side's chains to below their temperatures. The hot side stays at beta = 0."""
    stage_sweeps = max(sweeps // (_ANNEALING_PART * len(_ANNEALING)), 1)
    for factor in _ANNEALING:
        factors = np.repeat([0, factor], len(betas) // 2)
        chains.run(stage_sweeps, betas * factors, mus)


def _rungs_to_try(ladders: Integers, parity: int) -> Integers:
    """The even or the odd rungs of each ladder, if they have a next one to exchange with."""
    rungs = np.arange(len(ladders))
    starts_ladder = np.append(True, ladders[1:] != ladders[:-1])
    ladder_starts = np.maximum.accumulate(np.where(starts_ladder, rungs, 0))
    has_next = np.append(~starts_ladder[1:], False)
    return np.flatnonzero(has_next & ((rungs - ladder_starts) % 2 == parity))
