"""What a search method is told. Numbers are float64, on one device."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.models.readings import Readings
from matexplore.search.models.success import Runs
from matexplore.search.related import Hint, log_prior
from matexplore.search.space import Space

MIN_MEASURED = 4  # with fewer candidates measured, a model cannot yet steer


@dataclass(frozen=True)
class Constraint:
    """A property must lie from `low` to `high`, either of which may be infinite.

    `kept` and `broken`: (any,) hold the rows whose measurements settle the matter.
    """

    low: float
    high: float
    kept: Tensor
    broken: Tensor


@dataclass(frozen=True)
class StandIn:
    """What makes a property a cheaper fidelity of the goal's.

    `cost` is that of one measurement, and `spent` what has gone on it since the goal's property was
    last asked for. Both are relative to the goal's cost. available: (candidates,) is True where it
    may be measured, and pending: (any,) holds the rows on which it is under way.
    """

    cost: float
    spent: float
    available: Tensor
    pending: Tensor

    def pays(self, correlation: float) -> bool:
        """Whether it tells more for its cost than the goal's property, given their correlation."""
        return correlation**2 > self.cost


@dataclass(frozen=True)
class Outcome:
    """A property, and the parts that it plays in the search.

    known: (candidates,) holds its values if the pool gives them in advance.
    """

    name: str
    readings: Readings
    goal: Goal | None = None
    constraint: Constraint | None = None
    fidelity: StandIn | None = None
    known: Tensor | None = None

    @property
    def has_values(self) -> bool:
        """Whether it is known, or any candidate is measured."""
        return self.known is not None or len(self.readings.rows) > 0


@dataclass(frozen=True)
class Problem:
    """All that a search method is told. `space.features`: (candidates, d) are standardised.

    `outcomes` begins with those that have a goal. available: (candidates,) is True where a row may
    be chosen. The other tensors list rows: `pending` those under way, `contenders` the measured
    ones that no filter or constraint bars, and `confirmed` those among which the best or the Pareto
    front is sought. `runs` is given once a run has failed. `warm_start` is what the last choice
    left. `hints` are the predictions of related campaigns. In a search space, more candidates are
    drawn where the search is heading, and only the rows `typical` are an even sample.
    """

    space: Space
    outcomes: tuple[Outcome, ...]
    available: Tensor
    pending: Tensor
    contenders: Tensor
    confirmed: Tensor
    runs: Runs | None = None
    warm_start: list[Any] | None = None
    hints: tuple[Hint, ...] = ()
    typical: slice = field(default_factory=lambda: slice(None))

    @property
    def goal(self) -> Goal:
        """The first goal."""
        return next(iter(self.goals.values()))

    @property
    def readings(self) -> Readings:
        """The readings of the first goal's property."""
        return self.outcomes[0].readings

    @property
    def goals(self) -> dict[str, Goal]:
        """Each goal, by the name of its outcome."""
        return {outcome.name: outcome.goal for outcome in self.outcomes if outcome.goal}

    @property
    def constraints(self) -> dict[str, Constraint]:
        """Each constraint, by the name of its outcome."""
        return {outcome.name: outcome.constraint for outcome in self.outcomes if outcome.constraint}

    @property
    def fidelities(self) -> dict[str, StandIn]:
        """The cheaper measurements, by the name of their outcome."""
        return {outcome.name: outcome.fidelity for outcome in self.outcomes if outcome.fidelity}

    @cached_property
    def tried(self) -> Tensor:
        """(any,): the rows that have a result of any kind, a failed run included."""
        rows = [outcome.readings.rows for outcome in self.outcomes if outcome.known is None]
        if self.runs is not None:
            rows.append(self.runs.rows)
        return torch.cat(rows).unique()

    @cached_property
    def log_prior(self) -> Tensor | None:
        """(candidates,): how far related campaigns favour each, if there are any."""
        terms = []
        for outcome in self.outcomes:
            hints = [hint for hint in self.hints if hint.outcome == outcome.name]
            if hints and outcome.goal and outcome.known is None:
                terms.append(log_prior(hints, outcome.goal, outcome.readings, self.typical))
        return torch.stack(terms).mean(0) if terms else None

    def is_measured(self, rows: Tensor) -> Tensor:
        """Whether each of rows: (any,) is among the readings."""
        return torch.isin(rows, self.readings.rows)

    def tensor(self, rows: list[int]) -> Tensor:
        """Rows as an index into this problem's tensors."""
        return self.pending.new_tensor(rows)

    def within(self, allowed: Tensor) -> Self:
        """This problem, with nothing available outside allowed: (candidates,)."""
        outcomes = []
        for outcome in self.outcomes:
            fidelity = outcome.fidelity
            if fidelity is not None:
                fidelity = replace(fidelity, available=fidelity.available & allowed)
            outcomes.append(replace(outcome, fidelity=fidelity))
        return replace(self, outcomes=tuple(outcomes), available=self.available & allowed)

    def without(self, rows: list[int]) -> Self:
        """This problem, with those rows no longer available."""
        if not rows:
            return self
        allowed = torch.ones_like(self.available).index_fill_(0, self.tensor(rows), False)
        return self.within(allowed)

    def with_pending(self, rows: list[int]) -> Self:
        """This problem, once `rows` are under way too."""
        return replace(self.without(rows), pending=torch.cat([self.pending, self.tensor(rows)]))
