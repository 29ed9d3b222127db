"""Drawing the candidates of a search space from which the next suggestions are chosen.

Some are drawn evenly, and some near the best results. Then more are drawn near those that the
default acquisition scores highest. Any method can choose among them as in a pool.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from matexplore.campaign.pool_inputs import DrawnInputs, Related
from matexplore.campaign.recommend import Advisor
from matexplore.campaign.state import State
from matexplore.devices import Device
from matexplore.pool.pool import Pool
from matexplore.pool.rules import Rule
from matexplore.pool.search_space.candidates import cells_of, stacked
from matexplore.pool.search_space.space import Columns, Points, SearchSpace
from matexplore.search.acquisition.improvement import LookAhead
from matexplore.search.outcome_models import Models, can_steer
from matexplore.search.surrogates import DefaultGP

_EVEN = 384  # candidates
_EVEN_PER_PICK = 4  # or so many for each pick, so that a large batch has room to be diverse
_NEAR = 512  # candidates in each round
_LEADERS = 4  # results or candidates near which the next are drawn


class Explorer:
    """Draws candidates from one search space, and caches its fits to the related campaigns."""

    def __init__(self, stored: Pool, related: Related) -> None:
        assert stored.space is not None
        self.space = stored.space
        self.related = related
        self.inputs = DrawnInputs(stored, related)
        self._region = cache(self._narrowed)

    def serves(self, stored: Pool, related: Related) -> bool:
        """Whether its caches still hold for this pool and these related results."""
        is_same = stored.space is self.space and related is self.related
        return is_same and self.inputs.describer.knows(stored.columns)

    def consult(
        self,
        state: State,
        stored: Pool,
        device: Device,
        count: int = 1,
        fixed: Mapping[str, Any] | None = None,
    ) -> tuple[State, Advisor]:
        """Draw candidates that have the `fixed` settings, and return a state and advisor for them.

        The advisor's pool holds the stored candidates, and after them the drawn ones.
        """
        region = self._region(state.rules, tuple((fixed or {}).items()))
        draw = _Draw(self.inputs, region, state=state, stored=stored, device=device)
        rng = np.random.default_rng(state.seed)
        draw.add(region.sampler.evenly(max(_EVEN, _EVEN_PER_PICK * count), rng))
        draw.even = slice(len(stored), len(draw.points))
        is_random = state.settings.strategy.method == "random"
        if is_random or state.has_absent_goal or not (state.done or self.related):
            return draw.consult()
        if leaders := _leaders(state):
            draw.add(region.sampler.near(draw.points[leaders], _NEAR, rng))
        drawn_state, advisor = draw.consult()
        centres = _most_promising(drawn_state, advisor, count=max(_LEADERS, count))
        if len(centres):
            draw.add(region.sampler.near(draw.points[centres], _NEAR, rng))
        return draw.consult()

    def _narrowed(self, rules: tuple[Rule, ...], fixed: tuple[tuple[str, Any], ...]) -> SearchSpace:
        return self.space.narrowed(rules, dict(fixed)) if rules or fixed else self.space


class _Draw:
    """The stored candidates, then those drawn so far, all different."""

    def __init__(
        self, inputs: DrawnInputs, region: SearchSpace, state: State, stored: Pool, device: Device
    ) -> None:
        self._inputs = inputs
        self._region = region
        self._state = state
        self._stored = stored
        self._device = device
        self._cells = cells_of(stored, region)
        self.points: Points = region.points(self._cells).clip(0, 1)
        self.even = slice(None)  # the rows that were drawn evenly
        on_grid = region.columns(self.points)
        is_on_grid = np.all([on_grid[name] == self._cells[name] for name in on_grid], axis=0)
        self._outside = np.flatnonzero(~(is_on_grid & region.sampler.holds(self.points))).tolist()
        self._seen = set(_keys(self._cells))

    def add(self, points: Points) -> None:
        """Append those of the points that are not there yet."""
        cells = self._region.columns(points)
        rows = {key: row for row, key in enumerate(_keys(cells)) if key not in self._seen}
        self._seen.update(rows)
        new = sorted(rows.values())
        self.points = np.vstack([self.points, points[new]])
        self._cells = stacked(self._cells, {name: column[new] for name, column in cells.items()})

    def consult(self) -> tuple[State, Advisor]:
        drawn = len(self.points) - len(self._stored)
        ids = [*self._stored.ids, *(f"\0{number}" for number in range(drawn))]
        pool = self._inputs.describer.pool(ids, self._cells)
        has_even_sample = self.even.stop - self.even.start > _EVEN // 2
        typical = self.even if has_even_sample else slice(None)
        advisor = Advisor(pool, self._device, self._inputs, typical=typical, barred=self._outside)
        return replace(self._state, drawn=drawn), advisor


def _keys(cells: Columns) -> list[tuple[Any, ...]]:
    """Return each candidate's settings as a tuple, by which duplicates are found."""
    return list(zip(*(column.tolist() for column in cells.values()), strict=True))


def _leaders(state: State) -> list[int]:
    """Return the rows of the Pareto front, and of the best results in the first goal."""
    ranked = sorted(state.confirmed, key=state.losses.__getitem__)[:_LEADERS]
    return list(dict.fromkeys([*state.front, *ranked]))


@torch.inference_mode(False)
def _most_promising(state: State, advisor: Advisor, count: int) -> NDArray[np.int64]:
    """Return the `count` rows that the default acquisition scores highest; none without a model."""
    problem = advisor.problem(state)
    (available,) = problem.available.nonzero(as_tuple=True)
    if not (len(available) and can_steer(problem)):
        return np.empty(0, dtype=int)
    generator = torch.Generator("cpu").manual_seed(state.seed)
    models = Models.fit(problem, DefaultGP(), generator)
    score = LookAhead().scorer(models, count, generator)
    rows, scores = score(available, problem.pending)
    highest = scores.topk(min(count, len(rows))).indices
    return rows[highest].cpu().numpy()
