"""Several inversion problems in one set of tensors, so that a search serves them all at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from matexplore.devices import chunk_entries, upload
from matexplore.expansion.inversion.problem import InversionProblem

_MOST_IN_GRAM = 1 << 25  # entries; the parts of a larger Gram matrix are computed when needed
_CHUNK_ENTRIES = 1 << 19  # on a CPU


@dataclass(frozen=True)
class Stack:
    """A batch of inversion problems with the same number of columns.

    X: (problems or 1, structures, clusters); y: (problems, structures), padded with zeros.
    The arrays are (problems,), and hold what an `InversionProblem` does under the same names, but
    for `candidates`, which is their number.
    """

    X: Tensor
    y: Tensor
    total: NDArray[np.float64]
    floor: NDArray[np.float64]
    freedom: NDArray[np.int64]
    candidates: NDArray[np.int64]

    @classmethod
    def of(cls, problems: Sequence[InversionProblem]) -> Self:
        return cls(
            X=pad_sequence([problem.X for problem in problems], batch_first=True),
            y=pad_sequence([problem.y for problem in problems], batch_first=True),
            total=np.array([problem.total for problem in problems]),
            floor=np.array([problem.floor for problem in problems]),
            freedom=np.array([problem.freedom for problem in problems]),
            candidates=np.array([len(problem.candidates) for problem in problems]),
        )

    def parts(self, entries: int, device: torch.device) -> Iterator[tuple[slice, Self]]:
        """Yield slices of the batch, on `device`, that fit there if a problem needs `entries`."""
        step = max(chunk_entries(device, _CHUNK_ENTRIES) // max(entries, 1), 1)
        is_x_shared = len(self.X) == 1
        for start in range(0, len(self.y), step):
            rows = slice(start, start + step)
            part = type(self)(
                X=upload(self.X if is_x_shared else self.X[rows], device),
                y=upload(self.y[rows], device),
                total=self.total[rows],
                floor=self.floor[rows],
                freedom=self.freedom[rows],
                candidates=self.candidates[rows],
            )
            yield rows, part


class Gram:
    """The Gram matrix of X: (problems or 1, structures, clusters), with columns of unit length.

    `X` holds those unit columns, and `lengths` is 1 for each, or 0 for a column of zeros.
    """

    def __init__(self, X: Tensor) -> None:
        self.X = torch.nn.functional.normalize(X, dim=1, eps=1e-300)
        self.lengths = (self.X != 0).any(1).to(X)

    def rows(self, subsets: Tensor) -> Tensor:
        """(problems, beam, size, clusters): its rows at subsets: (problems, beam, size)."""
        if self._whole is not None:
            return self._whole[self._problem_index(subsets), subsets]
        used, where = subsets.unique(return_inverse=True)
        return (self.X[..., used].mT @ self.X)[self._problem_index(subsets), where]

    def within(self, subsets: Tensor) -> Tensor:
        """(problems, beam, size, size): each subset's own Gram matrix.

        A column of zeros counts as a unit that is orthogonal to the rest.
        """
        problems = self._problem_index(subsets)
        if self._whole is None:
            columns = self.X.mT[problems, subsets]
            gram = columns @ columns.mT
        else:
            width = self.X.shape[-1]
            row_starts = (problems * width + subsets) * width
            gram = self._whole.take(row_starts[..., None] + subsets[..., None, :])
        gram.diagonal(dim1=-2, dim2=-1).fill_(1)
        return gram

    @cached_property
    def _whole(self) -> Tensor | None:
        """The whole matrix, unless it is too large to hold."""
        is_small = self.X.shape[-1] ** 2 <= max(_MOST_IN_GRAM, chunk_entries(self.X.device))
        return self.X.mT @ self.X if is_small else None

    def _problem_index(self, subsets: Tensor) -> Tensor:
        return torch.arange(len(self.X), device=subsets.device)[:, None, None]
