"""Many inversions with the same correlations, as in a study of noise, in one batch."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.expansion.inversion.model_size import likeliest_sizes
from matexplore.expansion.inversion.options import MAX_TERMS, check_size
from matexplore.expansion.inversion.problem import (
    InversionProblem,
    as_tensors,
    distinct_rows,
    independent_columns,
    rounding_floor,
    threads_to_factor,
)
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack

_SECONDS_A_CLUSTER = 3e-4  # for each replicate, on one CPU core


def invert_replicates(
    X: Any, ys: Any, *, fixed: Sequence[int] = (), device: Device = None
) -> Tensor:
    """The ECIs (replicates, clusters) that `invert` finds by default for each of ys.

    X: (structures, clusters); ys: (replicates, structures), such as copies of the same values with
    different noise. List a constant column in `fixed`. This is the call that fills a GPU.
    """
    if not isinstance(ys, Tensor):
        ys = torch.as_tensor(np.asarray(ys, dtype=float))
    if ys.ndim != 2 or not len(ys):
        raise InputError(f"ys must be (replicates, structures), not {tuple(ys.shape)}")
    X, _ = as_tensors(X, ys.abs().amax(0))
    input_device = X.device
    X = X.cpu()
    ys = ys.detach().cpu().double()
    check_size("sparse", "evidence", structures=len(X), clusters=X.shape[1])
    work = _SECONDS_A_CLUSTER * len(ys) * X.shape[1]
    search_device = resolve_device(
        device or (input_device if input_device.type == "cuda" else None), work
    )
    with threads_to_factor(X):
        return _ecis(X, ys, fixed, search_device).to(input_device)


def _ecis(X: Tensor, ys: Tensor, fixed: Sequence[int], device: torch.device) -> Tensor:
    """The work of `invert_replicates`. X and ys are on the CPU; only the search is on `device`."""
    rows = distinct_rows(torch.cat([X, ys.T], dim=1))
    X = X[rows]
    ys = ys[:, rows]
    # Only the problem's columns are used. Its values all differ, so that it drops no more rows.
    problem = InversionProblem.of(X, torch.arange(len(X)).to(X), fixed)
    projected = ys - ys @ problem.basis @ problem.basis.T
    stack = Stack(
        X=problem.X[None],
        y=projected,
        total=projected.square().sum(1).numpy(),
        floor=rounding_floor(projected, ys).numpy(),
        freedom=np.full(len(ys), problem.freedom),
        candidates=np.full(len(ys), len(problem.candidates)),
    )
    unexplained = problem.unexplained_of(projected).numpy() + stack.floor
    paths = best_subsets(stack, MAX_TERMS, unexplained, device)
    squares = np.full((len(paths), MAX_TERMS + 1), np.inf)
    for row, path in zip(squares, paths, strict=True):
        row[: len(path.squares)] = path.squares

    @cache
    def solver(support: frozenset[int]) -> tuple[list[int], Tensor]:
        """The earliest columns that fit just as these do, and their pseudoinverse."""
        earliest, _ = independent_columns(problem.X, problem.spanned_by(list(support)))
        columns = problem.fixed + earliest
        return columns, torch.linalg.pinv(X[:, columns])

    ecis = X.new_zeros(len(ys), X.shape[1])
    for eci, y, path, size in zip(ecis, ys, paths, likeliest_sizes(stack, squares), strict=True):
        columns, inverse = solver(frozenset(path.supports[size]))
        eci[columns] = inverse @ y
    return ecis
