"""What the tests of a cluster expansion add up to, in plain words."""

import math

import numpy as np

from matexplore.expansion import ClusterExpansion
from matexplore.expansion.diagnostics import Diagnostics
from matexplore.expansion.lattice import compositions

_SOUND = 0.85  # the least share inside 90% intervals
_GOOD, _USABLE = 0.15, 0.4  # the error, over the spread that composition leaves


def verdict(model: ClusterExpansion, diagnostics: Diagnostics) -> tuple[str, list[str]]:
    """A headline, and the findings behind it."""
    training, examples = model.training, model.fitted_to().distinct
    if training.rmse is None or training.coverage is None:
        return "Untested", ["The fit was not cross-validated. Repeat it with --folds 10."]
    x = compositions.shares(examples.orderings)
    y = examples.values
    spread = float((y - x @ np.linalg.lstsq(x, y, rcond=None)[0]).std())
    ratio = training.rmse / spread if spread > 1e-12 * abs(y).max() else 0
    findings = [
        f"Held-out structures are predicted to {training.rmse:.3g} (RMSE). A fit to composition "
        f"alone leaves {spread:.3g}, so the error is {ratio:.0%} of what there is to explain."
    ]
    doubts = list[str]()

    reach = 0.05 + 2 * math.sqrt(0.09 / len(y))
    coverage = f"{training.coverage:.0%} of held-out values lie inside their 90% intervals"
    if training.coverage < _SOUND:
        cure = f"; they are now {training.widening - 1:.0%} wider" * (training.widening > 1)
        (doubts if training.coverage < 0.9 - reach else findings).append(f"Only {coverage}{cure}.")
    else:
        is_wide = training.coverage > 0.9 + reach
        findings.append(f"{coverage}: the error bars are {'cautious' if is_wide else 'sound'}.")
    if len(y) < 20:
        doubts.append(f"With {len(y)} structures, all these figures are rough.")
    if len(larger := diagnostics.larger):
        size = larger.index[-1]
        error = larger.iloc[-1]
        sentence = f"Cells of size {size} are predicted from smaller ones to {error:.3g}"
        if error > max(2 * training.rmse, _GOOD * spread):
            doubts.append(f"{sentence}: distrust predictions for still larger cells.")
        else:
            findings.append(f"{sentence}.")
    if len(learning := diagnostics.learning) > 1 and ratio > 1e-6:
        gain = 1 - learning.iloc[-1] / learning.iloc[-2]
        findings.append(
            f"The last doubling of the data took {gain:.0%} off the error, so more structures "
            "should help; `ce suggest` picks them."
            if gain > 0.1
            else "More structures of this kind will hardly help: the error is set by the clusters, "
            "relaxation or noise."
        )
    if count := len(model.result.undetermined):
        findings.append(f"The data alone do not fix {count} of the ECIs; do not interpret those.")
    if count := len(model.result.doubtful):
        doubts.append(f"The clusters are unresolved: others fit about as well as {count} of them.")
    if ratio > _USABLE:
        return "Poor: do not rely on it", doubts + findings
    return "Good" if ratio <= _GOOD and not doubts else "Usable, with care", doubts + findings
