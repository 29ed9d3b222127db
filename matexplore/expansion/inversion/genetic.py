"""The genetic algorithm (Arnold 2010, Sec. III B).

Each number of terms has a population of its own. Ten sizes evolve side by side, and all their
children are scored in one batch. The paper does not give its operators: here parents win a
tournament, the second may be a size larger or smaller, and a child keeps their shared genes.
Most children get a random new gene. A tenth are one parent with a gene swapped for the best there
is: without those, a hundred generations are lost in a pool of a thousand clusters.

A residual costs far less than a prediction error, and ranks children much alike. So only those
with the least residuals, twice as many as can survive, are cross-validated.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matexplore import draws, linalg
from matexplore.devices import chunk_entries
from matexplore.expansion.inversion import ridge_regression
from matexplore.expansion.inversion.model_size import sizes_to_search
from matexplore.expansion.inversion.options import Genetics
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath
from matexplore.expansion.inversion.sparse import gains
from matexplore.expansion.inversion.stack import Gram, Stack

_ISLANDS = 10
_PATIENCE = 3  # sizes searched past the best
_MUTATION = 0.7


class _Herd(NamedTuple):
    """genes: (sizes, individuals, largest size), blank past a size; the others lack that axis."""

    genes: Tensor
    squares: Tensor
    errors: Tensor

    def least(self, keys: Tensor, count: int) -> "_Herd":
        order = keys.argsort(stable=True)[:, :count]
        genes = self.genes.take_along_dim(order[..., None], dim=1)
        return _Herd(genes, self.squares.gather(1, order), self.errors.gather(1, order))


def genetic_path(
    problem: InversionProblem, settings: Genetics, generator: torch.Generator, device: torch.device
) -> SearchPath:
    """The best subset of each size: up to well past the best size."""
    supports: list[list[int]] = [[]]
    stack = Stack.of([problem])
    breeder = _Breeder(problem, settings, generator, device)
    founders = torch.empty(settings.population, 0, dtype=torch.long, device=device)
    while (size := len(supports) - 1) < problem.most_terms:
        squares = np.array([list(map(problem.squares, supports))])
        if (
            sizes_to_search(stack, squares, np.array([size]), problem.unexplained, _PATIENCE)
            <= size
        ):
            break
        sizes = range(size + 1, min(size + _ISLANDS, problem.most_terms) + 1)
        genes = breeder.evolve(sizes, founders)
        leaders = genes[:, 0].cpu()
        founders = genes[-1]
        supports += [
            problem.candidates[row[:n]].tolist() for row, n in zip(leaders, sizes, strict=True)
        ]
    return problem.path(supports)


class _Breeder:
    def __init__(
        self,
        problem: InversionProblem,
        settings: Genetics,
        generator: torch.Generator,
        device: torch.device,
    ) -> None:
        self.blank = len(problem.candidates)
        self.total = problem.total
        self.floor = problem.floor
        X = torch.column_stack([problem.X[:, problem.candidates], 0 * problem.y])
        self.problem = problem.to(device)
        self.settings = settings
        self.generator = generator
        self.gram = Gram(X.to(device)[None])
        self.columns = self.gram.X[0].T.contiguous()
        self.moments = self.columns @ self.problem.y

    def evolve(self, sizes: range, founders: Tensor) -> Tensor:
        """(sizes, population, largest size), the best first."""
        settings = self.settings
        blank = self.blank
        device = founders.device
        islands = torch.arange(len(sizes), device=device)[:, None]
        counts = sizes.start + islands[..., None]
        guided = settings.children // 10
        unused = torch.arange(sizes[-1], device=device) >= counts
        shape = (len(sizes), settings.children)

        def parents(among: Tensor) -> Tensor:
            return herd.genes[
                among, (settings.population * self._uniform(2, *shape).amin(0)).long()
            ]

        every = torch.arange(blank, device=device).expand(len(sizes), settings.population, -1)
        votes = (every, 0.0), (founders.expand(len(sizes), -1, -1), 1.0)
        herd = self._tested(self._bred(unused, *votes))
        herd = herd.least(herd.errors, settings.population)
        for _ in range(settings.generations):
            step = (3 * self._uniform(*shape)).long() - 1
            mother = parents(islands)
            father = parents((islands + step).clamp(0, len(sizes) - 1))
            mutant = (blank / _MUTATION * self._uniform(*shape, 1)).long().clamp(max=blank)
            if guided:
                lost = (counts * self._uniform(len(sizes), guided, 1)).long()
                kept = mother[:, :guided].scatter(2, lost, blank)
                mother[:, :guided] = father[:, :guided] = kept
                best = gains(self.gram, self.moments[None], kept.flatten(0, 1)[None]).argmax(-1)
                mutant[:, :guided] = best.view_as(lost)
            young = self._bred(unused, (mother, 1.0), (father, 1.0), (mutant, 3.0))
            # A copy or an alias of a living individual would only crowd out variety.
            rivals = torch.cat([herd.squares, young.squares], dim=1)[:, None]
            same = (young.squares[..., None] - rivals).abs_() <= self.floor
            keys = young.squares.masked_fill(same.tril_(settings.population - 1).any(-1), torch.inf)
            young = self._tested(young._replace(squares=keys).least(keys, 2 * settings.replaced))
            young = young.least(young.errors, settings.replaced)
            herd = _Herd(*(torch.cat(both, dim=1) for both in zip(herd, young, strict=True)))
            herd = herd.least(herd.errors, settings.population)
        return herd.genes

    def _bred(self, unused: Tensor, *votes: tuple[Tensor, float]) -> _Herd:
        """Children with the genes that have most votes, ties at random, and their residuals."""
        offered = torch.cat([genes for genes, _ in votes], dim=2)
        tally = offered.new_zeros(*offered.shape[:2], self.blank + 1, dtype=torch.float32)
        for genes, weight in votes:
            tally.scatter_add_(2, genes, tally.new_full(genes.shape, weight))
        # Each gene stands for election in only one of the places that offer it.
        places = torch.arange(offered.shape[2], device=offered.device).expand_as(offered)
        last = torch.empty_like(tally, dtype=torch.long)
        last.scatter_reduce_(2, offered, places, "amax", include_self=False)
        offered = offered.where(last.gather(2, offered) == places, self.blank)
        tally[..., -1:] -= 1e3
        keys = tally.gather(2, offered).add_(self._uniform(*offered.shape))
        genes = offered.gather(2, keys.topk(unused.shape[-1]).indices).masked_fill(
            unused, self.blank
        )
        white = torch.linalg.solve_triangular(
            self._root(genes), self.moments[genes, None], upper=False
        )
        squares = (self.total - white.square().sum((-1, -2))).nan_to_num(torch.inf)
        squares = squares.masked_fill(((genes == self.blank) & ~unused).any(-1), torch.inf)
        return _Herd(genes, squares, squares)

    def _tested(self, herd: _Herd) -> _Herd:
        """With their prediction errors."""
        genes = herd.genes.flatten(0, 1)
        problem = self.problem
        step = chunk_entries(genes.device, 1 << 17) // (genes.shape[1] * len(problem.y)) + 1
        halves = linalg.lower_inverse(self._root(herd.genes)).flatten(0, 1)
        errors = []
        for some, half in zip(genes.split(step), halves.split(step), strict=True):
            factor = half @ self.columns.index_select(0, some.flatten()).unflatten(0, some.shape)
            residual = problem.y - ((half @ self.moments[some, None]).mT @ factor)[:, 0]
            errors.append(
                ridge_regression.held_out_error(factor, residual, problem.sets, problem.basis)
            )
        found = torch.cat(errors).view_as(herd.squares).nan_to_num(torch.inf, torch.inf)
        return herd._replace(errors=found.where(herd.squares.isfinite(), torch.inf))

    def _root(self, genes: Tensor) -> Tensor:
        return ridge_regression.jittered_root(self.gram.within(genes), 0.0)

    def _uniform(self, *shape: int) -> Tensor:
        return draws.uniform(shape, self.moments.new_empty(0, dtype=torch.float32), self.generator)
