"""K^(1/2) b by contour integral quadrature (Hale et al. 2008; Pleiss et al. 2020, Eq. 2).

K^(1/2) b = sum_q w_q (b - t_q (K + t_q)^-1 b), and one Krylov space solves every shifted system.
The usual form, K sum_q w_q (K + t_q)^-1 b, is equal but magnifies the solver's error.
linear_operator's version guesses the spectrum and returns silently at its iteration cap. This
one takes true bounds on the spectrum, stops on a bound of the error, and raises if it cannot.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from scipy.special import ellipj, ellipkm1
from torch import Tensor

from matexplore.devices import all_done, upload
from matexplore.errors import ConvergenceError
from matexplore.progress import track

_SLOW = 15_000  # rows; a product then takes long enough to show progress
_NODES = 20  # relative error below 2e-5 for condition numbers up to 1e12


def nodes(lowest: float, highest: float) -> tuple[np.ndarray, np.ndarray]:
    """Shifts t and weights w with sum w / (x + t) = x^(-1/2) for x from `lowest` to `highest`."""
    ratio = min(lowest / highest, 0.5)
    period = ellipkm1(ratio)
    sn, cn, dn, _ = ellipj((np.arange(_NODES) + 0.5) * period / _NODES, 1 - ratio)
    scale = 2 * period * math.sqrt(lowest) / (math.pi * _NODES)
    return lowest * (sn / cn) ** 2, scale * dn / cn**2


def sqrt_matmul(
    matmul: Callable[[Tensor], Tensor],
    rhs: Tensor,
    spectrum: tuple[float, float],
    tolerance: Tensor,
    max_iterations: int,
) -> Tensor:
    """K^(1/2) b for each row b of rhs: (count, n), with an error of at most tolerance: (count,).

    `matmul` maps rows (count, n) to their products with K, whose eigenvalues lie in `spectrum`.
    The solver is multi-shift conjugate gradients.
    """
    lowest, highest = spectrum
    shifts, weights = (  # each (nodes, 1, 1)
        upload(values, rhs.device).to(rhs)[:, None, None] for values in nodes(lowest, highest)
    )
    residual = rhs.clone()
    direction = rhs.clone()
    shifted_directions = rhs.repeat(_NODES, 1, 1)
    root = weights.sum() * rhs
    squared = rhs.square().sum(-1, keepdim=True)
    step = torch.ones_like(squared)
    momentum = torch.zeros_like(squared)
    # System q's residual is damping[q] times the unshifted one; `decay` is its last change.
    damping = decay = torch.ones_like(shifts * squared)
    tiny = torch.finfo(rhs.dtype).tiny
    inverse_squares = torch.zeros_like(damping)

    iterations: Iterable[int] = range(max_iterations + 1)
    if rhs.shape[-1] > _SLOW:
        iterations = track(iterations, "CIQ steps, at most")
    for iteration in iterations:
        # A system's error is at most (sum of |residual|^-2 so far)^(-1/2) over its least
        # eigenvalue (Meurant and Tichý 2019). Unlike the residual itself, that only falls.
        inverse_squares += 1 / (damping.square() * squared)
        errors = inverse_squares.rsqrt() / (shifts + lowest)
        bound = (weights * shifts * errors).sum(0)[:, 0]
        if iteration == max_iterations or all_done(~(bound > tolerance), iteration):
            break
        product = matmul(direction)
        curvature = (direction * product).sum(-1, keepdim=True)
        previous_step = step
        step = (squared + tiny) / (curvature + tiny)
        decay = 1 / (1 + step * shifts + step * momentum / previous_step * (1 - decay))
        root -= (weights * shifts * step * decay * shifted_directions).sum(0)
        residual -= step * product
        previous_squared = squared
        squared = residual.square().sum(-1, keepdim=True)
        momentum = squared / (previous_squared + tiny)
        damping = damping * decay
        damping = damping * (damping > 1e-100)  # long converged; spare the CPU its denormals
        shifted_directions.mul_(momentum * decay**2 * (damping > 0)).addcmul_(damping, residual)
        direction = residual + momentum * direction
    if (bound <= tolerance).all():
        return root
    raise ConvergenceError(
        f"CIQ did not converge: after {iteration} iterations its error bound is "
        f"{float((bound / tolerance).max()):.3g} times the tolerance; use the pathwise sampler"
    )
