"""Expected improvement within the limits: the textbook's, and that of `auto`."""

from typing import NamedTuple

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.log_ei import log_gain_above, log_gain_on_grid, log_gain_toward
from matexplore.search.belief import Belief
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.property_gp import PropertyGP
from matexplore.search.surrogates import FittedGP

_SHORTLIST = 8192

# Those of `LookAhead`, chosen together on the development starts of experiments/pools.py.
_CORE = 0.7  # of the sd; errors have heavy tails, and hits come from the narrow core
_FAR = 1e3  # times the largest value, in place of an infinite end

_MARGIN = 0.65  # standard deviations below the runner-up, from where a value counts as a gain
_NOISE_KEPT = 0.3  # of the noise variance, which no neighbour can build on
_FANNING = 0.3  # the rise of the log of the sd toward the good end
_CURIOSITY, _LEAST_DOUBT = 0.8, 0.2  # a power of the sd, and the sd below which it levels off
_NEARLY_ALL = 0.2  # of the variance left unexplained


class _Temper(NamedTuple):
    boldness: float  # the log factor on the sd
    company: float  # a power of the pool's density, for a model that explains nothing


# Compounds, which come with predictions, fall into families with lone oddities between them.
_AMONG_COMPOUNDS, _ELSEWHERE = _Temper(0.7, 2.0), _Temper(0.25, 0.45)


class ExpectedImprovement(Acquisition):
    """The expected fall of the loss, times the probability of keeping the limits. For any model."""

    knows_goal, batch = True, "diverse"

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            if len(rows) > (size := max(_SHORTLIST, count)):
                rough = self._log_scores(belief.rough(), rows).nan_to_num(-torch.inf)
                rows = rows[rough.topk(size).indices.sort().values]
            return rows, self._log_scores(belief, rows) + self._log_bonus(belief, rows)

        return scores

    def _log_scores(self, belief: Belief, rows: Tensor) -> Tensor:
        fitted, goal = belief.fitted, belief.problem.goal
        rivals = fitted.own[belief.rivals()]
        if goal.aim is not None:
            return self._log_gain(belief, rows, rivals) + belief.limits(rows)[1]
        losses = goal.losses(fitted.warp.inverse(rivals if len(rivals) else fitted.own))
        best, forecast = float(losses.min() if len(rivals) else losses.max()), fitted.forecast(rows)
        return log_gain_on_grid(goal, best, forecast, fitted.own) + belief.limits(rows)[1]

    def _log_gain(self, belief: Belief, rows: Tensor, rivals: Tensor) -> Tensor:
        """For a goal with an aim. rivals: (any,), the values to beat, on the model's scale."""
        fitted, (mean, sd) = belief.fitted, belief.fitted.marginals(rows)
        if not belief.problem.goal.seeks_extreme:
            return _log_gain_in_range(belief, mean, sd, rivals)
        sign = belief.problem.readings.direction
        bar = (sign * rivals).max() if len(rivals) else (sign * fitted.own).min()
        return log_gain_above(bar, sign * mean, sd)

    def _log_bonus(self, belief: Belief, rows: Tensor) -> Tensor | float:
        return 0.0


class LookAhead(ExpectedImprovement):
    """That of `auto`, for the default GP.

    Expected improvement looks one trial ahead, and a campaign has dozens. This adapts it to that.
    """

    def _log_gain(self, belief: Belief, rows: Tensor, rivals: Tensor) -> Tensor:
        gp, forecast = _gp(belief), belief.fitted.forecast(rows)
        if belief.problem.goal.seeks_extreme:
            return _log_gain_at_extreme(gp, forecast, rivals, _temper(belief).boldness)
        return _log_gain_in_range(belief, forecast.mean, _CORE * forecast.sd / gp.widening, rivals)

    def _log_bonus(self, belief: Belief, rows: Tensor) -> Tensor | float:
        """The worth of having many neighbours, which a measurement also tells about.

        It keeps a model that explains little from working through one oddity after another.
        """
        if not belief.problem.goal.seeks_extreme:
            return 0.0
        power = _temper(belief).company * _gp(belief).unexplained ** 2
        return power * belief.problem.space.log_density(rows)


def _temper(belief: Belief) -> _Temper:
    return _AMONG_COMPOUNDS if belief.problem.space.has_predictions else _ELSEWHERE


def _gp(belief: Belief) -> PropertyGP:
    if not isinstance(belief.fitted, FittedGP):
        raise InputError("LookAhead serves only the default GP; use ExpectedImprovement")
    return belief.fitted.gp


def _log_gain_in_range(belief: Belief, mean: Tensor, sd: Tensor, rivals: Tensor) -> Tensor:
    """(candidates,), toward a target or window."""
    ends, own = belief.problem.goal.named_values, belief.fitted.own
    low, high = belief.fitted.warp.interval(ends[0], ends[-1])
    reach = _FAR * max(float(own.abs().max()), 1)
    low, high = (min(max(end, -reach), reach) for end in (low, high))
    if len(rivals):
        distance = float((rivals - rivals.clamp(low, high)).abs().min())
    else:  # nothing counts yet: the window is all there is to aim at, or else anything is a gain
        distance = float((own - high).abs().max()) if len(ends) == 1 else 0.0
    return log_gain_toward(low, high, mean, sd, distance)


def _log_gain_at_extreme(
    model: PropertyGP, forecast: Forecast, rivals: Tensor, boldness: float
) -> Tensor:
    """(candidates,), toward the highest or lowest value.

    The bar lies a little below the second best value. Close seconds are finds too, and one slip
    cannot then lift the bar out of everyone's reach. A model that explains nearly all has little
    left to learn, and goes more directly for the top.
    """
    sign = model.readings.direction
    leaders = (sign * rivals).topk(min(len(rivals), 2)).values if len(rivals) else sign * model.own
    mean, noise = sign * forecast.mean, model.probabilities @ model.kernels.noise
    variance = ((forecast.sd / model.widening).square() - noise).clamp(min=0) + _NOISE_KEPT * noise
    sd = variance.sqrt() * (boldness + _FANNING * mean.tanh()).exp()
    doubt = min(model.unexplained / _NEARLY_ALL, 1)
    learning = doubt * _CURIOSITY / 2 * (sd.square() + _LEAST_DOUBT**2).log()
    return log_gain_above(leaders.min() - doubt * _MARGIN, mean, sd) + learning
