"""A binary's isotherms, with those added that show where its diagram changes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from matexplore.thermo.diagram.boundaries import FIRST_ORDER, UNRESOLVED, Boundary, SolvedIsotherm
from matexplore.thermo.diagram.critical import critical_point
from matexplore.thermo.diagram.lines import lines_of
from matexplore.thermo.diagram.points import CRITICAL, Point, special_points, temperatures_to_add
from matexplore.thermo.diagram.solver import Solver
from matexplore.thermo.diagram.tables import BinaryTables

_REFINEMENTS = 4  # of a step across which the diagram changes
_NEARLY_CLOSED = 0.6  # in x: the top of a wider gap lies far above it
_BEYOND = 1.08  # times the highest temperature, up to which a gap's top is sought
_SHOULDER = 0.95  # of the critical temperature: a tie line that shows the shape of the dome


class _GapTop(NamedTuple):
    """The critical point of a miscibility gap, and the highest tie line that was seen below it."""

    point: Point
    tie: Boundary
    tie_temperature: float


def binary_diagram(
    solver: Solver, temperatures: Sequence[float]
) -> tuple[dict[float, SolvedIsotherm], list[Point]]:
    """The isotherms at these temperatures and at some between, and the special points."""
    tables = BinaryTables(solver)
    solved = solver.solve(temperatures, title="Isotherms")
    for _ in range(_REFINEMENTS):
        added = temperatures_to_add(tables.boundaries(solved), tables.fields(solved))
        solved |= solver.solve(added, title="Refining")

    boundaries = tables.boundaries(solved)
    points = special_points(boundaries, tables.fields(solved))
    tops = []
    for line in lines_of(boundaries, sorted(solved)):
        if top := _top_of_gap(solver, line, temperatures=sorted(solved), other_points=points):
            tops.append(top)
    shoulders = [
        _SHOULDER * top.point.temperature
        for top in tops
        if top.tie_temperature < _SHOULDER**2 * top.point.temperature
    ]
    solved |= solver.solve(shoulders, title="Refining")
    for top in tops:
        for temperature, isotherm in solved.items():
            if temperature >= top.tie_temperature:
                solved[temperature] = _consistent_with(top, isotherm, temperature)
    sites = solver.sampler.efforts[-1].sites
    points = [point.in_cell_of(sites) for point in points]
    return solved, points + [top.point for top in tops]


def _top_of_gap(
    solver: Solver, line: pd.DataFrame, temperatures: list[float], other_points: list[Point]
) -> _GapTop | None:
    """The top of a line of boundaries; None unless that is a miscibility gap which closes."""
    ties = line[line["kind"] == FIRST_ORDER]
    if ties.empty:
        return None
    tie_temperature, tie = ties.iloc[-1][["temperature", "boundary"]]
    if tie.states[0].symmetry != tie.states[1].symmetry:
        return None
    middle = tie.x.mean()
    end = line["temperature"].max()
    if any(point.low == end and point.x_low < middle < point.x_high for point in other_points):
        return None  # a third phase ends it
    above = [temperature for temperature in temperatures if temperature > end]
    if not above and np.ptp(tie.x) > _NEARLY_CLOSED:
        return None
    hottest = above[0] if above else _BEYOND * end
    beta, least_beta = 1 / (solver.k * np.array([tie_temperature, hottest]))
    result = critical_point(solver.sampler, tie, beta=beta, least_beta=least_beta)
    if result is None:
        return None
    estimate, beta_error = result
    critical = 1 / (solver.k * estimate.beta)
    error = critical * beta_error / estimate.beta
    point = Point(
        kind=CRITICAL,
        phase=tie.phases[0],
        low=critical - error,
        high=critical + error,
        x=estimate.x,
    )
    return _GapTop(point=point, tie=tie, tie_temperature=tie_temperature)


def _consistent_with(top: _GapTop, isotherm: SolvedIsotherm, temperature: float) -> SolvedIsotherm:
    """The isotherm without the gap if it lies above the top, and with one if it lies below.

    Near a critical point a finite cell can show a gap above it, and miss one below.
    """
    tie = top.tie
    overlapping = [
        boundary
        for boundary in isotherm.boundaries
        if boundary.x[0] < tie.x[1] and tie.x[0] < boundary.x[1]
    ]
    if temperature > top.point.temperature:
        gaps = [boundary for boundary in overlapping if boundary.phases == tie.phases]
        kept = [boundary for boundary in isotherm.boundaries if boundary not in gaps]
        return replace(isotherm, boundaries=kept)
    if overlapping:
        return isotherm
    unseen = replace(tie, kind=UNRESOLVED, field=None)
    in_order = sorted([*isotherm.boundaries, unseen], key=lambda boundary: boundary.x[0, 0])
    return replace(isotherm, boundaries=in_order)
