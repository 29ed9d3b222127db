"""Replaying a search where every answer is already known."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from matexplore.campaign import aims, loop
from matexplore.campaign.backtest_function import SpaceSearch, Truth
from matexplore.campaign.backtest_labels import Answers, LabelledPool, read_labels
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
from matexplore.messages import held_back
from matexplore.parallel import is_spread_by_choice, spread
from matexplore.pool.answers import answers_in
from matexplore.pool.conditions import Condition, parse_all
from matexplore.pool.filters import Texts
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.space import SearchSpace
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.search.goals import Goal, is_built_in
from matexplore.search.method_options import Strategy
from matexplore.tables.names import find
from matexplore.tables.read import TableSource, is_table
from matexplore.tables.results import UNNAMED

if TYPE_CHECKING:
    from matexplore.devices import Device

log = logging.getLogger(__name__)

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
    named_goals = aims.named(goal, property_name)
    goals = {name or UNNAMED: its_goal for name, its_goal in named_goals.items()}
    first_goal = next(iter(goals.values()))
    request = _Request(
        goals=goals,
        limits=parse_all(limits),
        strategies=strategies_by_label(first_goal, method, sampler=sampler, parts=tuple(parts)),
        is_comparison=is_comparison(method),
        scale=scale,
        costs=costs or {},
        related=related,
        filters={"exclude": exclude, "require": require, "where": where},
        same=same,
        trials=trials,
        batch=batch,
        runs=runs,
        seed=seed,
        device=device,
    )
    if isinstance(pool, SearchSpace):
        return _backtest_in_space(request, pool, truth=labels, known=known)
    labelled = read_labels(
        pool,
        labels,
        goals=goals,
        limits=request.limits,
        costs=request.costs,
        property_name=property_name,
        scale=scale,
    )
    start = _known_count_or_ids(known, pool, labelled, request.first_property)
    return _backtest_on_pool(request, labelled, known=start)


@dataclass(frozen=True)
class _Request:
    """The options of `backtest`, once they are parsed."""

    goals: Mapping[str, Goal]
    limits: Sequence[Condition]
    strategies: Mapping[str, Strategy]  # by the label of the method
    is_comparison: bool
    scale: str
    costs: Mapping[str, float]
    related: Sequence[RelatedSource]
    filters: Mapping[str, Texts]
    same: str | None
    trials: int
    batch: int
    runs: int
    seed: int
    device: Device

    @property
    def first_property(self) -> str:
        return next(iter(self.goals))

    @property
    def all_costs(self) -> dict[str, float]:
        """The costs with that of the goal's property, which is 1 unless given; or else empty."""
        return {self.first_property: 1.0, **self.costs} if self.costs else {}

    def plan(self) -> loop.Plan:
        # Numbers that are too small are refused elsewhere, in the words of a backtest.
        trials = max(self.trials, 0)
        batch = max(self.batch, 1)
        return loop.Plan(trials, batch, same=self.same, is_backtest=True)

    def searches(self, pool: Pool | SearchSpace, answers: Answers) -> dict[str, _Search]:
        """Return each method's search, by its label."""
        searches = {}
        for label, strategy in self.strategies.items():
            searches[label] = _Search(
                pool=pool,
                answers=answers,
                goals=self.goals,
                strategy=strategy,
                scale=self.scale,
                limits=[limit.text for limit in self.limits],
                costs=self.costs,
                related=self.related,
                filters=self.filters,
                plan=self.plan(),
                device=self.device,
            )
        return searches


class _Start(NamedTuple):
    """The seed of a run, and the ids whose labels it knows before its first trial."""

    seed: int
    known: list[str]


def _backtest_in_space(
    request: _Request, space: SearchSpace, *, truth: Any, known: Any
) -> pd.DataFrame:
    if not callable(truth) or not (isinstance(known, int) or is_table(known)):
        raise InputError("in a search space, give a function as labels, and a count as known")
    is_negative = isinstance(known, int) and known < 0
    if is_negative or min(request.trials, request.runs, request.batch) < 1:
        raise InputError("a backtest needs runs, trials and a batch of at least 1")
    searches = request.searches(space, answers={})
    in_space = SpaceSearch(
        begin={label: search.campaign for label, search in searches.items()},
        truth=truth,
        goals=request.goals,
        limits=request.limits,
        costs=request.all_costs,
        known=known,
        plan=request.plan(),
    )
    return in_space.table(request.runs, request.seed, is_comparison=request.is_comparison)


