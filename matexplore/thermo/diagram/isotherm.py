"""Which runs one temperature needs next, until the hull of its free energies is settled.

1. Each facet that is too wide is sampled at its own slope, by a chain from each of its corners.
   Either they meet in a state that splits the facet, or they stay apart, and it is a tie line.
   Then each ground state is tried at its own composition.
2. A phase whose grand potential is in doubt is anchored.
3. The runs around each boundary are repeated for longer in a larger cell, and longer still if they
   neither show a clear jump nor rule one out. So are those that could hide a boundary.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.surface import (
    COARSE,
    FINE,
    JUMP,
    NARROWEST_GAP,
    UNSAMPLED,
    Crossing,
    Edge,
    Node,
    Surface,
    Tie,
    is_sampled,
    region_of,
)
from matexplore.thermo.free_energies.ground_states import GroundState
from matexplore.thermo.free_energies.integration import position
from matexplore.thermo.free_energies.sampler import Effort, Run
from matexplore.thermo.free_energies.states import (
    State,
    coexist,
    distance,
    is_still_ordering,
    separation,
)
from matexplore.thermo.free_energies.symmetry import (
    Occupations,
    is_subgroup,
    may_be_continuous,
)
from matexplore.thermo.sampling.pinning import NODES

CLEAR_JUMP = 8  # standard deviations, which no longer run will close

_MOST_ROUNDS = 16  # of new nodes at one level; halving reaches the resolution in about eight
_WIDE = 0.1  # in composition: a facet that could hide a whole phase
_NEXT_TO = 0.02  # in composition: a longer run may well move a boundary so far
_SAME_SLOPE = 0.02  # in kT
_PUSHES = 0.5, 2, 8  # in kT: the steps of the field that are tried in turn
_STEEPEST = 1000  # in kT beyond its corners' fields: such a facet is a sliver along the rim
_DOUBTFUL = 0.01  # in kT: an error of a grand potential that could change which phase is stable
_ANCHOR_NOISE = 3  # in kT, over the root of all the trials of an anchor
_WANTED_ERROR = 0.002  # of the end of a tie line


@dataclass(frozen=True, eq=False)
class Visit:
    """Chains at one field, which make a new node or one that `replaces` another."""

    field: Floats
    level: int
    starts: list[Occupations]
    replaces: Node | None = None


class Work(NamedTuple):
    """What an isotherm needs next."""

    visits: list[Visit]
    to_anchor: list[State]

    @property
    def is_empty(self) -> bool:
        return not self.visits and not self.to_anchor

    @property
    def level(self) -> int:
        """The highest level of effort in it."""
        levels = [visit.level for visit in self.visits] + [state.level for state in self.to_anchor]
        return max(levels)


class Isotherm:
    """One temperature's sampled states, with their `surface`, and the choice of the next runs.

    `survey` is the surface as the shortest runs in the smallest cells left it.
    """

    def __init__(
        self,
        beta: float,
        ground_states: Sequence[GroundState],
        disordered: Sequence[Occupations],
        efforts: Sequence[Effort],
        dimensions: int,
    ) -> None:
        """`disordered` is a random alloy at the composition of each ground state.

        The sites interact in so many `dimensions`.
        """
        self.beta = beta
        self._ground_states = ground_states
        self._disordered = disordered
        self._efforts = efforts
        self._dimensions = dimensions
        self._nodes: list[Node] = []
        self._anchors: dict[State, tuple[float, float]] = {}
        self._rounds = Counter[int]()
        self._has_tried_ground_states = False
        self.surface = self._surface()
        self.survey: Surface | None = None

    def wanted(self) -> Work:
        """The next visits, and the states to anchor. With neither, it is done."""
        visits = self._refinements()
        if not visits:
            visits = self._ground_state_trials()
        if visits:
            return Work(visits=visits, to_anchor=self._unanchored_phases())
        if doubtful := self._doubtful_states():
            return Work(visits=[], to_anchor=doubtful)
        if self.survey is None:
            self.survey = self.surface
        return Work(visits=self._repeats(), to_anchor=[])

    def runs(self, visit: Visit) -> list[Run]:
        return [Run(start, self.beta, visit.field, visit.level) for start in visit.starts]

    def anchor_run(self, state: State) -> Run:
        return Run(state.occupations, self.beta, state.field, _anchor_level(state))

    def add(
        self, reached: dict[Visit, list[State | None]], anchors: dict[State, tuple[float, float]]
    ) -> None:
        """Take in the states that the visits' chains reached, and the new anchors."""
        self._rounds.update({visit.level for visit in reached if visit.replaces is None})
        for visit, states in reached.items():
            if visit.replaces is not None:
                self._nodes.remove(visit.replaces)
            self._nodes.append(
                Node(visit.field, visit.level, _distinct_states(visit.starts, states))
            )
        self._anchors |= anchors
        self.surface = self._surface()

    def _surface(self) -> Surface:
        return Surface(self._nodes, self._anchors, self._ground_states, self.beta)

    def _refinements(self) -> list[Visit]:
        """Visits to each facet that is too wide, is a triangle, or has a tie line out of reach."""
        surface = self.surface
        visits: list[Visit] = []
        taken = _TakenFields(self._nodes, surface.dimension)
        for facet, slope in zip(surface.facets, surface.hull.slopes, strict=True):
            edges = list(combinations(facet, 2))
            crossings = [surface.crossings[edge] for edge in edges if edge in surface.crossings]
            ties = [crossing.tie for crossing in crossings if crossing.tie]
            to_split = [edge for edge in edges if self._needs_splitting(edge)]
            is_triangle = len(edges) > 1 and len(ties) == len(edges)
            if not (to_split or is_triangle or any(tie.reach > 1 for tie in ties)):
                continue
            level = 1 if all(corner.level >= 1 for corner in facet) else 0
            for crossing in crossings:
                level = max(level, _level_of(crossing))
            if self._rounds[level] >= _MOST_ROUNDS:
                continue
            for field in self._next_fields(facet, slope, to_split, level=level, taken=taken):
                visits.append(Visit(field, level, starts=self._starts(facet, field, level)))
        return visits

    def _ground_state_trials(self) -> list[Visit]:
        """Once, a chain from each ground state that is not yet seen at its own composition.

        Just below its highest temperature, a phase is narrower than the spacing of the states.
        """
        if self._has_tried_ground_states:
            return []
        self._has_tried_ground_states = True
        surface = self.surface
        visits = []
        for ground in self._ground_states:
            alike = [
                state for state in surface.states if state.symmetry == ground.occupations.symmetry
            ]
            if all(np.linalg.norm(state.x - ground.x) > FINE[surface.dimension] for state in alike):
                visits.append(
                    Visit(surface.hull.slope_at(ground.x), level=0, starts=[ground.occupations])
                )
        return visits

    def _needs_splitting(self, edge: Edge) -> bool:
        """Whether a state between its ends is still to be sought."""
        dimension = self.surface.dimension
        if (crossing := self.surface.crossings.get(edge)) is None:
            spacing = COARSE[dimension] if is_sampled(edge) else FINE[dimension]
            return distance(*edge) > spacing
        if crossing.tie:
            return False
        return crossing.width > FINE[dimension] + crossing.fluctuation or crossing.has_jump

    def _next_fields(
        self,
        facet: Sequence[State],
        slope: Floats,
        to_split: list[Edge],
        level: int,
        taken: "_TakenFields",
    ) -> list[Floats]:
        """The fields at which to sample a facet.

        That is its slope. If the slope is mostly noise, or has not split the facet, they lie
        between the fields of its corners.
        """
        sampled = [corner for corner in facet if corner.level != UNSAMPLED]
        edges = to_split or combinations(facet, 2)
        width = max(distance(*edge) for edge in edges)
        resolution = 0.5 / (self._efforts[level].sites * max(width, 1e-3))  # of a cell of this size
        is_slope_useful = not to_split or width > _WIDE or not is_sampled(facet)
        steepness = min((abs(slope - corner.field).max() for corner in sampled), default=0)
        is_sliver = steepness > _STEEPEST and is_sampled(facet)
        near = max(resolution, _SAME_SLOPE)
        if is_slope_useful and not is_sliver and taken.claim(slope, level, near=near):
            return [slope]

        if not to_split:
            return []
        sampled_edges = [edge for edge in to_split if is_sampled(edge)]
        if not sampled_edges:
            return _towards_unsampled(facet, slope, level, taken)
        widest = max(sampled_edges, key=lambda edge: distance(*edge))
        if widest in self.surface.crossings and len(slope) == 1:
            one, other = self.surface.steepest_step(widest)
            parts = [0.5, 0.25, 0.75]
        else:
            one, other = widest
            parts = [0.5]
        step = other.field - one.field
        near = max(resolution, 0.1 * float(np.linalg.norm(step)))
        fields = [one.field + part * step for part in parts]
        return [field for field in fields if taken.claim(field, level, near=near)]

    def _starts(self, facet: Sequence[State], field: Floats, level: int) -> list[Occupations]:
        """The phases in which a facet's chains begin: those of its corners.

        A wide one also gets the lowest ground state at this field, and a random alloy.
        """
        starts = _distinct_starts(facet)
        if level > 0 or max(distance(*edge) for edge in combinations(facet, 2)) <= _WIDE:
            return starts
        grand_energies = [
            self.beta * ground.energy - field @ ground.x for ground in self._ground_states
        ]
        lowest = int(np.argmin(grand_energies))
        for extra in self._ground_states[lowest].occupations, self._disordered[lowest]:
            if all(extra.symmetry != start.symmetry for start in starts):
                starts.append(extra)
        return starts

    def _doubts(self) -> dict[State, float]:
        """The errors of the states that may be stable, where an anchor would be much surer."""
        surface = self.surface
        doubts = {}
        for state, height in zip(surface.states, surface.heights(), strict=True):
            error = surface.error(state)
            is_loose = error > max(_DOUBTFUL, 2 * self._anchor_noise(state))
            if is_loose and height < 2 * error and not self._is_anchored(state):
                doubts[state] = error
        return doubts

    def _unanchored_phases(self) -> list[State]:
        """One state of each symmetry whose grand potential is in doubt throughout."""
        surface = self.surface
        doubts = self._doubts()
        known = {state.symmetry for state in surface.states if surface.error(state) <= _DOUBTFUL}
        known |= {state.symmetry for state in self._anchors}
        unknown = {state: doubt for state, doubt in doubts.items() if state.symmetry not in known}
        return _best_to_anchor(unknown, group_of=lambda state: state.symmetry)

    def _doubtful_states(self) -> list[State]:
        """The states to anchor next.

        First come those that may be stable, and then those that leave a tie line or a phase
        uncertain.
        """
        surface = self.surface
        doubts = self._doubts()
        if not doubts:
            pairs = chain(self._uncertain_boundaries(), surface.nearly_stable)
            for state in chain.from_iterable(pairs):
                is_loose = surface.error(state) > 1.5 * self._anchor_noise(state)
                if is_loose and not self._is_anchored(state):
                    doubts[state] = surface.error(state)
        return _best_to_anchor(doubts, group_of=region_of)

    def _uncertain_boundaries(self) -> Iterator[Edge]:
        """The tie lines that the grand potentials' errors move, and the gaps that they may open."""
        for edge, crossing in self.surface.crossings.items():
            if crossing.tie:
                if max(errors_from_potentials(crossing.tie)) > _WANTED_ERROR:
                    yield crossing.tie.states
            elif self._needs_splitting(edge) and is_sampled(edge):
                yield edge

    def _is_anchored(self, state: State) -> bool:
        """Whether a state like it has an anchor. If that has left a doubt, so would another."""
        alike = (anchored for anchored in self._anchors if anchored.symmetry == state.symmetry)
        near = (anchored for anchored in alike if distance(anchored, state) < COARSE[len(state.x)])
        return any(anchored.level >= _anchor_level(state) for anchored in near)

    def _anchor_noise(self, state: State) -> float:
        """About the error that an anchor of this state would have, in kT."""
        trials = NODES * state.sites * self._efforts[_anchor_level(state)].sweeps
        return float(_ANCHOR_NOISE / np.sqrt(trials))

    def _repeats(self) -> list[Visit]:
        """Visits with more effort, to the nodes at each boundary and to those that may hide one."""
        surface = self.surface
        repeats: dict[Node, Visit] = {}
        for crossing in surface.crossings.values():
            if not is_sampled(crossing.ends):
                continue
            nodes, level = self._nodes_to_repeat(crossing)
            sides = crossing.tie.states if crossing.tie else crossing.ends
            for node in nodes:
                if node.level < level and node not in repeats:
                    starts = _distinct_starts([*sides, *node.states])
                    repeats[node] = Visit(node.field, level, starts, replaces=node)
        for state, phases in self._may_hide_boundary():
            node = surface.node_of[state]
            if node.level == 0 and node not in repeats:
                repeats[node] = Visit(
                    node.field, level=1, starts=_distinct_starts(phases), replaces=node
                )
        return list(repeats.values())

    def _nodes_to_repeat(self, crossing: Crossing) -> tuple[list[Node], int]:
        """The nodes that decide a boundary, and the level of effort that they should reach next."""
        tie = crossing.tie
        if tie and separation(*tie.states) >= CLEAR_JUMP:
            return [self.surface.node_of[state] for state in tie.states], 1
        nodes = nodes_around(self.surface, crossing)
        if self._is_kind_known(crossing) or any(node.level == 0 for node in nodes):
            return nodes, 1
        return nodes, len(self._efforts) - 1

    def _may_hide_boundary(self) -> Iterator[tuple[State, Sequence[State]]]:
        """States that may hide a boundary, each with the phases that could meet there."""
        surface = self.surface
        for pair in surface.nearly_stable:
            for state in pair:
                yield state, pair
        for state in surface.stable:
            if state.fluctuation > COARSE[surface.dimension]:  # it may go to and fro across a gap
                corners = chain.from_iterable(facet for facet in surface.facets if state in facet)
                yield state, [corner for corner in corners if corner is not state]

    def _is_kind_known(self, crossing: Crossing) -> bool:
        """Whether the crossing has no jump, or symmetry says that it must have one."""
        surface = self.surface
        one, other = (end.occupations for end in crossing.ends)
        if one.symmetry != other.symmetry and not may_be_continuous(one, other, self._dimensions):
            return bool(crossing.tie) or is_narrow(
                crossing.width, crossing.fluctuation, surface.dimension
            )
        if crossing.tie or _both_sides(surface, crossing):
            return False
        # A composition that wanders further may be that of a chain on its way across a gap.
        return crossing.fluctuation <= FINE[surface.dimension] and is_smooth(surface, crossing)


