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
_NEGLIGIBLE = 1e-24  # of the largest column's square: a smaller column is rounding
_LEAST_SPARE_ROWS = 5  # from which to estimate the noise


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
        rows = distinct_rows(torch.column_stack([X, y]))
        if len(rows) < len(y):
            X = X[rows]
            y = y[rows]
        independent, basis = independent_columns(X, sorted(set(fixed)))
        if len(y) - len(independent) < 2:
            raise InputError(
                f"too few different structures ({len(y)}); give at least {len(set(fixed)) + 2}"
            )
        remainder = _orthogonal_to(basis, X)
        squares = X.square().sum(0)
        is_candidate = remainder.square().sum(0) > DEPENDENT * squares + _NEGLIGIBLE * squares.max()
        leave_one_out = torch.arange(len(y), device=y.device)[:, None]
        problem = cls(
            columns=X,
            values=y,
            X=remainder * is_candidate,  # the other columns become exactly zero
            y=_orthogonal_to(basis, y),
            basis=basis,
            fixed=independent,
            confounded=sorted(set(fixed) - set(independent)),
            sets=leave_one_out,
        )
        return problem.validated_on(leave_one_out)

    def validated_on(self, sets: Tensor) -> Self:
        """Sets without which not even the fixed columns can be fitted are left out."""
        sets = sets.to(self.y.device)
        errors = ridge_regression.held_out(self.basis.T, self.y[None], sets)
        is_usable = errors.isfinite().all(1)[:, 0]
        if not is_usable.any():
            raise InputError(f"too few structures remain beside {sets.shape[1]}; leave out fewer")
        return replace(self, sets=sets[is_usable])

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
        return squares / spare if spare >= _LEAST_SPARE_ROWS else squares + math.inf

    def to(self, device: torch.device) -> Self:
        """The same problem on another device."""
        return replace(self, **uploaded_fields(self, device))

    @cached_property
    def unit_columns(self) -> Tensor:
        """`X` with each column of unit length, or zero."""
        return torch.nn.functional.normalize(self.X, dim=0, eps=1e-300)

    def spanned_by(self, support: list[int]) -> list[int]:
        """The candidates that are sums of these columns and the fixed ones."""
        _, basis = independent_columns(self.X, support)
        remainder = _orthogonal_to(basis, self.unit_columns[:, self.candidates])
        return self.candidates[remainder.square().sum(0) <= DEPENDENT].tolist()

    def error(self, X: Tensor, penalty: Tensor | float = 0.0) -> Tensor:
        """(...,): the prediction error with X: (..., structures, terms), columns of `self.X`."""
        return ridge_regression.prediction_error(X, self.y, penalty, self.sets, self.basis)

    def squares(self, support: list[int]) -> float:
        """The sum of squared residuals with these columns; NaN if they are too many."""
        if len(support) > self.most_terms:
            return math.nan
        _, residual = ridge_regression.hat_factor(
            self.X[:, support], self.y, penalty=0.0, fixed=None
        )
        return float(residual @ residual)

    def path(self, supports: list[list[int]]) -> SearchPath:
        """These supports, one for each number of terms, with their errors."""
        return SearchPath(
            supports=[sorted(support) for support in supports],
            errors=[float(self.error(self.X[:, support])) for support in supports],
            squares=[self.squares(support) for support in supports],
        )


def uploaded_fields(record: Any, device: torch.device) -> dict[str, Any]:
    """The tensors among a dataclass's fields, by name, on `device`."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {
        name: upload(value, device) for name, value in values.items() if isinstance(value, Tensor)
    }


def rounding_floor(y: Tensor, values: Tensor) -> Tensor:
    """(...,): the sum of squared residuals below which a fit is exact but for rounding.

    values: (..., structures); y is the part of them that the fixed columns leave.
    """
    return _EXACT * y.square().sum(-1) + 1e-26 * values.square().sum(-1) + 1e-300


def as_tensors(X: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Check X and y, and return both as float64 tensors on the device of X."""
    try:
        X = _as_tensor(X)
        y = _as_tensor(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"X and y must hold numbers ({one_line(error)})") from error
    X = X.detach().double()
    y = y.detach().to(X.device, torch.float64)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.numel():
        raise InputError(
            f"X must be (structures, clusters) and y (structures,), "
            f"not {tuple(X.shape)} and {tuple(y.shape)}"
        )
    is_finite = (X.abs() < MAX_MAGNITUDE).all(1) & (y.abs() < MAX_MAGNITUDE)
    bad_rows = (~is_finite).nonzero()
    if len(bad_rows):
        raise InputError(f"row {int(bad_rows[0])} of X or y is not finite; correct or remove it")
    return X, y


def _as_tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, float))


def threads_to_factor(X: Tensor) -> AbstractContextManager[None]:
    """`threads_for` work whose largest step factors an X: (..., structures, clusters)."""
    rows, columns = X.shape[-2:]
    return threads_for(rows * columns * min(rows, columns))


def row_groups(rows: Tensor) -> np.ndarray:
    """(rows,): a number that is shared by those of rows: (rows, columns) that are equal.

    Rounding is ignored. Use it to keep structures with the same correlations in one fold.
    """
    rows = rows.cpu()
    scale = rows.abs().amax(0)
    scale = scale.clamp(min=1e-12 * float(scale.max()) + 1e-300)
    # To nine digits. The offset keeps simple fractions away from the rounding's edges.
    rounded = (rows * (1e9 / scale)).add_(0.1234).round_()
    unsigned = rounded.add_(2e9).contiguous().numpy().astype(">u4")
    # As bytes, the rows sort in the same order as by their numbers, and many times faster.
    as_bytes = unsigned.view(f"V{4 * rows.shape[1]}")[:, 0]
    return np.unique(as_bytes, return_inverse=True)[1]


def distinct_rows(rows: Tensor) -> np.ndarray:
    """The numbers, in rising order, of the rows that repeat no earlier one."""
    _, first = np.unique(row_groups(rows), return_index=True)
    return np.sort(first)


def independent_columns(X: Tensor, order: Sequence[int]) -> tuple[list[int], Tensor]:
    """The first columns in `order` that span them all, and an orthonormal basis of that span."""
    kept = []
    basis = X[:, :0]
    negligible = _NEGLIGIBLE * X.square().sum(0).max()
    for column in order:
        remainder = _orthogonal_to(basis, X[:, column])
        if remainder @ remainder > DEPENDENT * X[:, column].square().sum() + negligible:
            remainder = _orthogonal_to(basis, remainder)  # again, against rounding
            kept.append(column)
            basis = torch.column_stack([basis, remainder / remainder.norm()])
    return kept, basis


def _orthogonal_to(basis: Tensor, columns: Tensor) -> Tensor:
    """What is left of `columns` once an orthonormal `basis` is projected out."""
    return columns - basis @ (basis.T @ columns)
