"""The part of a diagram that lies within the fitted compositions.

The chains are not kept to those. A chain that is pressed against a limit splits into layers, which
would pass for a phase, and its free energy is that of no bulk phase. So the whole diagram is worked
out first, and a boundary that leads out of the fitted range is marked as `beyond_fit`.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.tables import PhaseDiagram
from matexplore.thermo.free_energies.section import Section

_MARGIN = 0.005  # in composition: about the error of a boundary, such as that of a line compound
_STEPS = 40  # along a tie line, at which it is tried for whether it enters the fitted range
_ENDS = ["x_low", "x_high"]


def within_fit(diagram: PhaseDiagram, section: Section) -> PhaseDiagram:
    """The diagram, cut down to the compositions that the model was fitted to."""
    if diagram.is_ternary:
        return _ternary(diagram, section)
    return _binary(diagram, section)


def _binary(diagram: PhaseDiagram, section: Section) -> PhaseDiagram:
    fitted = section.x(section.fitted)
    low = float(fitted.min())
    high = float(fitted.max())
    boundaries = diagram.boundaries
    boundaries = boundaries.assign(beyond_fit=_leads_out(boundaries, low, high))
    for end in _ENDS:  # where a boundary is cut off, its end has no error
        is_cut = ~boundaries[end].between(low - _MARGIN, high + _MARGIN)
        boundaries.loc[is_cut, [f"{end}_sd", f"{end}_eci_sd"]] = np.nan
    points = _rows_within(diagram.points, diagram.points[["x"]].to_numpy(float), section)
    ground_states = diagram.ground_states
    if len(ground_states):
        ground_states = _rows_within(ground_states, ground_states[["x"]].to_numpy(), section)
    return replace(
        diagram,
        boundaries=_cut(boundaries, low, high),
        points=points.assign(**points[_ENDS].astype(float).clip(low, high)),
        fields=_cut(diagram.fields, low, high),
        isotherms=_cut_curves(diagram.isotherms, low, high),
        ground_states=ground_states,
        free_energies=_states_within(diagram.free_energies, diagram, section),
    )


def _leads_out(stretches: pd.DataFrame, low: float, high: float) -> pd.Series:
    """Whether each stretch of x has an end below low or above high."""
    return (stretches["x_low"] < low - _MARGIN) | (stretches["x_high"] > high + _MARGIN)


def _cut(stretches: pd.DataFrame, low: float, high: float) -> pd.DataFrame:
    """The stretches of x that lie between low and high or reach in there, cut off at those."""
    is_inside = ~_leads_out(stretches, low, high)
    reaches_in = (stretches["x_high"] > low + _MARGIN) & (stretches["x_low"] < high - _MARGIN)
    kept = stretches[is_inside | reaches_in].reset_index(drop=True)
    return kept.assign(**kept[_ENDS].clip(low, high))


def _cut_curves(isotherms: pd.DataFrame, low: float, high: float) -> pd.DataFrame:
    """The isotherms between low and high, with a point added where one passes either."""
    rows = []
    for temperature, curve in isotherms.groupby("temperature"):
        x = curve["x"].to_numpy()
        mu = curve["mu"].to_numpy()
        is_inside = (low <= x) & (x <= high)
        points = list(zip(x[is_inside], mu[is_inside], strict=True))
        points += [(end, np.interp(end, x, mu)) for end in (low, high) if x[0] < end < x[-1]]
        rows += [(temperature, *point) for point in sorted(points)]
    return pd.DataFrame(rows, columns=isotherms.columns)


def _ternary(diagram: PhaseDiagram, section: Section) -> PhaseDiagram:
    """Cut a ternary down. Ties and triangles that reach in stay whole, for the lever rule."""
    species = list(diagram.corners.columns)
    boundaries = diagram.boundaries
    columns = [f"{name}_{corner}" for corner in (1, 2, 3) for name in species]
    corners = section.x(boundaries[columns].to_numpy(float).reshape(-1, 3, len(species)))
    corners = np.where(np.isnan(corners), corners[:, :1], corners)  # a tie line has only two
    pairs = product(range(_STEPS + 1), repeat=2)
    weights = np.array([(a, b, _STEPS - a - b) for a, b in pairs if a + b <= _STEPS]) / _STEPS
    is_beyond = _excess(corners, section).max(1) > _MARGIN
    is_kept = ~is_beyond
    is_kept[is_beyond] = _excess(weights @ corners[is_beyond], section).min(1) < -_MARGIN
    boundaries = boundaries.assign(beyond_fit=is_beyond)
    return replace(
        diagram,
        boundaries=boundaries[is_kept].reset_index(drop=True),
        fields=_states_within(diagram.fields, diagram, section),
        isotherms=_states_within(diagram.isotherms, diagram, section),
        ground_states=_states_within(diagram.ground_states, diagram, section),
        free_energies=_states_within(diagram.free_energies, diagram, section),
    )


def _states_within(table: pd.DataFrame, diagram: PhaseDiagram, section: Section) -> pd.DataFrame:
    """The rows within the fitted range, of a table that has each species' share."""
    if table.empty:
        return table
    shares = table[diagram.corners.columns].to_numpy(float)
    return _rows_within(table, section.x(shares), section)


def _rows_within(table: pd.DataFrame, x: Floats, section: Section) -> pd.DataFrame:
    return table[_excess(x, section) <= _MARGIN].reset_index(drop=True)


def _excess(x: Floats, section: Section) -> Floats:
    """(...,): how far each of x: (..., d) lies outside the fitted range. Inside it is negative."""
    fitted = section.x(section.fitted)
    if fitted.shape[1] == 1:
        faces = np.array([[1, -fitted.max()], [-1, fitted.min()]])
    else:
        faces = ConvexHull(fitted).equations
    return np.asarray((x @ faces[:, :-1].T + faces[:, -1]).max(-1))
