"""From a lattice to its confirmed hull: choose, relax, map, fit and repeat."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from matexplore.crystals.species import parse_species
from matexplore.devices import Device
from matexplore.errors import InputError, OracleError
from matexplore.expansion import (
    ClusterExpansion,
    MappingLimits,
    Ordering,
    ParentLattice,
    enumerate_orderings,
    ground_states,
)
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.region import Concentrations
from matexplore.expansion.next_structures import MAX_CANDIDATES, pick_for_error, pick_for_hull
from matexplore.files import PathLike
from matexplore.oracles.calculator import Calculator
from matexplore.oracles.hull_folder import HullFolder
from matexplore.oracles.program import Program, check_not_edited
from matexplore.oracles.runner import Job, run_jobs
from matexplore.oracles.slots import Slots
from matexplore.oracles.task import Relaxed, Task

log = logging.getLogger(__name__)

# Numbers of structures.
_BEFORE_FIRST_FIT = 10
_BEFORE_END = 24  # only then may a fit's error bars end the loop
_BATCH = 4  # picked from one fit, at least
_SMALLEST = 30  # cells that are computed unasked, being cheap and often ground states
_UNLIKELY = 0.01  # the chance of being a ground state below which an ordering is left


class HullRun(NamedTuple):
    """What `find_hull` left. `orderings` are the candidates, for `ground_states`."""

    model: ClusterExpansion
    is_confirmed: bool
    orderings: list[Ordering]


def find_hull(
    lattice: ParentLattice,
    oracle: Any,
    folder: PathLike,
    structures: int = 120,
    *,
    max_cells: int | None = None,
    concentrations: Concentrations | None = None,
    aim: str = "hull",
    limits: MappingLimits | None = None,
    ewald: bool = False,
    prior: ClusterExpansion | None = None,
    jobs: int | None = 1,
    allow_changed: bool = False,
    seed: int = 0,
    device: Device = None,
) -> HullRun:
    """Compute up to so many `structures` with `oracle`, a `Calculator` or a `Program`.

    The candidates are the orderings of up to `max_cells`, by default of up to eight mixing sites.
    With the `aim` "hull" the loop ends once no other has a chance of 1% of being a ground state;
    with "error" it spends the budget on lowering the model's error. The hull is confirmed if each
    of its ground states was computed, and no ordering that failed has such a chance either.

    `folder` gets each result as it comes, and `model.json`. The same call goes on from there, also
    with a larger budget, and tries the failed runs again. `jobs` and `allow_changed` are as in
    `Campaign.run`.
    """
    if aim not in ("hull", "error") or structures < 4 or (jobs is not None and jobs < 1):
        raise InputError("the aim is hull or error, with at least 4 structures and 1 job")
    largest_cell = max_cells or max(8 // lattice.active, 2)
    stream = enumerate_orderings(
        lattice, largest_cell, concentrations=concentrations, device=device
    )
    orderings = [ordering for ordering in islice(stream, MAX_CANDIDATES + 1) if ordering.formula()]
    if not 2 < len(orderings) <= MAX_CANDIDATES:
        raise InputError(f"there must be 3 to {MAX_CANDIDATES:,} candidates; change --max-cells")
    has_spins = any(parse_species(name).spin for choices in lattice.species for name in choices)
    if has_spins and isinstance(oracle, Calculator) and oracle.is_named:
        log.warning("%s is blind to spins, so their orderings get equal energies", oracle.name)
    results = HullFolder(folder)
    fit = partial(
        ClusterExpansion.fit,
        results.runs,
        lattice,
        "energy",
        per_cell=True,
        mixing=True,
        limits=limits,
        ewald=ewald,
        prior=prior,
        seed=seed,
        device=device,
    )
    search = _Search(orderings, budget=structures, aim=aim, fit=fit, seed=seed, device=device)
    with results.claimed(lattice, oracle, allow_changed):
        results.readmit(lattice, limits)
        work = _HullWork(search, oracle, results, limits)
        try:
            list(run_jobs(work, Slots(jobs, may_stay=False, with_crystals=True)))
        except OracleError as error:
            raise OracleError(f"the hull is not confirmed; {error}") from error
        model = work.tested_model()
        return HullRun(model, is_confirmed=work.is_confirmed(model), orderings=orderings)


@dataclass(frozen=True)
class _Search:
    """What is to be found, and how the next orderings are chosen."""

    orderings: list[Ordering]
    budget: int
    aim: str
    fit: Callable[..., ClusterExpansion]
    seed: int
    device: Device

    def first_orderings(self) -> list[Ordering]:
        """The corners of the compositions, each in its smallest cell, and then small cells."""
        x = shares(self.orderings)
        dome = -np.square(x).sum(1, keepdims=True)  # only the corners lie on its lower hull
        is_corner = above_hull(x, dome)[:, 0] == 0
        distinct = np.unique(x[is_corner].round(9), axis=0, return_index=True)[1]
        corners = np.flatnonzero(is_corner)[distinct].tolist()
        count = max(_BEFORE_FIRST_FIT, len(corners) + _BATCH, min(self.budget // 4, _SMALLEST))
        rows = dict.fromkeys([*corners, *range(len(x))])
        return [self.orderings[row] for row in islice(rows, count)]

    def picks(
        self, model: ClusterExpansion, unstarted: list[Ordering], done: int
    ) -> list[Ordering]:
        """The next batch, after so many are `done`; empty once no unstarted ordering matters."""
        if not unstarted:
            return []
        count = max(_BATCH, done // 12)
        if self.aim == "error" or done < _BEFORE_END // 2:
            correlations = model.space.correlations(unstarted, device=self.device).cpu()
            rows = pick_for_error(model.result, correlations, count)[0]
            return [unstarted[row] for row in rows]
        likeliest = self.likeliest(model, unstarted, count, done)
        if done < _BEFORE_END or max(chance for _, chance in likeliest) >= _UNLIKELY:
            return [ordering for ordering, _ in likeliest]
        return []

    def likeliest(
        self, model: ClusterExpansion, among: list[Ordering], count: int, done: int
    ) -> list[tuple[Ordering, float]]:
        """So many orderings, each with its chance of being a ground state."""
        known = model.fitted_to()
        rows, chances = pick_for_hull(
            model.result,
            model.space.correlations(among, device=self.device).cpu(),
            compositions=shares(among),
            known=(known.shares, known.values),
            count=count,
            generator=torch.Generator().manual_seed((self.seed + done) % 2**64),
        )
        return [(among[row], chance) for row, chance in zip(rows, chances, strict=True)]

    def not_computed(self, model: ClusterExpansion) -> list[str]:
        """The names of the model's ground states that it was not fitted to."""
        table = ground_states(model, self.orderings, draws=1, device=self.device).table
        return list(table.index[table["note"] == "not computed"])


