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
    """Their values: (states,) and covariance: (states, states), in kT for one mixing site."""

    values: Floats
    covariance: Floats


def position(state: State) -> Floats:
    """(d,): a coordinate along a phase, which moves on even where x or the field stands still."""
    return state.x + _FIELD_WEIGHT * state.field


def integrate(
    states: Sequence[State], anchors: Mapping[State, tuple[float, float]]
) -> GrandPotentials:
    """Fit the states' grand potentials. `anchors` has one and its error for some of them."""
    guesses = np.array([state.grand_energy - state.occupations.entropy for state in states])
    errors = np.array([state.occupations.entropy + state.grand_energy_error for state in states])
    precision = np.diag(1 / (errors**2 + _EXACT**2))
    right_side = np.zeros(len(states))  # the unknowns are the corrections to the guesses
    for row, state in enumerate(states):
        if state in anchors:
            value, error = anchors[state]
            weight = 1 / (error**2 + _EXACT**2)
            precision[row, row] += weight
            right_side[row] += weight * (value - guesses[row])
    for first, second in _neighbours(states):
        change, error = step_between(states[first], states[second])
        weight = 1 / (error**2 + _EXACT**2)
        precision[first, first] += weight
        precision[second, second] += weight
        precision[first, second] -= weight
        precision[second, first] -= weight
        weighted_misfit = weight * (change - guesses[second] + guesses[first])
        right_side[first] -= weighted_misfit
        right_side[second] += weighted_misfit
    covariance = cho_solve(cho_factor(precision), np.eye(len(states)))
    return GrandPotentials(values=guesses + covariance @ right_side, covariance=covariance)


def step_between(one: State, other: State) -> tuple[float, float]:
    """The change of the grand potential, -(the integral of x d field), and its error.

    Along the step, x is taken to change like an exponential with the slopes of its ends. That is
    exact for dilute defects, and for a short step it is the corrected trapezoidal rule.
    """
    step = other.field - one.field
    rise = float(step @ (other.x - one.x))
    first_slope = float(step @ one.susceptibility @ step)
    last_slope = float(step @ other.susceptibility @ step)
    rate = float(np.clip((last_slope - first_slope) / max(rise, 1e-12), -500, 500))
    # The part of its rise that x has made, on average over the step.
    part = 1 / rate - 1 / np.expm1(rate) if abs(rate) > 1e-3 else 0.5
    change = -(step @ one.x + part * rise)

    noise = np.linalg.norm(step * np.hypot((1 - part) * one.x_errors, part * other.x_errors))
    shape_error = abs(_SHAPE_ERROR * rise * min(part, 1 - part) * min(abs(rate), 1))
    # Where x rises less than either slope says, it stands still somewhere between.
    standstill = max(1 - rise / max(min(first_slope, last_slope), 1e-12), 0)
    shape_error += abs(rise) * min(standstill, 1) ** 2 / 3
    shape_error += abs(rise) * min(distance(one, other) / _FAR, 1) ** 3 / 3
    jump = jumps(one, other)
    place_of_jump = np.linalg.norm(jump[:-1]) * np.linalg.norm(step) / 3
    hysteresis = jump @ jump / 2
    if one.symmetry != other.symmetry:  # one may be metastable, by as much as their energies differ
        fluctuations = np.sqrt((one.covariance + other.covariance).diagonal() / 2)
        hysteresis += np.linalg.norm((jump - fluctuations).clip(min=0))
    # A state's noise enters the steps on both of its sides.
    return float(change), math.hypot(2**0.5 * noise, shape_error, place_of_jump, hysteresis)


def _neighbours(states: Sequence[State]) -> set[tuple[int, int]]:
    """The pairs of neighbouring rows, in one symmetry or across a continuous transition.

    A transition counts as one that may be continuous if one symmetry is a subgroup of the other.
    """
    positions = np.array([position(state) for state in states])
    groups: dict[Symmetry, list[int]] = {}
    for row, state in enumerate(states):
        groups.setdefault(state.symmetry, []).append(row)
    pairs = set()
    for rows in groups.values():
        pairs |= {(rows[a], rows[b]) for a, b in _adjacent(positions[rows])}
    lattice = states[0].occupations.lattice
    trees = {symmetry: KDTree(positions[rows]) for symmetry, rows in groups.items()}
    for low, high in permutations(groups, 2):
        if is_subgroup(lattice, low, high):
            nearest = trees[high].query(positions[groups[low]])[1]
            nearest_back = trees[low].query(positions[groups[high]])[1]
            mutual = np.flatnonzero(nearest_back[nearest] == np.arange(len(nearest)))
            pairs |= {(groups[low][n], groups[high][nearest[n]]) for n in mutual}
    return pairs


def _adjacent(positions: Floats) -> set[tuple[int, ...]]:
    """The pairs of rows that an edge of the Delaunay triangulation of the positions joins."""
    if positions.shape[1] == 1:
        return set(pairwise(positions[:, 0].argsort().tolist()))
    if len(positions) <= positions.shape[1] + 1:
        return set(combinations(range(len(positions)), 2))
    # Far out in the field only the direction matters, and the near points need the digits.
    compressed = np.arcsinh(positions - np.median(positions, axis=0))
    triangles = np.sort(Delaunay(compressed, qhull_options="QJ Qbb").simplices).tolist()
    return {pair for triangle in triangles for pair in combinations(triangle, 2)}
