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
    """Return the goals by property name. The key None stands for the first goal's property."""
    if not isinstance(goal, Mapping):
        return {property_name or None: goal}
    if property_name or not goal:
        raise InputError("give one goal with its property, or goals that each name theirs")
    return {str(name): its_goal for name, its_goal in goal.items()}


def set_goals(ledger: Ledger, goals: Mapping[str | None, Goal]) -> None:
    """Replace the campaign's goals. A name that is new becomes a property."""
    settings = ledger.settings()
    numbered = [(property_number(ledger, name), goal) for name, goal in goals.items()]
    number, first_goal = numbered[0]
    strategy = replace(settings.strategy, goal=first_goal)
    ledger.store(replace(settings, strategy=strategy, property=number, others=tuple(numbered[1:])))


def set_costs(ledger: Ledger, costs: Mapping[str, float]) -> None:
    """Replace the costs. Unless it is among them, the goal's property costs 1."""
    settings = ledger.settings()
    for name, cost in costs.items():
        if not (isinstance(cost, Real) and 0 < cost < math.inf):
            raise InputError(f"the cost of {name!r} must be a positive number, not {cost!r}")
    if costs and ledger.properties()[settings.property] is None:
        raise InputError("with costs, name the goal's property too, with --property")
    by_number = {property_number(ledger, name): float(cost) for name, cost in costs.items()}
    if by_number:
        by_number.setdefault(settings.property, 1.0)
    ledger.set_costs(by_number)


def change(
    ledger: Ledger,
    goals: Mapping[str | None, Goal] | None,
    *,
    property_name: str | None,
    costs: Mapping[str, float] | None,
    margin: float | None,
) -> None:
    """Change whichever of the goals, the costs and the margin are given.

    With only a `property_name`, the one goal moves to that property; or, if the goal's property has
    no name yet, it gets this one.
    """
    before = ledger.settings()
    assumes_one_goal = None in goals if goals else bool(property_name)
    if before.others and assumes_one_goal:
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
