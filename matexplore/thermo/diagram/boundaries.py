"""The fields and boundaries that a settled hull shows, each with its kind and its errors."""

from dataclasses import dataclass, replace
from itertools import combinations, permutations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.isotherm import errors_from_potentials, is_narrow, is_smooth
from matexplore.thermo.diagram.names import DISORDERED, Names
from matexplore.thermo.diagram.surface import (
    COARSE,
    FINE,
    UNSAMPLED,
    Crossing,
    Surface,
    Tie,
    is_sampled,
)
from matexplore.thermo.free_energies.integration import position
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import may_be_continuous

FIRST_ORDER = "first order"
THREE_PHASES = "three phases"
CONTINUOUS = "continuous"
WEAK = "weak"
UNRESOLVED = "unresolved"

_FURTHEST_SHIFT = 0.1  # in composition: a boundary that is further away is another one

# A triangle's sides join its corners 0 and 1, 0 and 2, and 1 and 2. Each corner is so the
# (side, end) of two of them.
_ENDS_AT_CORNER = [[(0, 0), (1, 0)], [(0, 1), (2, 0)], [(1, 1), (2, 1)]]


@dataclass(frozen=True, eq=False)
class Boundary:
    """A boundary between two phases or three, whose ends have x and errors: (phases, d).

    A transition without a jump has both ends in one place. `field` is None where it is not known.
    """

    kind: str
    states: tuple[State, ...]
    phases: tuple[str, ...]
    x: Floats
    errors: Floats
    field: Floats | None


@dataclass(frozen=True, eq=False)
class SolvedIsotherm:
    """A hull's `boundaries`, and the name of the phase of each stable state that was sampled.

    Along one composition both come in rising order.
    """

    surface: Surface
    boundaries: list[Boundary]
    phases: dict[State, str]


def boundaries_of(surface: Surface, names: Names, dimensions: int) -> SolvedIsotherm:
    """Name a hull's phases and classify its boundaries. The sites interact in `dimensions`."""
    if dimensions == 1:
        return _of_one_dimension(surface)
    phases = _phase_names(surface, names)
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
    all_boundaries = _thinned(list(boundaries.values())) + triangles
    return SolvedIsotherm(surface, all_boundaries, _sampled(phases))


def _of_one_dimension(surface: Surface) -> SolvedIsotherm:
    """An isotherm with one phase, and an unresolved stretch wherever no state was sampled.

    Sites that interact along one line have no transition above 0 K, though a cell may order.
    """
    stable = sorted(surface.stable, key=lambda state: state.x.tolist())
    gaps = []
    for edge, crossing in surface.crossings.items():
        if crossing.width > COARSE[surface.dimension]:
            ends = tuple(sorted(edge, key=stable.index))
            x = np.array([end.x for end in ends])
            errors = np.array([end.x_errors for end in ends])
            gaps.append(
                Boundary(
                    UNRESOLVED,
                    states=ends,
                    phases=(DISORDERED, DISORDERED),
                    x=x,
                    errors=errors,
                    field=None,
                )
            )
    gaps.sort(key=lambda gap: gap.x.tolist())
    return SolvedIsotherm(surface, gaps, _sampled(dict.fromkeys(stable, DISORDERED)))


def with_size_errors(
    isotherm: SolvedIsotherm, smaller: SolvedIsotherm, dimensions: int
) -> SolvedIsotherm:
    """Add to each boundary's errors how far it has moved from where `smaller` cells had it.

    A cell of four times the sites halves such a shift or better, so no more than that is left.
    """
    boundaries = []
    for boundary in isotherm.boundaries:
        errors = np.hypot(boundary.errors, _size_shift(boundary, smaller.boundaries))
        boundaries.append(_unless_unproven(replace(boundary, errors=errors), dimensions))
    return replace(isotherm, boundaries=boundaries)


