"""The simulated inversions behind arnold2010.py. Each function returns rows of a table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from experiments.expansions.arnold_data import SIZES, Case
from matexplore.expansion.inversion import (
    Fit,
    InversionProblem,
    SearchPath,
    UnresolvedError,
    add_gaussian,
    five_step_recipe,
    invert,
    ridge,
    size_by_evidence,
    size_by_fork,
    size_by_noise_band,
    size_by_noise_floor,
    subset_fit,
)

Rows = list[dict]


def inverted(case: Case, method: str, leave_out: int = 1) -> Fit:
    generator = torch.Generator().manual_seed(case.seed)
    return invert(case.exact.X, case.values, method, leave_out=leave_out, generator=generator)


def paths(case: Case) -> dict[str, SearchPath]:
    return {method: inverted(case, method).paths[method] for method in ("sparse", "vcx", "ga")}


def rules(case: Case) -> Rows:
    """Whether each search, cut off by each rule, gives exactly the five true clusters."""
    problem = InversionProblem.of(case.exact.X, case.values)
    found = paths(case)
    picks: dict[str, tuple[str, Callable[[], int]]] = {
        "fork": ("ga", partial(size_by_fork, problem, found["ga"], found["vcx"]))
    }
    for method, path in found.items():
        picks[method] = method, partial(size_by_evidence, problem, path.squares)
        picks[f"{method}, true size given"] = method, lambda: 5
    picks["vcx, lowest CV score"] = "vcx", lambda: int(np.argmin(found["vcx"].errors))
    if case.model == "G" and case.level:
        known = found["ga"], case.level
        picks["ga, noise-floor"] = "ga", partial(size_by_noise_floor, *known)
        picks["ga, noise-band"] = "ga", partial(size_by_noise_band, problem, *known)
    rows = []
    for rule, (method, pick) in picks.items():
        try:
            fit = subset_fit(problem, found[method].supports[pick()])
        except UnresolvedError:
            fit = None
        rows.append({**_facts(case, fit), "rule": rule})
    return rows


def random_hamiltonian(seed: int) -> Rows:
    """3, 5 or 8 clusters with ECIs of size 1 to 4, on 160 structures with a noise of 0.43."""
    rng = np.random.default_rng(seed)
    X = Case(160).exact.X
    truth = sorted(rng.choice(X.shape[1], (3, 5, 8)[seed % 3], replace=False).tolist())
    eci = rng.uniform(1, 4, len(truth)) * rng.choice([-1, 1], len(truth))
    y = X[:, truth] @ X.new_tensor(eci) + 0.43 * X.new_tensor(rng.normal(size=len(X)))
    fit = invert(X, y, "sparse")
    given = subset_fit(InversionProblem.of(X, y), fit.paths["sparse"].supports[len(truth)])
    fits = {"sparse": fit, "sparse, true size given": given}
    return [{"rule": rule, "exact": fit.support.tolist() == truth} for rule, fit in fits.items()]


def recipe(case: Case) -> Rows:
    """The five steps, on databases that grow from 80 to 320 structures."""
    cases = {size: replace(case, size=size) for size in SIZES[:3]}
    try:
        size, fit = five_step_recipe((step.exact.X, step.values) for step in cases.values())
    except UnresolvedError:
        return [_facts(case, None)]
    return [_facts(cases[size], fit)]


def validation_size(case: Case) -> Rows:
    sizes = (1, 5, 10, 20, 40)
    return [{**_facts(case, inverted(case, "vcx", size)), "leave_out": size} for size in sizes]


def database_size(case: Case, seeds: int = 1000) -> Rows:
    """The ECIs' error on the five true clusters; for G over many noise seeds, in one batch."""
    exact, values = case.exact, case.values
    if case.model == "G":
        generator = torch.Generator().manual_seed(case.seed)
        values = add_gaussian(exact.y.expand(seeds, -1), case.level, generator)
    error = exact.eci_error(ridge(exact.X[:, exact.truth], values)).mean()
    return [{"noise": f"{case.model}({case.level})", "size": case.size, "eci_mse": float(error)}]


def transfer(case: Case) -> Rows:
    """Figure 9: two choices from VCX's path, tried on ever more new structures of 9 or 10 atoms."""
    problem = InversionProblem.of(case.exact.X, case.values)
    path = inverted(case, "vcx").paths["vcx"]
    new = replace(case, size=2344)
    generator = torch.Generator().manual_seed(case.seed)
    order = 629 + torch.randperm(new.size - 629, generator=generator)
    above = [terms for terms, error in enumerate(path.errors) if error > case.level]
    sizes = {
        "lowest CV score": int(np.argmin(path.errors)),
        "lowest above the noise": min(above, key=path.errors.__getitem__),
        "evidence": size_by_evidence(problem, path.squares),
    }
    rows = []
    for rule, terms in sizes.items():
        fit = subset_fit(problem, path.supports[terms])
        squares = (new.exact.X @ fit.eci - new.values)[order].square()
        errors = {n: float(squares[:n].mean().sqrt()) for n in (25, 50, 100, 200, 400, 800, 1715)}
        rows += [
            {"rule": rule, "new": count, "error": error, "score": path.errors[terms]}
            for count, error in errors.items()
        ]
    return rows


def _facts(case: Case, fit: Fit | None) -> dict:
    truth = case.exact.truth
    return {
        "size": case.size,
        "model": case.model,
        "level": case.level,
        "exact": fit is not None and fit.support.tolist() == truth,
        "unresolved": fit is None,
        "eci_mse": math.nan if fit is None else float(case.exact.eci_error(fit.eci[truth])),
        "noise": math.nan if fit is None else fit.noise,
    }
