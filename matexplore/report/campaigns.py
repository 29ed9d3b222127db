"""One offline HTML page on a campaign. Making it changes nothing in the campaign."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from matexplore.campaign import status
from matexplore.campaign.advisor import Advisor
from matexplore.campaign.backtesting import expected_best
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.snapshot import Snapshot
from matexplore.display import Rows, headed, text
from matexplore.errors import PoolExhaustedError
from matexplore.features.pca import Projection
from matexplore.files import PathLike, check_output, write_bytes
from matexplore.report import campaign_plots as plots
from matexplore.report.pages import image, render
from matexplore.report.skill import Skill
from matexplore.search.auto import Belief
from matexplore.search.goals import Maximize, Minimize, Window
from matexplore.search.property_gp import NINETY_PERCENT
from matexplore.search.strategy import Strategy

_PREVIEW, _NEIGHBORS, _MOST_DOTS = 5, 3, 20_000


def write_report(campaign: Campaign, path: PathLike) -> None:
    check_output(path)
    write_bytes(path, campaign_page(campaign).encode())


def campaign_page(campaign: Campaign) -> str:
    state, advisor = campaign.consult()
    known = advisor.knowledge(state, Strategy(state.goal))
    rows = [suggestion.row for suggestion in state.pending]
    if not rows:
        with suppress(PoolExhaustedError):
            rows = advisor.choose(state, _PREVIEW).rows
    headline, findings, images, belief = "Nothing is measured yet", list[str](), {}, None
    entries, wild = state.measured(), []
    if entries:
        belief = Belief.of(state.goal, known)
        skill = Skill.of(belief.model, known.readings)
        (headline, findings), wild = skill.verdict(), [entries[i] for i in belief.model.wild]
        if skill.candidates > 2:
            images["parity"] = image(plots.parity, skill.values, skill.held_out, skill.reach)
        if curves := _progress(state, belief, known.available, {entry.number for entry in wild}):
            images["progress"] = image(plots.progress, *curves)
    far = [entry for entry in state.far_out() if entry.property != state.settings.property]
    findings += [
        f"Check {entry.id}: its {state.name(entry.property)} of {entry.value:g} lies far from the "
        "other values. Correct it, or confirm it with a replicate."
        for entry in wild + far
    ]
    believed = [entry for entry in entries if entry not in wild]
    images["map"] = _map(known.space.features, {e.row: e.value or 0 for e in believed}, rows)
    chance = "lying in the window" if isinstance(state.goal, Window) else "beating the best so far"
    return render(
        "campaign.html",
        title=f"{state.name()}: {state.goal}",
        headline=headline,
        findings=findings,
        overview=status.overview(state),
        is_pending=bool(state.pending),
        chance=belief and chance + " while keeping the limits" * bool(known.limits),
        suggestions=rows and _suggestions(state, advisor, known.space.x, belief, rows),
        observations=state.current and _observations(state),
        images=images,
        text=text,
    )


def _progress(
    state: Snapshot, belief: Belief, available: Tensor, doubted: set[int]
) -> tuple[plots.Array, plots.Array, str] | None:
    """The best so far in each trial, that of random search, and what those figures are."""
    means = replace(state, current=[e for e in state.current if e.number not in doubted]).means()
    first = {row: place for place, row in enumerate(means)}
    suggested = {suggestion.row for suggestion in state.suggestions}
    trials = list(first)[min((first[row] for row in suggested & first.keys()), default=0) :]
    values = belief.mean + belief.sd * torch.randn(
        len(belief.mean), generator=torch.Generator("cpu").manual_seed(0), device="cpu"
    ).to(belief.mean)
    drawn = values.cpu().numpy()
    drawn[trials] = [means[row] for row in trials]
    losses, within = state.goal.loss(drawn), (belief.log_within.exp() >= 0.5).cpu().numpy()
    offered = np.union1d(available.nonzero()[:, 0].cpu().numpy(), trials).astype(int)
    if not trials:
        return None
    if isinstance(state.goal, Window) and ((hit := (losses == 0) & within)[trials]).any():
        expected = hit[offered].mean() * np.arange(1.0, len(trials) + 1)
        return hit[trials].cumsum(dtype=float), expected, "found in the window"
    losses = np.where(within, losses, losses[offered].max())
    sign = -1 if isinstance(state.goal, Maximize) else 1
    random = expected_best(losses[offered[:: len(offered) // 100_000 + 1]], len(trials))
    label = "best value" if isinstance(state.goal, Maximize | Minimize) else "distance to the goal"
    return sign * np.minimum.accumulate(losses[trials]), sign * random, label


def _map(x: Tensor, measured: dict[int, float], suggested: list[int]) -> str:
    sample = x[:: len(x) // _MOST_DOTS + 1]
    projection = Projection.fit(sample, 2)
    pool, done, next_ones = (
        np.pad(points := projection(part).cpu().numpy(), ((0, 0), (0, 2 - points.shape[1])))
        for part in (sample, x[list(measured)], x[suggested])
    )
    return image(plots.pool_map, pool, done, np.array(list(measured.values())), next_ones)


def _suggestions(
    state: Snapshot, advisor: Advisor, x: Tensor, belief: Belief | None, rows: list[int]
) -> Rows:
    pool, means = advisor.pool, state.means()
    measured, chances = list(means), belief.chance() if belief else None
    records: list[dict[str, object]] = []
    for row in rows:
        formula = pool.formulas[row]
        records.append(
            {"id": pool.ids[row], "formula": formula if formula != pool.ids[row] else None}
        )
        if belief is not None and chances is not None:
            mean, reach = float(belief.mean[row]), NINETY_PERCENT * float(belief.sd[row])
            order = (x[measured] - x[row]).norm(dim=-1).argsort()[:_NEIGHBORS]
            near = [measured[index] for index in order]
            records[-1] |= {
                "predicted": mean,
                "90% interval": f"{mean - reach:.4g} to {mean + reach:.4g}",
                "chance": _percent(float(chances[row])),
                "neighbours": ", ".join(
                    f"{pool.ids[other]} ({means[other]:.4g})" for other in near
                ),
            }
    return headed(records)


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _observations(state: Snapshot) -> Rows:
    return headed(
        [
            {
                "id": entry.id,
                "property": state.name(entry.property),
                "value": entry.status if entry.value is None else f"{entry.value:.10g}",
                "sd": entry.sd,
                "note": " ".join(entry.note.split()) or None,
                "time": entry.time,
            }
            for entry in reversed(state.current)
        ]
    )
