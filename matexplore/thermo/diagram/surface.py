"""The lower convex hull of one temperature's free energies, and where it passes between phases."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, pairwise

import numpy as np
from scipy.spatial import KDTree

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.free_energies.ground_states import GroundState
from matexplore.thermo.free_energies.integration import integrate, position
from matexplore.thermo.free_energies.lower_hull import LowerHull
from matexplore.thermo.free_energies.states import State, coexist, distance, separation

# In composition, by its dimension: the spacing of states within a phase, and at its boundaries.
COARSE = {1: 0.04, 2: 0.08}
FINE = {1: 0.01, 2: 0.025}
NARROWEST_GAP = 0.04  # between two phases of one symmetry

# In standard deviations of a cell's fluctuations, as `separation` gives them.
JUMP = 3  # more than this is not what a continuous transition shows
TWO_PEAKS = 4  # the histograms of two such states hardly overlap

UNSAMPLED = -1  # the level of a ground state that stands in for a state

_LONGEST_SHIFT = 0.3  # of the field, over which a state's response is taken to be linear
_NEARLY_STABLE = 2.5  # standard errors of a height above the hull
_SAME_WEIGHT = 4  # in kT for the whole cell

Edge = tuple[State, State]


def is_sampled(states: Sequence[State]) -> bool:
    """Whether all come from runs, and none is a ground state that stands in for one."""
    return all(state.level != UNSAMPLED for state in states)


@dataclass(frozen=True, eq=False)
class Node:
    """The different states in which the chains at one field have stayed."""

    field: Floats
    level: int
    states: tuple[State, ...]


@dataclass(frozen=True, eq=False)
class Tie:
    """Two phases that were seen at one field, as far as their cell can tell fields apart.

    Their grand potentials are equal at `field`, and `error` is that of their difference.
    """

    states: Edge
    field: Floats
    error: float

    @property
    def level(self) -> int:
        return min(state.level for state in self.states)

    @property
    def sampled_field(self) -> Floats:
        return (self.states[0].field + self.states[1].field) / 2

    @cached_property
    def reach(self) -> float:
        """How far `field` is from `sampled_field`, in units of what linear response may bridge."""
        shift = self.field - self.sampled_field
        moves = [np.linalg.norm(state.susceptibility @ shift) for state in self.states]
        in_x = 2 * max(moves) / FINE[len(shift)]
        return float(max(in_x, np.linalg.norm(shift) / _LONGEST_SHIFT))


@dataclass(frozen=True, eq=False)
class Crossing:
    """An edge of the hull whose ends differ in symmetry or by a jump, with any proof of a jump."""

    ends: Edge
    tie: Tie | None

    @property
    def width(self) -> float:
        return distance(*self.ends)

    @property
    def fluctuation(self) -> float:
        return max(end.fluctuation for end in self.ends)

    @property
    def has_jump(self) -> bool:
        return coexist(*self.ends, least=JUMP)


class Surface:
    """The free energies of one temperature's states, their hull, and its `crossings`.

    The `anchors` may include states that their nodes have since replaced.

    A ground state is a point of the hull until a state near it has been sampled. So the hull spans
    the whole section from the start, and no end member or compound is lost.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        anchors: Mapping[State, tuple[float, float]],
        ground_states: Sequence[GroundState],
        beta: float,
    ) -> None:
        self.nodes = list(nodes)
        self.node_of = {state: node for node in nodes for state in node.states}
        self.states = list(self.node_of)
        self.dimension = len(ground_states[0].x)
        known = list(dict.fromkeys([*self.states, *anchors]))
        self._rows = {state: row for row, state in enumerate(known)}
        self._potentials = integrate(known, anchors) if known else None

        ground_points = [_as_state(ground_state, beta) for ground_state in ground_states]
        self.points = [*self.states, *self._unexplored(ground_points)]
        if not _spans(self.points):
            self.points = [*self.states, *ground_points]
        x = np.array([point.x for point in self.points])
        self.hull = LowerHull.of(x, np.array(list(map(self.free_energy, self.points))))
        self.facets = [tuple(self.points[row] for row in facet) for facet in self.hull.facets]
        facet_edges = chain.from_iterable(combinations(facet, 2) for facet in self.facets)
        self.edges = list(dict.fromkeys(facet_edges))
        self.stable = [self.points[row] for row in self.hull.corners]
        self.crossings = {
            edge: Crossing(edge, self._tie(edge)) for edge in self.edges if self._is_crossing(*edge)
        }

    def grand_potential(self, state: State) -> float:
        if self._potentials is None or state.level == UNSAMPLED:
            return state.grand_energy
        return float(self._potentials.values[self._rows[state]])

    def free_energy(self, state: State) -> float:
        return self.grand_potential(state) + float(state.field @ state.x)

    def error(self, state: State, other: State | None = None) -> float:
        """The error of a state's grand potential, or of its difference to that of the other."""
        assert self._potentials is not None
        if other is None:
            rows = [self._rows[state]]
            signs = np.array([1])
        else:
            rows = [self._rows[state], self._rows[other]]
            signs = np.array([1, -1])
        variance = signs @ self._potentials.covariance[np.ix_(rows, rows)] @ signs
        return float(np.sqrt(max(variance, 0)))

    @cached_property
    def positions(self) -> Floats:
        """(states, d): each state's coordinate along its phase."""
        return np.reshape(list(map(position, self.states)), (-1, self.dimension))

    def heights(self) -> Floats:
        """(states,): their free energies above the hull."""
        x = np.reshape([state.x for state in self.states], (-1, self.dimension))
        return np.array(list(map(self.free_energy, self.states))) - self.hull.at(x)

    @cached_property
    def nearly_stable(self) -> list[Edge]:
        """The phases that are off the hull by less than their errors.

        Each is given as its best sampled state, and the stable one beside that. A phase that merely
        goes on past its own boundary does not count.
        """
        stable = [state for state in self.stable if state.level != UNSAMPLED]
        x = np.reshape([state.x for state in stable], (-1, self.dimension))
        by_region: dict[Hashable, Edge] = {}
        heights = dict(zip(self.states, self.heights(), strict=True))
        for state in sorted(heights, key=lambda state: (-state.level, heights[state])):
            distances = np.linalg.norm(x - state.x, axis=1)
            near = [stable[row] for row in np.flatnonzero(distances <= COARSE[self.dimension])]
            if not near or any(neighbour.symmetry == state.symmetry for neighbour in near):
                continue
            nearest = stable[distances.argmin()]
            if heights[state] < _NEARLY_STABLE * self.error(state, nearest):
                by_region.setdefault(region_of(state), (state, nearest))
        return list(by_region.values())

    def nodes_between(self, one: State, other: State) -> list[Node]:
        """The nodes in the ball that has the two states' fields at the ends of a diameter."""
        radius = np.linalg.norm(other.field - one.field) / 2
        distances = np.linalg.norm(self._fields - (one.field + other.field) / 2, axis=1)
        return [self.nodes[row] for row in np.flatnonzero(distances < radius)]

    def steepest_step(self, edge: Edge) -> Edge:
        """The two neighbours that differ most, between the fields of a binary's edge.

        A change of symmetry counts for as much as the resolution in x.
        """

        def change(step: Edge) -> float:
            is_crossing = step[0].symmetry != step[1].symmetry
            return distance(*step) + (FINE[1] if is_crossing else 0)

        between = [state for node in self.nodes_between(*edge) for state in node.states]
        in_order = sorted({*edge, *between}, key=lambda state: (state.field[0], state.x[0]))
        steps = [(one, other) for one, other in pairwise(in_order) if one.field != other.field]
        return max(steps, key=change, default=edge)

    @cached_property
    def _fields(self) -> Floats:
        return np.reshape([node.field for node in self.nodes], (-1, self.dimension))

    def _is_crossing(self, one: State, other: State) -> bool:
        """Whether an edge of the hull may pass from one phase to another."""
        width = distance(one, other)
        if not is_sampled([one, other]):
            return width > COARSE[self.dimension]
        if one.symmetry != other.symmetry:
            return True
        if width > NARROWEST_GAP and separation(one, other) >= JUMP:
            return True
        # Where no chain stayed in any phase, there may be one that is not known.
        is_wide = width > COARSE[self.dimension]
        return is_wide and any(not node.states for node in self.nodes_between(one, other))

    def _unexplored(self, ground_points: list[State]) -> list[State]:
        """The ground states near which no state is yet as low, or of the same symmetry."""

        def replaces(state: State, ground: State) -> bool:
            is_lower = self.free_energy(state) <= ground.grand_energy
            return is_lower or state.symmetry == ground.symmetry

        x = np.reshape([state.x for state in self.states], (-1, self.dimension))
        unexplored = []
        for ground in ground_points:
            near = np.flatnonzero(np.linalg.norm(x - ground.x, axis=1) <= FINE[self.dimension])
            if not any(replaces(self.states[row], ground) for row in near):
                unexplored.append(ground)
        return unexplored

    @cached_property
    def _pairs(self) -> tuple[list[Edge], Floats]:
        """The states that last side by side, either way round, and their x: (pairs, 2, d)."""
        pairs = [pair for pair in _sharing_a_field(self.states) if coexist(*pair, least=TWO_PEAKS)]
        pairs += [(other, one) for one, other in pairs]
        x = np.reshape([[one.x, other.x] for one, other in pairs], (-1, 2, self.dimension))
        return pairs, x

    def _tie(self, edge: Edge) -> Tie | None:
        """The best pair of states that are like the edge's ends, if those differ by a jump too."""
        one, other = edge
        if not is_sampled(edge) or separation(one, other) < JUMP:
            return None
        pairs, x = self._pairs
        distances = np.linalg.norm(x - [one.x, other.x], axis=2)
        most = COARSE[self.dimension]
        if one.symmetry == other.symmetry:
            most = min(most, distance(one, other) / 2)
        candidates = [pairs[row] for row in np.flatnonzero(distances.max(1) <= most)]
        penalties = {}
        for first, second in candidates:
            if (first.symmetry, second.symmetry) == (one.symmetry, other.symmetry):
                tie = self._tie_of(first, second)
                # A longer run in a larger cell is worth a little distance.
                steps = min(tie.reach, 10) - 2 * tie.level
                offset = distance(first, one) + distance(second, other)
                penalties[tie] = offset + FINE[self.dimension] * steps
        return min(penalties, key=penalties.__getitem__, default=None)

    def _tie_of(self, one: State, other: State) -> Tie:
        """The tie of two states, at the field where their grand potentials are equal."""
        across = other.x - one.x
        field = (one.field + other.field) / 2
        excess = self.free_energy(other) - self.free_energy(one) - field @ across
        return Tie(
            states=(one, other),
            field=field + excess * across / max(float(across @ across), 1e-12),
            error=self.error(one, other),
        )


