"""The closed loop: suggest, ask an oracle, record. Backtests run through it too."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from matexplore.campaign import record
from matexplore.campaign.state import State
from matexplore.errors import InputError, MatexploreError, PoolExhaustedError, one_line
from matexplore.oracles.task import Task
from matexplore.parallel import as_finished
from matexplore.progress import track
from matexplore.tables.cells import FAILED, outcome
from matexplore.tables.names import error_bars_among, find
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from pymatgen.core import Structure

    from matexplore.campaign.campaign import Campaign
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
    """The arguments of `Campaign.run`."""

    trials: int
    batch: int = 1
    jobs: int = 1
    same: str | None = None
    stop_at: float | None = None

    def __post_init__(self) -> None:
        if self.trials < 0 or min(self.batch, self.jobs) < 1:
            raise InputError("run needs a number of trials, and a batch and jobs of at least 1")
        if not 0 <= (self.stop_at or 0) < 1:
            raise InputError("--stop-at is a probability below 1, such as 0.1")


def run(campaign: Campaign, oracle: Oracle, plan: Plan) -> tuple[list[tuple[str, str]], int]:
    """The ids and properties that this call tried, and the number of the last observation before
    the loop began.

    The file holds how far the loop has come, and that changes together with each result.
    """
    if not callable(oracle):
        raise InputError("run needs a function, which it calls with each candidate")
    with campaign.ledger(write=True) as ledger:
        loop, state = ledger.loop(), State.of(ledger)
        if check := getattr(oracle, "check", None):
            check(
                [*map(state.name, [*state.asked, *state.fidelities])],
                bool(ledger.some_structures(1)),
            )
        if loop.get("trials") != plan.trials or loop["done"] >= plan.trials:
            loop = {"trials": plan.trials, "done": 0, "after": ledger.count_observations()}
            ledger.keep(loop=loop)
        elif loop["done"]:
            log.info("going on after %d of %d trials", loop["done"], plan.trials)
    # A calculation that fails would fail again, and use up the trials.
    failed = {e.id for e in state.current if e.status == FAILED and e.number > loop["after"]}
    running, tried, left = set[str](), list[tuple[str, str]](), plan.trials - loop["done"]

    def jobs() -> Iterator[tuple[Candidate, Callable[[], Any]]]:
        for candidate in _candidates(campaign, state, plan, left, running, failed):
            running.add(candidate.id)
            yield candidate, partial(oracle, candidate if plan.jobs == 1 else Task.of(candidate))

    for candidate, answer in track(as_finished(jobs(), plan.jobs), "Trials", left):
        tried.append((candidate.id, candidate.property))
        if fault := _store(campaign, candidate, answer, loop | {"done": loop["done"] + len(tried)}):
            log.warning("%r failed: %s", candidate.id, fault)
            failed.add(candidate.id)
        running.discard(candidate.id)
    if len(tried) < left:
        with campaign.ledger(write=True) as ledger:
            ledger.keep(loop={})
    return tried, loop["after"]


def _candidates(
    campaign: Campaign, state: State, plan: Plan, count: int, running: set[str], failed: set[str]
) -> Iterator[Candidate]:
    """Each is chosen only when it is asked for, from the results that are in by then."""
    names = [*state.asked, *(number for _, number in state.limits)]
    for started in range(count):
        with campaign.ledger() as ledger:  # someone may have recorded or withdrawn one meanwhile
            waiting = [(i, state.name(n)) for i, n in ledger.waiting() if i not in running]
        if not waiting:
            reason = "as no candidate is left"
            chance = None if plan.stop_at is None else campaign.chance_of_better()
            if chance is not None and chance <= (plan.stop_at or 0):
                reason = f"as a better candidate is only {chance:.0%} likely"
            else:
                with suppress(PoolExhaustedError):
                    picks = campaign.pick(
                        min(plan.batch, count - started), avoid=failed, same=plan.same
                    )
                    waiting = list(zip(picks.chosen.ids, picks.properties, strict=True))
        if not waiting:
            done = plan.trials - count + started
            log.warning("stopped after %d of %d trials, %s", done, plan.trials, reason)
            return
        name, asked = waiting[0]
        wanted = dict.fromkeys(map(state.name, names)) if asked == state.name(names[0]) else [asked]
        yield Candidate(name, asked, campaign, tuple(wanted))


def _store(campaign: Campaign, candidate: Candidate, answer: Any, progress: dict[str, int]) -> str:
    """Record the oracle's answer or a failed run, and return the cause of the latter."""
    if isinstance(answer, Exception):
        fault = f"{type(answer).__name__}: " * (not isinstance(answer, MatexploreError)) + one_line(
            answer
        )
    else:
        try:
            rows = _results(candidate, answer)
            _record(campaign, candidate, rows, progress)
            return "the oracle says so" * any(row.status == FAILED for row in rows)
        except InputError as error:
            fault = f"{error}" + f" (the oracle gave {answer!r:.300})" * isinstance(answer, Mapping)
    _record(campaign, candidate, [Measurement.of(candidate.id, FAILED, note=fault)], progress)
    return fault


def _results(candidate: Candidate, answer: Any) -> list[Measurement]:
    """A further property that is no result, such as a path or NaN, goes into the note.

    So does every value beside a status of "failed" or "impossible".
    """
    given = answer if isinstance(answer, Mapping) else {candidate.property: answer}
    values = {str(key): _plain(value) for key, value in given.items()}
    status = find(values, "status")
    if status is not None and (end := outcome(str(values[status]).strip())):
        note = "; ".join(f"{key}: {value}" for key, value in values.items() if key != status)
        return [Measurement.of(candidate.id, end, note=note)]
    if (main := find(values, candidate.property)) is None:
        raise InputError(f"there is no value for {candidate.property!r}")
    bars = error_bars_among(values)
    if main not in bars and (plain := find(values, "sd")):
        bars[main] = plain
    rows, remarks = [], []
    for key in (key for key in values if key not in bars.values()):
        try:
            row = Measurement.of(candidate.id, values[key], values.get(bars.get(key, "")))
            rows.append(replace(row, property=None if key == main else key))
        except InputError:
            if key == main:
                raise
            remarks.append(f"{key}: {values[key]}")
    return [replace(row, note="; ".join(remarks)) for row in rows]


def _plain(value: Any) -> Any:
    """The number in an array or tensor of one element."""
    return value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value


def _record(
    campaign: Campaign, candidate: Candidate, rows: list[Measurement], progress: dict[str, int]
) -> None:
    with campaign.ledger(write=True) as ledger:
        asked = candidate.property if ledger.properties()[ledger.settings().property] else None
        rows = [replace(row, property=row.property or asked) for row in rows]
        record.results(ledger, campaign.stored_pool, rows)
        ledger.keep(loop=progress)
