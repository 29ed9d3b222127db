"""Inverse design: simulated annealing toward a value, with all replicas in one batch."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.enumeration import Concentrations, count_bounds
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.next_structures import unseen_rows
from matexplore.expansion.picked_structures import Selection
from matexplore.expansion.site_energy import SiteEnergy
from matexplore.progress import track

MAX_SITES = 20_000
MAX_REPLICAS = 4096
_COOLING = 300  # the first temperature over the last


def design(
    model: ClusterExpansion,
    supercell: Sequence[int] | Sequence[Sequence[int]],
    target: float,
    count: int = 5,
    *,
    concentrations: Concentrations | None = None,
    replicas: int = 64,
    sweeps: int = 100,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """Up to `count` different orderings with predictions nearest to `target`, best first.

    `supercell` is three repeats of the primitive cell, or an integer matrix. A `target` of
    -inf or inf asks for the lowest or the highest value.
    """
    lattice, matrix = model.space.lattice, np.array(supercell)
    matrix = np.diag(matrix) if matrix.shape == (3,) else matrix
    sites = round(abs(np.linalg.det(matrix))) * lattice.active if matrix.shape == (3, 3) else 0
    if not 0 < sites <= MAX_SITES or matrix.dtype.kind != "i":
        raise InputError(
            f"a supercell is 3 or 9 whole numbers, for 1 to {MAX_SITES:,} mixing sites"
        )
    if math.isnan(target) or min(count, sweeps) < 1 or not 1 <= replicas <= MAX_REPLICAS:
        raise InputError(
            f"give a target, a positive count and sweeps, and 1 to {MAX_REPLICAS:,} replicas"
        )
    cell, device = Supercell.of(matrix.tolist()), resolve_device(device, work=0)
    if lattice.vacuum is not None and cell.number(lattice.vacuum):
        raise InputError("a slab repeats only within its plane; use 1 across the vacuum")
    rng, eci = np.random.default_rng(seed % 2**64), model.result.eci.to(device)
    bounds = _bounds(lattice, cell.size, concentrations or {})

    def orderings(labels: Integers) -> list[Ordering]:
        return [Ordering(lattice, cell, column.astype(np.uint8)) for column in labels.T]

    start = _random_labels(lattice, cell.size, bounds, replicas, rng)
    values = model.space.correlations(orderings(start), device=device) @ eci
    walk = _Walk(lattice, SiteEnergy(model.space, eci, cell), start, values, bounds, target, rng)
    found = orderings(walk.anneal(sweeps))
    X = model.space.correlations(found, device=device)
    order = _loss(X @ eci, target).argsort(stable=True)
    chosen = [found[int(order[row])] for row in unseen_rows(X[:0], X[order])[:count]]
    return Selection(chosen, model.describe(chosen, device=device))


class _Walk:
    """Every replica tries the same sites in a step, and accepts or refuses for itself."""

    def __init__(
        self,
        lattice: ParentLattice,
        local: SiteEnergy,
        labels: Integers,
        values: Tensor,
        bounds: Integers,
        target: float,
        rng: np.random.Generator,
    ) -> None:
        self.local, self.values, self.target, self.rng = local, values, target, rng
        device, table = values.device, compositions.components(lattice)[1]
        self.labels = torch.from_numpy(labels).to(device)
        table = np.tile(table, (len(labels) // len(table), 1))
        self.choices, self.species = (table >= 0).sum(1), torch.from_numpy(table).to(device)
        self.low, self.high = torch.from_numpy(bounds).to(device)[..., None]
        self.is_free = bool((bounds[0] == 0).all() and (bounds[1] == len(labels)).all())
        self.counts = torch.zeros(bounds.shape[1], len(values), dtype=torch.long, device=device)
        self.counts.scatter_add_(
            0, self.species.gather(1, self.labels), torch.ones_like(self.labels)
        )

    def anneal(self, sweeps: int) -> Integers:
        """Each replica's best labels (sites, replicas)."""
        sites = len(self.labels)
        steps = max(sites, 16)
        trials = torch.cat([self._step(number % sites, math.inf) for number in range(16)]).abs()
        hottest = float(trials.mean()) + 1e-300
        best, least = self.labels.clone(), _loss(self.values, self.target)
        for temperature in track(hottest * np.geomspace(1, 1 / _COOLING, sweeps), "Annealing"):
            for site in self.rng.permutation(steps) % sites:
                self._step(int(site), temperature)
                loss = _loss(self.values, self.target)
                best, least = self.labels.where(loss < least, best), least.minimum(loss)
        return best.cpu().numpy()

    def _step(self, site: int, temperature: float) -> Tensor:
        """Change one site, or two, as a swap needs. Returns the changes that were tried."""
        sites = [site]
        if len(self.labels) > 1 and self.rng.random() < (0.3 if self.is_free else 0.8):
            sites.append((site + int(self.rng.integers(1, len(self.labels)))) % len(self.labels))
        old, counts, change = self.labels[sites], self.counts.clone(), torch.zeros_like(self.values)
        held = self.species[sites].gather(1, old)
        for place, changed in enumerate(sites):
            turn = self.rng.integers(1, self.choices[changed], len(self.values))
            new = (old[place] + old.new_tensor(turn)) % int(self.choices[changed])
            if len(sites) == 2:  # take the other site's species, where that is possible and new
                offered = self.species[changed] == held[1 - place, :, None]
                new = offered.long().argmax(1).where(offered.any(1) & (held[0] != held[1]), new)
            moved = torch.stack([held[place], self.species[changed][new]])
            counts.scatter_add_(0, moved, moved.new_tensor([[-1], [1]]).expand_as(moved))
            change += self.local.change(self.labels, changed, new)
        rise = _loss(self.values + change, self.target) - _loss(self.values, self.target)
        luck = rise.new_tensor(self.rng.exponential(size=len(rise)))
        accepted = (rise <= temperature * luck) & (
            (self.low <= counts) & (counts <= self.high)
        ).all(0)
        self.labels[sites] = self.labels[sites].where(accepted, old)
        self.values, self.counts = (
            self.values + change * accepted,
            counts.where(accepted, self.counts),
        )
        return change


