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
from matexplore.campaign.pool_inputs import Inputs, ModelInputs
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
_OTHER_COLUMNS = ("mean", "low", "high")  # a results table would read NAME_sd as an error bar


class Advisor:
    """Fits the models, and chooses and predicts candidates, for one pool, whose inputs it caches.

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
        self._spaces: dict[tuple[frozenset[str], torch.device], ModelInputs] = {}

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
        """Pick up to `count` rows: `among` these, none to `avoid`, alike in the setting `same`."""
        strategy = state.settings.strategy
        problem = self.problem(state, strategy, count)
        problem = problem.without(list(avoid))
        if among is not None:
            allowed = torch.zeros_like(problem.available)
            allowed[problem.tensor(list(among))] = True
            problem = problem.within(allowed)
        left = int(problem.available.sum())
        if not left:
            raise PoolExhaustedError(
                f"the pool is exhausted: all {len(self.pool):,} candidates are measured, pending "
                "or ruled out; withdraw a pending one, add candidates, or loosen the filters"
            )
        guide = like or state.settings.like  # the prediction to follow until a model can steer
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
        """Fit the models of the campaign's method, or the default ones if it has none."""
        return Models.fit(self.problem(state), self.surrogate(state), _generator(state))

    def surrogate(self, state: State) -> Surrogate:
        """Return the surrogate that `models` fits."""
        method = method_of(state.settings.strategy)
        if isinstance(method, BayesOpt) and method.reward is None:
            return method.surrogate
        return DefaultGP()

    @memory_explained()
    @torch.inference_mode(False)
    def chance_of_better(
        self, state: State, margin: float, models: Models | None = None
    ) -> float | None:
        """Return the chance that a better candidate is left; None until a model can steer."""
        if not can_steer(models.problem if models else self.problem(state)):
            return None
        generator = torch.Generator("cpu").manual_seed(0)
        return chance_of_better(models or self.models(state), margin, generator)

    def assessed(self, state: State, models: Models | None = None) -> State:
        """Return the state with the chance of a better candidate, and estimates of noisy values."""
        is_absent = isinstance(state.settings.strategy.method, AbsentMethod)
        if state.is_assessed and (is_absent or not state.assessment["lacked_method"]):
            return state
        _warn_if_absent(state)
        models = models or self.models(state)
        estimates = _estimates_of_imprecise_values(state, models)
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
        method = _bayes_opt_of(state)
        for number in state.goals:
            _check_measured(state, number)
        return method.botorch_model(self.problem(state, state.settings.strategy), _generator(state))

    def inputs(self, state: State) -> Tensor:
        problem = self.problem(state, state.settings.strategy)
        return _bayes_opt_of(state).surrogate.inputs(problem)[: state.candidates].clone()

    @memory_explained()
    @torch.inference_mode(False)
    def predictions(self, state: State, name: str | None) -> pd.DataFrame:
        """Return the table of `Campaign.predict`, without the recipes."""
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
        """Build the problem of `count` picks by `strategy`, on the device that suits its size.

        The default strategy is `auto`.
        """
        if absent := [goal for goal in state.goals.values() if isinstance(goal, AbsentGoal)]:
            raise InputError(
                f"this campaign's goal is {absent[0].label!r}, which only Python can supply; "
                "give it again with Campaign.open(FILE, goal=...)"
            )
        strategy = strategy or Strategy(state.goal)
        measurements = max(len(state.measured(number)) for number in state.properties)
        work = strategy.seconds(len(self.pool), len(self.pool.names), measurements, count)
        outcomes = len(state.goals) + len(state.limits)
        self.device = resolve_device(self._named_device, work * outcomes)
        measured = frozenset(state.measured_names)
        if (measured, self.device) not in self._spaces:
            self._spaces = {(measured, self.device): self._inputs(self.pool, measured, self.device)}
        space, hints = self._spaces[measured, self.device]
        strategy.check_size(len(self.pool), space.features.shape[1], measurements=measurements)
        problem = replace(problem_of(state, self.pool, space, hints), typical=self._typical)
        return problem.without(self._barred)

    def _model_of(self, state: State, number: int) -> FittedModel:
        """Fit a model of any property, whether or not a goal or limit is on it."""
        problem = self.problem(state)
        outcome = outcome_of(state, self.pool, number, self.device)
        return fit_outcome(problem, outcome, self.surrogate(state), _generator(state))

    def _groups(self, setting: str) -> Tensor:
        """Return a number for each candidate, which is the same where the setting's value is."""
        cells = self.pool.cells(setting)
        words = [cell for cell in set(cells) if isinstance(cell, str)]
        word_keys = self.pool.word_keys(setting, words)
        numbers: dict[object, int] = {}
        groups = []
        for cell in cells:
            key = word_keys[cell] if isinstance(cell, str) else cell
            groups.append(numbers.setdefault(key, len(numbers)))
        return as_rows(groups, self.device)

    def _favoured(self, problem: Problem, like: str, count: int) -> list[int]:
        """Return the rows that would be best if the property were the prediction `like`."""
        values = torch.tensor(predictions_in(self.pool)[like.removeprefix("-")], device=self.device)
        losses = problem.goal.losses(values).clamp(max=torch.finfo(values.dtype).max)
        return lowest(-losses if like.startswith("-") else losses, problem.available, count)


