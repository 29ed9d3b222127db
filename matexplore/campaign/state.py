"""A campaign at one moment, and what follows from that without a model. Needs no torch."""

import hashlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING, Any, Self

from matexplore.campaign.settings import Settings
from matexplore.campaign.store.candidate_rows import CandidateRows
from matexplore.campaign.store.ledger import Ledger, Observation, Suggestion
from matexplore.campaign.store.related_tables import related_counts
from matexplore.pool.conditions import Condition
from matexplore.pool.listing import Listing, recipes_of
from matexplore.pool.replicates import Result, shrunk
from matexplore.pool.rules import Rule, parse_rules
from matexplore.search import pareto
from matexplore.search.goals import AbsentGoal, Goal, defined_loss
from matexplore.search.models.outliers import far_out
from matexplore.search.models.scales import AUTO, LINEAR, LOG, choose_scale
from matexplore.tables.cells import FAILED, IMPOSSIBLE
from matexplore.tables.names import find
from matexplore.tables.results import UNNAMED

if TYPE_CHECKING:
    from matexplore.features.base import Datum

_FLIP = bytes.maketrans(b"\0\1", b"\1\0")
_FEWEST_REPLICATED = 3  # candidates; the median of their scatters then survives one slip


@dataclass(frozen=True)
class State:
    """`scales` holds what the user set for each property; `excluded` is as in the ledger.

    `known` names the limited quantities that the pool holds for every candidate. `known_goals` has
    the goals that it holds, each with its values for the rows that have any result. `asked` lists
    the properties that a suggestion asks for. `related` counts the results of each related
    campaign. In a search space, so many candidates are `drawn` and follow the stored ones.

    A method that takes a property's `number` takes the first goal's by default.
    """

    settings: Settings
    properties: dict[int, str | None]
    scales: dict[int, str]
    candidates: int
    excluded: bytes
    known: list[str]
    known_goals: dict[int, dict[int, float]]
    asked: list[int]
    current: list[Observation]
    suggestions: list[Suggestion]
    warm_start: list[Any] | None
    costs: dict[int, float]
    assessment: dict[str, Any]
    related: dict[str, int]
    has_space: bool
    drawn: int = 0

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        current = ledger.current()
        return cls(
            settings=ledger.settings(),
            properties=ledger.properties(),
            scales=ledger.scales(),
            candidates=ledger.count_candidates(),
            excluded=ledger.excluded(),
            known=ledger.known(),
            known_goals=_known_values(ledger, current),
            asked=ledger.asked(),
            current=current,
            suggestions=ledger.suggestions(),
            warm_start=ledger.warm_start(),
            costs=ledger.costs(),
            assessment=ledger.assessment(),
            related=related_counts(ledger.db),
            has_space=ledger.has_space(),
        )

    @property
    def goal(self) -> Goal:
        return self.settings.strategy.goal

    @cached_property
    def goals(self) -> dict[int, Goal]:
        """By the number of its property."""
        return self.settings.goals

    @property
    def has_absent_goal(self) -> bool:
        """Whether a goal is one that only Python can supply, and was not given again."""
        return any(isinstance(goal, AbsentGoal) for goal in self.goals.values())

    @property
    def fidelities(self) -> dict[int, float]:
        """The cost of each property that may be measured in place of the goal's, relative to it."""
        unit = self.costs.get(self.settings.property, 1.0)
        return {n: cost / unit for n, cost in self.costs.items() if n not in self.goals}

    @cached_property
    def stamp(self) -> str:
        """Changes with whatever the models depend on."""
        held = (
            self.settings.to_dict(),
            {number: str(goal) for number, goal in self.goals.items()},
            self.scales,
            self.costs,
            self.candidates,
            [entry.number for entry in self.current],
        )
        return hashlib.sha256(repr(held).encode() + self.excluded).hexdigest()[:16]

    @property
    def is_assessed(self) -> bool:
        """Whether `assessment` is of this very state."""
        return bool(self.assessment) and self.assessment["stamp"] == self.stamp

    @property
    def chance_of_better(self) -> float | None:
        """None unless the state is assessed, and a model could steer."""
        return self.assessment["chance"] if self.is_assessed else None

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

    @property
    def measured_names(self) -> list[str]:
        """Those of the properties, but for any goal that is known in advance."""
        return [self.name(number) for number in self.properties if number not in self.known_goals]

    def recipes(self, pool: Listing) -> "dict[str, list[Datum]]":
        return recipes_of(pool, self.measured_names)

    def measured(self, number: int | None = None) -> list[Observation]:
        """The observations that have a value or a bound."""
        number = number or self.settings.property
        return [e for e in self.current if e.property == number and e.value is not None]

    def results(self, number: int | None = None) -> dict[int, Result]:
        """Of each measured row, in the order of their first measurements."""
        return self._results[number or self.settings.property]

    def estimate(self, number: int, row: int) -> float | None:
        """What the model makes of a value with an error bar; None unless the state is assessed."""
        estimates = self.assessment["estimates"] if self.is_assessed else {}
        found: float | None = estimates.get(f"{number} {row}")
        return found

    @property
    def has_error_bars(self) -> bool:
        """Whether any result of a goal has one, stated or from replicates."""
        return any(result.sd for number in self.goals for result in self.results(number).values())

    def scale(self, number: int | None = None) -> str:
        """The one in use: "linear" or "log"."""
        if (fixed := self.scales[number or self.settings.property]) != AUTO:
            return fixed
        values = (entry.value or 0.0 for entry in self.measured(number))
        return choose_scale(values, self.expected(number))

    def expected(self, number: int | None = None) -> tuple[float, ...]:
        """The values of a property that its goal names, and any negative end of a limit on it."""
        number = number or self.settings.property
        named = self.goals[number].named_values if number in self.goals else ()
        ends = (end for limit, n in self.limits if n == number for end in (limit.low, limit.high))
        return (*named, *(end for end in ends if -math.inf < end < 0))

    def may_be_negative(self, number: int) -> bool:
        """Only once a result, goal or limit says so, or if the user has set a linear scale."""
        entries = self.measured(number)
        return (
            self.scales[number] == LINEAR
            or any(value < 0 for value in self.expected(number))
            or any(entry.bound != ">" and (entry.value or 0) < 0 for entry in entries)
            or any(entry.bound == "<" and entry.value == 0 for entry in entries)
        )

    def is_excluded(self, row: int) -> bool:
        return row < len(self.excluded) and bool(self.excluded[row])

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The filters, and the limits on what is known in advance, which narrow a search space."""
        known = (limit.text for limit in self.settings.limits if limit.name in self.known)
        return (*self.settings.filters.where, *parse_rules(known))

    @cached_property
    def limits(self) -> list[tuple[Condition, int]]:
        """Those that take measurements to settle, each with the number of its property."""
        return [(limit, n) for limit, n in self._limits if limit.name not in self.known]

    @cached_property
    def beyond_limits(self) -> set[int]:
        """The rows that are measured to break a limit."""
        checks = ((limit, self.results(number)) for limit, number in self._limits)
        return {row for limit, found in checks for row in found if found[row].breaks(limit)}

    def is_checked(self, row: int) -> bool:
        """Whether a measurement or the pool's own column shows that it keeps every limit."""
        checks = ((limit, self.results(number)) for limit, number in self._limits)
        return all(
            found[row].keeps(limit) if row in found else limit.name in self.known
            for limit, found in checks
        )

    @cached_property
    def done(self) -> list[int]:
        """The rows with a result for anything that a suggestion asks for."""
        return list(dict.fromkeys(row for number in self.asked for row in self.results(number)))

    @cached_property
    def contenders(self) -> list[int]:
        """Those of them that neither a filter nor a limit bars."""
        return [
            row for row in self.done if not (row in self.beyond_limits or self.is_excluded(row))
        ]

    @cached_property
    def losses(self) -> dict[int, tuple[float, ...]]:
        """Each goal's loss, for the contenders whose losses are all finite."""
        found = {row: tuple(self._loss(n, row) for n in self.goals) for row in self.contenders}
        return {row: losses for row, losses in found.items() if math.isfinite(sum(losses))}

    @cached_property
    def confirmed(self) -> list[int]:
        """Those of them that are known to keep the limits; or all, while none is."""
        return list(filter(self.is_checked, self.losses)) or list(self.losses)

    @cached_property
    def best(self) -> int | None:
        """In the first goal. Of equals, a bound comes first, since the truth lies beyond it."""

        def order(row: int) -> tuple[float, bool]:
            return self.losses[row][0], self.results()[row].is_exact

        return min(self.confirmed, key=order, default=None)

    @cached_property
    def front(self) -> list[int]:
        """The rows on the Pareto front."""
        return pareto.front({row: self.losses[row] for row in self.confirmed})

    @cached_property
    def hits(self) -> list[int]:
        """The rows that keep the limits, and probably lie in the first goal's window."""

        def is_hit(row: int) -> bool:
            if self.estimate(self.settings.property, row) is not None:
                return self.losses[row][0] == 0
            return self.results()[row].is_probably_within(*self.goal.named_values)

        return [row for row in self.losses if self.is_checked(row) and is_hit(row)]

    @cached_property
    def impossible(self) -> set[int]:
        return {entry.row for entry in self.current if entry.status == IMPOSSIBLE}

    @cached_property
    def failures(self) -> dict[int, float]:
        """The number of failed runs of each row, which is infinite for an impossible one.

        A failure no longer counts once its property has a result, nor if the search needs none.
        That of a cheaper measurement or a limited property is also outweighed by a goal's result.
        """
        aids = {*self.fidelities, *(number for _, number in self.limits)}
        done = set(self.done)
        by_property = Counter(
            (entry.row, entry.property)
            for entry in self.current
            if entry.status == FAILED
            and (entry.property in self.asked or (entry.property in aids and entry.row not in done))
            and entry.row not in self.results(entry.property)
        )
        counts: dict[int, float] = {}
        for (row, _), count in by_property.items():
            counts[row] = max(counts.get(row, 0), count)  # one run may fail in every property
        return counts | dict.fromkeys(self.impossible, math.inf)

    @cached_property
    def taken(self) -> set[int]:
        """The rows that are not to be suggested, whatever the filters say."""
        return self._barred.union(self.done)

    def available(self, fidelity: int | None = None) -> bytearray:
        """A byte for each candidate: 1 if it may be suggested, by default for the goal."""
        mask = bytearray(self.excluded or self.candidates).translate(_FLIP) + b"\1" * self.drawn
        taken = self.taken if fidelity is None else self._taken_for(fidelity)
        for row in taken:
            mask[row] = 0
        return mask

    def still_allows(self, picks: list[tuple[int, int]], later: Self) -> bool:
        """Whether rows and properties picked from this state may be handed out in a `later` one."""
        one, other = (
            (s.settings, s.scales, s.costs, s.seed, s.has_space and s.candidates)
            for s in (self, later)
        )
        taken = {n: later._taken_for(n) for n in later.fidelities}
        return one == other and not any(row in taken.get(n, later.taken) for row, n in picks)

    def far_out(self) -> list[Observation]:
        """The values, of any property, that lie so far from the rest as to be worth repeating."""
        return [entry for number in self.properties for entry in self.far_out_of(number)]

    def far_out_of(self, number: int) -> list[Observation]:
        entries = [entry for entry in self.measured(number) if not entry.bound]
        indices = far_out(
            values=[entry.value or 0.0 for entry in entries],
            owners=[entry.row for entry in entries],
            scale=self.scale(number),
            expected=self.expected(number),
        )
        return [entries[index] for index in indices]

    @property
    def _barred(self) -> set[int]:
        return {entry.row for entry in self.pending} | self.impossible | self.beyond_limits

    def _taken_for(self, fidelity: int) -> set[int]:
        """A cheap value of a measured candidate still shows how the two relate."""
        return self._barred | {entry.row for entry in self.current if entry.property == fidelity}

    def _loss(self, number: int, row: int) -> float:
        if row not in self.results(number):
            return math.inf
        if (estimate := self.estimate(number, row)) is not None:
            return defined_loss(self.goals[number], estimate)
        return self._shrunk[number][row].loss(self.goals[number])

    @cached_property
    def _shrunk(self) -> dict[int, dict[int, Result]]:
        return {number: shrunk(self.results(number)) for number in self.goals}

    @cached_property
    def _limits(self) -> list[tuple[Condition, int]]:
        """All those on the campaign's properties."""
        numbered = ((limit, self.number(limit.name)) for limit in self.settings.limits)
        return [(limit, number) for limit, number in numbered if number]

    @cached_property
    def _results(self) -> dict[int, dict[int, Result]]:
        found = {}
        for number in self.properties:
            replicates = defaultdict(list)
            for entry in self.measured(number):
                replicates[entry.row].append(entry)
            results = {row: Result.of(entries) for row, entries in replicates.items()}
            if number in self.known_goals:
                values = self.known_goals[number] | {row: r.value for row, r in results.items()}
                results = {row: Result(value, value) for row, value in values.items()}
            elif sum(result.replicates > 1 for result in results.values()) >= _FEWEST_REPLICATED:
                results = _with_usual_scatter(results, is_relative=self.scale(number) == LOG)
            found[number] = results
        return found


def derive_seed(seed: int, number: int) -> int:
    """A 63-bit seed that is unrelated to that of any other pair."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[:8], "big") >> 1


def _with_usual_scatter(results: dict[int, Result], is_relative: bool) -> dict[int, Result]:
    """A single value without an error bar gets the median scatter of the others' replicates."""

    def unit(result: Result) -> float:
        return abs(result.value) if is_relative else 1.0

    replicated = [result for result in results.values() if result.replicates > 1]
    usual = median(result.scatter / (unit(result) or 1.0) for result in replicated)
    return {
        row: result._replace(sd=result.sd or usual * unit(result) / math.sqrt(result.replicates))
        if result.replicates
        else result
        for row, result in results.items()
    }


def _known_values(ledger: Ledger, current: list[Observation]) -> dict[int, dict[int, float]]:
    numbers = ledger.known_goals()
    rows = list(dict.fromkeys(entry.row for entry in current)) if numbers else []
    if not rows:
        return {number: {} for number in numbers}
    candidates = CandidateRows(ledger, rows)
    found = {}
    for number in numbers:
        cells = candidates.cells(ledger.properties()[number] or UNNAMED)
        found[number] = {row: float(cell or 0) for row, cell in zip(rows, cells, strict=True)}
    return found
