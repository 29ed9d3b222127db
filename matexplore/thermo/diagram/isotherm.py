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
from itertools import chain, combinations, islice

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
    region_of,
)
from matexplore.thermo.free_energies.ground_states import GroundState
from matexplore.thermo.free_energies.integration import place
from matexplore.thermo.free_energies.pinning import NODES
from matexplore.thermo.free_energies.sampler import Effort, Run
from matexplore.thermo.free_energies.states import State, coexist, distance, lags, separation
from matexplore.thermo.free_energies.symmetry import (
    Occupations,
    is_subgroup,
    may_be_continuous,
)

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


class Isotherm:
    """`survey` is the surface as the shortest runs in the smallest cells left it."""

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
        self._has_challenged = False
        self.surface = self._surface()
        self.survey: Surface | None = None

    def wanted(self) -> tuple[list[Visit], list[State]]:
        """The next visits, and the states to anchor. With neither, it is done."""
        if visits := self._refinements() or self._challenges():
            return visits, self._unanchored_phases()
        if doubtful := self._doubtful_states():
            return [], doubtful
        self.survey = self.survey or self.surface
        return self._repeats(), []

    def runs(self, visit: Visit) -> list[Run]:
        return [Run(start, self.beta, visit.field, visit.level) for start in visit.starts]

    def anchor_run(self, state: State) -> Run:
        return Run(state.occupations, self.beta, state.field, _anchor_level(state))

    def add(
        self, found: dict[Visit, list[State | None]], anchors: dict[State, tuple[float, float]]
    ) -> None:
        self._rounds.update({visit.level for visit in found if visit.replaces is None})
        for visit, states in found.items():
            if visit.replaces is not None:
                self._nodes.remove(visit.replaces)
            self._nodes.append(Node(visit.field, visit.level, _distinct(visit.starts, states)))
        self._anchors |= anchors
        self.surface = self._surface()

    def _surface(self) -> Surface:
        return Surface(self._nodes, self._anchors, self._ground_states, self.beta)

    def _refinements(self) -> list[Visit]:
        surface = self.surface
        visits: list[Visit] = []
        taken = _Fields(self._nodes, surface.dimension)
        for facet, slope in zip(surface.facets, surface.hull.slopes, strict=True):
            edges = list(combinations(facet, 2))
            crossings = [surface.crossings[edge] for edge in edges if edge in surface.crossings]
            ties = [crossing.tie for crossing in crossings if crossing.tie]
            rough = [edge for edge in edges if self._is_rough(edge)]
            is_triangle = len(ties) == len(edges) > 1
            if not (rough or is_triangle or any(tie.reach > 1 for tie in ties)):
                continue
            least = min(1, *(corner.level for corner in facet))
            level = max([0, least, *map(_level, crossings)])
            if self._rounds[level] >= _MOST_ROUNDS:
                continue
            for field in self._fields(facet, slope, rough, level, taken):
                visits.append(Visit(field, level, self._starts(facet, field, level)))
        return visits

    def _challenges(self) -> list[Visit]:
        """Once, a chain from each ground state that is not yet seen at its own composition.

        Just below its highest temperature, a phase is narrower than the spacing of the states.
        """
        if self._has_challenged:
            return []
        self._has_challenged = True
        surface = self.surface
        visits = []
        for own in self._ground_states:
            alike = [one for one in surface.states if one.symmetry == own.occupations.symmetry]
            if all(np.linalg.norm(one.x - own.x) > FINE[surface.dimension] for one in alike):
                visits.append(Visit(surface.hull.slope_at(own.x), 0, [own.occupations]))
        return visits

    def _is_rough(self, edge: Edge) -> bool:
        """Whether a state between its ends is still to be sought."""
        dimension = self.surface.dimension
        if (crossing := self.surface.crossings.get(edge)) is None:
            is_rim = UNSAMPLED in (edge[0].level, edge[1].level)
            return distance(*edge) > (FINE if is_rim else COARSE)[dimension]
        if crossing.tie:
            return False
        return crossing.width > FINE[dimension] + crossing.blur or crossing.has_jump

    def _fields(
        self, facet: Sequence[State], slope: Floats, rough: list[Edge], level: int, taken: "_Fields"
    ) -> list[Floats]:
        """Its slope. If that is mostly noise or has not split it, some between its ends' fields."""
        sampled = [corner for corner in facet if corner.level != UNSAMPLED]
        width = max(distance(*edge) for edge in rough or combinations(facet, 2))
        unseen = 0.5 / (self._efforts[level].sites * max(width, 1e-3))  # by a cell of this size
        is_telling = not rough or width > _WIDE or len(sampled) < len(facet)
        steepness = min((abs(slope - corner.field).max() for corner in sampled), default=0)
        is_sliver = steepness > _STEEPEST and len(sampled) == len(facet)
        if is_telling and not is_sliver and taken.claim(slope, level, max(unseen, _SAME_SLOPE)):
            return [slope]

        is_open = bool(rough)
        rough = [edge for edge in rough if UNSAMPLED not in (edge[0].level, edge[1].level)]
        if not rough:
            return _towards_unsampled(facet, slope, level, taken) if is_open else []
        one, other = edge = max(rough, key=lambda edge: distance(*edge))
        parts = [0.5]
        if edge in self.surface.crossings and len(slope) == 1:
            one, other = self.surface.steepest_step(edge)
            parts = [0.5, 0.25, 0.75]
        step = other.field - one.field
        near = max(unseen, 0.1 * float(np.linalg.norm(step)))
        fields = [one.field + part * step for part in parts]
        return [field for field in fields if taken.claim(field, level, near)]

    def _starts(self, facet: Sequence[State], field: Floats, level: int) -> list[Occupations]:
        """Its corners. In a wide one, the ground state and a random alloy also challenge them."""
        starts = [corner.occupations for corner in _unlike(facet)]
        if level > 0 or max(distance(*edge) for edge in combinations(facet, 2)) <= _WIDE:
            return starts
        grand = [self.beta * own.energy - field @ own.x for own in self._ground_states]
        coldest = int(np.argmin(grand))
        for challenger in self._ground_states[coldest].occupations, self._disordered[coldest]:
            if all(challenger.symmetry != start.symmetry for start in starts):
                starts.append(challenger)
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
        known = {own.symmetry for own in surface.states if surface.error(own) <= _DOUBTFUL}
        known |= {state.symmetry for state in self._anchors}
        unknown = {own: doubt for own, doubt in doubts.items() if own.symmetry not in known}
        return _best_to_anchor(unknown, group_of=lambda state: state.symmetry)

    def _doubtful_states(self) -> list[State]:
        """Those that may be stable, and then those that leave a tie line or a phase uncertain."""
        surface = self.surface
        doubts = self._doubts()
        if not doubts:
            for state in chain(*self._uncertain_boundaries(), *surface.close_calls):
                is_loose = surface.error(state) > 1.5 * self._anchor_noise(state)
                if is_loose and not self._is_anchored(state):
                    doubts[state] = surface.error(state)
        return _best_to_anchor(doubts, group_of=region_of)

    def _uncertain_boundaries(self) -> Iterator[Edge]:
        """An error of the grand potentials moves a tie line's ends, and can open a false gap."""
        for edge, crossing in self.surface.crossings.items():
            if crossing.tie:
                if max(errors_from_potentials(crossing.tie)) > _WANTED_ERROR:
                    yield crossing.tie.states
            elif self._is_rough(edge) and UNSAMPLED not in (end.level for end in edge):
                yield edge

    def _is_anchored(self, state: State) -> bool:
        """Whether one like it is. If that has left a doubt, so would another."""
        alike = (own for own in self._anchors if own.symmetry == state.symmetry)
        near = (own for own in alike if distance(own, state) < COARSE[len(state.x)])
        return any(own.level >= _anchor_level(state) for own in near)

    def _anchor_noise(self, state: State) -> float:
        trials = NODES * state.sites * self._efforts[_anchor_level(state)].sweeps
        return float(_ANCHOR_NOISE / np.sqrt(trials))

    def _repeats(self) -> list[Visit]:
        surface = self.surface
        repeats: dict[Node, Visit] = {}
        for crossing in surface.crossings.values():
            if any(end.level == UNSAMPLED for end in crossing.ends):
                continue
            tie = crossing.tie
            is_clear = tie is not None and separation(*tie.states) >= CLEAR_JUMP
            nodes = nodes_around(surface, crossing)
            if tie and is_clear:
                nodes = [surface.node_of[state] for state in tie.states]
            is_decided = is_clear or self._is_kind_known(crossing)
            least = min(node.level for node in nodes)
            level = 1 if is_decided or least == 0 else len(self._efforts) - 1
            for node in nodes:
                if node.level < level and node not in repeats:
                    sides = _unlike([*(tie.states if tie else crossing.ends), *node.states])
                    starts = [side.occupations for side in sides]
                    repeats[node] = Visit(node.field, level, starts, replaces=node)
        for state, phases in self._suspects():
            node = surface.node_of[state]
            if node.level == 0:
                starts = [phase.occupations for phase in _unlike(phases)]
                repeats.setdefault(node, Visit(node.field, 1, starts, replaces=node))
        return list(repeats.values())

    def _suspects(self) -> Iterator[tuple[State, Sequence[State]]]:
        """States that may hide a boundary, each with the phases that could meet there."""
        surface = self.surface
        for pair in surface.close_calls:
            yield from ((state, pair) for state in pair)
        for state in surface.stable:
            if state.blur > COARSE[surface.dimension]:  # it may go to and fro across a gap
                corners = chain(*(facet for facet in surface.facets if state in facet))
                yield state, [own for own in corners if own is not state]

    def _is_kind_known(self, crossing: Crossing) -> bool:
        """Whether it has no jump, or symmetry says that it must have one."""
        surface = self.surface
        one, other = (end.occupations for end in crossing.ends)
        if one.symmetry != other.symmetry and not may_be_continuous(one, other, self._dimensions):
            return bool(crossing.tie) or is_narrow(crossing.width, crossing.blur, surface.dimension)
        if crossing.tie or _both_sides(surface, crossing):
            return False
        # A composition that wanders further may be that of a chain on its way across a gap.
        return crossing.blur <= FINE[surface.dimension] and is_smooth(surface, crossing)


