"""The genetic algorithm (Arnold 2010, Sec. III B).

Each number of terms has a population of its own. Ten sizes evolve side by side, and all their
children are scored in one batch. The paper does not give its operators: here parents win a
tournament, the second may be a size larger or smaller, and a child keeps their shared genes.
Most children get a random new gene. A tenth are one parent with a gene swapped for the best there
is: without those, a hundred generations are lost in a pool of a thousand clusters.
"""

import torch
from torch import Tensor

from matexplore import draws
from matexplore.expansion.inversion.model_size import worth_growing
from matexplore.expansion.inversion.options import Genetics
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath
from matexplore.expansion.inversion.sparse import gains

_ISLANDS = 10
_PATIENCE = 3  # sizes searched past the best
_MUTATION = 0.7
_CHUNK_ENTRIES = 1 << 19


def genetic_path(
    problem: InversionProblem, settings: Genetics, generator: torch.Generator
) -> SearchPath:
    """The best subset of each size: up to well past the best size."""
    supports: list[list[int]] = [[]]
    path, founders = problem.path(supports), problem.candidates.new_empty(settings.population, 0)
    while len(supports) <= problem.most_terms and worth_growing(problem, path.squares, _PATIENCE):
        last = min(len(supports) + _ISLANDS - 1, problem.most_terms)
        sizes = torch.arange(len(supports), last + 1, device=founders.device)
        genes = _evolve(problem, sizes, founders, settings, generator)
        supports += [problem.candidates[genes[i, 0, :n]].tolist() for i, n in enumerate(sizes)]
        path, founders = problem.path(supports), genes[-1]
    return path


def _evolve(
    problem: InversionProblem,
    sizes: Tensor,
    founders: Tensor,
    settings: Genetics,
    rng: torch.Generator,
) -> Tensor:
    """(sizes, population, largest size), the best first. Genes past a size are blank."""
    blank = len(problem.candidates)
    columns = torch.cat([problem.unit_columns.T[problem.candidates], 0 * problem.y[None]])
    moments, guided = columns @ problem.y, settings.children // 10
    islands = torch.arange(len(sizes), device=sizes.device)[:, None]
    unused = torch.arange(int(sizes[-1]), device=sizes.device) >= sizes[:, None, None]

    def uniform(*shape: int) -> Tensor:
        return draws.uniform(shape, columns.new_empty(0, dtype=torch.float32), rng)

    def breed(count: int, *votes: tuple[Tensor, float]) -> tuple[Tensor, Tensor]:
        """Children with the genes that have most votes, ties at random; and their errors."""
        keys = uniform(len(sizes), count, blank + 1)
        for genes, weight in votes:
            keys.scatter_add_(2, genes, keys.new_full(genes.shape, weight))
        children = keys[..., :blank].topk(unused.shape[-1]).indices.masked_fill(unused, blank)
        chunks = children.flatten(0, 1).split(
            _CHUNK_ENTRIES // (unused.shape[-1] * len(problem.y)) + 1
        )
        errors = torch.cat([problem.error(columns[chunk].mT) for chunk in chunks])
        return children, errors.view(len(sizes), count)

    def parents(among: Tensor) -> Tensor:
        rank = (settings.population * uniform(2, len(sizes), settings.children).amin(0)).long()
        return population[among, rank]

    start = breed(settings.population, (founders.expand(len(sizes), -1, -1), 1))
    population, scores = _best(*start, settings.population)
    for _ in range(settings.generations):
        step = (3 * uniform(len(sizes), settings.children)).long() - 1
        mother, father = parents(islands), parents((islands + step).clamp(0, len(sizes) - 1))
        mutant = (blank / _MUTATION * uniform(len(sizes), settings.children, 1)).long()
        if guided:
            lost = (sizes[:, None, None] * uniform(len(sizes), guided, 1)).long()
            kept = mother[:, :guided] = father[:, :guided] = mother[:, :guided].scatter(
                2, lost, blank
            )
            best = gains(columns.T, moments, kept.flatten(0, 1)).argmax(1)
            mutant[:, :guided] = best.view_as(lost)
        votes = (mother, 1.0), (father, 1.0), (mutant.clamp(max=blank), 3.0)
        children, errors = breed(settings.children, *votes)
        # A copy or an alias of a living individual would only crowd out variety.
        rivals = torch.cat([scores, errors], dim=1)[:, None]
        same = torch.isclose(errors[..., None], rivals, rtol=1e-10, atol=0)
        errors = errors.masked_fill(same.tril(settings.population - 1).any(-1), torch.inf)
        children, errors = _best(children, errors, settings.replaced)
        joined = torch.cat([population, children], dim=1), torch.cat([scores, errors], dim=1)
        population, scores = _best(*joined, settings.population)
    return population


def _best(genes: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    order = scores.argsort(stable=True)[:, :count]
    return genes.take_along_dim(order[..., None], dim=1), scores.take_along_dim(order, dim=1)
