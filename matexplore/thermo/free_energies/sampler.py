"""Runs of many phases, temperatures and fields, gathered into batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.parallel import cluster, on_threads, spread
from matexplore.resume import FinishedParts
from matexplore.thermo.engine.batch import batch_of, has_vector_kernel
from matexplore.thermo.engine.chains import Chains, card_for
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.vectors import LANES
from matexplore.thermo.free_energies.cells import Cell, Cells
from matexplore.thermo.free_energies.pinning import NODES, grand_potentials
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import Occupations

_BLOCKS = 8  # of a run, from whose means come its errors
_SNAPSHOTS = 16  # of a run, from which comes its symmetry
_DRIFT = 2  # the blocks' means may spread so many times as far as the values within one
_SINGLE_CHAINS = 12  # in a batch without the vector kernel, so that threads share the work
_CARD_CHAINS = 2048


@dataclass(frozen=True)
class Effort:
    """The first third of the `sweeps` is left for a chain to settle.

    Its symmetry is taken as from a run of `watched` sweeps at the end. Over a longer time one
    domain may give way to another, and their order would cancel.
    """

    sites: int
    sweeps: int
    watched: int


@dataclass(frozen=True, eq=False)
class Run:
    """A chain that begins in a phase. The `field` is as in `State`, and `level` picks an effort."""

    start: Occupations
    beta: float
    field: Floats
    level: int


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs that share a cell and their number of sweeps."""

    section: Section
    cell: Cell
    runs: Sequence[Run]
    sweeps: int
    watched: int
    seed: list[int]
    device: Device

    @property
    def betas(self) -> Floats:
        return np.array([run.beta for run in self.runs])

    @property
    def mus(self) -> Floats:
        """(runs, species)"""
        return self.section.potentials(np.array([run.field / run.beta for run in self.runs]))

    def started(self, rng: np.random.Generator) -> Chains | Lockstep:
        system = self.cell.system
        drawn = [run.start.drawn(system.sites, rng) for run in self.runs]
        labels = np.array([self.section.placed(system.sites, own, rng) for own in drawn])
        return batch_of(system, self.section.moves, labels, rng=rng, device=self.device)

    def sampled(self, chains: Chains | Lockstep, sweeps: int) -> Floats:
        """(runs, sweeps, d + 1): x and the grand energy."""
        betas, mus = self.betas, self.mus
        series = chains.run(sweeps, betas=betas, mus=mus) / len(self.cell.system.sites)
        grand_energies = series[..., 0] - np.einsum("cns,cs->cn", series[..., 2:], mus)
        return np.dstack([self.section.x(series[..., 2:]), grand_energies * betas[:, None]])


Work = Callable[[Batch], list[Any]]


