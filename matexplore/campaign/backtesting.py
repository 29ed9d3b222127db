"""Replaying a search where every answer is already known."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.campaign.campaign import Campaign
from matexplore.campaign.pool import ESTIMATES, Pool
from matexplore.campaign.snapshot import derive_seed
from matexplore.errors import InputError
from matexplore.measurements import Measurement
from matexplore.progress import track
from matexplore.search.goals import Goal, Maximize

if TYPE_CHECKING:
    from matexplore.devices import Device

log = logging.getLogger(__name__)


def backtest(
    pool: Pool,
    labels: Mapping[str, float] | pd.Series,
    goal: Goal,
    *,
    method: str = "auto",
    sampler: str | None = None,
    known: int | Collection[str] = 10,
    trials: int = 30,
    runs: int = 10,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Run campaigns in which each measurement is looked up in `labels`.

    A run starts from the ids in `known`, or from that many drawn at random. There is a row for
    each trial, with its `run`, `trial`, `id` and `value`. `best` is the least distance to a
    target or window, or the most extreme value, in the run's trials so far; `random` is the
    exact expectation of that for random search from the same start.
    """
    answers = {str(name): Measurement.of(name, value).value for name, value in labels.items()}
    labelled = _labelled(pool, answers)
    size = known if isinstance(known, int) else len(known)
    if trials < 1 or runs < 1 or size < 0 or size + trials > len(labelled):
        raise InputError(
            f"cannot make {runs} runs of {trials} trials after {size} known values on "
            f"{len(labelled)} labelled candidates; change --runs, --trials or --known"
        )
    sign, tables = -1 if isinstance(goal, Maximize) else 1, []
    for run in range(runs):
        run_seed = derive_seed(seed, run)
        if isinstance(known, int):
            rows = np.random.default_rng(run_seed).choice(len(labelled), size, replace=False)
            start = [labelled.ids[row] for row in rows]
        else:
            start = list(map(str, known))
        campaign = Campaign(labelled, goal, method, run_seed, sampler=sampler, device=device)
        table = replay(campaign, answers, start, trials, f"Run {run + 1}/{runs}")
        rest = np.array([answers[name] for name in set(labelled.ids).difference(start)])
        table["best"] = sign * np.minimum.accumulate(goal.loss(table["value"].to_numpy()))
        table["random"] = sign * expected_best(goal.loss(rest), trials)
        table.insert(0, "run", run + 1)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def check_cheap_labels(pool: Pool, answers: Mapping[str, float], count: int) -> None:
    """Refuse a pool whose `count` cheap labels include the answers, which would only flatter."""
    block = pool.blocks[ESTIMATES]
    for name, column in zip(block.names[-count:], block.values.T[-count:], strict=True):
        if answers.items() <= dict(zip(pool.ids, column, strict=True)).items():
            raise InputError(f"{name!r} holds the answers, so it cannot be the cheap label too")


def replay(
    campaign: Campaign, answers: Mapping[str, float], start: Sequence[str], trials: int, title: str
) -> pd.DataFrame:
    """Record `start`, then follow the campaign's advice. Returns each trial's id and value."""
    if missing := [name for name in start if name not in answers]:
        raise InputError(f"the known id {missing[0]!r} has no label; remove it or add one")
    campaign.record({name: answers[name] for name in start})
    rows = []
    for trial in track(range(1, trials + 1), title):
        (name,) = campaign.suggest()["id"]
        campaign.record({name: answers[name]})
        rows.append((trial, name, answers[name]))
    return pd.DataFrame(rows, columns=["trial", "id", "value"])


def expected_best(losses: ArrayLike, trials: int) -> NDArray[np.float64]:
    """(trials,): the expected least of 1, 2, ... losses drawn without replacement."""
    ordered = np.sort(np.asarray(losses, dtype=float))
    total, steps = len(ordered), np.diff(ordered)
    # The least loss lies above step k exactly when every draw has missed the k lowest.
    missed, expected = np.ones(total - 1), []
    for drawn in range(trials):
        missed *= (total - drawn - np.arange(1, total)).clip(min=0) / (total - drawn)
        expected.append(ordered[0] + missed @ steps)
    return np.array(expected)


def _labelled(pool: Pool, answers: Mapping[str, float]) -> Pool:
    rows = [row for row, name in enumerate(pool.ids) if name in answers]
    if not rows:
        raise InputError(f"no label belongs to an id of the pool, such as {pool.ids[0]!r}")
    if len(rows) == len(pool):
        return pool
    log.warning("left out %d candidates that have no label", len(pool) - len(rows))
    return pool.take(rows)
