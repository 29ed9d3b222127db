"""The fields and boundaries that a settled hull shows, each with its kind and its errors."""

from dataclasses import dataclass, replace
from itertools import combinations, permutations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.isotherm import errors_from_potentials, is_narrow, is_smooth
from matexplore.thermo.diagram.names import DISORDERED, Names
from matexplore.thermo.diagram.surface import COARSE, FINE, UNSAMPLED, Crossing, Surface, Tie
from matexplore.thermo.free_energies.integration import place
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import may_be_continuous

FIRST_ORDER = "first order"
THREE_PHASES = "three phases"
CONTINUOUS = "continuous"
WEAK = "weak"
UNRESOLVED = "unresolved"

_FURTHEST_SHIFT = 0.1  # in composition: a boundary that is further away is another one


@dataclass(frozen=True, eq=False)
class Boundary:
    """Between two phases, or three. x, errors: (phases, d) are of its ends.

    A transition without a jump has both ends in one place. `field` is None where it is not known.
    """

    kind: str
    states: tuple[State, ...]
    phases: tuple[str, ...]
    x: Floats
    errors: Floats
    field: Floats | None


@dataclass(frozen=True, eq=False)
class Reading:
    """A hull's `boundaries`, and the name of the phase of each stable state that was sampled.

    Along one composition both come in rising order.
    """

    surface: Surface
    boundaries: list[Boundary]
    phases: dict[State, str]


def read(surface: Surface, names: Names, dimensions: int) -> Reading:
    """`dimensions` is the number in which the sites interact."""
    if dimensions == 1:
        return _of_chains(surface)
    phases = _fields(surface, names)
    boundaries = {
        edge: _boundary(surface, crossing, phases, dimensions)
        for edge, crossing in surface.crossings.items()
    }
    if surface.dimension == 1:
        return _along_line(surface, list(boundaries.values()), phases, dimensions)
    triangles = []
    for facet, slope in zip(surface.facets, surface.hull.slopes, strict=True):
        sides = [boundaries.get(edge) for edge in combinations(facet, 2)]
        ties = [side for side in sides if side and side.kind == FIRST_ORDER]
        if len(ties) == 3:
            triangles.append(_triangle(facet, slope, ties, phases))
    found = _thinned(list(boundaries.values())) + triangles
    return Reading(surface, found, _sampled(phases))


def _of_chains(surface: Surface) -> Reading:
    """Sites that interact along one line have no transition above 0 K, though a cell may order."""
    stable = sorted(surface.stable, key=lambda state: state.x.tolist())
    gaps = []
    for edge, crossing in surface.crossings.items():
        if crossing.width > COARSE[surface.dimension]:
            ends = tuple(sorted(edge, key=stable.index))
            x = np.array([end.x for end in ends])
            errors = np.array([end.errors[:-1] for end in ends])
            gaps.append(Boundary(UNRESOLVED, ends, (DISORDERED,) * 2, x, errors, field=None))
    gaps.sort(key=lambda gap: gap.x.tolist())
    return Reading(surface, gaps, _sampled(dict.fromkeys(stable, DISORDERED)))


def with_size_errors(reading: Reading, smaller: Reading, dimensions: int) -> Reading:
    """Adds how far each boundary has moved from where smaller cells had it.

    A cell of four times the sites halves such a shift or better, so no more than that is left.
    """
    found = []
    for boundary in reading.boundaries:
        errors = np.hypot(boundary.errors, _shift(boundary, smaller.boundaries))
        found.append(_unless_unproven(replace(boundary, errors=errors), dimensions))
    return replace(reading, boundaries=found)


def _unless_unproven(boundary: Boundary, dimensions: int) -> Boundary:
    """A gap that is narrower than its errors is no evidence against a continuous transition."""
    if boundary.kind != FIRST_ORDER:
        return boundary
    one, other = (state.occupations for state in boundary.states)
    is_narrow = np.linalg.norm(boundary.x[1] - boundary.x[0]) < np.linalg.norm(boundary.errors)
    if is_narrow and may_be_continuous(one, other, dimensions):
        return replace(boundary, kind=UNRESOLVED)
    return boundary


