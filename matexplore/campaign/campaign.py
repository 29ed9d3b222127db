"""The front door: record what was measured, and ask what to measure next.

pandas and torch are imported where they are used, so that recording and status answer at once.
"""

from __future__ import annotations

import logging
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from matexplore.campaign.database import Database, check_new
from matexplore.campaign.ledger import Ledger, Observation, Suggestion
from matexplore.campaign.snapshot import Snapshot
from matexplore.errors import InputError, PoolExhaustedError
from matexplore.files import PathLike
from matexplore.measurements import Measurement, read_measurements
from matexplore.search.goals import Goal, goal_from_dict, goal_to_dict
from matexplore.search.strategy import Strategy
from matexplore.tables import column_key

if TYPE_CHECKING:
    import pandas as pd

    from matexplore.campaign.pool import Pool
    from matexplore.devices import Device

log = logging.getLogger(__name__)

MAX_BATCH = 10_000
_UNNAMED = "value"


class Imported(NamedTuple):
    added: int
    skipped: int


class Campaign:
    """A search of `pool` for `goal`, kept in memory, or in a new file at `path`.

    Every call either takes full effect or raises and changes nothing.
    """

    _database: Database

    def __init__(
        self,
        pool: Pool,
        goal: Goal,
        method: str = "auto",
        seed: int = 0,
        path: PathLike | None = None,
        *,
        property_name: str | None = None,
        sampler: str | None = None,
        device: Device = None,
    ) -> None:
        from matexplore.campaign.pool_storage import write_pool

        strategy = Strategy(goal, method, sampler)
        strategy.check_size(len(pool), len(pool.feature_names), measurements=0)
        if path is not None:
            check_new(path)
        settings = {
            "goal": goal_to_dict(goal),
            "method": method,
            "sampler": strategy.sampler,
            "seed": operator.index(seed),
        }
        database = Database()
        with database.transaction(write=True) as db:
            Ledger(db).start(settings, property_name or None)
            write_pool(db, pool)
        self._attach(database if path is None else database.copy_to(path), device)
        self.pool = pool

    @classmethod
    def open(cls, path: PathLike, *, device: Device = None) -> Self:
        campaign = cls.__new__(cls)
        campaign._attach(Database(path), device)
        return campaign

    def save(self, path: PathLike) -> None:
        """Write the campaign to a new file, and keep it there from now on."""
        self._database = self._database.copy_to(path)

    def record(
        self,
        values: Mapping[str, float | str] | pd.Series,
        *,
        sd: float | None = None,
        note: str = "",
        correct: bool = False,
    ) -> None:
        """Add a measurement for each id. A second one for the same id is a replicate.

        With `correct`, each value supersedes its id's latest, which stays in the history.
        """
        measurements = [Measurement.of(name, value, sd, note) for name, value in values.items()]
        with self._ledger(write=True) as ledger:
            latest = {entry.row: entry.number for entry in ledger.current()} if correct else {}
            for measurement in measurements:
                wrong = latest.get(ledger.row_of(measurement.id))
                if correct and wrong is None:
                    raise InputError(f"{measurement.id!r} has no value to correct; record one")
                ledger.observe(measurement, wrong)

    def record_table(self, path: PathLike) -> Imported:
        """Add a results table's rows, except those that the campaign has already seen."""
        with self._ledger(write=True) as ledger:
            name, measurements = read_measurements(path, ledger.property_name())
            if ledger.property_name() is None and column_key(name) != _UNNAMED:
                ledger.name_property(name)
            _refuse_edits(ledger, measurements)
            identity = operator.attrgetter("id", "value", "sd", "note")
            seen, added = Counter(map(identity, ledger.history())), 0
            for measurement in measurements:
                seen[identity(measurement)] -= 1
                if seen[identity(measurement)] < 0:
                    ledger.observe(measurement)
                    added += 1
        return Imported(added, len(measurements) - added)

    def suggest(self, n: int = 1) -> pd.DataFrame:
        """The next `n` candidates, or all that are left, which then count as pending.

        `mean` and `sd` predict a measurement; they are NaN where the method does not model it.
        """
        if not 1 <= n <= MAX_BATCH:
            raise InputError(f"cannot suggest {n} candidates; ask for 1 to {MAX_BATCH:,}")
        pool = self.pool
        with self._ledger() as ledger:
            state = Snapshot.of(ledger, self.seed)
        # No lock is held during the computation; if another writer got in, it is repeated.
        while left := min(n, len(pool) - len(state.taken)):
            choice = state.choose(pool, self.strategy, left, self.device)
            unknown = [None] * left
            means, sds = (unknown if x is None else x.tolist() for x in (choice.mean, choice.sd))
            warm_start = None if choice.warm_start is None else choice.warm_start.tolist()
            with self._ledger(write=True) as ledger:
                before, state = state, Snapshot.of(ledger, self.seed)
                if state != before:
                    continue
                picks = zip(choice.rows, means, sds, strict=True)
                ledger.suggest(picks, choice.method, choice.sampler, state.seed, warm_start)
                made = ledger.suggestions()[-left:]
            if left < n:
                log.warning("only %d of the %d candidates asked for were left", left, n)
            return _frame(made, Suggestion._fields)[["id", "mean", "sd"]]
        raise PoolExhaustedError(
            f"the pool is exhausted: all {len(pool):,} candidates are measured or pending; "
            "withdraw a pending one, or start a campaign with more"
        )

    def predict(self) -> pd.DataFrame:
        """The `mean` and `sd` that `auto` expects of a measurement, for every id in the pool."""
        import pandas as pd

        from matexplore.search.methods import predict

        with self._ledger() as ledger:
            state = Snapshot.of(ledger, self.seed)
        if not state.measured:
            raise InputError("nothing is measured yet, so nothing can be predicted; record a value")
        mean, sd = predict(state.knowledge(self.pool, Strategy(self.goal), self.device))
        columns = {"mean": mean.cpu().numpy(), "sd": sd.cpu().numpy()}
        return pd.DataFrame(columns, index=pd.Index(self.pool.ids, name="id"))

    def withdraw(self, *ids: str) -> None:
        """Put pending suggestions back into the pool."""
        with self._ledger(write=True) as ledger:
            for name in ids:
                ledger.withdraw(str(name))

    def observations(self, *, history: bool = False) -> pd.DataFrame:
        """Current observations, oldest first; with `history`, superseded ones too."""
        with self._ledger() as ledger:
            table = _frame(ledger.history() if history else ledger.current(), Observation._fields)
            table["property"] = ledger.property_name() or _UNNAMED
        columns = ["id", "property", "value", "sd", "status", "note", "time"]
        return table[columns + ["number", "supersedes"] * history]

    def suggestions(self) -> pd.DataFrame:
        """Every suggestion made, oldest first, with the method and sampler that really ran."""
        with self._ledger() as ledger:
            return _frame(ledger.suggestions(), Suggestion._fields).drop(columns="row")

    def status(self) -> dict[str, Any]:
        """Settings, counts, the best candidate by its mean value, and what is pending."""
        with self._ledger() as ledger:
            name, candidates = ledger.property_name(), ledger.count_candidates()
            current, suggestions = ledger.current(), ledger.suggestions()
        replicates = defaultdict(list)
        for observation in current:
            replicates[observation.id].append(observation.value)
        means = {candidate: fmean(values) for candidate, values in replicates.items()}
        best = min(means, key=lambda candidate: self.goal.loss(means[candidate]), default=None)
        shown = ("id", "formula", "mean", "sd", "method", "sampler", "time")
        pending = [{k: getattr(s, k) for k in shown} for s in suggestions if s.state == "pending"]
        return {
            "property": name,
            "goal": goal_to_dict(self.goal),
            "method": self.strategy.method,
            "sampler": self.strategy.sampler,
            "seed": self.seed,
            "n_candidates": candidates,
            "n_measured": len(means),
            "n_observations": len(current),
            "n_pending": len(pending),
            "best": None if best is None else {"id": best, "value": means[best]},
            "pending": pending,
        }

    @cached_property
    def pool(self) -> Pool:
        from matexplore.campaign.pool_storage import read_pool

        with self._database.transaction() as db:
            return read_pool(db)

    @property
    def goal(self) -> Goal:
        return self.strategy.goal

    @property
    def path(self) -> Path | None:
        return self._database.path

    def __repr__(self) -> str:
        counts = "{n_measured:,} measured and {n_pending:,} pending of {n_candidates:,}"
        return f"Campaign({self.goal}, {self.strategy.method}: {counts.format(**self.status())})"

    def _attach(self, database: Database, device: Device) -> None:
        self._database, self.device = database, device
        with self._ledger() as ledger:
            stored = ledger.settings()
        self.seed: int = stored["seed"]
        goal = goal_from_dict(stored["goal"])
        self.strategy = Strategy(goal, stored["method"], stored["sampler"])

    @contextmanager
    def _ledger(self, *, write: bool = False) -> Iterator[Ledger]:
        with self._database.transaction(write=write) as db:
            yield Ledger(db)


def _refuse_edits(ledger: Ledger, sheet: list[Measurement]) -> None:
    """In a sheet that was imported before, a changed value is no sure sign of a replicate."""
    held = {(entry.id, entry.value) for entry in ledger.history()}
    listed = {(row.id, row.value) for row in sheet}
    gone = {e.id: e.value for e in ledger.current() if (e.id, e.value) not in listed}
    for row in sheet if held & listed else []:
        if row.id in gone and (row.id, row.value) not in held:
            raise InputError(
                f"{row.origin}: {row.id!r} was {gone[row.id]:g} and is now {row.value:g}; record "
                "that row alone, with --correct unless it is a replicate, and then import again"
            )


def _frame(rows: list[Observation] | list[Suggestion], fields: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    types = {"value": "float64", "mean": "float64", "sd": "float64", "supersedes": "Int64"}
    table = pd.DataFrame(rows, columns=list(fields))
    return table.astype({field: types[field] for field in fields if field in types})
