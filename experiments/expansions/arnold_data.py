"""The simulated databases of Arnold 2010, Sec. II: bcc orderings under its Eq. 3, in mRy/atom."""

from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from matexplore.expansion import (
    ClusterSpace,
    Ordering,
    ParentLattice,
    Supercell,
    all_supercells,
    enumerate_orderings,
)
from matexplore.expansion.inversion import add_gaussian, round_off, saturate

BCC = ParentLattice.named("bcc", 1.0, ["Fe", "Co"])
ECI = [4.0, 1.5, -2.0, 3.0, -1.2]
SIGMAS = (0.2, 0.43, 0.79, 1.66)
SIZES = (80, 160, 320, 629)
POOL = (27, 58, 15)  # pairs, triplets and quadruplets
LARGE_POOL = (100, 450, 450)


@dataclass(frozen=True)
class Database:
    """X: (structures, clusters); y, concentration: (structures,); truth: the columns of Eq. 3"""

    X: Tensor
    y: Tensor
    concentration: Tensor
    truth: list[int]

    def eci_error(self, eci: Tensor) -> Tensor:
        """(...,): the mean squared error of the five true ECIs. eci: (..., 5)"""
        return (eci - eci.new_tensor(ECI)).square().mean(-1)


@dataclass(frozen=True)
class Case:
    """A database under the noise model G, R or S, at a `level` that is sigma or alpha."""

    size: int
    model: str = "G"
    level: float = 0.0
    seed: int = 0
    draw: int | None = None
    pool: tuple[int, ...] = POOL

    @property
    def exact(self) -> Database:
        return database(self.size, self.pool, self.draw)

    @property
    def values(self) -> Tensor:
        if self.model != "G":
            return {"R": round_off, "S": saturate}[self.model](self.exact.y, self.level)
        seed = np.random.SeedSequence([self.seed, self.size, round(100 * self.level)])
        generator = torch.Generator().manual_seed(int(seed.generate_state(1)[0]))
        return add_gaussian(self.exact.y, self.level, generator)


@cache
def database(size: int, pool: tuple[int, ...], draw: int | None) -> Database:
    """The `size` smallest derivative structures, or one `draw` of as many in the paper's style."""
    pure = list(enumerate_orderings(BCC, 1))
    mixed = (
        islice(enumerate_orderings(BCC, 10), 2, size + 2)
        if draw is None
        else paper_style(size, draw)
    )
    correlations = _space(pool).correlations([*pure, *mixed], device="cpu")
    iron = correlations[0]
    cobalt = correlations[1]
    rest = correlations[2:]
    concentration = (1 + rest[:, 1]) / 2
    # Formation values: the straight line between the pure elements is taken from every column.
    X = (rest - iron - concentration[:, None] * (cobalt - iron))[:, 2:]
    truth = [0, 1, 2, pool[0], pool[0] + pool[1]]
    return Database(X, X[:, truth] @ X.new_tensor(ECI), concentration, truth)


@cache
def paper_style(size: int, draw: int) -> list[Ordering]:
    """Different orderings of 2 to 20 atoms, since the paper does not list its own.

    Ten are common or cubic bcc orderings. The rest are (001), (110) and (111) superlattices, drawn
    in pairs with the species exchanged, and with every period equally likely.
    """
    normals = [(0, 0, 2), (1, 1, 0), (2, 2, 2)]  # as long as one over the layer spacing
    b2 = (0, 1, 1)
    b11 = (0, 2, 2)
    c11b = (0, 2, 1)
    d03 = (2, 3, 1)
    layered = (1, 1, 1)
    rng = np.random.default_rng(draw)
    stackings = [b2, b11, c11b, d03, layered]
    for period in rng.integers(3, 21, size=1000).tolist()[: 3 * size]:
        iron = int(rng.integers(1, period))
        stackings.append((int(rng.integers(3)), iron, period - iron))
    candidates = _cubic_orderings()
    for normal, one, other in stackings:
        pair = (one, other), (other, one)
        candidates += [_superlattice(normals[normal], *layers) for layers in pair]
    rows = _space(POOL).correlations(candidates, device="cpu").numpy().round(9)
    first = np.sort(np.unique(rows + 0.0, axis=0, return_index=True)[1])
    return [candidates[row] for row in first[:size]]


def _cubic_orderings() -> list[Ordering]:
    """B32, A13B3 and A3B13, in 2 x 2 x 2 conventional cells."""
    supercell = Supercell.of((2 * np.linalg.inv(BCC.cell)).round().astype(int).tolist())
    points = supercell.cells @ BCC.cell % 2
    height = points.sum(1)
    centre = points[:, 0] % 1 != 0
    b32 = (height + 1.5 * centre).round() % 2
    faces = (height == 2) & ~centre
    return [Ordering(BCC, supercell, labels.astype(np.uint8)) for labels in (b32, faces, ~faces)]


@cache
def _superlattice(normal: tuple[int, int, int], iron: int, cobalt: int) -> Ordering:
    period = iron + cobalt
    layer = (BCC.cell @ normal).round().astype(int)
    supercell = next(s for s in all_supercells(period) if not (s.matrix @ layer % period).any())
    return Ordering(BCC, supercell, (supercell.cells @ layer % period >= iron).astype(np.uint8))


@cache
def _space(pool: tuple[int, ...]) -> ClusterSpace:
    return ClusterSpace.smallest(BCC, pool)
