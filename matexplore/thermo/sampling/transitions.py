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
            true_rows = np.flatnonzero(scan[column])
            if len(true_rows) == 0 or true_rows[-1] == len(scan) - 1:
                continue  # the change lies outside the scan
            last = true_rows[-1]
            low, high = scan["temperature"].iloc[[last, last + 1]]
            step = {"temperature": (low + high) / 2, "temperature_sd": (high - low) / 2}
            rows.append(dict(scan[potentials].iloc[0]) | step | {"change": _CHANGES[column]})
    return pd.DataFrame(rows, columns=[*potentials, "temperature", "temperature_sd", "change"])
