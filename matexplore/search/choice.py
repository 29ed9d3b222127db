"""What comes out of a search method."""

from dataclasses import dataclass
from typing import Any

from matexplore.search.outcome_models import Prediction


@dataclass(frozen=True)
class Choice:
    """The rows to measure next. `method` and `sampler` say what really ran.

    `prediction` is what is expected of them. `warm_start`, which must suit JSON, is handed back in
    the next problem. `properties` names a cheaper fidelity to measure on each row, or None for the
    goal's property.
    """

    rows: list[int]
    method: str
    sampler: str | None = None
    prediction: Prediction | None = None
    warm_start: list[Any] | None = None
    properties: list[str | None] | None = None
