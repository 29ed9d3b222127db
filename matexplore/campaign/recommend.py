"""From a campaign's state to picks and predictions: where a campaign meets the search methods."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.campaign.model_input import as_rows, outcome_of, problem_of
from matexplore.campaign.pool_inputs import Described, Inputs
from matexplore.campaign.state import State
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, PoolExhaustedError, memory_explained
from matexplore.pool.pool import Pool
from matexplore.pool.predictions import predictions_in
from matexplore.search.acquisition.batch import lowest
from matexplore.search.bayes_opt import BayesOpt
from matexplore.search.choice import Choice
from matexplore.search.goals import AbsentGoal
from matexplore.search.method_options import AbsentMethod, Strategy
from matexplore.search.models.fitted import FittedModel
from matexplore.search.outcome_models import Models, Prediction, can_steer, fit_outcome
from matexplore.search.presets import choose, method_of
from matexplore.search.problem import Problem
from matexplore.search.same_setting import with_one_setting
from matexplore.search.stopping import chance_of_better
from matexplore.search.surrogates import DefaultGP, Surrogate

if TYPE_CHECKING:
    from botorch.models.model import Model

log = logging.getLogger(__name__)

Columns = dict[str, NDArray[np.float64]]

SUCCESS = "chance_of_success"
_OF_OTHERS = ("mean", "low", "high")  # a results table would read NAME_sd as an error bar


class Advisor:
    """Keeps what it has worked out about one pool from one call to the next.

    In a pool that is drawn from a search space, the rows `typical` are an even sample of that, and
    those `barred` lie outside it.
    """

    def __init__(
        self,
        pool: Pool,
        device: Device,
        inputs: Inputs,
        *,
        typical: slice = slice(None),
        barred: Sequence[int] = (),
    ) -> None:
        self._inputs = inputs
        self._typical = typical
        self._barred = list(barred)
        self.pool = pool
        self.device = resolve_device(device, work=0)
        self._named_device = device
        self._spaces: dict[tuple[frozenset[str], torch.device], Described] = {}

    @memory_explained()
    @torch.inference_mode(False)
    def choose(
        self,
        state: State,
        count: int,
        avoid: Iterable[int] = (),
        like: str | None = None,
        same: str | None = None,
        among: Iterable[int] | None = None,
    ) -> Choice:
        """At most `count` picks: `among` these rows, none of those to `avoid`, alike in `same`."""
        strategy = state.settings.strategy
        problem = self.problem(state, strategy, count)
        problem = problem.without(list(avoid))
        if among is not None:
            allowed = torch.zeros_like(problem.available)
            problem = problem.within(allowed.index_fill_(0, problem.tensor(list(among)), True))
        if not (left := int(problem.available.sum())):
            raise PoolExhaustedError(
                f"the pool is exhausted: all {len(self.pool):,} candidates are measured, pending "
                "or ruled out; withdraw a pending one, add candidates, or loosen the filters"
            )
        guide = like or state.settings.like
        if guide and can_steer(problem):
            guide = None
            if like:
                log.warning("the measurements can now steer the search, so --like is not used")
        generator = _generator(state)

        def pick(part: Problem, size: int) -> Choice:
            if guide:
                return Choice(self._favoured(part, guide, size), method=f"like {guide}")
            return choose(strategy, part, size, generator)

        if same is None:
            return pick(problem, min(count, left))
        return with_one_setting(pick, problem, self._groups(same), count)

    @memory_explained()
    @torch.inference_mode(False)
    def models(self, state: State) -> Models:
        """Those of the campaign's method, or of `auto` if that has no model of the property."""
        return Models.fit(self.problem(state), self.surrogate(state), _generator(state))

    def surrogate(self, state: State) -> Surrogate:
        """That of `models`."""
        method = method_of(state.settings.strategy)
        if isinstance(method, BayesOpt) and method.reward is None:
            return method.surrogate
        return DefaultGP()

    @memory_explained()
    @torch.inference_mode(False)
    def chance_of_better(
        self, state: State, margin: float, models: Models | None = None
    ) -> float | None:
        """None until a model can steer."""
        if not can_steer(models.problem if models else self.problem(state)):
            return None
        generator = torch.Generator("cpu").manual_seed(0)
        return chance_of_better(models or self.models(state), margin, generator)

    def assessed(self, state: State, models: Models | None = None) -> State:
        """The state, with the chance of a better candidate and estimates of imprecise values."""
        is_absent = isinstance(state.settings.strategy.method, AbsentMethod)
        if state.is_assessed and (is_absent or not state.assessment["lacked_method"]):
            return state
        _warn_if_absent(state)
        models = models or self.models(state)
        estimates: dict[str, float] = {}
        for number in state.goals:
            if rows := [row for row, result in state.results(number).items() if result.sd]:
                values = models.fitted[state.name(number)].values(models.problem.tensor(rows))
                estimates |= {
                    f"{number} {row}": x for row, x in zip(rows, values.tolist(), strict=True)
                }
        assessment = {
            "stamp": state.stamp,
            "chance": self.chance_of_better(state, state.settings.margin, models),
            "estimates": estimates,
            "lacked_method": is_absent,
        }
        return replace(state, assessment=assessment)

    @memory_explained()
    @torch.inference_mode(False)
    def model(self, state: State) -> "Model":
        method = _own_method(state)
        for number in state.goals:
            _check_measured(state, number)
        return method.botorch_model(self.problem(state, state.settings.strategy), _generator(state))

    def inputs(self, state: State) -> Tensor:
        problem = self.problem(state, state.settings.strategy)
        return _own_method(state).surrogate.inputs(problem)[: state.candidates].clone()

    @memory_explained()
    @torch.inference_mode(False)
    def predictions(self, state: State, name: str | None) -> pd.DataFrame:
        number = state.settings.property if name is None else state.number(name)
        if number is None:
            listed = ", ".join(repr(state.name(number)) for number in state.properties)
            raise InputError(f"the campaign has no property {name!r}, only {listed}")
        _check_measured(state, number)
        _warn_if_absent(state)
        excluded = np.frombuffer(state.excluded or bytes(state.candidates), dtype=bool)
        if number == state.settings.property:
            models = self.models(state)
            rows = torch.arange(state.candidates, device=self.device)
            columns = prediction_columns(state, models.predict(rows), len(rows))
            columns["chance"] *= ~excluded
        else:
            model = self._model_of(state, number)
            rows = torch.arange(state.candidates, device=self.device)
            columns = _as_arrays(model.forecast(rows).summary())
        table = pd.DataFrame(columns)
        results = state.results(number).items()
        table["measured"] = pd.Series({n: r.value for n, r in results if r.is_exact}, dtype=float)
        table["bound"] = pd.Series({n: f"{r:15}" for n, r in results if r.bound}, dtype=str)
        table["excluded"] = excluded
        return table.set_axis(pd.Index(self.pool.ids[: state.candidates], name="id"))

    def problem(self, state: State, strategy: Strategy | None = None, count: int = 1) -> Problem:
        """For `count` picks by `strategy`, by default `auto`, on the device that suits them."""
        if absent := [goal for goal in state.goals.values() if isinstance(goal, AbsentGoal)]:
            raise InputError(
                f"this campaign's goal is {absent[0].label!r}, which only Python can supply; "
                "give it again with Campaign.open(FILE, goal=...)"
            )
        strategy = strategy or Strategy(state.goal)
        most = max(len(state.measured(number)) for number in state.properties)
        work = strategy.seconds(len(self.pool), len(self.pool.names), most, count)
        outcomes = len(state.goals) + len(state.limits)
        self.device = resolve_device(self._named_device, work * outcomes)
        measured = frozenset(state.measured_names)
        if (measured, self.device) not in self._spaces:
            self._spaces = {(measured, self.device): self._inputs(self.pool, measured, self.device)}
        space, hints = self._spaces[measured, self.device]
        strategy.check_size(len(self.pool), space.features.shape[1], most)
        problem = replace(problem_of(state, self.pool, space, hints), typical=self._typical)
        return problem.without(self._barred)

    def _model_of(self, state: State, number: int) -> FittedModel:
        """That of any property, whatever part it plays."""
        problem = self.problem(state)
        outcome = outcome_of(state, self.pool, number, self.device)
        return fit_outcome(problem, outcome, self.surrogate(state), _generator(state))

    def _groups(self, name: str) -> Tensor:
        cells = self.pool.cells(name)
        words = self.pool.word_keys(name, [cell for cell in set(cells) if isinstance(cell, str)])
        codes: dict[object, int] = {}
        keys = (words[cell] if isinstance(cell, str) else cell for cell in cells)
        return as_rows((codes.setdefault(key, len(codes)) for key in keys), self.device)

    def _favoured(self, problem: Problem, like: str, count: int) -> list[int]:
        """The rows that would be best if the property were that prediction."""
        values = torch.tensor(predictions_in(self.pool)[like.removeprefix("-")], device=self.device)
        losses = problem.goal.losses(values).clamp(max=torch.finfo(values.dtype).max)
        return lowest(-losses if like.startswith("-") else losses, problem.available, count)


