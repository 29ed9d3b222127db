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
from matexplore.thermo.engine.chains import Chains, gpu_for
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.series import COUNTS, ENERGY
from matexplore.thermo.engine.vectors import LANES
from matexplore.thermo.free_energies.cells import Cell, Cells
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import Occupations
from matexplore.thermo.sampling.pinning import NODES, grand_potentials

_BLOCKS = 8  # of a run, from whose means come its errors
_SNAPSHOTS = 16  # of a run, from which comes its symmetry
_DRIFT = 2  # the blocks' means may spread so many times as far as the values within one
_SINGLE_CHAINS = 12  # in a batch without the vector kernel, so that threads share the work
_GPU_CHAINS = 2048


@dataclass(frozen=True)
class Effort:
    """The size of a run's cell, and its length. A third of the `sweeps` is left for it to settle.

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
        """(runs, species): the chemical potentials of each run."""
        return self.section.potentials(np.array([run.field / run.beta for run in self.runs]))

    def started(self, rng: np.random.Generator) -> Chains | Lockstep:
        """A chain for each run, which begins in its phase."""
        system = self.cell.system
        drawn = [run.start.drawn(system.sites, rng) for run in self.runs]
        labels = np.array([self.section.placed(system.sites, row, rng) for row in drawn])
        return batch_of(system, self.section.moves, labels, rng=rng, device=self.device)

    def sampled(self, chains: Chains | Lockstep, sweeps: int) -> Floats:
        """Advance the chains, and return x and the grand energy in kT: (runs, sweeps, d + 1)."""
        betas = self.betas
        mus = self.mus
        series = chains.run(sweeps, betas=betas, mus=mus) / len(self.cell.system.sites)
        grand_energies = series[..., ENERGY] - np.einsum("cns,cs->cn", series[..., COUNTS], mus)
        return np.dstack([self.section.x(series[..., COUNTS]), grand_energies * betas[:, None]])


Work = Callable[[Batch], list[Any]]


class Sampler:
    """Runs chains in batches, with the same results on any number of cores.

    Each batch's results are kept in `finished`.
    """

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
        if gpu_for(device):
            self._width = _GPU_CHAINS
        elif has_vector_kernel(section.moves, device):
            self._width = LANES

    def states(self, runs: Sequence[Run]) -> list[State | None]:
        """The state that each run reaches; None for a chain that did not stay in any one phase."""
        return [
            None if averages is None else self._state(run, averages)
            for run, averages in zip(runs, self.results(_averages, runs), strict=True)
        ]

    def anchors(self, runs: Sequence[Run]) -> list[tuple[float, float]]:
        """The grand potential of each run by pinning, in kT, and its error."""
        results = self.results(_anchors, runs, chains_each=NODES)
        return [(value, error) for value, error in results]

    def batch(self, runs: Sequence[Run], effort: Effort) -> Batch:
        """A batch with random numbers of its own, in the cell of the first run's phase."""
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
        """Do `work` on each batch, in parallel. It must return what JSON can hold."""
        parallel_map = spread if cluster() else on_threads
        return list(parallel_map(partial(_unless_finished, work, self._finished), batches))

    def results(self, work: Work, runs: Sequence[Run], chains_each: int = 1) -> list[Any]:
        """For each run, its part of what `work` returns for its batch."""
        width = max(self._width // chains_each, 1)
        groups: dict[tuple[Cell, int], list[Run]] = {}
        for run in sorted(runs, key=lambda run: -run.level):  # the longest go first
            cell = self.cells.holding(run.start.unit, self.efforts[run.level].sites)
            groups.setdefault((cell, run.level), []).append(run)
        batches = [
            self.batch(group[first : first + width], self.efforts[level])
            for (_, level), group in groups.items()
            for first in range(0, len(group), width)
        ]
        results: dict[Run, Any] = {}
        for batch, of_batch in zip(batches, self.done(work, batches), strict=True):
            results.update(zip(batch.runs, of_batch, strict=True))
        return [results[run] for run in runs]

    def _state(self, run: Run, averages: dict[str, Any]) -> State:
        occupations = Occupations(
            lattice=self.section.lattice,
            unit=Supercell(*averages["unit"]),
            shares=np.array(averages["shares"]),
            orbits=tuple(averages["orbits"]),
        )
        return State(
            occupations=occupations,
            field=run.field,
            means=np.array(averages["means"]),
            errors=np.array(averages["errors"]),
            covariance=np.array(averages["covariance"]),
            sites=averages["sites"],
            level=run.level,
            is_critical=averages["is_critical"],
        )


def _unless_finished(work: Work, finished: FinishedParts, batch: Batch) -> Any:
    """The result of `work` on the batch, which is taken from `finished` if it is there."""
    part = batch.seed, batch.runs  # another processor's rounding may have led to other runs
    if (result := finished.recall(part)) is None:
        result = work(batch)
        finished.keep(part, result)
    return result


def _averages(batch: Batch) -> list[dict[str, Any] | None]:
    """What makes a `State` of each run; None if it has no one phase, or still drifts."""
    series, halves = _series_and_occupations(batch)
    phases = batch.cell.phases(halves)
    size = len(batch.cell.system.sites)
    blocks = series.reshape(len(series), _BLOCKS, -1, series.shape[2])
    between_blocks = blocks.mean(2).std(1, ddof=1)
    within_blocks = np.median(blocks.std(2, ddof=1), axis=1)
    few_atoms = 4 / size  # a rare defect comes and goes without a drift
    is_steady = (between_blocks <= _DRIFT * within_blocks + few_atoms).all(1)
    results: list[dict[str, Any] | None] = [None] * len(series)
    for row, phase in enumerate(phases):
        if phase is not None and is_steady[row]:
            results[row] = {
                "unit": phase.occupations.unit,
                "shares": phase.occupations.shares.tolist(),
                "orbits": phase.occupations.orbits,
                "is_critical": phase.is_critical,
                "means": series[row].mean(0).tolist(),
                "errors": (between_blocks[row] / _BLOCKS**0.5).tolist(),
                "covariance": np.cov(series[row].T).tolist(),
                "sites": size,
            }
    return results


def _series_and_occupations(batch: Batch) -> tuple[Floats, Floats]:
    """Run the chains. Returns their series once settled, and their mean occupations.

    Those are (runs, 2, sites, labels), from the two halves of the watched sweeps.
    """
    chains = batch.started(np.random.default_rng(batch.seed))
    sites = batch.cell.system.sites
    settling = batch.sweeps // 3
    snapshot_sweeps = max((batch.watched - batch.watched // 3) // _SNAPSHOTS, 1)
    unwatched = max(batch.sweeps - settling - _SNAPSHOTS * snapshot_sweeps, 0)
    unwatched -= unwatched % _BLOCKS
    batch.sampled(chains, settling)
    parts = [batch.sampled(chains, unwatched)]
    counts = np.zeros((2, sites.label_count, len(batch.runs), len(sites)), np.uint8)
    for half in range(2):
        for _ in range(_SNAPSHOTS // 2):
            parts.append(batch.sampled(chains, snapshot_sweeps))
            labels = chains.labels
            for label in range(sites.label_count):
                counts[half, label] += labels == label
    halves = counts.transpose(2, 0, 3, 1) / np.float32(_SNAPSHOTS / 2)
    return np.hstack(parts), halves


def _anchors(batch: Batch) -> list[list[float]]:
    rng = np.random.default_rng(batch.seed)
    chains = batch.started(rng)
    batch.sampled(chains, batch.sweeps // 6)
    potentials = grand_potentials(
        batch.cell.system,
        batch.section.moves,
        patterns=chains.labels,
        betas=batch.betas,
        mus=batch.mus,
        sweeps=batch.sweeps,
        rng=rng,
        device=batch.device,
    )
    return list((potentials * batch.betas[:, None]).tolist())
