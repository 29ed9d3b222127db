"""The search methods: what is known goes in, the rows to measure next come out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from matexplore import draws
from matexplore.optimize import minimize
from matexplore.search import samplers
from matexplore.search.acquisition import log_expected_improvement
from matexplore.search.goals import Minimize, Target
from matexplore.search.priors import SeveralSources
from matexplore.search.property_gp import PropertyGP
from matexplore.search.rewards import poisson_reward
from matexplore.search.strategy import Strategy

MIN_MEASURED = 4  # with fewer candidates measured, a model cannot yet steer
_ALEBO_LENGTHSCALE = 2.5  # in standard deviations of a feature; the fit starts from it


@dataclass(frozen=True)
class Knowledge:
    """Numbers are float64, and all tensors are on one device.

    features: (candidates, d); available: (candidates,), True where a row may be chosen
    rows, values, sds: (measurements,); an sd is 0 where none is known
    warm_start: what the last choice left for this one
    estimates, descriptors: (candidates, any); more sources, which only `auto` reads
    """

    features: Tensor
    available: Tensor
    rows: Tensor
    values: Tensor
    sds: Tensor
    warm_start: Tensor | None = None
    estimates: Tensor | None = None
    descriptors: Tensor | None = None

    @property
    def can_steer(self) -> bool:
        enough = len(self.rows.unique()) >= MIN_MEASURED
        return enough and bool(self.values.max() > self.values.min())


@dataclass(frozen=True)
class Choice:
    """`method` and `sampler` say what really ran. mean, sd: (len(rows),), of the property."""

    rows: list[int]
    method: str
    sampler: str | None = None
    mean: Tensor | None = None
    sd: Tensor | None = None
    warm_start: Tensor | None = None


def choose(strategy: Strategy, known: Knowledge, count: int, generator: torch.Generator) -> Choice:
    """Pick `count` different available rows."""
    known = replace(known, features=_standardize(known.features))
    if known.can_steer or strategy.method == "random":
        return _METHODS[strategy.method](strategy, known, count, generator)
    choice = Choice(_spread_out(known, count, generator), "spread")
    if strategy.method == "auto" and len(known.rows):
        mean, sd = _predictions(known, known.rows.new_tensor(choice.rows))
        return replace(choice, mean=mean, sd=sd)
    return choice


def predict(known: Knowledge) -> tuple[Tensor, Tensor]:
    """What `auto` expects of a measurement of each candidate: its mean and sd, (candidates,)."""
    rows = torch.arange(len(known.features), device=known.features.device)
    return _predictions(replace(known, features=_standardize(known.features)), rows)


def _predictions(known: Knowledge, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The default model's mean and sd (n,) of a measurement of each of rows: (n,)."""
    x, prior = known.features, None
    if known.estimates is not None or known.descriptors is not None:
        more = [
            x[:, :0] if c is None else _standardize(c) for c in (known.estimates, known.descriptors)
        ]
        prior = SeveralSources(x.shape[1], *(columns.shape[1] for columns in more))
        x = torch.cat([x, *more], dim=1)
    return PropertyGP.fit(x[known.rows], known.values, known.sds, prior).predict(x[rows])


def _auto(strategy: Strategy, known: Knowledge, count: int, _: torch.Generator) -> Choice:
    rows = known.available.nonzero()[:, 0]
    mean, sd = _predictions(known, rows)
    best_loss = float(strategy.goal.loss(known.values).min())
    scores = log_expected_improvement(strategy.goal, mean, sd, best_loss)
    top = scores.argsort(descending=True, stable=True)[:count]
    return Choice(rows[top].tolist(), "auto", mean=mean[top], sd=sd[top])


def alebo_problem(features: Tensor, values: Tensor, target: float) -> tuple[Tensor, Tensor]:
    """The ALEBO GP's inputs (candidates, d) and outputs (n, 1), from features and values: (n,)."""
    reward = poisson_reward(values, target)[:, None]
    return _standardize(features) / _ALEBO_LENGTHSCALE, _standardize(reward)


