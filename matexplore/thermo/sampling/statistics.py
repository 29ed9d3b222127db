"""Means and error bars of correlated series, and where such a series has settled."""

import numpy as np

from matexplore.expansion.lattice.parent import Floats


def inefficiency(series: Floats) -> float:
    """How many samples make one independent one, by Geyer's initial positive sequence."""
    centered = series - series.mean()
    if len(series) < 4 or not np.ptp(series):
        return 1.0
    power = abs(np.fft.rfft(centered, 2 * len(series))) ** 2
    covariances = np.fft.irfft(power)[: len(series) // 2 * 2]
    pairs = covariances.reshape(-1, 2).sum(1)
    return max(
        float(2 * pairs[: np.append(pairs <= 0, True).argmax()].sum() / covariances[0] - 1), 1.0
    )


def mean_and_sd(series: Floats) -> tuple[float, float]:
    """The standard error allows for autocorrelation."""
    return float(series.mean()), float(
        np.sqrt(series.var() * inefficiency(series) / max(len(series) - 1, 1))
    )


def settled_from(series: Floats) -> int:
    """The start that leaves the least variance for its length (White's MSER rule), up to 3/4."""
    tail = (series - series[-1])[::-1]
    lengths = np.arange(1, len(series) + 1)
    variances = np.square(tail).cumsum() / lengths - np.square(tail.cumsum() / lengths)
    return int((variances / lengths)[::-1][: 3 * len(series) // 4 + 1].argmin())
