"""Replaying a search where every answer is already known."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.campaign import loop
from matexplore.campaign.backtest_cache import FinishedRuns
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.state import derive_seed
from matexplore.campaign.status import beside
from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES
from matexplore.messages import held_back
from matexplore.parallel import is_spread_by_choice, spread
from matexplore.pool.answers import answers_in
from matexplore.pool.pool import Pool
from matexplore.progress import track
from matexplore.search.goals import Goal, best_so_far, is_built_in
from matexplore.search.method_options import Strategy
from matexplore.search.models.scales import check_scale
from matexplore.tables.numbers import with_bound
from matexplore.tables.read import TableSource, is_table
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from matexplore.devices import Device
    from matexplore.search.presets import Method

log = logging.getLogger(__name__)

Start = tuple[int, list[str]]  # a seed, and the ids known

_LONG = 1_000_000  # candidates scored in all; this much work is worth starting workers for


def backtest(
    pool: Pool,
    labels: Mapping[str, Any] | pd.Series | TableSource,
    goal: Goal,
    *,
    property_name: str | None = None,
    method: str | Method = "auto",
    scale: str = "auto",
    sampler: str | None = None,
    parts: Iterable[str] = (),
    known: int | Collection[str] | TableSource = 10,
    trials: int = 30,
    batch: int = 1,
    runs: int = 10,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Run campaigns in which each measurement is looked up in `labels`.

    `labels` is a mapping by id, or a results table, whose column `property_name` is then read and
    whose replicates are averaged.

    A run starts from the ids or table `known`, or from that many drawn at random. There is a row
    for each trial, with its `run`, `trial`, `id` and `value`. `best` is the least distance to a
    target or window, or the most extreme value, in the run's trials so far; `random` is the exact
    expectation of that for random search from the same start. A label may be a bound such as
    "<1e-10": the campaign is given the bound, and the table has its number. The formula and
    settings come last.

    Suggestions come `batch` at a time. An interrupted call goes on after its finished runs.
    """
    given: Any = answers_in(pool, labels, property_name)[1] if is_table(labels) else labels
    rows = [Measurement.of(name, label) for name, label in given.items()]
    for row in (row for row in rows if row.value is None):
        raise InputError(f"the label of {row.id!r} is {row.status}; give a number, or leave it out")
    answers = {row.id: row.value or 0.0 for row in rows}
    typed = {row.id: with_bound(row.bound, row.value) or 0.0 for row in rows}
    check_scale(scale, [*answers.values(), *goal.named_values], "a label or the goal")
    labelled, strategy = _labelled(pool, answers), Strategy(goal, method, sampler, tuple(parts))
    _refuse_answers_as_inputs(labelled, answers)
    strategy.check_cheap_labels(bool(pool.cheap_labels))
    ids: Any = (
        answers_in(pool, known, property_name, must_hold=True)[1] if is_table(known) else known
    )
    known = int(ids) if isinstance(ids, int | np.integer) else list(map(str, ids))
    for name in [] if isinstance(known, int) else (name for name in known if name not in answers):
        raise InputError(f"the known id {name!r} has no label; remove it or add one")
    size = known if isinstance(known, int) else len(known)
    if min(trials, runs, batch) < 1 or size < 0 or size + trials > len(labelled):
        raise InputError(
            f"cannot make {runs} runs of {trials} trials, {batch} at a time, after {size} known "
            f"values on {len(labelled)} labelled candidates; change --runs, --trials or --known"
        )
    strategy.check_size(len(labelled), len(labelled.feature_names), size + trials - 1)
    starts = [_start(labelled, known, derive_seed(seed, run)) for run in range(runs)]
    # A worker needs neither the crystals nor the user's featuriser, which may be large.
    light = labelled.changed(structures=[], own_featurizer=None)
    search = _Search(light, typed, strategy, scale, trials, batch, device)
    picks = [search.run(starts[0])] if runs == 1 else _all_runs(search, starts)

    tables = []
    for run, ((_, start), ids) in enumerate(zip(starts, picks, strict=True), start=1):
        table = pd.DataFrame({"run": run, "trial": range(1, trials + 1), "id": ids})
        table["value"] = [answers[name] for name in ids]
        rest = np.array([answers[name] for name in set(labelled.ids).difference(start)])
        table["best"] = best_so_far(goal, goal.losses(table["value"].to_numpy()))
        table["random"] = goal.score(expected_best(goal.losses(rest), trials))
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    recipes = pd.DataFrame(beside(table.columns, labelled.recipes()), index=labelled.ids)
    return table.join(recipes, on="id")


