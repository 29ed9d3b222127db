"""A campaign at one moment, and what follows from that without a model. Needs no torch."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from matexplore.campaign.conditions import Condition
from matexplore.campaign.ledger import Ledger, Observation, Suggestion
from matexplore.campaign.settings import Settings
from matexplore.measurements import IMPOSSIBLE, UNNAMED
from matexplore.search.goals import Goal, expected_values
from matexplore.search.wild import far_out
from matexplore.tables import column_key


@dataclass(frozen=True)
class Snapshot:
    settings: Settings
    properties: dict[int, str | None]
    candidates: int
    current: list[Observation]
    suggestions: list[Suggestion]
    warm_start: list[Any] | None

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        about = ledger.settings(), ledger.properties(), ledger.count_candidates()
        return cls(*about, ledger.current(), ledger.suggestions(), ledger.warm_start())

    @property
    def goal(self) -> Goal:
        return self.settings.strategy.goal

    @property
    def seed(self) -> int:
        """That of the next suggestion."""
        return derive_seed(self.settings.seed, len(self.suggestions) + 1)

    @property
    def pending(self) -> list[Suggestion]:
        return [suggestion for suggestion in self.suggestions if suggestion.state == "pending"]

    def name(self, number: int | None = None) -> str:
        """A property's; by default the goal's."""
        return self.properties[number or self.settings.property] or UNNAMED

    def number(self, name: str) -> int | None:
        numbers = {column_key(self.name(number)): number for number in self.properties}
        return numbers.get(column_key(name))

    def measured(self, number: int | None = None) -> list[Observation]:
        """The observations that have a value of a property; by default the goal's."""
        number = number or self.settings.property
        return [e for e in self.current if e.property == number and e.value is not None]

    def means(self, number: int | None = None) -> dict[int, float]:
        """Each measured row's value, averaged over its replicates."""
        replicates = defaultdict(list)
        for entry in self.measured(number):
            replicates[entry.row].append(entry.value or 0.0)
        return {row: fmean(values) for row, values in replicates.items()}

    @cached_property
    def limits(self) -> list[tuple[Condition, int]]:
        """Each with the number of its property."""
        return [(limit, self.number(limit.name) or 0) for limit in self.settings.limits]

    @cached_property
    def beyond_limits(self) -> set[int]:
        """The rows that are measured to break a limit."""
        checks = ((limit, self.means(number)) for limit, number in self.limits)
        return {row for limit, means in checks for row in means if not limit.holds(means[row])}

    @cached_property
    def impossible(self) -> set[int]:
        return {entry.row for entry in self.current if entry.status == IMPOSSIBLE}

    @cached_property
    def taken(self) -> set[int]:
        """The rows that are not to be suggested, whatever the filters say."""
        done = {entry.row for entry in self.measured()} | {entry.row for entry in self.pending}
        return done | self.impossible | self.beyond_limits

    def still_allows(self, rows: list[int], later: Self) -> bool:
        """Whether picks made from this state may be handed out in a `later` one."""
        same = (later.settings, later.seed) == (self.settings, self.seed)
        return same and later.taken.isdisjoint(rows)

    def far_out(self) -> list[Observation]:
        """The values, of any property, that lie so far from the rest that they may be slips."""
        found = []
        for number in self.properties:
            entries = self.measured(number)
            expected = expected_values(self.goal) if number == self.settings.property else ()
            values, rows = [entry.value or 0.0 for entry in entries], [e.row for e in entries]
            found += [entries[index] for index in far_out(values, rows, expected, batches=True)]
        return found


def derive_seed(seed: int, number: int) -> int:
    """A 63-bit seed that is unrelated to that of any other pair."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[:8], "big") >> 1
