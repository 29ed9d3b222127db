"""An isothermal section on the Gibbs triangle, or on a square for two sublattices."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.cluster.hierarchy import fclusterdata
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, shortest_path
from scipy.spatial import ConvexHull, distance_matrix

from matexplore.expansion.lattice.parent import Floats
from matexplore.report.binary_plot import DOTTED, GREY, LINE, SHADE, label

if TYPE_CHECKING:
    from matexplore.thermo import PhaseDiagram

_TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_THREE_PHASES = "#f6dcb8"
_NEIGHBOURS = 0.16  # on the page: twice the spacing of the sampled states
_SMOOTHING = 0.035  # on the page: about the scatter of the points on a transition


def plot_section(axes: Axes, diagram: PhaseDiagram, temperature: float) -> None:
    corners = diagram.corners
    species = list(corners.columns)
    to_page = _projection(diagram)
    _draw_frame(axes, corners, to_page)
    _grey_out_unfitted(axes, corners.to_numpy() @ to_page, diagram.fitted.to_numpy() @ to_page)
    boundaries = diagram.boundaries[diagram.boundaries["temperature"] == temperature]
    _draw_boundaries(axes, boundaries, species, to_page)
    fields = diagram.fields[diagram.fields["temperature"] == temperature]
    for name, states in fields.groupby("phase"):
        _name_fields(axes, str(name), states[species].to_numpy() @ to_page)
    handles, labels = axes.get_legend_handles_labels()
    one_handle_each = dict(zip(labels, handles, strict=True))
    if one_handle_each:
        axes.legend(
            handles=list(one_handle_each.values()),
            loc="upper left",
            bbox_to_anchor=(0.8 if len(corners) == 3 else 1, 1),
            frameon=False,
            fontsize=7,
        )
    axes.set_title(f"{temperature:g} K", loc="left")


def _draw_boundaries(axes: Axes, rows: pd.DataFrame, species: list[str], to_page: Floats) -> None:
    """Draw one temperature's three-phase triangles, tie lines and transitions without a jump."""
    shares = rows[[f"{name}_{corner}" for corner in (1, 2, 3) for name in species]]
    vertices = shares.to_numpy(float).reshape(len(rows), 3, len(species)) @ to_page
    phases = rows[["phase_1", "phase_2", "phase_3"]].to_numpy()
    tie_phases: list[frozenset[str]] = []
    tie_lines: list[Floats] = []
    transitions: dict[tuple[str, frozenset[str]], list[Floats]] = {}
    for kind, names, points in zip(rows["kind"], phases, vertices, strict=True):
        if kind == "three phases":
            axes.fill(*points.T, color=_THREE_PHASES, ec=LINE, lw=1, zorder=1.5, label=kind)
            for side in ([0, 1], [0, 2], [1, 2]):
                tie_phases.append(frozenset(names[side]))
                tie_lines.append(points[side])
        elif kind == "first order":
            tie_phases.append(frozenset(names[:2]))
            tie_lines.append(points[:2])
        elif kind == "unresolved":
            axes.plot(*points[:2].T, color=GREY, lw=1.5, ls=DOTTED, label=kind)
        else:
            transitions.setdefault((kind, frozenset(names[:2])), []).append(points[0])
    if tie_lines:
        _draw_ties(axes, pairs=tie_phases, lines=np.array(tie_lines))
    for (kind, _), places in transitions.items():
        _draw_transition(axes, np.array(places), kind)


def _projection(diagram: PhaseDiagram) -> Floats:
    """Return the (species, 2) matrix that takes shares to places on the page."""
    corners = diagram.corners.to_numpy()
    if len(corners) == 3:
        # The corner that is richest in the first species goes to the lower left, and so on.
        richest_first = np.lexsort(-corners.T[::-1])
        places = _TRIANGLE[np.argsort(richest_first)]
    else:
        across = diagram.corners[diagram.species.split(" and ")].to_numpy()
        places = (across - across.min(0)) / np.ptp(across, axis=0)
    return np.linalg.lstsq(corners, places, rcond=None)[0]


def _draw_frame(axes: Axes, corners: pd.DataFrame, to_page: Floats) -> None:
    """Draw the edges with a mark at each tenth, and write the composition at each corner."""
    corners = corners.iloc[ConvexHull(corners.to_numpy() @ to_page).vertices]
    places = corners.to_numpy() @ to_page
    axes.fill(*places.T, fill=False, color="black", lw=1, zorder=3)
    for start, end in zip(places, np.roll(places, -1, axis=0), strict=True):
        outward = np.array([end[1] - start[1], start[0] - end[0]]) / np.linalg.norm(end - start)
        for mark in np.linspace(start, end, 11)[1:-1]:
            axes.plot(*np.transpose([mark, mark + 0.012 * outward]), color="black", lw=0.6)
    for place, (_, shares) in zip(places, corners.iterrows(), strict=True):
        present = shares[shares > 0]
        is_even = np.ptp(present.to_numpy()) < 1e-6
        text = ", ".join(
            f"{name}" if is_even else f"{name} {share:.3g}" for name, share in present.items()
        )
        is_above = place[1] > places[:, 1].mean()
        above = place[1] + (0.04 if is_above else -0.05)
        axes.text(place[0], above, text, ha="center", va="center", parse_math=False)
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.09, places[:, 1].max() + 0.08))
    axes.set_axis_off()


