"""From a campaign's state to picks and predictions: the one place where a campaign meets torch."""

import logging
import math
from collections.abc import Iterable

import pandas as pd
import torch
from torch import Tensor

from matexplore.campaign.blocks import DESCRIPTORS, ESTIMATES
from matexplore.campaign.filters import Filters
from matexplore.campaign.ledger import Observation
from matexplore.campaign.pool import Pool
from matexplore.campaign.snapshot import Snapshot
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, PoolExhaustedError
from matexplore.search.auto import Belief, fit_property
from matexplore.search.knowledge import Choice, Knowledge, Limit, Readings, Space
from matexplore.search.methods import choose
from matexplore.search.property_gp import NINETY_PERCENT
from matexplore.search.strategy import Strategy
from matexplore.tables import column_key

log = logging.getLogger(__name__)


class Advisor:
    """Keeps what it has worked out about one pool from one call to the next."""

    def __init__(self, pool: Pool, device: Device) -> None:
        self.pool, self.device = pool, resolve_device(device)
        self._spaces: dict[frozenset[str], Space] = {}
        self._masks: dict[Filters, Tensor] = {}
        self._doubted: set[Observation] = set()

    @torch.inference_mode(False)
    def choose(self, state: Snapshot, count: int) -> Choice:
        """At most `count` picks."""
        strategy = state.settings.strategy
        known = self.knowledge(state, strategy)
        if not (left := int(known.available.sum())):
            raise PoolExhaustedError(
                f"the pool is exhausted: all {len(self.pool):,} candidates are measured, pending "
                "or ruled out; withdraw a pending one, add candidates, or loosen the filters"
            )
        # Drawn on the CPU, so that a campaign sees the same numbers on every device.
        generator = torch.Generator("cpu").manual_seed(state.seed)
        return choose(strategy, known, min(count, left), generator)

    @torch.inference_mode(False)
    def belief(self, state: Snapshot) -> tuple[Knowledge, Belief]:
        """That of `auto`, whatever the campaign's method."""
        _check_measured(state, state.settings.property)
        known = self.knowledge(state, Strategy(state.goal))
        return known, Belief.of(state.goal, known)

    @torch.inference_mode(False)
    def predictions(self, state: Snapshot, name: str | None) -> pd.DataFrame:
        number = state.settings.property if name is None else state.number(name)
        if number is None:
            listed = ", ".join(repr(state.name(number)) for number in state.properties)
            raise InputError(f"the campaign has no property {name!r}, only {listed}")
        if number == state.settings.property:
            _, belief = self.belief(state)
            model, mean, sd, more = (
                belief.model,
                belief.mean,
                belief.sd,
                {"chance": belief.chance()},
            )
        else:
            _check_measured(state, number)
            known = self.knowledge(state, Strategy(state.goal))
            model, more = fit_property(known, self._readings(state.measured(number))), {}
            mean, sd = model.predict(known.space.x)
        self.warn_of_wild(state, number, model.wild)
        reach = NINETY_PERCENT * sd
        columns = {"mean": mean, "sd": sd, "low": mean - reach, "high": mean + reach, **more}
        table = pd.DataFrame({key: column.cpu().numpy() for key, column in columns.items()})
        table["measured"] = pd.Series(state.means(number), dtype=float)
        return table.set_axis(pd.Index(self.pool.ids, name="id"))

    def knowledge(self, state: Snapshot, strategy: Strategy) -> Knowledge:
        own = frozenset(column_key(name) for name in state.properties.values() if name)
        filters = state.settings.filters
        if own not in self._spaces:
            self._spaces = {own: self._space(own)}
        if filters not in self._masks:
            self._masks = {filters: torch.from_numpy(filters.passes(self.pool)).to(self.device)}
        space, available = self._spaces[own], self._masks[filters].clone()
        most = max(len(state.measured(number)) for number in state.properties)
        strategy.check_size(len(self.pool), space.features.shape[1], most)
        available[list(state.taken)] = False
        pending = self._rows([suggestion.row for suggestion in state.pending])
        readings = self._readings(state.measured())
        return Knowledge(space, available, pending, readings, self._limits(state), state.warm_start)

    def warn_of_wild(self, state: Snapshot, number: int, indices: Iterable[int]) -> None:
        """Once for each of these measurements of the property `number`."""
        for entry in (state.measured(number)[index] for index in indices):
            if entry not in self._doubted:
                self._doubted.add(entry)
                log.warning(
                    "%r has %s = %g, which the other values do not explain, so it counts for "
                    "little; correct it, or confirm it with a replicate",
                    *(entry.id, state.name(number), entry.value),
                )

    def _limits(self, state: Snapshot) -> tuple[Limit, ...]:
        ranges: dict[int, tuple[float, float]] = {}
        for limit, number in state.limits:
            if not state.measured(number):
                message = "no %s is recorded, so %r cannot steer yet; filters serve pool columns"
                log.warning(message, limit.name, limit.text)
                continue
            low, high = ranges.get(number, (-math.inf, math.inf))
            ranges[number] = max(low, limit.low), min(high, limit.high)
        return tuple(Limit(self._readings(state.measured(n)), *ends) for n, ends in ranges.items())

    def _space(self, own: frozenset[str]) -> Space:
        # A column of the very values being searched for would give the answer away.
        usable = [column_key(name) not in own for name in self.pool.feature_names]
        if not any(usable):
            raise InputError("the pool has no feature but the measured properties; add some")
        features = self.pool.features if all(usable) else self.pool.features[:, usable]
        more = (self.pool.blocks.get(name) for name in (ESTIMATES, DESCRIPTORS))
        return Space.of(
            torch.from_numpy(features).contiguous().to(self.device),
            *(torch.tensor(block.values, device=self.device) if block else None for block in more),
        )

    def _readings(self, entries: list[Observation]) -> Readings:
        values, sds = (
            torch.tensor(numbers, dtype=torch.float64, device=self.device)
            for numbers in ([e.value for e in entries], [e.sd or 0.0 for e in entries])
        )
        return Readings(self._rows([entry.row for entry in entries]), values, sds)

    def _rows(self, rows: list[int]) -> Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self.device)


def _check_measured(state: Snapshot, number: int) -> None:
    if not state.measured(number):
        raise InputError(
            f"no {state.name(number)} is measured yet, so nothing can be predicted; record one"
        )
