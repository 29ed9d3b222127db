"""A checked inversion problem, with its fixed columns projected out."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import threads_for, upload
from matexplore.errors import InputError, one_line
from matexplore.expansion.inversion import ridge_regression
from matexplore.expansion.inversion.options import MAX_TERMS
from matexplore.tables.grammar import MAX_MAGNITUDE

DEPENDENT = 1e-9  # of a column's square: with less than this left, others explain it
_EXACT = 1e-11  # of the values' square: a smaller residual is rounding


@dataclass(frozen=True)
class SearchPath:
    """The best expansion that a method found for each number of terms, from none upward.

    Fixed columns are not counted. `errors` are Eq. 9's prediction errors, and `squares` the sums
    of squared residuals. The errors guided the search, so they flatter the longer expansions.
    `penalties` are Eq. 12's difference, for VCX. What was not computed is NaN.
    """

    supports: list[list[int]]
    errors: list[float]
    squares: list[float]
    penalties: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class InversionProblem:
    """Correlations and values, prepared for `subset_fit` and the `size_by_` rules.

    Make one with `of`. `X` and `y` are what is left of `columns`: (structures, clusters) and
    `values`: (structures,) once the fixed columns are projected out.

    basis: (structures, len(fixed)), orthonormal, spanning the `fixed` columns
    confounded: columns that were to be fixed, but that the earlier ones explain
    sets: (sets, size), the validation sets
    """

    columns: Tensor
    values: Tensor
    X: Tensor
    y: Tensor
    basis: Tensor
    fixed: list[int]
    confounded: list[int]
    sets: Tensor

    @classmethod
    def of(cls, X: Tensor, y: Tensor, fixed: Sequence[int] = ()) -> Self:
        """From float64 tensors X: (structures, clusters) and y: (structures,).

        `fixed` lists the columns that every expansion holds. Repeated rows count once.
        """
        if not all(0 <= column < X.shape[1] for column in fixed):
            raise InputError(f"the fixed columns must be numbered from 0 to {X.shape[1] - 1}")
        # A copied row would pass for a second, noiseless measurement.
        rows = np.sort(np.unique(row_groups(torch.cat([X, y[:, None]], 1)), return_index=True)[1])
        if len(rows) < len(y):
            X = X[rows]
            y = y[rows]
        independent, basis = independent_columns(X, sorted(set(fixed)))
        if len(y) - len(independent) < 2:
            raise InputError(
                f"too few different structures ({len(y)}); give at least {len(set(fixed)) + 2}"
            )
        rest = X - basis @ (basis.T @ X)
        squares = X.square().sum(0)
        rest = rest * (rest.square().sum(0) > DEPENDENT * squares + 1e-24 * squares.max())
        confounded = sorted(set(fixed) - set(independent))
        sets = torch.arange(len(y), device=y.device)[:, None]
        problem = cls(X, y, rest, y - basis @ (basis.T @ y), basis, independent, confounded, sets)
        return problem.validated_on(sets)

    def validated_on(self, sets: Tensor) -> Self:
        """Sets without which not even the fixed columns can be fitted are left out."""
        sets = sets.to(self.y.device)
        sound = ridge_regression.held_out(self.basis.T, self.y[None], sets).isfinite().all(1)[:, 0]
        if not sound.any():
            raise InputError(f"too few structures remain beside {sets.shape[1]}; leave out fewer")
        return replace(self, sets=sets[sound])

    @cached_property
    def candidates(self) -> Tensor:
        """The columns that there is something to learn about."""
        return self.X.any(0).nonzero()[:, 0]

    @property
    def freedom(self) -> int:
        """The number of structures less that of the fixed columns."""
        return len(self.y) - len(self.fixed)

    @property
    def most_terms(self) -> int:
        """The most terms that an expansion may have beside the fixed ones."""
        return min(len(self.candidates), self.freedom - 1, MAX_TERMS)

    @cached_property
    def total(self) -> float:
        """The sum of squares that the fixed columns leave."""
        return float(self.y @ self.y)

    @cached_property
    def floor(self) -> float:
        """Sums of squares below this are all equally exact."""
        return float(rounding_floor(self.y, self.values))

    @cached_property
    def unexplained(self) -> float:
        """The residual variance under all columns at once; infinite if too few rows are spare."""
        return float(self.unexplained_of(self.y[None])[0]) + self.floor

    def unexplained_of(self, ys: Tensor) -> Tensor:
        """(replicates,): `unexplained`, with each of ys: (replicates, structures) for `y`."""
        X = self.unit_columns.cpu()
        ys = ys.cpu()
        solved = torch.linalg.lstsq(X, ys.T, rcond=math.sqrt(DEPENDENT / X.shape[1]))
        squares: Tensor = (ys.T - X @ solved.solution).square().sum(0)
        spare = self.freedom - int(solved.rank)
        return squares / spare if spare >= 5 else squares + math.inf

    def to(self, device: torch.device) -> Self:
        """The same problem on another device."""
        held = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {
            k: upload(t, device) for k, t in held.items() if isinstance(t, Tensor)
        }
        return replace(self, **moved)

    @cached_property
    def unit_columns(self) -> Tensor:
        """`X` with each column of unit length, or zero."""
        return torch.nn.functional.normalize(self.X, dim=0, eps=1e-300)

    def spanned_by(self, support: list[int]) -> list[int]:
        """The candidates that are sums of these columns and the fixed ones."""
        _, basis = independent_columns(self.X, support)
        X = self.unit_columns[:, self.candidates]
        return self.candidates[(X - basis @ (basis.T @ X)).square().sum(0) <= DEPENDENT].tolist()

    def error(self, X: Tensor, penalty: Tensor | float = 0.0) -> Tensor:
        """(...,): the prediction error with X: (..., structures, terms), columns of `self.X`."""
        return ridge_regression.prediction_error(X, self.y, penalty, self.sets, self.basis)

    def squares(self, support: list[int]) -> float:
        """The sum of squared residuals with these columns; NaN if they are too many."""
        if len(support) > self.most_terms:
            return math.nan
        _, residual = ridge_regression.hat_factor(self.X[:, support], self.y, 0.0, None)
        return float(residual @ residual)

    def path(self, supports: list[list[int]]) -> SearchPath:
        """These supports, one for each number of terms, with their errors."""
        errors = [float(self.error(self.X[:, support])) for support in supports]
        return SearchPath(list(map(sorted, supports)), errors, list(map(self.squares, supports)))


def rounding_floor(y: Tensor, values: Tensor) -> Tensor:
    """(...,), from values: (..., structures) and the part y that the fixed columns leave."""
    return _EXACT * y.square().sum(-1) + 1e-26 * values.square().sum(-1) + 1e-300


def as_tensors(X: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both in float64, on the device of X."""
    try:
        X, y = (
            a if isinstance(a, Tensor) else torch.from_numpy(np.array(a, float)) for a in (X, y)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"X and y must hold numbers ({one_line(error)})") from error
    X, y = X.detach().double(), y.detach().to(X.device, torch.float64)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.numel():
        raise InputError(
            f"X must be (structures, clusters) and y (structures,), "
            f"not {tuple(X.shape)} and {tuple(y.shape)}"
        )
    for row in (~((X.abs() < MAX_MAGNITUDE).all(1) & (y.abs() < MAX_MAGNITUDE))).nonzero()[:1]:
        raise InputError(f"row {int(row)} of X or y is not finite; correct or remove it")
    return X, y


