"""Setting what a campaign is after: its goals, and what each measurement costs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

from matexplore.campaign.record import property_number
from matexplore.campaign.store.ledger import Ledger
from matexplore.errors import InputError
from matexplore.search.goals import Goal

Goals = Goal | Mapping[str, Goal]
"""One goal, or several by the names of their properties."""


def named(goal: Goals, property_name: str | None) -> dict[str | None, Goal]:
    """By property; None stands for that of the campaign's first goal."""
    if not isinstance(goal, Mapping):
        return {property_name or None: goal}
    if property_name or not goal:
        raise InputError("give one goal with its property, or goals that each name theirs")
    return {str(name): one for name, one in goal.items()}


def set_goals(ledger: Ledger, goals: Mapping[str | None, Goal]) -> None:
    settings = ledger.settings()
    (number, first), *others = ((property_number(ledger, n), goal) for n, goal in goals.items())
    strategy = replace(settings.strategy, goal=first)
    ledger.store(replace(settings, strategy=strategy, property=number, others=tuple(others)))


def set_costs(ledger: Ledger, costs: Mapping[str, float]) -> None:
    """If the goal's own is not among them, the others are relative to it."""
    settings = ledger.settings()
    for name, cost in costs.items():
        if not (isinstance(cost, Real) and 0 < cost < math.inf):
            raise InputError(f"the cost of {name!r} must be a positive number, not {cost!r}")
    if costs and ledger.properties()[settings.property] is None:
        raise InputError("with costs, name the goal's property too, with --property")
    numbers = {property_number(ledger, name): float(cost) for name, cost in costs.items()}
    ledger.set_costs(numbers and {settings.property: 1.0} | numbers)


def change(
    ledger: Ledger,
    goals: Mapping[str | None, Goal] | None,
    property_name: str | None,
    costs: Mapping[str, float] | None,
    margin: float | None,
) -> None:
    """With only a `property_name`, the one goal moves to that property, or names its own."""
    before = ledger.settings()
    if before.others and (None in goals if goals else property_name):
        raise InputError("the campaign has several goals; give each anew, with its property")
    if goals is None and property_name is not None:
        if not (ledger.properties()[before.property] or ledger.find_property(property_name)):
            ledger.name_property(before.property, property_name)
        goals = {property_name: before.strategy.goal}
    if goals:
        set_goals(ledger, goals)
    if margin is not None:
        ledger.store(replace(ledger.settings(), margin=float(margin)))
    # Costs say what stands in for the goal's property, and so do not carry over to another.
    if costs is not None or ledger.settings().property != before.property:
        set_costs(ledger, costs or {})


def check(ledger: Ledger) -> None:
    """Refuse aims that the campaign's method could not search for."""
    settings = ledger.settings()
    has_costs = bool(ledger.costs().keys() - settings.goals.keys())
    settings.strategy.check_serves(
        goals=len(settings.goals), has_constraints=bool(settings.limits), has_costs=has_costs
    )
    if has_costs and ledger.known_goals():
        raise InputError("the pool holds the goal's property, so nothing need stand in for it")
