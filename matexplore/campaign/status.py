"""A campaign's state in a few facts, and those as tables."""

from typing import Any

from matexplore.campaign.snapshot import Snapshot
from matexplore.display import Rows, headed, text
from matexplore.search.goals import Window
from matexplore.search.models.scales import AUTO
from matexplore.tables.results import FAILED

_SHOWN = ("id", "formula", "mean", "sd", "low", "high", "method", "sampler", "time")


def facts(state: Snapshot) -> dict[str, Any]:
    results, ids = state.results(), {entry.row: entry.id for entry in state.current}
    failed = {entry.row for entry in state.current if entry.status == FAILED}
    members = [ids[row] for row, loss in state.losses.items() if not loss and state.is_checked(row)]
    best = None
    if state.best is not None:
        result = results[state.best]
        best = {"id": ids[state.best], "value": result.value}
        best |= {"bound": result.bound} if result.bound else {}
    return {
        **state.settings.to_dict(),
        "property": state.properties[state.settings.property],
        "properties": [state.name(number) for number in state.properties],
        "scale": state.scale(),
        "scale_is_fixed": state.scales[state.settings.property] != AUTO,
        "n_candidates": state.candidates,
        "n_measured": len(results),
        "n_observations": len(state.current),
        "n_pending": len(state.pending),
        "n_failed": len(failed - results.keys() - state.impossible),
        "n_impossible": len(state.impossible),
        "best": best,
        "best_is_unchecked": state.best is not None and not state.is_checked(state.best),
        "in_window": members if isinstance(state.goal, Window) else None,
        "far_out": [
            {"id": entry.id, "property": state.name(entry.property), "value": entry.value}
            for entry in state.far_out()
        ],
        "pending": _pending(state),
    }


def overview(state: Snapshot) -> list[tuple[str, object]]:
    """Label and text, without the lines that have nothing to say."""
    known = facts(state)
    best, members, far = known["best"], known["in_window"], known["far_out"]
    how = ", ".join(filter(None, [known["sampler"], *known["parts"]]))
    unchecked = " (its limits are not all measured)" * known["best_is_unchecked"]
    value = None if state.best is None else format(state.results()[state.best])
    lines = {
        "goal": state.goal,
        "property": known["property"] or "(not named yet)",
        "scale": known["scale"] + " (chosen from the values)" * (not known["scale_is_fixed"]),
        "also kept": ", ".join(name for name in known["properties"] if name != state.name()),
        "limits": ", ".join(known["limits"]),
        "filters": str(state.settings.filters),
        "method": known["method"] + (f" ({how})" if how else ""),
        "candidates": known["n_candidates"],
        "measured": known["n_measured"],
        "pending": known["n_pending"],
        "failed": known["n_failed"] or "",
        "impossible": known["n_impossible"] or "",
        "best": f"{text(best['id'])} = {value}{unchecked}" if best else "(none yet)",
        "in the window": "" if members is None else len(members),
        "worth repeating": ", ".join(map("{id}: {property} = {value:g}".format_map, far)),
    }
    return [(label, value) for label, value in lines.items() if value != ""]


def tables(state: Snapshot) -> list[Rows]:
    return [overview(state), headed(_pending(state))] if state.pending else [overview(state)]


def _pending(state: Snapshot) -> list[dict[str, Any]]:
    return [{key: getattr(entry, key) for key in _SHOWN} for entry in state.pending]
