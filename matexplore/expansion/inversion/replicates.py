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
    independent_columns,
    rounding_floor,
    row_groups,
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
    ys = torch.as_tensor(np.asarray(ys, dtype=float)) if not isinstance(ys, Tensor) else ys
    if ys.ndim != 2 or not len(ys):
        raise InputError(f"ys must be (replicates, structures), not {tuple(ys.shape)}")
    X, _ = as_tensors(X, ys.abs().amax(0))
    home = X.device
    X = X.cpu()
    ys = ys.detach().cpu().double()
    check_size("sparse", "evidence", *X.shape)
    work = _SECONDS_A_CLUSTER * len(ys) * X.shape[1]
    where = resolve_device(device or (home if home.type == "cuda" else None), work)
    with threads_to_factor(X):
        return _ecis(X, ys, fixed, where).to(home)


def _ecis(X: Tensor, ys: Tensor, fixed: Sequence[int], where: torch.device) -> Tensor:
    """X and ys are on the CPU, and only the search runs on `where`."""
    rows = np.sort(np.unique(row_groups(torch.cat([X, ys.T], 1)), return_index=True)[1])
    X = X[rows]
    ys = ys[:, rows]
    problem = InversionProblem.of(X, torch.arange(len(X)).to(X), fixed)
    rest = ys - ys @ problem.basis @ problem.basis.T
    total = rest.square().sum(1).numpy()
    floor = rounding_floor(rest, ys).numpy()
    sizes = (np.full(len(ys), size) for size in (problem.freedom, len(problem.candidates)))
    stack = Stack(problem.X[None], rest, total, floor, *sizes)
    paths = best_subsets(stack, MAX_TERMS, problem.unexplained_of(rest).numpy() + floor, where)
    squares = np.full((len(paths), MAX_TERMS + 1), np.inf)
    for row, path in zip(squares, paths, strict=True):
        row[: len(path.squares)] = path.squares

    @cache
    def solver(support: frozenset[int]) -> tuple[list[int], Tensor]:
        """Where earlier columns fit just as these do, they are taken instead."""
        columns = problem.fixed + independent_columns(problem.X, problem.spanned_by([*support]))[0]
        return columns, torch.linalg.pinv(X[:, columns])

    ecis = X.new_zeros(len(ys), X.shape[1])
    for eci, y, path, size in zip(ecis, ys, paths, likeliest_sizes(stack, squares), strict=True):
        columns, inverse = solver(frozenset(path.supports[size]))
        eci[columns] = inverse @ y
    return ecis
