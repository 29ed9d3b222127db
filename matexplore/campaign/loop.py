"""The closed loop: suggest, ask an oracle, record. Backtests run through it too."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from matexplore.campaign.loop_results import Recorder, Results, ask, results_of_crash
from matexplore.campaign.loop_setup import Setup, retract_failures_of_broken_oracles, set_up
from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.loop_tables import Competitor, Waiting
from matexplore.errors import InputError, PoolExhaustedError, cause_of
from matexplore.oracles.program import check_not_edited
from matexplore.oracles.runner import Job, only_loop, run_jobs
from matexplore.oracles.slots import Slots
from matexplore.oracles.task import BuiltInOracle, Relaxed, Task
from matexplore.progress import track
from matexplore.tables.cells import FAILED

if TYPE_CHECKING:
    from pymatgen.core import Structure

    from matexplore.campaign.campaign import Campaign
    from matexplore.crystals.read import Structures
    from matexplore.features.base import Datum

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """What an oracle is asked about: `property` names what to measure on the candidate `id`.

    `wanted` adds the properties of any further goals and limits.
    """

    id: str
    property: str
    _campaign: Campaign = field(repr=False, compare=False)
    wanted: tuple[str, ...] = ()

    @cached_property
    def structure(self) -> Structure | None:
        """Its crystal, if the pool was made from structures."""
        return self._campaign.structure(self.id)

    @cached_property
    def settings(self) -> dict[str, Datum]:
        """Its own columns, such as its recipe or formula."""
        return self._campaign.settings(self.id)


Oracle = Callable[[Any], Any]


@dataclass(frozen=True)
class Plan:
    """The arguments of `Campaign.run`. In a backtest, answers may lack without anything amiss."""

    trials: int
    batch: int = 1
    jobs: int | None = 1
    same: str | None = None
    stop_at: float | None = None
    competitors: Structures | None = None
    allow_changed: bool = False
    is_backtest: bool = False

    def __post_init__(self) -> None:
        if self.trials < 0 or self.batch < 1 or (self.jobs is not None and self.jobs < 1):
            raise InputError("run needs a number of trials, and a batch and jobs of at least 1")
        if not 0 <= (self.stop_at or 0) < 1:
            raise InputError("--stop-at is a probability below 1, such as 0.1")


class _Trial(NamedTuple):
    suggestion: int
    candidate: Candidate


def run(campaign: Campaign, oracle: Oracle, plan: Plan) -> tuple[list[tuple[str, str]], int]:
    """Run the loop, or resume it if it was interrupted.

    Returns the ids and properties that this call tried, and the number of the last observation
    before the loop began.
    """
    if not callable(oracle):
        raise InputError("run needs a function, which it calls with each candidate")
    with _loop_lock(campaign.path):
        setup = set_up(
            campaign, oracle, competitors=plan.competitors, allow_changed=plan.allow_changed
        )
        with campaign.core.ledger() as ledger:
            with_crystals = bool(ledger.some_structures(1))
        is_function = not isinstance(oracle, BuiltInOracle)
        slots = Slots(plan.jobs, may_stay=is_function, with_crystals=with_crystals)
        work = _Trials(campaign, oracle, plan, setup, must_travel=not slots.is_in_this_thread)
        with closing(run_jobs(work, slots, trusts=plan.is_backtest)) as finished:
            candidates = (about.candidate for about in finished if isinstance(about, _Trial))
            tracked = track(candidates, "Trials", work.left)
            tried = [(candidate.id, candidate.property) for candidate in tracked]
        work.end()
    return tried, work.progress["after"]


def _loop_lock(path: Path | None) -> AbstractContextManager[Any]:
    """Return the lock that keeps a second loop off a campaign's file, if it has a file."""
    if path is None:
        return nullcontext()
    path = path.resolve()
    return only_loop(path.with_name(f".{path.name}.lock"), path.name)


