"""A binary's phase diagram, drawn as in a handbook, and its isotherms."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.interpolate import make_splrep

from matexplore.report.backtest_plot import COLORS
from matexplore.thermo.diagram.lines import lines_of

if TYPE_CHECKING:
    from matexplore.thermo import PhaseDiagram

LINE = COLORS[1]
SHADE = "#dbe8f4"
GREY = "0.55"
DOTTED = (0, (1, 0.6))
_DOUBTFUL: dict[str, Any] = {"color": GREY, "ls": ":"}

_MARKERS = {"critical point": "o", "tricritical point": "^", "critical end point": "s"}
_DOME_EXPONENT = 1 / 3  # near a critical point, a gap's width goes as this power of Tc - T
_DEGREE = 2  # of the spline through a transition
_SCATTER = 0.6  # of the error bars, the rest of which is a shift that neighbours share
_LONGEST_LEAD = 0.15  # in x: near the flat top of a dome, a line runs far within one step
_WIDE_FIELD = 0.24  # in x: a field in which a name fits across
_NEARLY_WIDEST = 0.6  # a name is written where its field has so much of its greatest width
_CLEARANCE = 3  # pixels between a name and the frame
_ISOTHERMS = 5  # about so many are drawn
_DOME_STEPS = 11  # rows from the end of a gap's line to its critical point
_DOME_SLACK = 0.1  # in x: by so much, a gap's critical point may lie outside its last row
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def plot_binary(axes: Axes, diagram: PhaseDiagram) -> None:
    table = diagram.boundaries
    points = diagram.points
    temperatures = sorted(set(diagram.fields["temperature"]))
    ends = diagram.fields["x_low"].min(), diagram.fields["x_high"].max()
    axes.set(xlabel=f"share of {diagram.species}", ylabel="temperature, K", xlim=ends)
    for line in lines_of(table, temperatures):
        _draw_line(axes, _closed(_smoothed(line), points, temperatures), limits=_cut_ends(line))
        _draw_errors(axes, line)
        _name_two_phases(axes, line)
    _draw_unresolved(axes, table[table["kind"] == "unresolved"])
    _draw_points(axes, points)
    _name_fields(axes, diagram.fields)

    handles, _ = axes.get_legend_handles_labels()
    if handles:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=7)
    axes.update_datalim([(ends[0], temperature) for temperature in temperatures])
    axes.margins(y=0.03)
    axes.autoscale_view()
    _keep_names_inside(axes)


def _draw_unresolved(axes: Axes, rows: pd.DataFrame) -> None:
    if len(rows):
        axes.hlines(
            y=rows["temperature"],
            xmin=rows["x_low"],
            xmax=rows["x_high"],
            color=GREY,
            lw=2.5,
            ls=DOTTED,
            label="unresolved",
        )


def _draw_points(axes: Axes, points: pd.DataFrame) -> None:
    """Draw each invariant reaction as a horizontal line, and each critical point as a marker."""
    reactions = points.dropna(subset="x_low")
    axes.hlines(reactions["temperature"], reactions["x_low"], reactions["x_high"], color=LINE, lw=1)
    for kind, marker in _MARKERS.items():
        rows = points[points["kind"] == kind]
        if len(rows):
            axes.errorbar(
                rows["x"],
                rows["temperature"],
                yerr=rows["temperature_sd"],
                fmt=f"k{marker}",
                ms=4,
                lw=1,
                label=kind,
            )


def plot_isotherms(axes: Axes, diagram: PhaseDiagram) -> None:
    table = diagram.isotherms
    has_voltage = "voltage" in table
    across, up = table.columns[-2:]
    levels = table["temperature"].unique()
    stride = max(len(levels) // _ISOTHERMS, 1)
    for level in levels[::stride]:
        isotherm = table[table["temperature"] == level]
        axes.plot(isotherm[across], isotherm[up], lw=1, label=f"{level:g} K")
        axes.legend(frameon=False, fontsize=7)
    axes.set(
        xlabel=f"share of {across if has_voltage else diagram.species}",
        ylabel="voltage, V" if has_voltage else "chemical potential",
    )


def label(phase: str) -> str:
    """Return a phase's name with subscripts: its formula's numbers, and those of screw axes."""
    formula, space, group = phase.partition(" ")
    group = re.sub(r"_(\d)", lambda match: match[1].translate(_SUBSCRIPTS), group)
    return formula.translate(_SUBSCRIPTS) + space + group


def _smoothed(line: pd.DataFrame) -> pd.DataFrame:
    """Return the line with a spline through its transitions without a jump, which are noisy.

    The spline passes within the errors of the points.
    """
    line = line.copy()
    rows = line[line["kind"].isin(["continuous", "weak"])]
    if len(rows) > _DEGREE + 1:
        spline = make_splrep(
            rows["temperature"],
            rows["x_low"],
            w=1 / rows["x_low_sd"].clip(lower=1e-3),
            k=_DEGREE,
            s=len(rows) * _SCATTER**2,
        )
        for side in "x_low", "x_high":
            line.loc[rows.index, side] = spline(rows["temperature"])
    return line


def _closed(line: pd.DataFrame, points: pd.DataFrame, temperatures: list[float]) -> pd.DataFrame:
    """Return the line's rows, with more that lead to the special points at its ends or on it."""
    rows: list[Any] = line[["temperature", "x_low", "x_high", "kind"]].to_dict("records")
    rows += _rows_beyond(line.iloc[0], points, temperatures, direction=-1)
    rows += _rows_beyond(line.iloc[-1], points, temperatures, direction=1)
    phases = line["phase_low"].iloc[0], line["phase_high"].iloc[0]
    point: Any
    for point in points[points["kind"] == "tricritical point"].itertuples():
        below = line["kind"][line["temperature"] < point.temperature].tail(1)
        above = line["kind"][line["temperature"] >= point.temperature].head(1)
        is_at_change = {*below, *above} == {"first order", "continuous"}
        if (point.phase_low, point.phase_high) == phases and is_at_change:
            rows.append(_row(point.temperature, low=point.x, high=point.x, kind="continuous"))
    return pd.DataFrame(rows).sort_values("temperature", kind="stable")


