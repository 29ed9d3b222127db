"""Columns that change from one export of a sheet to the next, as another tool's ranking does.

Such a column looks like a setting in the first export. It shows itself in a later one, which lists
the same recipes with other values there, mostly in rows where nothing new was made. But so does a
plan that the user has revised. The column is surely no setting only if it changes for what was made
earlier, or if it merely marks the new results as done.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Rows = NDArray[np.int64]
Results = Mapping[int, set[float | None]]  # by row; None is a run that gave no value

_MOST_CHANGING = 8  # as many as a tool adds with a priority, and predictions for a few goals
_ROUNDING = 5e-3  # three digits may be a rounded value, as they are when a row is matched


def changing_columns(
    held: Array, stated: Array, named: Rows, listed_now: Results, recorded: Results
) -> dict[int, bool]:
    """The places of such columns among the settings, and whether each is surely one.

    held: (candidates, k) and stated: (rows, k). named: (rows,) is the candidate that a row's id
    names, or -1. The results `listed_now` are by row, and those `recorded` by candidate.
    """
    partners = named if (named >= 0).any() else _partners(held, stated)
    # Of several rows with one candidate, the others are new recipes that are planned beside it.
    is_alone = np.bincount(partners + 1)[partners + 1] == 1
    rows = np.flatnonzero((partners >= 0) & is_alone)
    if 2 * len(rows) <= len(held):  # so this is no export of the pool
        return {}
    was_measured = np.isin(np.arange(len(held)), list(recorded))
    with_new_result = [
        row for row, values in listed_now.items() if values - recorded.get(partners[row], set())
    ]
    has_new_result = np.isin(rows, with_new_result)
    has_old_result = np.isin(rows, list(listed_now)) & ~has_new_result
    changing = {}
    for column in range(held.shape[1]):
        values = stated[rows, column]
        is_changed = ~np.isclose(values, held[partners[rows], column], rtol=_ROUNDING, atol=0)
        is_changed &= ~np.isnan(values)
        is_mark = np.isin(values, _marks_of_measurement(held[:, column], was_measured))
        is_really_made = is_changed & has_new_result & ~is_mark
        is_new_series = np.ptp(values) == 0 and not is_mark.any()  # all again, at another value
        is_mostly_unmade = 2 * is_really_made.sum() < is_changed.sum()
        if is_mostly_unmade and not is_new_series:
            changed_old_results = (is_changed & has_old_result).sum()
            has_changed_past = 2 * changed_old_results > max(has_old_result.sum(), 2)
            only_marks = (is_changed & is_mark).any() and not is_really_made.any()
            changing[column] = bool(has_changed_past or only_marks)
    return changing


def _marks_of_measurement(column: Array, was_measured: NDArray[np.bool_]) -> Array:
    """The values that several measured candidates have and no other has, as a priority of -1."""
    values, counts = np.unique(column[was_measured], return_counts=True)
    return np.setdiff1d(values[counts > 1], column[~was_measured])


def _partners(held: Array, stated: Array) -> Rows:
    """(rows,): each row's candidate, or -1, by the columns on which most rows have one.

    Columns are set aside one at a time, while the rest still tell all the candidates apart.
    """
    ours = _hashed(held)
    theirs = _hashed(stated)
    kept = list(range(len(ours)))
    unknown_values = [np.isin(theirs[column], ours[column], invert=True).sum() for column in kept]
    best = _looked_up(ours.sum(0), theirs.sum(0))
    if best is None:
        return np.full(len(stated), -1)
    for _ in range(_MOST_CHANGING):
        if (best >= 0).all():
            break
        our_keys = ours[kept].sum(0)
        their_keys = theirs[kept].sum(0)
        trials = []  # the column that matches most rows goes, or else that with most unknown values
        for column in kept:
            partners = _looked_up(our_keys - ours[column], their_keys - theirs[column])
            if partners is not None:
                trials.append(((partners >= 0).sum(), unknown_values[column], column, partners))
        if not trials:
            break
        count, _, column, partners = max(trials, key=lambda trial: trial[:3])
        if count > (best >= 0).sum():
            best = partners
        elif 2 * count > len(stated):  # the other rows are new recipes
            break
        kept.remove(column)
    return best


def _hashed(settings: Array) -> NDArray[np.uint64]:
    """(k, rows): hashes whose sum over any columns is a key of a row's values in those."""
    from pandas.util import hash_array

    rounded = settings.astype(np.float32) + 0  # which forgives the digits that an export drops
    salted = [hash_array(column) + np.uint64(place) for place, column in enumerate(rounded.T)]
    return np.array([hash_array(column) for column in salted])


def _looked_up(our_keys: NDArray[np.uint64], their_keys: NDArray[np.uint64]) -> Rows | None:
    """The place of each of their keys among ours, or -1; None if ours are not unique."""
    from pandas import Index

    index = Index(our_keys)
    return index.get_indexer(Index(their_keys)) if index.is_unique else None
