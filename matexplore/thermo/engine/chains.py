"""Many Markov chains on one supercell, each with its own temperature and chemical potentials."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, one_line
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.region import Region
from matexplore.parallel import thread_count
from matexplore.thermo.engine import metropolis
from matexplore.thermo.engine.energy import Tables, tables_of
from matexplore.thermo.engine.metropolis import ChainState, Ensemble
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.series import FIRST_COUNT
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.engine.terms import Terms, terms_of

log = logging.getLogger(__name__)

MAX_SITES = 100_000
_WORTH_THREADS = 300_000  # table entries read in one call
_SCRATCH_PADDING = 32  # entries after each replica's, so that threads share no cache line


@dataclass(frozen=True, eq=False)
class System:
    """An expansion on a supercell. `eci` gives the energy of one mixing site."""

    space: ClusterSpace
    eci: Floats
    sites: Sites
    terms: list[Terms]
    tables: Tables

    @classmethod
    def of(cls, space: ClusterSpace, eci: Floats, sites: Sites) -> Self:
        terms = terms_of(space, eci, sites)
        return cls(space=space, eci=eci, sites=sites, terms=terms, tables=tables_of(terms, sites))

    @property
    def term_count(self) -> int:
        """The most products that a trial has to sum, which sets how long it takes."""
        return max(int(np.count_nonzero(terms.coefficients)) for terms in self.terms)

    def correlations(self, labels: Labels) -> Floats:
        """(replicas, clusters), for labels: (replicas, sites)."""
        return self.space.correlations(map(self.sites.ordering, labels), device="cpu").numpy()

    def energies(self, labels: Labels) -> Floats:
        """(replicas,): the whole cell's energy, worked out once for each distinct row of labels."""
        rows = np.ascontiguousarray(labels).view(f"V{len(self.sites)}")[:, 0]
        _, distinct, which = np.unique(rows, return_index=True, return_inverse=True)
        site_energies = self.correlations(labels[distinct]) @ self.eci
        return np.asarray(len(self.sites) * site_energies[which])


