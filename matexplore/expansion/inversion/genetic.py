"""The genetic algorithm (Arnold 2010, Sec. III B).

Each number of terms has a population of its own. Ten sizes evolve side by side, and all their
children are scored in one batch. The paper does not give its operators: here parents win a
tournament, the second may be a size larger or smaller, and a child keeps their shared genes.
Most children get a random new gene. A tenth are one parent with a gene swapped for the best there
is: without those, a hundred generations are lost in a pool of a thousand clusters.

A residual costs far less than a prediction error, and ranks children much alike. So only those
with the least residuals, twice as many as can survive, are cross-validated.
"""

from typing import NamedTuple, Self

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

_SIZES_AT_ONCE = 10
_PATIENCE = 3  # sizes searched past the best
_MUTATION = 0.7  # the share of children that are offered a random gene
_CHILDREN_PER_GUIDED = 10
# A child takes the genes with most votes: a mutation, then those of both parents, then of either.
_PARENT_VOTES = 1.0
_MUTATION_VOTES = 3.0
_BLANK_VOTES = -1e3
_CHUNK_ENTRIES = 1 << 17  # on a CPU


class _Population(NamedTuple):
    """Subsets of the candidate clusters, for several sizes. A gene is a candidate's number.

    genes: (sizes, individuals, largest size), blank past a size
    squares, errors: (sizes, individuals), the squared residuals and the prediction errors
    """

    genes: Tensor
    squares: Tensor
    errors: Tensor

    def best(self, count: int, by: Tensor) -> Self:
        """The `count` individuals of each size that are lowest in by: (sizes, individuals)."""
        order = by.argsort(stable=True)[:, :count]
        return type(self)(
            genes=self.genes.take_along_dim(order[..., None], dim=1),
            squares=self.squares.gather(1, order),
            errors=self.errors.gather(1, order),
        )

    def joined(self, other: Self) -> Self:
        return type(self)(
            genes=torch.cat([self.genes, other.genes], dim=1),
            squares=torch.cat([self.squares, other.squares], dim=1),
            errors=torch.cat([self.errors, other.errors], dim=1),
        )


def genetic_path(
    problem: InversionProblem, settings: Genetics, generator: torch.Generator, device: torch.device
) -> SearchPath:
    """The best subset that the algorithm finds of each size, up to well past the best size."""
    supports: list[list[int]] = [[]]
    stack = Stack.of([problem])
    breeder = _Breeder(problem, settings, generator, device)
    founders = torch.empty(settings.population, 0, dtype=torch.long, device=device)
    while (reached := len(supports) - 1) < problem.most_terms:
        squares = np.array([[problem.squares(support) for support in supports]])
        (wanted,) = sizes_to_search(
            stack,
            squares,
            reached=np.array([reached]),
            unexplained=problem.unexplained,
            patience=_PATIENCE,
        )
        if wanted <= reached:
            break
        sizes = range(reached + 1, min(reached + _SIZES_AT_ONCE, problem.most_terms) + 1)
        genes = breeder.evolve(sizes, founders)
        founders = genes[-1]
        for size, fittest in zip(sizes, genes[:, 0].cpu(), strict=True):
            supports.append(problem.candidates[fittest[:size]].tolist())
    return problem.path(supports)