def threads_to_factor(X: Tensor) -> AbstractContextManager[None]:
    """`threads_for` work whose largest step factors an X: (..., structures, clusters)."""
    rows, columns = X.shape[-2:]
    return threads_for(rows * columns * min(rows, columns))


def row_groups(rows: Tensor) -> np.ndarray:
    """(rows,): a number that is shared by those of rows: (rows, columns) that are equal.

    Rounding is ignored. Use it to keep structures with the same correlations in one fold.
    """
    scale = (rows := rows.cpu()).abs().amax(0)
    scale = scale.clamp(min=1e-12 * float(scale.max()) + 1e-300)
    # The offset keeps simple fractions away from the rounding's edges.
    rounded = (rows * (1e9 / scale)).add_(0.1234).round_().add_(2e9).contiguous().numpy()
    # As bytes, the rows sort in the same order as by their numbers, and many times faster.
    spelt = rounded.astype(">u4").view(f"V{4 * rows.shape[1]}")[:, 0]
    return np.unique(spelt, return_inverse=True)[1]


def independent_columns(X: Tensor, order: Sequence[int]) -> tuple[list[int], Tensor]:
    """The first columns in `order` that span them all, and an orthonormal basis of that span."""
    kept = []
    basis = X[:, :0]
    least = 1e-24 * X.square().sum(0).max()
    for column in order:
        rest = X[:, column] - basis @ (basis.T @ X[:, column])
        if rest @ rest > DEPENDENT * X[:, column].square().sum() + least:
            rest = rest - basis @ (basis.T @ rest)
            kept.append(column)
            basis = torch.cat([basis, (rest / rest.norm())[:, None]], dim=1)
    return kept, basis