class _TakenFields:
    """The fields at which there is a node, or is about to be."""

    def __init__(self, nodes: Sequence[Node], dimension: int) -> None:
        self._fields = np.reshape([node.field for node in nodes], (-1, dimension))
        self._levels = np.array([node.level for node in nodes])

    def claim(self, field: Floats, level: int, near: float) -> bool:
        """Take the field and return True, unless one within `near` has had as much effort."""
        is_near = np.linalg.norm(self._fields - field, axis=1) <= near
        if (is_near & (self._levels >= level)).any():
            return False
        self._fields = np.vstack([self._fields, field])
        self._levels = np.append(self._levels, level)
        return True


def _towards_unsampled(
    facet: Sequence[State], slope: Floats, level: int, taken: _TakenFields
) -> list[Floats]:
    """Where no chain settled at a facet's slope, a field that favours each of its ground states."""
    middle = np.mean([corner.x for corner in facet], axis=0)
    claimed = []
    for corner in facet:
        if corner.level == UNSAMPLED:
            direction = (corner.x - middle) / np.linalg.norm(corner.x - middle)
            fields = (slope + step * direction for step in _PUSHES)
            for field in fields:
                if taken.claim(field, level, near=_PUSHES[0] / 2):
                    claimed.append(field)
                    break
    return claimed


