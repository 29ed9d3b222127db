"""A campaign at one moment, and what follows from that without a model. Needs no torch."""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from matexplore.campaign.settings import Settings
from matexplore.campaign.store.ledger import Ledger, Observation, Suggestion
from matexplore.pool.conditions import Condition
from matexplore.pool.replicates import Result
from matexplore.search import pareto
from matexplore.search.goals import Goal
from matexplore.search.models.outliers import far_out
from matexplore.search.models.scales import AUTO, choose_scale
from matexplore.tables.cells import IMPOSSIBLE
from matexplore.tables.names import find
from matexplore.tables.results import UNNAMED

if TYPE_CHECKING:
    from matexplore.features.base import Datum
    from matexplore.pool.pool import Pool

_FLIP = bytes.maketrans(b"\0\1", b"\1\0")


@dataclass(frozen=True)
class State:
    """`scales` holds what the user set for each property; `excluded` is as in the ledger.

    `known` names the limited quantities that the pool holds for every candidate.

    A method that takes a property's `number` takes the goal's by default.
    """

    settings: Settings
    properties: dict[int, str | None]
    scales: dict[int, str]
    candidates: int
    excluded: bytes
    known: list[str]
    current: list[Observation]
    suggestions: list[Suggestion]
    warm_start: list[Any] | None
    costs: dict[int, float]
    outlook: dict[str, Any]

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        about = ledger.settings(), ledger.properties(), ledger.scales()
        pool = ledger.count_candidates(), ledger.excluded(), ledger.known()
        work = ledger.current(), ledger.suggestions(), ledger.warm_start()
        return cls(*about, *pool, *work, ledger.costs(), ledger.outlook())

    @property
    def goal(self) -> Goal:
        return self.settings.strategy.goal

    @cached_property
    def goals(self) -> dict[int, Goal]:
        """By the number of its property."""
        return self.settings.goals

    @property
    def stand_ins(self) -> dict[int, float]:
        """The cost of each property that may be measured in place of the goal's, relative to it."""
        unit = self.costs.get(self.settings.property, 1.0)
        return {n: cost / unit for n, cost in self.costs.items() if n not in self.goals}

    @property
    def stamp(self) -> str:
        """Changes with whatever the chance of a better candidate depends on."""
        numbers, goals = (
            [entry.number for entry in self.current],
            list(map(str, self.goals.values())),
        )
        held = (
            self.settings.to_dict(),
            [*self.goals],
            goals,
            self.scales,
            self.costs,
            self.candidates,
            numbers,
        )
        return hashlib.sha256(repr(held).encode() + self.excluded).hexdigest()[:16]

    @property
    def seed(self) -> int:
        """That of the next suggestion."""
        return derive_seed(self.settings.seed, len(self.suggestions) + 1)

    @property
    def pending(self) -> list[Suggestion]:
        return [suggestion for suggestion in self.suggestions if suggestion.state == "pending"]

    def name(self, number: int | None = None) -> str:
        return self.properties[number or self.settings.property] or UNNAMED

    def number(self, name: str) -> int | None:
        numbers = {self.name(number): number for number in self.properties}
        return numbers.get(find(numbers, name) or "")

    def recipes(self, pool: "Pool") -> "dict[str, list[Datum]]":
        return pool.recipes(list(map(self.name, self.properties)))

    def measured(self, number: int | None = None) -> list[Observation]:
        """The observations that have a value or a bound."""
        number = number or self.settings.property
        return [e for e in self.current if e.property == number and e.value is not None]

    def results(self, number: int | None = None) -> dict[int, Result]:
        """Of each measured row, in the order of their first measurements."""
        return self._results[number or self.settings.property]

    def scale(self, number: int | None = None) -> str:
        """The one in use: "linear" or "log"."""
        if (fixed := self.scales[number or self.settings.property]) != AUTO:
            return fixed
        values = (entry.value or 0.0 for entry in self.measured(number))
        return choose_scale(values, self.expected(number))

    def expected(self, number: int | None = None) -> tuple[float, ...]:
        """The values of a property that the goal names."""
        goal = self.goals.get(number or self.settings.property)
        return goal.named_values if goal else ()

    def is_excluded(self, row: int) -> bool:
        return bool(self.excluded and self.excluded[row])

    @cached_property
    def limits(self) -> list[tuple[Condition, int]]:
        """Those that take measurements to settle, each with the number of its property."""
        numbered = ((limit, self.number(limit.name)) for limit in self.settings.limits)
        return [
            (limit, number)
            for limit, number in numbered
            if number and (limit.name not in self.known or self.measured(number))
        ]

    @cached_property
    def beyond_limits(self) -> set[int]:
        """The rows that are measured to break a limit."""
        checks = ((limit, self.results(number)) for limit, number in self.limits)
        return {row for limit, found in checks for row in found if found[row].breaks(limit)}

    def is_checked(self, row: int) -> bool:
        """Whether a measurement or the pool's own column shows that it keeps every limit."""
        checks = ((limit, self.results(number)) for limit, number in self.limits)
        return all(
            found[row].keeps(limit) if row in found else limit.name in self.known
            for limit, found in checks
        )

    @cached_property
    def losses(self) -> dict[int, float]:
        """Of the measured rows that could be the best: neither a filter nor a limit bars them."""
        losses = {row: result.loss(self.goal) for row, result in self.results().items()}
        barred = self.beyond_limits.union(filter(self.is_excluded, losses))
        return {row: x for row, x in losses.items() if row not in barred and math.isfinite(x)}

    @cached_property
    def best(self) -> int | None:
        """A row that is known to keep the limits comes before one that only may."""

        def merit(row: int) -> tuple[bool, float, bool]:
            return not self.is_checked(row), self.losses[row], self.results()[row].is_exact

        return min(self.losses, key=merit, default=None)

    @cached_property
    def rivals(self) -> list[int]:
        """The rows with a result for any goal that neither a filter nor a limit bars."""
        rows = dict.fromkeys(row for number in self.goals for row in self.results(number))
        return [row for row in rows if row not in self.beyond_limits and not self.is_excluded(row)]

    @cached_property
    def front(self) -> dict[int, tuple[float, ...]]:
        """The losses of each row on the Pareto front, which has a result for every goal."""
        found = [(self.results(number), goal) for number, goal in self.goals.items()]
        whole = (row for row in self.rivals if all(row in results for results, _ in found))
        losses = {row: tuple(results[row].loss(goal) for results, goal in found) for row in whole}
        finite = {row: own for row, own in losses.items() if math.isfinite(sum(own))}
        return {row: finite[row] for row in pareto.front(finite)}

    @cached_property
    def impossible(self) -> set[int]:
        return {entry.row for entry in self.current if entry.status == IMPOSSIBLE}

    @cached_property
    def taken(self) -> set[int]:
        """The rows that are not to be suggested, whatever the filters say."""
        done = {row for number in self.goals for row in self.results(number)}
        return done | {entry.row for entry in self.pending} | self.impossible | self.beyond_limits

    def available(self, stand_in: int | None = None) -> bytearray:
        """A byte for each candidate: 1 if it may be suggested, for the goal or for a stand-in."""
        mask = bytearray(self.excluded or self.candidates).translate(_FLIP)
        for row in self.taken if stand_in is None else self._taken_for(stand_in):
            mask[row] = 0
        return mask

    def _taken_for(self, stand_in: int) -> set[int]:
        """A cheap value of a measured candidate still shows how the two relate."""
        tried = {entry.row for entry in self.current if entry.property == stand_in}
        return tried | {entry.row for entry in self.pending} | self.impossible | self.beyond_limits

    def still_allows(self, picks: list[tuple[int, int]], later: Self) -> bool:
        """Whether rows and properties picked from this state may be handed out in a `later` one."""
        one, other = ((s.settings, s.scales, s.costs, s.seed) for s in (self, later))
        taken = {n: later._taken_for(n) for n in later.stand_ins}
        return one == other and not any(row in taken.get(n, later.taken) for row, n in picks)

    def far_out(self) -> list[Observation]:
        """The values, of any property, that lie so far from the rest as to be worth repeating."""
        return [entry for number in self.properties for entry in self.far_out_of(number)]

    def far_out_of(self, number: int) -> list[Observation]:
        entries = [entry for entry in self.measured(number) if not entry.bound]
        values, rows = [entry.value or 0.0 for entry in entries], [e.row for e in entries]
        indices = far_out(values, rows, self.scale(number), self.expected(number))
        return [entries[index] for index in indices]

    @cached_property
    def _results(self) -> dict[int, dict[int, Result]]:
        rows: dict[int, dict[int, list[Observation]]] = {
            n: defaultdict(list) for n in self.properties
        }
        for entry in (entry for entry in self.current if entry.value is not None):
            rows[entry.property][entry.row].append(entry)
        return {n: {row: Result.of(entries) for row, entries in rows[n].items()} for n in rows}


def derive_seed(seed: int, number: int) -> int:
    """A 63-bit seed that is unrelated to that of any other pair."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[:8], "big") >> 1
