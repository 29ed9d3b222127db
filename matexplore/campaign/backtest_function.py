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
from matexplore.campaign.status import beside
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
    """By id and property, for each candidate that has a result."""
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
        if found := _asked(truth, task):
            answers[name] = found
    return answers


class _Run(NamedTuple):
    answers: pd.DataFrame  # by id, of the start and the trials
    picks: list[tuple[str, str]]  # each trial's id and property
    recipes: Any


@dataclass(frozen=True)
class SpaceSearch:
    """`begin[label](seed)` gives a new campaign in the space, which searches with the method of
    that label, and has these goals, limits and costs.
    """

    begin: Mapping[str, Callable[[int], Campaign]]
    truth: Truth
    goals: Mapping[str, Goal]
    limits: Sequence[Condition]
    costs: Mapping[str, float]
    known: int | TableSource
    plan: loop.Plan

    def table(self, runs: int, seed: int, *, is_comparison: bool) -> pd.DataFrame:
        """As `backtest` gives it."""
        # A method that cannot serve the request is refused here, before the truth is asked.
        campaigns = [begin(seed) for begin in self.begin.values()]
        sample = self._answers(self._at_random(campaigns[0], _SAMPLE, seed))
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
        """One for all methods, so that their shares of the hypervolume are of the same whole.

        Runs use the same ids for other points, so each id gets the number of its run in front.
        """
        parts = [run.answers.add_prefix(f"{number} ", axis=0) for number, run in enumerate(made)]
        answers = pd.concat([sample.add_prefix("sample ", axis=0), *parts])
        count = answers[list(self.goals)].notna().all(axis=1)
        for limit in self.limits:
            if name := find(answers.columns, limit.name):
                count &= answers[name].between(limit.low, limit.high)
        if not count.any():
            raise InputError("no point that was tried gives a result and keeps the limits")
        offered = pd.Series(answers.index.str.startswith("sample "), answers.index)
        return Scoring(self.goals, answers, offered, count, self.costs)

    def _run_each_method(self, seed: int) -> dict[str, _Run]:
        """The truth is asked about the start only once, since it may be noisy or slow."""
        campaigns = {
            label: self._at_start(begin(seed), seed) for label, begin in self.begin.items()
        }
        first = next(iter(campaigns.values()))
        with held_back("campaign.record", "campaign.loop", is_dropped=True):  # no value is a slip
            known = answers_of(self.truth, first.pool, self._names(first))
            return {label: self._run(campaign, known) for label, campaign in campaigns.items()}

    def _at_start(self, campaign: Campaign, seed: int) -> Campaign:
        if not isinstance(self.known, int):
            campaign.add(self.known)
        elif self.known:
            self._at_random(campaign, self.known, seed)
        return campaign

    def _run(self, campaign: Campaign, known: Mapping[str, Mapping[str, Any]]) -> _Run:
        campaign.record({name: known.get(name, FAILED) for name in campaign.pool.ids})
        picks, _ = loop.run(campaign, lambda one: _asked(self.truth, one) or FAILED, self.plan)
        state = campaign.core.state()
        answers = pd.DataFrame(np.nan, campaign.pool.ids, self._names(campaign))
        for entry in state.current:
            if entry.value is not None and state.name(entry.property) in answers:
                answers.loc[entry.id, state.name(entry.property)] = entry.value
        return _Run(self._with_known(campaign, answers), picks, state.recipes(campaign.pool))

    def _at_random(self, campaign: Campaign, count: int, seed: int) -> Campaign:
        assert campaign.space is not None
        campaign.add(campaign.space.narrowed(campaign.core.state().rules).sample(count, seed))
        return campaign

    def _answers(self, campaign: Campaign) -> pd.DataFrame:
        names = self._names(campaign)
        found = answers_of(self.truth, campaign.pool, names)
        values = {
            key: {name: Measurement.of(key, cell).value for name, cell in cells.items()}
            for key, cells in found.items()
        }
        table = pd.DataFrame.from_dict(values, orient="index", dtype=float)
        return self._with_known(campaign, table.reindex(index=campaign.pool.ids, columns=names))

    @staticmethod
    def _names(campaign: Campaign) -> list[str]:
        return campaign.core.state().measured_names

    @staticmethod
    def _with_known(campaign: Campaign, answers: pd.DataFrame) -> pd.DataFrame:
        state = campaign.core.state()
        return answers.assign(
            **{n: campaign.pool.array(n) for n in map(state.name, state.known_goals)}
        )


def _asked(truth: Truth, candidate: Any) -> dict[str, Any]:
    """The results that it gives, by property. None, NaN and "failed" are none."""
    answer = truth(candidate)
    given = answer if isinstance(answer, Mapping) else {candidate.property: answer}
    found = {name: given[key] for name in candidate.wanted if (key := find(given, name))}
    return {n: cell for n, cell in found.items() if not (pd.isna(cell) or outcome(cell))}
