"""What `auto` expects to gain from measuring each candidate, on the model's warped scale.

Expected improvement looks one trial ahead, and a campaign has dozens. The constants here adapt it
to that. They were chosen together on the development starts of `experiments/pools.py`.
"""

from torch import Tensor

from matexplore.search.acquisition.log_ei import log_gain_above, log_gain_toward
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.property_gp import PropertyGP

_CORE = 0.7  # of the sd; errors have heavy tails, and hits come from the narrow core
_FAR = 1e3  # standard deviations, in place of an infinite end

_MARGIN = 0.65  # standard deviations below the runner-up, from where a value counts as a gain
_NOISE_KEPT = 0.3  # of the noise variance, which no neighbour can build on
_BOLDNESS, _FANNING = 0.25, 0.3  # the log factor on the sd, and its rise toward the good end
_CURIOSITY, _LEAST_DOUBT = 0.8, 0.2  # a power of the sd, and the sd below which it levels off
_NEARLY_ALL = 0.2  # of the variance left unexplained
_COMPANY = 0.45  # a power of the pool's density, for a model that explains nothing


def log_gain_in_range(model: PropertyGP, forecast: Forecast, rivals: Tensor) -> Tensor:
    """(candidates,), toward a target or window. rivals: (any,), the warped values to beat."""
    ends = min(model.readings.expected), max(model.readings.expected)
    low, high = (min(max(end, -_FAR), _FAR) for end in model.warp.interval(*ends))
    if len(rivals):
        distance = float((rivals - rivals.clamp(low, high)).abs().min())
    else:  # nothing counts yet: the window is all there is to aim at, or else anything is a gain
        distance = float((model.own - high).abs().max()) if ends[0] == ends[1] else 0.0
    return log_gain_toward(low, high, forecast.mean, _CORE * forecast.sd / model.widening, distance)


def log_gain_at_extreme(model: PropertyGP, forecast: Forecast, rivals: Tensor) -> Tensor:
    """(candidates,), toward the highest or lowest value. rivals: (any,), as above.

    The bar lies a little below the second best value. Close seconds are finds too, and one slip
    cannot then lift the bar out of everyone's reach. A model that explains nearly all has little
    left to learn, and goes more directly for the top.
    """
    sign = model.readings.direction
    leaders = (sign * rivals).topk(min(len(rivals), 2)).values if len(rivals) else sign * model.own
    mean, noise = sign * forecast.mean, model.probabilities @ model.kernels.noise
    variance = ((forecast.sd / model.widening).square() - noise).clamp(min=0) + _NOISE_KEPT * noise
    sd = variance.sqrt() * (_BOLDNESS + _FANNING * mean.tanh()).exp()
    doubt = min(model.unexplained / _NEARLY_ALL, 1)
    learning = doubt * _CURIOSITY / 2 * (sd.square() + _LEAST_DOUBT**2).log()
    return log_gain_above(leaders.min() - doubt * _MARGIN, mean, sd) + learning


def log_company(model: PropertyGP, log_density: Tensor) -> Tensor:
    """The worth of having many neighbours, which a measurement also tells about.

    It keeps a model that explains little from working through one oddity after another.
    """
    return _COMPANY * model.unexplained**2 * log_density
