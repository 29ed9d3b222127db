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


def changing_columns(
    held: Array, stated: Array, named: Rows, listed_now: Results, recorded: Results
) -> dict[int, bool]:
    """The places of such columns among the settings, and whether each is surely one.

    held: (candidates, k) and stated: (rows, k). named: (rows,) is the candidate that a row's id
    names, or -1. The results `listed_now` are by row, and those `recorded` by candidate.
    """
    partners = named if (named >= 0).any() else _partners(held, stated)
    is_alone = np.bincount(partners + 1)[partners + 1] == 1  # else it is planned beside the other
    rows = np.flatnonzero((partners >= 0) & is_alone)
    if 2 * len(rows) <= len(held):  # so this is no export of the pool
        return {}
    was_measured = np.isin(np.arange(len(held)), list(recorded))
    fresh = [r for r, values in listed_now.items() if values - recorded.get(partners[r], set())]
    is_fresh = np.isin(rows, fresh)
    is_repeat = np.isin(rows, list(listed_now)) & ~is_fresh
    changing = {}
    for column in range(held.shape[1]):
        values = stated[rows, column]
        # Three digits may be a rounded value, as they are when a row is matched.
        is_changed = ~np.isclose(values, held[partners[rows], column], rtol=5e-3, atol=0)
        is_changed &= ~np.isnan(values)
        is_mark = np.isin(values, _marks_of_measurement(held[:, column], was_measured))
        is_really_made = is_changed & is_fresh & ~is_mark
        is_new_series = np.ptp(values) == 0 and not is_mark.any()  # all again, at another value
        if 2 * is_really_made.sum() < is_changed.sum() and not is_new_series:
            has_changed_past = 2 * (is_changed & is_repeat).sum() > max(is_repeat.sum(), 2)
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
    strangers = [np.isin(theirs[c], ours[c], invert=True).sum() for c in range(len(ours))]
    kept = list(range(len(ours)))
    best = _found(ours.sum(0), theirs.sum(0))
    if best is None:
        return np.full(len(stated), -1)
    for _ in range(_MOST_CHANGING):
        if (best >= 0).all():
            break
        our_keys = ours[kept].sum(0)
        their_keys = theirs[kept].sum(0)
        trials = []
        for column in kept:
            found = _found(our_keys - ours[column], their_keys - theirs[column])
            if found is not None:
                trials.append(((found >= 0).sum(), strangers[column], column, found))
        if not trials:
            break
        count, _, column, found = max(trials, key=lambda trial: trial[:3])
        if count > (best >= 0).sum():
            best = found
        elif 2 * count > len(stated):  # the other rows are new recipes
            break
        kept.remove(column)
    return best


def _hashed(settings: Array) -> NDArray[np.uint64]:
    """(k, rows), so that the sum over any columns is a key of a row's values in those."""
    from pandas.util import hash_array

    rounded = settings.astype(np.float32) + 0  # which forgives the digits that an export drops
    salted = [hash_array(column) + np.uint64(place) for place, column in enumerate(rounded.T)]
    return np.array([hash_array(column) for column in salted])


def _found(our_keys: NDArray[np.uint64], their_keys: NDArray[np.uint64]) -> Rows | None:
    """None if the keys do not tell the candidates apart."""
    from pandas import Index

    index = Index(our_keys)
    return index.get_indexer(Index(their_keys)) if index.is_unique else None
