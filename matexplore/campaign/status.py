"""A campaign's state in a few facts, and those as tables."""

from collections.abc import Collection, Sequence
from typing import Any

from matexplore.campaign.state import State
from matexplore.campaign.store.candidate_rows import CandidateRows
from matexplore.campaign.store.ledger import Ledger
from matexplore.display import Rows, headed, in_full, text
from matexplore.schema.sheets import AS_SETTING
from matexplore.search.goals import goal_to_dict
from matexplore.search.models.scales import AUTO
from matexplore.tables.cells import FAILED
from matexplore.tables.names import column_key
from matexplore.tables.numbers import with_bound

_SHOWN = ("id", "formula", "mean", "sd", "low", "high", "method", "sampler", "time")

Recipes = dict[str, list[str | float | None]]  # the formula and each setting, for some candidates


def recipes(ledger: Ledger, state: State, rows: Sequence[int]) -> Recipes:
    """Return the formula and settings of these rows, without reading the whole pool."""
    if not rows:
        return {}
    return state.recipes(CandidateRows(ledger, rows))


def beside(names: Collection[str], recipes: Recipes) -> Recipes:
    """Return the recipes, with any setting renamed that is called like one of a table's `names`.

    A setting `time`, for one, would clash with the time at which a result was recorded.
    """
    taken = set(map(column_key, names))
    renamed = {}
    for name, cells in recipes.items():
        is_taken = column_key(name) in taken
        renamed[AS_SETTING.format(name) if is_taken else name] = cells
    return renamed


def with_recipes(records: list[dict[str, Any]], recipes: Recipes) -> list[dict[str, Any]]:
    """Return the records for display: each with its recipe, in every digit, after its id."""
    columns = beside(records[0], recipes)
    shown = []
    for place, record in enumerate(records):
        recipe = {name: in_full(cells[place]) for name, cells in columns.items()}
        shown.append({"id": record["id"]} | recipe | record)
    return shown


def front(state: State) -> list[dict[str, Any]]:
    """Return the id and the values of each member of the Pareto front."""
    ids = {entry.row: entry.id for entry in state.current}
    members = []
    for row in state.front:
        member: dict[str, Any] = {"id": ids[row]}
        for number in state.goals:
            result = state.results(number)[row]
            member[state.name(number)] = with_bound(result.bound, result.value)
        members.append(member)
    return members


def goals_in_words(state: State) -> str:
    return "; ".join(f"{state.name(number)}: {goal}" for number, goal in state.goals.items())


def percent(chance: float) -> str:
    if chance < 0.01:
        return "under 1%"
    if chance > 0.99:
        return "over 99%"
    return f"{chance:.0%}"


def facts(state: State, pending: Recipes) -> dict[str, Any]:
    """Return what `Campaign.status` does. `pending` holds the pending suggestions' recipes."""
    ids = {entry.row: entry.id for entry in state.current}
    failed = {entry.row for entry in state.current if entry.status == FAILED}
    has_one_goal = len(state.goals) == 1
    has_hits = has_one_goal and state.goal.counts_hits
    suggestions = _pending(state)
    for place, record in enumerate(suggestions):
        record["settings"] = {name: cells[place] for name, cells in pending.items()}
    return {
        **state.settings.to_dict(),
        "method": state.settings.strategy.label,
        "property": state.properties[state.settings.property],
        "goals": {state.name(n): goal_to_dict(goal) for n, goal in state.goals.items()},
        "known_in_advance": list(map(state.name, state.known_goals)),
        "costs": {state.name(number): cost for number, cost in state.costs.items()},
        "spent": sum(state.costs.get(entry.property, 0) for entry in state.current),
        "properties": [state.name(number) for number in state.properties],
        "scale": state.scale(),
        "scale_is_fixed": state.scales[state.settings.property] != AUTO,
        "related": state.related,
        "n_candidates": state.candidates,
        "n_measured": len(state.done),
        "n_observations": len(state.current),
        "n_pending": len(state.pending),
        "n_failed": len(failed.difference(state.done, state.impossible)),
        "n_impossible": len(state.impossible),
        "best": _best(state, ids) if has_one_goal else None,
        "front": None if has_one_goal else front(state),
        "chance_of_better": state.chance_of_better,
        "best_is_unchecked": state.best is not None and not state.is_checked(state.best),
        "in_window": [ids[row] for row in state.hits] if has_hits else None,
        "far_out": [
            {"id": entry.id, "property": state.name(entry.property), "value": entry.value}
            for entry in state.far_out()
        ],
        "pending": suggestions,
    }


