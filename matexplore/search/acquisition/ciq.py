"""Joint posterior draws by CIQ (Adachi 2021, Algorithm 2, step 1.3), in memory linear in the pool.

The preconditioner is a deflation. A pivoted Cholesky factor L takes the large eigenvalues out
of the covariance C exactly, and CIQ finds the root of what is left:

    draw = L noise[pivots] + (C - L L^T)^(1/2) noise[others]

That is a true square root of C, though not the symmetric one.
"""

import torch
from torch import Tensor

from matexplore import linalg
from matexplore.devices import chunk_entries, spare_bytes
from matexplore.search.acquisition.quadrature import sqrt_matmul
from matexplore.search.models.posterior import Posterior

_TILE = 384  # candidates along each side of a tile, on a CPU
_PIVOTS_PER_BLOCK = 64
_CPU_RANK = 768
_MOST_GPU_RANK = 4096
_CPU_CACHE_BYTES = 1 << 29
_ROUNDING = 2e-8  # the mean relative error of float32
_HEAD = 96  # leading rows of the factor, which come off a tile before it is rounded to float32
# Multiples of irrational numbers, modulo 1, serve as uniform numbers that need no generator.
_GOLDEN_STEP = 0.6180339887498949
_BLOCK_STEP = 0.41421356


class TiledKernel:
    """Products with the prior covariance, one tile of its upper triangle at a time.

    Tiles are kept until they fill `cache_bytes`; the others are computed anew for each product.
    With a head: (any, candidates), they are of the covariance less head^T head, in float32.
    """

    def __init__(self, posterior: Posterior, cache_bytes: int, head: Tensor | None = None) -> None:
        self._posterior = posterior
        self._dtype = posterior.points.dtype if head is None else torch.float32
        self._size = int(chunk_entries(posterior.points.device, _TILE**2) ** 0.5)
        self._blocks = posterior.points.split(self._size)
        self._heads = () if head is None else head.T.contiguous().split(self._size)
        self._cache: dict[tuple[int, int], Tensor] = {}
        self._room = cache_bytes

    def matmul(self, rows: Tensor) -> Tensor:
        """The product of rows: (count, candidates) with the covariance."""
        parts = [part.to(self._dtype).contiguous() for part in rows.split(self._size, dim=-1)]
        sums = [torch.zeros_like(part) for part in parts]
        for i in range(len(parts)):
            for j in range(i, len(parts)):
                tile = self._tile(i, j)
                sums[j].addmm_(parts[i], tile)
                if j > i:
                    sums[i].addmm_(parts[j], tile.T)
        return torch.cat(sums, dim=-1).to(rows)

    def _tile(self, i: int, j: int) -> Tensor:
        if (i, j) in self._cache:
            return self._cache[i, j]
        tile = self._posterior.kernel(self._blocks[i], self._blocks[j])
        if self._heads:
            tile = tile.addmm_(self._heads[i], self._heads[j].T, alpha=-1).float()
        if tile.nbytes <= self._room:
            self._room -= tile.nbytes
            self._cache[i, j] = tile
        return tile


def ciq_root_matmul(
    posterior: Posterior,
    noise: Tensor,
    *,
    tolerance: float = 1e-2,
    rank: int | None = None,
    max_iterations: int = 2000,
    cache_bytes: int | None = None,
) -> Tensor:
    """Turn white noise: (count, candidates) into rows with the posterior's covariance.

    `tolerance` bounds each row's error, relative to the size expected of it; the true error is
    about a third of that. The factor has `rank` columns, and at most an eighth of the pool's.
    If `cache_bytes` would not hold the kernel in float32, it buys more columns instead. On a
    GPU both follow the free memory.
    """
    variance = posterior.variance
    size = len(posterior.points)
    spare = spare_bytes(variance.device) if variance.is_cuda else 0
    column_bytes = variance.nbytes
    if rank is None:
        rank = max(min(spare // (16 * column_bytes), _MOST_GPU_RANK), _CPU_RANK)
    if cache_bytes is None:
        cache_bytes = spare // 2 or _CPU_CACHE_BYTES
    # One triangle in float32 takes a quarter of the bytes of the whole matrix in float64.
    is_cached = size * column_bytes <= 4 * cache_bytes
    if not is_cached:
        rank += cache_bytes // column_bytes
        cache_bytes = 0

    factor, pivots, variance_left = _deflate(posterior, variance, rank=min(rank, size // 8))
    is_not_pivot = torch.ones_like(variance).index_fill_(0, pivots, 0)
    # Tiles in float32 halve the memory and the time. Their rounding would swamp the remainder, so
    # the head of the factor is taken off first, and what is then lost must lie below the jitter.
    prior = variance + posterior.explained.square().sum(0)
    slack = _ROUNDING * size**0.5 * (prior - factor[:_HEAD].square().sum(0)).mean()
    trace, rounding = torch.stack([variance_left.sum(), slack]).tolist()
    if is_cached and tolerance >= 1e-3 and rounding < posterior.jitter:
        head = factor[:_HEAD]
        rest = factor[_HEAD:].float()
    else:
        head = None
        rest = factor
    tiles = TiledKernel(posterior, cache_bytes, head)

    def remainder(rows: Tensor) -> Tensor:
        explained = rows.to(rest) @ rest.T @ rest
        return (tiles.matmul(rows) + posterior.jitter * rows - explained) * is_not_pivot

    # A Schur complement's eigenvalues are no smaller than the matrix's, nor above its own trace.
    spectrum = posterior.jitter, trace
    allowed_error = tolerance * variance.mean().sqrt() * noise.norm(dim=-1)
    from_others = sqrt_matmul(
        remainder,
        rhs=noise * is_not_pivot,
        spectrum=spectrum,
        tolerance=allowed_error,
        max_iterations=max_iterations,
    )
    from_pivots = noise[:, pivots] @ factor[len(posterior.explained) :]
    return from_pivots + from_others


def _deflate(posterior: Posterior, variance: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """A blocked pivoted Cholesky factor of the covariance.

    Returns L^T stacked under `posterior.explained`, the pivots, and the variance left over.
    """
    points = posterior.points
    done = len(posterior.explained)
    factor = points.new_empty(done + rank, len(points))
    factor[:done] = posterior.explained
    pivots = torch.empty(0, dtype=torch.long, device=points.device)
    variance_left = variance.clone()
    ordinals = torch.arange(1, len(points) + 1, device=points.device).to(variance)
    for start in range(0, rank, _PIVOTS_PER_BLOCK):
        # As if drawn in proportion to the variance left, which spreads a block over the pool. The
        # largest variances alone would all be outliers, which explain nothing but themselves.
        uniform = (ordinals * _GOLDEN_STEP + start * _BLOCK_STEP) % 1
        priorities = ((variance_left + posterior.jitter) / uniform).index_fill_(0, pivots, 0)
        block = priorities.topk(min(_PIVOTS_PER_BLOCK, rank - start)).indices
        rows = posterior.kernel(points[block], points)
        rows.scatter_add_(1, block[:, None], rows.new_full((len(block), 1), posterior.jitter))
        rows.addmm_(factor[:done, block].T, factor[:done], alpha=-1)
        root = linalg.cholesky(rows[:, block])
        new_rows = factor[done : done + len(block)]
        done += len(block)
        torch.mm(linalg.lower_inverse(root), rows, out=new_rows)
        pivots = torch.cat([pivots, block])
        variance_left = (
            (variance_left - new_rows.square().sum(0)).clamp(min=0).index_fill_(0, pivots, 0)
        )
    return factor, pivots, variance_left
