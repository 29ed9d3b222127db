"""A search space as Ax's, whose parameters are its settings. Needs the ax extra."""

import logging
import math
from collections.abc import Iterable, Mapping
from itertools import chain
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

_MOST_STEPS = 1000  # Ax makes a choice of a range with steps, and a choice holds at most so many


def arms_of(campaign: Campaign, experiment: Experiment | None = None) -> "Arms | SpaceArms":
    """Return the translator between the campaign's candidates and Ax's arms.

    If the campaign has a search space, the arms of any `experiment` first join its candidates.
    """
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
    """Translates between a search space's candidates and Ax's parameters.

    `ids` gives the id of an arm's candidate, by the arm's name.
    """

    def __init__(self, pool: Pool, ids: Mapping[str, str | None] | None = None) -> None:
        assert pool.space is not None
        self.pool = pool
        self._space = pool.space
        rows = {name: row for row, name in enumerate(pool.ids)}
        self._rows = {arm: rows.get(name or "") for arm, name in (ids or {}).items()}
        self._ends: dict[str, tuple[float, float]] = {}
        settings: list[str] = []
        for name, setting in self._space.settings.items():
            if isinstance(setting, Mixture):
                settings += setting.parts
                self._ends |= dict(zip(setting.parts, setting.bounds, strict=True))
            else:
                settings.append(name)
                if isinstance(setting, Range):
                    self._ends[name] = setting.low, setting.high
        self._names = dict(zip(settings, safe_names(settings, prefix=""), strict=True))

    def configs(self) -> list[RangeParameterConfig | ChoiceParameterConfig]:
        """Return Ax's parameter for each range, choice and part of a mixture."""
        configs = []
        for name, safe in self._names.items():
            setting = self._space.settings.get(name)
            low, high = self._ends.get(name, (0, 0))
            if isinstance(setting, Range):
                configs.append(self._range_config(safe, setting))
            elif low < high:  # a part of a mixture
                configs.append(RangeParameterConfig(safe, (low, high), parameter_type="float"))
            else:  # a choice, or a part whose share is fixed
                options = list(self.pool.options(name) or [low])
                kind = "str" if isinstance(options[0], str) else "float"
                configs.append(
                    ChoiceParameterConfig(
                        safe, options, parameter_type=kind, is_ordered=kind == "float"
                    )
                )
        return configs

    def constraints(self) -> list[ParameterConstraint]:
        """Return the linear rules on ranges and parts, and each mixture's total."""
        constraints = []
        left_out = []
        for name, setting in self._space.settings.items():
            if isinstance(setting, Mixture):
                constraints.append(self._total_constraint(setting))
                if setting.at_most < len(setting.parts):
                    left_out.append(f"at most {setting.at_most} parts in {name}")
        for rule in self._space.rules:
            by_condition = [self._inequalities(condition) for condition in rule.conditions]
            if rule.premise or len(rule.demand) > 1 or not all(by_condition):
                left_out.append(rule.text)
            else:
                constraints += map(ParameterConstraint, chain.from_iterable(by_condition))
        if left_out:
            message = "Ax cannot express %s; search_pool keeps it, and Ax's own strategies do not"
            log.warning(message, "; ".join(left_out))
        return constraints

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

    def _range_config(self, name: str, setting: Range) -> RangeParameterConfig:
        """Where there are rules, a range loses any step but 1, as Ax takes no rule on a choice."""
        low, high = setting.low, setting.high
        scaling = "log" if setting.log else None
        if setting.step == 1 and low.is_integer():
            return RangeParameterConfig(name, (low, high // 1), "int", scaling=scaling)
        step = None
        if setting.step and not self._space.rules and not setting.log:
            steps = (high - low) / setting.step
            if steps < _MOST_STEPS and math.isclose(steps, round(steps)):
                step = setting.step
        return RangeParameterConfig(name, (low, high), "float", step_size=step, scaling=scaling)

    def _total_constraint(self, mixture: Mixture) -> ParameterConstraint:
        """Return the equality by which the parts that vary make up the rest of the total."""
        varying = []
        fixed_shares = []
        for part in mixture.parts:
            low, high = self._ends[part]
            if low == high:
                fixed_shares.append(low)
            else:
                varying.append(self._names[part])
        rest = mixture.total - sum(fixed_shares)
        return ParameterConstraint(equality=f"{' + '.join(varying)} == {rest:.12g}")

    def _inequalities(self, condition: Condition) -> list[str]:
        """Return a condition as Ax's inequalities, or none unless it is linear in plain ranges."""
        settings = self._space.settings
        names = [name for name, (low, high) in self._ends.items() if low < high]
        names = [name for name in names if not getattr(settings.get(name), "log", False)]
        # The origin gives the offset, and a unit step along each setting its coefficient. A few
        # random points then test whether the condition is linear.
        test_points = np.random.default_rng(0).uniform(-9, 9, size=(4, len(names)))
        points = np.vstack([np.zeros(len(names)), np.eye(len(names)), test_points])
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