class _Fields:
    """Those at which there is a node, or is about to be."""

    def __init__(self, nodes: Sequence[Node], dimension: int) -> None:
        self._fields = np.reshape([node.field for node in nodes], (-1, dimension))
        self._levels = np.array([node.level for node in nodes])

    def claim(self, field: Floats, level: int, near: float) -> bool:
        """Add it, unless one that is as near has had as much effort."""
        is_near = np.linalg.norm(self._fields - field, axis=1) <= near
        if (is_near & (self._levels >= level)).any():
            return False
        self._fields = np.vstack([self._fields, field])
        self._levels = np.append(self._levels, level)
        return True


def _towards_unsampled(
    facet: Sequence[State], slope: Floats, level: int, taken: _Fields
) -> list[Floats]:
    """Where no chain settled at a facet's slope, a field that favours each of its ground states."""
    middle = np.mean([corner.x for corner in facet], axis=0)
    found = []
    for corner in facet:
        if corner.level == UNSAMPLED:
            direction = (corner.x - middle) / np.linalg.norm(corner.x - middle)
            fields = (slope + step * direction for step in _PUSHES)
            free = (field for field in fields if taken.claim(field, level, near=_PUSHES[0] / 2))
            found += list(islice(free, 1))
    return found


def nodes_around(surface: Surface, crossing: Crossing) -> list[Node]:
    """Those of its ends and its tie, those between, and those with a state next to an end."""
    one, other = crossing.ends
    states = [one, other, *(crossing.tie.states if crossing.tie else [])]
    nodes = [surface.node_of[state] for state in states] + surface.nodes_between(one, other)
    misses = np.linalg.norm(surface.places[:, None] - [place(one), place(other)], axis=2).min(1)
    nodes += [surface.node_of[surface.states[row]] for row in np.flatnonzero(misses < _NEXT_TO)]
    return list(dict.fromkeys(nodes))