@dataclass(frozen=True)
class _Search:
    """All that the runs share."""

    pool: Pool
    answers: Mapping[str, float | str]
    strategy: Strategy
    scale: str
    trials: int
    batch: int
    device: Device

    def run(self, start: Start) -> list[str]:
        (seed, known), how = start, self.strategy
        options: dict[str, Any] = {
            "sampler": how.sampler,
            "parts": how.parts,
            "scale": self.scale,
            "device": self.device,
        }
        campaign = Campaign(self.pool, how.goal, how.method, seed, **options)
        with held_back("campaign.record", is_dropped=True):  # a known answer is no slip
            campaign.record({name: self.answers[name] for name in known})
        return loop.run(campaign, lambda one: self.answers[one.id], self.trials, self.batch)[0]

    def run_on_one_thread(self, start: Start) -> list[str]:
        """Sums round differently on more threads, and a run would depend on where it ran."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return self.run(start)
        finally:
            torch.set_num_threads(threads)


def _all_runs(search: _Search, starts: list[Start]) -> list[list[str]]:
    from joblib import cpu_count

    from matexplore.devices import resolve_device

    how = search.strategy
    # What a user's goal or method does cannot be told from its name, so such runs are not kept.
    is_kept = is_built_in(how.goal) and isinstance(how.method, str)
    finished = FinishedRuns(
        search.pool, (search.answers, how, search.scale, search.trials, search.batch), is_kept
    )
    picks = [finished.recall(start) for start in starts]
    left = [run for run, ids in enumerate(picks) if ids is None]
    if len(left) < len(starts):
        log.info("going on after %d finished runs", len(starts) - len(left))
    jobs = [starts[run] for run in left]
    is_long = len(jobs) * search.trials * len(search.pool) > _LONG
    # Processes that shared one GPU would only take turns on it. Unless one is named, all the cores
    # together are its rival.
    each = how.seconds(len(search.pool), len(search.pool.names), search.trials, search.batch)
    device = resolve_device(search.device, each / min(cpu_count(), max(len(jobs), 1)))
    search = replace(search, device=device)
    is_shared = device.type == "cuda" and not is_spread_by_choice()
    run_all = map if is_shared else partial(spread, is_long=is_long)
    for run, ids in zip(
        left, track(run_all(search.run_on_one_thread, jobs), "Runs", len(jobs)), strict=True
    ):
        picks[run] = ids
        finished.keep(starts[run], ids)
    finished.forget()
    return [ids or [] for ids in picks]


def _start(pool: Pool, known: int | Collection[str], seed: int) -> Start:
    if not isinstance(known, int):
        return seed, list(map(str, known))
    rows = np.random.default_rng(seed).choice(len(pool), known, replace=False)
    return seed, [pool.ids[row] for row in rows]


def _refuse_answers_as_inputs(pool: Pool, answers: Mapping[str, float]) -> None:
    """They would only flatter. The network's own prediction may stand in for answers."""
    values = np.array([answers[name] for name in pool.ids])
    for key, block in pool.blocks.items():
        first = len(block.names) - len(pool.cheap_labels) if key == ESTIMATES else 0
        for name, column in zip(block.names[first:], block.values.T[first:], strict=True):
            if np.array_equal(column, values) and np.ptp(values):
                role = "the cheap label" if key == ESTIMATES else "a feature"
                raise InputError(f"{name!r} holds the answers, so it cannot be {role} too")


def expected_best(losses: ArrayLike, trials: int) -> NDArray[np.float64]:
    """(trials,): the expected least of 1, 2, ... losses drawn without replacement.

    An infinite loss counts as the worst finite one.
    """
    ordered = np.sort(np.asarray(losses, dtype=float))
    ordered = ordered.clip(max=ordered.max(where=np.isfinite(ordered), initial=ordered[0]))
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
