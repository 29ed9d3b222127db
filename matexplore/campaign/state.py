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
    """A snapshot of a campaign. Candidates are known by their `row`, and properties by `number`.

    A method that takes a property's `number` takes the first goal's by default.
    """

    settings: Settings
    properties: dict[int, str | None]  # each one's name by its number; the first may have none
    scales: dict[int, str]  # what the user set for each property
    candidates: int  # how many are stored
    excluded: bytes  # a byte for each candidate, 1 where it is ruled out; empty if none is
    known: list[str]  # the limited quantities that the pool holds for every candidate
    known_goals: dict[int, dict[int, float]]  # the pool's values of goals, for rows with a result
    asked: list[int]  # the properties that a suggestion asks for
    current: list[Observation]  # without the superseded and the retracted ones
    suggestions: list[Suggestion]
    warm_start: list[Any] | None  # what the method left for its next call
    costs: dict[int, float]
    assessment: dict[str, Any]  # the models' latest, which may be of an earlier state
    related: dict[str, int]  # the number of results of each related campaign
    has_space: bool
    drawn: int = 0  # candidates drawn from a search space, whose rows follow the stored ones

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
        """Every goal, by the number of its property."""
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
        """A hash that changes with whatever the models depend on."""
        contents = (
            self.settings.to_dict(),
            {number: str(goal) for number, goal in self.goals.items()},
            self.scales,
            self.costs,
            self.candidates,
            [entry.number for entry in self.current],
        )
        return hashlib.sha256(repr(contents).encode() + self.excluded).hexdigest()[:16]

    @property
    def is_assessed(self) -> bool:
        """Whether `assessment` is of this very state."""
        return bool(self.assessment) and self.assessment["stamp"] == self.stamp

    @property
    def chance_of_better(self) -> float | None:
        """The assessed chance that a better candidate is left; None if there is none as yet."""
        return self.assessment["chance"] if self.is_assessed else None

    @property
    def seed(self) -> int:
        """The seed of the next suggestion."""
        return derive_seed(self.settings.seed, len(self.suggestions) + 1)

    @property
    def pending(self) -> list[Suggestion]:
        return [suggestion for suggestion in self.suggestions if suggestion.state == "pending"]

    def name(self, number: int | None = None) -> str:
        """Return the name of a property."""
        return self.properties[number or self.settings.property] or UNNAMED

    def number(self, name: str) -> int | None:
        """Return the number of the property of this name, or None."""
        numbers = {self.name(number): number for number in self.properties}
        return numbers.get(find(numbers, name) or "")

    @property
    def measured_names(self) -> list[str]:
        """The names of the properties, but for any goal that is known in advance."""
        return [self.name(number) for number in self.properties if number not in self.known_goals]

    def recipes(self, pool: Listing) -> "dict[str, list[Datum]]":
        """Return the formula and the settings of these candidates, by column."""
        return recipes_of(pool, self.measured_names)

    def measured(self, number: int | None = None) -> list[Observation]:
        """Return a property's observations that have a value or a bound."""
        number = number or self.settings.property
        return [e for e in self.current if e.property == number and e.value is not None]

    def results(self, number: int | None = None) -> dict[int, Result]:
        """Return a property's combined replicates by row, in the order of first measurement."""
        return self._results[number or self.settings.property]

    def estimate(self, number: int, row: int) -> float | None:
        """Return the model's estimate of a value with an error bar; None unless assessed."""
        estimates = self.assessment["estimates"] if self.is_assessed else {}
        estimate: float | None = estimates.get(f"{number} {row}")
        return estimate

    @property
    def has_error_bars(self) -> bool:
        """Whether any result of a goal has an error bar, stated or from replicates."""
        return any(result.sd for number in self.goals for result in self.results(number).values())

    def scale(self, number: int | None = None) -> str:
        """Return the scale that is in use for a property: "linear" or "log"."""
        if (fixed := self.scales[number or self.settings.property]) != AUTO:
            return fixed
        values = (entry.value or 0.0 for entry in self.measured(number))
        return choose_scale(values, self.expected(number))

    def expected(self, number: int | None = None) -> tuple[float, ...]:
        """Return the values of a property that its goal names, and any negative end of a limit."""
        number = number or self.settings.property
        values = list(self.goals[number].named_values) if number in self.goals else []
        for limit, limited in self.limits:
            if limited == number:
                values += [end for end in (limit.low, limit.high) if -math.inf < end < 0]
        return tuple(values)

    def may_be_negative(self, number: int) -> bool:
        """Whether a result, goal or limit is negative, or the user has set a linear scale."""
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
        """The limits that take measurements to settle, each with the number of its property."""
        return [(limit, n) for limit, n in self._limits if limit.name not in self.known]

    @cached_property
    def beyond_limits(self) -> set[int]:
        """The rows that are measured to break a limit."""
        rows: set[int] = set()
        for limit, number in self._limits:
            rows.update(row for row, result in self.results(number).items() if result.breaks(limit))
        return rows

    def is_checked(self, row: int) -> bool:
        """Whether a measurement or the pool's own column shows that it keeps every limit."""
        for limit, number in self._limits:
            result = self.results(number).get(row)
            is_kept = limit.name in self.known if result is None else result.keeps(limit)
            if not is_kept:
                return False
        return True

    @cached_property
    def done(self) -> list[int]:
        """The rows with a result for anything that a suggestion asks for."""
        return list(dict.fromkeys(row for number in self.asked for row in self.results(number)))

    @cached_property
    def contenders(self) -> list[int]:
        """The rows that are `done`, and that neither a filter nor a limit rules out."""
        return [
            row for row in self.done if not (row in self.beyond_limits or self.is_excluded(row))
        ]

    @cached_property
    def losses(self) -> dict[int, tuple[float, ...]]:
        """Each goal's loss by row, for the `contenders` whose losses are all finite."""
        by_row = {}
        for row in self.contenders:
            losses = tuple(self._loss(number, row) for number in self.goals)
            if math.isfinite(sum(losses)):
                by_row[row] = losses
        return by_row

    @cached_property
    def confirmed(self) -> list[int]:
        """The rows of `losses` that are known to keep the limits; or all of them, while none is."""
        return list(filter(self.is_checked, self.losses)) or list(self.losses)

    @cached_property
    def best(self) -> int | None:
        """The row that is best in the first goal, or None.

        Of equals, a bound comes first, since the truth lies beyond it.
        """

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
        auxiliary = set(self.fidelities) | {number for _, number in self.limits}
        done = set(self.done)
        by_property = Counter[tuple[int, int]]()
        for entry in self.current:
            if entry.status != FAILED or entry.row in self.results(entry.property):
                continue
            is_still_of_use = entry.property in auxiliary and entry.row not in done
            if entry.property in self.asked or is_still_of_use:
                by_property[entry.row, entry.property] += 1
        counts: dict[int, float] = {}
        for (row, _), count in by_property.items():
            counts[row] = max(counts.get(row, 0), count)  # one run may fail in every property
        return counts | dict.fromkeys(self.impossible, math.inf)

    @cached_property
    def taken(self) -> set[int]:
        """The rows that are not to be suggested, whatever the filters say."""
        return self._barred.union(self.done)

    def available(self, fidelity: int | None = None) -> bytearray:
        """Return a byte for each candidate: 1 if it may be suggested, by default for the goal."""
        excluded = self.excluded or bytes(self.candidates)
        mask = bytearray(excluded).translate(_FLIP) + b"\1" * self.drawn
        taken = self.taken if fidelity is None else self._taken_for(fidelity)
        for row in taken:
            mask[row] = 0
        return mask

    def still_allows(self, picks: list[tuple[int, int]], later: Self) -> bool:
        """Whether rows and properties picked from this state may be handed out in a `later` one."""
        if self._basis_of_picks() != later._basis_of_picks():
            return False
        taken = {number: later._taken_for(number) for number in later.fidelities}
        return not any(row in taken.get(number, later.taken) for row, number in picks)

    def far_out(self) -> list[Observation]:
        """Return the outliers of all properties, which are worth repeating."""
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

    def _basis_of_picks(self) -> tuple[object, ...]:
        """Return what must not change between the choice of picks and their storing."""
        first_drawn_row = self.candidates if self.has_space else 0
        return self.settings, self.scales, self.costs, self.seed, first_drawn_row

    def _taken_for(self, fidelity: int) -> set[int]:
        """Return the rows that are not to be suggested for a cheaper measurement.

        A measured candidate is not among them, since its cheap value still shows how the two
        relate.
        """
        return self._barred | {entry.row for entry in self.current if entry.property == fidelity}

    def _loss(self, number: int, row: int) -> float:
        """Return a goal's loss at a row: of the model's estimate, or else of the shrunk result."""
        if row not in self.results(number):
            return math.inf
        if (estimate := self.estimate(number, row)) is not None:
            return defined_loss(self.goals[number], estimate)
        return self._shrunk[number][row].loss(self.goals[number])

    @cached_property
    def _shrunk(self) -> dict[int, dict[int, Result]]:
        """Each goal's results, with the imprecise values moved toward the mean of all."""
        return {number: shrunk(self.results(number)) for number in self.goals}

    @cached_property
    def _limits(self) -> list[tuple[Condition, int]]:
        """All the limits on the campaign's properties, each with the number of its property."""
        numbered = ((limit, self.number(limit.name)) for limit in self.settings.limits)
        return [(limit, number) for limit, number in numbered if number]

    @cached_property
    def _results(self) -> dict[int, dict[int, Result]]:
        """By property and row, the replicates as one result.

        A goal that the pool holds gets its exact value, for each row that has any result.
        """
        by_property = {}
        for number in self.properties:
            replicates = defaultdict(list)
            for entry in self.measured(number):
                replicates[entry.row].append(entry)
            results = {row: Result.of(entries) for row, entries in replicates.items()}
            if number in self.known_goals:
                values = self.known_goals[number] | {row: r.value for row, r in results.items()}
                results = {row: Result(low=value, high=value) for row, value in values.items()}
            elif sum(result.replicates > 1 for result in results.values()) >= _FEWEST_REPLICATED:
                results = _with_usual_scatter(results, is_relative=self.scale(number) == LOG)
            by_property[number] = results
        return by_property


