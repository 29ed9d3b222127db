"""The closed loop: suggest, ask an oracle, record. Backtests run through it too."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from matexplore.campaign import record
from matexplore.campaign.state import State
from matexplore.errors import InputError, PoolExhaustedError, one_line
from matexplore.progress import track
from matexplore.tables.cells import FAILED
from matexplore.tables.names import error_bar_keys, find
from matexplore.tables.results import Measurement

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
    tried: list[str] = []
    # A calculation that fails would fail again, and use up the trials.
    failed = {e.id for e in state.current if e.status == FAILED and e.number > loop["after"]}
    for done in track(range(loop["done"], trials), "Trials"):
        with campaign.ledger() as ledger:  # someone may have recorded or withdrawn one meanwhile
            name = ledger.first_pending()
        try:
            name = name or campaign.pick(min(batch, trials - done), avoid=failed).chosen.ids[0]
        except PoolExhaustedError:
            log.warning("stopped after %d of %d trials, as no candidate is left", done, trials)
            with campaign.ledger(write=True) as ledger:
                ledger.keep(loop={})
            break
        tried.append(name)
        progress = loop | {"done": done + 1}
        if fault := _try(campaign, oracle, Candidate(name, state.name(), campaign), progress):
            log.warning("%r failed: %s", name, fault)
            failed.add(name)
    return tried, loop["after"]


def _try(campaign: Campaign, oracle: Oracle, candidate: Candidate, progress: dict[str, int]) -> str:
    """Record the oracle's answer or a failed run, and return the cause of the latter."""
    try:
        answer = oracle(candidate)
    except Exception as error:  # whatever the user's code raises
        fault = f"{type(error).__name__}: {one_line(error)}"
    else:
        try:
            rows = _results(candidate, answer)
            _record(campaign, rows, progress)
            return "the oracle says so" * any(row.status == FAILED for row in rows)
        except InputError as error:
            fault = f"{error}" + f" (the oracle gave {answer!r:.300})" * isinstance(answer, Mapping)
    _record(campaign, [Measurement.of(candidate.id, FAILED, note=fault)], progress)
    return fault


def _results(candidate: Candidate, answer: Any) -> list[Measurement]:
    """A further property that is no result, such as a path or NaN, goes into the note."""
    given = answer if isinstance(answer, Mapping) else {candidate.property: answer}
    values = {str(key): _plain(value) for key, value in given.items()}
    if (main := find(values, candidate.property)) is None:
        raise InputError(f"there is no value for {candidate.property!r}")
    bars = {key: find(values, *error_bar_keys(key), *["sd"] * (key == main)) for key in values}
    rows, remarks = [], []
    for key in (key for key in values if key not in bars.values()):
        try:
            row = Measurement.of(candidate.id, values[key], values.get(bars[key] or ""))
            rows.append(replace(row, property=None if key == main else key))
        except InputError:
            if key == main:
                raise
            remarks.append(f"{key}: {values[key]}")
    return [replace(row, note="; ".join(remarks)) for row in rows]


def _plain(value: Any) -> Any:
    """The number in an array or tensor of one element."""
    return value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value


def _record(campaign: Campaign, rows: list[Measurement], progress: dict[str, int]) -> None:
    with campaign.ledger(write=True) as ledger:
        record.results(ledger, campaign.stored_pool, rows)
        ledger.keep(loop=progress)
