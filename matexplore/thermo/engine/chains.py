"""Many Markov chains on one supercell, each with its own temperature and chemical potentials."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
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
from matexplore.thermo.engine.metropolis import Ensemble, State
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.engine.terms import Terms, terms_of

log = logging.getLogger(__name__)

MAX_SITES = 100_000
_WORTH_THREADS = 300_000  # table entries read in one call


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
        return cls(space, eci, sites, terms, tables_of(terms, sites))

    @property
    def term_count(self) -> int:
        """The products that a trial sums, which is what its time follows."""
        return max(int(np.count_nonzero(values)) for _, values in self.terms)

    def correlations(self, labels: Labels) -> Floats:
        """(replicas, clusters), for labels: (replicas, sites)."""
        return self.space.correlations(map(self.sites.ordering, labels), device="cpu").numpy()

    def energies(self, labels: Labels) -> Floats:
        """(replicas,): those of the whole cell."""
        rows = np.ascontiguousarray(labels).view(f"V{len(self.sites)}")[:, 0]
        _, distinct, which = np.unique(rows, return_index=True, return_inverse=True)
        return np.asarray(len(self.sites) * (self.correlations(labels[distinct]) @ self.eci)[which])


class Chains:
    """labels: (replicas, sites) are where they begin, and `seeds` fixes the course of each.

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
        tables = system.tables
        count = len(labels)
        self.system = system
        self._card = card_for(device)
        slots = sites.first_slots + labels
        holders = np.zeros((count, len(sites.sublattices), len(sites) + 1), np.uint32)
        counts = np.empty(holders.shape[:2], np.int64)
        for r, slot in np.ndindex(counts.shape):
            (own,) = (slots[r] == slot).nonzero()
            holders[r, slot, : len(own)] = own
            counts[r, slot] = len(own)
        is_held = labels[..., None] == np.arange(tables.levels.shape[1])
        spins = is_held.reshape(count, -1).view(np.uint8)

        def scratch(size: int, kind: type) -> np.ndarray:
            return np.zeros((count, size + 32), kind)  # so that threads share no cache line

        state = State(
            labels.copy(),
            spins,
            metropolis.fields_of(tables, spins),
            holders,
            counts,
            system.energies(labels),
            np.zeros(count, np.int64),
            np.array(seeds, np.uint64),
            scratch(tables.worth.shape[1], np.uint64),
            scratch(tables.near.shape[1] // 4, np.uint32),
            scratch(moves.changes.shape[1], np.uint32),
        )
        limits = (region or Region.whole(sites.lattice)).below @ sites.species
        self._rules = (
            labels.copy(),
            np.array([] if target is None else [target]),
            limits,
            _logs(max(len(sites), metropolis.BINS) + moves.changes.shape[1]),
        )
        self._tables, self._moves, self._state = map(self._sent, (tables, moves, state))

    def run(
        self,
        samples: int,
        betas: ArrayLike,
        mus: ArrayLike = 0,
        pins: ArrayLike = 0,
        steps: int | None = None,
    ) -> Floats:
        """(replicas, samples, 2 + species): the energy, the sites off the pattern and the counts of
        the species, each after a sweep or so many `steps`. mus: (replicas, species)
        """
        sites = self.system.sites
        count = self._state.labels.shape[0]
        shapes = [(betas, (count,)), (mus, (count, len(sites.species))), (pins, (count,))]
        betas, mus, pins = (
            np.array(np.broadcast_to(given, shape), float) for given, shape in shapes
        )
        ensemble = self._sent(Ensemble(betas, mus @ sites.species, pins, *self._rules))
        series = np.empty((count, samples, 2 + len(sites.sublattices)))
        steps = steps or len(sites)
        given = self._tables, self._moves, ensemble, self._state
        if self._card:
            try:
                return sites.by_species(self._card.run(*given, series, steps))
            except Exception as error:  # from compiling, before the state is touched
                _warn_once(one_line(error)[:100])
                given = tuple(type(own)(*map(self._card.fetched, own)) for own in given)
                self._tables, self._moves, _, self._state = given
                self._card = None
        entries = self._tables.partners.shape[1] + self._tables.worth.shape[1]
        in_threads(
            lambda first, last: metropolis.on_cpu(first, last, *given, series, steps),
            count,
            samples * steps * entries,
        )
        return sites.by_species(series)

    @property
    def labels(self) -> Labels:
        """(replicas, sites): a copy."""
        return np.array(self._fetched(self._state.labels))

    def saved(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on exactly as these chains would."""
        return {
            name: np.array(self._fetched(array)) for name, array in self._state._asdict().items()
        }

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._state = self._sent(State(*(saved[name].copy() for name in State._fields)))

    def _sent(self, arrays: Any) -> Any:
        whole = map(np.ascontiguousarray, arrays)
        return type(arrays)(*(map(self._card.sent, whole) if self._card else whole))

    def _fetched(self, array: Any) -> Any:
        return self._card.fetched(array) if self._card else array


def in_threads(work: Callable[[int, int], None], count: int, entries: int) -> None:
    """`work(first, last)` over `count` items, each of which reads about so many table entries."""
    if count == 1 or count * entries <= _WORTH_THREADS:
        return work(0, count)
    ends = np.linspace(0, count, min(thread_count(), count) + 1).astype(int).tolist()
    list(_pool().map(work, ends[:-1], ends[1:]))


@cache
def _logs(most: int) -> Floats:
    return np.append(-np.inf, np.log(np.arange(1, most + 1)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256)


@cache
def _warn_once(cause: str) -> None:
    message = "numba cannot use the GPU (%s), so Monte Carlo is on the CPU; install the extra cuda"
    log.warning(message, cause)


def card_for(device: Device) -> Any:
    """The `GpuKernel` that is named, or None for the CPU."""
    kind, _, index = str(device or "cpu").partition(":")
    if kind == "cpu":
        return None
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"the device {str(device)!r} is not available; use cpu, cuda or cuda:N")
    try:
        from matexplore.thermo.engine.cuda_kernel import GpuKernel

        return GpuKernel(int(index or 0))
    except Exception as error:  # numba's own kinds cannot be imported without it
        resolve_device(device)  # refuses a card that is not there
        _warn_once(one_line(error)[:100])
        return None
