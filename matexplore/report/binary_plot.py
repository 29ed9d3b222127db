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

_MARKERS = {"critical point": "o", "tricritical point": "^", "critical end point": "s"}
_DOME_EXPONENT = 1 / 3  # near a critical point, a gap's width goes as this power of Tc - T
_DEGREE = 2  # of the spline through a transition
_SCATTER = 0.6  # of the error bars, the rest of which is a shift that neighbours share
_LONGEST_LEAD = 0.15  # in x: near the flat top of a dome, a line runs far within one step
_ROOMY = 0.24  # in x: a field in which a name fits across
_NEARLY_WIDEST = 0.6  # a name is written where its field has so much of its greatest width
_CLEARANCE = 3  # pixels between a name and the frame
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def plot_binary(axes: Axes, diagram: PhaseDiagram) -> None:
    table, points = diagram.boundaries, diagram.points
    temperatures = sorted(set(diagram.fields["temperature"]))
    ends = diagram.fields["x_low"].min(), diagram.fields["x_high"].max()
    axes.set(xlabel=f"share of {diagram.species}", ylabel="temperature, K", xlim=ends)
    for line in lines_of(table, temperatures):
        _draw_line(axes, _closed(_smoothed(line), points, temperatures))
        _draw_errors(axes, line)
        _name_two_phases(axes, line)
    unresolved = table[table["kind"] == "unresolved"]
    if len(unresolved):
        axes.hlines(
            y=unresolved["temperature"],
            xmin=unresolved["x_low"],
            xmax=unresolved["x_high"],
            color=GREY,
            lw=2.5,
            ls=DOTTED,
            label="unresolved",
        )
    reactions = points.dropna(subset="x_low")
    axes.hlines(reactions["temperature"], reactions["x_low"], reactions["x_high"], color=LINE, lw=1)
    for kind, marker in _MARKERS.items():
        if len(own := points[points["kind"] == kind]):
            place = own["x"], own["temperature"], own["temperature_sd"]
            axes.errorbar(*place, fmt=f"k{marker}", ms=4, lw=1, label=kind)
    _name_fields(axes, diagram.fields)

    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=7)
    axes.update_datalim([(ends[0], temperature) for temperature in temperatures])
    axes.margins(y=0.03)
    axes.autoscale_view()
    _keep_names_inside(axes)