def prediction_columns(state: State, prediction: Prediction | None, count: int) -> Columns:
    """What is predicted of `count` candidates, in the user's units; NaN where nothing is."""
    numbers = [*dict(state.settings.others), *(number for _, number in state.limits)]
    others = dict.fromkeys(map(state.name, numbers))
    keys = ["mean", "sd", "low", "high", "chance"]
    if state.failures:
        keys.append(SUCCESS)
    keys += [f"{name}_{key}" for name in others for key in _OF_OTHERS]
    found = {}
    if prediction is not None:
        found["chance"] = prediction.chance
        if prediction.success is not None:
            found[SUCCESS] = prediction.success
        for name, forecast in prediction.forecasts.items():
            summary = forecast.summary()
            found |= {f"{name}_{key}": summary[key] for key in _OF_OTHERS if name in others}
            if name == state.name():
                found |= summary
    arrays = _as_arrays(found)
    return {key: arrays[key] if key in arrays else np.full(count, np.nan) for key in keys}


def _own_method(state: State) -> BayesOpt:
    strategy = state.settings.strategy
    method = method_of(strategy)
    if isinstance(method, AbsentMethod):
        method()
    if not isinstance(method, BayesOpt):
        raise InputError(f"the method {strategy.label} has no model; use auto or a BayesOpt")
    return method


def _warn_if_absent(state: State) -> None:
    method = state.settings.strategy.method
    if isinstance(method, AbsentMethod):
        log.warning("only Python can supply %r, so the default model is used", method.label)


def _generator(state: State) -> torch.Generator:
    """On the CPU, so that a campaign sees the same numbers on every device."""
    return torch.Generator("cpu").manual_seed(state.seed)


def _as_arrays(columns: dict[str, Tensor]) -> Columns:
    return {key: column.cpu().numpy() for key, column in columns.items()}


def _check_measured(state: State, number: int) -> None:
    if not (state.measured(number) or number in state.known_goals):
        raise InputError(
            f"no {state.name(number)} is measured yet, so nothing can be predicted; record one"
        )