def _backtest_on_pool(
    request: _Request, labelled: LabelledPool, known: int | list[str]
) -> pd.DataFrame:
    pool = labelled.pool
    searches = request.searches(labelled.pool_for_runs(), labelled.answers())
    # A method that cannot serve the request is refused here, before another has taken hours.
    for search in searches.values():
        available = search.campaign(seed=0).core.state().available()
    is_offered = pd.Series(np.frombuffer(available, bool), index=pool.ids)
    offered = is_offered.index[is_offered]
    known_count = known if isinstance(known, int) else len(known)
    _check_sizes(request, pool, known=known_count, offered=len(offered))
    seeds = [derive_seed(request.seed, run) for run in range(request.runs)]
    starts = [_draw_start(offered, known, seed) for seed in seeds]

    is_feasible = is_offered & labelled.keep_limits(request.limits)
    if not is_feasible.any():
        raise InputError("by the labels, no candidate keeps the limits; loosen them")
    scoring = Scoring(
        request.goals,
        labelled.values,
        is_offered=is_offered,
        is_feasible=is_feasible,
        costs=request.all_costs,
    )
    tables = []
    for label, picks in _all_runs(searches, starts).items():
        method = label if request.is_comparison else None
        for run, start in enumerate(starts):
            table = scoring.table(start.known, picks[run], start.seed)
            name_run(table, method=method, seed=start.seed, run=run + 1)
            tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    recipes = beside(table.columns, pool.recipes(list(labelled.measurements)))
    return table.join(pd.DataFrame(recipes, index=pool.ids), on="id")


@dataclass(frozen=True)
class _Search:
    """What all the runs of one method share. It is sent to workers, and is the cache's key."""

    pool: Any  # a `Pool` or a `SearchSpace`
    answers: Answers
    goals: Mapping[str, Goal]
    strategy: Strategy
    scale: str
    limits: list[str]
    costs: Mapping[str, float]
    related: Sequence[RelatedSource]
    filters: Mapping[str, Texts]
    plan: loop.Plan
    device: Device

    def campaign(self, seed: int) -> Campaign:
        """Return a new campaign, in memory and without results."""
        campaign = Campaign(
            self.pool,
            self.goals,
            method=self.strategy.method,
            seed=seed,
            sampler=self.strategy.sampler,
            parts=self.strategy.parts,
            scale=self.scale,
            limits=self.limits,
            costs=self.costs,
            related=self.related,
            device=self.device,
        )
        if any(self.filters.values()):
            campaign.filter(
                exclude=self.filters["exclude"],
                require=self.filters["require"],
                where=self.filters["where"],
            )
        return campaign

    def run(self, start: _Start) -> Picks:
        # Warnings of outliers are dropped, since a known answer is no typing mistake.
        with held_back("campaign.record", "pool.filters", is_dropped=True):
            campaign = self.campaign(start.seed)
            campaign.record({name: self.answers[name] for name in start.known})
        picks, _ = loop.run(campaign, self._look_up, self.plan)
        return picks

    def run_on_one_thread(self, start: _Start) -> Picks:
        """Run on one thread, since sums round differently on more, and so would change the run."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return self.run(start)
        finally:
            torch.set_num_threads(threads)

    def _look_up(self, candidate: loop.Candidate) -> dict[str, Any]:
        """The oracle of a run: return the candidate's labels for the wanted properties."""
        labels = self.answers[candidate.id]
        results = {}
        for name in candidate.wanted:
            if key := find(labels, name):
                results[name] = labels[key]
        return results


