"""Replaying a search where every answer is already known."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from matexplore.campaign import aims, loop
from matexplore.campaign.backtest_function import SpaceSearch, Truth, answers_of
from matexplore.campaign.backtest_methods import (
    Methods,
    is_comparison,
    name_run,
    strategies_by_label,
)
from matexplore.campaign.backtest_scores import Scoring
from matexplore.campaign.campaign import Campaign, RelatedSource
from matexplore.campaign.state import derive_seed
from matexplore.campaign.status import beside
from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES
from matexplore.messages import held_back
from matexplore.parallel import is_spread_by_choice, spread
from matexplore.pool.answers import answers_in
from matexplore.pool.conditions import parse_all
from matexplore.pool.filters import Texts
from matexplore.pool.pool import Pool
from matexplore.pool.replicates import Result
from matexplore.pool.search_space.space import SearchSpace
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.schema.columns import OUTCOME
from matexplore.search.goals import Goal, is_built_in
from matexplore.search.method_options import Strategy
from matexplore.search.models.scales import check_scale
from matexplore.tables.names import find, paired
from matexplore.tables.numbers import with_bound
from matexplore.tables.read import TableSource, is_table, read_table
from matexplore.tables.results import UNNAMED, Measurement
from matexplore.tables.table import Table

if TYPE_CHECKING:
    from matexplore.devices import Device

log = logging.getLogger(__name__)

Start = tuple[int, list[str]]  # a seed, and the ids known
Picks = list[tuple[str, str]]  # each trial's id and property

_LONG = 1_000_000  # candidates scored in all; this much work is worth starting workers for


def backtest(
    pool: Pool | SearchSpace,
    labels: Mapping[str, Any] | pd.Series | TableSource | Truth,
    goal: aims.Goals,
    *,
    property_name: str | None = None,
    method: Methods = "auto",
    scale: str = "auto",
    sampler: str | None = None,
    parts: Iterable[str] = (),
    limits: Texts = (),
    costs: Mapping[str, float] | None = None,
    exclude: Texts = (),
    require: Texts = (),
    where: Texts = (),
    same: str | None = None,
    related: Sequence[RelatedSource] = (),
    known: int | Collection[str] | TableSource = 10,
    trials: int = 30,
    batch: int = 1,
    runs: int = 10,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Run campaigns in which each measurement is looked up in `labels`.

    `labels` is a mapping by id, or a results table, whose column `property_name` is then read and
    whose replicates are averaged. For several goals, measured `limits` or `costs`, the table has a
    column for each property, and the mapping a mapping for each id. It may also be a function of a
    candidate, as for `Campaign.run`, and in a `SearchSpace` it must be; `random` is then worked out
    from 1,000 random points. The other options are those of `Campaign`, `filter` and `suggest`.

    A run starts from the ids or table `known`, or from that many drawn at random. There is a row
    for each trial, with its `run`, `trial`, `id` and `value`. `best` is the least distance to a
    target or window, or the most extreme value, in the run's trials so far; `random` is the exact
    expectation of that for random search from the same start. A label may be a bound such as
    "<1e-10": the campaign is given the bound, and the table has its number. The formula and
    settings come last.

    Only a trial that keeps the limits counts. With several goals, `value` is the first one's, and
    `best` is the share of the pool's hypervolume above its medians that all measured candidates
    have; `random` is then a mean of 20 runs. With costs, `property` and `spent` follow, and
    `random` is for the same cost.

    To compare methods, give `method` a list of them, or a mapping from labels to them. All have the
    same start and seed in a run. The table then begins with `method` and `seed`, which is that of
    the run's `Campaign`, and `summarize_backtest` gives the paired differences. `sampler` and
    `parts` go to `discrete-bo`.

    Suggestions come `batch` at a time. An interrupted call goes on after its finished runs.
    """
    goals = {name or UNNAMED: one for name, one in aims.named(goal, property_name).items()}
    first = next(iter(goals))
    conditions = parse_all(limits)
    limited = [condition.name for condition in conditions]
    options = {
        "scale": scale,
        "limits": [c.text for c in conditions],
        "costs": costs,
        "related": related,
    }
    filters = {"exclude": exclude, "require": require, "where": where}
    strategies = strategies_by_label(goals[first], method, sampler=sampler, parts=tuple(parts))
    prices = {first: 1.0, **costs} if costs else {}
    search_with = partial(_Search, goals=goals, options=options, filters=filters, device=device)
    if isinstance(pool, SearchSpace):
        if not callable(labels) or not (isinstance(known, int) or is_table(known)):
            raise InputError("in a search space, give a function as labels, and a count as known")
        if min(trials, runs, batch) < 1 or (isinstance(known, int) and known < 0):
            raise InputError("a backtest needs runs, trials and a batch of at least 1")
        plan = loop.Plan(trials, batch, same=same, is_backtest=True)
        begin = {
            label: search_with(pool=pool, answers={}, strategy=strategy, plan=plan).campaign
            for label, strategy in strategies.items()
        }
        in_space = SpaceSearch(
            begin=begin,
            truth=labels,
            goals=goals,
            limits=conditions,
            costs=prices,
            known=known,
            plan=plan,
        )
        return in_space.table(runs, seed, is_comparison=is_comparison(method))
    if callable(labels):
        labels = answers_of(labels, pool, list(dict.fromkeys([*goals, *(costs or ()), *limited])))
    labels = read_table(labels) if is_table(labels) else labels
    given = _known_goals(pool, labels, list(goals), limited)
    needed = [name for name in [*goals, *(costs or {})] if name not in given]
    typed = _answers(pool, labels, needed, limited, property_name)
    answers = pd.DataFrame(
        {n: {i: row.value for i, row in rows.items()} for n, rows in typed.items()}
    )
    for name in given:
        answers[name] = pd.Series(pool.cells(name), index=pool.ids, dtype=float)
    for name, one in goals.items():
        check_scale(scale, [*answers[name].dropna(), *one.named_values], "a label or the goal")
    labelled = _labelled(pool, answers.dropna())
    answers = answers.loc[labelled.ids]
    for name in goals.keys() - given:
        _refuse_answers_as_inputs(labelled, answers[name].to_numpy())
    property_name = None if first == UNNAMED else first
    ids: Any = (
        answers_in(pool, known, property_name, must_hold=True)[1] if is_table(known) else known
    )
    known = int(ids) if isinstance(ids, int | np.integer) else list(map(str, ids))
    if not isinstance(known, int):
        for name in known:
            if name not in answers.index:
                raise InputError(f"the known id {name!r} has no label; remove it or add one")
    size = known if isinstance(known, int) else len(known)
    values = {
        i: {n: with_bound(r[i].bound, r[i].value) for n, r in typed.items()} for i in labelled.ids
    }
    # A worker needs neither the crystals nor the user's featuriser, which may be large.
    # Nor may a column that holds a goal's answers pass for one that is known in advance.
    hidden = paired(goals.keys() - given, labelled.columns).values()
    columns = {name: cells for name, cells in labelled.columns.items() if name not in hidden}
    light = labelled.changed(
        structures=[],
        own_featurizer=None,
        columns=columns,
        schema=labelled.schema.with_roles(dict.fromkeys(hidden, OUTCOME)),
    )
    plan = loop.Plan(max(trials, 0), max(batch, 1), same=same, is_backtest=True)
    searches = {
        label: search_with(pool=light, answers=values, strategy=strategy, plan=plan)
        for label, strategy in strategies.items()
    }
    # A method that cannot serve the request is refused here, before another has taken hours.
    for search in searches.values():
        available = search.campaign(seed=0).core.state().available()
    offered = pd.Series(np.frombuffer(available, bool), labelled.ids)
    if (
        min(trials, runs, batch) < 1
        or size < 0
        or size + trials > offered.sum() * len(costs or [1])
        or size >= offered.sum()
    ):
        raise InputError(
            f"cannot make {runs} runs of {trials} trials, {batch} at a time, after {size} known "
            f"values on {offered.sum()} labelled candidates; change --runs, --trials or --known"
        )
    for strategy in strategies.values():
        strategy.check_size(len(labelled), len(labelled.feature_names), size + trials - 1)
    starts = [_start(offered.index[offered], known, derive_seed(seed, run)) for run in range(runs)]

    count = offered.copy()
    for limit in (limit for limit in conditions if find(typed, limit.name)):
        rows = typed[find(typed, limit.name) or ""]
        count &= np.array([Result.of([rows[name]]).keeps(limit) for name in labelled.ids])
    if not count.any():
        raise InputError("by the labels, no candidate keeps the limits; loosen them")
    scoring = Scoring(goals, answers, offered, count, prices)
    tables = []
    for label, picks in _all_runs(searches, starts).items():
        shown = label if is_comparison(method) else None
        for run, (run_seed, start) in enumerate(starts):
            table = scoring.table(start, picks[run], run_seed)
            name_run(table, method=shown, seed=run_seed, run=run + 1)
            tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    recipes = pd.DataFrame(beside(table.columns, labelled.recipes(list(typed))), index=labelled.ids)
    return table.join(recipes, on="id")


