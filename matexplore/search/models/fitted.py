"""What the search asks of a fitted model, and the two kinds that need no GP of ours."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.models.marginals import Certainty, Marginals
from matexplore.search.models.posterior import JITTER, KernelPosterior, Posterior, Sampler
from matexplore.search.models.warps import Warp

if TYPE_CHECKING:
    from botorch.models.model import Model

Function = Callable[[Tensor], Tensor]  # from rows of the pool to a number for each

LEAST_VARIANCE = 1e-200  # so that every sd can be divided by
_CHUNK = 512  # points in one call of a model's posterior, which makes their whole covariance
_ROUNDING = 1e-9  # of a known outcome's range: the sd that the formulas of the gain are given


class Covariance(NamedTuple):
    """How m candidates vary together. variance, noise: (m,)

    `rows(picks)` gives the covariance (any, m) of those at the places picks: (any,) with all.
    """

    variance: Tensor
    noise: Tensor
    rows: Function


class FittedModel(ABC):
    """A model of one outcome over the candidates x: (candidates, d).

    It works on a scale onto which `warp` maps the property. It has seen the candidates in
    rows: (n,). The best guess at each is in estimated_values: (n,), and on that scale in
    estimates: (n,). It is the measured value, unless that has an error bar, is a bound or is of a
    cheaper fidelity.
    """

    x: Tensor
    warp: Warp
    rows: Tensor
    estimates: Tensor
    estimated_values: Tensor

    warm_start: list[Any] | None = None  # kept for the next fit
    needs_sampler = True
    unexplained = 0.0  # the share of the variance that it misses, if it can tell

    @property
    @abstractmethod
    def botorch_model(self) -> Model:
        """The same model, for BoTorch's acquisition functions."""

    @abstractmethod
    def posterior(self, rows: Tensor) -> Marginals:
        """The posterior of the property at each row, without the noise."""

    @abstractmethod
    def forecast(self, rows: Tensor) -> Marginals:
        """The predictive distribution of a measurement of each row, noise included."""

    @abstractmethod
    def mean_at(self, points: Tensor) -> Tensor:
        """(m,): the posterior mean at points: (m, d), which need not be candidates."""

    def covariance(self, rows: Tensor) -> Covariance | None:
        """The posterior covariance among these rows, or None if the model gives none."""
        return None

    def sketch(self) -> Self:
        """A quicker version, for cutting a large pool down to a shortlist."""
        return self

    def values(self, rows: Tensor) -> Tensor:
        """(len(rows),): the best guesses at rows that the model has seen, in the user's units."""
        return self.estimated_values[self.places[rows]]

    def draws(self, count: int, sampler: Sampler, generator: torch.Generator) -> Iterator[Function]:
        """Draws from the posterior without end, each joint over the rows that it is asked for.

        They are prepared `count` at a time.
        """
        while True:
            for joint in self.joint_posteriors(count, generator):
                yield partial(_draw_at, joint, sampler, generator)

    def joint_posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        """`count` functions, each from some rows to their joint posterior.

        Each draw has its own, since a model may draw its hyperparameters too.
        """
        raise InputError("Thompson sampling needs a model whose posterior is one Gaussian")

    @cached_property
    def places(self) -> Tensor:
        """(candidates,): the place of each in `rows`, or -1."""
        places = self.rows.new_full((len(self.x),), -1)
        places[self.rows] = torch.arange(len(self.rows), device=self.rows.device)
        return places


class KnownValues(FittedModel):
    """The model of an outcome that the pool holds, which has no doubt. values: (candidates,)"""

    needs_sampler = False

    def __init__(self, x: Tensor, values: Tensor) -> None:
        self.x = x
        self.warp = Warp()
        self.rows = torch.arange(len(values), device=values.device)
        self.estimates = values
        self.estimated_values = values
        self._sd = _ROUNDING * (float(values.max() - values.min()) or 1)

    @cached_property
    def botorch_model(self) -> Model:
        from matexplore.search.models.botorch_models import LookupModel

        return LookupModel(self.x, self.estimates, self._sd)

    def posterior(self, rows: Tensor) -> Marginals:
        values = self.estimates[rows]
        return Certainty(self.warp, values, torch.full_like(values, self._sd))

    def forecast(self, rows: Tensor) -> Marginals:
        return self.posterior(rows)

    def mean_at(self, points: Tensor) -> Tensor:
        mean: Tensor = self.botorch_model.posterior(points).mean[:, 0]
        return mean

    def draws(self, count: int, sampler: Sampler, generator: torch.Generator) -> Iterator[Function]:
        return repeat(self.estimates.__getitem__)