def region_of(state: State) -> Hashable:
    """A state's symmetry and third of the compositions, within which one stands for the others."""
    return state.symmetry, tuple(np.floor(3 * state.x))


def _sharing_a_field(states: Sequence[State]) -> list[Edge]:
    """The pairs between whose fields their relative weights in the cell hardly change."""
    fields = np.array([state.field for state in states])
    x = np.array([state.x for state in states])
    sites = np.array([state.sites for state in states])
    furthest = _SAME_WEIGHT / (sites.min() * FINE[1])
    one, other = KDTree(fields).query_pairs(furthest, output_type="ndarray").T
    steps = np.linalg.norm(fields[one] - fields[other], axis=1)
    widths = np.linalg.norm(x[one] - x[other], axis=1).clip(min=FINE[1])
    is_shared = np.minimum(sites[one], sites[other]) * steps * widths <= _SAME_WEIGHT
    rows = sorted(zip(one[is_shared], other[is_shared], strict=True))
    return [(states[first], states[second]) for first, second in rows]


def _as_state(ground_state: GroundState, beta: float) -> State:
    """A ground state as a point of the hull, with no entropy and no errors."""
    size = len(ground_state.x) + 1
    return State(
        occupations=ground_state.occupations,
        field=np.zeros(size - 1),
        means=np.append(ground_state.x, beta * ground_state.energy),
        errors=np.zeros(size),
        covariance=np.zeros((size, size)),
        sites=1,
        level=UNSAMPLED,
    )


def _spans(points: list[State]) -> bool:
    """Whether the points' compositions span all dimensions of the section."""
    x = np.array([point.x for point in points])
    return bool(np.linalg.matrix_rank(x - x[0], 1e-6) == x.shape[1])
