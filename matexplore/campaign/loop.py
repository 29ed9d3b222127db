"""The closed loop: suggest, ask an oracle, record. Backtests run through it too."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from matexplore.campaign import intake, record
from matexplore.campaign.state import State
from matexplore.errors import InputError, PoolExhaustedError, one_line
from matexplore.progress import track
from matexplore.tables.cells import FAILED
from matexplore.tables.names import find

if TYPE_CHECKING:
    from pymatgen.core import Structure

    from matexplore.campaign.campaign import Campaign
    from matexplore.features.base import Datum

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """What an oracle is asked about: `property` names what to measure on the candidate `id`."""

    id: str
    property: str
    _campaign: Campaign = field(repr=False, compare=False)

    @cached_property
    def structure(self) -> Structure | None:
        """Its crystal, if the pool was made from structures."""
        return self._campaign.structure(self.id)

    @cached_property
    def settings(self) -> dict[str, Datum]:
        """Its own columns, such as its recipe or formula."""
        return self._campaign.settings(self.id)


Oracle = Callable[[Candidate], Any]


def run(campaign: Campaign, oracle: Oracle, trials: int, batch: int) -> tuple[list[str], int]:
    """The ids that this call tried, and the number of the last observation before the loop began.

    The file holds how far the loop has come, and that changes together with each result.
    """
    if not callable(oracle) or trials < 0 or batch < 1:
        raise InputError("run needs a function, a number of trials, and a batch of at least 1")
    with campaign.ledger(write=True) as ledger:
        loop = ledger.loop()
        if loop.get("trials") != trials or loop["done"] >= trials:
            loop = {"trials": trials, "done": 0, "after": ledger.count_observations()}
            ledger.keep(loop=loop)
        elif loop["done"]:
            log.info("going on after %d of %d trials", loop["done"], trials)
        state = State.of(ledger)
    queue, tried = [entry.id for entry in state.pending if entry.method != "reserved"], []
    # A calculation that fails would fail again, and use up the trials.
    failed = {e.id for e in state.current if e.status == FAILED and e.number > loop["after"]}
    for done in track(range(loop["done"], trials), "Trials"):
        try:
            queue = queue or campaign.pick(min(batch, trials - done), avoid=failed).chosen.ids
        except PoolExhaustedError:
            log.warning("stopped after %d of %d trials, as no candidate is left", done, trials)
            break
        tried.append(name := queue.pop(0))
        progress = loop | {"done": done + 1}
        if fault := _try(campaign, oracle, Candidate(name, state.name(), campaign), progress):
            log.warning("%r failed: %s", name, fault)
            failed.add(name)
    return tried, loop["after"]


def _try(campaign: Campaign, oracle: Oracle, candidate: Candidate, progress: dict[str, int]) -> str:
    """Record the oracle's answer or a failed run, and return the cause of the latter."""
    try:
        answer = _stated(oracle(candidate), candidate.property)
    except Exception as error:  # whatever the user's code raises
        fault = f"{type(error).__name__}: {one_line(error)}"
    else:
        try:
            has_failed = _record(campaign, candidate.id, answer, "", progress)
        except InputError as error:
            fault = str(error)
        else:
            return "the oracle says so" * has_failed
    _record(campaign, candidate.id, FAILED, fault, progress)
    return fault


def _stated(answer: Any, name: str) -> Any:
    """Without the properties that have no value."""
    values = answer if isinstance(answer, Mapping) else {name: answer}
    kept = {key: value for key, value in values.items() if value is not None and value == value}
    if find(kept, name) is None:
        raise ValueError(f"it gave no value for {name!r}")
    return kept if isinstance(answer, Mapping) else answer


def _record(
    campaign: Campaign, name: str, answer: Any, note: str, progress: dict[str, int]
) -> bool:
    """Whether it is a failed run."""
    with campaign.ledger(write=True) as ledger:
        rows = intake.from_mapping(ledger, campaign.stored_pool, {name: answer}, None, note)
        record.results(ledger, campaign.stored_pool, rows)
        ledger.keep(loop=progress)
    return any(row.status == FAILED for row in rows)