def _draw_ties(axes: Axes, pairs: list[frozenset[str]], lines: Floats) -> None:
    """Draw the tie lines (any, 2, 2) of those `pairs` of phases, and shade between neighbours."""
    for line in lines:
        axes.plot(*line.T, color=LINE, lw=0.4, label="tie line")
    either_way = np.stack([lines, lines[:, ::-1]])
    # (2, lines, lines): the greater distance between two lines' ends, either way round.
    gaps = np.linalg.norm(lines[None, :, None] - either_way[:, None], axis=-1).max(-1)
    lengths = np.linalg.norm(lines[:, 0] - lines[:, 1], axis=1)
    # One end of a fan of tie lines may pass through a transition that has no jump.
    is_alongside = gaps.min(0) < np.minimum.outer(lengths, lengths) / 2
    same_phases = _for_each_two(pairs, lambda one, other: one == other)
    share_a_phase = _for_each_two(pairs, lambda one, other: not one.isdisjoint(other))
    may_join = same_phases | (share_a_phase & is_alongside)
    tree = _tree(np.where(may_join, gaps.min(0), np.inf))
    for one, other in zip(*tree.nonzero(), strict=True):
        first = lines[one]
        second = either_way[gaps[:, one, other].argmin(), other]
        axes.fill(*np.vstack([first, second[::-1]]).T, color=SHADE, lw=0.3, zorder=0)
        for end in 0, 1:
            axes.plot(*np.transpose([first[end], second[end]]), color=LINE, lw=1)


def _for_each_two(items: list[Any], test: Callable[[Any, Any], bool]) -> np.ndarray:
    """Return the square matrix of `test` on every two items."""
    results = [test(one, other) for one, other in product(items, repeat=2)]
    return np.reshape(results, (len(items), len(items)))


def _draw_transition(axes: Axes, places: Floats, kind: str) -> None:
    """Draw smooth lines through `places` (any, 2), which scatter about a jumpless transition."""
    axes.plot(*places.T, ".", color=LINE, ms=1.5, alpha=0.5)
    gaps = distance_matrix(places, places)
    weights = np.exp(-np.square(gaps / _SMOOTHING))
    smooth = weights @ places / weights.sum(1, keepdims=True)
    for path in _longest_paths(gaps):
        line = np.vstack([places[path[0]], smooth[path], places[path[-1]]])
        length = np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
        if gaps[path[0], path[-1]] < min(_NEIGHBOURS, length / 4):  # it closes around a field
            line = smooth[[*path, path[0]]]
        axes.plot(*line.T, "--" if kind == "continuous" else "-", color=LINE, lw=1, label=kind)


def _longest_paths(gaps: Floats) -> list[list[int]]:
    """Return the longest path through each group of neighbours: a transition has no branches.

    gaps: (any, any) are the distances between the points.
    """
    tree = _tree(gaps)
    lengths, previous = shortest_path(tree, directed=False, return_predecessors=True)
    _, groups = connected_components(tree, directed=False)
    paths = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        within = lengths[np.ix_(members, members)]
        start, end = members[list(np.unravel_index(within.argmax(), within.shape))]
        path = [end]
        while path[-1] != start:
            path.append(previous[start, path[-1]])
        paths.append(path)
    return paths


def _grey_out_unfitted(axes: Axes, corners: Floats, fitted: Floats) -> None:
    """Grey out what lies outside the `fitted` compositions. Both are (any, 2), on the page."""
    outer = ConvexHull(corners)
    inner = ConvexHull(fitted)
    if np.isclose(outer.volume, inner.volume):
        return
    frame = corners[outer.vertices]
    hole = fitted[inner.vertices[::-1]]  # a ring that runs the other way is left unfilled
    outline = Path.make_compound_path(
        Path([*frame, frame[0]], closed=True), Path([*hole, hole[0]], closed=True)
    )
    axes.add_patch(
        PathPatch(outline, color="0.92", lw=0, alpha=0.85, zorder=2.5, label="not fitted")
    )


def _tree(gaps: Floats) -> csr_array:
    """Return the minimum spanning forest of the points that are neighbours by `gaps`."""
    return minimum_spanning_tree(np.where(gaps <= _NEIGHBOURS, gaps + 1e-6, 0))


def _name_fields(axes: Axes, name: str, places: Floats) -> None:
    """Write a phase's name once in each patch of its states, `places` (any, 2)."""
    patches = np.ones(len(places))
    if len(places) > 1:
        patches = fclusterdata(places, t=_NEIGHBOURS, criterion="distance")
    for patch in np.unique(patches):
        members = places[patches == patch]
        middle = members[np.linalg.norm(members - members.mean(0), axis=1).argmin()]
        box = {"facecolor": "white", "alpha": 0.7, "pad": 0.5, "lw": 0}
        text = label(name).replace(" ", "\n")
        axes.text(
            middle[0],
            middle[1],
            text,
            size=6,
            ha="center",
            va="center",
            parse_math=False,
            bbox=box,
            zorder=4,
        )