class _Trials:
    """A campaign's work for the runner: its trials, and the competitors that they need.

    The file holds how far the loop has come, and that changes together with each result.
    """

    def __init__(
        self, campaign: Campaign, oracle: Oracle, plan: Plan, setup: Setup, must_travel: bool
    ) -> None:
        self._campaign = campaign
        self._oracle = oracle
        self._plan = plan
        self._setup = setup
        self._stability = setup.stability
        self._must_travel = must_travel  # whether jobs leave this thread, and so need plain data
        self._running: set[int] = set()  # suggestions
        self._running_competitors: set[Competitor] = set()
        self._crashes: dict[int, range] = {}  # the observations of each suggestion that crashed
        self._recorder = Recorder(campaign.core.stored_pool, setup)
        self._stop_reason: str | None = None
        with campaign.core.ledger(write=True) as ledger:
            self.progress = _begun_or_resumed(ledger, plan.trials)
            self._recorder.update_hull(ledger)
        self._state = campaign.core.state()
        # A calculation that fails would fail again, and use up the trials.
        in_this_loop = (e for e in self._state.current if e.number > self.progress["after"])
        self._avoided = {entry.id for entry in in_this_loop if entry.status == FAILED}

    @property
    def left(self) -> int:
        """The trials that have yet to start."""
        return self._plan.trials - self.progress["done"] - len(self._running)

    def next_job(self) -> Job[Any] | None:
        """Return the next job, or None. A candidate is chosen only now, from the results so far."""
        check_not_edited(self._oracle, self._setup.fingerprint)
        while True:
            with self._campaign.core.ledger(write=True) as ledger:
                # Someone may have recorded, withdrawn or filtered out one meanwhile.
                waiting = self._waiting(ledger)[: self.left]
                ready = self._first_ready(ledger, waiting)
                if isinstance(ready, Competitor):
                    self._running_competitors.add(ready)
                    return self._competitor_job(ledger, ready)
            if ready is not None:
                self._running.add(ready.number)
                return self._trial_job(ready)
            if not self._pick(min(self._plan.batch, self.left - len(waiting))):
                return None

    def store(self, about: _Trial | Competitor, result: Any) -> None:
        """Store a job's result. The exception of a trial is recorded as a failed run."""
        if isinstance(about, Competitor):
            self._store_competitor(about, result)
            return
        if not isinstance(result, Exception):
            try:
                self._record(about.candidate, result)
            except InputError as error:  # such as a negative value on a logarithmic scale
                result = error
        if isinstance(result, Exception):
            crash = results_of_crash(about.candidate, result)
            self._crashes[about.suggestion] = self._record(about.candidate, crash)
        self._running.remove(about.suggestion)

    def control_job(self) -> Job[Any] | None:
        """Return a job that is known to work, which shows whether the oracle itself is broken.

        It repeats the latest candidate with values and no failure; by choice, one that this oracle
        gave.
        """
        with self._campaign.core.ledger() as ledger:
            by_loops = loop_tables.computed(ledger.db)
            asked = [*self._state.asked, *self._state.fidelities]
            current = ledger.current()
            failed = {entry.row for entry in current if entry.value is None}
            succeeded = [e for e in current if e.property in asked and e.row not in failed]
            if not succeeded:
                return self._control_job_of_competitor(ledger)
        by_this_oracle = [e for e in succeeded if by_loops.get(e.number) == self._setup.number]
        entry = (by_this_oracle or succeeded)[-1]
        log.info("after several failures, %r is run again to see if the oracle works", entry.id)
        return self._trial_job(
            Waiting(number=0, row=entry.row, id=entry.id, property=entry.property)
        )

    def take_back(self, crashed: list[_Trial | Competitor]) -> None:
        """Retract the failures of crashed trials, and make their suggestions pending again."""
        suggestions = [about.suggestion for about in crashed if isinstance(about, _Trial)]
        with self._campaign.core.ledger(write=True) as ledger:
            current = {entry.number for entry in ledger.current()}
            for suggestion in suggestions:
                for observation in current.intersection(self._crashes[suggestion]):
                    ledger.retract(observation)
                loop_tables.reopen(ledger.db, suggestion)
            if self._setup.fingerprint:
                retract_failures_of_broken_oracles(ledger, [self._setup.number])
            ledger.settle()
            ledger.keep(loop=self.progress | {"done": self.progress["done"] - len(suggestions)})

    def end(self) -> None:
        """If the loop stopped early, say why, and see that the next one starts afresh."""
        if self.left:
            done = self.progress["done"]
            trials = self._plan.trials
            log.warning("stopped after %d of %d trials, as %s", done, trials, self._stop_reason)
            with self._campaign.core.ledger(write=True) as ledger:
                ledger.keep(loop={})

    def _control_job_of_competitor(self, ledger: Ledger) -> Job[Any] | None:
        if self._stability is None:
            return None
        competitor = self._stability.computed_competitor(ledger)
        return None if competitor is None else self._competitor_job(ledger, competitor)

    def _waiting(self, ledger: Ledger) -> list[Waiting]:
        """Return the loop's suggestions that have not started, and withdraw any now ruled out."""
        pending = loop_tables.waiting(ledger.db)
        unstarted = [suggestion for suggestion in pending if suggestion.number not in self._running]
        excluded = ledger.excluded() if unstarted else b""
        waiting = []
        for suggestion in unstarted:
            if suggestion.row < len(excluded) and excluded[suggestion.row]:
                ledger.withdraw(suggestion.id)
            else:
                waiting.append(suggestion)
        return waiting

    def _first_ready(self, ledger: Ledger, waiting: list[Waiting]) -> Competitor | Waiting | None:
        """Return the first competitor or suggestion that can start, or None.

        A suggestion starts once the competitors in its chemical system are computed.
        """
        for suggestion in [None, *waiting]:
            missing = self._missing_competitors(ledger, suggestion)
            for competitor in missing:
                if competitor not in self._running_competitors:
                    return competitor
            if suggestion is not None and not missing:
                return suggestion
        return None

    def _missing_competitors(self, ledger: Ledger, suggestion: Waiting | None) -> list[Competitor]:
        """Return the uncomputed competitors of a suggestion, or for None of relaxed candidates."""
        if self._stability is None:
            return []
        from matexplore.campaign.stability import check_competitors_cover, system_of

        if suggestion is None:
            return self._stability.missing(ledger, self._stability.systems_of_candidates(ledger))
        check_competitors_cover(ledger, suggestion.row)
        return self._stability.missing(ledger, [system_of(ledger.formula(suggestion.row) or "")])

    def _pick(self, count: int) -> bool:
        """Make `count` more suggestions, unless the loop should stop. Return whether it did."""
        if count < 1 or self._stop_reason:
            return False
        if self._plan.stop_at is not None:
            chance = self._campaign.chance_of_better()
            if chance is not None and chance <= self._plan.stop_at:
                self._stop_reason = f"a better candidate is only {chance:.0%} likely"
                return False
        try:
            self._campaign.core.pick(
                count, avoid=self._avoided, same=self._plan.same, oracle=self._setup.number
            )
        except PoolExhaustedError:
            self._stop_reason = "no candidate is left"
            if barred := self._campaign.core.state().excluded.count(1):
                self._stop_reason += (
                    f" but {barred:,} that filters, or limits on the pool's own columns, rule out"
                )
        return self._stop_reason is None

    def _competitor_job(self, ledger: Ledger, competitor: Competitor) -> Job[Any]:
        assert self._stability is not None and isinstance(self._oracle, BuiltInOracle)
        task = self._stability.task(ledger, competitor)
        return Job(competitor, partial(self._oracle.relax, task))

    def _trial_job(self, waiting: Waiting) -> Job[Any]:
        asked = self._state.name(waiting.property)
        wanted = (asked,) if waiting.property in self._state.fidelities else self._setup.wanted
        candidate = Candidate(waiting.id, asked, self._campaign, wanted)
        task: Candidate | Task = candidate
        if self._stability is not None:
            # The height above the hull follows from the energy, so the oracle is not asked for it.
            computed = tuple(name for name in wanted if name != self._stability.name) or ("energy",)
            task = replace(candidate, property=computed[0], wanted=computed)
        if self._must_travel:
            task = Task.of(task)
        return Job(_Trial(waiting.number, candidate), partial(ask, self._oracle, task))

    def _store_competitor(self, competitor: Competitor, result: Relaxed | Exception) -> None:
        assert self._stability is not None
        self._running_competitors.remove(competitor)
        with self._campaign.core.ledger(write=True) as ledger:
            if isinstance(result, Exception):
                log.warning("the hull lacks %r, which failed: %s", competitor.id, cause_of(result))
                self._stability.pass_over(competitor)
            else:
                self._stability.add_competitor(ledger, competitor, result)
            self._recorder.update_hull(ledger)

    def _record(self, candidate: Candidate, results: Results) -> range:
        """Store a trial's results with the loop's progress. Return the observations' numbers."""
        progress = self.progress | {"done": self.progress["done"] + 1}
        with self._campaign.core.ledger(write=True) as ledger:
            rows, observations = self._recorder.record(ledger, candidate, results)
            ledger.keep(loop=progress)
        self.progress = progress
        if any(row.status == FAILED for row in rows):
            self._avoided.add(candidate.id)
        self._recorder.warn_of_gaps(candidate, rows, may_lack=self._plan.is_backtest)
        return observations


def _begun_or_resumed(ledger: Ledger, trials: int) -> dict[str, int]:
    """Return the progress of an interrupted loop of so many trials, or else start a new one.

    It says how many `trials` are `done`, and the number of the observation that they come `after`.
    """
    progress = ledger.loop()
    if progress.get("trials") != trials or progress["done"] >= trials:
        progress = {"trials": trials, "done": 0, "after": ledger.count_observations()}
        ledger.keep(loop=progress)
    elif progress["done"]:
        log.info("going on after %d of %d trials", progress["done"], trials)
    if others := len(ledger.waiting()) - len(loop_tables.waiting(ledger.db)):
        log.info("%d pending suggestions are left to whoever asked for them", others)
    return progress
