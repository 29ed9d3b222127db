"""Surrogates: what fits a model to one outcome of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.fidelities import in_units_of
from matexplore.search.models.fitted import FittedBoTorch, FittedModel
from matexplore.search.models.readings import Readings
from matexplore.search.models.warps import plain_warp
from matexplore.search.problem import Outcome, Problem
from matexplore.search.space import Space

if TYPE_CHECKING:
    from botorch.models.model import Model


class Surrogate(ABC):
    """A built-in model, which may use all that a problem knows. A plain function will do too."""

    @abstractmethod
    def inputs(self, problem: Problem) -> Tensor:
        """(candidates, d): the pool as this model reads it."""

    @abstractmethod
    def fit(self, problem: Problem, outcome: Outcome, generator: torch.Generator) -> FittedModel:
        """The model of one of the problem's outcomes."""


class DefaultGP(Surrogate):
    """The surrogate of `auto`. With `features_only` it ignores estimates and descriptors."""

    def __init__(self, *, features_only: bool = False) -> None:
        self.features_only = features_only

    def inputs(self, problem: Problem) -> Tensor:
        return self._space(problem).x

    def fit(
        self, problem: Problem, outcome: Outcome, generator: torch.Generator | None = None
    ) -> FittedGP:
        space = self._space(problem)
        cheaper = cheaper_readings(problem, outcome)
        return FittedGP.fit(space.x, space.prior, outcome.readings, cheaper)

    def _space(self, problem: Problem) -> Space:
        return problem.space.features_alone if self.features_only else problem.space


class FromFunction(Surrogate):
    """`fit(x: (n, d), y: (n, 1))` gives a fitted BoTorch model. x lies in the unit cube."""

    def __init__(self, fit: Callable[[Tensor, Tensor], Model]) -> None:
        self._fit = fit

    def inputs(self, problem: Problem) -> Tensor:
        return problem.space.unit_cube

    def fit(self, problem: Problem, outcome: Outcome, generator: torch.Generator) -> FittedModel:
        x = self.inputs(problem)
        rows, values = plain_values(problem, outcome)
        warp = plain_warp(values, outcome.readings)
        with seeded(generator, x.device), torch.enable_grad():
            model = self._fit(x[rows], warp(values)[:, None])
        if not hasattr(model, "posterior"):
            raise InputError(
                f"the surrogate returned a {type(model).__name__}; return the fitted BoTorch model"
            )
        return FittedBoTorch(model, x.to(_precision_of(model)), warp=warp, rows=rows, values=values)


def cheaper_readings(problem: Problem, outcome: Outcome) -> dict[str, Readings]:
    """The readings of each cheaper fidelity that can be converted, in the outcome's units."""
    if outcome.goal is None:
        return {}
    cheaper = {}
    for other in problem.outcomes:
        if other.fidelity is None:
            continue
        converted = in_units_of(costly=outcome.readings, cheap=other.readings)
        if converted is not None:
            cheaper[other.name] = converted
    return cheaper


def plain_values(problem: Problem, outcome: Outcome) -> tuple[Tensor, Tensor]:
    """Rows and values, each (n,), for a model that takes only exact values of one fidelity.

    The default GP estimates any that has an error bar, is a bound or is of a cheaper fidelity.
    """
    readings = outcome.readings
    if not (readings.sds.any() or readings.sides.any() or cheaper_readings(problem, outcome)):
        return readings.rows, readings.values
    model = DefaultGP().fit(problem, outcome)
    return model.rows, model.estimated_values


@contextmanager
def seeded(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch's global state, from which BoTorch draws, by `generator`; then restore it."""
    seed = int(torch.randint(1 << 62, (), generator=generator, device=generator.device))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def _precision_of(model: Model) -> torch.dtype:
    """The dtype of the model's training data or parameters, since a user may choose float32."""
    tensors: list[object] = []
    if isinstance(model, torch.nn.Module):
        for module in model.modules():
            tensors += getattr(module, "train_inputs", None) or []
        tensors += model.parameters()
    dtypes = (tensor.dtype for tensor in tensors if isinstance(tensor, Tensor))
    return next((dtype for dtype in dtypes if dtype.is_floating_point), torch.float64)