def nodes_around(surface: Surface, crossing: Crossing) -> list[Node]:
    """The nodes of a crossing's ends and tie, those between, and those next to an end."""
    one, other = crossing.ends
    states = [one, other]
    if crossing.tie:
        states += crossing.tie.states
    nodes = [surface.node_of[state] for state in states] + surface.nodes_between(one, other)
    offsets = surface.positions[:, None] - [position(one), position(other)]
    is_next_to_end = np.linalg.norm(offsets, axis=2).min(1) < _NEXT_TO
    nodes += [surface.node_of[surface.states[row]] for row in np.flatnonzero(is_next_to_end)]
    return list(dict.fromkeys(nodes))


def is_smooth(surface: Surface, crossing: Crossing) -> bool:
    """Whether a crossing is narrow, has no jump, and chains from its two sides came together."""
    if not is_narrow(crossing.width, crossing.fluctuation, surface.dimension) or crossing.has_jump:
        return False
    return not any(coexist(*pair, least=JUMP) for pair in _both_sides(surface, crossing))


def _both_sides(surface: Surface, crossing: Crossing) -> list[Edge]:
    """The pairs of chains near a crossing that kept its two symmetries at one field."""
    sides = {end.symmetry for end in crossing.ends}
    nodes = nodes_around(surface, crossing)
    pairs = (pair for node in nodes for pair in combinations(node.states, 2))
    return [(one, other) for one, other in pairs if {one.symmetry, other.symmetry} == sides]


