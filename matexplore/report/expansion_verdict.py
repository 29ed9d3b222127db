"""What the tests of a cluster expansion add up to, in plain words."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from matexplore.expansion import ClusterExpansion
from matexplore.expansion.diagnostics import Diagnostics
from matexplore.expansion.lattice import compositions

_SOUND = 0.85  # the least share inside 90% intervals
# The greatest error, over the spread that a fit to composition leaves, of each verdict.
_GOOD = 0.15
_USABLE = 0.4
_FEWEST_STRUCTURES = 20  # with fewer, the figures are called rough
_WORTHWHILE_GAIN = 0.1  # the share of the error that a doubling of the data must take off


class _Remark(NamedTuple):
    """A sentence of the verdict. A doubt comes first, and keeps the verdict from being "Good"."""

    text: str
    is_doubt: bool = False


def verdict(model: ClusterExpansion, diagnostics: Diagnostics) -> tuple[str, list[str]]:
    """Return a headline, and the findings behind it."""
    training = model.training
    examples = model.fitted_to().distinct
    if training.rmse is None or training.coverage is None:
        return "Untested", ["The fit was not cross-validated. Repeat it with --folds 10."]
    shares = compositions.shares(examples.orderings)
    values = examples.values
    linear_fit = shares @ np.linalg.lstsq(shares, values, rcond=None)[0]
    spread = float((values - linear_fit).std())
    ratio = training.rmse / spread if spread > 1e-12 * abs(values).max() else 0

    accuracy = (
        f"Held-out structures are predicted to {training.rmse:.3g} (RMSE). A fit to composition "
        f"alone leaves {spread:.3g}, so the error is {ratio:.0%} of what there is to explain."
    )
    remarks = [
        _Remark(accuracy),
        _on_coverage(training.coverage, widening=training.widening, structures=len(values)),
    ]
    if len(values) < _FEWEST_STRUCTURES:
        text = f"With {len(values)} structures, all these figures are rough."
        remarks.append(_Remark(text, is_doubt=True))
    if len(diagnostics.larger):
        tolerance = max(2 * training.rmse, _GOOD * spread)
        remarks.append(_on_larger_cells(diagnostics.larger, tolerance))
    if len(diagnostics.learning) > 1 and ratio > 1e-6:
        remarks.append(_on_more_data(diagnostics.learning))
    if count := len(model.result.undetermined):
        text = f"The data alone do not fix {count} of the ECIs; do not interpret those."
        remarks.append(_Remark(text))
    if count := len(model.result.doubtful):
        text = f"The clusters are unresolved: others fit about as well as {count} of them."
        remarks.append(_Remark(text, is_doubt=True))

    doubts = [remark.text for remark in remarks if remark.is_doubt]
    findings = doubts + [remark.text for remark in remarks if not remark.is_doubt]
    if ratio > _USABLE:
        return "Poor: do not rely on it", findings
    if ratio <= _GOOD and not doubts:
        return "Good", findings
    return "Usable, with care", findings


def _on_coverage(coverage: float, *, widening: float, structures: int) -> _Remark:
    """Judge the share of held-out values that lie inside their 90% intervals."""
    # Five points, and two binomial standard errors sqrt(p (1 - p) / n) at p = 0.9.
    tolerance = 0.05 + 2 * math.sqrt(0.09 / structures)
    fact = f"{coverage:.0%} of held-out values lie inside their 90% intervals"
    if coverage < _SOUND:
        cure = f"; they are now {widening - 1:.0%} wider" if widening > 1 else ""
        return _Remark(f"Only {fact}{cure}.", is_doubt=coverage < 0.9 - tolerance)
    judgement = "cautious" if coverage > 0.9 + tolerance else "sound"
    return _Remark(f"{fact}: the error bars are {judgement}.")


def _on_larger_cells(errors_by_size: pd.Series, tolerance: float) -> _Remark:
    size = errors_by_size.index[-1]
    error = errors_by_size.iloc[-1]
    fact = f"Cells of size {size} are predicted from smaller ones to {error:.3g}"
    if error > tolerance:
        return _Remark(f"{fact}: distrust predictions for still larger cells.", is_doubt=True)
    return _Remark(f"{fact}.")


def _on_more_data(learning_curve: pd.Series) -> _Remark:
    gain = 1 - learning_curve.iloc[-1] / learning_curve.iloc[-2]
    if gain > _WORTHWHILE_GAIN:
        return _Remark(
            f"The last doubling of the data took {gain:.0%} off the error, so more structures "
            "should help; `ce suggest` picks them."
        )
    return _Remark(
        "More structures of this kind will hardly help: the error is set by the clusters, "
        "relaxation or noise."
    )
