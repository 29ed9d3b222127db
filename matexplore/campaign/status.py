"""A campaign's state in a few facts, and those as tables."""

from collections.abc import Collection, Sequence
from typing import Any

from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Ledger
from matexplore.display import Rows, headed, in_full, text
from matexplore.pool.layout import AS_SETTING
from matexplore.search.goals import AbsentGoal, goal_to_dict
from matexplore.search.models.scales import AUTO
from matexplore.tables.cells import FAILED
from matexplore.tables.names import column_key
from matexplore.tables.numbers import with_bound

_SHOWN = ("id", "formula", "mean", "sd", "low", "high", "method", "sampler", "time")

Recipes = dict[str, list[str | float | None]]  # the formula and each setting, for some candidates


def recipes(ledger: Ledger, state: State, rows: Sequence[int]) -> Recipes:
    if not rows:
        return {}
    from matexplore.campaign.store.pool_tables import read_candidates

    places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
    columns = state.recipes(read_candidates(ledger, list(places)))
    return {name: [cells[places[row]] for row in rows] for name, cells in columns.items()}


def beside(names: Collection[str], recipes: Recipes) -> Recipes:
    """Renamed where a setting, such as `time`, is called like one of an output's own `names`."""
    taken = set(map(column_key, names))
    return {AS_SETTING.format(n) if column_key(n) in taken else n: c for n, c in recipes.items()}


def with_recipes(records: list[dict[str, Any]], recipes: Recipes) -> list[dict[str, Any]]:
    """For display: each record with its recipe after its id, and every digit of that."""
    named = beside(records[0], recipes)
    return [
        {"id": record["id"], **{name: in_full(cells[n]) for name, cells in named.items()}, **record}
        for n, record in enumerate(records)
    ]


def front(state: State) -> list[dict[str, Any]]:
    """The id and the values of each member of the Pareto front."""
    ids, found = {entry.row: entry.id for entry in state.current}, []
    for row in state.front:
        results = {state.name(number): state.results(number)[row] for number in state.goals}
        found.append(
            {"id": ids[row], **{k: with_bound(r.bound, r.value) for k, r in results.items()}}
        )
    return found


def goals_in_words(state: State) -> str:
    return "; ".join(f"{state.name(number)}: {goal}" for number, goal in state.goals.items())


def percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def facts(state: State, pending: Recipes) -> dict[str, Any]:
    """`pending` holds the recipes of the pending suggestions."""
    results, ids = state.results(), {entry.row: entry.id for entry in state.current}
    failed = {entry.row for entry in state.current if entry.status == FAILED}
    members = [ids[row] for row, loss in state.losses.items() if not loss and state.is_checked(row)]
    best = None
    if state.best is not None and not state.settings.others:
        result = results[state.best]
        best = {"id": ids[state.best], "value": result.value}
        best |= {"bound": result.bound} if result.bound else {}
    return {
        **state.settings.to_dict(),
        "method": state.settings.strategy.label,
        "property": state.properties[state.settings.property],
        "goals": {state.name(n): goal_to_dict(goal) for n, goal in state.goals.items()},
        "costs": {state.name(number): cost for number, cost in state.costs.items()},
        "spent": sum(state.costs.get(entry.property, 0) for entry in state.current),
        "properties": [state.name(number) for number in state.properties],
        "scale": state.scale(),
        "scale_is_fixed": state.scales[state.settings.property] != AUTO,
        "n_candidates": state.candidates,
        "n_measured": len({row for number in state.goals for row in state.results(number)}),
        "n_observations": len(state.current),
        "n_pending": len(state.pending),
        "n_failed": len(failed - results.keys() - state.impossible),
        "n_impossible": len(state.impossible),
        "best": best,
        "front": front(state) if state.settings.others else None,
        "chance_of_better": state.outlook["chance"]
        if state.outlook.get("stamp") == state.stamp
        else None,
        "best_is_unchecked": state.best is not None and not state.is_checked(state.best),
        "in_window": members if state.goal.counts_hits and not state.settings.others else None,
        "far_out": [
            {"id": entry.id, "property": state.name(entry.property), "value": entry.value}
            for entry in state.far_out()
        ],
        "pending": [
            record | {"settings": {name: cells[n] for name, cells in pending.items()}}
            for n, record in enumerate(_pending(state))
        ],
    }


def overview(state: State) -> list[tuple[str, object]]:
    """Label and text, without the lines that have nothing to say."""
    known = facts(state, {})
    best, members, far = known["best"], known["in_window"], known["far_out"]
    how = ", ".join(filter(None, [known["sampler"], *known["parts"]]))
    unchecked = " (its limits are not all measured)" * known["best_is_unchecked"]
    value = None if state.best is None else format(state.results()[state.best])
    nothing = "(only Python has this goal)" if isinstance(state.goal, AbsentGoal) else "(none yet)"
    several, better = bool(state.settings.others), known["chance_of_better"]
    by = f" (better by more than {state.settings.margin:g})" * bool(state.settings.margin)
    left = "" if better is None else f"{percent(better)}{by}"
    lines = {
        "goals" if several else "goal": goals_in_words(state) if several else state.goal,
        "property": "" if several else known["property"] or "(not named yet)",
        "scale": ""
        if several
        else known["scale"] + " (chosen from the values)" * (not known["scale_is_fixed"]),
        "also kept": ", ".join(
            name for name in known["properties"] if name not in known["goals"] | known["costs"]
        ),
        "costs": ", ".join(f"{name} {cost:g}" for name, cost in known["costs"].items()),
        "spent": known["spent"] or "",
        "limits": ", ".join(known["limits"]),
        "filters": str(state.settings.filters),
        "starts like": state.settings.like or "",
        "method": known["method"] + (f" ({how})" if how else ""),
        "candidates": known["n_candidates"],
        "measured": known["n_measured"],
        "pending": known["n_pending"],
        "failed": known["n_failed"] or "",
        "impossible": known["n_impossible"] or "",
        "best": "" if several else f"{text(best['id'])} = {value}{unchecked}" if best else nothing,
        "on the Pareto front": len(state.front) if several else "",
        "chance of a better one": left
        or "(status --update works that out)" * (known["n_measured"] > 3),
        "in the window": "" if members is None else len(members),
        "worth repeating": ", ".join(map("{id}: {property} = {value:g}".format_map, far)),
    }
    return [(label, value) for label, value in lines.items() if value != ""]


def tables(state: State, pending: Recipes) -> list[Rows]:
    found: list[Rows] = [overview(state)]
    if state.settings.others and state.front:
        found.append(headed(front(state)))
    if state.pending:
        settings = {name: cells for name, cells in pending.items() if name != "formula"}
        found.append(headed(with_recipes(_pending(state), settings)))
    return found


def _pending(state: State) -> list[dict[str, Any]]:
    return [
        {key: getattr(entry, key) for key in _SHOWN}
        | ({"property": state.name(entry.property)} if state.stand_ins else {})
        for entry in state.pending
    ]
