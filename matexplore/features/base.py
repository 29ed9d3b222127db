"""What a featuriser is, and the named blocks of features that it gives.

The names of the built-in blocks are part of the campaign file's format.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError, one_line

FEATURES = "features"
COMPOSITION = "composition"  # descriptors of the formulas, where a table has no numbers
CATEGORY = "category:"  # then a column's name; a feature of 0 or 1 for each of its words
MOLECULE = "molecule:"  # then a column's name; the components of its molecules' descriptors
FORMULA = "formula:"  # then the name of a further column of formulas; their descriptors
# The methods of Adachi 2021 ignore the next three.
ESTIMATES = "estimates"
DESCRIPTORS = "descriptors"
PREDICTIONS = "predictions"
PREDICTED = "predicted_"  # then the name of one of a network's labels
ROLES = FEATURES, ESTIMATES, DESCRIPTORS, PREDICTIONS

Datum = str | float | None
_NUMBER = (float, Real, np.bool_)  # the first is far quicker to test for


def by_role(blocks: Mapping[str, "Block"]) -> dict[str, "Block"]:
    """Join the blocks of each role into one, named for the role. Blocks of features stay apart."""
    joined: dict[str, Block] = {}
    for name, block in blocks.items():
        role = name if name in (ESTIMATES, DESCRIPTORS, PREDICTIONS) else block.role
        key = name if role == FEATURES else role
        if key in joined:
            earlier = joined[key]
            values = np.hstack([earlier.values, block.values])
            joined[key] = Block([*earlier.names, *block.names], values, role)
        else:
            joined[key] = Block(block.names, block.values, role)
    return joined


def as_datum(value: object) -> Datum:
    """A finite number as a float, a text or date as a string, and anything else as None."""
    if isinstance(value, _NUMBER):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, str | date) else None


@dataclass(frozen=True)
class Block:
    """Columns of one origin. values: (candidates, len(names))

    The `role` is "features"; "estimates", if each column is a cheap guess at the property itself;
    "predictions", of other properties, one of which this one may follow; or "descriptors", for
    general facts that the model weighs apart from the features.
    """

    names: Sequence[str]
    values: NDArray[np.float64]
    role: str = FEATURES

    def __post_init__(self) -> None:
        values = np.asarray(self.values, dtype=np.float64)
        object.__setattr__(self, "values", values)
        if self.role not in ROLES or values.shape[1:] != (len(self.names),):
            raise InputError(
                f"a block has a name for each column of its values, and a role of {ROLES}; not "
                f"{len(self.names)} names, the shape {values.shape} and {self.role!r}"
            )

    @classmethod
    def of(cls, features: object, role: str = FEATURES) -> Self:
        """From an array, a DataFrame, or a tensor on any device."""
        if hasattr(features, "detach"):
            features = features.detach().cpu().double().numpy()
        elif isinstance(features, list) and features and hasattr(features[0], "detach"):
            features = [row.detach().cpu().double().numpy() for row in features]
        try:
            values = np.array(features, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"the features must all be numbers ({one_line(error)})") from error
        if values.ndim != 2:
            raise InputError(f"the features must be (candidates, features), not {values.shape}")
        default = [f"x{number}" for number in range(1, values.shape[1] + 1)]
        names = [str(name) for name in getattr(features, "columns", default)]
        return cls(names, values, role)


class Featurizer(Protocol):
    """Turns a list of pymatgen Structures into named blocks, with a row for each structure.

    If it also has `state() -> dict[str, bytes]` and `restore(state)`, the campaign file keeps what
    it has fitted. Otherwise the fitted object itself must be given to `Campaign.open`.
    """

    def fit_transform(self, structures: Any) -> Mapping[str, Block]:
        """Fit to the structures that a pool begins with, and return their blocks."""

    def transform(self, structures: Any) -> Mapping[str, Block]:
        """Return the blocks of further structures, in the same space."""