class _HullWork:
    """An alloy's work for the runner. A free slot is filled from a fit to the results so far."""

    def __init__(
        self, search: _Search, oracle: Any, folder: HullFolder, limits: MappingLimits | None
    ) -> None:
        self._search = search
        self._oracle = oracle
        self._folder = folder
        self._limits = limits
        self._fingerprint = oracle.fingerprint() if isinstance(oracle, Program) else ""
        self._by_name = {ordering.name(): ordering for ordering in search.orderings}
        self._with_result = folder.computed() | folder.off_lattice()
        self._started = set(self._with_result)  # the budget counts these
        self._running: set[str] = set()
        to_retry = [self._by_name[name] for name in sorted(folder.crashed() & self._by_name.keys())]
        self._queue = deque([*search.first_orderings(), *to_retry])
        self._fitted_at = -1  # the number of results at the latest quick fit
        self._quick_model: ClusterExpansion | None = None
        self._tested_model: ClusterExpansion | None = None
        # The last batch and the verdict both ask this of the last model.
        self._not_computed = lru_cache(maxsize=1)(search.not_computed)

    def next_job(self) -> Job[Ordering] | None:
        check_not_edited(self._oracle, self._fingerprint)
        if len(self._started) >= self._search.budget:
            return None
        self._queue = deque(queued for queued in self._queue if queued.name() not in self._started)
        if not self._queue:
            self._queue = deque(self._next_batch())
        if not self._queue:
            return None
        ordering = self._queue.popleft()
        self._started.add(ordering.name())
        self._running.add(ordering.name())
        return self._job(ordering)

    def store(self, about: Ordering, result: Relaxed | Exception) -> None:
        self._folder.store(about, result, self._limits)
        self._running.remove(about.name())
        if not isinstance(result, Exception):
            self._with_result.add(about.name())
            self._tested_model = None

    def control_job(self) -> Job[Ordering] | None:
        """A job for the smallest cell that has a result."""
        done = (ordering for name, ordering in self._by_name.items() if name in self._with_result)
        if (ordering := next(done, None)) is None:
            return None
        log.info("after several failures, %s is run again to see if that works", ordering.name())
        return self._job(ordering)

    def take_back(self, crashed: list[Ordering]) -> None:
        """Every command tries the crashed runs again, so there is nothing to undo."""

    def tested_model(self) -> ClusterExpansion:
        """A fit whose error bars are tested on held-out structures. It is saved."""
        if self._tested_model is None:
            self._tested_model = self._fit(keep_ground_states=self._search.aim == "hull")
        return self._tested_model

    def is_confirmed(self, model: ClusterExpansion) -> bool:
        """Whether the hull is confirmed. Warns of the failed runs that leave it in doubt."""
        if self._search.picks(model, self._not_started(), len(self._with_result)):
            return False
        doubts = list(self._not_computed(model))
        failed = (self._folder.crashed() | self._folder.off_lattice()) & self._by_name.keys()
        if failed:
            among = [self._by_name[name] for name in sorted(failed)]
            done = len(self._with_result)
            chances = self._search.likeliest(model, among, count=len(among), done=done)
            is_too_early = len(self._folder.computed()) < _BEFORE_END
            doubts += [
                ordering.name()
                for ordering, chance in chances
                if is_too_early or chance >= _UNLIKELY
            ]
        if doubts:
            named = ", ".join(dict.fromkeys(doubts))
            message = "these may be ground states, but failed or relaxed to something else: %s"
            log.warning(message, named)
        return not doubts

    def _next_batch(self) -> list[Ordering]:
        """The orderings to start next, by a quick fit, or else by the tested one."""
        done = len(self._with_result)
        unstarted = self._not_started()
        if not unstarted:
            return []
        if done != self._fitted_at:
            self._fitted_at = done
            self._quick_model = self._quick_fit()
        if self._quick_model is None:
            return unstarted[:1] if done < _BEFORE_END else []  # small cells are needed in any case
        batch = self._search.picks(self._quick_model, unstarted, done)
        if batch or self._running:
            return batch
        model = self.tested_model()
        wanted = {
            ordering.name(): ordering for ordering in self._search.picks(model, unstarted, done)
        }
        if not wanted:
            names = (name for name in self._not_computed(model) if name in self._by_name)
            wanted = {name: self._by_name[name] for name in names if name not in self._started}
        return list(wanted.values())

    def _quick_fit(self) -> ClusterExpansion | None:
        """An untested fit; None while it needs a job that is running, such as an end member's."""
        if self._running and len(self._with_result) < _BEFORE_FIRST_FIT:
            return None
        try:
            return self._fit(folds=0)
        except InputError:
            if self._running:
                return None
            raise

    def _fit(self, **options: Any) -> ClusterExpansion:
        done = len(self._with_result)
        log.info("%d of at most %d structures are computed", done, self._search.budget)
        try:
            model = self._search.fit(**options)
        except InputError as error:
            failed = self._folder.crashed() | self._folder.off_lattice()
            if not failed:
                raise
            raise InputError(
                f"no fit is possible after {len(failed)} failed runs, whose causes are in "
                f"{self._folder.failed}: {error}"
            ) from error
        model.save(self._folder.model)
        return model

    def _not_started(self) -> list[Ordering]:
        return [ordering for name, ordering in self._by_name.items() if name not in self._started]

    def _job(self, ordering: Ordering) -> Job[Ordering]:
        task = Task(id=ordering.name(), property="energy", structure=ordering.to_structure())
        return Job(ordering, partial(self._oracle.relax, task))
