"""The transition temperature that a scan of Monte Carlo states shows."""

import numpy as np
import pandas as pd

COLUMNS = ("temperature", "temperature_sd", "change")

_ORDER_RATIO = 2  # between the two sides; in disorder, `order` is a noise that depends on the cell


def transitions(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each set of chemical potentials whose scan crosses a transition.

    That is where the energy rises fastest, if the order or the split is lost across it. The slope
    between two temperatures also holds a latent heat, which `heat_capacity` misses.
    """
    potentials = list(table.filter(regex="^mu_(?!convention$)").columns)
    scans = [scan for _, scan in table.groupby(potentials)] if potentials else [table]
    rows = []
    for scan in scans:
        if (row := _transition(scan, potentials)) is not None:
            rows.append(dict(scan[potentials].iloc[0]) | row)
    return pd.DataFrame(rows, columns=[*potentials, *COLUMNS])


def _transition(scan: pd.DataFrame, potentials: list[str]) -> dict[str, object] | None:
    if len(scan) < 2:
        return None
    temperatures = scan["temperature"].to_numpy()
    work = sum(scan[name] * scan[name.removeprefix("mu_")] for name in potentials)
    slopes = np.diff(scan["energy"] - work) / np.diff(temperatures)
    steepest = int(slopes.argmax())
    below = scan.iloc[: steepest + 1]
    above = scan.iloc[steepest + 1 :]
    if "split" in scan and below["split"].any() and not above["split"].all():
        change = "two phases mix"
        steepest = min(int(np.flatnonzero(scan["split"])[-1]), len(slopes) - 1)
    elif below["order"].max() > _ORDER_RATIO * above["order"].min():
        change = "order is lost"
    else:
        return None
    low, high = temperatures[steepest : steepest + 2]
    return {"temperature": (low + high) / 2, "temperature_sd": (high - low) / 2, "change": change}
