"""Canonical and semi-grand Monte Carlo at many temperatures and chemical potentials at once."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Concentrations
from matexplore.expansion.lattice.supercells import Repeats, given_supercell
from matexplore.expansion.model import ClusterExpansion
from matexplore.parallel import cluster, spread
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.thermo.engine import lockstep
from matexplore.thermo.engine.chains import MAX_SITES, Chains, System, card_for
from matexplore.thermo.engine.moves import Moves, moves_keeping
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.engine.vectors import LANES
from matexplore.thermo.free_energies.pinning import grand_potentials
from matexplore.thermo.sampling.cold_start import GroundStates
from matexplore.thermo.sampling.conditions import Conditions, cold_starts, conditions_of
from matexplore.thermo.sampling.constraints import Freeze, Ratios, frozen_sites, ratio_sums
from matexplore.thermo.sampling.observables import observed, stable_chain
from matexplore.thermo.sampling.order import Order
from matexplore.thermo.sampling.small_orderings import SHALLOW
from matexplore.thermo.sampling.transitions import transitions
from matexplore.thermo.sampling.units import MAX_STATES, boltzmann, checked_temperatures, convention

log = logging.getLogger(__name__)

_LADDER = 16  # temperatures that exchange replicas
_SNAPSHOTS = 32
_MOST_BLOCKS = 256
_SHELLS = 3
_MOST_SAMPLES = 20_000  # kept of each chain
_SAVE_SECONDS = 30
_BYTES = 1 << 29


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """What `monte_carlo` found: a row of `table` for each state, and its last configuration.

    `transitions` has the temperature at which a scan loses its order, or two phases mix.
    """

    table: pd.DataFrame
    snapshots: list[Ordering]

    @property
    def transitions(self) -> pd.DataFrame:
        return transitions(self.table)

    def __repr__(self) -> str:
        return repr(self.table)


@dataclass(frozen=True)
class _Batch:
    """Some ladders of states. betas, ladders: (states,); mus: (states, species)

    cold: (states, sites) has the ground states, if any is known that fits the cell.
    """

    system: System
    moves: Moves
    counts: Integers
    states: Integers
    betas: Floats
    mus: Floats
    ladders: Integers
    is_in_step: bool
    cold: Labels | None
    with_free_energy: bool


def monte_carlo(
    model: ClusterExpansion,
    supercell: Repeats,
    temperatures: float | Sequence[float],
    *,
    concentrations: Mapping[str, float] | Concentrations | None = None,
    mu: Mapping[str, float | Sequence[float]] | None = None,
    ratios: Ratios | None = None,
    freeze: Freeze | None = None,
    sweeps: int = 2000,
    free_energy: bool = False,
    energy_unit: str = "eV",
    per: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Samples:
    """Sample each of `temperatures` in K, at fixed `concentrations` or at chemical potentials `mu`.

    `mu` gives one value or several for some species, and the others' are 0; a state is each
    combination. A configuration has the weight exp(-(E - sum of mu N) / kT), where E is the model's
    own value, in `energy_unit`. `per` is as in `ClusterExpansion.per_cell`. With both, the species
    in `concentrations` keep their shares, and the others vary. `ratios` such as
    `{("Ni", "Mn"): 3}` are kept too. With `freeze=("Mn", structure)`, the sites that can hold Mn
    stay as they are in that structure, which is a file or an `Ordering`.

    Each state has a chain that starts at random and one that starts in the ground state, of
    `sweeps` trials for each site. Neighbouring temperatures exchange replicas. An interrupted call
    goes on where it was.

    With `free_energy`, the table also has that and the `entropy` in k, for one mixing site. Where
    the two chains stay in different phases, a row is then that of the stable one.
    """
    frozen = frozen_sites(model.space.lattice, freeze, concentrations)
    request = locals() | {"freeze": None}  # its file may change, and what it holds is in `frozen`
    lattice = model.space.lattice
    levels = checked_temperatures(temperatures)
    k = boltzmann(energy_unit)
    sites = Sites(lattice, given_supercell(lattice, supercell, MAX_SITES), frozen)
    names = components(lattice)[0]
    if frozen and frozen.ordering.supercell.number(sites.cell.matrix).any():
        vectors = ",".join(map(str, frozen.ordering.supercell.matrix.ravel()))
        raise InputError(f"the supercell must be a multiple of the frozen structure's, {vectors}")
    if concentrations is None and mu is None:
        raise InputError("give either --concentration or --mu, or each for some of the species")
    if sweeps < 16:
        raise InputError("give at least 16 sweeps")
    line = np.vstack([model.region().equal, ratio_sums(lattice, ratios or {})])
    conditions = conditions_of(sites, line, concentrations or {}, mu)
    counts = conditions.counts
    potentials = conditions.potentials
    if len(potentials) * len(levels) > MAX_STATES:
        raise InputError(
            f"those are {len(potentials) * len(levels):,} states, and the limit is {MAX_STATES:,}"
        )
    system = System.of(
        model.space, model.result.eci.numpy() * model.per_cell(per) / lattice.active, sites
    )
    which, level = np.indices((len(potentials), len(levels))).reshape(2, -1)
    betas = 1 / (k * np.array(levels)[level])
    ladders = which * len(levels) + level // _LADDER
    moves = moves_keeping(sites, conditions.kept)
    is_in_step = not card_for(device) and lockstep.pays(sites, moves, counts, 2 * len(betas))
    if is_in_step:
        trial = sites.shuffled(counts, np.random.default_rng(0))[None]
        is_in_step = lockstep.Lockstep(system, moves, trial, seeds=[0], shared=0).compiles()
    # A cluster gets the fewest states that make a batch, and this machine what its memory takes.
    each = LANES // 2 if is_in_step else 1
    if not cluster():
        each *= max(_BYTES // (each * (200 * len(sites) + 100 * min(sweeps, _MOST_SAMPLES))), 1)
    jobs = np.searchsorted(ladders, ladders) // each
    ground_states = None if frozen else GroundStates(model, system, line)
    cold = cold_starts(ground_states, conditions, seed) if ground_states else None
    batches = [
        _Batch(
            system=system,
            moves=moves,
            counts=counts,
            states=rows,
            betas=betas[rows],
            mus=potentials[which[rows]],
            ladders=ladders[rows],
            is_in_step=is_in_step,
            cold=None if cold is None else cold[which[rows]],
            with_free_energy=free_energy,
        )
        for rows in np.split(np.arange(len(jobs)), np.flatnonzero(np.diff(jobs)) + 1)
    ]
    held = FinishedParts("simulations", [request, each, is_in_step])
    sample = partial(_sampled, sweeps=sweeps, seed=seed % 2**64, device=device, held=held)
    results = [one for batch in (spread if cluster() else map)(sample, batches) for one in batch]
    held.forget()

    table = pd.DataFrame([figures for figures, _ in results])
    table = table.drop(columns=["susceptibility", "susceptibility_sd"] if mu is None else "split")
    about: dict[str, Any] = {"temperature": np.array(levels)[level]}
    about |= {} if mu is None else {f"mu_{n}": potentials[which, i] for i, n in enumerate(names)}
    table = pd.concat([pd.DataFrame(about), table], axis=1).assign(energy_unit=energy_unit)
    _warn(model, table, names)
    if ground_states:
        _warn_of_misfit(ground_states, conditions, table[table["ordered"]], k)
    snapshots = [sites.ordering(labels) for _, labels in results]
    return Samples(
        table if mu is None else table.assign(mu_convention=convention(model, energy_unit)),
        snapshots,
    )


def _sampled(
    batch: _Batch, sweeps: int, seed: int, device: Device, held: FinishedParts
) -> list[tuple[dict[str, Any], np.ndarray]]:
    """Each state's figures and last labels."""
    sites = batch.system.sites
    count = len(batch.states)
    name = batch.states[0]
    blocks = min(max(sweeps // 8 // _SNAPSHOTS, 1) * _SNAPSHOTS, _MOST_BLOCKS, sweeps)
    thinning = -(-sweeps // _MOST_SAMPLES)
    length = -(-sweeps // (blocks * thinning))
    # The first half of the chains start hot, and the second cold.
    rngs = [np.random.default_rng([seed, state, side]) for side in (0, 1) for state in batch.states]
    labels = np.array([sites.shuffled(batch.counts, g) for g in rngs])
    seeds = [g.integers(1 << 63) for g in rngs]
    if batch.cold is not None:
        labels[count:] = batch.cold
    given = batch.system, batch.moves, labels, seeds
    chains = lockstep.Lockstep(*given, seed) if batch.is_in_step else Chains(*given, device=device)
    betas = np.tile(batch.betas, 2)
    mus = np.tile(batch.mus, (2, 1))
    luck = np.array([g.random(blocks) for g in rngs])
    ladders = np.concatenate([batch.ladders, -1 - batch.ladders])
    series = np.zeros((2 * count, blocks * length, 2 + len(sites.species)))
    snapshots = np.zeros((2 * count, min(blocks, _SNAPSHOTS), len(sites)), np.uint8)
    progress = {
        "done": np.array(0),
        "chain": np.arange(2 * count),
        "series": series,
        "snapshots": snapshots,
    }
    if saved := held.recall_arrays(name):
        chains.restore(saved)
        progress = {key: saved[key] for key in progress}
        log.info(
            "going on after %d of %d sweeps", min(saved["done"] * length * thinning, sweeps), sweeps
        )
    elif batch.cold is None:  # then the cold chains are annealed
        for factor in np.geomspace(0.5, 2, 16):
            chains.run(max(sweeps // 160, 1), betas * np.repeat([0, factor], count), mus)
    done, chain, series, snapshots = progress.values()
    latest = time.monotonic()
    for block in track(range(done, blocks), "Sampling"):
        state = chain.argsort()  # of each chain
        found = chains.run(length, betas[state], mus[state], steps=thinning * len(sites))[chain]
        series[:, block * length : (block + 1) * length] = found
        if (block + 1) % (step := blocks // snapshots.shape[1]) == 0:
            snapshots[:, block // step] = chains.labels[chain]
        grand = found[:, -1, 0] - (found[:, -1, 2:] * mus).sum(1)
        first = np.arange(2 * count - 1)
        place = first - np.maximum.accumulate(
            np.where(np.diff(ladders, prepend=np.nan)[:-1] != 0, first, 0)
        )
        first = first[(np.diff(ladders) == 0) & (place % 2 == block % 2)]
        first = first[np.log(luck[first, block]) < np.diff(betas)[first] * np.diff(grand)[first]]
        chain[first], chain[first + 1] = chain[first + 1], chain[first]
        if time.monotonic() - latest > _SAVE_SECONDS or block + 1 == blocks:
            held.keep_arrays(name, chains.saved() | progress | {"done": block + 1})
            latest = time.monotonic()
    order = Order(sites, _SHELLS)
    results = []
    numbers = track(range(count), "Free energies") if batch.with_free_energy else range(count)
    for number in numbers:
        own_series = series[number::count]
        own_snapshots = snapshots[number::count]
        potentials = None
        if batch.with_free_energy:
            ends = own_snapshots[:, -1]
            potentials = _grand_potentials(batch, number, ends, sweeps, seed, device, held)
            if (stable := stable_chain(potentials)) is not None:  # the other is metastable
                own_series = _in_halves(own_series[stable])
                own_snapshots = _in_halves(own_snapshots[stable])
                potentials = np.tile(potentials[stable] * [1, 2**0.5], (2, 1))
        figures = observed(
            order,
            own_series,
            own_snapshots,
            beta=betas[number],
            mu=mus[number],
            thinning=thinning,
            potentials=potentials,
        )
        results.append((figures, own_snapshots[1, -1]))
    return results


def _grand_potentials(
    batch: _Batch,
    place: int,
    labels: Labels,
    sweeps: int,
    seed: int,
    device: Device,
    held: FinishedParts,
) -> Floats:
    """(2, 2): with its error, that of each chain of one state, whose labels are (2, sites)."""
    part = "grand potentials", int(batch.states[place])
    if (kept := held.recall(part)) is not None:
        return np.array(kept)
    found = grand_potentials(
        batch.system,
        batch.moves,
        patterns=labels,
        betas=batch.betas[[place, place]],
        mus=batch.mus[[place, place]],
        sweeps=sweeps // 2,
        rng=np.random.default_rng([seed, batch.states[place], 2]),  # the chains have 0 and 1
        device=device,
    )
    held.keep(part, found.tolist())
    return found


def _in_halves(samples: np.ndarray) -> np.ndarray:
    """One chain's samples, as if they were two chains'."""
    return np.stack(np.split(samples[len(samples) % 2 :], 2))


def _warn_of_misfit(
    ground_states: GroundStates, conditions: Conditions, ordered: pd.DataFrame, k: float
) -> None:
    """An ordered state in a cell that its ground state does not fit is full of faults."""
    if ordered.empty:
        return
    potentials = ordered.filter(regex="^mu_")
    mus = np.unique(potentials, axis=0) if potentials.shape[1] else conditions.potentials
    depth = SHALLOW * k * ordered["temperature"].min()
    for mu in mus:
        if lacking := ground_states.misfit(conditions.kept, conditions.counts, mu, depth):
            log.warning(
                "the ground state %s does not fit this supercell, so the ordered states may be "
                "wrong; choose repeats that hold its %d primitive cells",
                lacking.formula(),
                lacking.supercell.size,
            )
            return


def _warn(model: ClusterExpansion, table: pd.DataFrame, names: list[str]) -> None:
    if len(restless := table[~table["equilibrated"]]):
        first = restless.filter(regex="^mu_").iloc[0]
        state = "".join(f", {name} = {mu:g}" for name, mu in first[first != 0].items())
        message = "%d of %d states have not equilibrated, such as that at %g K%s; raise --sweeps"
        if "free_energy" not in table:
            message += ", or let --free-energy choose between two phases"
        log.warning(message, len(restless), len(table), restless["temperature"].iloc[0], state)
    if "split" in table and table["split"].any():
        message = "up to %g K the cell has split into two phases, so its averages are a mixture's"
        log.warning(message, table["temperature"][table["split"]].max())
    if count := (table[names].to_numpy() @ model.region().below.T > 0.01).any(1).sum():
        log.warning("%d states lie beyond the compositions that the model was fitted to", count)
