"""Joint posterior draws by CIQ (Adachi 2021, Algorithm 2, step 1.3), in memory linear in the pool.

The preconditioner is a deflation. A pivoted Cholesky factor L takes the large eigenvalues out
of the covariance C exactly, and CIQ finds the root of what is left:

    draw = L noise[pivots] + (C - L L^T)^(1/2) noise[others]

That is a true square root of C, though not the symmetric one.
"""

import torch
from torch import Tensor

from matexplore.search.acquisition.quadrature import sqrt_matmul
from matexplore.search.models.posterior import Posterior

_TILE = 256
_CUDA_TILE = 4096
_PIVOTS_PER_BLOCK = 64


class TiledKernel:
    """Products with the prior covariance, one tile of its upper triangle at a time.

    Tiles are kept until they fill `cache_bytes`; the others are computed anew for each product.
    """

    def __init__(self, posterior: Posterior, cache_bytes: int) -> None:
        self._kernel = posterior.kernel
        self._size = _CUDA_TILE if posterior.points.is_cuda else _TILE
        self._blocks = posterior.points.split(self._size)
        self._cache: dict[tuple[int, int], Tensor] = {}
        self._room = cache_bytes

    def matmul(self, rows: Tensor) -> Tensor:
        """rows: (count, candidates)"""
        parts = [part.contiguous() for part in rows.split(self._size, dim=-1)]
        sums = [torch.zeros_like(part) for part in parts]
        for i in range(len(parts)):
            for j in range(i, len(parts)):
                tile = self._tile(i, j)
                sums[j].addmm_(parts[i], tile)
                if j > i:
                    sums[i].addmm_(parts[j], tile.T)
        return torch.cat(sums, dim=-1)

    def _tile(self, i: int, j: int) -> Tensor:
        if (i, j) in self._cache:
            return self._cache[i, j]
        tile = self._kernel(self._blocks[i], self._blocks[j])
        if tile.nbytes <= self._room:
            self._room -= tile.nbytes
            self._cache[i, j] = tile
        return tile


def ciq_root_matmul(
    posterior: Posterior,
    noise: Tensor,
    *,
    tolerance: float = 5e-3,
    rank: int = 768,
    max_iterations: int = 2000,
    cache_bytes: int = 1 << 29,
) -> Tensor:
    """Turn white noise: (count, candidates) into rows with the posterior's covariance.

    `tolerance` bounds each row's error, relative to the size expected of it; the true error is
    about a quarter of that. The factor has `rank` columns, and at most an eighth of the pool's.
    If `cache_bytes` would hold under half of the kernel's tiles, it buys more columns instead.
    """
    variance = posterior.variance
    if len(variance) * variance.nbytes > 4 * cache_bytes:
        rank, cache_bytes = rank + cache_bytes // variance.nbytes, 0
    factor, pivots, left = _deflate(posterior, variance, min(rank, len(variance) // 8))
    others = torch.ones_like(variance).index_fill_(0, pivots, 0)
    prior = TiledKernel(posterior, cache_bytes)

    def remainder(rows: Tensor) -> Tensor:
        return (prior.matmul(rows) + posterior.jitter * rows - rows @ factor.T @ factor) * others

    # A Schur complement's eigenvalues are no smaller than the matrix's, nor above its own trace.
    spectrum = posterior.jitter, float(left.sum())
    allowed = tolerance * variance.mean().sqrt() * noise.norm(dim=-1)
    fine = sqrt_matmul(remainder, noise * others, spectrum, allowed, max_iterations)
    return noise[:, pivots] @ factor[len(posterior.explained) :] + fine


def _deflate(posterior: Posterior, variance: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """A blocked pivoted Cholesky factor of the covariance.

    Returns L^T stacked under `posterior.explained`, the pivots, and the variance left over.
    """
    points, done = posterior.points, len(posterior.explained)
    factor = points.new_empty(done + rank, len(points))
    factor[:done] = posterior.explained
    pivots = torch.empty(0, dtype=torch.long, device=points.device)
    left = variance.clone()
    for start in range(0, rank, _PIVOTS_PER_BLOCK):
        # Even steps through the cumulative variance spread a block over the pool. The largest
        # variances alone would all be outliers, which explain nothing but themselves.
        count = min(_PIVOTS_PER_BLOCK, rank - start)
        steps = (torch.arange(count, device=points.device, dtype=left.dtype) + 0.5) / count
        block = torch.searchsorted(left.cumsum(0), steps * left.sum()).unique()
        rows = posterior.kernel(points[block], points)
        rows[torch.arange(len(block), device=points.device), block] += posterior.jitter
        rows.addmm_(factor[:done, block].T, factor[:done], alpha=-1)
        rows = torch.linalg.solve_triangular(
            torch.linalg.cholesky(rows[:, block]), rows, upper=False
        )
        factor[done : done + len(block)] = rows
        done += len(block)
        pivots = torch.cat([pivots, block])
        left = (left - rows.square().sum(0)).clamp(min=0).index_fill_(0, pivots, 0)
    return factor[:done], pivots, left
