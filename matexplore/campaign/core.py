"""The internals behind `Campaign`: its database, its cached pool, and the models fitted to them.

`Campaign` and the package's other modules reach them as `campaign.core`. None of this is public.
pandas and torch are imported where they are used, so that recording and status answer at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from matexplore.campaign import aims, status
from matexplore.campaign.settings import OwnParts, Settings
from matexplore.campaign.state import State
from matexplore.campaign.store.database import Database
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import CampaignFileError

if TYPE_CHECKING:
    from matexplore.campaign.exploration import Explorer
    from matexplore.campaign.picking import Picks
    from matexplore.campaign.recommend import Advisor
    from matexplore.crystals.read import Structures
    from matexplore.devices import Device
    from matexplore.pool.pool import Pool
    from matexplore.search.goals import Goal

_SAMPLES = 3  # stored structures on which a user's featuriser is checked


class CampaignCore:
    """One campaign's database, and what is cached from one call to the next."""

    def __init__(self, database: Database, own_parts: OwnParts, device: Device) -> None:
        self.database = database
        self.own_parts = own_parts
        self.device = device
        self.stored_pool = StoredPool()
        self._advisor: Advisor | None = None  # for a pool
        self._advisors_related: object = None  # the related results that it was given
        self._explorer: Explorer | None = None  # for a search space

    def initialize(
        self,
        pool: Pool,
        settings: Settings,
        goals: Mapping[str | None, Goal],
        *,
        properties: Iterable[str],
        costs: Mapping[str, float],
        scale: str,
    ) -> None:
        """Fill the empty database of a new campaign."""
        with self.ledger(write=True) as ledger:
            ledger.add_property(next(iter(goals)))
            ledger.store(settings)
            _add_new_properties(ledger, filter(None, [*goals, *costs]))
            aims.set_goals(ledger, goals)
            _add_new_properties(ledger, properties)
            aims.set_costs(ledger, costs)
            for number in ledger.settings().goals:
                ledger.set_scale(number, scale)
            if pool.space is not None:
                self.stored_pool.put_space(ledger, pool.space)
            self.stored_pool.put(ledger, pool, range(len(pool)))
            if settings.limits or len(goals) > 1:
                self.stored_pool.adopt_aims(ledger)
            aims.check(ledger)
            ledger.settle()

    @contextmanager
    def ledger(self, *, write: bool = False) -> Iterator[Ledger]:
        """Open one transaction: all of the block takes effect, or none of it."""
        with self.database.transaction(write=write) as db:
            yield Ledger(db, self.own_parts)

    def state(self) -> State:
        """Return a snapshot of the campaign at this moment."""
        with self.ledger() as ledger:
            return State.of(ledger)

    def assessed(self) -> State:
        """Return the state with the models' assessment, and store that for `status`."""
        state, advisor = self.consult()
        assessed = advisor.assessed(state)
        if assessed is not state:
            with suppress(CampaignFileError), self.ledger(write=True) as ledger:
                ledger.keep(assessment=assessed.assessment)
        return assessed

    def consult(
        self, count: int = 1, fixed: Mapping[str, Any] | None = None
    ) -> tuple[State, Advisor]:
        """Return the state, and an advisor on the pool as it is in that state.

        From a search space, candidates with the `fixed` settings are drawn for `count` picks.
        """
        from matexplore.campaign.exploration import Explorer
        from matexplore.campaign.pool_inputs import ListedInputs
        from matexplore.campaign.recommend import Advisor

        with self.ledger() as ledger:
            state = State.of(ledger)
            pool = self.stored_pool.get(ledger)
            related = self.stored_pool.related(ledger)
        if pool.space is not None:
            if self._explorer is None or not self._explorer.serves(pool, related):
                self._explorer = Explorer(pool, related)
            return self._explorer.consult(state, pool, self.device, count=count, fixed=fixed)
        if (
            self._advisor is None
            or self._advisor.pool is not pool
            or self._advisors_related is not related
        ):
            self._advisor = Advisor(pool, self.device, ListedInputs(related))
            self._advisors_related = related
        return state, self._advisor

    def pick(self, count: int, **options: Any) -> Picks:
        """Choose and store `count` suggestions. The options are those of `picking.pick`."""
        from matexplore.campaign.picking import pick

        return pick(self, count, **options)

    def featurize(self, structures: Structures) -> Pool:
        """Return these structures as candidates in the feature space of the campaign's pool."""
        from matexplore.pool.from_structures import more_candidates

        with self.ledger() as ledger:
            samples = ledger.some_structures(_SAMPLES)
            pool = self.stored_pool.get(ledger)
        return more_candidates(pool, structures, self.own_parts.featurizer, samples, self.device)

    def state_and_pending_recipes(self) -> tuple[State, status.Recipes]:
        """Return the state and the recipes of its pending suggestions, from one transaction."""
        with self.ledger() as ledger:
            state = State.of(ledger)
            rows = [entry.row for entry in state.pending] if ledger.schema().settings else []
            return state, status.recipes(ledger, state, rows)


def _add_new_properties(ledger: Ledger, names: Iterable[str]) -> None:
    for name in names:
        if not ledger.find_property(name):
            ledger.add_property(name)