class FittedBoTorch(FittedModel):
    """Any BoTorch model with one output, asked through `Model.posterior`."""

    def __init__(self, model: Model, x: Tensor, warp: Warp, rows: Tensor, values: Tensor) -> None:
        self._model = model
        self.x = x
        self.warp = warp
        self.rows = rows
        self.estimates = warp(values)
        self.estimated_values = values

    @property
    def botorch_model(self) -> Model:
        return self._model

    def posterior(self, rows: Tensor) -> Marginals:
        return self._marginals(self.x[rows], with_noise=False)

    def forecast(self, rows: Tensor) -> Marginals:
        return self._marginals(self.x[rows], with_noise=True)

    def mean_at(self, points: Tensor) -> Tensor:
        return self._marginals(points, with_noise=False).mean

    @torch.no_grad()
    def _marginals(self, points: Tensor, *, with_noise: bool) -> Marginals:
        means = [self.estimates.new_empty(0)]  # so that no points give an empty result
        variances = [self.estimates.new_empty(0)]
        for start in range(0, len(points), _CHUNK):
            part = points[start : start + _CHUNK]
            posterior = self._model.posterior(part, observation_noise=with_noise)
            if hasattr(posterior, "mixture_mean"):  # of a fully Bayesian model
                means.append(posterior.mixture_mean.reshape(len(part)))
                variances.append(posterior.mixture_variance.reshape(len(part)))
            else:
                means.append(posterior.mean.reshape(len(part)))
                variances.append(posterior.variance.reshape(len(part)))
        variance = torch.cat(variances).double().clamp(min=LEAST_VARIANCE)
        return Marginals(self.warp, torch.cat(means).double(), variance.sqrt())

    def covariance(self, rows: Tensor) -> Covariance | None:
        if not self._is_gaussian:
            return None
        points = self.x[rows]
        variance = self.posterior(rows).sd.square()
        noise = (self.forecast(rows).sd.square() - variance).clamp(min=0)
        return Covariance(
            variance, noise, rows=lambda picks: self._covariance_between(points[picks], points)
        )

    def joint_posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        if not self._is_gaussian:
            return super().joint_posteriors(count, generator)

        def joint(rows: Tensor) -> Posterior:
            marginals = self.posterior(rows)
            jitter = JITTER * float(marginals.sd.max()) ** 2
            return KernelPosterior(
                points=self.x[rows].double(),
                kernel=self._covariance_between,
                explained=marginals.mean.new_empty(0, len(rows)),
                mean=marginals.mean,
                variance=marginals.sd.square() + jitter,
                jitter=jitter,
            )

        return [joint] * count

    @cached_property
    def _is_gaussian(self) -> bool:
        distribution: Any = getattr(self._model.posterior(self.x[:2]), "distribution", None)
        return hasattr(distribution, "covariance_matrix") and not distribution.batch_shape

    @torch.no_grad()
    def _covariance_between(self, a: Tensor, b: Tensor) -> Tensor:
        """(n, m): the posterior covariance, which a model gives only among one call's points."""

        def block(left: Tensor, right: Tensor) -> Tensor:
            posterior = self._model.posterior(torch.cat([left, right]).to(self.x))
            joint = posterior.distribution.lazy_covariance_matrix.to_dense()
            return joint[: len(left), len(left) :].double()

        strips = []
        for left in a.split(_CHUNK // 2):
            strips.append(torch.cat([block(left, right) for right in b.split(_CHUNK // 2)], dim=1))
        return torch.cat(strips)


def _draw_at(
    joint: Callable[[Tensor], Posterior], sampler: Sampler, generator: torch.Generator, rows: Tensor
) -> Tensor:
    return sampler(joint(rows), 1, generator)[0]
