"""Making a full column of a cheap label that some candidates lack."""

import numpy as np
from numpy.typing import NDArray


def filled(values: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    """values: (n,), with each NaN replaced by a ridge regression on others: (n, d)."""
    known = np.isfinite(values)
    if known.all():
        return values
    sd = others.std(0)
    x = (others - others[known].mean(0)) / np.where(sd > 0, sd, 1)
    mean, ridge = values[known].mean(), 3 * np.eye(x.shape[1])
    slopes = np.linalg.solve(x[known].T @ x[known] + ridge, x[known].T @ (values[known] - mean))
    return np.where(known, values, (mean + x @ slopes).clip(np.nanmin(values), np.nanmax(values)))