@dataclass(frozen=True)
class _Search:
    """All that the runs share."""

    pool: Any  # or a search space
    answers: Mapping[str, Mapping[str, float | str | None]]
    goals: Mapping[str, Goal]
    strategy: Strategy
    options: Mapping[str, Any]
    filters: Mapping[str, Texts]
    plan: loop.Plan
    device: Device

    def campaign(self, seed: int) -> Campaign:
        how = self.strategy
        options = {
            "sampler": how.sampler,
            "parts": how.parts,
            "device": self.device,
            **self.options,
        }
        campaign = Campaign(self.pool, self.goals, how.method, seed, **options)
        if any(self.filters.values()):
            campaign.filter(
                exclude=self.filters["exclude"],
                require=self.filters["require"],
                where=self.filters["where"],
            )
        return campaign

    def run(self, start: Start) -> Picks:
        def look_up(candidate: loop.Candidate) -> dict[str, Any]:
            held = self.answers[candidate.id]
            return {name: held[key] for name in candidate.wanted if (key := find(held, name))}

        with held_back(
            "campaign.record", "pool.filters", is_dropped=True
        ):  # a known answer is no slip
            campaign = self.campaign(start[0])
            campaign.record({name: self.answers[name] for name in start[1]})
        return loop.run(campaign, look_up, self.plan)[0]

    def run_on_one_thread(self, start: Start) -> Picks:
        """Sums round differently on more threads, and a run would depend on where it ran."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return self.run(start)
        finally:
            torch.set_num_threads(threads)


def _all_runs(searches: Mapping[str, _Search], starts: list[Start]) -> dict[str, list[Picks]]:
    """By method and run. Finished runs stay in the cache until every method is through."""
    if len(searches) == len(starts) == 1:  # there is nothing to go on from
        return {label: [search.run(starts[0])] for label, search in searches.items()}
    finished = {label: _finished_runs(search, len(starts)) for label, search in searches.items()}
    picks = {label: list(map(kept.recall, starts)) for label, kept in finished.items()}
    if recalled := sum(len(runs) - runs.count(None) for runs in picks.values()):
        log.info("going on after %d finished runs", recalled)
    for label, search in searches.items():
        left = [run for run, made in enumerate(picks[label]) if made is None]
        jobs = [starts[run] for run in left]
        results = map(search.run, jobs) if len(starts) == 1 else _spread_runs(search, jobs)
        for run, made in zip(left, track(results, f"Runs of {label}", len(jobs)), strict=True):
            picks[label][run] = made
            finished[label].keep(starts[run], made)
    for kept in finished.values():
        kept.forget()
    return picks


def _finished_runs(search: _Search, runs: int) -> FinishedParts:
    # What a user's goal or method does cannot be told from its name, so such runs are not kept.
    is_kept = all(map(is_built_in, search.goals.values()))
    is_kept = is_kept and isinstance(search.strategy.method, str)
    is_kept = is_kept and not search.options["related"]  # whose files may have changed
    # A lone run has every thread, and so may round differently from one of many.
    request = {"search": replace(search, device=None), "is_alone": runs == 1}
    return FinishedParts("backtests" if is_kept else None, request)


def _spread_runs(search: _Search, starts: list[Start]) -> Iterator[Picks]:
    from joblib import cpu_count

    from matexplore.devices import resolve_device

    is_long = len(starts) * search.plan.trials * len(search.pool) > _LONG
    # Processes that shared one GPU would only take turns on it. Unless one is named, all the cores
    # together are its rival.
    each = search.strategy.seconds(
        len(search.pool), len(search.pool.names), search.plan.trials, search.plan.batch
    )
    device = resolve_device(search.device, each / min(cpu_count(), max(len(starts), 1)))
    run = replace(search, device=device).run_on_one_thread
    if device.type == "cuda" and not is_spread_by_choice():
        return map(run, starts)
    return spread(run, starts, is_long=is_long)


def _start(offered: pd.Index, known: int | Collection[str], seed: int) -> Start:
    if not isinstance(known, int):
        return seed, list(map(str, known))
    return seed, list(
        offered[np.random.default_rng(seed).choice(len(offered), known, replace=False)]
    )


def _known_goals(pool: Pool, labels: Any, goals: list[str], limited: list[str]) -> list[str]:
    """Those that the pool holds, and that are features of it or have no labels."""
    if isinstance(labels, Table):
        labelled = set(labels.columns)
    else:
        labelled = {
            name for _, cell in labels.items() if isinstance(cell, Mapping) for name in cell
        }
    held = pool.known_in_advance(goals, beside=[name for name in limited if find(labelled, name)])
    return [name for name in held if find(pool.feature_names, name) or not find(labelled, name)]


def _answers(
    pool: Pool, labels: Any, needed: list[str], limited: list[str], column: str | None
) -> dict[str, dict[str, Measurement]]:
    """By property and id. A limit that the labels lack is on a column of the pool."""
    found: dict[str, Any]
    if is_table(labels):
        table = read_table(labels)
        names = dict.fromkeys(
            [
                *needed,
                *(
                    n
                    for n in limited
                    if table.find(n) and not find([*needed, *pool.feature_names], n)
                ),
            ]
        )
        found = {n: answers_in(pool, table, column if n == UNNAMED else n)[1] for n in names}
    else:
        cells = {
            str(i): c if isinstance(c, Mapping) else {[*needed, *limited][0]: c}
            for i, c in labels.items()
        }
        stated = set().union(*cells.values())
        keys = {
            n: find(stated, n) or n for n in [*needed, *(n for n in limited if find(stated, n))]
        }
        found = {n: {i: c[key] for i, c in cells.items() if key in c} for n, key in keys.items()}
    for name in (n for n in [*needed, *limited] if not found.get(n) and not find(found, n)):
        pool.cells(name)  # refuses a limit that nothing can settle
    typed = {n: {i: Measurement.of(i, x) for i, x in held.items()} for n, held in found.items()}
    for row in (row for rows in typed.values() for row in rows.values() if row.value is None):
        raise InputError(f"the label of {row.id!r} is {row.status}; give a number, or leave it out")
    return typed


def _refuse_answers_as_inputs(pool: Pool, values: np.ndarray) -> None:
    """They would only flatter. The network's own prediction may stand in for answers."""
    for key, block in pool.blocks.items():
        first = len(block.names) - len(pool.cheap_labels) if key == ESTIMATES else 0
        for name, column in zip(block.names[first:], block.values.T[first:], strict=True):
            if np.array_equal(column, values) and np.ptp(values):
                role = "the cheap label" if key == ESTIMATES else "a feature"
                raise InputError(f"{name!r} holds the answers, so it cannot be {role} too")


def _labelled(pool: Pool, answers: pd.DataFrame) -> Pool:
    rows = np.flatnonzero(pd.Index(pool.ids).isin(answers.index)).tolist()
    if not rows:
        raise InputError(f"no label belongs to an id of the pool, such as {pool.ids[0]!r}")
    if len(rows) == len(pool):
        return pool
    log.warning("left out %d candidates that have no label", len(pool) - len(rows))
    return pool.take(rows)
