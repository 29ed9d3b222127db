"""The boundaries of a binary's isotherms, joined across temperatures."""

import pandas as pd


def lines_of(boundaries: pd.DataFrame, temperatures: list[float]) -> list[pd.DataFrame]:
    """Each has the rows of one pair of phases at neighbouring `temperatures`, which rise.

    A row joins the nearest such line from the temperature below. So nothing is drawn across a
    temperature at which the two phases do not meet.
    """
    middles = (boundaries["x_low"] + boundaries["x_high"]) / 2
    lines: list[list[int]] = []
    for _, rows in boundaries.groupby(["phase_low", "phase_high"]):
        ends: list[list[int]] = []
        for temperature in temperatures:
            own = rows.index[rows["temperature"] == temperature].tolist()
            choices = [(row, line) for row in own for line in ends]
            choices.sort(key=lambda pair: abs(middles[pair[0]] - middles[pair[1][-1]]))
            ends = []
            for row, line in choices:
                if row in own and line not in ends:
                    line.append(row)
                    own.remove(row)
                    ends.append(line)
            started = [[row] for row in own]
            lines += started
            ends += started
    return [boundaries.loc[line] for line in lines]
