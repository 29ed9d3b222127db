"""How far a backtest's run has come after each trial, and how far random search would have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.search.goals import Goal, best_so_far
from matexplore.search.pareto import hypervolume

Floats = NDArray[np.float64]

_RANDOM_RUNS = 20  # of random search, whose hypervolumes are averaged
_HUGE_LOSS = 1e100  # stands for an infinite one in a hypervolume


@dataclass(frozen=True)
class Scoring:
    """The true values by which the runs of a backtest are scored. The tables are indexed by id."""

    goals: Mapping[str, Goal]
    answers: pd.DataFrame  # a column for each property
    is_offered: pd.Series  # whether random search may draw it
    is_feasible: pd.Series  # whether it keeps the filters and limits, and so may be the best
    costs: Mapping[str, float]  # empty unless cheaper measurements stand in for the goal's

    def table(
        self, start: Sequence[str], picks: Sequence[tuple[str, str]], seed: int
    ) -> pd.DataFrame:
        """Return a row for each of `picks`, which are ids and the properties measured."""
        ids = [name for name, _ in picks]
        asked = [name for _, name in picks]
        first_property, *other_properties = self.goals
        table = pd.DataFrame({"trial": range(1, len(ids) + 1), "id": ids})
        shown = asked if self.costs else [first_property] * len(ids)
        table["value"] = [self.answers[name][i] for i, name in zip(ids, shown, strict=True)]
        unmeasured = self.is_offered.index[self.is_offered].difference(list(start))
        losses = self._losses()
        if other_properties:
            table["best"], table["random"] = _hypervolume_shares(
                losses, start=start, ids=ids, unmeasured=unmeasured, seed=seed
            )
            return table.join(self.answers[other_properties], on="id")

        goal = self.goals[first_property]
        goal_losses = losses[first_property]
        is_cheap = [name in self.costs and name != first_property for name in asked]
        trial_losses = np.where(is_cheap, np.inf, goal_losses[ids])
        if self.costs or not self.is_feasible.all():
            worst_finite = goal_losses[np.isfinite(goal_losses)].max()
            trial_losses = trial_losses.clip(max=worst_finite)
        table["best"] = best_so_far(goal, trial_losses)

        # With costs, random search makes as many costly measurements as the money spent would buy.
        spent = np.cumsum([self.costs.get(name, 1.0) for name in asked])
        affordable = spent / self.costs.get(first_property, 1.0)
        random_trials = affordable.round().astype(int).clip(1, len(unmeasured))
        at_random = expected_best(goal_losses[unmeasured], trials=random_trials.max(initial=1))
        table["random"] = goal.score(at_random)[random_trials - 1]
        return table.assign(property=asked, spent=spent) if self.costs else table

    def _losses(self) -> pd.DataFrame:
        """Return each goal's loss by id. It is infinite for a candidate that is not feasible."""
        columns = {
            name: goal.losses(self.answers[name].to_numpy()) for name, goal in self.goals.items()
        }
        losses = pd.DataFrame(columns, index=self.answers.index)
        losses[~self.is_feasible] = np.inf
        return losses


def _hypervolume_shares(
    losses: pd.DataFrame,
    *,
    start: Sequence[str],
    ids: Sequence[str],
    unmeasured: pd.Index,
    seed: int,
) -> tuple[list[float], Floats]:
    """Return the share of the pool's hypervolume after each trial, and that of random trials."""
    objectives = -losses.clip(upper=_HUGE_LOSS)
    reference = _reference_point(objectives[(objectives > -_HUGE_LOSS).all(axis=1)])
    whole = hypervolume(objectives.to_numpy(), reference) or 1.0

    def curve(trials: Sequence[str]) -> list[float]:
        points = objectives.loc[[*start, *trials]].to_numpy()
        ends = range(len(start) + 1, len(points) + 1)
        return [hypervolume(points[:end], reference) / whole for end in ends]

    rng = np.random.default_rng(seed)
    random_curves = []
    for _ in range(_RANDOM_RUNS):
        random_trials = rng.choice(unmeasured, len(ids), replace=False)
        random_curves.append(curve(list(random_trials)))
    return curve(ids), np.mean(random_curves, axis=0)


def _reference_point(objectives: pd.DataFrame) -> Floats:
    """Return each objective's median, or a lower value where that would leave no volume."""
    medians = objectives.median().to_numpy()
    # Where most of the pool lies in a window, that goal's median is also its best value.
    reference = np.where(medians < objectives.max(), medians, objectives.min() - 1)
    if (objectives > reference).all(axis=1).any():
        return reference
    return objectives.min().to_numpy()  # the goals conflict so sharply that none beats them all


def expected_best(losses: ArrayLike, trials: int) -> Floats:
    """(trials,): the expected least of 1, 2, ... losses drawn without replacement.

    An infinite loss counts as the worst finite one.
    """
    ordered = np.sort(np.asarray(losses, dtype=float))
    ordered = ordered.clip(max=ordered.max(where=np.isfinite(ordered), initial=ordered[0]))
    total = len(ordered)
    steps = np.diff(ordered)
    # The least loss lies above step k exactly when every draw has missed the k lowest.
    missed = np.ones(total - 1)
    expected = []
    for drawn in range(trials):
        missed *= (total - drawn - np.arange(1, total)).clip(min=0) / (total - drawn)
        expected.append(ordered[0] + missed @ steps)
    return np.array(expected)