class _Breeder:
    """Evolves populations for one problem. The gene `blank` stands for a column of zeros."""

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
        X = torch.column_stack([problem.X[:, problem.candidates], torch.zeros_like(problem.y)])
        self.problem = problem.to(device)
        self.settings = settings
        self.generator = generator
        self.gram = Gram(X.to(device)[None])
        self.columns = self.gram.X[0].T.contiguous()
        self.moments = self.columns @ self.problem.y

    def evolve(self, sizes: range, founders: Tensor) -> Tensor:
        """(sizes, population, largest size): the genes of the last generation, the best first.

        The first generation adds random genes to founders: (population, a smaller size).
        """
        settings = self.settings
        device = founders.device
        gene_counts = torch.arange(sizes.start, sizes.stop, device=device)[:, None, None]
        is_padding = torch.arange(sizes[-1], device=device) >= gene_counts
        every_gene = torch.arange(self.blank, device=device)
        first_votes = [
            (every_gene.expand(len(sizes), settings.population, -1), 0.0),
            (founders.expand(len(sizes), -1, -1), _PARENT_VOTES),
        ]
        population = self._cross_validated(self._children(first_votes, is_padding))
        population = population.best(settings.population, by=population.errors)
        for _ in range(settings.generations):
            children = self._children(self._mate(population, gene_counts), is_padding)
            children = self._without_copies(children, population)
            children = children.best(2 * settings.replaced, by=children.squares)
            children = self._cross_validated(children)
            population = population.joined(children.best(settings.replaced, by=children.errors))
            population = population.best(settings.population, by=population.errors)
        return population.genes

    def _mate(self, population: _Population, gene_counts: Tensor) -> list[tuple[Tensor, float]]:
        """The genes that each child is offered by two parents and a mutation, with their votes."""
        size_count = len(gene_counts)
        shape = (size_count, self.settings.children)
        same_size = torch.arange(size_count, device=gene_counts.device)[:, None]
        size_step = (3 * self._uniform(*shape)).long() - 1  # -1, 0 or 1
        mothers = self._tournament(population, same_size)
        fathers = self._tournament(population, (same_size + size_step).clamp(0, size_count - 1))
        # A draw past the last gene is no mutation.
        mutations = (self.blank / _MUTATION * self._uniform(*shape, 1)).long().clamp(max=self.blank)

        # The first few children are one parent with a random gene swapped for the best there is.
        guided = self.settings.children // _CHILDREN_PER_GUIDED
        if guided > 0:
            dropped = (gene_counts * self._uniform(size_count, guided, 1)).long()
            kept = mothers[:, :guided].scatter(2, dropped, self.blank)
            mothers[:, :guided] = kept
            fathers[:, :guided] = kept
            best = gains(self.gram, self.moments[None], kept.flatten(0, 1)[None]).argmax(-1)
            mutations[:, :guided] = best.view_as(dropped)
        return [(mothers, _PARENT_VOTES), (fathers, _PARENT_VOTES), (mutations, _MUTATION_VOTES)]

    def _tournament(self, population: _Population, size_index: Tensor) -> Tensor:
        """For each child the genes of the better of two random individuals, who are sorted."""
        entrants = self._uniform(2, len(population.genes), self.settings.children)
        winners = (self.settings.population * entrants.amin(0)).long()
        return population.genes[size_index, winners]

    def _children(self, votes: list[tuple[Tensor, float]], is_padding: Tensor) -> _Population:
        """Children with the genes that have most votes, ties at random, and their residuals.

        Their `errors` are only those residuals until they are cross-validated.
        """
        offered = torch.cat([genes for genes, _ in votes], dim=2)
        tally = offered.new_zeros(*offered.shape[:2], self.blank + 1, dtype=torch.float32)
        for genes, weight in votes:
            tally.scatter_add_(2, genes, tally.new_full(genes.shape, weight))
        tally[..., -1:] += _BLANK_VOTES

        # A gene that is offered twice is kept only in its last place.
        places = torch.arange(offered.shape[2], device=offered.device).expand_as(offered)
        last_place = torch.empty_like(tally, dtype=torch.long)
        last_place.scatter_reduce_(2, offered, places, "amax", include_self=False)
        offered = offered.where(last_place.gather(2, offered) == places, self.blank)

        scores = tally.gather(2, offered).add_(self._uniform(*offered.shape))
        elected = scores.topk(is_padding.shape[-1]).indices
        genes = offered.gather(2, elected).masked_fill(is_padding, self.blank)
        lacks_genes = ((genes == self.blank) & ~is_padding).any(-1)
        squares = self._squares(genes).masked_fill(lacks_genes, torch.inf)
        return _Population(genes=genes, squares=squares, errors=squares)

    def _without_copies(self, children: _Population, population: _Population) -> _Population:
        """Give an infinite residual to each child that has that of an individual or earlier child.

        Such a copy or alias would only crowd out variety.
        """
        all_squares = torch.cat([population.squares, children.squares], dim=1)[:, None]
        is_same = (children.squares[..., None] - all_squares).abs_() <= self.floor
        is_copy = is_same.tril_(self.settings.population - 1).any(-1)
        return children._replace(squares=children.squares.masked_fill(is_copy, torch.inf))

    def _squares(self, genes: Tensor) -> Tensor:
        """(sizes, individuals): the sum of squared residuals of each subset's fit."""
        moments = self.moments[genes, None]
        whitened = torch.linalg.solve_triangular(self._gram_root(genes), moments, upper=False)
        squares: Tensor = self.total - whitened.square().sum((-1, -2))
        return squares.nan_to_num(torch.inf)

    def _cross_validated(self, population: _Population) -> _Population:
        """The population with its prediction errors."""
        problem = self.problem
        all_genes = population.genes.flatten(0, 1)
        inverse_roots = linalg.lower_inverse(self._gram_root(population.genes)).flatten(0, 1)
        entries_each = all_genes.shape[1] * len(problem.y)
        step = chunk_entries(all_genes.device, _CHUNK_ENTRIES) // entries_each + 1
        chunks = []
        for genes, inverse in zip(all_genes.split(step), inverse_roots.split(step), strict=True):
            columns = self.columns.index_select(0, genes.flatten()).unflatten(0, genes.shape)
            factor = inverse @ columns
            residual = problem.y - ((inverse @ self.moments[genes, None]).mT @ factor)[:, 0]
            chunks.append(
                ridge_regression.held_out_error(factor, residual, problem.sets, problem.basis)
            )
        errors = torch.cat(chunks).view_as(population.squares)
        errors = errors.nan_to_num(nan=torch.inf, posinf=torch.inf)
        return population._replace(errors=errors.where(population.squares.isfinite(), torch.inf))

    def _gram_root(self, genes: Tensor) -> Tensor:
        return ridge_regression.jittered_root(self.gram.within(genes), penalty=0.0)

    def _uniform(self, *shape: int) -> Tensor:
        return draws.uniform(shape, self.moments.new_empty(0, dtype=torch.float32), self.generator)
