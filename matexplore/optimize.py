"""Bounded minimisation of a torch function."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_BLAS = ThreadpoolController()

Objective = Callable[[Tensor], Tensor]


def value_and_gradient(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = objective(point)
        return value.detach(), torch.autograd.grad(value, point)[0]


def minimize(
    objective: Objective,
    start: Tensor,
    low: Tensor,
    high: Tensor,
    iterations: int,
    tolerance: float = 1e-5,
) -> tuple[float, Tensor]:
    """The lowest value that L-BFGS-B finds, and where. start, low, high: (parameters,)

    It stops once a step gains less than `tolerance` times the value's size.
    """

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = value_and_gradient(objective, start.new_tensor(point))
        return float(value), gradient.cpu().numpy()

    # SciPy's BLAS threads spin between steps and starve torch's.
    with _BLAS.limit(limits=1, user_api="blas"):
        result = scipy.optimize.minimize(
            evaluate,
            start.clamp(low, high).cpu().numpy(),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(low.cpu().numpy(), high.cpu().numpy()),
            options={"maxiter": iterations, "ftol": tolerance},
        )
    return float(result.fun), start.new_tensor(result.x)
