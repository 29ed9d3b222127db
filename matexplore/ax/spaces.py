"""A search space as Ax's, whose parameters are its settings. Needs the ax extra."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.core import Arm, Experiment, ParameterConstraint

from matexplore.ax.names import Arms, safe_names
from matexplore.campaign.campaign import Campaign
from matexplore.errors import InputError
from matexplore.pool.conditions import Condition
from matexplore.pool.matching import named_in
from matexplore.pool.pool import Pool
from matexplore.pool.rules import values_of
from matexplore.pool.search_space.mixture import Mixture
from matexplore.pool.search_space.settings import Range
from matexplore.schema.sheets import keys_in
from matexplore.tables.read import read_table

log = logging.getLogger(__name__)

_MOST_STEPS = 1000  # Ax makes a choice of a range with steps, and that holds so many


def arms_of(campaign: Campaign, experiment: Experiment | None = None) -> "Arms | SpaceArms":
    """The arms of any `experiment` join a campaign that has a search space."""
    if campaign.space is None:
        return Arms(campaign.pool)
    arms = SpaceArms(campaign.pool)
    if experiment is None or not experiment.arms_by_name:
        return arms
    recipes = pd.DataFrame(map(arms.recipe, experiment.arms_by_name.values()))
    campaign.add(recipes)
    pool = campaign.pool
    table = read_table(recipes)
    keys = keys_in(pool.schema, table, values=[], is_id=lambda _: False)
    ids = named_in(pool, table, keys, range(len(table)))
    return SpaceArms(pool, dict(zip(experiment.arms_by_name, ids, strict=True)))


class SpaceArms:
    """Between the candidates of a search space and Ax's parameters. `ids` is by an arm's name."""

    def __init__(self, pool: Pool, ids: Mapping[str, str | None] | None = None) -> None:
        assert pool.space is not None
        self.pool = pool
        self._space = pool.space
        rows = {name: row for row, name in enumerate(pool.ids)}
        self._rows = {arm: rows.get(name or "") for arm, name in (ids or {}).items()}
        self._ends: dict[str, tuple[float, float]] = {}
        settings: list[str] = []
        for name, setting in self._space.settings.items():
            settings += setting.parts if isinstance(setting, Mixture) else [name]
            if isinstance(setting, Mixture):
                self._ends |= dict(zip(setting.parts, setting.bounds, strict=True))
            elif isinstance(setting, Range):
                self._ends[name] = setting.low, setting.high
        self._names = dict(zip(settings, safe_names(settings, ""), strict=True))

    def configs(self) -> list[RangeParameterConfig | ChoiceParameterConfig]:
        """A range in a rule loses any step but 1, as Ax takes no rule on a choice."""
        configs = []
        for name, safe in self._names.items():
            setting = self._space.settings.get(name)
            low, high = self._ends.get(name, (0, 0))
            if isinstance(setting, Range):
                scaling = "log" if setting.log else None
                if setting.step == 1 and low.is_integer():
                    configs.append(
                        RangeParameterConfig(safe, (low, high // 1), "int", None, scaling)
                    )
                    continue
                steps = (high - low) / (setting.step or math.nan)
                has_steps = steps < _MOST_STEPS and math.isclose(steps, round(steps))
                step = setting.step if has_steps and not (self._space.rules or scaling) else None
                configs.append(RangeParameterConfig(safe, (low, high), "float", step, scaling))
            elif low < high:
                configs.append(RangeParameterConfig(safe, (low, high), "float"))
            else:
                options = list(self.pool.options(name) or [low])
                kind = "str" if isinstance(options[0], str) else "float"
                configs.append(ChoiceParameterConfig(safe, options, kind, kind == "float"))
        return configs

    def constraints(self) -> list[ParameterConstraint]:
        """The linear rules on ranges and parts, and each mixture's total."""
        found = []
        left_out = []
        for name, setting in self._space.settings.items():
            if isinstance(setting, Mixture):
                fixed = {
                    p: low for p in setting.parts if (low := self._ends[p][0]) == self._ends[p][1]
                }
                terms = " + ".join(self._names[p] for p in setting.parts if p not in fixed)
                rest = setting.total - sum(fixed.values())
                found.append(ParameterConstraint(equality=f"{terms} == {rest:.12g}"))
                if setting.at_most < len(setting.parts):
                    left_out.append(f"at most {setting.at_most} parts in {name}")
        for rule in self._space.rules:
            linear = [self._linear(condition) for condition in rule.conditions]
            if rule.premise or len(rule.demand) > 1 or not all(linear):
                left_out.append(rule.text)
            else:
                found += [ParameterConstraint(text) for texts in linear for text in texts]
        if left_out:
            message = "Ax cannot express %s; search_pool keeps it, and Ax's own strategies do not"
            log.warning(message, "; ".join(left_out))
        return found

    def parameters(self, row: int, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.pool.cells(self._setting(name))[row] for name in names}

    def recipe(self, arm: Arm) -> dict[str, Any]:
        return self.settings(arm.parameters)

    def settings(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {self._setting(name): value for name, value in parameters.items()}

    def row(self, arm: Arm) -> int | None:
        return self._rows.get(arm.name)

    def _setting(self, parameter: str) -> str:
        for name, safe in self._names.items():
            if parameter in (name, safe):
                return name
        raise InputError(f"the parameter {parameter!r} is no setting of the campaign's space")

    def _linear(self, condition: Condition) -> list[str]:
        """As Ax's inequalities; none unless it is linear, in ranges that are not logarithmic."""
        settings = self._space.settings
        names = [n for n, (low, high) in self._ends.items() if low < high]
        names = [name for name in names if not getattr(settings.get(name), "log", False)]
        # The value at the origin, a step along each setting, and a point that tests the rest.
        test = np.random.default_rng(0).uniform(-9, 9, size=(4, len(names)))
        points = np.vstack([np.zeros(len(names)), np.eye(len(names)), test])
        columns = dict(zip(names, points.T, strict=True))
        try:
            values = values_of(condition.name, columns, columns.__getitem__)
        except InputError:
            return []
        offset = values[0]
        factors = values[1 : len(names) + 1] - offset
        if condition.word is not None or not np.allclose(values, offset + points @ factors):
            return []
        pairs = zip(names, factors, strict=True)
        terms = " + ".join(f"{factor:.12g}*{self._names[name]}" for name, factor in pairs if factor)
        ends = (">=", condition.low), ("<=", condition.high)
        return [f"{terms} {sign} {end - offset:.12g}" for sign, end in ends if math.isfinite(end)]