class Sampler:
    """It gives the same results on any number of cores, and keeps each batch's in `finished`."""

    def __init__(
        self,
        section: Section,
        cells: Cells,
        efforts: Sequence[Effort],
        finished: FinishedParts,
        seed: int,
        device: Device,
    ) -> None:
        self.section = section
        self.cells = cells
        self.efforts = efforts
        self._finished = finished
        self._seed = seed % 2**64
        self._device = device
        self._batches = 0
        self._width = _SINGLE_CHAINS
        if card_for(device):
            self._width = _CARD_CHAINS
        elif has_vector_kernel(section.moves, device):
            self._width = LANES

    def states(self, runs: Sequence[Run]) -> list[State | None]:
        """None for a chain that did not stay in any one phase."""
        found = self.results(_averages, runs)
        return [own and self._state(run, own) for run, own in zip(runs, found, strict=True)]

    def anchors(self, runs: Sequence[Run]) -> list[tuple[float, float]]:
        """The grand potential of each, in kT, and its error."""
        found = self.results(_anchors, runs, chains_each=NODES)
        return [(value, error) for value, error in found]

    def batch(self, runs: Sequence[Run], effort: Effort) -> Batch:
        """With random numbers of its own. The cell is that of the first run's phase."""
        self._batches += 1
        return Batch(
            section=self.section,
            cell=self.cells.holding(runs[0].start.unit, effort.sites),
            runs=runs,
            sweeps=effort.sweeps,
            watched=effort.watched,
            seed=[self._seed, self._batches],
            device=self._device,
        )

    def done(self, work: Work, batches: Sequence[Batch]) -> list[Any]:
        """`work` of each batch, which must return what JSON can hold."""
        each = spread if cluster() else on_threads
        return list(each(partial(_unless_finished, work, self._finished), batches))

    def results(self, work: Work, runs: Sequence[Run], chains_each: int = 1) -> list[Any]:
        """For each run, its part of what `work` returns for its batch."""
        width = max(self._width // chains_each, 1)
        groups: dict[tuple[Cell, int], list[Run]] = {}
        for run in sorted(runs, key=lambda run: -run.level):  # the longest go first
            cell = self.cells.holding(run.start.unit, self.efforts[run.level].sites)
            groups.setdefault((cell, run.level), []).append(run)
        batches = [
            self.batch(own[first : first + width], self.efforts[level])
            for (_, level), own in groups.items()
            for first in range(0, len(own), width)
        ]
        results: dict[Run, Any] = {}
        for batch, found in zip(batches, self.done(work, batches), strict=True):
            results.update(zip(batch.runs, found, strict=True))
        return [results[run] for run in runs]

    def _state(self, run: Run, found: dict[str, Any]) -> State:
        occupations = Occupations(
            lattice=self.section.lattice,
            unit=Supercell(*found["unit"]),
            shares=np.array(found["shares"]),
            orbits=tuple(found["orbits"]),
        )
        return State(
            occupations=occupations,
            field=run.field,
            means=np.array(found["means"]),
            errors=np.array(found["errors"]),
            covariance=np.array(found["covariance"]),
            sites=found["sites"],
            level=run.level,
            is_critical=found["is_critical"],
        )


def _unless_finished(work: Work, finished: FinishedParts, batch: Batch) -> Any:
    part = batch.seed, batch.runs  # another processor's rounding may have led to other runs
    if (found := finished.recall(part)) is None:
        found = work(batch)
        finished.keep(part, found)
    return found


def _averages(batch: Batch) -> list[dict[str, Any] | None]:
    chains = batch.started(np.random.default_rng(batch.seed))
    sites = batch.cell.system.sites
    settling = batch.sweeps // 3
    length = max((batch.watched - batch.watched // 3) // _SNAPSHOTS, 1)
    unwatched = max(batch.sweeps - settling - _SNAPSHOTS * length, 0) // _BLOCKS * _BLOCKS
    batch.sampled(chains, settling)
    parts = [batch.sampled(chains, unwatched)]
    counts = np.zeros((2, max(map(len, sites.choices)), len(batch.runs), len(sites)), np.uint8)
    for half in counts:
        for _ in range(_SNAPSHOTS // 2):
            parts.append(batch.sampled(chains, length))
            labels = chains.labels
            for label, own in enumerate(half):
                own += labels == label
    halves = counts.transpose(2, 0, 3, 1) / np.float32(_SNAPSHOTS / 2)
    phases = batch.cell.phases(halves)

    series = np.hstack(parts)
    blocks = series.reshape(len(series), _BLOCKS, -1, series.shape[2])
    between = blocks.mean(2).std(1, ddof=1)
    within = np.median(blocks.std(2, ddof=1), axis=1)
    few_atoms = 4 / len(sites)  # a rare defect comes and goes without a drift
    is_steady = (between <= _DRIFT * within + few_atoms).all(1)
    results: list[dict[str, Any] | None] = [None] * len(series)
    for row, phase in enumerate(phases):
        if phase is not None and is_steady[row]:
            results[row] = {
                "unit": phase.occupations.unit,
                "shares": phase.occupations.shares.tolist(),
                "orbits": phase.occupations.orbits,
                "is_critical": phase.is_critical,
                "means": series[row].mean(0).tolist(),
                "errors": (between[row] / _BLOCKS**0.5).tolist(),
                "covariance": np.cov(series[row].T).tolist(),
                "sites": len(sites),
            }
    return results


def _anchors(batch: Batch) -> list[list[float]]:
    rng = np.random.default_rng(batch.seed)
    chains = batch.started(rng)
    batch.sampled(chains, batch.sweeps // 6)
    found = grand_potentials(
        batch.cell.system,
        batch.section.moves,
        patterns=chains.labels,
        betas=batch.betas,
        mus=batch.mus,
        sweeps=batch.sweeps,
        rng=rng,
        device=batch.device,
    )
    return list((found * batch.betas[:, None]).tolist())
