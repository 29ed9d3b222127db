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

_MOST_IN_GRAM = 1 << 25  # entries


@dataclass(frozen=True)
class Stack:
    """X: (problems or 1, structures, clusters); y: (problems, structures), padded with zeros.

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
        """They all have the same number of columns."""
        X, y = (pad_sequence([getattr(p, n) for p in problems], batch_first=True) for n in "Xy")
        sizes = [(p.total, p.floor, p.freedom, len(p.candidates)) for p in problems]
        return cls(X, y, *map(np.array, zip(*sizes, strict=True)))

    def parts(self, entries: int, device: torch.device) -> Iterator[tuple[slice, Self]]:
        """As many problems at a time as suit `device`, if each needs so many `entries`."""
        step = max(chunk_entries(device, 1 << 19) // max(entries, 1), 1)
        for rows in (slice(start, start + step) for start in range(0, len(self.y), step)):
            X, y = (upload(t[rows] if len(t) > 1 else t, device) for t in (self.X, self.y))
            sums = self.total[rows], self.floor[rows]
            yield rows, type(self)(X, y, *sums, self.freedom[rows], self.candidates[rows])


class Gram:
    """The inner products of X: (problems or 1, structures, clusters), each column made a unit."""

    def __init__(self, X: Tensor) -> None:
        self.X = torch.nn.functional.normalize(X, dim=1, eps=1e-300)
        self.lengths = (self.X != 0).any(1).to(X)

    def rows(self, subsets: Tensor) -> Tensor:
        """(problems, beam, size, clusters), for subsets: (problems, beam, size)."""
        if self._whole is not None:
            return self._whole[self._owners(subsets), subsets]
        used, where = subsets.unique(return_inverse=True)
        return (self.X[..., used].mT @ self.X)[self._owners(subsets), where]

    def within(self, subsets: Tensor) -> Tensor:
        """(problems, beam, size, size). A column of zeros counts as a unit apart from the rest."""
        owners = self._owners(subsets)
        width = self.X.shape[-1]
        if self._whole is None:
            columns = self.X.mT[owners, subsets]
            own = columns @ columns.mT
        else:
            own = self._whole.take(
                ((owners * width + subsets) * width)[..., None] + subsets[..., None, :]
            )
        own.diagonal(dim1=-2, dim2=-1).fill_(1)
        return own

    @cached_property
    def _whole(self) -> Tensor | None:
        is_small = self.X.shape[-1] ** 2 <= max(_MOST_IN_GRAM, chunk_entries(self.X.device))
        return self.X.mT @ self.X if is_small else None

    def _owners(self, subsets: Tensor) -> Tensor:
        return torch.arange(len(self.X), device=subsets.device)[:, None, None]
