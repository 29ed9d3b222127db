"""Which candidates a row of rounded settings may mean, without a pass over the pool for each."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_FEWEST_DIGITS = 3  # 300 may stand for 300.4, but not for 340
_FLOAT32_DIGITS = 7  # further digits may be those of a float32 that was printed in full
_EXACT_DECIMALS = 22  # a float holds no higher power of ten exactly


def rounding_slack(values: Array) -> Array:
    """How far each value may be from the number that was rounded to give it; 0 for 0 and NaN.

    That is half a unit in the last digit that was typed.
    """
    distinct, places = np.unique(np.nan_to_num(abs(values)), return_inverse=True)
    slack = 10.0**-_FLOAT32_DIGITS * distinct
    with np.errstate(all="ignore"):  # 0 has no logarithm, and so keeps a slack of 0
        fewest = np.maximum(_FEWEST_DIGITS - 1 - np.floor(np.log10(distinct)), 0)
        for more in range(_FLOAT32_DIGITS - _FEWEST_DIGITS + 1):
            decimals = fewest + more
            scale = 10.0**decimals
            error = abs(np.rint(distinct * scale) / scale - distinct)
            allowed = np.where(decimals > _EXACT_DECIMALS, 2 * np.spacing(distinct), 0)
            slack = np.where(error <= allowed, np.maximum(slack, 0.5 / scale), slack)
    return slack[places]


class Neighbours:
    """An index of the candidates whose settings are near those that a row states.

    held: (candidates, k); stated, slack: (rows, k); noise: (k,), which adds to the slack.

    A stated NaN is near everything. For each row, `is_possible` says whether every setting is near
    some candidate's, and `is_loose` whether one is NaN or near a value other than its own.
    """

    def __init__(self, held: Array, stated: Array, slack: Array, noise: Array) -> None:
        self._orders = held.argsort(axis=0)
        # For each row: the column in which fewest candidates are near, and their run in its order.
        self._columns = np.zeros(len(stated), int)
        self._starts = np.zeros(len(stated), int)
        self._counts = np.full(len(stated), len(held))
        self.is_loose = np.zeros(len(stated), bool)
        for column in np.flatnonzero(~np.isnan(stated).all(0)):
            levels = held[self._orders[:, column], column]
            rows = stated[:, column].argsort()  # sorted values are found several times as fast
            values = stated[rows, column]
            reach = slack[rows, column] + noise[column]
            starts = levels.searchsorted(values - reach)
            counts = levels.searchsorted(values + reach, "right") - starts
            equal = levels.searchsorted(values, "right") - levels.searchsorted(values)
            self.is_loose[rows] |= (counts > equal) | np.isnan(values)
            is_narrower = (counts < self._counts[rows]) & ~np.isnan(values)
            narrowed = rows[is_narrower]
            self._columns[narrowed] = column
            self._starts[narrowed] = starts[is_narrower]
            self._counts[narrowed] = counts[is_narrower]
        self.is_possible = self._counts > 0

    def of(self, row: int) -> NDArray[np.intp]:
        """Some candidates, in no order, among which are all that are near in every setting."""
        start = self._starts[row]
        return self._orders[start : start + self._counts[row], self._columns[row]]