def prediction_columns(state: State, prediction: Prediction | None, count: int) -> Columns:
    """Return what is predicted of `count` candidates, in the user's units; NaN where nothing is."""
    further_goals = [number for number, _ in state.settings.others]
    limited = [number for _, number in state.limits]
    others = dict.fromkeys(map(state.name, further_goals + limited))
    keys = ["mean", "sd", "low", "high", "chance"]
    if state.failures:
        keys.append(SUCCESS)
    keys += [f"{name}_{key}" for name in others for key in _OTHER_COLUMNS]
    predicted = {}
    if prediction is not None:
        predicted["chance"] = prediction.chance
        if prediction.success is not None:
            predicted[SUCCESS] = prediction.success
        for name, forecast in prediction.forecasts.items():
            summary = forecast.summary()
            if name in others:
                predicted |= {f"{name}_{key}": summary[key] for key in _OTHER_COLUMNS}
            if name == state.name():
                predicted |= summary
    arrays = _as_arrays(predicted)
    return {key: arrays[key] if key in arrays else np.full(count, np.nan) for key in keys}


def _estimates_of_imprecise_values(state: State, models: Models) -> dict[str, float]:
    """Return the model's estimate of each goal's values that have error bars, by "NUMBER ROW"."""
    estimates = {}
    for number in state.goals:
        rows = [row for row, result in state.results(number).items() if result.sd]
        if rows:
            values = models.fitted[state.name(number)].values(models.problem.tensor(rows))
            for row, value in zip(rows, values.tolist(), strict=True):
                estimates[f"{number} {row}"] = value
    return estimates


def _bayes_opt_of(state: State) -> BayesOpt:
    """Return the campaign's method, and refuse one that has no model."""
    strategy = state.settings.strategy
    method = method_of(strategy)
    if isinstance(method, AbsentMethod):
        method()  # raises the error that asks for the user's object
    if not isinstance(method, BayesOpt):
        raise InputError(f"the method {strategy.label} has no model; use auto or a BayesOpt")
    return method


def _warn_if_absent(state: State) -> None:
    method = state.settings.strategy.method
    if isinstance(method, AbsentMethod):
        log.warning("only Python can supply %r, so the default model is used", method.label)


def _generator(state: State) -> torch.Generator:
    """Return a generator on the CPU, so that a campaign draws the same numbers on every device."""
    return torch.Generator("cpu").manual_seed(state.seed)


def _as_arrays(columns: dict[str, Tensor]) -> Columns:
    return {key: column.cpu().numpy() for key, column in columns.items()}


def _check_measured(state: State, number: int) -> None:
    if not (state.measured(number) or number in state.known_goals):
        raise InputError(
            f"no {state.name(number)} is measured yet, so nothing can be predicted; record one"
        )
