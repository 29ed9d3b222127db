"""Any BoTorch acquisition function, evaluated on the pool."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition, Scorer, as_log_gains
from matexplore.search.objective import Objective
from matexplore.search.outcome_models import Models
from matexplore.search.pareto import MAX_GOALS
from matexplore.search.surrogates import seeded

if TYPE_CHECKING:
    from botorch.models.model import Model

_FOR_SEVERAL_GOALS = ("ref_point", "partitioning")
_SUPPLIED = ("best_f", "X_baseline", "X_pending", *_FOR_SEVERAL_GOALS)
_CHUNK = 256  # candidates in one call; a Monte Carlo function holds many samples of each


class FromBoTorch(Acquisition):
    """`make` is the class, or any function that takes the model first and returns an instance.

    That model has an output for each goal: its utility, of which more is better. `make` is also
    given those of `best_f`, `X_baseline`, `X_pending`, `ref_point` and `partitioning` that it has
    parameters for.
    """

    batch = "greedy"

    def __init__(self, make: Callable[..., Any]) -> None:
        _, *parameters = inspect.signature(make).parameters.values()
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        named = [parameter for parameter in parameters if parameter.kind not in variadic]
        required = [parameter.name for parameter in named if parameter.default is parameter.empty]
        if missing := [name for name in required if name not in _SUPPLIED]:
            raise InputError(
                f"the acquisition function needs {missing[0]!r}; fix its value with "
                f"functools.partial, since only {', '.join(_SUPPLIED)} and the model are supplied"
            )
        self._make = make
        self._takes = [parameter.name for parameter in named if parameter.name in _SUPPLIED]
        self._fixed: dict[str, Any] = getattr(make, "keywords", {})  # by functools.partial
        self._takes_reference = any(name in _FOR_SEVERAL_GOALS for name in self._takes)
        is_multi_objective = _is_multi_objective(make) or self._takes_reference
        self.goal_counts = range(2, MAX_GOALS + 1) if is_multi_objective else range(1, 2)

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        x = models.inputs
        model = _utility_model(models)
        arguments = self._arguments(models)

        @torch.no_grad()
        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            under_way = x[pending] if len(pending) else None
            given = {"X_pending": under_way} | arguments
            with seeded(generator, x.device):
                function = self._make(model, **{name: given[name] for name in self._takes})
                is_monte_carlo = hasattr(function, "sampler")
                if is_monte_carlo and len(pending) and "X_pending" not in self._takes:
                    function.set_X_pending(under_way)

                def values_at(some: Tensor) -> Tensor:
                    parts = [function(x[part][:, None]) for part in some.split(_CHUNK) if len(part)]
                    return torch.cat(parts).double() if parts else x.new_empty(0)

                values = values_at(rows)
                if values.isnan().all():
                    raise InputError("the acquisition function gives only NaN; check the model")
                if not getattr(function, "_log", False):  # BoTorch's own mark of a log gain
                    values = as_log_gains(values, reached=values_at(models.baseline))
            return rows, values + models.log_weight(rows)

        return scores

    def _arguments(self, models: Models) -> dict[str, Any]:
        """What `make` may ask for, by the name of its parameter, other than `X_pending`.

        While nothing keeps the constraints, a gain is counted from the typical candidate.
        """
        x = models.inputs
        baseline = models.baseline
        reached = models.reached
        if not len(baseline):
            first = models.objectives[0]
            tried = models.first_measured.rows
            utilities = first.utility(first.model.posterior(tried).mean)
            baseline = tried[utilities.argmin()[None]]
            reached = models.reference[None]
        arguments = {"best_f": reached.max().to(x), "X_baseline": x[baseline]} | self._fixed
        if self._takes_reference:
            reference = self._reference(models).to(x)
            arguments["ref_point"] = reference.tolist()
            if "partitioning" in self._takes and "partitioning" not in arguments:
                from botorch.utils.multi_objective.box_decompositions import (
                    FastNondominatedPartitioning,
                )

                arguments["partitioning"] = FastNondominatedPartitioning(reference, reached.to(x))
        return arguments

    def _reference(self, models: Models) -> Tensor:
        """(goals,): the reference point, as utilities.

        A user's `ref_point` holds each goal's negated loss, in the property's own units.
        """
        if "ref_point" not in self._fixed:
            return models.reference
        point = self._fixed["ref_point"]
        if len(point) != len(models.objectives):
            raise InputError(f"ref_point needs a number for each of {len(models.objectives)} goals")
        pairs = zip(models.objectives, point, strict=True)
        levels = [objective.utility_at_loss(-float(value)) for objective, value in pairs]
        return models.reference.new_tensor(levels)


def _is_multi_objective(make: Callable[..., Any]) -> bool:
    kind = getattr(make, "func", make)  # within any functools.partial
    return isinstance(kind, type) and any(
        "MultiObjective" in base.__name__ for base in kind.__mro__
    )


def _utility_model(models: Models) -> Model:
    """A BoTorch model whose outputs are the goals' utilities."""
    from matexplore.search.models.botorch_models import NegatedModel, OutcomeList, UtilityModel

    def model_of(objective: Objective) -> Model:
        model = objective.model.botorch_model
        if not objective.goal.seeks_extreme:
            return UtilityModel(model, objective.utility)
        return model if objective.sign > 0 else NegatedModel(model)

    if len(models.objectives) == 1:
        return model_of(models.objectives[0])
    return OutcomeList({objective.name: model_of(objective) for objective in models.objectives})