def is_smooth(surface: Surface, crossing: Crossing) -> bool:
    """Whether it is narrow and without a jump, and chains from its two sides came together."""
    if not is_narrow(crossing.width, crossing.blur, surface.dimension) or crossing.has_jump:
        return False
    return not any(coexist(*pair, least=JUMP) for pair in _both_sides(surface, crossing))


def _both_sides(surface: Surface, crossing: Crossing) -> list[Edge]:
    """The pairs of chains near it that kept the symmetries of its two sides at one field."""
    sides = {end.symmetry for end in crossing.ends}
    nodes = nodes_around(surface, crossing)
    pairs = (pair for node in nodes for pair in combinations(node.states, 2))
    return [(one, other) for one, other in pairs if {one.symmetry, other.symmetry} == sides]


def is_narrow(width: float, blur: float, dimension: int) -> bool:
    """Whether a stretch is too short to hold anything that the cell could show."""
    return width <= 2.5 * (FINE[dimension] + blur)


def errors_from_potentials(tie: Tie) -> list[float]:
    """How far the error of the two grand potentials moves each end of the tie line."""
    across = tie.states[1].x - tie.states[0].x
    shift = tie.error * across / max(float(across @ across), 1e-12)
    return [float(np.linalg.norm(state.response[:-1] @ shift)) for state in tie.states]


def _best_to_anchor(
    doubts: dict[State, float], group_of: Callable[[State], Hashable]
) -> list[State]:
    """Of each group's most doubtful states the most ordered, for which pinning is surest."""
    groups: dict[Hashable, list[State]] = {}
    for state in doubts:
        groups.setdefault(group_of(state), []).append(state)
    found = []
    for states in groups.values():
        worst = max(doubts[state] for state in states)
        doubtful = [state for state in states if doubts[state] > worst / 2]
        found.append(min(doubtful, key=lambda own: (own.is_critical, own.occupations.entropy)))
    return found


def _anchor_level(state: State) -> int:
    """The longest runs are for slow ordering, which a pinned chain does not have."""
    return min(state.level, 1)


def _level(crossing: Crossing) -> int:
    if crossing.tie:
        return crossing.tie.level
    return max(end.level for end in crossing.ends)


def _unlike(states: Iterable[State]) -> list[State]:
    """Without those that would begin a chain in the same way as an earlier one."""
    kept: list[State] = []
    for state in states:
        alike = (own for own in kept if own.symmetry == state.symmetry)
        if all(distance(own, state) > NARROWEST_GAP for own in alike):
            kept.append(state)
    return kept


def _distinct(starts: list[Occupations], ends: list[State | None]) -> tuple[State, ...]:
    """Chains that ended in one state are pooled.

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
        for row, own in enumerate(kept):
            if own.symmetry == state.symmetry and separation(own, state) < JUMP:
                kept[row] = own.pooled(state)
                break
        else:
            kept.append(state)
    return tuple(state for state in kept if not any(lags(state, other) for other in kept))