def is_narrow(width: float, fluctuation: float, dimension: int) -> bool:
    """Whether a stretch is too short to hold anything that the cell could show."""
    return width <= 2.5 * (FINE[dimension] + fluctuation)


def errors_from_potentials(tie: Tie) -> list[float]:
    """How far the error of the two grand potentials moves each end of the tie line."""
    across = tie.states[1].x - tie.states[0].x
    shift = tie.error * across / max(float(across @ across), 1e-12)
    return [float(np.linalg.norm(state.susceptibility @ shift)) for state in tie.states]


def _best_to_anchor(
    doubts: dict[State, float], group_of: Callable[[State], Hashable]
) -> list[State]:
    """From each group's most doubtful states the most ordered, for which pinning is surest."""
    groups: dict[Hashable, list[State]] = {}
    for state in doubts:
        groups.setdefault(group_of(state), []).append(state)
    chosen = []
    for states in groups.values():
        worst = max(doubts[state] for state in states)
        doubtful = [state for state in states if doubts[state] > worst / 2]
        chosen.append(
            min(doubtful, key=lambda state: (state.is_critical, state.occupations.entropy))
        )
    return chosen


def _anchor_level(state: State) -> int:
    """The effort for an anchor. The longest runs are for slow ordering, which pinning prevents."""
    return min(state.level, 1)