def _unless_unproven(boundary: Boundary, dimensions: int) -> Boundary:
    """The boundary, but unresolved if it is a tie line that is narrower than its errors.

    Such a gap is no evidence against a continuous transition, where symmetry allows one.
    """
    if boundary.kind != FIRST_ORDER:
        return boundary
    one, other = (state.occupations for state in boundary.states)
    is_narrow = np.linalg.norm(boundary.x[1] - boundary.x[0]) < np.linalg.norm(boundary.errors)
    if is_narrow and may_be_continuous(one, other, dimensions):
        return replace(boundary, kind=UNRESOLVED)
    return boundary


def _size_shift(boundary: Boundary, others: list[Boundary]) -> Floats:
    """(phases, d): how far the nearest of the others with its phases is, or else the resolution."""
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


def _phase_names(surface: Surface, names: Names) -> dict[State, str]:
    """The name of each stable state's phase. The states that no boundary parts share one."""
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
    """A crossing as a tie line, a transition without a jump, or an unresolved stretch."""
    one, other = crossing.ends
    names = phases[one], phases[other]
    if crossing.tie:
        return _tie_line(crossing.tie, names)
    x = np.array([one.x, other.x])
    errors = np.array([one.x_errors, other.x_errors])
    stretch = Boundary(
        UNRESOLVED, states=crossing.ends, phases=names, x=x, errors=errors, field=None
    )
    if not is_sampled(crossing.ends):
        return stretch
    stretch = replace(stretch, field=(one.field + other.field) / 2)
    return _without_jump(stretch, is_smooth(surface, crossing), dimensions)


def _without_jump(boundary: Boundary, is_smooth: bool, dimensions: int) -> Boundary:
    """An unresolved stretch as a transition at one composition, if it is narrow enough."""
    one, other = boundary.states
    width = abs(boundary.x[1] - boundary.x[0])
    length = float(np.linalg.norm(width))
    fluctuation = max(one.fluctuation, other.fluctuation)
    if one.symmetry == other.symmetry or not is_narrow(length, fluctuation, len(width)):
        return boundary
    is_allowed = may_be_continuous(one.occupations, other.occupations, dimensions)
    if is_allowed and not is_smooth:
        return boundary
    return replace(
        boundary,
        kind=CONTINUOUS if is_allowed else WEAK,
        x=np.tile(boundary.x.mean(0), (2, 1)),
        errors=np.tile(np.hypot(width / 2, fluctuation / np.sqrt(len(width))), (2, 1)),
    )


def _tie_line(tie: Tie, names: tuple[str, str]) -> Boundary:
    """The first-order boundary, with its ends moved by linear response toward the tie's field."""
    field = tie.sampled_field + (tie.field - tie.sampled_field) / max(tie.reach, 1)
    x = np.array([state.x + state.susceptibility @ (field - state.field) for state in tie.states])
    unreached = [abs(state.susceptibility @ (tie.field - field)) for state in tie.states]
    from_potentials = np.array(errors_from_potentials(tie))[:, None] / np.sqrt(len(field))
    # The two phases last side by side only over so much, and the true ends lie within that.
    from_field = np.hypot(unreached, from_potentials).clip(max=COARSE[1] / 2)
    errors = np.hypot([state.x_errors for state in tie.states], from_field)
    return Boundary(
        FIRST_ORDER, states=tie.states, phases=names, x=x.clip(0, 1), errors=errors, field=field
    )


def _triangle(
    facet: tuple[State, ...], slope: Floats, sides: list[Boundary], phases: dict[State, str]
) -> Boundary:
    """The three-phase triangle of a facet whose `sides` are all tie lines."""
    x = []
    errors = []
    for corner, ends in enumerate(_ENDS_AT_CORNER):
        states = [facet[corner], *(sides[side].states[end] for side, end in ends)]
        nearest = min(states, key=lambda state: float(np.linalg.norm(slope - state.field)))
        move = (nearest.susceptibility @ (slope - nearest.field)).clip(-FINE[1], FINE[1])
        x.append((nearest.x + move).clip(0, 1))
        errors.append(np.hypot(*(sides[side].errors[end] for side, end in ends)))
    names = tuple(phases[corner] for corner in facet)
    return Boundary(
        THREE_PHASES,
        states=facet,
        phases=names,
        x=np.array(x),
        errors=np.array(errors),
        field=slope,
    )


