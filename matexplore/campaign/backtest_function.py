"""Backtests in which a function is the truth: on a pool, or in a search space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matexplore.campaign import loop
from matexplore.campaign.backtest_methods import name_run
from matexplore.campaign.backtest_scores import Scoring
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.state import derive_seed
from matexplore.campaign.status import Recipes, beside
from matexplore.errors import InputError
from matexplore.messages import held_back
from matexplore.oracles.task import Task
from matexplore.parallel import spread
from matexplore.pool.conditions import Condition
from matexplore.pool.pool import Pool
from matexplore.progress import track
from matexplore.search.goals import Goal
from matexplore.tables.cells import FAILED, outcome
from matexplore.tables.names import find
from matexplore.tables.read import TableSource
from matexplore.tables.results import Measurement

Truth = Callable[[Any], Any]

_SAMPLE = 1000  # points from which the course of random search is worked out


def answers_of(truth: Truth, pool: Pool, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Ask `truth` about every candidate. Return its results by id and property."""
    from matexplore.crystals.cell import structure_from_json

    columns = pool.own_columns(names)
    answers = {}
    for row, name in enumerate(pool.ids):
        crystal = pool.structures[row] if pool.structures else None
        task = Task(
            name,
            names[0],
            structure=structure_from_json(crystal) if crystal else None,
            settings={column: cells[row] for column, cells in columns.items()},
            wanted=tuple(names),
        )
        if results := _ask(truth, task):
            answers[name] = results
    return answers


class _Run(NamedTuple):
    answers: pd.DataFrame  # by id, of the start and the trials
    picks: list[tuple[str, str]]  # each trial's id and property
    recipes: Recipes


@dataclass(frozen=True)
class SpaceSearch:
    """A backtest in a search space, where `truth` is asked about each point that a run draws.

    `begin[label](seed)` gives a new campaign in the space, which searches with the method of that
    label, and has these goals, limits and costs.
    """

    begin: Mapping[str, Callable[[int], Campaign]]
    truth: Truth
    goals: Mapping[str, Goal]
    limits: Sequence[Condition]
    costs: Mapping[str, float]
    known: int | TableSource
    plan: loop.Plan

    def table(self, runs: int, seed: int, *, is_comparison: bool) -> pd.DataFrame:
        """Make the runs, and return the table that `backtest` describes."""
        # A method that cannot serve the request is refused here, before the truth is asked.
        campaigns = [begin(seed) for begin in self.begin.values()]
        sample = self._answers_of_pool(_with_random_points(campaigns[0], _SAMPLE, seed))
        seeds = [derive_seed(seed, run) for run in range(runs)]
        by_run = list(track(spread(self._run_each_method, seeds), "Runs", runs))
        keys = list(product(self.begin, range(runs)))
        made = [by_run[run][label] for label, run in keys]
        scoring = self._scoring(sample, made)
        tables = []
        for number, (label, run) in enumerate(keys):
            answers, picks, recipes = made[number]
            ids = [name for name, _ in picks]
            table = scoring.table(
                start=[f"{number} {name}" for name in answers.index.difference(ids)],
                picks=[(f"{number} {name}", asked) for name, asked in picks],
                seed=seeds[run],
            )
            table["id"] = ids
            name_run(table, method=label if is_comparison else None, seed=seeds[run], run=run + 1)
            named = pd.DataFrame(beside(table.columns, recipes), index=answers.index)
            tables.append(table.join(named, on="id"))
        return pd.concat(tables, ignore_index=True)

    def _scoring(self, sample: pd.DataFrame, made: Sequence[_Run]) -> Scoring:
        """Return one scoring for all methods, so that their hypervolumes share one reference.

        Runs use the same ids for other points, so each id gets the number of its run in front.
        """
        parts = [run.answers.add_prefix(f"{number} ", axis=0) for number, run in enumerate(made)]
        answers = pd.concat([sample.add_prefix("sample ", axis=0), *parts])
        is_feasible = answers[list(self.goals)].notna().all(axis=1)
        for limit in self.limits:
            if name := find(answers.columns, limit.name):
                is_feasible &= answers[name].between(limit.low, limit.high)
        if not is_feasible.any():
            raise InputError("no point that was tried gives a result and keeps the limits")
        is_in_sample = pd.Series(answers.index.str.startswith("sample "), answers.index)
        return Scoring(
            self.goals, answers, is_offered=is_in_sample, is_feasible=is_feasible, costs=self.costs
        )

    def _run_each_method(self, seed: int) -> dict[str, _Run]:
        """Run every method from one start, which is measured once: truth may be noisy or slow."""
        campaigns = {
            label: self._with_start(begin(seed), seed) for label, begin in self.begin.items()
        }
        first = next(iter(campaigns.values()))
        # Warnings of outliers and failures are dropped, since no value is a typing mistake.
        with held_back("campaign.record", "campaign.loop", is_dropped=True):
            known = answers_of(self.truth, first.pool, first.core.state().measured_names)
            return {label: self._run(campaign, known) for label, campaign in campaigns.items()}

    def _with_start(self, campaign: Campaign, seed: int) -> Campaign:
        """Add the points that are known at the start to the campaign, and return it."""
        if not isinstance(self.known, int):
            campaign.add(self.known)
        elif self.known:
            _with_random_points(campaign, self.known, seed)
        return campaign

    def _run(self, campaign: Campaign, known: Mapping[str, Mapping[str, Any]]) -> _Run:
        campaign.record({name: known.get(name, FAILED) for name in campaign.pool.ids})
        picks, _ = loop.run(campaign, lambda point: _ask(self.truth, point) or FAILED, self.plan)
        state = campaign.core.state()
        answers = pd.DataFrame(np.nan, index=campaign.pool.ids, columns=state.measured_names)
        for entry in state.current:
            if entry.value is not None and state.name(entry.property) in answers:
                answers.loc[entry.id, state.name(entry.property)] = entry.value
        return _Run(_with_known_goals(answers, campaign), picks, state.recipes(campaign.pool))

    def _answers_of_pool(self, campaign: Campaign) -> pd.DataFrame:
        """Return the true value of each property, by id, for all of a campaign's candidates."""
        names = campaign.core.state().measured_names
        values = {}
        for key, cells in answers_of(self.truth, campaign.pool, names).items():
            values[key] = {name: Measurement.of(key, cell).value for name, cell in cells.items()}
        table = pd.DataFrame.from_dict(values, orient="index", dtype=float)
        return _with_known_goals(table.reindex(index=campaign.pool.ids, columns=names), campaign)


def _with_random_points(campaign: Campaign, count: int, seed: int) -> Campaign:
    """Add random points of its search space that keep its rules to a campaign, and return it."""
    assert campaign.space is not None
    region = campaign.space.narrowed(campaign.core.state().rules)
    campaign.add(region.sample(count, seed))
    return campaign


def _with_known_goals(answers: pd.DataFrame, campaign: Campaign) -> pd.DataFrame:
    """Return the answers with a column for each goal that the pool gives in advance."""
    state = campaign.core.state()
    columns = {name: campaign.pool.array(name) for name in map(state.name, state.known_goals)}
    return answers.assign(**columns)


def _ask(truth: Truth, candidate: Any) -> dict[str, Any]:
    """Return the wanted results that `truth` gives, by property, without None, NaN or "failed"."""
    answer = truth(candidate)
    given = answer if isinstance(answer, Mapping) else {candidate.property: answer}
    results: dict[str, Any] = {}
    for name in candidate.wanted:
        key = find(given, name)
        if key and not (pd.isna(given[key]) or outcome(given[key])):
            results[name] = given[key]
    return results
