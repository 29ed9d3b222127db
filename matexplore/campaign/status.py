"""A campaign's state in a few facts, and those as tables."""

from typing import Any

from matexplore.campaign.snapshot import Snapshot
from matexplore.display import Rows, headed, text
from matexplore.measurements import FAILED
from matexplore.search.goals import Window

_SHOWN = ("id", "formula", "mean", "sd", "method", "sampler", "time")


def facts(state: Snapshot) -> dict[str, Any]:
    means, ids = state.means(), {entry.row: entry.id for entry in state.current}
    others = [state.means(number) for _, number in state.limits]
    losses = {row: state.goal.loss(means[row]) for row in means if row not in state.beyond_limits}
    # A candidate that is known to keep the limits comes before one that only may.
    unsure = {row for row in losses if any(row not in known for known in others)}
    best = min(losses, key=lambda row: (row in unsure, losses[row]), default=None)
    failed = {entry.row for entry in state.current if entry.status == FAILED}
    members = [ids[row] for row, loss in losses.items() if not loss and row not in unsure]
    return {
        **state.settings.to_dict(),
        "property": state.properties[state.settings.property],
        "properties": [state.name(number) for number in state.properties],
        "n_candidates": state.candidates,
        "n_measured": len(means),
        "n_observations": len(state.current),
        "n_pending": len(state.pending),
        "n_failed": len(failed - means.keys() - state.impossible),
        "n_impossible": len(state.impossible),
        "best": None if best is None else {"id": ids[best], "value": means[best]},
        "best_is_unchecked": best in unsure,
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
    best, members = known["best"], known["in_window"]
    how = ", ".join(filter(None, [known["sampler"], *known["parts"]]))
    unchecked = " (its limits are not all measured)" * known["best_is_unchecked"]
    lines = {
        "goal": state.goal,
        "property": known["property"] or "(not named yet)",
        "also kept": ", ".join(name for name in known["properties"] if name != state.name()),
        "limits": ", ".join(known["limits"]),
        "filters": str(state.settings.filters),
        "method": known["method"] + (f" ({how})" if how else ""),
        "candidates": known["n_candidates"],
        "measured": known["n_measured"],
        "pending": known["n_pending"],
        "failed": known["n_failed"] or "",
        "impossible": known["n_impossible"] or "",
        "best": f"{text(best['id'])} = {best['value']:g}{unchecked}" if best else "(none yet)",
        "in the window": "" if members is None else len(members),
        "far out": ", ".join("{id}: {property} = {value:g}".format(**v) for v in known["far_out"]),
    }
    return [(label, value) for label, value in lines.items() if value != ""]


def tables(state: Snapshot) -> list[Rows]:
    return [overview(state), headed(_pending(state))] if state.pending else [overview(state)]


def _pending(state: Snapshot) -> list[dict[str, Any]]:
    return [{key: getattr(entry, key) for key in _SHOWN} for entry in state.pending]