def _rows_beyond(
    end: pd.Series, points: pd.DataFrame, temperatures: list[float], *, direction: int
) -> list[dict[str, Any]]:
    """Return the rows that take a line's end to a special point above (1) or below (-1) it."""
    grid = [0, *temperatures, np.inf]
    next_temperature = grid[grid.index(end["temperature"]) + direction]
    offsets = points["temperature"] - end["temperature"]
    is_in_step = offsets.abs() <= abs(next_temperature - end["temperature"])
    is_beyond = direction * offsets > 0
    near = points[is_beyond & is_in_step].sort_values("x_low")  # reactions first
    for point in near.itertuples():
        if rows := _rows_to_point(end, point):
            return rows
    return []


def _rows_to_point(end: pd.Series, point: Any) -> list[dict[str, Any]]:
    """Return the rows that take the end of a line to a point; none if that is not its point."""
    phases = end["phase_low"], end["phase_high"]
    if point.kind == "critical point":
        is_near = end["x_low"] - _DOME_SLACK < point.x < end["x_high"] + _DOME_SLACK
        return _dome(end, point) if phases == (point.phase, point.phase) and is_near else []
    at_point = _row(point.temperature, low=point.x, high=point.x, kind=end["kind"])
    if point.kind == "highest":
        return [at_point] if point.phase in phases else []
    # Three two-phase fields meet in a reaction.
    fields = [
        ((point.phase_low, point.phase), point.x_low, point.x),
        ((point.phase, point.phase_high), point.x, point.x_high),
        ((point.phase_low, point.phase_high), point.x_low, point.x_high),
    ]
    for pair, low, high in fields:
        distance = max(abs(end["x_low"] - low), abs(end["x_high"] - high))
        if pair == phases and distance < _LONGEST_LEAD:
            if end["x_low"] == end["x_high"]:
                return [at_point]
            return [_row(point.temperature, low=low, high=high, kind=end["kind"])]
    return []


def _dome(end: pd.Series, critical_point: Any) -> list[dict[str, Any]]:
    """Return the rows that close a miscibility gap, whose width goes as (Tc - T)^(1/3)."""
    # (Tc - T) as a share of that at the end of the line. The cubes space the rows evenly in x.
    depths = np.linspace(1, 0, _DOME_STEPS + 1)[1:] ** 3
    top = critical_point.temperature
    temperatures = top + (end["temperature"] - top) * depths
    widths = depths**_DOME_EXPONENT
    lows = _dome_side(end, "x_low", top=critical_point.x, widths=widths)
    highs = _dome_side(end, "x_high", top=critical_point.x, widths=widths)
    return [
        _row(temperature, low=low, high=high, kind=end["kind"])
        for temperature, low, high in zip(temperatures, lows, highs, strict=True)
    ]


def _dome_side(end: pd.Series, side: str, top: float, widths: np.ndarray) -> np.ndarray:
    """Return x along one side of a dome. A side that the fitted range cuts off stays upright."""
    if _is_cut(end, side):
        return np.full_like(widths, end[side])
    return np.asarray(top + (end[side] - top) * widths)