def plot_isotherms(axes: Axes, diagram: PhaseDiagram) -> None:
    table = diagram.isotherms
    has_voltage = "voltage" in table
    across, up = table.columns[-2:]
    levels = table["temperature"].unique()
    for level in levels[:: max(len(levels) // 5, 1)]:
        own = table[table["temperature"] == level]
        axes.plot(own[across], own[up], lw=1, label=f"{level:g} K")
        axes.legend(frameon=False, fontsize=7)
    axes.set(
        xlabel=f"share of {across if has_voltage else diagram.species}",
        ylabel="voltage, V" if has_voltage else "chemical potential",
    )


def label(phase: str) -> str:
    """With the formula's numbers as subscripts, and so a screw axis's."""
    formula, *group = phase.split(" ", maxsplit=1)
    screws = [re.sub(r"_\d", lambda found: found[0][1].translate(_SUBSCRIPTS), g) for g in group]
    return " ".join([formula.translate(_SUBSCRIPTS), *screws])


def _smoothed(line: pd.DataFrame) -> pd.DataFrame:
    """A transition without a jump is noisy, and its line passes within the errors of its points."""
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
    """The line's rows, with more that lead to the points at its ends or on it."""
    rows: list[Any] = line[["temperature", "x_low", "x_high", "kind"]].to_dict("records")
    bounds = [0, *temperatures, np.inf]
    for end, step in (line.iloc[0], -1), (line.iloc[-1], 1):
        beyond = bounds[bounds.index(end["temperature"]) + step]
        reach = points["temperature_sd"] * 1.001
        is_next = (points["temperature"] - end["temperature"]).abs() <= reach
        is_top = (points["kind"] == "critical point") & (points["temperature"] <= beyond)
        is_beyond = step * (points["temperature"] - end["temperature"]) > 0
        near = points[is_beyond & (is_next | is_top)].sort_values("x_low")  # reactions first
        leads = (_lead(end, point) for point in near.itertuples())
        rows += next((lead for lead in leads if lead), [])
    phases = line["phase_low"].iloc[0], line["phase_high"].iloc[0]
    point: Any
    for point in points[points["kind"] == "tricritical point"].itertuples():
        is_within = (line["temperature"] - point.temperature).abs() < 0.999 * point.temperature_sd
        if (point.phase_low, point.phase_high) == phases and not is_within.any():
            rows.append(_row(point.temperature, point.x, point.x, "continuous"))
    return pd.DataFrame(rows).sort_values("temperature", kind="stable")


def _lead(end: pd.Series, point: Any) -> list[dict[str, Any]]:
    """The rows that take the end of a line to a point; none if that is not its point."""
    phases = end["phase_low"], end["phase_high"]
    if point.kind == "critical point":
        if phases != (point.phase,) * 2 or not end["x_low"] - 0.1 < point.x < end["x_high"] + 0.1:
            return []
        parts = np.linspace(1, 0, 12)[1:]
        temperatures = point.temperature + (end["temperature"] - point.temperature) * parts**3
        widths = (parts**3) ** _DOME_EXPONENT
        lows, highs = (_dome_side(end, side, point.x, widths) for side in ("x_low", "x_high"))
        return [_row(*row, end["kind"]) for row in zip(temperatures, lows, highs, strict=True)]
    if point.kind == "highest":
        is_own = point.phase in phases
        return [_row(point.temperature, point.x, point.x, end["kind"])] if is_own else []
    choices = [
        ((point.phase_low, point.phase), point.x_low, point.x),
        ((point.phase, point.phase_high), point.x, point.x_high),
        ((point.phase_low, point.phase_high), point.x_low, point.x_high),
    ]
    for pair, low, high in choices:
        miss = max(abs(end["x_low"] - low), abs(end["x_high"] - high))
        if pair == phases and miss < _LONGEST_LEAD:
            is_single = end["x_low"] == end["x_high"]
            ends = (point.x, point.x) if is_single else (low, high)
            return [_row(point.temperature, *ends, end["kind"])]
    return []


def _dome_side(end: pd.Series, side: str, top: float, widths: np.ndarray) -> np.ndarray:
    is_cut = np.isnan(end[f"{side}_sd"]) and end.get("beyond_fit")
    return np.full_like(widths, end[side]) if is_cut else top + (end[side] - top) * widths


def _row(temperature: float, low: float, high: float, kind: str) -> dict[str, Any]:
    return {"temperature": temperature, "x_low": low, "x_high": high, "kind": kind}


def _draw_line(axes: Axes, rows: pd.DataFrame) -> None:
    """Dashed where the transition is continuous, and dotted and unshaded where it is unresolved."""
    for first in range(len(rows) - 1):
        step = rows.iloc[first : first + 2]
        kinds = set(step["kind"])
        style: dict[str, Any] = {"color": LINE, "ls": "--" if kinds == {"continuous"} else "-"}
        sides = [step["x_low"], step["x_high"]]
        if "unresolved" in kinds:
            style = {"color": GREY, "ls": ":"}
        elif "first order" in kinds:
            axes.fill_betweenx(
                step["temperature"], sides[0], sides[1], color=SHADE, lw=0.3, zorder=0
            )
        for side in sides[: 1 if sides[0].equals(sides[1]) else 2]:
            axes.plot(side, step["temperature"], lw=1, **style)


def _draw_errors(axes: Axes, line: pd.DataFrame) -> None:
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
    roomy = line[(line["kind"] == "first order") & (line["x_high"] - line["x_low"] > _ROOMY / 2)]
    if len(roomy):
        formulas = (label(name).split()[0] for name in roomy.iloc[0][["phase_low", "phase_high"]])
        _write(axes, "\n+ ".join(formulas), roomy, is_upright=False)


def _name_fields(axes: Axes, fields: pd.DataFrame) -> None:
    for name, rows in fields.groupby("phase"):
        widths = rows["x_high"] - rows["x_low"]
        widest = rows[widths >= _NEARLY_WIDEST * widths.max()]
        if name == "disordered":  # which may lie on both sides of other fields
            widest = widest.tail(1)
        _write(axes, label(str(name)), widest, is_upright=widths.max() < _ROOMY)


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
    """In the middle of the field whose stretches are `rows`."""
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
