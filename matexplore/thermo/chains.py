"""Many Markov chains on one supercell, each with its own temperature and chemical potentials."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, one_line
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.region import Region
from matexplore.parallel import thread_count
from matexplore.thermo import metropolis
from matexplore.thermo.energy import Tables, tables_of
from matexplore.thermo.metropolis import Ensemble, State
from matexplore.thermo.moves import Moves
from matexplore.thermo.sites import Labels, Sites

log = logging.getLogger(__name__)

MAX_SITES = 100_000
_WORTH_THREADS = 300_000  # table entries read in one call


@dataclass(frozen=True, eq=False)
class System:
    """An expansion on a supercell. `eci` gives the energy of one mixing site."""

    space: ClusterSpace
    eci: Floats
    sites: Sites
    tables: Tables

    @classmethod
    def of(cls, space: ClusterSpace, eci: Floats, sites: Sites) -> Self:
        return cls(space, eci, sites, tables_of(space, eci, sites))

    def correlations(self, labels: Labels) -> Floats:
        """(replicas, clusters), for labels: (replicas, sites)."""
        return self.space.correlations(map(self.sites.ordering, labels), device="cpu").numpy()


class Chains:
    """labels: (replicas, sites) are where they begin, and `seeds` fixes the course of each.

    `pattern` is the ordering that pins hold them to. The chains keep inside any `region`, and with
    a `target` they seek that energy of the whole cell.
    """

    def __init__(
        self,
        system: System,
        moves: Moves,
        labels: Labels,
        seeds: ArrayLike,
        *,
        pattern: Labels | None = None,
        region: Region | None = None,
        target: float | None = None,
        device: Device = None,
    ) -> None:
        sites, tables, count = system.sites, system.tables, len(labels)
        self.system, self._cuda, self._threads = system, _cuda(device), thread_count()
        slots, pattern = (
            sites.first_slots + labels,
            labels[0].copy() if pattern is None else pattern,
        )
        holders = np.zeros((count, len(sites.sublattices), len(sites) + 1), np.uint32)
        places, counts = np.empty(labels.shape, np.uint32), np.empty(holders.shape[:2], np.int64)
        for r, slot in np.ndindex(counts.shape):
            (own,) = (slots[r] == slot).nonzero()
            holders[r, slot, : len(own)], places[r, own], counts[r, slot] = (
                own,
                range(len(own)),
                len(own),
            )
        spins = 1 - 2 * (labels[..., None] == np.arange(1, tables.levels.shape[1])).astype(
            np.float32
        )
        distinct, which = np.unique(
            np.ascontiguousarray(labels).view(f"V{len(sites)}")[:, 0],
            return_index=True,
            return_inverse=True,
        )[1:]
        state = State(
            labels.copy(),
            spins.reshape(count, -1),
            holders,
            places,
            counts,
            len(sites) * (system.correlations(labels[distinct]) @ system.eci)[which],
            np.column_stack([(labels != pattern).sum(1), np.zeros(count, int)]),
            np.array(seeds, np.uint64),
            *(
                np.zeros((count, n + 32), kind)
                for n, kind in [
                    (tables.worth.shape[1], np.uint64),
                    (tables.near.shape[1] // 4, np.uint32),
                    (moves.old.shape[1], np.uint32),
                ]
            ),
        )
        limits = (
            np.zeros((0, len(sites.sublattices)))
            if region is None
            else region.below @ sites.species
        )
        self._rules = (
            pattern,
            sites.first_slots,
            np.array([] if target is None else [target]),
            limits,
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
        sites, count = self.system.sites, self._state.labels.shape[0]
        shapes = [(betas, (count,)), (mus, (count, len(sites.species))), (pins, (count,))]
        betas, mus, pins = (
            np.array(np.broadcast_to(given, shape), float) for given, shape in shapes
        )
        ensemble = self._sent(Ensemble(betas, mus @ sites.species, pins, *self._rules))
        series, steps = np.empty((count, samples, 2 + len(sites.sublattices))), steps or len(sites)
        if self._cuda:
            from matexplore.thermo import cuda_kernel

            found = self._cuda.to_device(series)
            cuda_kernel.on_cuda[-(-count // 32), 32](
                self._tables, self._moves, ensemble, self._state, found, steps
            )
            series = found.copy_to_host()
        else:
            work = (
                count
                * samples
                * steps
                * (self._tables.partners.shape[1] + self._tables.worth.shape[1])
            )
            threads = min(self._threads, count) if work > _WORTH_THREADS else 1
            spans = pairwise(np.linspace(0, count, threads + 1).astype(int).tolist())
            given = self._tables, self._moves, ensemble, self._state, series, steps
            list(
                (_pool().map if threads > 1 else map)(
                    lambda span: metropolis.on_cpu(*span, *given), spans
                )
            )
        return np.concatenate([series[..., :2], series[..., 2:] @ sites.species.T], axis=-1)

    @property
    def labels(self) -> Labels:
        """(replicas, sites): a copy."""
        return np.array(self._fetched(self._state.labels))

    @property
    def accepted(self) -> Floats:
        """(replicas,): the moves so far."""
        return np.array(self._fetched(self._state.tallies)[:, 1], float)

    def saved(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on exactly as these chains would."""
        return {
            name: np.array(self._fetched(array)) for name, array in self._state._asdict().items()
        }

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._state = self._sent(State(*(saved[name].copy() for name in State._fields)))

    def _sent(self, arrays: Any) -> Any:
        whole = map(np.ascontiguousarray, arrays)
        return type(arrays)(*(map(self._cuda.to_device, whole) if self._cuda else whole))

    def _fetched(self, array: Any) -> Any:
        return array.copy_to_host() if self._cuda else array


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256)


@cache
def _warn_once(cause: str) -> None:
    message = "numba cannot use the GPU (%s), so Monte Carlo is on the CPU; install the extra cuda"
    log.warning(message, cause)


def _cuda(device: Device) -> Any:
    """numba's module for a named card. It has not run on one, so it is never the default."""
    kind, _, index = str(device or "cpu").partition(":")
    if kind == "cpu":
        return None
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"the device {str(device)!r} is not available; use cpu, cuda or cuda:N")
    try:
        from numba import cuda

        cuda.select_device(int(index or 0))
    except Exception as error:  # numba's own kinds cannot be imported without it
        resolve_device(device)  # refuses a card that is not there
        _warn_once(one_line(error)[:100])
        return None
    return cuda
