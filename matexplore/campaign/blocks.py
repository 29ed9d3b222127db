"""Named groups of features. The names of the groups are part of the campaign file's format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FEATURES = "features"
COMPOSITION = "composition"  # descriptors of the formulas, where a table has no numbers
CATEGORY = "category:"  # then a column's name; a feature of 0 or 1 for each of its words
ESTIMATES, DESCRIPTORS = "estimates", "descriptors"  # only `auto` reads these

Cell = str | float | None


@dataclass(frozen=True)
class Block:
    """Features of one origin. values: (candidates, len(names))"""

    names: Sequence[str]
    values: NDArray[np.float64]
