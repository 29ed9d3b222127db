"""Surrogate models, as a search uses them: fitted to the measurements, and asked about rows.

`Fitted` works through BoTorch's `Model.posterior`, and so serves any model. The default GP answers
the same questions by a faster path of its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.posterior import JITTER, KernelPosterior, Posterior
from matexplore.search.models.property_gp import PropertyGP
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LOG
from matexplore.search.models.warps import Warp, log_warp
from matexplore.search.problem import Problem

if TYPE_CHECKING:
    from botorch.models.model import Model

    from matexplore.search.acquisition.thompson import Sampler

Function = Callable[[Tensor], Tensor]  # from rows of the pool to a number for each

_CHUNK = 512  # points in one call of a model's posterior


class Scatter(NamedTuple):
    """How some candidates vary. variance, noise: (m,); `column(i)`: (1, m), for i: (1,)."""

    variance: Tensor
    noise: Tensor
    column: Function


class Fitted:
    """A BoTorch model over the candidates x: (candidates, d).

    `warp` maps what was fitted onto the model's scale. `warm_start` is kept for the next fit.
    """

    warm_start: list[Any] | None = None
    needs_sampler = True

    def __init__(self, model: Model, x: Tensor, readings: Readings, warp: Warp | None = None):
        self.model, self.x, self.readings, self.warp = model, x, readings, warp or Warp()

    @cached_property
    def own(self) -> Tensor:
        """(measured,): what the model makes of each measured candidate."""
        return self.marginals(self.readings.rows)[0]

    @cached_property
    def reach(self) -> float:
        """The root-mean-square distance of the candidates from their mean."""
        return float(self.x.var(0, correction=0).sum().sqrt())

    def rough(self) -> Self:
        """A quicker version, for cutting a large pool down to a shortlist."""
        return self

    @torch.no_grad()
    def marginals(self, rows: Tensor, with_noise: bool = False) -> tuple[Tensor, Tensor]:
        """The mean and sd, each (len(rows),)."""
        means, variances = [], []
        for part in rows.split(_CHUNK):
            posterior = self.model.posterior(self.x[part], observation_noise=with_noise)
            prefix = "mixture_" * hasattr(posterior, "mixture_mean")  # of a fully Bayesian model
            means.append(getattr(posterior, f"{prefix}mean").reshape(len(part)))
            variances.append(getattr(posterior, f"{prefix}variance").reshape(len(part)))
        return torch.cat(means).double(), torch.cat(variances).double().clamp(min=1e-200).sqrt()

    def forecast(self, rows: Tensor) -> Forecast:
        """Of a measurement of each row."""
        return Forecast(self.warp, *self.marginals(rows, with_noise=True))

    def scatter(self, rows: Tensor) -> Scatter | None:
        """None if the model gives no covariance."""
        if not self._is_gaussian:
            return None
        points, variance = self.x[rows], self.marginals(rows)[1].square()
        noise = (self.forecast(rows).sd.square() - variance).clamp(min=0)
        return Scatter(variance, noise, lambda pick: self._covariance(points[pick], points))

    def draws(self, count: int, sampler: Sampler, generator: torch.Generator) -> Iterator[Function]:
        """`count` draws from the posterior, each joint over the rows that it is asked for."""
        for posterior in self.posteriors(count, generator):
            yield lambda rows, at=posterior: sampler(at(rows), 1, generator)[0]  # type: ignore[misc]

    def posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        """One for each draw, since a model may draw its hyperparameters too."""
        if not self._is_gaussian:
            raise InputError("Thompson sampling needs a model whose posterior is one Gaussian")

        def at(rows: Tensor) -> Posterior:
            points, (mean, sd) = self.x[rows], self.marginals(rows)
            jitter, nothing = JITTER * float(sd.max()) ** 2, mean.new_empty(0, len(rows))
            return KernelPosterior(
                points.double(), self._covariance, nothing, mean, sd**2 + jitter, jitter
            )

        return [at] * count

    @cached_property
    def _is_gaussian(self) -> bool:
        distribution: Any = getattr(self.model.posterior(self.x[:2]), "distribution", None)
        return hasattr(distribution, "covariance_matrix") and not distribution.batch_shape

    @torch.no_grad()
    def _covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """(n, m): that of the posterior, which a model gives only among the points of one call."""

        def block(u: Tensor, v: Tensor) -> Tensor:
            joint = self.model.posterior(
                torch.cat([u, v]).to(self.x)
            ).distribution.lazy_covariance_matrix
            return joint.to_dense()[: len(u), len(u) :].double()

        size = _CHUNK // 2
        return torch.cat(
            [torch.cat([block(u, v) for v in b.split(size)], 1) for u in a.split(size)]
        )


class FittedGP(Fitted):
    """The default GP, whose marginals come in chunks and without BoTorch."""

    def __init__(self, gp: PropertyGP, x: Tensor) -> None:
        self.gp, self.x, self.readings, self.warp = gp, x, gp.readings, gp.warp
        self.own, self.reach = gp.own, len(gp.kernels.widths) ** 0.5

    @cached_property
    def model(self) -> Model:
        from matexplore.search.models.botorch_model import PropertyModel

        return PropertyModel(self.gp)

    def rough(self) -> Self:
        return type(self)(self.gp.sketch(self.x), self.x)

    def marginals(self, rows: Tensor, with_noise: bool = False) -> tuple[Tensor, Tensor]:
        mean, variance = self.gp.moments(self.x, rows)
        noise = 0 if with_noise else self.gp.probabilities @ self.gp.kernels.noise
        return mean, (variance - noise).clamp(min=1e-200).sqrt()

    def forecast(self, rows: Tensor) -> Forecast:
        return self.gp.forecast(self.x, rows)

    def scatter(self, rows: Tensor) -> Scatter:
        points, kernels, probabilities = self.x[rows], self.gp.kernels, self.gp.probabilities
        # The covariance is the members' average, whose explained parts lie one below the other.
        explained = self.gp.given.whiten(kernels(self.gp.x, points))
        explained = (explained * probabilities.sqrt()[:, None, None]).flatten(0, 1)
        noise = (probabilities @ kernels.noise).expand(len(rows))
        if kernels.peaks:  # its few bumps are known after one pick, but its true shape is not
            noise = noise + kernels.peaks(points).square().sum(1)

        def column(pick: Tensor) -> Tensor:
            prior = probabilities @ kernels(points[pick], points)[:, 0]
            return prior - explained[:, pick].T @ explained

        variance = probabilities @ kernels.variance(points) - explained.square().sum(0)
        return Scatter(variance.clamp(min=0), noise, column)

    def posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        chances = self.gp.probabilities.to(generator.device)
        drawn = torch.multinomial(chances, count, replacement=True, generator=generator)
        members = (self.gp.member(index[None]) for index in drawn.to(self.x.device))
        return [lambda rows, gp=gp: gp.joint(self.x[rows]) for gp in members]  # type: ignore[misc]


class Surrogate(ABC):
    """A built-in model, which may use all that a problem knows. A plain function will do too."""

    @abstractmethod
    def inputs(self, problem: Problem) -> Tensor:
        """(candidates, d): the pool as this model reads it."""

    @abstractmethod
    def fit(self, problem: Problem, readings: Readings, generator: torch.Generator) -> Fitted:
        """`readings` are those of the property, or rewards that stand in for them."""


class DefaultGP(Surrogate):
    """The surrogate of `auto`. With `features_only` it ignores estimates and descriptors."""

    def __init__(self, *, features_only: bool = False) -> None:
        self.features_only = features_only

    def inputs(self, problem: Problem) -> Tensor:
        return (problem.space.features_alone if self.features_only else problem.space).x

    def fit(
        self, problem: Problem, readings: Readings, generator: torch.Generator | None = None
    ) -> FittedGP:
        space = problem.space.features_alone if self.features_only else problem.space
        return FittedGP(PropertyGP.fit(space.x, space.prior, readings), space.x)


class FromFunction(Surrogate):
    """`fit(x: (n, d), y: (n, 1))` gives a fitted BoTorch model. x lies in the unit cube."""

    def __init__(self, fit: Callable[[Tensor, Tensor], Model]) -> None:
        self._fit = fit

    def inputs(self, problem: Problem) -> Tensor:
        return problem.space.unit_cube

    def fit(self, problem: Problem, readings: Readings, generator: torch.Generator) -> Fitted:
        x, is_log = self.inputs(problem), readings.scale == LOG
        warp = log_warp(readings.values, readings.expected) if is_log else Warp()
        with seeded(generator, x.device), torch.enable_grad():
            model = self._fit(x[readings.rows], warp(readings.values)[:, None])
        if not hasattr(model, "posterior"):
            raise InputError(
                f"the surrogate returned a {type(model).__name__}; return the fitted BoTorch model"
            )
        (trained,) = getattr(model, "train_inputs", None) or (x,)  # it may have chosen float32
        return Fitted(model, x.to(trained.dtype), readings, warp)


@contextmanager
def seeded(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """BoTorch draws from torch's global state, so that follows `generator` and is put back."""
    seed = int(torch.randint(1 << 62, (), generator=generator, device=generator.device))
    cards = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cards):
        torch.default_generator.manual_seed(seed)
        for card in cards:
            with torch.cuda.device(card):
                torch.cuda.manual_seed(seed)
        yield