def _discrete_bo(
    strategy: Strategy, known: Knowledge, count: int, generator: torch.Generator
) -> Choice:
    """Adachi 2021, Algorithm 2. Each pick draws one metric, and then one function."""
    # BoTorch takes seconds to import, and no other method needs it.
    from botorch.settings import validate_input_scaling

    from matexplore.search.alebo import ALEBOGP

    assert isinstance(strategy.goal, Target) and strategy.sampler
    x, reward = alebo_problem(known.features, known.values, strategy.goal.value)
    with x.device, validate_input_scaling(False):  # BoTorch standardises with n - 1
        model = ALEBOGP(x[known.rows], reward)
    model.fit(generator, restarts=4 if known.warm_start is None else 2, warm_start=known.warm_start)
    available, picks = known.available.clone(), []
    for metric in model.sample_metrics(count, generator):
        rows = available.nonzero()[:, 0]
        drawn = samplers.BY_NAME[strategy.sampler](
            model.joint_posterior(x[rows], metric), 1, generator
        )
        picks.append(int(rows[drawn.argmax()]))
        available[picks[-1]] = False
    return Choice(picks, "discrete-bo", strategy.sampler, warm_start=model.hyperparameters)


def _continuous_bo(
    strategy: Strategy, known: Knowledge, count: int, generator: torch.Generator
) -> Choice:
    """The paper's baseline: the best point of the feature box, snapped to its nearest rows."""
    x, loss = known.features, _standardize(strategy.goal.loss(known.values)[:, None])[:, 0]
    model, best_loss = PropertyGP.fit(x[known.rows], loss), float(loss.min())

    def scores(points: Tensor) -> Tensor:
        return log_expected_improvement(Minimize(), *model.predict(points), best_loss)

    # A few outliers would stretch the box until nearly all of it lay far from any candidate.
    low, high = (x.kthvalue(math.ceil(share * len(x)), dim=0).values for share in (0.01, 0.99))
    trials = low + (high - low) * draws.uniform((512, len(low)), x, generator)
    starts = trials[scores(trials).topk(8).indices]
    # The starts do not interact, so one run on their sum climbs from all of them at once.
    _, climbed = minimize(
        lambda flat: -scores(flat.view_as(starts)).sum(),
        starts.flatten(),
        low.repeat(len(starts)),
        high.repeat(len(starts)),
        iterations=50,
    )
    peaks = climbed.view_as(starts)
    distance = (x - peaks[scores(peaks).argmax()]).norm(dim=-1)
    return Choice(_lowest(distance, known.available, count), "continuous-bo")


def _random(_: Strategy, known: Knowledge, count: int, generator: torch.Generator) -> Choice:
    order = draws.uniform((len(known.features),), known.features, generator)
    return Choice(_lowest(order, known.available, count), "random")


def _spread_out(known: Knowledge, count: int, generator: torch.Generator) -> list[int]:
    """Each pick lies farthest from all that is measured, pending or picked before it."""
    x, available = known.features, known.available.clone()
    # Left alone, farthest-point picks would all be freaks that say little about the rest.
    radius = x.norm(dim=-1)
    typical = radius <= radius.kthvalue(math.ceil(0.98 * len(x))).values
    nearest = torch.full_like(radius, torch.inf)
    for row in (~available).nonzero()[:, 0]:
        nearest = nearest.minimum((x - x[row]).norm(dim=-1))
    shuffle = draws.uniform((len(x),), x, generator)
    picks = []
    for _ in range(count):
        eligible = available & typical if (available & typical).any() else available
        farthest = eligible & (nearest == nearest[eligible].max())
        picks += _lowest(shuffle, farthest, 1)
        available[picks[-1]] = False
        nearest = nearest.minimum((x - x[picks[-1]]).norm(dim=-1))
    return picks


def _lowest(keys: Tensor, allowed: Tensor, count: int) -> list[int]:
    return keys.masked_fill(~allowed, torch.inf).topk(count, largest=False).indices.tolist()


def _standardize(columns: Tensor) -> Tensor:
    """Zero mean and unit variance; a column that is constant up to rounding becomes zero."""
    mean, sd = columns.mean(0), columns.std(0, correction=0)
    return (columns - mean) / sd.where(sd > 1e-12 * mean.abs(), torch.inf)


_METHODS: dict[str, Callable[[Strategy, Knowledge, int, torch.Generator], Choice]] = {
    "auto": _auto,
    "discrete-bo": _discrete_bo,
    "continuous-bo": _continuous_bo,
    "random": _random,
}
