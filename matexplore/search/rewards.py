"""The Poisson loss of Adachi 2021, Eq. 1, and the reward that its GP is fitted to."""

from torch import Tensor

_KNEE = 0.01
# The paper's reward is 1 / (y - t ln y). At its target of 2.534 eV that denominator has a
# minimum of 0.0702 t, which sets the width of the peak; from t = e upward it crosses zero.
# Fixing the minimum at this share of t keeps the paper's shape for any target and unit.
_FLOOR = 0.0702


def poisson_loss(values: Tensor, target: float) -> Tensor:
    """(y - t ln y), less its minimum and over t. values: any shape; target > 0.

    Below a hundredth of the target it follows its tangent, so that it stays finite and keeps
    rising through zero and negative values.
    """
    ratio = values / target
    curved = ratio.clamp(min=_KNEE)
    return curved - 1 - curved.log() + (1 - 1 / _KNEE) * (ratio - curved)


def poisson_reward(values: Tensor, target: float) -> Tensor:
    """1 at the target, falling strictly toward 0 on each side. values: any shape."""
    return _FLOOR / (_FLOOR + poisson_loss(values, target))
