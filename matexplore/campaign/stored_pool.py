"""A campaign's pool, which is read only when it is needed, and the ways in which it changes."""

from __future__ import annotations

import json
import logging
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from matexplore.campaign.known_goals import goals_in_columns
from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.related_tables import RelatedResult, read_related
from matexplore.errors import InputError
from matexplore.pool.arithmetic import is_arithmetic
from matexplore.pool.replicates import Result
from matexplore.schema.columns import INPUT_ROLES, NUMBER
from matexplore.tables.names import find, listed, paired
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from matexplore.features.base import Datum
    from matexplore.pool.conditions import Condition
    from matexplore.pool.pool import Pool
    from matexplore.pool.search_space.space import SearchSpace

log = logging.getLogger(__name__)

_SHOWN = 5  # ids in a message


class StoredPool:
    """Keeps the pool from one transaction to the next, unless another process has changed it."""

    _pool: Pool | None = None
    _revision: object = None
    _space: SearchSpace | None = None
    _space_json: str | None = None
    _related: dict[str, list[RelatedResult]] | None = None
    _related_revision: str | None = None

    def get(self, ledger: Ledger) -> Pool:
        from matexplore.campaign.store.pool_tables import read_pool

        if self._pool is None or self._revision != ledger.revision():
            self._pool = read_pool(ledger, self.space(ledger))
            self._revision = ledger.revision()
        return self._pool

    def space(self, ledger: Ledger) -> SearchSpace | None:
        if (text := ledger.space()) is None:
            return None
        from matexplore.pool.search_space.space import SearchSpace

        if self._space_json != text:
            self._space = SearchSpace(**json.loads(text))
            self._space_json = text
        return self._space

    def related(self, ledger: Ledger) -> dict[str, list[RelatedResult]]:
        if self._related is None or self._related_revision != ledger.related_revision():
            self._related = read_related(ledger.db)
            self._related_revision = ledger.related_revision()
        return self._related

    def put_space(self, ledger: Ledger, space: SearchSpace) -> None:
        """Store a search space. Its candidates are stored apart, by `put`."""
        ledger.store_space(space.to_dict())
        self._space = space
        self._space_json = ledger.space()

    def widen(self, ledger: Ledger, space: SearchSpace) -> None:
        """Carry the candidates over to a space that takes the place of the last."""
        from matexplore.pool.search_space import candidates

        before = self.get(ledger)
        assert before.space is not None
        candidates.check_succeeds(before.space, space)
        cells = candidates.cells_of(before, space)
        candidates.check_values(space, cells)
        pool = candidates.as_pool(space, before.ids, cells, before.featurizer)
        self.put_space(ledger, space)
        self.put(ledger, pool, range(len(pool)))
        ledger.keep(assessment={})

    def put(self, ledger: Ledger, pool: Pool, rows: Collection[int]) -> None:
        """Store the pool, of whose candidates only those in `rows` are new or changed."""
        from matexplore.campaign.store.pool_tables import write_pool

        write_pool(ledger, pool, rows)
        self._pool = pool
        self._revision = ledger.revision()

    def add(self, ledger: Ledger, more: Pool) -> int:
        """Add candidates to the pool, and return how many of them were new."""
        from matexplore.pool.add import joined

        before = self.get(ledger)
        after = joined(before, more)
        ledger.settings().strategy.check_size(len(after), len(after.feature_names), measurements=0)
        self.put(ledger, after, range(len(before), len(after)))
        self.apply_columns(ledger)
        return len(after) - len(before)

    def set_roles(self, ledger: Ledger, roles: Mapping[str, str]) -> None:
        from matexplore.pool.set_roles import with_roles

        pool = with_roles(self.get(ledger), roles)
        limited = [limit.name for limit in ledger.settings().limits]
        for name in paired(roles, pool.schema.named(*INPUT_ROLES)).values():
            if find(ledger.measured_names(), name):
                raise InputError(f"{name!r} is a measured property, so it cannot be a setting")
            if pool.schema.roles[name] != NUMBER and find([*ledger.held_goals(), *limited], name):
                raise InputError(f"a goal or limit is on {name!r}, so it must stay a number")
        ledger.settings().strategy.check_size(len(pool), len(pool.feature_names), measurements=0)
        self.put(ledger, pool, range(len(pool)))
        ledger.keep(assessment={})
        self.apply_columns(ledger)

    def relabel(self, ledger: Ledger, name: str, values: Mapping[int, float]) -> int:
        """Give these rows new values of a cheap label. Returns how many changed."""
        from matexplore.features.base import ESTIMATES
        from matexplore.pool.cheap_labels import relabelled

        pool = self.get(ledger)
        block = pool.blocks[ESTIMATES]
        old = block.values[:, list(block.names).index(name)]
        changed = {row: value for row, value in values.items() if value != old[row]}
        if changed:
            self.put(ledger, relabelled(pool, name, changed), changed)
            self.apply_columns(ledger)
            shown_rows = list(changed)[:_SHOWN]
            shown = ", ".join(f"{pool.ids[row]!r} was {old[row]:g}" for row in shown_rows)
            more = ", ..." if len(changed) > _SHOWN else ""
            log.warning("updated the cheap label %r, where %s%s", name, shown, more)
        return len(changed)

    def add_cheap_label(self, ledger: Ledger, name: str, labels: Any) -> None:
        pool = self.get(ledger)
        ledger.settings().strategy.check_cheap_labels(True)
        if ledger.find_property(name) or find(pool.cheap_labels, name):
            raise InputError(f"the campaign already has {name!r}; record new values of it instead")
        self.put(ledger, pool.with_cheap_label(name, labels), rows=())
        ledger.keep(assessment={})
        self.apply_columns(ledger)

    def adopt_aims(self, ledger: Ledger) -> None:
        """Bring the properties and exclusions up to date after a change of the goals or limits.

        What is limited becomes a measured property, unless it is a feature or a cheap label.
        """
        pool = self.get(ledger)
        given = [*pool.feature_names, *ledger.cheap_labels()]
        for limit in ledger.settings().limits:
            if not (
                ledger.find_property(limit.name)
                or find(given, limit.name)
                or is_arithmetic(limit.name, pool.names)
            ):
                ledger.add_property(limit.name)
        if not self.has_room(ledger, self.apply_columns(ledger)):
            limits = listed(limit.text for limit in ledger.settings().limits)
            raise InputError(f"by the pool's own columns, no candidate keeps {limits}; loosen that")

    def has_room(self, ledger: Ledger, excluded: bytes) -> bool:
        """Whether any candidate keeps the filters and the limits on columns."""
        if (space := self.space(ledger)) is None:
            return 0 in excluded
        return bool(space.narrowed(State.of(ledger).rules))  # raises if the rules leave no point

    def reconsider(self, ledger: Ledger, measured: Iterable[str | None]) -> None:
        """Apply the pool's columns anew if a goal or a limited property was `measured`.

        A measurement outranks the pool's column of that name.
        """
        affected = [*ledger.held_goals(), *(limit.name for limit in ledger.settings().limits)]
        if any(find(affected, name) for name in set(measured) if name):
            self.apply_columns(ledger, warn=False)

    def apply_columns(self, ledger: Ledger, *, warn: bool = True) -> bytes:
        """Work out and store what the pool's columns settle: which goals are known in advance, and
        a byte for each candidate, 1 if it may not be suggested. Returns the latter.

        A limit is applied to the pool's column of its name, except where it has been measured.
        """
        pool = self.get(ledger)
        settings = ledger.settings()
        held_goals, known_goals = goals_in_columns(ledger, pool)
        mask = bytearray(settings.filters.excluded(pool, warn=warn))
        if pool.space is not None:
            from matexplore.pool.search_space.candidates import lie_outside

            mask = bytearray(map(operator.or_, mask, lie_outside(pool).tolist()))
        known = []
        for limit in settings.limits:
            number = ledger.find_property(limit.name)
            is_in_pool = find(pool.names, limit.name) or is_arithmetic(limit.name, pool.names)
            if not is_in_pool or (number in settings.goals and number not in known_goals):
                continue
            cells = pool.cells(limit.name)
            measured = {
                e.row for e in ledger.current() if e.property == number and e.value is not None
            }
            breaks = {cell: _breaks(cell, limit) for cell in set(cells)}
            for row, cell in enumerate(cells):
                mask[row] |= breaks[cell] and row not in measured
            if None not in breaks:  # no cell is empty
                known.append(limit.name)
        ledger.exclude(bytes(mask))
        ledger.keep(known=known, held_goals=held_goals, known_goals=known_goals)
        ledger.redirect_pending()
        return bytes(mask)


def _breaks(cell: Datum, limit: Condition) -> bool:
    """Whether a cell of the pool is known to break the limit."""
    if cell is None:
        return False
    stated = Measurement.of(limit.name, cell, origin="the pool")
    return stated.value is not None and Result.of([stated]).breaks(limit)
