"""Backtests in which a function is the truth: on a pool, or in a search space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from matexplore.campaign import loop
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


@dataclass(frozen=True)
class SpaceSearch:
    """`begin(seed)` gives a new campaign in the space, which has these goals, limits and costs."""

    begin: Callable[[int], Campaign]
    truth: Truth
    goals: Mapping[str, Goal]
    limits: Sequence[Condition]
    costs: Mapping[str, float]
    known: int | TableSource
    plan: loop.Plan

    def table(self, runs: int, seed: int) -> pd.DataFrame:
        """As `backtest` gives it."""
        seeds = [derive_seed(seed, run) for run in range(runs)]
        sample = self._answers(self._at_random(self.begin(seed), _SAMPLE, seed))
        made = list(track(spread(self._run, seeds), "Runs", runs))
        parts = [sample, *(answers for answers, _, _ in made)]
        answers = pd.concat(part.add_prefix(f"{n} ", axis=0) for n, part in enumerate(parts))
        count = answers[list(self.goals)].notna().all(axis=1)
        for limit in self.limits:
            if name := find(answers.columns, limit.name):
                count &= answers[name].between(limit.low, limit.high)
        if not count.any():
            raise InputError("no point that was tried gives a result and keeps the limits")
        offered = pd.Series(answers.index.str.startswith("0 "), answers.index)
        scoring = Scoring(self.goals, answers, offered, count, self.costs)
        tables = []
        for run, (own, picks, recipes) in enumerate(made, start=1):
            start = [f"{run} {name}" for name in own.index.difference([name for name, _ in picks])]
            table = scoring.table(
                start, [(f"{run} {n}", asked) for n, asked in picks], seeds[run - 1]
            )
            table["id"] = [name for name, _ in picks]
            table.insert(0, "run", run)
            named = pd.DataFrame(beside(table.columns, recipes), index=own.index)
            tables.append(table.join(named, on="id"))
        return pd.concat(tables, ignore_index=True)

    def _run(self, seed: int) -> tuple[pd.DataFrame, list[tuple[str, str]], Any]:
        """Every candidate's answers, the trials' ids and properties, and the recipes."""
        campaign = self.begin(seed)
        if not isinstance(self.known, int):
            campaign.add(self.known)
        elif self.known:
            self._at_random(campaign, self.known, seed)
        with held_back("campaign.record", "campaign.loop", is_dropped=True):  # no value is a slip
            first = answers_of(self.truth, campaign.pool, self._names(campaign))
            campaign.record({name: first.get(name, FAILED) for name in campaign.pool.ids})
            picks, _ = loop.run(campaign, lambda one: _asked(self.truth, one) or FAILED, self.plan)
        state = campaign.state()
        answers = pd.DataFrame(np.nan, campaign.pool.ids, self._names(campaign))
        for entry in state.current:
            if entry.value is not None and state.name(entry.property) in answers:
                answers.loc[entry.id, state.name(entry.property)] = entry.value
        return self._with_known(campaign, answers), picks, state.recipes(campaign.pool)

    def _at_random(self, campaign: Campaign, count: int, seed: int) -> Campaign:
        assert campaign.space is not None
        campaign.add(campaign.space.narrowed(campaign.state().rules).sample(count, seed))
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
        return campaign.state().measured_names

    @staticmethod
    def _with_known(campaign: Campaign, answers: pd.DataFrame) -> pd.DataFrame:
        state = campaign.state()
        return answers.assign(
            **{n: campaign.pool.array(n) for n in map(state.name, state.known_goals)}
        )


def _asked(truth: Truth, candidate: Any) -> dict[str, Any]:
    """The results that it gives, by property. None, NaN and "failed" are none."""
    answer = truth(candidate)
    given = answer if isinstance(answer, Mapping) else {candidate.property: answer}
    found = {name: given[key] for name in candidate.wanted if (key := find(given, name))}
    return {n: cell for n, cell in found.items() if not (pd.isna(cell) or outcome(cell))}
