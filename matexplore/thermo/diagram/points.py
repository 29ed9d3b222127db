"""The points at which a binary's diagram changes, each between two of its isotherms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, permutations, product
from typing import Any, Self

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
_FLICKER = 1.05  # the ratio of temperatures over which a small cell's order may come and go
_THREE_PHASES = "phase_low", "phase", "phase_high"


@dataclass(frozen=True)
class Point:
    """A special point of a binary, which lies between the temperatures `low` and `high`.

    At an invariant point, `phase` at `x` is the middle one of three. A tricritical point has the
    phases on its two sides. `spread` is the error that noise and the cell's size add.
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
    spread: float = 0.0

    @property
    def temperature(self) -> float:
        return (self.low + self.high) / 2

    @property
    def temperature_sd(self) -> float:
        return math.hypot((self.high - self.low) / 2, self.spread)

    def in_cell_of(self, sites: int) -> Self:
        """The same point, with the error that a finite cell adds.

        By finite-size scaling, N sites round off a transition over a share N^(-1 / (nu d)) of its
        temperature, and nu d is near 2 in both two and three dimensions.
        """
        return replace(self, spread=math.hypot(self.spread, self.temperature / math.sqrt(sites)))


def special_points(boundaries: pd.DataFrame, fields: pd.DataFrame) -> list[Point]:
    """All special points but the critical ones, from the tables of a `PhaseDiagram`."""
    temperatures = sorted(set(fields["temperature"]))
    return [
        *_highest_points(boundaries, fields, temperatures),
        *_lasting(list(_reactions(boundaries, fields, temperatures))),
        *_tricritical_points(boundaries, temperatures),
    ]


def temperatures_to_add(boundaries: pd.DataFrame, fields: pd.DataFrame) -> list[float]:
    """Temperatures that divide each wide step across which the diagram changes."""
    sequences: dict[float, list[str]] = {}
    for temperature in set(fields["temperature"]):
        names = fields["phase"][fields["temperature"] == temperature]
        sequences[temperature] = [name for name, _ in groupby(names)]
    points = special_points(boundaries, fields)
    added: list[float] = []
    for low, high in pairwise(sorted(sequences)):
        kinds = {point.kind for point in points if low == point.low or high == point.high}
        if sequences[low] != sequences[high] or kinds & {INVARIANT, CRITICAL_END}:
            finest_ratio = _CLOSE
        elif TRICRITICAL in kinds:
            finest_ratio = _TRICRITICAL_CLOSE
        else:
            continue
        parts = min(math.ceil(math.log(high / low, finest_ratio)), _MOST_PARTS)
        added += np.linspace(low, high, parts + 1)[1:-1].round(_decimals(high)).tolist()
    return added


def _decimals(temperature: float) -> int:
    """The number of decimals that gives it four significant digits."""
    return 3 - math.floor(math.log10(temperature))


def _highest_points(
    boundaries: pd.DataFrame, fields: pd.DataFrame, temperatures: list[float]
) -> Iterator[Point]:
    """The highest temperature of each ordered phase.

    A phase has vanished only where nothing is unresolved at its composition. If it comes and goes
    below that, its true top may lie anywhere among those temperatures.
    """
    unresolved = boundaries[boundaries["kind"] == UNRESOLVED]
    for name, rows in fields[fields["phase"] != DISORDERED].groupby("phase", sort=False):
        last = rows[rows["temperature"] == rows["temperature"].max()]
        x = (last["x_low"].min() + last["x_high"].max()) / 2
        low = last["temperature"].max()
        in_doubt = set(unresolved.query("x_low < @x < x_high")["temperature"])
        if above := [t for t in temperatures if t > low and t not in in_doubt]:
            seen = set(rows["temperature"])
            gaps = [t for t in temperatures if min(seen) < t < low and t not in seen]
            spread = (low - min(gaps, default=low)) / 2
            yield Point(HIGHEST, phase=str(name), low=low, high=above[0], x=x, spread=spread)


def _reactions(
    boundaries: pd.DataFrame, fields: pd.DataFrame, temperatures: list[float]
) -> Iterator[Point]:
    """The invariant and critical end points.

    On one side of such a point a phase lies between two others, and on the other side those two
    meet across it.
    """
    rows: dict[float, list[Any]] = {
        temperature: list(boundaries[boundaries["temperature"] == temperature].itertuples())
        for temperature in temperatures
    }
    for low, high in pairwise(temperatures):
        # The temperature that has the middle phase, and the one that lacks it.
        sides = {"eutectoid": (high, low), "peritectoid": (low, high)}
        for reaction, (with_middle, without_middle) in sides.items():
            for (left, right), tie in product(pairwise(rows[with_middle]), rows[without_middle]):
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


def _lasting(reactions: list[Point]) -> list[Point]:
    """The reactions, without any pair in which a phase vanishes and at once comes back."""
    noise: set[Point] = set()
    for gone, back in permutations(reactions, 2):
        is_reversed = (gone.reaction, back.reaction) == ("peritectoid", "eutectoid")
        is_same = all(getattr(gone, side) == getattr(back, side) for side in _THREE_PHASES)
        if is_reversed and is_same and gone.high <= back.low < _FLICKER * gone.high:
            noise |= {gone, back}
    return [point for point in reactions if point not in noise]


def _outlasts(fields: pd.DataFrame, tie: Any, left: Any, right: Any) -> bool:
    """Whether the phase between two rows is still there, beside the row `tie`."""
    if left.phase_high in (tie.phase_low, tie.phase_high):
        return False
    middle = fields[
        (fields["temperature"] == tie.temperature) & (fields["phase"] == left.phase_high)
    ]
    return bool(((middle["x_low"] < right.x_low) & (middle["x_high"] > left.x_high)).any())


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
    """The points at which a line changes between first order and continuous.

    Noise can make it change back and forth, and the point then lies between the first change and
    the last.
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
        ordered = [phase for phase in below[["phase_low", "phase_high"]] if phase != DISORDERED]
        yield Point(
            kind=TRICRITICAL,
            phase=ordered[0],
            low=below["temperature"],
            high=above["temperature"],
            x=(tie["x_low"] + tie["x_high"]) / 2,  # its middle moves far less than its ends
            phase_low=below["phase_low"],
            phase_high=below["phase_high"],
        )
