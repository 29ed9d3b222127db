"""Best-subset search: a beam for each number of terms, grown and pruned until none improves."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore import linalg
from matexplore.devices import threads_for, upload
from matexplore.expansion.inversion.model_size import likeliest_sizes, sizes_to_search
from matexplore.expansion.inversion.problem import DEPENDENT
from matexplore.expansion.inversion.stack import Gram, Stack

_WIDTH = 64
_SWEEPS = 4
_PATIENCE = 8  # sizes searched past the best so far
_USUAL_TERMS = 24


class Subsets(NamedTuple):
    """The best subset of each size from none upward, and its sum of squared residuals."""

    supports: list[list[int]]
    squares: list[float]


class _Beam(NamedTuple):
    """subsets: (problems, width, size); squares: (problems, width), infinite in an empty place."""

    subsets: Tensor
    squares: Tensor


def best_subsets(
    stack: Stack, most: int, unexplained: NDArray[np.float64], device: torch.device
) -> list[Subsets]:
    """For each problem, up to `most` terms or well past the best size.

    unexplained: (problems,), each one's residual variance under all columns at once.
    """
    entries = (_WIDTH * _USUAL_TERMS + stack.X.shape[-1] * (len(stack.X) > 1)) * stack.X.shape[-1]
    parts = stack.parts(entries, device)
    with threads_for(_WIDTH * _USUAL_TERMS**2 * stack.X.shape[-1]):  # what growing a beam takes
        return [found for rows, part in parts for found in _search(part, most, unexplained[rows])]


def _search(stack: Stack, most: int, unexplained: NDArray[np.float64]) -> list[Subsets]:
    gram = Gram(stack.X)
    device = stack.y.device
    count = len(stack.y)
    moments = (stack.y[:, None] @ gram.X)[:, 0]
    floor = upload(stack.floor, device)[:, None]
    nothing = torch.empty(count, 1, 0, dtype=torch.long, device=device)
    beams = [_Beam(nothing, upload(stack.total, device)[:, None])]
    best = stack.total[:, None]
    limit = np.minimum(np.minimum(stack.candidates, stack.freedom - 1), most)
    reach = np.zeros(count, int)
    is_open = np.ones(count, bool)

    def offer(beam: _Beam, is_wanted: NDArray[np.bool_]) -> None:
        size = beam.subsets.shape[-1]
        squares = beam.squares.where(upload(is_wanted, device)[:, None], torch.inf)
        beams[size : size + 1] = [_merge(floor, _Beam(beam.subsets, squares), *beams[size:][:1])]

    def leaders() -> NDArray[np.float64]:
        return torch.stack([beam.squares[:, 0] for beam in beams], dim=1).cpu().numpy()

    for _ in range(_SWEEPS):
        before, size = best, 0
        while True:  # the residuals are read only after several sizes
            wanted = sizes_to_search(stack, best, reach, unexplained, _PATIENCE).clip(max=limit)
            reach = np.where(is_open & ((reach <= size) | (size == 0)), wanted, reach)
            if reach[is_open].max() <= size:
                break
            for smaller in range(size, size := int(reach[is_open].max())):
                offer(_grow(gram, moments, beams[smaller]), is_open & (smaller < reach))
            best = leaders()
        for larger in range(size, 1, -1):
            offer(_prune(gram, moments, beams[larger]), is_open)
        best = leaders()
        shared = before.shape[1]
        matters = np.arange(shared) < likeliest_sizes(stack, best)[:, None] + 3
        improved = matters & (best[:, :shared] < before - stack.floor[:, None])
        if not (is_open := is_open & (improved.any(1) | (shared == 1))).any():
            break
    winners = torch.cat([beam.subsets[:, 0] for beam in beams], dim=1).tolist()
    starts = [size * (size - 1) // 2 for size in range(len(beams))]
    return [
        Subsets([genes[starts[n] : starts[n] + n] for n in range(sizes)], squares[:sizes])
        for genes, squares, sizes in zip(
            winners, best.tolist(), np.isfinite(best).sum(1), strict=True
        )
    ]


def gains(gram: Gram, moments: Tensor, subsets: Tensor) -> Tensor:
    """(problems, beam, clusters): how far adding each column lowers the residual; -inf if it is no
    news. moments: (problems, clusters), y times the unit columns; subsets: (problems, beam, size)
    """
    half = linalg.lower_inverse(linalg.cholesky(gram.within(subsets)))
    columns = half @ gram.rows(subsets)
    values = half @ of_subsets(moments, subsets)[..., None]
    gain = (moments[:, None] - (values.mT @ columns)[..., 0, :]).square_()
    new = gram.lengths[:, None] - columns.square_().sum(-2)
    return gain.div_(new).where(new > 10 * DEPENDENT, -torch.inf)


def of_subsets(columns: Tensor, subsets: Tensor) -> Tensor:
    """The entries of columns: (problems, clusters) at subsets: (problems, beam, size)."""
    return columns.gather(1, subsets.flatten(1)).view_as(subsets)


def _grow(gram: Gram, moments: Tensor, beam: _Beam) -> _Beam:
    left = (beam.squares[..., None] - gains(gram, moments, beam.subsets)).flatten(1)
    left, chosen = left.topk(min(4 * _WIDTH, left.shape[1]), largest=False)
    parents = beam.subsets.take_along_dim((chosen // moments.shape[1])[..., None], dim=1)
    return _Beam(torch.cat([parents, chosen[..., None] % moments.shape[1]], dim=2), left)


def _prune(gram: Gram, moments: Tensor, beam: _Beam) -> _Beam:
    inverse = linalg.inverse(linalg.cholesky(gram.within(beam.subsets)))
    eci = (inverse @ of_subsets(moments, beam.subsets)[..., None])[..., 0]
    left = beam.squares[..., None] + eci.square() / inverse.diagonal(dim1=-2, dim2=-1)
    places = torch.arange(beam.subsets.shape[-1], device=left.device)
    others = places[:-1] + (places[:-1] >= places[:, None])
    return _Beam(beam.subsets[..., others].flatten(1, 2), left.flatten(1))


def _merge(floor: Tensor, *beams: _Beam) -> _Beam:
    """The best of the beams. Equal residuals mean one subset or its aliases: one is kept."""
    subsets, squares = (torch.cat(parts, dim=1) for parts in zip(*beams, strict=True))
    squares, order = squares.nan_to_num(torch.inf, torch.inf).sort(stable=True)
    is_new = squares.diff(prepend=torch.full_like(floor, -torch.inf)) > floor
    squares, kept = (
        part[:, :_WIDTH] for part in squares.where(is_new, torch.inf).sort(stable=True)
    )
    return _Beam(subsets.take_along_dim(order.gather(1, kept)[..., None], dim=1), squares)
