"""The front door: record what was measured, and ask what to measure next.

pandas and torch are imported where they are used, so that recording and status answer at once.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from matexplore.campaign import intake, record, sheets, status
from matexplore.campaign.candidates import Candidates
from matexplore.campaign.settings import Settings
from matexplore.campaign.sheets import Imported, Treatment
from matexplore.campaign.state import State
from matexplore.campaign.status import Recipes
from matexplore.campaign.store.database import CAMPAIGN, Database
from matexplore.campaign.store.ledger import Ledger, Observation, Suggestion
from matexplore.display import Rows, Tabular
from matexplore.errors import InputError
from matexplore.files import PathLike, check_output
from matexplore.pool.conditions import parse_all
from matexplore.pool.filters import Filters, Texts
from matexplore.search.goals import Goal
from matexplore.search.presets import Strategy
from matexplore.tables.names import find
from matexplore.tables.read import TableSource, is_table, read_table
from matexplore.tables.results import BOUND_STATUSES, RETRACTED

if TYPE_CHECKING:
    import pandas as pd

    from matexplore.campaign.recommend import Advisor
    from matexplore.crystals.read import Structures
    from matexplore.devices import Device
    from matexplore.pool.pool import Pool

log = logging.getLogger(__name__)

MAX_BATCH = 10_000


class Campaign(Tabular):
    """A search of `pool` for `goal`, kept in memory, or in a new file at `path`.

    The goal is on `property_name`. Other measured properties are named in `properties`, or by
    `limits` on them, such as "density < 5". `scale` is "linear" or "log"; with "auto" the values
    decide.

    Every call either takes full effect or raises and changes nothing.
    """

    _database: Database
    _candidates: Candidates
    _advisor: Advisor | None = None

    def __init__(
        self,
        pool: Pool,
        goal: Goal,
        method: str = "auto",
        seed: int = 0,
        path: PathLike | None = None,
        *,
        property_name: str | None = None,
        properties: Iterable[str] = (),
        limits: Texts = (),
        scale: str = "auto",
        sampler: str | None = None,
        parts: Iterable[str] = (),
        device: Device = None,
    ) -> None:
        strategy = Strategy(goal, method, sampler, tuple(parts))
        strategy.check_size(len(pool), len(pool.feature_names), measurements=0)
        if path is not None:
            check_output(path, CAMPAIGN)
        if len(pool) > 1:
            pool.check_varies()
        settings = Settings(strategy, operator.index(seed), limits=parse_all(limits))
        self._database, self._candidates, self.device = Database(), Candidates(), device
        with self.ledger(write=True) as ledger:
            ledger.add_property(property_name or None)
            for name in [properties] if isinstance(properties, str) else properties:
                if not ledger.find_property(name):
                    ledger.add_property(name)
            ledger.store(settings)
            ledger.set_scale(settings.property, scale)
            self._candidates.put(ledger, pool, range(len(pool)))
            if settings.limits:
                self._candidates.adopt_limits(ledger)
            ledger.settle()
        if path is not None:
            self.save(path)

    @classmethod
    def open(cls, path: PathLike, *, device: Device = None) -> Self:
        campaign = cls.__new__(cls)
        campaign._database, campaign.device = Database(path), device
        campaign._candidates = Candidates()
        with campaign.ledger() as ledger:
            ledger.settings()  # refuses a file that is no campaign
        return campaign

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the campaign to a new file, and keep it there from now on.

        With `force` it replaces a file of that name.
        """
        self._database = self._database.copy_to(path, force)

    def record(
        self,
        values: Mapping[str, Any] | pd.Series | pd.DataFrame,
        *,
        sd: float | Mapping[str, float] | None = None,
        note: str = "",
        correct: bool = False,
    ) -> None:
        """Add a result for each id. A second one for the same id is a replicate.

        A result is a number, a bound such as "<1e-10", "failed" (it may be suggested again),
        "impossible" (it never is), or a mapping from property to result. A DataFrame is read like
        a results table. With `correct`, each supersedes its id's latest value, which stays in the
        history.

        In place of an id may stand a formula, or a recipe such as "T=455, t=2". In a pool made from
        a table, one that is new joins the pool.
        """
        with self.ledger(write=True) as ledger:
            if not is_table(values):
                rows = intake.from_mapping(ledger, self._candidates, values, sd, note)
            elif sd is not None or note:
                raise InputError("a DataFrame holds its sd and note as columns; add them there")
            else:
                rows = intake.from_table(ledger, self._candidates, read_table(values))
            rows, _ = intake.less_cheap_labels(ledger, self._candidates, rows)
            record.record(ledger, rows, correct)
            self._reconsider(ledger, [row.property for row in rows])

    def record_table(
        self,
        table: TableSource,
        *,
        properties: Iterable[str] = (),
        treat_as: Treatment | None = None,
        sheet: str | None = None,
        skip_unknown: bool = False,
    ) -> Imported:
        """Add the results in a file or DataFrame, except those that the campaign has already seen.

        The columns of the campaign's properties are read, and those of any new `properties`.
        Changed rows need `treat_as`: "corrections" supersede what they change, and as "replicates"
        a row is skipped only if a file of this name has brought it. `sheet` names a worksheet.
        With `skip_unknown`, rows that are not in the pool and cannot join it are passed over.
        """
        table = read_table(table, sheet)
        with self.ledger(write=True) as ledger:
            for name in [properties] if isinstance(properties, str) else properties:
                if not find(intake.cheap_labels(ledger), name):
                    record.property_number(ledger, name)
            given = intake.from_table(ledger, self._candidates, table, skip_unknown)
            rows, updated = intake.less_cheap_labels(ledger, self._candidates, given)
            added, skipped = sheets.import_sheet(ledger, rows, table, treat_as)
            self._reconsider(ledger, [row.property for row in rows])
        return Imported(added + updated, skipped)

    def retract(
        self, name: str, value: float | str | None = None, *, property_name: str | None = None
    ) -> Observation:
        """Take back an id's latest result, or the one with this value. It stays in the history."""
        with self.ledger(write=True) as ledger:
            retracted = record.retract(ledger, str(name), value, property_name)
            self._reconsider(ledger, [ledger.properties()[retracted.property]])
        return retracted

    def suggest(self, n: int = 1) -> pd.DataFrame:
        """The next `n` candidates, or all that are left, which then count as pending.

        They are chosen together, and with what is pending in mind. The columns are `id`, those of
        `predict` up to the limited properties, and the formula and settings to make. Predictions
        are NaN where the method makes none.
        """
        import pandas as pd

        if not 1 <= n <= MAX_BATCH:
            raise InputError(f"cannot suggest {n} candidates; ask for 1 to {MAX_BATCH:,}")
        while True:  # no lock is held during the computation, so another writer may undo it
            state, advisor = self.consult()
            choice = advisor.choose(state, n)
            columns = advisor.columns(state, choice.outlook, len(choice.rows))
            with self.ledger(write=True) as ledger:
                if state.still_allows(choice.rows, State.of(ledger)):
                    stored = (columns[key].tolist() for key in ("mean", "sd", "low", "high"))
                    picks = zip(choice.rows, zip(*stored, strict=True), strict=True)
                    how = choice.method, choice.sampler, state.seed, choice.warm_start
                    ledger.suggest(picks, *how)
                    break
        if len(choice.rows) < n:
            log.warning("only %d of the %d candidates asked for were left", len(choice.rows), n)
        chosen = advisor.pool.take(choice.rows)
        return _with_recipes(pd.DataFrame({"id": chosen.ids, **columns}), state.recipes(chosen))

    def predict(self, property_name: str | None = None) -> pd.DataFrame:
        """What `auto` expects of a measurement of every id; by default of the goal's property.

        `low` to `high` is the 90% interval, and `mean` is as likely to be too high as too low.
        `chance` is the probability of lying in the window, or else of beating the best so far,
        while keeping the limits. Each limited property has `NAME_mean`, `NAME_low` and `NAME_high`.
        `measured` is the mean value recorded, and `bound` is the result of an id that has no value.
        `excluded` marks what the filters leave out. The formula and settings come last.
        """
        state, advisor = self.consult()
        return _with_recipes(advisor.predictions(state, property_name), state.recipes(advisor.pool))

    def add(
        self, candidates: Pool | Structures | TableSource, *, sheet: str | None = None
    ) -> Imported:
        """Add structures, a table or a pool, in the feature space that the campaign began with.

        Candidates that the pool already holds are skipped.
        """
        from matexplore.pool.add import described

        while True:  # no lock is held while structures are featurised
            more, count = described(pool := self.pool, candidates, sheet, self.device)
            with self.ledger(write=True) as ledger:
                if pool.featurizer or self._candidates.get(ledger) is pool:  # else ids may clash
                    added = 0 if more is None else self._candidates.add(ledger, more)
                    return Imported(added, count - added)

    def set_goal(
        self,
        goal: Goal | None = None,
        *,
        property_name: str | None = None,
        limits: Texts | None = None,
        scale: str | None = None,
    ) -> None:
        """Change the goal, its property, that property's scale or the limits.

        What is not given stays, as do all data.
        """
        with self.ledger(write=True) as ledger:
            settings = ledger.settings()
            number = settings.property
            if property_name is not None:
                is_unnamed = ledger.properties()[number] is None
                if is_unnamed and goal is None and not ledger.find_property(property_name):
                    ledger.name_property(number, property_name)
                number = record.property_number(ledger, property_name)
            strategy = replace(settings.strategy, goal=goal or settings.strategy.goal)
            kept = settings.limits if limits is None else parse_all(limits)
            ledger.store(replace(settings, strategy=strategy, property=number, limits=kept))
            if settings.limits or kept:
                self._candidates.adopt_limits(ledger)
            ledger.redirect_pending(number)
            if scale is not None:
                ledger.set_scale(number, scale)
            ledger.settle()

    def filter(
        self, *, exclude: Texts = (), require: Texts = (), where: Texts = (), clear: bool = False
    ) -> int:
        """Suggest only what has none of the elements `exclude`, all of `require`, and pool columns
        that keep `where`, such as "cost < 100". Returns how many candidates pass.

        These add to the filters so far, or with `clear` replace them.
        """
        with self.ledger(write=True) as ledger:
            settings = ledger.settings()
            filters = (Filters() if clear else settings.filters).plus(exclude, require, where)
            ledger.store(replace(settings, filters=filters))
            if 0 not in (excluded := self._candidates.rule_out(ledger)):
                raise InputError(f"no candidate passes the filters ({filters}); loosen them")
            barred = [entry.id for entry in State.of(ledger).pending if excluded[entry.row]]
        if barred:
            log.warning("still pending, though filtered out: %s", ", ".join(map(repr, barred)))
        return excluded.count(0)

    def reserve(self, *ids: str) -> None:
        """Count candidates of your own choice as pending, unless they are that or measured."""
        with self.ledger(write=True) as ledger:
            state = State.of(ledger)
            rows = dict.fromkeys(ledger.row_of(str(name)) for name in ids)
            if picks := [(row, [None] * 4) for row in rows if row not in state.taken]:
                ledger.suggest(picks, "reserved", None, state.seed, state.warm_start)

    def withdraw(self, *ids: str) -> None:
        """Put pending suggestions back into the pool."""
        with self.ledger(write=True) as ledger:
            for name in ids:
                ledger.withdraw(str(name))

    def observations(self, *, history: bool = False) -> pd.DataFrame:
        """Current observations, oldest first; with `history`, superseded and retracted ones too.

        The `status` of a result such as "<5" is "upper bound", and that of ">5" is "lower bound".
        `time` is when it was recorded, and `date` is from its table. The recipes come last.
        """
        with self.ledger() as ledger:
            table = _frame(ledger.history() if history else ledger.current(), Observation._fields)
            for sign, label in BOUND_STATUSES.items():
                table.loc[table["bound"] == sign, "status"] = label
            table.loc[table["number"].isin(ledger.retracted()), "status"] = RETRACTED
            state = State.of(ledger)
            recipes = status.recipes(ledger, state, table["row"].tolist())
        table["property"] = table["property"].map(state.name)
        columns = ["id", "property", "value", "sd", "status", "note", "time"]
        columns += ["number", "supersedes"] * history + ["date"] * bool(table["date"].any())
        return _with_recipes(table[columns], recipes)

    def suggestions(self) -> pd.DataFrame:
        """Every suggestion made, oldest first, with the method and sampler that really ran."""
        with self.ledger() as ledger:
            return _frame(ledger.suggestions(), Suggestion._fields).drop(columns="row")

    def status(self) -> dict[str, Any]:
        """Settings, counts, the best candidate by its mean value, and what is pending."""
        return status.facts(*self._standing())

    def snapshot(self) -> State:
        with self.ledger() as ledger:
            return State.of(ledger)

    def consult(self) -> tuple[State, Advisor]:
        """The state, and an advisor on the pool as it is at that same moment."""
        from matexplore.campaign.recommend import Advisor

        with self.ledger() as ledger:
            state, pool = State.of(ledger), self._candidates.get(ledger)
        if self._advisor is None or self._advisor.pool is not pool:
            self._advisor = Advisor(pool, self.device)
        return state, self._advisor

    @property
    def pool(self) -> Pool:
        with self.ledger() as ledger:
            return self._candidates.get(ledger)

    @property
    def strategy(self) -> Strategy:
        return self.snapshot().settings.strategy

    @property
    def goal(self) -> Goal:
        return self.strategy.goal

    @property
    def seed(self) -> int:
        return self.snapshot().settings.seed

    @property
    def path(self) -> Path | None:
        return self._database.path

    def _tables(self) -> list[Rows]:
        return status.tables(*self._standing())

    def _standing(self) -> tuple[State, Recipes]:
        """The state, and the settings of the pending suggestions."""
        with self.ledger() as ledger:
            state = State.of(ledger)
            rows = [entry.row for entry in state.pending] if ledger.layout().settings else []
            return state, status.recipes(ledger, state, rows)

    def _reconsider(self, ledger: Ledger, measured: Iterable[str | None]) -> None:
        """A measurement of a limited property outranks the pool's column of that name."""
        limited = [limit.name for limit in ledger.settings().limits]
        if any(name and find(limited, name) for name in set(measured)):
            self._candidates.rule_out(ledger, warn=False)

    @contextmanager
    def ledger(self, *, write: bool = False) -> Iterator[Ledger]:
        """One transaction, for matexplore's own modules."""
        with self._database.transaction(write=write) as db:
            yield Ledger(db)


def _with_recipes(table: pd.DataFrame, recipes: Recipes) -> pd.DataFrame:
    import pandas as pd

    named = pd.DataFrame(status.beside(table.columns, recipes), index=table.index)
    return pd.concat([table, named], axis=1) if recipes else table


def _frame(rows: list[Observation] | list[Suggestion], fields: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    types = dict.fromkeys(["value", "mean", "sd", "low", "high"], "float64")
    types["supersedes"] = "Int64"
    table = pd.DataFrame(rows, columns=list(fields))
    return table.astype({field: types[field] for field in fields if field in types})