def derive_seed(seed: int, number: int) -> int:
    """Return a 63-bit seed that is unrelated to that of any other pair."""
    digest = hashlib.sha256(f"{seed} {number}".encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def _with_usual_scatter(results: dict[int, Result], is_relative: bool) -> dict[int, Result]:
    """Give each value without an error bar one from the median scatter of the replicates."""

    def unit(result: Result) -> float:
        return abs(result.value) if is_relative else 1.0

    replicated = [result for result in results.values() if result.replicates > 1]
    usual = median(result.scatter / (unit(result) or 1.0) for result in replicated)
    completed = dict(results)
    for row, result in results.items():
        if result.replicates and not result.sd:
            sd = usual * unit(result) / math.sqrt(result.replicates)
            completed[row] = result._replace(sd=sd)
    return completed


def _known_values(ledger: Ledger, current: list[Observation]) -> dict[int, dict[int, float]]:
    """Return the pool's values of each known goal, for the rows that have any result."""
    numbers = ledger.known_goals()
    rows = list(dict.fromkeys(entry.row for entry in current)) if numbers else []
    if not rows:
        return {number: {} for number in numbers}
    candidates = CandidateRows(ledger, rows)
    values = {}
    for number in numbers:
        cells = candidates.cells(ledger.properties()[number] or UNNAMED)
        values[number] = {row: float(cell or 0) for row, cell in zip(rows, cells, strict=True)}
    return values
