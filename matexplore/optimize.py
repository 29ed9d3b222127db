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

_MEMORY = 10
_ENOUGH, _STILL_STEEP = 1e-4, 0.9  # the constants of Wolfe's two conditions


class Slope(NamedTuple):
    """value: (batch,); gradient: (batch, parameters)

    With a positive definite curvature: (batch, parameters, parameters), the steps are Newton's.
    """

    value: Tensor
    gradient: Tensor
    curvature: Tensor | None = None


Objective = Callable[[Tensor], Slope]


def by_autograd(function: Callable[[Tensor], Tensor]) -> Objective:
    """`function` maps points: (batch, parameters) to their values: (batch,), each by itself."""

    @torch.enable_grad()
    def objective(points: Tensor) -> Slope:
        values = function(points := points.detach().requires_grad_())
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
    moves = turns = x.new_zeros(len(x), _MEMORY, x.shape[1])
    done = ~value.isfinite()
    length = torch.ones_like(value)
    for step in range(1, rounds + 1):
        free = torch.where(gradient > 0, x > low, x < high)
        if curvature is None:
            direction = _quasi_newton(moves, turns, gradient * free)
        else:
            direction = (inverse(cholesky(curvature)) @ (gradient * free)[..., None])[..., 0]
        trial = (x - length[:, None] * free * direction.nan_to_num()).clamp(low, high)
        found = objective(trial)
        move = trial - x
        gain = value - found.value
        promise = -vecdot(gradient, move)
        is_sound = (gain + found.gradient.sum(1)).isfinite()
        taken = is_sound & (gain >= _ENOUGH * promise.clamp(min=0)) & ~done
        is_steep = -vecdot(found.gradient, move) > _STILL_STEEP * promise
        small = tolerance * value.abs().clamp(min=1)
        done = done | torch.where(taken, (gain <= small) & ~is_steep, promise.abs() <= small / 100)

        turn = (found.gradient - gradient) * free
        if curvature is None:
            is_news = (taken & (vecdot(turn, move) > 1e-8 * promise.abs()))[:, None, None]
            moves = torch.cat([moves[:, 1:], move[:, None]], 1).where(is_news, moves)
            turns = torch.cat([turns[:, 1:], turn[:, None]], 1).where(is_news, turns)
        elif found.curvature is not None:
            curvature = found.curvature.where(taken[:, None, None], curvature)
        # A refused step shrinks to the bottom of the parabola through both its ends.
        shorter = (promise / (2 * (promise - gain))).nan_to_num(0.0).clamp(0.1, 0.5)
        length = torch.where(taken, (3 * length).where(is_steep, 1), shorter * length)
        x = trial.where(taken[:, None], x)
        gradient = found.gradient.where(taken[:, None], gradient)
        value = found.value.where(taken, value)
        if all_done(done, step):
            break
    return value, x


def _quasi_newton(moves: Tensor, turns: Tensor, gradient: Tensor) -> Tensor:
    """The inverse Hessian's estimate times gradient: (batch, parameters).

    moves, turns: (batch, memory, parameters), the last steps and their changes of the gradient.
    Rows of zeros count for nothing, and with no others the step has a length of at most 1.
    """
    products = moves @ turns.mT
    column = gradient[..., None]
    own = products.diagonal(dim1=1, dim2=2)
    upper = products + (own == 0).diag_embed()
    first = 1 / gradient.norm(dim=1).clamp(min=1)
    scale = (own[:, -1] / turns[:, -1].square().sum(1)).where(own[:, -1] > 0, first)
    along = solve_triangular(upper, moves @ column, upper=True)
    rest = scale[:, None, None] * (column - turns.mT @ along)
    back = solve_triangular(upper.mT, own[..., None] * along - turns @ rest, upper=False)
    step: Tensor = (rest + moves.mT @ back)[..., 0]
    return step
