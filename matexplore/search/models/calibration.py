"""What the GP learns from its misses: which values are noisier than most, and how wide to be."""

import math

from torch import Tensor

from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.forecast import NINETY_PERCENT

_TAILS, _ROUNDS = 3, 2  # the degrees of freedom of Student's t, and the steps that settle it


def heavy_tails(covariance: Tensor, noise: Tensor, y: Tensor, exempt: Tensor) -> Tensor:
    """What Student's t noise adds to the diagonal, by variational steps: (members, n).

    covariance: (members, n, n), with noise: (members,); y: (n,) or (members, n); exempt: (n,)
    """
    own = (usual := noise[:, None]).expand(-1, len(exempt))
    for _ in range(_ROUNDS):
        precision = Conditioning.on(covariance + (own - usual).diag_embed()).precision()
        misfit = own * (precision @ y[..., None])[..., 0]
        doubt = (own - own.square() * precision.diagonal(dim1=1, dim2=2)).clamp(min=0)
        own = ((_TAILS * usual + misfit.square() + doubt) / (_TAILS + 1)).where(~exempt, usual)
    return own - usual


def widening(scores: Tensor) -> float:
    """The factor on sd that puts 90% of held-out errors, scores: (n,), inside their intervals.

    A few errors say little, so it starts from 1.
    """
    if not (count := len(scores)):
        return 1.0
    rank = min(math.ceil(0.9 * (count + 1)), count)
    found = max(float(scores.abs().kthvalue(rank).values) / NINETY_PERCENT, 0.5)
    # The hyperparameters saw every value, so the held-out errors are a little too small.
    return float(found ** (count / (count + 20)) * (1 + 1 / count**0.5))