def _shift(boundary: Boundary, others: list[Boundary]) -> Floats:
    """(phases, d): from the nearest of the others with its phases, or else the resolution."""
    dimension = boundary.x.shape[1]
    moves = []
    for other in others:
        for order in map(list, permutations(range(len(other.phases)))):
            is_alike = tuple(other.phases[n] for n in order) == boundary.phases
            if is_alike and other.kind != UNRESOLVED:
                moves.append(abs(other.x[order] - boundary.x))
    near = [move for move in moves if move.max() <= _FURTHEST_SHIFT]
    move = min(near, key=np.sum, default=np.full_like(boundary.x, FINE[dimension]))
    if dimension == 1 or boundary.kind == THREE_PHASES:
        return move
    # In a plane the other may lie further along the same line, which is no error.
    across = abs(boundary.x[1] - boundary.x[0])
    direction = across / max(float(np.linalg.norm(across)), 1e-12)
    return np.asarray(np.minimum(np.outer(move @ direction, direction), FINE[dimension]))


def _fields(surface: Surface, names: Names) -> dict[State, str]:
    """The stable states that no boundary parts share a name."""
    fields = DisjointSet(surface.stable)
    for one, other in surface.edges:
        if (one, other) not in surface.crossings and one.symmetry == other.symmetry:
            fields.merge(one, other)
    if surface.dimension > 1:  # noise cuts small islands off a field's rim
        tree = KDTree([state.x for state in surface.stable])
        for first, second in sorted(tree.query_pairs(COARSE[surface.dimension])):
            one = surface.stable[first]
            other = surface.stable[second]
            if one.symmetry == other.symmetry:
                fields.merge(one, other)
    members: dict[State, list[State]] = {}
    for state in surface.stable:
        members.setdefault(fields[state], []).append(state)
    phases: dict[State, str] = {}
    for root, states in members.items():
        x = np.array([state.x for state in states])
        phases |= dict.fromkeys(states, names.of(root.symmetry, (x.min(0) + x.max(0)) / 2))
    return phases


def _sampled(phases: dict[State, str]) -> dict[State, str]:
    return {state: name for state, name in phases.items() if state.level != UNSAMPLED}


def _boundary(
    surface: Surface, crossing: Crossing, phases: dict[State, str], dimensions: int
) -> Boundary:
    one, other = crossing.ends
    names = phases[one], phases[other]
    if crossing.tie:
        return _tie_line(crossing.tie, names)
    x = np.array([one.x, other.x])
    errors = np.array([one.errors[:-1], other.errors[:-1]])
    if UNSAMPLED in (one.level, other.level):
        return Boundary(UNRESOLVED, crossing.ends, names, x, errors, field=None)
    found = Boundary(UNRESOLVED, crossing.ends, names, x, errors, (one.field + other.field) / 2)
    return _without_jump(found, is_smooth(surface, crossing), dimensions)


def _without_jump(boundary: Boundary, is_smooth: bool, dimensions: int) -> Boundary:
    """An unresolved stretch as a transition at one composition, if it is narrow enough."""
    one, other = boundary.states
    width = abs(boundary.x[1] - boundary.x[0])
    length = float(np.linalg.norm(width))
    blur = Crossing((one, other), tie=None).blur
    if one.symmetry == other.symmetry or not is_narrow(length, blur, len(width)):
        return boundary
    is_allowed = may_be_continuous(one.occupations, other.occupations, dimensions)
    if is_allowed and not is_smooth:
        return boundary
    return replace(
        boundary,
        kind=CONTINUOUS if is_allowed else WEAK,
        x=np.tile(boundary.x.mean(0), (2, 1)),
        errors=np.tile(np.hypot(width / 2, blur / np.sqrt(len(width))), (2, 1)),
    )


def _tie_line(tie: Tie, names: tuple[str, str]) -> Boundary:
    field = tie.sampled_field + (tie.field - tie.sampled_field) / max(tie.reach, 1)
    x = np.array([state.x + state.response[:-1] @ (field - state.field) for state in tie.states])
    unreached = [abs(state.response[:-1] @ (tie.field - field)) for state in tie.states]
    from_potentials = np.array(errors_from_potentials(tie))[:, None] / np.sqrt(len(field))
    # The two phases last side by side only over so much, and the true ends lie within that.
    from_field = np.hypot(unreached, from_potentials).clip(max=COARSE[1] / 2)
    errors = np.hypot([state.errors[:-1] for state in tie.states], from_field)
    return Boundary(FIRST_ORDER, tie.states, names, x.clip(0, 1), errors, field)


def _triangle(
    facet: tuple[State, ...], slope: Floats, sides: list[Boundary], phases: dict[State, str]
) -> Boundary:
    """`sides` join the corners 0 and 1, 0 and 2, and 1 and 2."""
    x = []
    errors = []
    for corner, ends in enumerate([[(0, 0), (1, 0)], [(0, 1), (2, 0)], [(1, 1), (2, 1)]]):
        states = [facet[corner], *(sides[side].states[end] for side, end in ends)]
        nearest = min(states, key=lambda state: float(np.linalg.norm(slope - state.field)))
        move = (nearest.response[:-1] @ (slope - nearest.field)).clip(-FINE[1], FINE[1])
        x.append((nearest.x + move).clip(0, 1))
        errors.append(np.hypot(*(sides[side].errors[end] for side, end in ends)))
    names = tuple(phases[corner] for corner in facet)
    return Boundary(THREE_PHASES, facet, names, np.array(x), np.array(errors), slope)


