"""Candidates as Ax's arms, and properties as its metrics. Needs the ax extra.

An arm's parameters are the candidate's `row` in the pool and its features, since Ax's choice
parameters stop at 1,000 values.
"""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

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

_NARROWEST_RANGE = 1e-6  # Ax refuses a narrower one


class Arms:
    """Translates between the rows of a pool and Ax's parameters."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._features = pool.features
        self._rows = {name: row for row, name in enumerate(pool.ids)}
        self._columns = {
            name: i for i, name in enumerate(safe_names(pool.feature_names, prefix="x_"))
        }

    def configs(self) -> list[RangeParameterConfig]:
        """Return Ax's parameters: the row, and each feature that varies."""
        last_row = max(len(self.pool) - 1, 1)
        configs = [RangeParameterConfig(ROW, bounds=(0, last_row), parameter_type="int")]
        lows = self._features.min(0).tolist()
        highs = self._features.max(0).tolist()
        for name, column in self._columns.items():
            if highs[column] - lows[column] > _NARROWEST_RANGE:
                bounds = lows[column], highs[column]
                configs.append(RangeParameterConfig(name, bounds=bounds, parameter_type="float"))
        return configs

    def constraints(self) -> list[ParameterConstraint]:
        return []

    def parameters(self, row: int, names: Iterable[str]) -> dict[str, int | float | str]:
        """Return a candidate's values of these parameters. One that is no feature gets its id."""
        columns = self._feature_columns(names)
        values: dict[str, int | float | str] = {}
        for name in names:
            if name in columns:
                values[name] = float(self._features[row, columns[name]])
            else:
                values[name] = row if name == ROW else self.pool.ids[row]
        return values

    def row(self, arm: Arm) -> int | None:
        """Return the row of an arm's candidate, or None if there is not exactly one.

        A parameter that holds an id decides. Otherwise the features do, and among candidates with
        equal features the arm's name or its parameter `row`.
        """
        for name, value in arm.parameters.items():
            is_id = isinstance(value, str) or column_key(name) in ID_NAMES + MATERIAL_NAMES
            if is_id and str(value) in self._rows:
                return self._rows[str(value)]
        columns = self._feature_columns(arm.parameters)
        given = [arm.parameters[name] for name in columns]

        def matching(rows: Sequence[int]) -> list[int]:
            features = self._features[np.ix_(rows, list(columns.values()))]
            is_match = np.isclose(features, given, rtol=1e-6, atol=0).all(1)
            return [rows[place] for place in np.flatnonzero(is_match).tolist()]

        hint = self._rows.get(arm.name if arm.has_name else "", arm.parameters.get(ROW))
        if isinstance(hint, int) and 0 <= hint < len(self.pool) and matching([hint]):
            return int(hint)
        matches = matching(range(len(self.pool))) if columns else []
        return matches[0] if len(matches) == 1 else None

    def rows_with(self, parameters: Mapping[str, object]) -> list[int]:
        """Return the rows of the candidates that have these values."""
        features = self._feature_columns(parameters)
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

    def _feature_columns(self, names: Iterable[str]) -> dict[str, int]:
        """Return the pool's column for each of these parameters that is one of its features."""
        by_key = {column_key(name): i for i, name in enumerate(self.pool.feature_names)}
        columns = {}
        for name in names:
            column = self._columns.get(name, by_key.get(column_key(name)))
            if column is not None and name != ROW:
                columns[name] = column
        return columns


def metric_names(state: State) -> dict[int, str]:
    """Return the name of Ax's metric for each property, by its number."""
    names = safe_names([state.name(number) for number in state.properties], prefix="")
    return dict(zip(state.properties, names, strict=True))


def safe_names(names: Iterable[str], prefix: str) -> Iterator[str]:
    """Yield distinct names of ASCII letters, digits and underscores, which Ax hands to SymPy."""
    used = {ROW, DISTANCE, *dir(sympy), *keyword.kwlist, *dir(builtins)}
    for name in names:
        safe = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        safe = safe.replace("baseline", "Baseline")  # which would make a constraint a relative one
        safe = safe if safe[:1].isalpha() else f"y_{safe}"
        while safe in used:
            safe += "_"
        used.add(safe)
        yield safe