def _loss(values: Tensor, target: float) -> Tensor:
    return (values - target).abs() if math.isfinite(target) else -math.copysign(1, target) * values


def _bounds(lattice: ParentLattice, size: int, concentrations: Concentrations) -> Integers:
    """(2, components): the least and the most sites that each species may hold."""
    limited, names = (
        count_bounds(lattice, size, concentrations),
        compositions.components(lattice)[0],
    )
    return np.array([limited.get(name, (0, size * lattice.active)) for name in names]).T.clip(min=0)


def _random_labels(
    lattice: ParentLattice, size: int, bounds: Integers, replicas: int, rng: np.random.Generator
) -> Integers:
    """(sites, replicas): shuffles of one filling of the sublattices that meets the bounds."""
    table = compositions.components(lattice)[1]
    kinds, sublattice = np.unique(table, axis=0, return_inverse=True)
    sublattice = np.tile(sublattice.ravel(), size)
    owner, label = (kinds >= 0).nonzero()
    room = np.bincount(sublattice)
    constraints = [
        scipy.optimize.LinearConstraint(np.equal.outer(range(len(kinds)), owner) * 1, room, room),
        scipy.optimize.LinearConstraint(
            np.equal.outer(range(bounds.shape[1]), kinds[owner, label]) * 1, *bounds
        ),
    ]
    filling = scipy.optimize.milp(np.zeros(len(owner)), integrality=1, constraints=constraints).x
    if filling is None:
        raise InputError("no ordering of this supercell meets the limits; widen them")
    labels = np.empty((len(sublattice), replicas), dtype=np.int64)
    for kind in range(len(kinds)):
        column = label[owner == kind].repeat(filling[owner == kind].round().astype(int))
        labels[sublattice == kind] = rng.permuted(np.tile(column, (replicas, 1)), axis=1).T
    return labels
