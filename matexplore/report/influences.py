"""Which predictions and features the measured values rise or fall with."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from matexplore.features.base import (
    COMPOSITION,
    DESCRIPTORS,
    ESTIMATES,
    FEATURES,
    MOLECULE,
    PREDICTIONS,
)
from matexplore.pool.pool import Pool
from matexplore.pool.predictions import in_words
from matexplore.schema.columns import COMPUTED
from matexplore.tables.names import paired

Array = NDArray[np.float64]

_FEWEST = 8  # values; with fewer, only a perfect order is beyond chance
_MOST_NAMED = 3
_FALSE_ALARMS = 0.05 / 3  # for each of the three roles, however many columns it has
_NOTHING_LEFT = 1e-6  # ranks are whole numbers, so anything smaller is rounding
_STATISTICS = {"mean": "mean", "spread": "spread in", "min": "lowest", "max": "highest"}
_QUANTITIES = {"X": "electronegativity", "mendeleev_no": "Mendeleev number"}


def influences(pool: Pool, values: Mapping[int, float], measured: Collection[str]) -> list[str]:
    """Return sentences on the strongest rank correlations that are beyond chance.

    After the first, a column is named only for what it adds. `values` are by row, and `measured`
    names the measured properties, whose columns prove nothing.
    """
    if len(values) < _FEWEST or len(set(values.values())) < 2:
        return []
    ranks = stats.rankdata(list(values.values()))
    by_role = _ranked_columns(pool, rows=list(values), measured=measured)
    predictions = by_role[ESTIMATES] | by_role[PREDICTIONS]
    named = _enough_by_itself(ranks, by_role[ESTIMATES], predictions)
    for columns in predictions, by_role[FEATURES]:
        while len(named) < _MOST_NAMED:
            strongest = _strongest(ranks, columns, given=named)
            if not strongest:
                break
            named[strongest] = columns[strongest]
    if predictions and not named:
        return ["So far, the property follows no single prediction beyond chance."]
    sentences = []
    earlier: list[Array] = []
    for name, column in named.items():
        correlation = _partial_correlation(ranks, column, given=earlier)
        opening = "Apart from that, it" if earlier else "So far, the property"
        verb = "follows" if correlation > 0 else "runs against"
        sentences.append(f"{opening} {verb} {name} (rank correlation {correlation:.2f}).")
        earlier.append(column)
    return sentences


def _ranked_columns(
    pool: Pool, rows: list[int], measured: Collection[str]
) -> dict[str, dict[str, Array]]:
    """Return the ranks within `rows` of each column worth naming, by role and by its words."""
    answers = paired(measured, pool.names).values()
    by_role: dict[str, dict[str, Array]] = {ESTIMATES: {}, PREDICTIONS: {}, FEATURES: {}}
    for key, block in pool.blocks.items():
        if key.startswith(MOLECULE):  # its components mean nothing to a reader
            continue
        columns = by_role.get(block.role, by_role[FEATURES])
        for name, column in zip(block.names, block.values[rows].T, strict=True):
            if np.ptp(column) > 0 and name not in answers and not COMPUTED.fullmatch(name):
                columns[_described(name, key)] = stats.rankdata(column)
    return by_role


def _enough_by_itself(
    ranks: Array, estimates: Mapping[str, Array], predictions: Mapping[str, Array]
) -> dict[str, Array]:
    """Return an estimate of the property itself, if no other prediction adds to it.

    Many predictions rise and fall together, and which of them leads is then a matter of chance.
    """
    name = _strongest(ranks, estimates, given={})
    alone = {name: estimates[name]} if name else {}
    return {} if _strongest(ranks, predictions, given=alone) else alone


def _strongest(
    ranks: Array, columns: Mapping[str, Array], given: Mapping[str, Array]
) -> str | None:
    """Return the column that adds most to the `given` ones, or None if that is within chance.

    The test is a two-sided t test, with Bonferroni's correction for the number of columns. With f
    degrees of freedom, the critical t is reached at a correlation of t / sqrt(t^2 + f).
    """
    known = list(given.values())
    strengths = {
        name: abs(_partial_correlation(ranks, column, known)) for name, column in columns.items()
    }
    freedom = len(ranks) - 2 - len(known)
    t = stats.t.isf(_FALSE_ALARMS / (2 * max(len(strengths), 1)), freedom)
    least = t / np.sqrt(t * t + freedom)
    significant = [name for name, strength in strengths.items() if strength > least]
    return max(significant, key=strengths.__getitem__, default=None)


def _partial_correlation(one: Array, other: Array, given: Sequence[Array]) -> float:
    """Return the correlation of the residuals that a linear fit to the `given` columns leaves."""
    design = np.column_stack([np.ones(len(one)), *given])
    both = np.column_stack([one, other])
    residuals = both - design @ np.linalg.lstsq(design, both, rcond=None)[0]
    norms = np.linalg.norm(residuals, axis=0)
    if norms.min() < _NOTHING_LEFT:
        return 0.0
    return float(residuals[:, 0] @ residuals[:, 1] / norms.prod())


def _described(name: str, block: str) -> str:
    """Return a column's name in a reader's words, such as "the elements' mean mass"."""
    statistic, _, quantity = name.partition("_")
    if block not in (COMPOSITION, DESCRIPTORS) or statistic not in _STATISTICS:
        return in_words(name)
    words = _QUANTITIES.get(quantity, quantity.replace("_", " "))
    return f"the elements' {_STATISTICS[statistic]} {words}"
