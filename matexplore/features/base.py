"""Named groups of features. The names of the groups are part of the campaign file's format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError, one_line

FEATURES = "features"
COMPOSITION = "composition"  # descriptors of the formulas, where a table has no numbers
CATEGORY = "category:"  # then a column's name; a feature of 0 or 1 for each of its words
ESTIMATES, DESCRIPTORS = "estimates", "descriptors"  # only `auto` reads these

Datum = str | float | None


def role_of(name: str) -> str:
    return name if name in (ESTIMATES, DESCRIPTORS) else FEATURES


def as_datum(value: object) -> Datum:
    if isinstance(value, Real | np.bool_):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, str | date) else None


@dataclass(frozen=True)
class Block:
    """Features of one origin. values: (candidates, len(names))"""

    names: Sequence[str]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, features: object) -> Self:
        """From an array, a DataFrame, or a tensor on any device."""
        if hasattr(features, "detach"):
            features = features.detach().cpu().double().numpy()
        try:
            values = np.array(features, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"the features must all be numbers ({one_line(error)})") from error
        if values.ndim != 2:
            raise InputError(f"the features must be (candidates, features), not {values.shape}")
        default = [f"x{number}" for number in range(1, values.shape[1] + 1)]
        return cls([str(name) for name in getattr(features, "columns", default)], values)
