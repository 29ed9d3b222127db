"""Best-subset search: a beam for each number of terms, grown and pruned until none improves."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore import linalg
from matexplore.devices import threads_for, upload
from matexplore.expansion.inversion.model_size import likeliest_sizes, sizes_to_search
from matexplore.expansion.inversion.problem import DEPENDENT
from matexplore.expansion.inversion.stack import Gram, Stack

_WIDTH = 64  # subsets of each size
_GROWN = 4 * _WIDTH  # that are offered for those places, since many are copies or aliases
_SWEEPS = 4  # at most, each up through the sizes and down again
_PATIENCE = 8  # sizes searched past the best so far
_RELEVANT_SIZES = 3  # a gain this far past the best size, or further, earns no other sweep
_USUAL_TERMS = 24  # for estimates of memory and work


class Subsets(NamedTuple):
    """The best subset of each size from none upward, and its sum of squared residuals."""

    supports: list[list[int]]
    squares: list[float]


class _Beam(NamedTuple):
    """The best subsets of one size that have been found, and their squared residuals.

    subsets: (problems, width, size); squares: (problems, width), infinite in an empty place
    """

    subsets: Tensor
    squares: Tensor


def best_subsets(
    stack: Stack, max_terms: int, unexplained: NDArray[np.float64], device: torch.device
) -> list[Subsets]:
    """Each problem's best subsets, up to `max_terms` or to well past the best size.

    unexplained: (problems,), each one's residual variance under all columns at once.
    """
    cluster_count = stack.X.shape[-1]
    entries = _WIDTH * _USUAL_TERMS * cluster_count
    if len(stack.X) > 1:  # each problem has a Gram matrix of its own
        entries += cluster_count**2
    results = []
    with threads_for(_WIDTH * _USUAL_TERMS**2 * cluster_count):  # what growing a beam takes
        for rows, part in stack.parts(entries, device):
            results += _BeamSearch(part, max_terms, unexplained[rows]).run()
    return results


class _BeamSearch:
    """The search for a batch of problems. `beams` has one for each size from 0.

    best: (problems, sizes), the least residual of each beam, as last read from the device
    target: (problems,), the size to grow to; is_active: (problems,), which are still searched
    """

    def __init__(self, stack: Stack, max_terms: int, unexplained: NDArray[np.float64]) -> None:
        count = len(stack.y)
        self.stack = stack
        self.unexplained = unexplained
        self.device = stack.y.device
        self.gram = Gram(stack.X)
        self.moments = (stack.y[:, None] @ self.gram.X)[:, 0]
        self.floor = upload(stack.floor, self.device)[:, None]
        no_terms = torch.empty(count, 1, 0, dtype=torch.long, device=self.device)
        self.beams = [_Beam(no_terms, upload(stack.total, self.device)[:, None])]
        self.best = stack.total[:, None]
        self.max_size = np.minimum(np.minimum(stack.candidates, stack.freedom - 1), max_terms)
        self.target = np.zeros(count, int)
        self.is_active = np.ones(count, bool)

    def run(self) -> list[Subsets]:
        for _ in range(_SWEEPS):
            before = self.best
            largest = self._sweep_up()
            self._sweep_down(largest)
            if before.shape[1] > 1:  # the first sweep has nothing to compare with
                self.is_active = self.is_active & self._has_improved(before)
            if not self.is_active.any():
                break
        return self._results()

    def _sweep_up(self) -> int:
        """Grow each beam from the one below, until past the best size. Returns the largest size."""
        size = 0
        while True:  # the residuals are read only after several sizes
            wanted = sizes_to_search(
                self.stack,
                self.best,
                reached=self.target,
                unexplained=self.unexplained,
                patience=_PATIENCE,
            )
            needs_target = self.is_active & ((self.target <= size) | (size == 0))
            self.target = np.where(needs_target, wanted.clip(max=self.max_size), self.target)
            largest = int(self.target[self.is_active].max())
            if largest <= size:
                return size
            for smaller in range(size, largest):
                grown = _grow(self.gram, self.moments, self.beams[smaller])
                self._offer(grown, is_wanted=self.is_active & (smaller < self.target))
            size = largest
            self._read_best()

    def _sweep_down(self, largest: int) -> None:
        """Offer to each beam the subsets of the one above, less one term."""
        for size in range(largest, 1, -1):
            pruned = _prune(self.gram, self.moments, self.beams[size])
            self._offer(pruned, is_wanted=self.is_active)
        self._read_best()

    def _offer(self, beam: _Beam, is_wanted: NDArray[np.bool_]) -> None:
        """Merge these subsets into the beam of their size, for the problems that want them."""
        size = beam.subsets.shape[-1]
        squares = beam.squares.where(upload(is_wanted, self.device)[:, None], torch.inf)
        offered = _Beam(beam.subsets, squares)
        if size < len(self.beams):
            self.beams[size] = _merge([offered, self.beams[size]], self.floor)
        else:
            self.beams.append(_merge([offered], self.floor))

    def _read_best(self) -> None:
        self.best = torch.stack([beam.squares[:, 0] for beam in self.beams], dim=1).cpu().numpy()

    def _has_improved(self, before: NDArray[np.float64]) -> Any:
        """(problems,): whether a residual has fallen, at a size that could matter."""
        size_count = before.shape[1]
        likeliest = likeliest_sizes(self.stack, self.best)
        is_relevant = np.arange(size_count) < likeliest[:, None] + _RELEVANT_SIZES
        has_fallen = self.best[:, :size_count] < before - self.stack.floor[:, None]
        return (is_relevant & has_fallen).any(1)

    def _results(self) -> list[Subsets]:
        # One transfer from the device brings the best subsets of all sizes, end to end.
        joined = torch.cat([beam.subsets[:, 0] for beam in self.beams], dim=1).tolist()
        results = []
        for columns, squares in zip(joined, self.best, strict=True):
            size_count = np.isfinite(squares).sum()
            stream = iter(columns)
            supports = [list(islice(stream, size)) for size in range(size_count)]
            results.append(Subsets(supports, squares[:size_count].tolist()))
        return results


def gains(gram: Gram, moments: Tensor, subsets: Tensor) -> Tensor:
    """(problems, beam, clusters): how far adding each column to a subset lowers its residual.

    That is (x . y)^2 / (x . x), for the part x of the column that is orthogonal to the subset, and
    -inf if there is no such part.

    moments: (problems, clusters), y times the unit columns; subsets: (problems, beam, size)
    """
    inverse_root = linalg.lower_inverse(linalg.cholesky(gram.within(subsets)))
    # The columns and y, in an orthonormal basis of each subset's span.
    columns = inverse_root @ gram.rows(subsets)
    values = inverse_root @ _at_subsets(moments, subsets)[..., None]
    overlaps = moments[:, None] - (values.mT @ columns)[..., 0, :]
    new_squares = gram.lengths[:, None] - columns.square_().sum(-2)
    return overlaps.square_().div_(new_squares).where(new_squares > 10 * DEPENDENT, -torch.inf)


def _at_subsets(columns: Tensor, subsets: Tensor) -> Tensor:
    """The entries of columns: (problems, clusters) at subsets: (problems, beam, size)."""
    return columns.gather(1, subsets.flatten(1)).view_as(subsets)


def _grow(gram: Gram, moments: Tensor, beam: _Beam) -> _Beam:
    """The best subsets that add one column to one of the beam's."""
    cluster_count = moments.shape[1]
    squares = (beam.squares[..., None] - gains(gram, moments, beam.subsets)).flatten(1)
    squares, chosen = squares.topk(min(_GROWN, squares.shape[1]), largest=False)
    parents = beam.subsets.take_along_dim(chosen[..., None] // cluster_count, dim=1)
    added = chosen[..., None] % cluster_count
    return _Beam(torch.cat([parents, added], dim=2), squares)


def _prune(gram: Gram, moments: Tensor, beam: _Beam) -> _Beam:
    """Every subset that drops one column from one of the beam's."""
    inverse = linalg.inverse(linalg.cholesky(gram.within(beam.subsets)))
    eci = (inverse @ _at_subsets(moments, beam.subsets)[..., None])[..., 0]
    squares = beam.squares[..., None] + eci.square() / inverse.diagonal(dim1=-2, dim2=-1)
    places = torch.arange(beam.subsets.shape[-1], device=squares.device)
    # Row i lists every place but i.
    others = torch.where(places[:-1] < places[:, None], places[:-1], places[1:])
    return _Beam(beam.subsets[..., others].flatten(1, 2), squares.flatten(1))


def _merge(beams: list[_Beam], floor: Tensor) -> _Beam:
    """The best of the beams. Equal residuals mean one subset or its aliases: one is kept."""
    subsets = torch.cat([beam.subsets for beam in beams], dim=1)
    squares = torch.cat([beam.squares for beam in beams], dim=1)
    squares, order = squares.nan_to_num(nan=torch.inf, posinf=torch.inf).sort(stable=True)
    is_new = squares.diff(prepend=torch.full_like(floor, -torch.inf)) > floor
    squares, copies_last = squares.where(is_new, torch.inf).sort(stable=True)
    kept = order.gather(1, copies_last[:, :_WIDTH])
    return _Beam(subsets.take_along_dim(kept[..., None], dim=1), squares[:, :_WIDTH])