def _all_runs(searches: Mapping[str, _Search], starts: list[_Start]) -> dict[str, list[Picks]]:
    """Return the picks by method and run. Finished runs are cached until every method is done."""
    if len(searches) == len(starts) == 1:  # a single run leaves nothing to resume from
        return {label: [search.run(starts[0])] for label, search in searches.items()}
    caches = {label: _run_cache(search, len(starts)) for label, search in searches.items()}
    picks = {label: list(map(cache.recall, starts)) for label, cache in caches.items()}
    if recalled := sum(len(runs) - runs.count(None) for runs in picks.values()):
        log.info("going on after %d finished runs", recalled)
    for label, search in searches.items():
        unfinished = [run for run, made in enumerate(picks[label]) if made is None]
        jobs = [starts[run] for run in unfinished]
        results = map(search.run, jobs) if len(starts) == 1 else _spread_runs(search, jobs)
        tracked = track(results, f"Runs of {label}", len(jobs))
        for run, made in zip(unfinished, tracked, strict=True):
            picks[label][run] = made
            caches[label].keep(starts[run], made)
    for cache in caches.values():
        cache.forget()
    return picks


def _run_cache(search: _Search, runs: int) -> FinishedParts:
    # What a user's goal or method does cannot be told from its name, so such runs are not kept.
    # Nor are those with related campaigns, whose files may have changed.
    is_kept = (
        all(map(is_built_in, search.goals.values()))
        and isinstance(search.strategy.method, str)
        and not search.related
    )
    # A lone run has every thread, and so may round differently from one of many.
    key = {"search": replace(search, device=None), "is_alone": runs == 1}
    return FinishedParts("backtests" if is_kept else None, key)


def _spread_runs(search: _Search, starts: list[_Start]) -> Iterator[Picks]:
    """Make the runs in parallel on the CPU's cores, or one after another on a GPU."""
    from joblib import cpu_count

    from matexplore.devices import resolve_device

    is_long = len(starts) * search.plan.trials * len(search.pool) > _LONG
    seconds_on_one_core = search.strategy.seconds(
        candidates=len(search.pool),
        columns=len(search.pool.names),
        measurements=search.plan.trials,
        count=search.plan.batch,
    )
    # Processes that shared one GPU would only take turns on it. So unless a device is named, the
    # GPU must beat all the cores together.
    busy_cores = min(cpu_count(), max(len(starts), 1))
    device = resolve_device(search.device, seconds_on_one_core / busy_cores)
    run = replace(search, device=device).run_on_one_thread
    if device.type == "cuda" and not is_spread_by_choice():
        return map(run, starts)
    return spread(run, starts, is_long=is_long)


def _known_count_or_ids(
    known: Any, pool: Pool, labelled: LabelledPool, first_property: str
) -> int | list[str]:
    """Return `known` as a number of candidates to draw, or as ids that all have labels."""
    if is_table(known):
        column = None if first_property == UNNAMED else first_property
        _, known = answers_in(pool, known, column, must_hold=True)
    if isinstance(known, int | np.integer):
        return int(known)
    ids = list(map(str, known))
    for name in ids:
        if name not in labelled.values.index:
            raise InputError(f"the known id {name!r} has no label; remove it or add one")
    return ids


def _check_sizes(request: _Request, pool: Pool, *, known: int, offered: int) -> None:
    """Refuse more trials than the `offered` candidates allow, or than a method can take."""
    measurements_each = len(request.costs) if request.costs else 1
    if (
        min(request.trials, request.runs, request.batch) < 1
        or not 0 <= known < offered
        or known + request.trials > offered * measurements_each
    ):
        raise InputError(
            f"cannot make {request.runs} runs of {request.trials} trials, {request.batch} at a "
            f"time, after {known} known values on {offered} labelled candidates; change --runs, "
            "--trials or --known"
        )
    for strategy in request.strategies.values():
        strategy.check_size(
            len(pool), len(pool.feature_names), measurements=known + request.trials - 1
        )


def _draw_start(offered: pd.Index, known: int | list[str], seed: int) -> _Start:
    """Return a start with the `known` ids, or with that many drawn from the `offered` ones."""
    if not isinstance(known, int):
        return _Start(seed, list(known))
    rows = np.random.default_rng(seed).choice(len(offered), known, replace=False)
    return _Start(seed, list(offered[rows]))