def overview(state: State) -> list[tuple[str, object]]:
    """Return the status as lines of a label and a value, without those that have nothing to say."""
    summary = facts(state, pending={})
    has_one_goal = len(state.goals) == 1
    lines: dict[str, object] = {}
    if has_one_goal:
        lines["goal"] = state.goal
        lines["property"] = summary["property"] or "(not named yet)"
        if not state.known_goals:
            note = "" if summary["scale_is_fixed"] else " (chosen from the values)"
            lines["scale"] = summary["scale"] + note
    else:
        lines["goals"] = goals_in_words(state)
    others = [
        name for name in summary["properties"] if name not in summary["goals"] | summary["costs"]
    ]
    parts = ", ".join(filter(None, [summary["sampler"], *summary["parts"]]))
    lines |= {
        "known from the pool": ", ".join(summary["known_in_advance"]),
        "also kept": ", ".join(others),
        "costs": ", ".join(f"{name} {cost:g}" for name, cost in summary["costs"].items()),
        "spent": summary["spent"] or "",
        "limits": ", ".join(summary["limits"]),
        "filters": str(state.settings.filters),
        "starts like": state.settings.like or "",
        "related": ", ".join(f"{name} ({count} results)" for name, count in state.related.items()),
        "method": f"{summary['method']} ({parts})" if parts else summary["method"],
        "candidates": "from a search space" if state.has_space else summary["n_candidates"],
        "measured": summary["n_measured"],
        "pending": summary["n_pending"],
        "failed": summary["n_failed"] or "",
        "impossible": summary["n_impossible"] or "",
    }
    if has_one_goal:
        lines["best"] = _best_in_words(state, summary)
    elif summary["best_is_unchecked"]:
        lines["on the Pareto front"] = f"{len(state.front)} (their limits are not all measured)"
    else:
        lines["on the Pareto front"] = len(state.front)
    lines["chance of a better one"] = _chance_in_words(state)
    if summary["in_window"] is not None:
        lines["in the window"] = len(summary["in_window"])
    far = summary["far_out"]
    lines["worth repeating"] = ", ".join(map("{id}: {property} = {value:g}".format_map, far))
    return [(label, value) for label, value in lines.items() if value != ""]


def _best(state: State, ids: dict[int, str]) -> dict[str, Any] | None:
    if state.best is None:
        return None
    result = state.results()[state.best]
    best = {"id": ids[state.best], "value": result.value}
    return best | {"bound": result.bound} if result.bound else best


def _best_in_words(state: State, summary: dict[str, Any]) -> str:
    if state.best is None:
        return "(only Python has this goal)" if state.has_absent_goal else "(none yet)"
    result = state.results()[state.best]
    words = f"{text(summary['best']['id'])} = {result}"
    if result.sd:
        words += f" +- {result.sd:.2g}"
    if (estimate := state.estimate(state.settings.property, state.best)) is not None:
        words += f" (the model puts it at {estimate:.4g})"
    elif state.has_error_bars and not state.is_assessed:
        words += " (by the error bars alone; status --update asks the model)"
    if summary["best_is_unchecked"]:
        words += " (its limits are not all measured)"
    return words


def _chance_in_words(state: State) -> str:
    if state.chance_of_better is None:
        is_of_use = len(state.done) > 3 and not state.is_assessed
        return "(status --update works that out)" if is_of_use else ""
    words = percent(state.chance_of_better)
    margin = state.settings.margin
    return f"{words} (better by more than {margin:g})" if margin else words


def tables(state: State, pending: Recipes) -> list[Rows]:
    """Return the tables that a campaign prints: its overview, any front, and what is pending."""
    sections: list[Rows] = [overview(state)]
    if state.settings.others and state.front:
        sections.append(headed(front(state)))
    if state.pending:
        settings = {name: cells for name, cells in pending.items() if name != "formula"}
        sections.append(headed(with_recipes(_pending(state), settings)))
    return sections


def _pending(state: State) -> list[dict[str, Any]]:
    """Return a record for each pending suggestion."""
    records = []
    for entry in state.pending:
        record = {key: getattr(entry, key) for key in _SHOWN}
        if state.fidelities:
            record["property"] = state.name(entry.property)
        records.append(record)
    return records