def _thinned(boundaries: list[Boundary]) -> list[Boundary]:
    """The boundaries without near repeats, since many edges share a tie line or a transition."""
    kept: dict[tuple[str, tuple[str, ...]], list[Boundary]] = {}
    for boundary in map(_in_standard_order, boundaries):
        alike = kept.setdefault((boundary.kind, boundary.phases), [])
        if all(abs(other.x - boundary.x).max() > FINE[2] / 2 for other in alike):
            alike.append(boundary)
    for alike in kept.values():
        alike.sort(key=lambda other: other.x.mean(0).tolist())
    return [boundary for alike in kept.values() for boundary in alike]


def _in_standard_order(boundary: Boundary) -> Boundary:
    """The boundary with its ends sorted by the name of the phase, and then by x."""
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
) -> SolvedIsotherm:
    """A binary's isotherm, from the boundary of each crossing, with all in rising order.

    Near a transition without a jump, a cell's order comes and goes. The fields that this makes are
    no wider than the resolution, and the boundaries on their two sides are one.
    """
    oriented: list[tuple[State, State, Boundary]] = []
    for (one, other), boundary in zip(surface.crossings, boundaries, strict=True):
        if one.x[0] <= other.x[0]:
            oriented.append((one, other, boundary))
        else:
            oriented.append((other, one, _reversed(boundary)))
    oriented.sort(key=_lower_end)

    groups: list[list[Boundary]] = []
    dropped: list[State] = []
    last_high = None
    for low, high, boundary in oriented:
        if (
            last_high
            and _is_flicker(last_high, low)
            and FIRST_ORDER not in (boundary.kind, groups[-1][-1].kind)
        ):
            dropped += [state for state in phases if last_high.x <= state.x <= low.x]
            groups[-1].append(boundary)
        else:
            groups.append([boundary])
        last_high = high
    joined = [_joined(group, dimensions) for group in groups]
    real = [boundary for boundary in joined if not _is_within_one_phase(boundary)]
    kept = sorted(set(phases) - set(dropped), key=lambda state: (state.x[0], state.field[0]))
    kept_phases = {state: phases[state] for state in kept}
    return SolvedIsotherm(surface, _without_overlap(real), _sampled(kept_phases))


def _is_flicker(start: State, end: State) -> bool:
    """Whether the field between two states is too narrow for the cell to resolve."""
    length = abs(position(end) - position(start))[0]
    return bool(length < 2 * FINE[1] + max(start.fluctuation, end.fluctuation))


def _lower_end(row: tuple[State, State, Boundary]) -> float:
    low, _, _ = row
    return float(low.x[0])


def _joined(group: list[Boundary], dimensions: int) -> Boundary:
    """One boundary in place of several that follow each other."""
    if len(group) == 1:
        return group[0]
    first = group[0]
    last = group[-1]
    states = first.states[0], last.states[1]
    fields = [boundary.field for boundary in group if boundary.field is not None]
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
    return _without_jump(whole, all(boundary.kind != UNRESOLVED for boundary in group), dimensions)


def _is_within_one_phase(boundary: Boundary) -> bool:
    one, other = boundary.states
    is_narrow = abs(one.x - other.x)[0] <= COARSE[1]
    return bool(boundary.kind == UNRESOLVED and one.symmetry == other.symmetry and is_narrow)


def _without_overlap(boundaries: list[Boundary]) -> list[Boundary]:
    """The boundaries with rising ends. Noise can swap those of a narrow field or tie line."""
    if not boundaries:
        return []
    x = np.concatenate([boundary.x[:, 0] for boundary in boundaries])
    highest_so_far = np.maximum.accumulate(x)
    lowest_to_come = np.minimum.accumulate(x[::-1])[::-1]
    rising = (highest_so_far + lowest_to_come) / 2
    pairs = zip(boundaries, rising.reshape(-1, 2, 1), strict=True)
    return [replace(boundary, x=ends) for boundary, ends in pairs]
