"""Candidates as Ax's arms, and properties as its metrics. Needs the ax extra.

An arm's parameters are the candidate's `row` in the pool and its features, since Ax's choice
parameters stop at 1,000 values.
"""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import sympy
from ax.api.configs import RangeParameterConfig
from ax.core import Arm, ParameterConstraint

from matexplore.campaign.state import State
from matexplore.pool.pool import Pool
from matexplore.tables.names import ID_NAMES, MATERIAL_NAMES, column_key

ROW = "row"
DISTANCE = "distance_to_goal"
EXPORTED = "matexplore_observations"  # in a trial's metadata: the campaign's own rows


class Arms:
    """Between the rows of a pool and Ax's parameters."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._features = pool.features
        self._rows = {name: row for row, name in enumerate(pool.ids)}
        self._columns = {name: i for i, name in enumerate(safe_names(pool.feature_names, "x_"))}

    def configs(self) -> list[RangeParameterConfig]:
        low = self._features.min(0).tolist()
        high = self._features.max(0).tolist()
        return [RangeParameterConfig(ROW, (0, max(len(self.pool) - 1, 1)), "int")] + [
            RangeParameterConfig(name, (low[i], high[i]), "float")
            for name, i in self._columns.items()
            if high[i] - low[i] > 1e-6  # Ax refuses a narrower range
        ]

    def constraints(self) -> list[ParameterConstraint]:
        return []

    def parameters(self, row: int, names: Iterable[str]) -> dict[str, int | float | str]:
        """A parameter that is no feature of the pool is taken to hold the id."""
        features = self._known(names)
        plain: dict[str, int | str] = {n: row if n == ROW else self.pool.ids[row] for n in names}
        return plain | {name: float(self._features[row, i]) for name, i in features.items()}

    def row(self, arm: Arm) -> int | None:
        """By a parameter that holds an id; else by features, and among equals by row or name."""
        for name, value in arm.parameters.items():
            is_id = isinstance(value, str) or column_key(name) in ID_NAMES + MATERIAL_NAMES
            if is_id and str(value) in self._rows:
                return self._rows[str(value)]
        named = self._rows.get(arm.name if arm.has_name else "", arm.parameters.get(ROW))
        columns = self._known(arm.parameters)
        hinted = [named] if isinstance(named, int) and 0 <= named < len(self.pool) else []
        for rows in (hinted, range(len(self.pool)) if columns else []):
            given = [arm.parameters[name] for name in columns]
            held = self._features[np.ix_(rows, list(columns.values()))]
            matches = np.flatnonzero(np.isclose(held, given, rtol=1e-6, atol=0).all(1))
            if len(matches) == 1:
                return int(rows[matches[0]])
        return None

    def rows_with(self, parameters: Mapping[str, object]) -> list[int]:
        """Those of the candidates that have these values."""
        features = self._known(parameters)
        matches = np.ones(len(self.pool), dtype=bool)
        for name, value in parameters.items():
            if name in features:
                column = self._features[:, features[name]]
                matches &= np.isclose(column, float(str(value)), rtol=1e-6, atol=0)
            elif name == ROW:
                matches &= np.arange(len(self.pool)) == value
            else:
                matches &= np.array(self.pool.ids) == str(value)
        return np.flatnonzero(matches).tolist()

    def _known(self, names: Iterable[str]) -> dict[str, int]:
        plain = {column_key(name): i for i, name in enumerate(self.pool.feature_names)}
        found = {name: self._columns.get(name, plain.get(column_key(name))) for name in names}
        return {name: i for name, i in found.items() if i is not None and name != ROW}


def metric_names(state: State) -> dict[int, str]:
    names = safe_names([state.name(number) for number in state.properties], "")
    return dict(zip(state.properties, names, strict=True))


def safe_names(names: Iterable[str], prefix: str) -> Iterator[str]:
    """Different names of ASCII letters, digits and underscores: Ax gives them to SymPy to run."""
    used = {ROW, DISTANCE, *dir(sympy), *keyword.kwlist, *dir(builtins)}
    for name in names:
        safe = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        safe = safe.replace("baseline", "Baseline")  # which would make a constraint a relative one
        safe = safe if safe[:1].isalpha() else f"y_{safe}"
        while safe in used:
            safe += "_"
        used.add(safe)
        yield safe
