"""The grand potentials of all states at one temperature, by weighted least squares.

Each of three kinds of knowledge enters with its own error:
- a state's entropy lies between zero and that of independent sites, which fixes a cold one;
- an anchor is a grand potential that was found by pinning;
- between neighbours, d(grand potential) = -x d(field). The error of that step grows with any jump
  between them, so that a step across a first-order transition counts for nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import Delaunay, KDTree

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.free_energies.states import State, distance, jumps
from matexplore.thermo.free_energies.symmetry import Symmetry, is_subgroup

_FIELD_WEIGHT = 0.02  # a change of x that is as far as 1 kT of the field
_EXACT = 1e-5  # in kT: no figure is trusted further
_FAR = 0.3  # in x: over such a step, the slopes at its ends say nothing of its shape
_SHAPE_ERROR = 0.1  # of what the rule of an exponential adds to the lower end's value


@dataclass(frozen=True, eq=False)
class GrandPotentials:
    """In kT for one mixing site. values: (states,); covariance: (states, states)"""

    values: Floats
    covariance: Floats


def place(state: State) -> Floats:
    """(d,): it moves on along a phase both where x stands still and where the field does."""
    return state.x + _FIELD_WEIGHT * state.field


def integrate(
    states: Sequence[State], anchors: Mapping[State, tuple[float, float]]
) -> GrandPotentials:
    """`anchors` has the grand potential and its error, for some of the states."""
    guesses = np.array([state.grand_energy - state.occupations.entropy for state in states])
    errors = np.array([state.occupations.entropy + state.errors[-1] for state in states])
    precision = np.diag(1 / (errors**2 + _EXACT**2))
    pull = np.zeros(len(states))  # the unknowns are the corrections to the guesses
    for row, state in enumerate(states):
        if state in anchors:
            value, error = anchors[state]
            weight = 1 / (error**2 + _EXACT**2)
            precision[row, row] += weight
            pull[row] += weight * (value - guesses[row])
    for first, second in _neighbours(states):
        change, error = step_between(states[first], states[second])
        weight = 1 / (error**2 + _EXACT**2)
        precision[first, first] += weight
        precision[second, second] += weight
        precision[first, second] -= weight
        precision[second, first] -= weight
        force = weight * (change - guesses[second] + guesses[first])
        pull[first] -= force
        pull[second] += force
    covariance = cho_solve(cho_factor(precision), np.eye(len(states)))
    return GrandPotentials(values=guesses + covariance @ pull, covariance=covariance)


def step_between(one: State, other: State) -> tuple[float, float]:
    """The change of the grand potential, and its error.

    Along the step, x is taken to change like an exponential with the slopes of its ends. That is
    exact for dilute defects, and for a short step it is the corrected trapezoidal rule.
    """
    step = other.field - one.field
    rise = float(step @ (other.x - one.x))
    first_slope, last_slope = (float(step @ own.response[:-1] @ step) for own in (one, other))
    rate = float(np.clip((last_slope - first_slope) / max(rise, 1e-12), -500, 500))
    part = 1 / rate - 1 / np.expm1(rate) if abs(rate) > 1e-3 else 0.5
    change = -(step @ one.x + part * rise)

    noise = np.linalg.norm(step * np.hypot((1 - part) * one.errors[:-1], part * other.errors[:-1]))
    shape = _SHAPE_ERROR * rise * min(part, 1 - part) * min(abs(rate), 1)
    # Where x rises less than either slope says, it stands still somewhere between.
    standstill = max(1 - rise / max(min(first_slope, last_slope), 1e-12), 0)
    shape = abs(shape) + abs(rise) * min(standstill, 1) ** 2 / 3
    shape += abs(rise) * min(distance(one, other) / _FAR, 1) ** 3 / 3
    jump = jumps(one, other)
    unknown_place = np.linalg.norm(jump[:-1]) * np.linalg.norm(step) / 3
    hysteresis = jump @ jump / 2
    if one.symmetry != other.symmetry:  # one may be metastable, by as much as their energies differ
        fluctuations = np.sqrt((one.covariance + other.covariance).diagonal() / 2)
        hysteresis += np.linalg.norm((jump - fluctuations).clip(min=0))
    # A state's noise enters the steps on both of its sides.
    return float(change), math.hypot(2**0.5 * noise, shape, unknown_place, hysteresis)


def _neighbours(states: Sequence[State]) -> set[tuple[int, int]]:
    """Those of one symmetry, and those across what may be a continuous transition."""
    places = np.array([place(state) for state in states])
    groups: dict[Symmetry, list[int]] = {}
    for row, state in enumerate(states):
        groups.setdefault(state.symmetry, []).append(row)
    pairs = set()
    for rows in groups.values():
        pairs |= {(rows[a], rows[b]) for a, b in _adjacent(places[rows])}
    lattice = states[0].occupations.lattice
    trees = {symmetry: KDTree(places[rows]) for symmetry, rows in groups.items()}
    for low, high in permutations(groups, 2):
        if is_subgroup(lattice, low, high):
            nearest = trees[high].query(places[groups[low]])[1]
            back = trees[low].query(places[groups[high]])[1]
            mutual = np.flatnonzero(back[nearest] == np.arange(len(nearest)))
            pairs |= {(groups[low][n], groups[high][nearest[n]]) for n in mutual}
    return pairs


def _adjacent(places: Floats) -> set[tuple[int, ...]]:
    """The edges of their Delaunay triangulation."""
    if places.shape[1] == 1:
        return set(pairwise(places[:, 0].argsort().tolist()))
    if len(places) <= places.shape[1] + 1:
        return set(combinations(range(len(places)), 2))
    # Far out in the field only the direction matters, and the near points need the digits.
    simplices = Delaunay(np.arcsinh(places - np.median(places, axis=0)), qhull_options="QJ Qbb")
    triangles = np.sort(simplices.simplices).tolist()
    return {pair for triangle in triangles for pair in combinations(triangle, 2)}
