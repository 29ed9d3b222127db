"""`invert`: from correlations and values to effective cluster interactions (ECIs)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, UnresolvedError, memory_explained
from matexplore.expansion.inversion.bayes import best_priors
from matexplore.expansion.inversion.genetic import genetic_path
from matexplore.expansion.inversion.inclusion import with_probabilities
from matexplore.expansion.inversion.model_size import (
    size_by_evidence,
    size_by_fork,
    size_by_noise_band,
    size_by_noise_floor,
)
from matexplore.expansion.inversion.options import MAX_TERMS, Genetics, check_rule, check_size
from matexplore.expansion.inversion.problem import (
    InversionProblem,
    SearchPath,
    as_tensors,
    threads_to_factor,
)
from matexplore.expansion.inversion.result import Fit, ridge_fit, subset_fit
from matexplore.expansion.inversion.ridge_regression import validation_sets
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack
from matexplore.expansion.inversion.vcx import variational_path

_RECIPE_POOL = 30
_SECONDS_AN_ENTRY = {"bayes": 3e-7, "sparse": 2e-7}


def invert(
    X: Any,
    y: Any,
    method: str = "sparse",
    *,
    fixed: Sequence[int] = (),
    descriptors: Any = None,
    guess: Any = None,
    select: str | None = None,
    noise: float | None = None,
    leave_out: int = 1,
    sets: int = 100,
    genetics: Genetics | None = None,
    generator: torch.Generator | None = None,
    device: Device = None,
) -> Fit:
    """Fit y: (structures,) to the columns of X: (structures, clusters), with no intercept.

    Arrays or tensors are taken, the work is done in float64, and the result is on the device of X.
    The order of the columns only breaks ties, in favour of the earlier. Repeated rows count once.

    method: "sparse", "bayes", "vcx", "ga" or "recipe"
    fixed: columns that every expansion holds, unpenalised, such as a constant
    descriptors: (clusters, any); `bayes` makes its log prior variances linear in them
    guess: (clusters,), those log variances before the data are seen, up to a constant
    select: how the number of terms is picked: "evidence", "noise-floor" and "noise-band" (given
        the standard deviation `noise`) or "fork". The last three may raise UnresolvedError.
    leave_out, sets: the size of the validation sets and, if that is above 1, their number
    device: where the search runs; by default on the GPU that holds X, or else where it is faster
    """
    X, y = as_tensors(X, y)
    inverter = Inverter(method, select, noise, leave_out, sets, genetics, generator)
    described = None if descriptors is None else as_tensors(descriptors, X[0])[0].cpu()
    guessed = None if guess is None else as_tensors(X.T, guess)[1].cpu()
    device = device or (X.device if X.is_cuda else None)
    (fit,) = inverter([(X.cpu(), y.cpu())], fixed, described, guessed, device)
    return fit.to(X.device)


@dataclass(frozen=True)
class Inverter:
    """`invert` for several sets of data with the same columns, such as folds, in one batch.

    The problems are prepared and finished on the CPU. Only the searches go to the device.
    """

    method: str
    select: str | None = None
    noise: float | None = None
    leave_out: int = 1
    sets: int = 100
    genetics: Genetics | None = None
    generator: torch.Generator | None = None
    weighs_subsets: bool = True  # which a fold can do without

    @memory_explained()
    def __call__(
        self,
        data: Sequence[tuple[Tensor, Tensor]],
        fixed: Sequence[int],
        descriptors: Tensor | None,
        guess: Tensor | None,
        device: Device,
    ) -> list[Fit]:
        rule = check_rule(self.method, self.select, self.noise)
        first = data[0][0]
        check_size(self.method, rule, max(len(y) for _, y in data), first.shape[1])
        generator = self.generator or torch.Generator("cpu").manual_seed(0)
        where = resolve_device(device, work(self.method, data))
        prior = (
            first.T[:, :0] if descriptors is None else descriptors,
            0 * first[0] if guess is None else guess,
        )

        def solve(kept: dict[int, list[int]]) -> dict[int, Fit]:
            problems = {
                n: self._problem(*data[n], columns, generator) for n, columns in kept.items()
            }
            dull = {
                n: p for n, p in problems.items() if not len(p.candidates) or p.total <= p.floor
            }
            rest = {n: problem for n, problem in problems.items() if n not in dull}
            fits = self._fits(list(rest.values()), rule, prior, generator, where) if rest else []
            return {n: subset_fit(p, []) for n, p in dull.items()} | dict(
                zip(rest, fits, strict=True)
            )

        # An offset is no signal: once a constant is chosen, the rest is judged without it.
        given = [int(column) for column in fixed]
        constants = [((X[0] == X).all(0) & (X[0] != 0)).nonzero()[:1, 0].tolist() for X, _ in data]
        with threads_to_factor(first):
            fits = {} if self.method == "bayes" else solve(dict.fromkeys(range(len(data)), given))
            again = {
                n: given + constant
                for n, constant in enumerate(constants)
                if n not in fits
                or set(constant).intersection(fits[n].support.tolist()).difference(given)
            }
            fits |= solve(again)
        return [fits[n] for n in range(len(data))]

    def _problem(
        self, X: Tensor, y: Tensor, fixed: list[int], generator: torch.Generator
    ) -> InversionProblem:
        problem = InversionProblem.of(X, y, fixed)
        if self.leave_out == 1:
            return problem
        return problem.validated_on(
            validation_sets(len(problem.y), self.leave_out, self.sets, generator)
        )

    def _fits(
        self,
        problems: list[InversionProblem],
        rule: str,
        prior: tuple[Tensor, Tensor],
        generator: torch.Generator,
        device: torch.device,
    ) -> list[Fit]:
        if self.method == "bayes":
            found = zip(problems, best_priors(problems, *prior, device), strict=True)
            return [ridge_fit(problem, best.penalty, best.noise) for problem, best in found]
        if self.method == "sparse":
            unexplained = np.array([problem.unexplained for problem in problems])
            subsets = best_subsets(Stack.of(problems), MAX_TERMS, unexplained, device)
            paths = [{"sparse": p.path(s.supports)} for p, s in zip(problems, subsets, strict=True)]
        else:
            genetics = self.genetics or Genetics()
            paths = [_paths(p, self.method, rule, genetics, generator, device) for p in problems]
        fits = []
        for problem, path in zip(problems, paths, strict=True):
            fit = _select(problem, path, self.method, rule, self.noise)
            if self.weighs_subsets or self.method == "recipe":
                starts = [support for found in path.values() for support in found.supports]
                fit = with_probabilities(fit, problem, starts, generator)
            if self.method == "recipe" and (count := len(fit.less_likely_than(0.5))):
                raise UnresolvedError(
                    f"unresolved: add structures (others fit as well as {count} of the clusters)"
                )
            fits.append(fit)
        return fits


def work(method: str, data: Sequence[tuple[Tensor, Tensor]]) -> float:
    """About the seconds on one CPU core that a GPU could save. GA and VCX gain little or lose."""
    return sum(X.numel() for X, _ in data) * _SECONDS_AN_ENTRY.get(method, 0)


def five_step_recipe(databases: Iterable[tuple[Any, Any]], **options: Any) -> tuple[int, Fit]:
    """Arnold 2010, Sec. V C: invert each (X, y), of growing size, until GA and VCX fork.

    Returns that database's number of structures, and its fit. `options` are those of `invert`.
    """
    outcome: Exception = InputError("no database was given")
    for X, y in databases:
        try:
            return len(y), invert(X, y, "recipe", **options)
        except UnresolvedError as error:
            outcome = error
    raise outcome


def _paths(
    problem: InversionProblem,
    method: str,
    rule: str,
    genetics: Genetics,
    generator: torch.Generator,
    device: torch.device,
) -> dict[str, SearchPath]:
    pool = problem.candidates
    paths = {}
    if method != "vcx" or rule == "fork":
        paths["ga"] = genetic_path(problem, genetics, generator, device)
    if method == "recipe":
        # Step 1: what the GA chose for its shortest expansions, to a few dozen clusters.
        supports = paths["ga"].supports
        chosen = set[int]()
        needed = size_by_evidence(problem, paths["ga"].squares) + 1
        for terms, support in enumerate(supports):
            if terms <= needed or len(chosen.union(support)) <= _RECIPE_POOL:
                chosen.update(support)
        pool = pool.new_tensor(sorted(chosen))
    if method != "ga" or rule == "fork":
        paths["vcx"] = variational_path(problem, pool, device)
    return paths


def _select(
    problem: InversionProblem,
    paths: dict[str, SearchPath],
    method: str,
    rule: str,
    noise: float | None,
) -> Fit:
    path = paths["vcx" if method == "recipe" else method]
    if rule == "fork":
        terms = size_by_fork(problem, paths["ga"], paths["vcx"])
    elif noise is None:
        terms = size_by_evidence(problem, path.squares)
    elif rule == "noise-floor":
        terms = size_by_noise_floor(path, noise)
    else:
        terms = size_by_noise_band(problem, path, noise)
    if terms > problem.most_terms:
        raise UnresolvedError(f"unresolved: add structures ({terms} terms are too many for these)")
    return subset_fit(problem, path.supports[terms], paths)
