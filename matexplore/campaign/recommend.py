"""From a campaign's state to picks and predictions: where a campaign meets the search methods."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.campaign.model_input import readings_of
from matexplore.campaign.state import State
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, PoolExhaustedError, memory_explained
from matexplore.features.base import COMPOSITION, DESCRIPTORS, ESTIMATES, PREDICTIONS
from matexplore.features.categories import word_keys
from matexplore.pool.conditions import Condition
from matexplore.pool.pool import Pool
from matexplore.pool.predictions import predictions_in
from matexplore.search.acquisition.batch import lowest
from matexplore.search.bayes_opt import BayesOpt
from matexplore.search.belief import Belief
from matexplore.search.goals import AbsentGoal
from matexplore.search.method_options import AbsentMethod, Strategy
from matexplore.search.presets import choose, method_of
from matexplore.search.problem import Choice, Limit, Objective, Outlook, Problem, StandIn
from matexplore.search.same_setting import with_one_setting
from matexplore.search.space import Space, as_logs
from matexplore.search.stand_ins import informed
from matexplore.search.stopping import chance_of_better
from matexplore.search.surrogates import DefaultGP
from matexplore.tables.names import paired

if TYPE_CHECKING:
    from botorch.models.model import Model

log = logging.getLogger(__name__)

Columns = dict[str, NDArray[np.float64]]

_OF_LIMITED = ("mean", "low", "high")  # a results table would read NAME_sd as an error bar


class Advisor:
    """Keeps what it has worked out about one pool from one call to the next."""

    def __init__(self, pool: Pool, device: Device) -> None:
        self.pool, self._named, self.device = pool, device, resolve_device(device, work=0)
        self._spaces: dict[tuple[frozenset[str], torch.device], Space] = {}

    @memory_explained()
    @torch.inference_mode(False)
    def choose(
        self,
        state: State,
        count: int,
        avoid: Iterable[int] = (),
        like: str | None = None,
        same: str | None = None,
    ) -> Choice:
        """At most `count` picks, none among the rows to `avoid`, and all alike in `same`."""
        strategy = state.settings.strategy
        problem = self.problem(state, strategy, count)
        for mask in (problem.available, *(one.available for one in problem.stand_ins)):
            mask.index_fill_(0, self._rows(avoid), False)
        if not (left := int(problem.available.sum())):
            raise PoolExhaustedError(
                f"the pool is exhausted: all {len(self.pool):,} candidates are measured, pending "
                "or ruled out; withdraw a pending one, add candidates, or loosen the filters"
            )
        guide, generator = like or state.settings.like, _generator(state)
        if like and problem.can_steer:
            log.warning("the measurements can now steer the search, so --like is not used")

        def pick(part: Problem, size: int) -> Choice:
            if guide and not part.can_steer:
                return Choice(self._favoured(part, guide, size), f"like {guide}")
            return choose(strategy, part, size, generator)

        if same is None:
            return pick(problem, min(count, left))
        return with_one_setting(pick, problem, self._groups(same), count)

    @memory_explained()
    @torch.inference_mode(False)
    def chance_of_better(self, state: State, margin: float) -> float | None:
        """None until a model can steer."""
        if not informed(self.problem(state)).can_steer:
            return None
        return chance_of_better(self.belief(state), margin, torch.Generator("cpu").manual_seed(0))

    def _groups(self, name: str) -> Tensor:
        cells = self.pool.cells(name)
        words = word_keys(name, [cell for cell in set(cells) if isinstance(cell, str)])
        codes: dict[object, int] = {}
        return self._rows(codes.setdefault(words.get(c, c), len(codes)) for c in cells)  # type: ignore[arg-type]

    def method(self, state: State) -> tuple[BayesOpt, Problem]:
        """The campaign's own, if it has a model."""
        strategy = state.settings.strategy
        if isinstance(method := method_of(strategy), AbsentMethod):
            method()
        if not isinstance(method, BayesOpt):
            raise InputError(f"the method {strategy.label} has no model; use auto or a BayesOpt")
        return method, self.problem(state, strategy)

    @memory_explained()
    @torch.inference_mode(False)
    def model(self, state: State) -> "Model":
        method, problem = self.method(state)
        _check_measured(state, state.settings.property)
        return method.fit(informed(problem), _generator(state)).model

    @memory_explained()
    @torch.inference_mode(False)
    def belief(self, state: State) -> Belief:
        """That of `auto`, whatever the campaign's method."""
        for number in state.goals:
            _check_measured(state, number)
        return Belief.of(informed(self.problem(state)))

    @memory_explained()
    @torch.inference_mode(False)
    def predictions(self, state: State, name: str | None) -> pd.DataFrame:
        number = state.settings.property if name is None else state.number(name)
        if number is None:
            listed = ", ".join(repr(state.name(number)) for number in state.properties)
            raise InputError(f"the campaign has no property {name!r}, only {listed}")
        excluded = np.frombuffer(state.excluded or bytes(len(self.pool)), dtype=bool)
        problem = self.problem(state)
        rows = torch.arange(len(self.pool), device=self.device)
        if number == state.settings.property:
            columns = self.columns(state, self.belief(state).outlook(rows), len(rows))
            columns["chance"] *= ~excluded
        else:
            _check_measured(state, number)
            model = DefaultGP().fit(problem, readings_of(state, number, self.device))
            columns = _as_arrays(model.forecast(rows).summary())
        table, results = pd.DataFrame(columns), state.results(number).items()
        table["measured"] = pd.Series({n: r.value for n, r in results if r.is_exact}, dtype=float)
        table["bound"] = pd.Series({n: f"{r:15}" for n, r in results if r.bound}, dtype=str)
        table["excluded"] = excluded
        return table.set_axis(pd.Index(self.pool.ids, name="id"))

    @staticmethod
    def columns(state: State, outlook: Outlook | None, count: int) -> Columns:
        """What is predicted of `count` candidates, in the user's units; NaN where nothing is."""
        numbers = [*dict(state.settings.others), *(number for _, number in state.limits)]
        names = dict.fromkeys(map(state.name, numbers))
        keys = ["mean", "sd", "low", "high", "chance"]
        keys += [f"{name}_{key}" for name in names for key in _OF_LIMITED]
        found = {}
        if outlook is not None:
            found = outlook.forecast.summary() | {"chance": outlook.chance}
            for name, forecast in outlook.limited.items():
                found |= {f"{name}_{key}": column for key, column in forecast.summary().items()}
        arrays = _as_arrays(found)
        return {key: arrays[key] if key in arrays else np.full(count, np.nan) for key in keys}

    def problem(self, state: State, strategy: Strategy | None = None, count: int = 1) -> Problem:
        """For `count` picks by `strategy`, by default `auto`, on the device that suits them."""
        for goal in (goal for goal in state.goals.values() if isinstance(goal, AbsentGoal)):
            raise InputError(
                f"this campaign's goal is {goal.label!r}, which only Python can supply; "
                "give it again with Campaign.open(FILE, goal=...)"
            )
        strategy = strategy or Strategy(state.goal)
        own = frozenset(filter(None, state.properties.values()))
        most, width = max(len(state.measured(n)) for n in state.properties), len(self.pool.names)
        work = strategy.seconds(len(self.pool), width, most, count)
        self.device = resolve_device(self._named, work * (len(state.goals) + len(state.limits)))
        if (key := (own, self.device)) not in self._spaces:
            self._spaces = {key: self._space(own)}
        strategy.check_size(len(self.pool), (space := self._spaces[key]).features.shape[1], most)
        contends = [row in state.losses for row in state.results()]
        return Problem(
            state.goal,
            space,
            self._mask(state.available()),
            self._rows(suggestion.row for suggestion in state.pending),
            readings_of(state, state.settings.property, self.device),
            torch.tensor(contends, dtype=torch.bool, device=self.device),
            None if state.best is None else state.losses[state.best],
            tuple(self._limits(state)),
            state.warm_start,
            others := tuple(
                Objective(state.name(number), goal, readings_of(state, number, self.device))
                for number, goal in state.settings.others
            ),
            tuple(state.rivals) if others else (),
            tuple(state.front.values()) if others else (),
            tuple(
                StandIn(
                    state.name(n),
                    readings_of(state, n, self.device),
                    cost,
                    self._mask(state.available(n)),
                )
                for n, cost in state.stand_ins.items()
            ),
        )

    def _mask(self, flags: bytearray) -> Tensor:
        return torch.from_numpy(np.frombuffer(flags, dtype=bool)).to(self.device)

    def _favoured(self, problem: Problem, like: str, count: int) -> list[int]:
        """The rows that would be best if the property were that prediction."""
        values = torch.tensor(predictions_in(self.pool)[like.removeprefix("-")], device=self.device)
        losses = problem.goal.losses(values).clamp(max=torch.finfo(values.dtype).max)
        return lowest(-losses if like.startswith("-") else losses, problem.available, count)

    def _limits(self, state: State) -> Iterator[Limit]:
        """One for each limited property that has measurements."""
        conditions: dict[int, list[Condition]] = defaultdict(list)
        for limit, number in state.limits:
            if state.measured(number):
                conditions[number].append(limit)
            else:
                message = "no %s is recorded, so %r cannot steer yet"
                log.warning(message, limit.name, limit.text)
        for number, limits in conditions.items():
            results = state.results(number).items()
            yield Limit(
                state.name(number),
                readings_of(state, number, self.device),
                max(limit.low for limit in limits),
                min(limit.high for limit in limits),
                self._rows(row for row, result in results if all(map(result.keeps, limits))),
                self._rows(row for row, result in results if any(map(result.breaks, limits))),
            )

    def _space(self, own: frozenset[str]) -> Space:
        # A column of the very values being searched for would give the answer away.
        measured = set(paired(own, dict.fromkeys(self.pool.names)).values())
        usable = [name not in measured for name in self.pool.feature_names]
        if not any(usable):
            raise InputError("the pool has no feature but the measured properties; add some")
        features = torch.from_numpy(self.pool.features).to(self.device)
        if described := self.pool.blocks.get(COMPOSITION):
            first = self.pool.feature_names.index(described.names[0])
            columns = features[:, first : first + len(described.names)]
            columns.copy_(as_logs(columns))
        estimates, descriptors, predictions = (
            torch.tensor(block.values, device=self.device) if block else None
            for block in map(self.pool.blocks.get, (ESTIMATES, DESCRIPTORS, PREDICTIONS))
        )
        if estimates is not None and predictions is not None and "model" in self.pool.featurizer:
            # Of a network's many labels, the first is no likelier to matter than the others.
            predictions = torch.cat([estimates[:, :1], predictions], dim=1)
            estimates = estimates[:, 1:] if self.pool.cheap_labels else None
        features = (features if all(usable) else features[:, usable]).contiguous()
        return Space.of(features, estimates, descriptors, predictions)

    def _rows(self, rows: Iterable[int]) -> Tensor:
        return torch.tensor(list(rows), dtype=torch.long, device=self.device)


def _generator(state: State) -> torch.Generator:
    """On the CPU, so that a campaign sees the same numbers on every device."""
    return torch.Generator("cpu").manual_seed(state.seed)


def _as_arrays(columns: dict[str, Tensor]) -> Columns:
    return {key: column.cpu().numpy() for key, column in columns.items()}


def _check_measured(state: State, number: int) -> None:
    if not state.measured(number):
        raise InputError(
            f"no {state.name(number)} is measured yet, so nothing can be predicted; record one"
        )
