"""The transition temperatures that a scan of Monte Carlo states shows."""

import numpy as np
import pandas as pd

_CHANGES = {"ordered": "order is lost", "split": "two phases mix"}  # by the column that shows it


def transitions(table: pd.DataFrame) -> pd.DataFrame:
    """For each set of chemical potentials, the step of temperature that completes a change."""
    potentials = list(table.filter(regex="^mu_(?!convention$)").columns)
    scans = [scan for _, scan in table.groupby(potentials)] if potentials else [table]
    rows = []
    for scan in scans:
        for column in scan.columns.intersection(list(_CHANGES)):
            holding = np.flatnonzero(scan[column])
            if len(holding) == 0 or holding[-1] == len(scan) - 1:
                continue
            low, high = scan["temperature"].iloc[holding[-1] : holding[-1] + 2]
            step = {"temperature": (low + high) / 2, "temperature_sd": (high - low) / 2}
            rows.append(dict(scan[potentials].iloc[0]) | step | {"change": _CHANGES[column]})
    return pd.DataFrame(rows, columns=[*potentials, "temperature", "temperature_sd", "change"])
