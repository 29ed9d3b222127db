"""Choosing suggestions and storing them, from a pool or from a search space."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from matexplore.campaign.recommend import Advisor, Columns, prediction_columns
from matexplore.campaign.state import State
from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import InputError
from matexplore.pool.pool import Pool
from matexplore.pool.predictions import spelt_like
from matexplore.search.choice import Choice
from matexplore.tables.names import find, listed

if TYPE_CHECKING:
    from matexplore.campaign.core import CampaignCore

MAX_BATCH = 10_000


class Picks(NamedTuple):
    """New suggestions: the state that they came from, their candidates, and what is predicted."""

    state: State
    chosen: Pool
    columns: Columns
    properties: list[str]


def pick(
    core: CampaignCore,
    count: int,
    *,
    avoid: Iterable[str] = (),
    like: str | None = None,
    same: str | None = None,
    among: Collection[int] | None = None,
    fixed: Mapping[str, Any] | None = None,
    oracle: int | None = None,
) -> Picks:
    """As `Campaign.suggest`, but none of the ids to `avoid`.

    In a pool they are `among` these rows, and in a search space they have the `fixed` settings.
    With the number of an `oracle` they are a loop's, and otherwise a person's.
    """
    if not 1 <= count <= MAX_BATCH:
        raise InputError(f"cannot suggest {count} candidates; ask for 1 to {MAX_BATCH:,}")
    with core.ledger() as ledger:
        avoided = list(map(ledger.row_of, avoid))
        has_space = ledger.has_space()
    if same is not None and has_space:
        shared = _shared_setting(core, same, count=count, avoid=avoided, fixed=fixed)
        fixed = dict(fixed or {}) | shared
        same = None
    while True:  # no lock is held during the computation, so another writer may undo it
        state, advisor = core.consult(count, fixed)
        guide = spelt_like(advisor.pool, like)
        choice = advisor.choose(state, count, avoid=avoided, like=guide, same=same, among=among)
        main_property = state.name(state.asked[0])
        chosen_properties = choice.properties or [None] * len(choice.rows)
        asked = [name or main_property for name in chosen_properties]
        numbers = [state.number(name) or state.asked[0] for name in asked]
        columns = prediction_columns(state, choice.prediction, len(choice.rows))
        with core.ledger(write=True) as ledger:
            later = State.of(ledger)
            if not state.still_allows(list(zip(choice.rows, numbers, strict=True)), later):
                continue
            if has_space and core.stored_pool.get(ledger).space is not advisor.pool.space:
                continue
            rows, chosen = _store_drawn(ledger, core.stored_pool, state, advisor, choice)
            stored_columns = [columns[key].tolist() for key in ("mean", "sd", "low", "high")]
            predictions = zip(*stored_columns, strict=True)
            ledger.suggest(
                zip(rows, numbers, predictions, strict=True),
                method=choice.method,
                sampler=choice.sampler,
                seed=state.seed,
                warm_start=choice.warm_start,
            )
            if oracle is not None:
                loop_tables.claim_latest(ledger.db, len(rows), oracle)
            return Picks(state, chosen, columns, asked)


def _shared_setting(
    core: CampaignCore, same: str, count: int, avoid: list[int], fixed: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the setting `same` with the value that it has in the best single pick."""
    state, advisor = core.consult(count, fixed)
    names = [name for name in advisor.pool.schema.roles if name != advisor.pool.schema.id]
    if (name := find(names, same)) is None:
        raise InputError(f"the space has no setting {same!r}; it has {listed(names)}")
    name = advisor.pool.schema.names_of(name) or name
    (row,) = advisor.choose(state, count=1, avoid=avoid).rows
    return {name: advisor.pool.cells(name)[row]}


def _store_drawn(
    ledger: Ledger, stored: StoredPool, state: State, advisor: Advisor, choice: Choice
) -> tuple[list[int], Pool]:
    """Add any picks drawn from a search space to the pool. Return all picks' rows, and them."""
    drawn = [row for row in choice.rows if row >= state.candidates]
    if not drawn:
        return choice.rows, advisor.pool.take(choice.rows)
    last = max((int(name) for name in stored.get(ledger).ids if name.isdecimal()), default=0)
    ids = [str(last + place + 1) for place in range(len(drawn))]
    stored.add(ledger, advisor.pool.take(drawn).changed(ids=ids))
    joined = {row: state.candidates + place for place, row in enumerate(drawn)}
    rows = [joined.get(row, row) for row in choice.rows]
    return rows, stored.get(ledger).take(rows)