def _level_of(crossing: Crossing) -> int:
    if crossing.tie:
        return crossing.tie.level
    return max(end.level for end in crossing.ends)


def _distinct_starts(states: Iterable[State]) -> list[Occupations]:
    """The states' phases, without those that would begin a chain as an earlier one does."""
    kept: list[State] = []
    for state in states:
        alike = (earlier for earlier in kept if earlier.symmetry == state.symmetry)
        if all(distance(earlier, state) > NARROWEST_GAP for earlier in alike):
            kept.append(state)
    return [state.occupations for state in kept]


def _distinct_states(starts: list[Occupations], ends: list[State | None]) -> tuple[State, ...]:
    """The different states in which a visit's chains ended. Those that ended alike are pooled.

    Order that grows from many nuclei is slow to spread and keeps faults. So a chain in which it has
    to grow is left out, if another had that order from its start.
    """
    chains = [(start, end) for start, end in zip(starts, ends, strict=True) if end]
    lasting = {end.symmetry for start, end in chains if end.symmetry == start.symmetry}
    kept: list[State] = []
    for start, state in chains:
        has_melted = is_subgroup(start.lattice, low=start.symmetry, high=state.symmetry)
        has_grown = state.symmetry != start.symmetry and not has_melted
        if has_grown and state.symmetry in lasting:
            continue
        for row, earlier in enumerate(kept):
            if earlier.symmetry == state.symmetry and separation(earlier, state) < JUMP:
                kept[row] = earlier.pooled(state)
                break
        else:
            kept.append(state)
    return tuple(
        state for state in kept if not any(is_still_ordering(state, other) for other in kept)
    )
