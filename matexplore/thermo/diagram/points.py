"""The points at which a binary's diagram changes, each between two of its isotherms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd

from matexplore.thermo.diagram.boundaries import CONTINUOUS, FIRST_ORDER, UNRESOLVED
from matexplore.thermo.diagram.lines import lines_of
from matexplore.thermo.diagram.names import DISORDERED

HIGHEST = "highest"
CRITICAL = "critical point"
TRICRITICAL = "tricritical point"
INVARIANT = "invariant point"
CRITICAL_END = "critical end point"

_NEAR = 0.03  # in x: about two errors of a boundary without a jump
_CLOSE = 1.012  # the ratio of two temperatures between which nothing more is sought
_MOST_PARTS = 4  # of a step at a time: isotherms share batches, so three cost little more than one
_TRICRITICAL_CLOSE = 1.03  # a finite cell blurs such a point over about as much


@dataclass(frozen=True)
class Point:
    """It lies between the temperatures `low` and `high`.

    At an invariant point, `phase` at `x` is the middle one of three. A tricritical point has the
    phases on its two sides.
    """

    kind: str
    phase: str
    low: float
    high: float
    x: float
    x_low: float = np.nan
    x_high: float = np.nan
    phase_low: str | None = None
    phase_high: str | None = None
    reaction: str | None = None

    @property
    def temperature(self) -> float:
        return (self.low + self.high) / 2

    @property
    def temperature_sd(self) -> float:
        return (self.high - self.low) / 2


def special_points(boundaries: pd.DataFrame, fields: pd.DataFrame) -> list[Point]:
    """All but the critical points, from the tables of a `PhaseDiagram`."""
    temperatures = sorted(set(fields["temperature"]))
    return [
        *_summits(boundaries, fields, temperatures),
        *_reactions(boundaries, fields, temperatures),
        *_tricritical_points(boundaries, temperatures),
    ]


def temperatures_to_add(boundaries: pd.DataFrame, fields: pd.DataFrame) -> list[float]:
    """Those that divide each wide step across which the diagram changes."""
    sequences: dict[float, list[str]] = {}
    for temperature in set(fields["temperature"]):
        names = fields["phase"][fields["temperature"] == temperature]
        sequences[temperature] = [name for name, _ in groupby(names)]
    points = special_points(boundaries, fields)
    found: list[float] = []
    for low, high in pairwise(sorted(sequences)):
        kinds = {point.kind for point in points if low == point.low or high == point.high}
        if sequences[low] != sequences[high] or kinds & {INVARIANT, CRITICAL_END}:
            close = _CLOSE
        elif TRICRITICAL in kinds:
            close = _TRICRITICAL_CLOSE
        else:
            continue
        parts = min(math.ceil(math.log(high / low, close)), _MOST_PARTS)
        found += np.linspace(low, high, parts + 1)[1:-1].round(_decimals(high)).tolist()
    return found


def _decimals(temperature: float) -> int:
    """For four significant digits."""
    return 3 - math.floor(math.log10(temperature))


def _summits(
    boundaries: pd.DataFrame, fields: pd.DataFrame, temperatures: list[float]
) -> Iterator[Point]:
    """An ordered phase has vanished only where nothing is unresolved at its composition."""
    unresolved = boundaries[boundaries["kind"] == UNRESOLVED]
    for name, rows in fields[fields["phase"] != DISORDERED].groupby("phase", sort=False):
        last = rows[rows["temperature"] == rows["temperature"].max()]
        x = (last["x_low"].min() + last["x_high"].max()) / 2
        low = last["temperature"].max()
        in_doubt = set(unresolved.query("x_low < @x < x_high")["temperature"])
        if above := [own for own in temperatures if own > low and own not in in_doubt]:
            yield Point(HIGHEST, phase=str(name), low=low, high=above[0], x=x)


def _reactions(
    boundaries: pd.DataFrame, fields: pd.DataFrame, temperatures: list[float]
) -> Iterator[Point]:
    """On one side a phase lies between two others, and on the other those two meet across it."""
    rows: dict[float, list[Any]] = {
        own: list(boundaries[boundaries["temperature"] == own].itertuples()) for own in temperatures
    }
    for low, high in pairwise(temperatures):
        for has, lacks, reaction in (high, low, "eutectoid"), (low, high, "peritectoid"):
            for left, right in pairwise(rows[has]):
                for tie in rows[lacks]:
                    if not _spans(tie, left, right) or _outlasts(fields, tie, left, right):
                        continue
                    is_end = CONTINUOUS in (left.kind, right.kind)
                    yield Point(
                        kind=CRITICAL_END if is_end else INVARIANT,
                        phase=left.phase_high,
                        low=low,
                        high=high,
                        x=np.clip((left.x_high + right.x_low) / 2, tie.x_low, tie.x_high),
                        x_low=tie.x_low,
                        x_high=tie.x_high,
                        phase_low=tie.phase_low,
                        phase_high=tie.phase_high,
                        reaction=None if is_end else reaction,
                    )


def _outlasts(fields: pd.DataFrame, tie: Any, left: Any, right: Any) -> bool:
    """Whether the phase between two rows is still there, beside the row `tie`."""
    if left.phase_high in (tie.phase_low, tie.phase_high):
        return False
    own = fields[(fields["temperature"] == tie.temperature) & (fields["phase"] == left.phase_high)]
    return bool(((own["x_low"] < right.x_low) & (own["x_high"] > left.x_high)).any())


def _spans(tie: Any, left: Any, right: Any) -> bool:
    """Whether the row `tie` takes the place of two neighbouring rows."""
    if (tie.phase_low, tie.phase_high) != (left.phase_low, right.phase_high):
        return False
    if tie.kind in (UNRESOLVED, CONTINUOUS):
        return False
    if tie.x_low > right.x_low + _NEAR or tie.x_high < left.x_high - _NEAR:
        return False
    middle = (left.x_high + right.x_low) / 2
    # With an outer phase like the middle one, the tie line may be just one of the two.
    is_left = right.phase_low == tie.phase_high and tie.x_high < (middle + right.x_high) / 2
    is_right = left.phase_high == tie.phase_low and tie.x_low > (middle + left.x_low) / 2
    return not (is_left or is_right)


def _tricritical_points(boundaries: pd.DataFrame, temperatures: list[float]) -> Iterator[Point]:
    """Where a line changes between first order and continuous. Noise can make it change back and
    forth, and the point then lies between the first change and the last.
    """
    for line in lines_of(boundaries, temperatures):
        known = line[line["kind"].isin([FIRST_ORDER, CONTINUOUS])]
        is_jump = (known["kind"] == FIRST_ORDER).to_numpy()
        changes = np.flatnonzero(is_jump[1:] != is_jump[:-1])
        if len(changes) % 2 == 0:
            continue
        below = known.iloc[changes[0]]
        above = known.iloc[changes[-1] + 1]
        tie = below if is_jump[0] else above
        ordered = [own for own in below[["phase_low", "phase_high"]] if own != DISORDERED]
        yield Point(
            kind=TRICRITICAL,
            phase=ordered[0],
            low=below["temperature"],
            high=above["temperature"],
            x=(tie["x_low"] + tie["x_high"]) / 2,  # its middle moves far less than its ends
            phase_low=below["phase_low"],
            phase_high=below["phase_high"],
        )
