"""Means and error bars of correlated series, and where such a series has settled."""

import numpy as np

from matexplore.expansion.lattice.parent import Floats


def inefficiency(series: Floats) -> float:
    """How many samples make one independent one: 1 + 2 (the sum of the autocorrelations).

    By Geyer's initial positive sequence, the sum ends at the first two lags whose own sum is not
    positive.
    """
    if len(series) < 4 or np.ptp(series) == 0:
        return 1.0
    centered = series - series.mean()
    power = abs(np.fft.rfft(centered, 2 * len(series))) ** 2
    covariances = np.fft.irfft(power)[: len(series) // 2 * 2]
    pair_sums = covariances.reshape(-1, 2).sum(1)
    end = np.append(pair_sums <= 0, True).argmax()
    return max(float(2 * pair_sums[:end].sum() / covariances[0] - 1), 1.0)


def mean_and_sd(series: Floats) -> tuple[float, float]:
    """The mean, and its standard error, which allows for autocorrelation."""
    variance_of_mean = series.var() * inefficiency(series) / max(len(series) - 1, 1)
    return float(series.mean()), float(np.sqrt(variance_of_mean))


def settled_from(series: Floats) -> int:
    """The start that leaves the least variance for its length (White's MSER rule), up to 3/4."""
    backwards = (series - series[-1])[::-1]
    lengths = np.arange(1, len(series) + 1)
    variances = np.square(backwards).cumsum() / lengths - np.square(backwards.cumsum() / lengths)
    by_start = (variances / lengths)[::-1]
    latest_start = 3 * len(series) // 4
    return int(by_start[: latest_start + 1].argmin())
