"""One temperature of a phase diagram: its branches, and where one takes over from another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.branches import Branch, Point, Sampler
from matexplore.thermo.lower_hull import lower_hull
from matexplore.thermo.phases import DISORDERED, Binary, Phase

FIRST_ORDER, CONTINUOUS, WEAK, UNRESOLVED = "first order", "continuous", "weak", "unresolved"
_DILUTE, _NARROW = 0.02, 0.04  # in composition
_NEWTON_STEPS = 3  # the facet's slope is close already
_TRIED = (0.5, 0.35, 0.65, 0.15, 0.85)  # places in a ground state's range of mu


def isotherm(
    beta: float, binary: Binary, root: Floats, sweeps: int, rng: np.random.Generator, device: Device
) -> dict[str, Any]:
    """Its `boundaries`, its stable `phases` in order, and their `curve` of x and mu. `points` has
    the free energies of all phases.

    root: (clusters, any), a root of the covariance of the ECIs
    """
    sampler = partial(Sampler, binary, sweeps=sweeps, rng=rng, device=device)
    branches, strangers = _branches(binary, beta, sampler)

    def settled(branch: Branch, mu: float, side: int) -> Point | None:
        """A longer run at a boundary, from the nearest point on the side where it is stable."""
        start = branch.points[
            np.argmin(abs(branch.mus - mu) + 1e9 * (side * (branch.mus - mu) < 0))
        ]
        point = sampler(branch.phase, labels=start.snapshots[-1]).point(beta, mu, 2)
        return point if point.holds and abs(point.x - branch.at("x", mu)) < 1.5 * _NARROW else None

    first, last = binary.phases[0].x, binary.phases[-1].x
    rows = [_unresolved(max(x - _DILUTE, first), min(x + _DILUTE, last)) for x in strangers]
    if not branches:
        return {"boundaries": [_unresolved(first, last)], "phases": [], "curve": [], "points": []}
    stretches = _stable(branches, beta)
    for (low, _, end), (high, start, _) in pairwise(stretches):
        # In three dimensions a cubic term makes a transition first order, however small its jump.
        is_forbidden = binary.dimensions > 2 and (
            low.phase.has_cubic_term or high.phase.has_cubic_term
        )
        for row in _boundary(low, high, end, start, beta, root / binary.line.room, settled):
            rows.append(row | {"kind": WEAK} if is_forbidden and row["kind"] == CONTINUOUS else row)
    curve = [
        (b.at("x", mu), float(mu))
        for b, start, end in stretches
        for mu in [start, *b.mus[(b.mus > start) & (b.mus < end)], end]
    ]
    rising = np.maximum.accumulate([x for x, _ in curve])  # x falls only by the runs' noise
    curve = [(float(x), mu) for x, (_, mu) in zip(rising, curve, strict=True)]
    ends = (first, curve[0][0]), (curve[-1][0], last)
    rows += [_unresolved(*pair) for pair in ends if pair[1] - pair[0] > _NARROW]
    phases = [(b.phase.name, b.at("x", start), b.at("x", end)) for b, start, end in stretches]
    # The curve's ends were not sampled, and at the end of the fitted range mu only presses on it.
    walls = {first, last} - {0, 1}
    return {
        "boundaries": sorted(rows, key=lambda row: row["x_low"]),
        "phases": phases,
        "points": [point for branch in branches for point in _free_energies(branch, beta)],
        "curve": [(x, mu) for x, mu in curve[1:-1] if all(abs(x - w) > _DILUTE / 2 for w in walls)],
    }


def _free_energies(branch: Branch, beta: float) -> list[dict[str, Any]]:
    """For one site that can hold the species of x. The entropy is in k."""
    rows = []
    for point, omega, sd in zip(branch.points, branch.omega, branch.omega_sd, strict=True):
        free_energy = omega + point.mu * point.x
        rows.append(
            {
                "phase": branch.phase.name,
                "x": point.x,
                "free_energy": free_energy,
                "free_energy_sd": sd,  # an error of x only moves the point along the curve
                "entropy": (point.energy - free_energy) * beta,
                "entropy_sd": np.hypot(point.grand_sd, sd) * beta,
            }
        )
    return rows


def _branches(
    binary: Binary, beta: float, sampler: Callable[[Phase], Sampler]
) -> tuple[list[Branch], list[float]]:
    """Also the compositions at which a state was met that is lower than every ground state."""
    steps, phases, found, strangers = binary.hull.steps, binary.phases, list[Branch](), []
    outer = []
    for phase, step, sign in (phases[0], steps[0], -1), (phases[-1], steps[-1], 1):
        for mu in step + sign * np.array([2, 4, 6, 9, 14, 25]) / beta:
            if abs(sampler(phase).series(30, beta, mu)[2, 15:].mean() - phase.x) < _DILUTE / 2:
                break
        outer.append(float(mu))
    edges = np.array([outer[0], *steps, outer[1]])

    def is_covered(mu: float) -> bool:
        return any(b.phase.name == DISORDERED and b.mus[0] <= mu <= b.mus[-1] for b in found)

    def grow(phase: Phase, mu: float, is_cooled: bool) -> bool:
        trial = sampler(phase)
        if not (is_cooled or trial.averages(beta, mu, 16)[0].holds or phase.name == DISORDERED):
            return False
        for factor in np.linspace(0, 1, 8) if is_cooled else ():
            trial.series(max(trial.sweeps // 16, 1), beta * factor, mu)
        start = trial.point(beta, mu)
        if (
            start.energy - mu * start.x
            < binary.hull.coldest(mu) - 0.01 / beta - 4 * start.energy_sd
        ):
            strangers.append(start.x)
        if start.holds:
            omega, sd = sampler(phase).anchor(beta, mu, is_cooled)
            found.append(
                trial.branch(beta, start, omega, sd, (min(outer[0], mu), max(outer[1], mu)))
            )
        return start.holds

    for phase, mu in (phases[0], outer[0]), (phases[-1], outer[1]):
        same = [b for b in found if b.phase.name == phase.name and b.mus[-1] >= mu]
        if not any(abs(b.at("x", mu) - phase.x) < _NARROW for b in same):
            grow(phase, mu, False)
    for phase, low, high in zip(phases[1:-1], steps, steps[1:], strict=False):
        any(grow(phase, low + place * (high - low), False) for place in _TRIED)
    tried = -np.inf
    for mu in np.interp(np.arange(0, len(edges) - 0.9, 0.5), range(len(edges)), edges):
        if not is_covered(mu) and mu > tried + 0.2 / beta and not _is_gap(found, mu):
            grow(binary.fluid, tried := mu, True)
    widths = dict(zip((phase.name for phase in phases), np.diff(edges), strict=True))
    return _joined(sorted(found, key=lambda b: -widths.get(b.phase.name, 0)), beta), strangers


def _joined(branches: list[Branch], beta: float) -> list[Branch]:
    """Ground states with one unit cell are one phase if their branches meet without a jump.

    It takes the name of the earlier in the list.
    """

    def meet(one: Branch, other: Branch) -> bool:
        first, last = max(one.mus[0], other.mus[0]), min(one.mus[-1], other.mus[-1])
        is_ordered = DISORDERED not in (one.phase.name, other.phase.name)
        is_kin = is_ordered and one.phase.unit == other.phase.unit
        return is_kin and not _are_distinct(one, other, (first + last) / 2, beta)

    joined: list[Branch] = []
    for branch in branches:
        name = next((b for b in joined if meet(b, branch)), branch).phase.name
        joined.append(replace(branch, phase=replace(branch.phase, name=name)))
    return joined


def _is_gap(found: list[Branch], mu: float) -> bool:
    """Whether two disordered branches end just either side, so that a third would be a mixture."""
    own = [b for b in found if b.phase.name == DISORDERED]
    return any(0 < mu - b.mus[-1] < _reach(b, -1) for b in own) and any(
        0 < b.mus[0] - mu < _reach(b, 0) for b in own
    )


def _reach(branch: Branch, end: int) -> float:
    """How far in mu a branch may be carried on past its first or last point."""
    return min(_DILUTE / max(branch.points[end].slope, 1e-300), 0.1 * float(np.ptp(branch.mus)))


def _are_distinct(one: Branch, other: Branch, mu: float, beta: float) -> bool:
    gaps = [abs(one.at(name, mu) - other.at(name, mu)) for name in ("x", "energy")]
    errors = [np.hypot(one.at(name, mu), other.at(name, mu)) for name in ("x_sd", "energy_sd")]
    if one.phase.name == other.phase.name:
        return bool(gaps[0] > 2 * _NARROW + 3 * errors[0])
    heat = abs(
        one.at("energy", mu) - other.at("energy", mu) - mu * (one.at("x", mu) - other.at("x", mu))
    )
    return bool(gaps[0] > _DILUTE + 3 * errors[0] or heat > 0.06 / beta + 3 * errors[1])


def _stable(branches: list[Branch], beta: float) -> list[tuple[Branch, float, float]]:
    """Each stable stretch, with its first and last mu.

    They are the pieces of the lower convex hull of the free energy G = omega + mu x of all points.
    """
    owners = np.concatenate([np.full(len(b.points), n) for n, b in enumerate(branches)])
    mus = np.concatenate([branch.mus for branch in branches])
    x = np.array([point.x for branch in branches for point in branch.points])
    free_energies = np.concatenate([branch.omega for branch in branches]) + mus * x
    corners = lower_hull(x, free_energies)
    pieces = [list(rows) for _, rows in groupby(corners, key=lambda row: owners[row])]
    # Where two branches are one state, only noise decides which of them is the lower.
    place = 1
    while place < len(pieces) - 1:
        before, inner, after = (branches[owners[rows[0]]] for rows in pieces[place - 1 : place + 2])
        mu = float(np.median(mus[pieces[place]]))
        if before is after and not _are_distinct(before, inner, mu, beta):
            pieces[place - 1 : place + 2] = [pieces[place - 1] + pieces[place + 1]]
        else:
            place += 1
    stable = [branches[owners[rows[0]]] for rows in pieces]
    starts = [stable[0].mus[0]]
    ends = []
    for (low, high), (left, right) in zip(pairwise(stable), pairwise(pieces), strict=True):
        tie = [left[-1], right[0]]
        slope = float(np.diff(free_energies[tie])[0] / np.diff(x[tie])[0])
        mu = max(_coexistence(low, high, slope, beta), starts[-1])
        ends.append(min(mu, low.mus[-1] + _reach(low, -1)))
        starts.append(max(mu, high.mus[0] - _reach(high, 0)))
    ends.append(max(stable[-1].mus[-1], starts[-1]))
    return list(zip(stable, map(float, starts), map(float, ends), strict=True))


def _coexistence(low: Branch, high: Branch, mu: float, beta: float) -> float:
    """Where their grand potentials cross, by Newton's method from the slope of the hull's facet."""
    first, last = sorted([high.mus[0], low.mus[-1]])
    if not _are_distinct(low, high, (first + last) / 2, beta):  # the potentials only touch
        return float(np.clip(mu, first, last))
    for _ in range(_NEWTON_STEPS):
        jump = high.at("x", mu) - low.at("x", mu)
        if jump < _DILUTE / 2:
            break
        mu += float((high.potential(np.array([mu])) - low.potential(np.array([mu])))[0]) / jump
    return mu


def _unresolved(
    low: float, high: float, names: tuple[str | None, str | None] = (None, None)
) -> dict[str, Any]:
    return {
        "x_low": min(low, high),
        "x_high": max(low, high),
        "phase_low": names[0],
        "phase_high": names[1],
        "kind": UNRESOLVED,
    }


def _boundary(
    low: Branch,
    high: Branch,
    end: float,
    start: float,
    beta: float,
    root: Floats,
    settled: Callable[[Branch, float, int], Point | None],
) -> list[dict[str, Any]]:
    """Where `low` ends and `high` starts. One phase on both sides may need none."""
    mu, names = (end + start) / 2, (low.phase.name, high.phase.name)
    left, right = low.at("x", end), high.at("x", start)
    row = _unresolved(left, right, names) | {"mu": mu}
    # Two phases coexist only if both were seen at one mu.
    unseen = max(high.mus[0] - low.mus[-1], 0) * (names[0] != names[1])
    if unseen or not _are_distinct(low, high, mu, beta):
        if names[0] == names[1]:
            return []
        # Each phase was followed until its order came or went.
        limits = low.points[-1].x, high.points[0].x
        rise = unseen * max(low.points[-1].slope, high.points[0].slope)
        if abs(limits[1] - limits[0]) > min(1.5 * _NARROW, rise + _DILUTE if unseen else 1):
            return [row | _unresolved(*limits, names)]
        sd = float(np.hypot((limits[1] - limits[0]) / 2, low.points[-1].x_sd))
        return [
            row
            | dict.fromkeys(("x_low", "x_high"), sum(limits) / 2)
            | {"x_low_sd": sd, "x_high_sd": sd, "kind": CONTINUOUS}
        ]
    sd = float(np.linalg.norm([np.interp(mu, b.mus, b.omega_sd) for b in (low, high)]))
    if start > end:  # the potentials cross beyond where one of the phases could be followed
        return [row]
    width, is_settled = max(right - left, 0.005), True
    (one, one_slope), (other, other_slope) = (_correlations(b, mu) for b in (low, high))
    shift = (other - one) @ root / width  # of mu, with each independent change of the ECIs
    for name, branch, slope, side in (
        ("x_low", low, one_slope, -1),
        ("x_high", high, other_slope, 1),
    ):
        if point := settled(branch, mu, side):
            row[name], response, own = point.x, point.slope, point.x_sd
        else:  # so weak a transition that the phase did not last
            is_settled = False
            response, own = branch.at("slope", mu), np.hypot(branch.at("x_sd", mu), _DILUTE / 2)
        row[f"{name}_sd"] = float(np.hypot(own, min(response * sd / width, 2 * _NARROW)))
        row[f"{name}_eci_sd"] = float(response * np.linalg.norm(shift - slope @ root))
    row["x_low"], row["x_high"] = sorted((row["x_low"], row["x_high"]))
    if not is_settled and row["x_high"] - row["x_low"] < 3 * max(row["x_low_sd"], row["x_high_sd"]):
        return [_unresolved(row["x_low"], row["x_high"], names)]
    heat = high.at("energy", mu) - low.at("energy", mu) - mu * (right - left)
    return [row | {"kind": FIRST_ORDER, "latent_heat": heat}]


def _correlations(branch: Branch, mu: float) -> tuple[Floats, Floats]:
    """(clusters,) each: their mean at mu, and their slope against x."""
    system, nearest = branch.phase.system, abs(branch.mus - mu).argsort()[:4]
    labels = np.vstack([branch.points[n].snapshots for n in nearest])
    X, x = (
        system.correlations(labels),
        np.concatenate([branch.points[n].snapshot_x for n in nearest]),
    )
    slope = (x - x.mean()) @ X / max(np.square(x - x.mean()).sum(), 1e-18)
    return X.mean(0) + slope * (branch.at("x", mu) - x.mean()), slope