def _is_cut(row: pd.Series, side: str) -> bool:
    """Return whether the fitted range cuts off this side of a boundary, which then has no error."""
    return bool(row["beyond_fit"] and np.isnan(row[f"{side}_sd"]))


def _row(temperature: float, low: float, high: float, kind: str) -> dict[str, Any]:
    return {"temperature": temperature, "x_low": low, "x_high": high, "kind": kind}


def _cut_ends(line: pd.DataFrame) -> list[float]:
    """Return the compositions at which the fitted range cuts the line off."""
    rows = (row for _, row in line.iterrows())
    return [row[side] for row in rows for side in ("x_low", "x_high") if _is_cut(row, side)]


def _draw_line(axes: Axes, rows: pd.DataFrame, limits: list[float]) -> None:
    """Draw a boundary: dashed where continuous, and dotted and unshaded where unresolved.

    A side that is cut off at one of the `limits` of the fitted range is dotted too.
    """
    for first in range(len(rows) - 1):
        step = rows.iloc[first : first + 2]
        kinds = set(step["kind"])
        style: dict[str, Any] = {"color": LINE, "ls": "--" if kinds == {"continuous"} else "-"}
        low = step["x_low"]
        high = step["x_high"]
        if "unresolved" in kinds:
            style = _DOUBTFUL
        elif "first order" in kinds:
            axes.fill_betweenx(step["temperature"], low, high, color=SHADE, lw=0.3, zorder=0)
        sides = [low] if high.equals(low) else [low, high]
        for side in sides:
            is_cut = side.isin(limits).any()
            axes.plot(side, step["temperature"], lw=1, **(_DOUBTFUL if is_cut else style))


def _draw_errors(axes: Axes, line: pd.DataFrame) -> None:
    """Draw a line's tie lines, and its error bars from the ECIs and from the sampling."""
    known = line[line["kind"] != "unresolved"]
    temperatures = known["temperature"]
    is_alone = len(line) == 1  # so that no field is shaded around it
    tie_style: dict[str, Any] = {"color": LINE, "lw": 1.5 if is_alone else 0.3}
    axes.hlines(temperatures, known["x_low"], known["x_high"], **tie_style)
    for side in "x_low", "x_high":
        x = known[side]
        spread = known[f"{side}_eci_sd"].fillna(0)
        axes.hlines(temperatures, x - spread, x + spread, color=COLORS[0], lw=2.5, alpha=0.4)
        axes.errorbar(x, temperatures, xerr=known[f"{side}_sd"], fmt=".", color=LINE, lw=0.6, ms=2)


def _name_two_phases(axes: Axes, line: pd.DataFrame) -> None:
    wide = line[
        (line["kind"] == "first order") & (line["x_high"] - line["x_low"] > _WIDE_FIELD / 2)
    ]
    if len(wide):
        formulas = (label(name).split()[0] for name in wide.iloc[0][["phase_low", "phase_high"]])
        _write(axes, "\n+ ".join(formulas), wide, is_upright=False)


def _name_fields(axes: Axes, fields: pd.DataFrame) -> None:
    for name, rows in fields.groupby("phase"):
        widths = rows["x_high"] - rows["x_low"]
        widest = rows[widths >= _NEARLY_WIDEST * widths.max()]
        if name == "disordered":  # which may lie on both sides of other fields
            widest = widest.tail(1)
        _write(axes, label(str(name)), widest, is_upright=widths.max() < _WIDE_FIELD)


def _keep_names_inside(axes: Axes) -> None:
    frame = axes.get_window_extent().padded(-_CLEARANCE)
    for text in axes.texts:
        box = text.get_window_extent()
        across = max(frame.x0 - box.x0, 0) + min(frame.x1 - box.x1, 0)
        up = max(frame.y0 - box.y0, 0) + min(frame.y1 - box.y1, 0)
        place = axes.transData.transform(text.get_position()) + np.array([across, up])
        x, temperature = axes.transData.inverted().transform(place)
        text.set_position((x, temperature))


def _write(axes: Axes, text: str, rows: pd.DataFrame, is_upright: bool) -> None:
    """Write the text in the middle of the field whose stretches are `rows`."""
    temperature = (rows["temperature"].min() + rows["temperature"].max()) / 2
    row = rows.iloc[int((rows["temperature"] - temperature).abs().argmin())]
    axes.text(
        (row["x_low"] + row["x_high"]) / 2,
        temperature,
        text,
        size=7,
        ha="center",
        va="center",
        rotation=90 if is_upright else 0,
        parse_math=False,
        bbox={"facecolor": "white", "alpha": 0.6, "pad": 0.5, "lw": 0},
    )
