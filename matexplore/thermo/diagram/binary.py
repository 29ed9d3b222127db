"""A binary's isotherms, with those added that show where its diagram changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from matexplore.thermo.diagram.boundaries import FIRST_ORDER, UNRESOLVED, Boundary, Reading
from matexplore.thermo.diagram.critical import critical_point
from matexplore.thermo.diagram.lines import lines_of
from matexplore.thermo.diagram.points import CRITICAL, Point, special_points, temperatures_to_add
from matexplore.thermo.diagram.solver import Solver
from matexplore.thermo.diagram.tables import BinaryTables

_REFINEMENTS = 4  # of a step across which the diagram changes
_NEARLY_CLOSED = 0.6  # in x: the top of a wider gap lies far above it
_BEYOND = 1.08  # times the highest temperature, up to which a gap's top is sought
_SHOULDER = 0.95  # of the critical temperature: a tie line that shows the shape of the dome


def binary_diagram(
    solver: Solver, temperatures: Sequence[float]
) -> tuple[dict[float, Reading], list[Point]]:
    tables = BinaryTables(solver)
    readings = solver.solve(temperatures, title="Isotherms")
    for _ in range(_REFINEMENTS):
        added = temperatures_to_add(tables.boundaries(readings), tables.fields(readings))
        readings |= solver.solve(added, title="Refining")

    boundaries = tables.boundaries(readings)
    points = special_points(boundaries, tables.fields(readings))
    tops = []
    for line in lines_of(boundaries, sorted(readings)):
        if top := _top_of_gap(solver, line, sorted(readings), points):
            tops.append(top)
    shoulders = [
        _SHOULDER * point.temperature
        for point, temperature, _ in tops
        if temperature < _SHOULDER**2 * point.temperature
    ]
    readings |= solver.solve(shoulders, title="Refining")
    for point, tie_temperature, tie in tops:
        for temperature in filter(lambda own: own >= tie_temperature, readings):
            readings[temperature] = _fitted_to(readings[temperature], temperature, point, tie)
    return readings, points + [point for point, _, _ in tops]


def _top_of_gap(
    solver: Solver, line: pd.DataFrame, temperatures: list[float], others: list[Point]
) -> tuple[Point, float, Boundary] | None:
    """Also the temperature of its highest tie line, and that line. None if it is no such gap."""
    ties = line[line["kind"] == FIRST_ORDER]
    if ties.empty:
        return None
    temperature, tie = ties.iloc[-1][["temperature", "boundary"]]
    if tie.states[0].symmetry != tie.states[1].symmetry:
        return None
    middle = tie.x.mean()
    end = line["temperature"].max()
    if any(point.low == end and point.x_low < middle < point.x_high for point in others):
        return None  # a third phase ends it
    above = [own for own in temperatures if own > end]
    if not above and np.ptp(tie.x) > _NEARLY_CLOSED:
        return None
    hottest = above[0] if above else _BEYOND * end
    betas = 1 / (solver.k * np.array([temperature, hottest]))
    if (found := critical_point(solver.sampler, tie, beta=betas[0], least_beta=betas[1])) is None:
        return None
    estimate, error = found
    critical = 1 / (solver.k * estimate.beta)
    spread = critical * error / estimate.beta
    point = Point(CRITICAL, tie.phases[0], critical - spread, critical + spread, x=estimate.x)
    return point, temperature, tie


def _fitted_to(reading: Reading, temperature: float, top: Point, tie: Boundary) -> Reading:
    """Near a critical point a finite cell can show a gap above it, and miss one below."""
    over = [own for own in reading.boundaries if own.x[0] < tie.x[1] and tie.x[0] < own.x[1]]
    if temperature > top.temperature:
        gaps = [own for own in over if own.phases == tie.phases]
        return replace(reading, boundaries=[own for own in reading.boundaries if own not in gaps])
    if over:
        return reading
    unseen = replace(tie, kind=UNRESOLVED, field=None)
    in_order = sorted([*reading.boundaries, unseen], key=lambda own: own.x[0, 0])
    return replace(reading, boundaries=in_order)
