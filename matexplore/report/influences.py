"""Which predictions and features the measured values rise or fall with."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import stats

from matexplore.features.base import COMPOSITION, DESCRIPTORS, ESTIMATES, MOLECULE, PREDICTIONS
from matexplore.pool.pool import Pool
from matexplore.pool.predictions import in_words
from matexplore.schema.columns import COMPUTED
from matexplore.tables.names import paired

_FEWEST, _MOST_NAMED = 8, 2
_FALSE_ALARMS = 0.025  # of each of the two kinds, however many columns it has
_STATISTICS = {"mean": "mean", "spread": "spread in", "min": "lowest", "max": "highest"}
_QUANTITIES = {"X": "electronegativity", "mendeleev_no": "Mendeleev number"}


def influences(pool: Pool, values: Mapping[int, float], own: Collection[str]) -> list[str]:
    """Sentences on the strongest rank correlations that are beyond chance.

    `values` are by row, and `own` names the measured properties, whose columns prove nothing.
    """
    if len(values) < _FEWEST or len(set(values.values())) < 2:
        return []
    measured, ranks = paired(own, pool.names).values(), stats.rankdata(list(values.values()))
    kinds: dict[bool, dict[str, float]] = {True: {}, False: {}}
    for key, block in pool.blocks.items():
        if key.startswith(MOLECULE):  # its components mean nothing to a reader
            continue
        for name, column in zip(block.names, block.values[list(values)].T, strict=True):
            if np.ptp(column) > 0 and name not in measured and not COMPUTED.fullmatch(name):
                correlation = np.corrcoef(stats.rankdata(column), ranks)[0, 1]
                kinds[block.role in (ESTIMATES, PREDICTIONS)][_described(name, key)] = correlation
    sentences: list[str] = []
    for is_prediction, found in kinds.items():
        t = stats.t.isf(_FALSE_ALARMS / (2 * max(len(found), 1)), len(values) - 2)
        strong = [n for n, r in found.items() if abs(r) > t / np.sqrt(t * t + len(values) - 2)]
        if named := sorted(strong, key=lambda name: -abs(found[name]))[:_MOST_NAMED]:
            parts = (
                f"{'follows' if found[n] > 0 else 'runs against'} {n} "
                f"(rank correlation {found[n]:.2f})"
                for n in named
            )
            opening = "Among the features, it" if sentences else "So far, the property"
            sentences.append(f"{opening} {' and '.join(parts)}.")
        elif is_prediction and found:
            sentences.append("So far, the property follows no single prediction beyond chance.")
    return sentences


def _described(name: str, block: str) -> str:
    statistic, _, quantity = name.partition("_")
    if block not in (COMPOSITION, DESCRIPTORS) or statistic not in _STATISTICS:
        return in_words(name)
    words = _QUANTITIES.get(quantity, quantity.replace("_", " "))
    return f"the elements' {_STATISTICS[statistic]} {words}"