def _thinned(boundaries: list[Boundary]) -> list[Boundary]:
    """Many edges of a surface share a tie line or a stretch of a transition."""
    kept: dict[tuple[str, tuple[str, ...]], list[Boundary]] = {}
    for boundary in map(_rising, boundaries):
        alike = kept.setdefault((boundary.kind, boundary.phases), [])
        if all(abs(own.x - boundary.x).max() > FINE[2] / 2 for own in alike):
            alike.append(boundary)
    for alike in kept.values():
        alike.sort(key=lambda own: own.x.mean(0).tolist())
    return [boundary for alike in kept.values() for boundary in alike]


def _rising(boundary: Boundary) -> Boundary:
    """Its ends by the name of the phase, and then by x."""
    one, other = zip(boundary.phases, boundary.x.tolist(), strict=True)
    return boundary if one <= other else _reversed(boundary)


def _reversed(boundary: Boundary) -> Boundary:
    return replace(
        boundary,
        states=boundary.states[::-1],
        phases=boundary.phases[::-1],
        x=boundary.x[::-1],
        errors=boundary.errors[::-1],
    )


def _along_line(
    surface: Surface, boundaries: list[Boundary], phases: dict[State, str], dimensions: int
) -> Reading:
    """Near a transition without a jump, a cell's order comes and goes. The fields that this makes
    are no wider than the resolution, and the boundaries on their two sides are one.
    """
    ends = [sorted(edge, key=lambda end: end.x[0]) for edge in surface.crossings]
    in_order = sorted(zip(ends, surface.crossings, boundaries, strict=True), key=_lower_end)
    groups: list[list[Boundary]] = []
    dropped: list[State] = []
    latest = None
    for (low, high), edge, boundary in in_order:
        boundary = boundary if edge[0] is low else _reversed(boundary)
        if (
            latest
            and _is_flicker(latest, low)
            and FIRST_ORDER not in (boundary.kind, groups[-1][-1].kind)
        ):
            dropped += [state for state in phases if latest.x <= state.x <= low.x]
            groups[-1].append(boundary)
        else:
            groups.append([boundary])
        latest = high
    found = [_joined(group, dimensions) for group in groups]
    found = [own for own in found if not _is_within_one_phase(own)]
    kept = sorted(set(phases) - set(dropped), key=lambda state: (state.x[0], state.field[0]))
    return Reading(surface, _without_overlap(found), _sampled({own: phases[own] for own in kept}))


def _is_flicker(start: State, end: State) -> bool:
    length = abs(place(end) - place(start))[0]
    return bool(length < 2 * FINE[1] + Crossing((start, end), tie=None).blur)


def _lower_end(row: tuple[list[State], object, Boundary]) -> float:
    return float(row[0][0].x[0])


def _joined(group: list[Boundary], dimensions: int) -> Boundary:
    if len(group) == 1:
        return group[0]
    first = group[0]
    last = group[-1]
    states = first.states[0], last.states[1]
    fields = [own.field for own in group if own.field is not None]
    whole = Boundary(
        kind=UNRESOLVED,
        states=states,
        phases=(first.phases[0], last.phases[1]),
        x=np.array([state.x for state in states]),
        errors=np.array([first.errors[0], last.errors[1]]),
        field=np.mean(fields, axis=0) if len(fields) == len(group) else None,
    )
    if whole.field is None:
        return whole
    return _without_jump(whole, all(own.kind != UNRESOLVED for own in group), dimensions)


def _is_within_one_phase(boundary: Boundary) -> bool:
    one, other = boundary.states
    is_narrow = abs(one.x - other.x)[0] <= COARSE[1]
    return bool(boundary.kind == UNRESOLVED and one.symmetry == other.symmetry and is_narrow)


def _without_overlap(boundaries: list[Boundary]) -> list[Boundary]:
    """Noise can put the two ends of a narrow field or tie line in the wrong order."""
    if not boundaries:
        return []
    x = np.concatenate([boundary.x[:, 0] for boundary in boundaries])
    rising = (np.maximum.accumulate(x) + np.minimum.accumulate(x[::-1])[::-1]) / 2
    return [replace(own, x=x) for own, x in zip(boundaries, rising.reshape(-1, 2, 1), strict=True)]
