"""How far a backtest's run has come after each trial, and how far random search would have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.search.goals import Goal, best_so_far
from matexplore.search.pareto import hypervolume

Floats = NDArray[np.float64]

_RANDOM_RUNS = 20


@dataclass(frozen=True)
class Scoring:
    """`answers` holds every property by id. Only the ids that `count` keep the filters and limits.

    `costs` is empty unless cheaper measurements stand in for the goal's.
    """

    goals: Mapping[str, Goal]
    answers: pd.DataFrame
    offered: pd.Series
    count: pd.Series
    costs: Mapping[str, float]

    def table(
        self, start: Sequence[str], picks: Sequence[tuple[str, str]], seed: int
    ) -> pd.DataFrame:
        """A row for each of `picks`, which are ids and the properties measured."""
        ids = [name for name, _ in picks]
        asked = [name for _, name in picks]
        (first, goal), *others = self.goals.items()
        table = pd.DataFrame({"trial": range(1, len(ids) + 1), "id": ids})
        shown = asked if self.costs else [first] * len(ids)
        table["value"] = [self.answers[name][i] for i, name in zip(ids, shown, strict=True)]
        rest = self.offered.index[self.offered].difference(list(start))
        losses = pd.DataFrame(
            {name: one.losses(self.answers[name].to_numpy()) for name, one in self.goals.items()},
            index=self.answers.index,
        )
        losses[~self.count] = np.inf
        if others:
            table["best"], table["random"] = _volumes(losses, start, ids, rest, seed)
            return table.join(self.answers[[name for name, _ in others]], on="id")

        is_cheap = [name in self.costs and name != first for name in asked]
        found = np.where(is_cheap, np.inf, losses[first][ids])
        if self.costs or not self.count.all():
            found = found.clip(max=losses[first][np.isfinite(losses[first])].max())
        table["best"] = best_so_far(goal, found)
        # With costs, random search makes as many costly measurements as the money spent would buy.
        spent = np.cumsum([self.costs.get(name, 1.0) for name in asked])
        bought = (spent / self.costs.get(first, 1.0)).round().astype(int).clip(1, len(rest))
        at_random = expected_best(losses[first][rest], trials=bought.max(initial=1))
        table["random"] = goal.score(at_random)[bought - 1]
        return table.assign(property=asked, spent=spent) if self.costs else table


def _volumes(
    losses: pd.DataFrame, start: Sequence[str], ids: Sequence[str], rest: pd.Index, seed: int
) -> tuple[list[float], Floats]:
    """The share of the pool's hypervolume after each trial, and its mean for random trials."""
    merits = -losses.clip(upper=1e100)
    usable = merits[(merits > -1e100).all(axis=1)]
    reference = usable.median().to_numpy()
    # Where most of the pool lies in a window, that goal's median would leave no volume.
    reference = np.where(reference < usable.max(), reference, usable.min() - 1)
    if not (usable > reference).all(axis=1).any():  # nor would goals that conflict sharply
        reference = usable.min().to_numpy()
    whole = hypervolume(merits.to_numpy(), reference) or 1.0
    rng = np.random.default_rng(seed)

    def curve(names: Sequence[str]) -> list[float]:
        points = merits.loc[[*start, *names]].to_numpy()
        ends = range(len(start) + 1, len(points) + 1)
        return [hypervolume(points[:end], reference) / whole for end in ends]

    draws = (list(rng.choice(rest, len(ids), replace=False)) for _ in range(_RANDOM_RUNS))
    return curve(ids), np.mean(list(map(curve, draws)), axis=0)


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