class Chains:
    """Independent Metropolis chains, on the CPU or a GPU.

    labels: (replicas, sites) are where they begin, and `seeds` fixes the course of each.
    Pins hold each chain to where it began. The chains keep inside any `region`, and with a `target`
    they seek that energy of the whole cell.
    """

    def __init__(
        self,
        system: System,
        moves: Moves,
        labels: Labels,
        seeds: ArrayLike,
        *,
        region: Region | None = None,
        target: float | None = None,
        device: Device = None,
    ) -> None:
        sites = system.sites
        self.system = system
        self._gpu = gpu_for(device)
        self._pattern = labels.copy()
        self._target = np.array([] if target is None else [target])
        self._limits = (region or Region.whole(sites.lattice)).below @ sites.species
        self._logs = _logs(max(len(sites), metropolis.BINS) + moves.changes.shape[1])
        self._tables = self._to_device(system.tables)
        self._moves = self._to_device(moves)
        self._state = self._to_device(_first_state(system, moves, labels, seeds))

    def run(
        self,
        samples: int,
        betas: ArrayLike,
        mus: ArrayLike = 0,
        pins: ArrayLike = 0,
        steps: int | None = None,
    ) -> Floats:
        """Advance the chains, and return their series: (replicas, samples, columns).

        A sample is taken after each sweep, or after so many `steps`. `series.py` names the columns.
        betas, pins: (replicas,); mus: (replicas, species)
        """
        sites = self.system.sites
        count = self._state.labels.shape[0]
        steps = steps or len(sites)
        ensemble = Ensemble(
            betas=_broadcast(betas, (count,)),
            mus=_broadcast(mus, (count, len(sites.species))) @ sites.species,
            pins=_broadcast(pins, (count,)),
            pattern=self._pattern,
            target=self._target,
            limits=self._limits,
            logs=self._logs,
        )
        ensemble = self._to_device(ensemble)
        series = np.empty((count, samples, FIRST_COUNT + len(sites.sublattices)))
        if self._gpu:
            try:
                series = self._gpu.run(
                    self._tables, self._moves, ensemble, self._state, series, steps
                )
            except Exception as error:  # from compiling, before the state is touched
                _warn_once(one_line(error)[:100])
                ensemble = self._to_host(ensemble)
                self._leave_gpu()
            else:
                return sites.by_species(series)

        advance = partial(
            metropolis.on_cpu,
            tables=self._tables,
            moves=self._moves,
            ensemble=ensemble,
            state=self._state,
            series=series,
            steps=steps,
        )
        entries_per_step = self._tables.partners.shape[1] + self._tables.word_gains.shape[1]
        in_threads(advance, count, entries=samples * steps * entries_per_step)
        return sites.by_species(series)

    @property
    def labels(self) -> Labels:
        """(replicas, sites): a copy of the present configurations."""
        return np.array(self._fetched(self._state.labels))

    def saved(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on exactly as these chains would."""
        arrays = self._state._asdict()
        return {name: np.array(self._fetched(array)) for name, array in arrays.items()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        arrays = {name: saved[name].copy() for name in ChainState._fields}
        self._state = self._to_device(ChainState(**arrays))

    def _leave_gpu(self) -> None:
        self._tables = self._to_host(self._tables)
        self._moves = self._to_host(self._moves)
        self._state = self._to_host(self._state)
        self._gpu = None

    def _to_device(self, arrays: Any) -> Any:
        """The same named tuple of arrays, contiguous and where the kernel runs."""
        placed = [np.ascontiguousarray(array) for array in arrays]
        if self._gpu:
            placed = [self._gpu.sent(array) for array in placed]
        return arrays._make(placed)

    def _to_host(self, arrays: Any) -> Any:
        return arrays._make(self._fetched(array) for array in arrays)

    def _fetched(self, array: Any) -> Any:
        return self._gpu.fetched(array) if self._gpu else array


def _first_state(system: System, moves: Moves, labels: Labels, seeds: ArrayLike) -> ChainState:
    sites = system.sites
    tables = system.tables
    count = len(labels)
    slots = sites.first_slots + labels
    holders = np.zeros((count, len(sites.sublattices), len(sites) + 1), np.uint32)
    counts = np.empty(holders.shape[:2], np.int64)
    for replica, slot in np.ndindex(counts.shape):
        members = np.flatnonzero(slots[replica] == slot)
        holders[replica, slot, : len(members)] = members
        counts[replica, slot] = len(members)
    spins = sites.spins(labels)

    def scratch(size: int, dtype: type) -> np.ndarray:
        return np.zeros((count, size + _SCRATCH_PADDING), dtype)

    return ChainState(
        labels=labels.copy(),
        spins=spins,
        fields=metropolis.fields_of(tables, spins),
        holders=holders,
        counts=counts,
        energies=system.energies(labels),
        off_pattern=np.zeros(count, np.int64),
        seeds=np.array(seeds, np.uint64),
        words=scratch(tables.word_gains.shape[1], np.uint64),
        codes=scratch(tables.near.shape[1] // 4, np.uint32),
        picked=scratch(moves.changes.shape[1], np.uint32),
    )


def _broadcast(values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    return np.array(np.broadcast_to(values, shape), float)


def in_threads(work: Callable[[int, int], None], count: int, entries: int) -> None:
    """Call `work(first, last)` over `count` items, in threads if the work is worth them.

    Each item reads about so many table `entries`.
    """
    if count == 1 or count * entries <= _WORTH_THREADS:
        work(0, count)
        return
    threads = min(thread_count(), count)
    ends = np.linspace(0, count, threads + 1).astype(int).tolist()
    list(_pool().map(work, ends[:-1], ends[1:]))


@cache
def _logs(most: int) -> Floats:
    """ln(n) for n from 0 to `most`."""
    return np.append(-np.inf, np.log(np.arange(1, most + 1)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256)


@cache
def _warn_once(cause: str) -> None:
    message = "numba cannot use the GPU (%s), so Monte Carlo is on the CPU; install the extra cuda"
    log.warning(message, cause)


def gpu_for(device: Device) -> Any:
    """The `GpuKernel` of this device; None for the CPU, or if numba cannot use the GPU."""
    kind, _, index = str(device or "cpu").partition(":")
    if kind == "cpu":
        return None
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"the device {str(device)!r} is not available; use cpu, cuda or cuda:N")
    try:
        from matexplore.thermo.engine.cuda_kernel import GpuKernel

        return GpuKernel(int(index or 0))
    except Exception as error:  # numba's own kinds cannot be imported without it
        resolve_device(device)  # refuses a GPU that is not there
        _warn_once(one_line(error)[:100])
        return None
