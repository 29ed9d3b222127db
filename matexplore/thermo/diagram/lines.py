"""The boundaries of a binary's isotherms, joined across temperatures."""

from itertools import product

import pandas as pd


def lines_of(boundaries: pd.DataFrame, temperatures: list[float]) -> list[pd.DataFrame]:
    """Split the rows into lines, each of one pair of phases at neighbouring, rising `temperatures`.

    A row joins the nearest such line from the temperature below. So nothing is drawn across a
    temperature at which the two phases do not meet.
    """
    middles = (boundaries["x_low"] + boundaries["x_high"]) / 2
    lines: list[list[int]] = []
    for _, rows in boundaries.groupby(["phase_low", "phase_high"]):
        open_lines: list[list[int]] = []
        for temperature in temperatures:
            new_rows = rows.index[rows["temperature"] == temperature].tolist()
            continued, left_over = _continued(open_lines, new_rows, middles)
            started = [[row] for row in left_over]
            lines += started
            open_lines = continued + started
    return [boundaries.loc[line] for line in lines]


def _continued(
    lines: list[list[int]], rows: list[int], middles: pd.Series
) -> tuple[list[list[int]], list[int]]:
    """Append rows to lines, the nearest first. Returns the lines that grew, and the rows left."""

    def gap(pair: tuple[int, list[int]]) -> float:
        row, line = pair
        return abs(middles[row] - middles[line[-1]])

    continued: list[list[int]] = []
    left_over = list(rows)
    for row, line in sorted(product(rows, lines), key=gap):
        if row in left_over and line not in continued:
            line.append(row)
            left_over.remove(row)
            continued.append(line)
    return continued, left_over
