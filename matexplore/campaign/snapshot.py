"""From a campaign's state to its next picks: the one place where a campaign meets torch."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from matexplore.campaign.ledger import Ledger, Observation
from matexplore.errors import InputError
from matexplore.tables import column_key

if TYPE_CHECKING:
    from matexplore.campaign.pool import Pool
    from matexplore.devices import Device
    from matexplore.search.methods import Choice, Knowledge
    from matexplore.search.strategy import Strategy


@dataclass(frozen=True)
class Snapshot:
    """Everything that the next suggestion depends on, apart from the pool and the strategy."""

    property_name: str | None
    measured: list[Observation]
    taken: frozenset[int]
    seed: int
    warm_start: list[float] | None

    @classmethod
    def of(cls, ledger: Ledger, campaign_seed: int) -> Self:
        measured, suggestions = ledger.current(), ledger.suggestions()
        pending = [suggestion for suggestion in suggestions if suggestion.state == "pending"]
        taken = frozenset([entry.row for entry in measured] + [entry.row for entry in pending])
        seed = derive_seed(campaign_seed, len(suggestions) + 1)
        return cls(ledger.property_name(), measured, taken, seed, ledger.warm_start())

    def choose(self, pool: Pool, strategy: Strategy, count: int, device: Device) -> Choice:
        import torch

        from matexplore.search.methods import choose

        # Drawn on the CPU, so that a campaign sees the same numbers on every device.
        generator = torch.Generator("cpu").manual_seed(self.seed)
        return choose(strategy, self.knowledge(pool, strategy, device), count, generator)

    def knowledge(self, pool: Pool, strategy: Strategy, device: Device) -> Knowledge:
        import torch

        from matexplore.campaign.pool import DESCRIPTORS, ESTIMATES
        from matexplore.devices import resolve_device
        from matexplore.search.methods import Knowledge

        # A column of the very values being searched for would give the answer away.
        own = column_key(self.property_name or "")
        usable = [column_key(name) != own for name in pool.feature_names]
        if not any(usable):
            raise InputError(f"the pool has no feature but {self.property_name!r} itself; add some")
        strategy.check_size(len(pool), sum(usable), len(self.measured))

        where = resolve_device(device)
        features = torch.from_numpy(pool.features[:, usable]).to(where)
        available = torch.ones(len(pool), dtype=torch.bool, device=where)
        available[list(self.taken)] = False
        estimates, descriptors = (
            features.new_tensor(pool.blocks[name].values) if name in pool.blocks else None
            for name in (ESTIMATES, DESCRIPTORS)
        )
        return Knowledge(
            features,
            available,
            torch.tensor([entry.row for entry in self.measured], dtype=torch.long, device=where),
            features.new_tensor([entry.value for entry in self.measured]),
            features.new_tensor([entry.sd or 0.0 for entry in self.measured]),
            None if self.warm_start is None else features.new_tensor(self.warm_start),
            estimates,
            descriptors,
        )


def derive_seed(seed: int, number: int) -> int:
    """A 63-bit seed that is unrelated to that of any other pair."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[:8], "big") >> 1
