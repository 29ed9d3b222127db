"""Bounded minimisation of a batch of functions at once, on the device of their tensors.

The method is projected L-BFGS, in the compact form of Byrd, Nocedal and Schnabel 1994. Each round
tries one point for every member of the batch, which takes it or shortens its own step. So no
member waits for another's line search, and nothing has to be read back from a GPU.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from matexplore.devices import all_done
from matexplore.linalg import cholesky, inverse

_MEMORY = 10  # past steps from which the Hessian is estimated
_SUFFICIENT_DECREASE = 1e-4  # c1, of Wolfe's first condition
_CURVATURE_CONDITION = 0.9  # c2, of his second
_GROWTH = 3  # of a step's length, if the slope is still steep at its end
_SHRINKAGE = 0.1, 0.5  # the least and the greatest factor on a refused step's length


class Slope(NamedTuple):
    """An objective at a batch of points. value: (batch,); gradient: (batch, parameters).

    With a positive definite curvature: (batch, parameters, parameters), the steps are Newton's.
    """

    value: Tensor
    gradient: Tensor
    curvature: Tensor | None = None


Objective = Callable[[Tensor], Slope]


def by_autograd(function: Callable[[Tensor], Tensor]) -> Objective:
    """An objective with the values of `function`, and gradients by automatic differentiation.

    `function` maps points: (batch, parameters) to their values: (batch,), each by itself.
    """

    @torch.enable_grad()
    def objective(points: Tensor) -> Slope:
        points = points.detach().requires_grad_()
        values = function(points)
        return Slope(values.detach(), torch.autograd.grad(values.sum(), points)[0])

    return objective


def minimize(
    objective: Objective,
    starts: Tensor,
    low: Tensor,
    high: Tensor,
    rounds: int,
    tolerance: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """The lowest values (batch,) found from starts: (batch, parameters), and their points.

    low, high: (parameters,). A member stops once a step gains less than `tolerance` times its
    value's size. A point whose value is not finite is never taken.
    """
    x = starts.clamp(low, high)
    value, gradient, curvature = objective(x)
    moves = gradient_changes = x.new_zeros(len(x), _MEMORY, x.shape[1])
    done = ~value.isfinite()
    length = torch.ones_like(value)
    for step in range(1, rounds + 1):
        # A parameter is not free if it lies on a bound, and the way downhill leads beyond that.
        is_free = torch.where(gradient > 0, x > low, x < high)
        if curvature is None:
            direction = _quasi_newton(moves, gradient_changes, gradient * is_free)
        else:
            direction = _newton(curvature, gradient * is_free)
        trial = (x - length[:, None] * is_free * direction.nan_to_num()).clamp(low, high)
        at_trial = objective(trial)

        move = trial - x
        gain = value - at_trial.value
        linear_gain = -vecdot(gradient, move)  # what the gradient predicts
        is_finite = (gain + at_trial.gradient.sum(1)).isfinite()
        is_taken = is_finite & (gain >= _SUFFICIENT_DECREASE * linear_gain.clamp(min=0)) & ~done
        is_steep = -vecdot(at_trial.gradient, move) > _CURVATURE_CONDITION * linear_gain
        small = tolerance * value.abs().clamp(min=1)
        has_converged = (gain <= small) & ~is_steep
        has_stalled = linear_gain.abs() <= small / 100
        done = done | torch.where(is_taken, has_converged, has_stalled)

        change = (at_trial.gradient - gradient) * is_free
        if curvature is None:
            # Only a step along which the function curves upward keeps the estimate definite.
            is_kept = is_taken & (vecdot(change, move) > 1e-8 * linear_gain.abs())
            moves = _pushed(moves, move, where=is_kept)
            gradient_changes = _pushed(gradient_changes, change, where=is_kept)
        elif at_trial.curvature is not None:
            curvature = at_trial.curvature.where(is_taken[:, None, None], curvature)

        # A refused step shrinks to the bottom of the parabola through both its ends.
        shrinkage = (linear_gain / (2 * (linear_gain - gain))).nan_to_num(0.0).clamp(*_SHRINKAGE)
        length_if_taken = (_GROWTH * length).where(is_steep, 1)
        length = torch.where(is_taken, length_if_taken, shrinkage * length)
        x = trial.where(is_taken[:, None], x)
        gradient = at_trial.gradient.where(is_taken[:, None], gradient)
        value = at_trial.value.where(is_taken, value)
        if all_done(done, step):
            break
    return value, x


def _pushed(memory: Tensor, newest: Tensor, where: Tensor) -> Tensor:
    """memory: (batch, memory, parameters), less its oldest row and with the `newest` at its end.

    Only the members of the batch that `where` marks change.
    """
    shifted = torch.cat([memory[:, 1:], newest[:, None]], 1)
    return shifted.where(where[:, None, None], memory)


def _newton(curvature: Tensor, gradient: Tensor) -> Tensor:
    """The inverse of the curvature times gradient: (batch, parameters)."""
    return (inverse(cholesky(curvature)) @ gradient[..., None])[..., 0]


def _quasi_newton(moves: Tensor, gradient_changes: Tensor, gradient: Tensor) -> Tensor:
    """H g, where H estimates the inverse Hessian, and g is the gradient: (batch, parameters).

    The rows of S (`moves`) and Y (`gradient_changes`), (batch, memory, parameters), are the last
    steps and their changes of the gradient. With R the upper triangle of S Y^T, D its diagonal,
    and gamma = s.y / y.y for the newest rows,

        a = R^-1 S g,   r = gamma (g - Y^T a),   b = R^-T (D a - Y r),   H g = r + S^T b.

    Rows of zeros count for nothing, and with no others the step has a length of at most 1.
    """
    S = moves
    Y = gradient_changes
    g = gradient[..., None]
    products = S @ Y.mT
    D = products.diagonal(dim1=1, dim2=2)
    R = products + (D == 0).diag_embed()  # the solver reads only its upper triangle
    first_gamma = 1 / gradient.norm(dim=1).clamp(min=1)
    gamma = (D[:, -1] / Y[:, -1].square().sum(1)).where(D[:, -1] > 0, first_gamma)
    a = solve_triangular(R, S @ g, upper=True)
    r = gamma[:, None, None] * (g - Y.mT @ a)
    b = solve_triangular(R.mT, D[..., None] * a - Y @ r, upper=False)
    step: Tensor = (r + S.mT @ b)[..., 0]
    return step
