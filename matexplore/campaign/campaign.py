"""The front door: record what was measured, and ask what to measure next.

pandas and torch are imported where they are used, so that recording and status answer at once.
"""

from __future__ import annotations

import logging
import operator
import os
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from matexplore.campaign import aims, export, intake, record, reimport, status
from matexplore.campaign.aims import Goals
from matexplore.campaign.core import CampaignCore
from matexplore.campaign.reimport import Imported, Treatment
from matexplore.campaign.settings import OwnParts, Settings
from matexplore.campaign.state import State
from matexplore.campaign.store.candidate_rows import CandidateRows
from matexplore.campaign.store.database import CAMPAIGN, Database
from matexplore.campaign.store.ledger import Observation
from matexplore.campaign.store.related_tables import related_counts, write_related
from matexplore.display import Rows, Tabular
from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.outputs import check_output
from matexplore.pool.conditions import parse_all
from matexplore.pool.filters import Filters, Texts
from matexplore.pool.listing import own_columns_of
from matexplore.schema.columns import Schema
from matexplore.search.goals import Goal
from matexplore.search.method_options import Strategy
from matexplore.tables.names import find
from matexplore.tables.read import TableSource, is_table, read_table
from matexplore.tables.write import write_table

if TYPE_CHECKING:
    import pandas as pd
    from botorch.models.model import Model
    from pymatgen.core import Structure
    from torch import Tensor

    from matexplore.campaign.loop import Oracle
    from matexplore.crystals.read import Structures
    from matexplore.devices import Device
    from matexplore.features.base import Datum, Featurizer
    from matexplore.pool.pool import Pool
    from matexplore.pool.search_space.space import SearchSpace
    from matexplore.schema.labels import Labels
    from matexplore.search.presets import Method

log = logging.getLogger(__name__)

RelatedSource: TypeAlias = "Campaign | TableSource"


class Campaign(Tabular):
    """A search of a `Pool` or `SearchSpace` for `goal`, kept in memory or in a new file at `path`.

    The goal is on `property_name`; several goals are a mapping by property. With `costs` by
    property, each one that is not the goal's may be suggested as a cheaper stand-in. Other measured
    properties are named in `properties`, or by `limits` on them, such as "density < 5". `scale` is
    "linear" or "log"; with "auto" the values decide. `method` is "auto", "discrete-bo",
    "continuous-bo" or "random", a `BayesOpt`, or a function of your own; `sampler` and `parts` vary
    "discrete-bo".

    Until there are enough measurements for a model, the picks are spread out, or follow the
    prediction that `like` names, such as "bulk_modulus". A minus sign before it reverses its order.
    `related` lists earlier campaigns or tables, as `add_related` takes them.

    Every call either takes full effect or raises and changes nothing.
    """

    core: CampaignCore  # internal: the package's other modules use it, but it is no public name

    def __init__(
        self,
        pool: Pool | SearchSpace,
        goal: Goals,
        method: str | Method = "auto",
        seed: int = 0,
        path: PathLike | None = None,
        *,
        property_name: str | None = None,
        properties: Iterable[str] = (),
        limits: Texts = (),
        scale: str = "auto",
        sampler: str | None = None,
        parts: Iterable[str] = (),
        like: str | None = None,
        costs: Mapping[str, float] | None = None,
        related: Iterable[RelatedSource] | RelatedSource = (),
        device: Device = None,
    ) -> None:
        from matexplore.pool.predictions import spelt_like
        from matexplore.pool.search_space.candidates import empty_pool
        from matexplore.pool.search_space.space import SearchSpace

        pool = empty_pool(pool) if isinstance(pool, SearchSpace) else pool
        goals = aims.named(goal, property_name)
        first_goal = next(iter(goals.values()))
        strategy = Strategy(first_goal, method, sampler=sampler, parts=tuple(parts))
        strategy.check_size(len(pool), len(pool.feature_names), measurements=0)
        strategy.check_cheap_labels(bool(pool.cheap_labels))
        if path is not None:
            check_output(path, CAMPAIGN)
        if len(pool) > 1:
            pool.check_varies()
        settings = Settings(
            strategy, operator.index(seed), limits=parse_all(limits), like=spelt_like(pool, like)
        )
        own_parts = OwnParts(tuple(goals.values()), method, pool.own_featurizer)
        self.core = CampaignCore(Database(), own_parts, device)
        self.core.initialize(
            pool, settings, goals, properties=_as_names(properties), costs=costs or {}, scale=scale
        )
        is_one_source = isinstance(related, str | os.PathLike | Campaign) or is_table(related)
        sources: Any = [related] if is_one_source else related
        for source in sources:
            self.add_related(source)
        if path is not None:
            self.save(path)

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        goal: Goals | None = None,
        method: Method | None = None,
        featurizer: Featurizer | None = None,
        device: Device = None,
    ) -> Self:
        """Go on with a stored campaign.

        A file holds only the label of your own `goal`, `method` or `featurizer`, so give those
        again. Without them you can still record, export and see the status.
        """
        campaign = cls.__new__(cls)
        database = Database(path)
        goals = () if goal is None else tuple(aims.named(goal, property_name=None).values())
        campaign.core = CampaignCore(database, OwnParts(goals, method, featurizer), device)
        with campaign.core.ledger() as ledger:
            stored = ledger.settings()  # refuses a file that is no campaign
        stored_goals = stored.goals.values()
        is_other_method = method not in (None, stored.strategy.method)
        if is_other_method or any(given not in stored_goals for given in goals):
            label = stored.strategy.label if is_other_method else ", ".join(map(str, stored_goals))
            raise InputError(f"{path}: was made with {label!r}; give an object of that label")
        return campaign

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the campaign to a new file, and keep it there from now on.

        With `force` it replaces a file of that name.
        """
        self.core.database = self.core.database.copy_to(path, force)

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
        "impossible" (it never is), or a mapping from property to result, in which NAME_sd is an
        error bar. A DataFrame is read like a results table. With `correct`, each supersedes its
        id's latest value, which stays in the history.

        In place of an id may stand a formula, or a recipe such as "T=455, t=2". In a pool made from
        a table, one that is new joins the pool.
        """
        with self.core.ledger(write=True) as ledger:
            before = ledger.count_observations()
            if not is_table(values):
                rows = intake.from_mapping(ledger, self.core.stored_pool, values, sd=sd, note=note)
            elif sd is not None or note:
                raise InputError("a DataFrame holds its sd and note as columns; add them there")
            else:
                rows = intake.from_table(ledger, self.core.stored_pool, read_table(values))
            record.results(ledger, self.core.stored_pool, rows, correct=correct)
        record.warn_of_far_values(self.core.state(), before)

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
        with self.core.ledger(write=True) as ledger:
            before = ledger.count_observations()
            for name in _as_names(properties):
                if not find(intake.cheap_labels(ledger), name):
                    record.property_number(ledger, name)
            given = intake.from_table(
                ledger, self.core.stored_pool, table, skip_unknown=skip_unknown
            )
            rows, updated = intake.less_cheap_labels(ledger, self.core.stored_pool, given)
            added, skipped = reimport.import_sheet(ledger, rows, table, treat_as)
            self.core.stored_pool.reconsider(ledger, [row.property for row in rows])
        record.warn_of_far_values(self.core.state(), before)
        return Imported(added + updated, skipped)

    def retract(
        self, name: str, value: float | str | None = None, *, property_name: str | None = None
    ) -> Observation:
        """Take back an id's latest result, or the one with this value. It stays in the history."""
        with self.core.ledger(write=True) as ledger:
            name = intake.meant_id(ledger, self.core.stored_pool, str(name))
            retracted = record.retract(ledger, name, value, property_name)
            self.core.stored_pool.reconsider(ledger, [ledger.properties()[retracted.property]])
        return retracted

    def suggest(
        self, n: int = 1, *, like: str | None = None, same: str | None = None
    ) -> pd.DataFrame:
        """The next `n` candidates, or all that are left, which then count as pending.

        They are chosen together, and with what is pending in mind. The columns are `id`, those of
        `predict` that come before `measured`, and the formula and settings to make. Predictions
        are NaN where the method makes none. `like` is as in `Campaign`, for this call alone.

        With costs, `property` says what to measure; the predictions are always of the goal's. All
        the candidates share one value, which the model chooses, of the setting that `same` names.
        """
        import pandas as pd

        state, chosen, columns, asked = self.core.pick(n, like=like, same=same)
        if state.has_error_bars:  # so that `status` has the model's view of the best
            self.core.assessed()
        if len(chosen) < n:
            log.warning("only %d of the %d candidates asked for were left", len(chosen), n)
        table = pd.DataFrame({"id": chosen.ids, **columns})
        table = table.assign(property=asked) if state.fidelities else table
        return export.with_recipes(table, state.recipes(chosen))

    def run(
        self,
        oracle: Oracle,
        trials: int = 30,
        batch: int = 1,
        *,
        jobs: int | None = 1,
        same: str | None = None,
        stop_at: float | None = None,
        competitors: Structures | None = None,
        allow_changed: bool = False,
    ) -> pd.DataFrame:
        """Make `trials` measurements with `oracle`, and return them as `observations` does.

        `oracle(candidate)` gets a `Candidate`, and returns anything that `record` takes as a
        result. An exception, NaN or None is a failed run, which this loop does not try again; but
        an oracle that only raises stops the loop with an error. Suggestions come `batch` at a time,
        alike in `same`. `jobs` measurements run at once: in threads, or on the cluster that
        `workers` names, where None means as many as it has threads. The loop ends early once
        `chance_of_better` is at most `stop_at`.

        With a `Calculator`, `competitors` are the known compounds from which `e_above_hull`
        follows. A calculator or program that has changed is refused, unless you `allow_changed`.

        Each result is stored at once. If the loop is interrupted, the same call finishes it.
        """
        from matexplore.campaign import loop

        plan = loop.Plan(
            trials=operator.index(trials),
            batch=operator.index(batch),
            jobs=None if jobs is None else operator.index(jobs),
            same=same,
            stop_at=stop_at,
            competitors=competitors,
            allow_changed=allow_changed,
        )
        _, after = loop.run(self, oracle, plan)
        with self.core.ledger() as ledger:
            return export.observations(ledger, history=False, after=after)

    def front(self) -> pd.DataFrame:
        """The measured Pareto front: the `id`, each goal's value, and the recipe.

        A member has a result for every goal, and is known to keep the filters and limits. While
        none is known to keep the limits, those that may do so count. Where values have error bars,
        the members are chosen by the model's estimates.
        """
        state = self.core.state()
        if state.has_error_bars and not state.has_absent_goal:
            state = self.core.assessed()
        with self.core.ledger() as ledger:
            return export.front(ledger, state)

    def chance_of_better(self, margin: float | None = None) -> float | None:
        """The probability that a better candidate is left; None until a model can steer.

        It must keep the limits and beat the best by `margin`, by default the campaign's. With a
        window it must lie in that, and with several goals join the front.
        """
        if margin is None:
            return self.core.assessed().chance_of_better
        state, advisor = self.core.consult()
        checked = replace(state.settings, margin=margin)
        return advisor.chance_of_better(state, checked.margin)

    def model(self) -> Model:
        """The BoTorch model of the campaign's method, fitted to the results so far.

        It reads the candidates as `inputs()` gives them. It has an output for each goal, then for
        each measured limit and each cheaper measurement. With several, `names` lists them, and
        `models` holds the model of each.
        """
        state, advisor = self.core.consult()
        return advisor.model(state)

    def inputs(self) -> Tensor:
        """(candidates, d): the pool as `model()` reads it, in the order of `pool.ids`."""
        state, advisor = self.core.consult()
        return advisor.inputs(state)

    def predict(self, property_name: str | None = None) -> pd.DataFrame:
        """What the model expects of a measurement of every id; by default of the goal's property.

        `low` to `high` is the 90% interval, and `mean` is as likely to be too high as too low.
        `chance` is the probability of lying in the window, or else of beating the best so far,
        while keeping the limits. Each further goal or limit has `NAME_mean`, `NAME_low` and
        `NAME_high`. Once a run has failed, `chance_of_success` is that of getting a result at all.
        `measured` is the mean value recorded, and `bound` is the result of an id that has no value.
        `excluded` marks what the filters leave out. The formula and settings come last.
        """
        state, advisor = self.core.consult()
        recipes = state.recipes(advisor.pool)
        stored = {name: cells[: state.candidates] for name, cells in recipes.items()}
        return export.with_recipes(advisor.predictions(state, property_name), stored)

    def add(
        self, candidates: Pool | Structures | TableSource, *, sheet: str | None = None
    ) -> Imported:
        """Add structures, a table or a pool, in the feature space that the campaign began with.

        Candidates that the pool already holds are skipped.
        """
        from matexplore.pool.add import described

        while True:  # no lock is held while structures are featurised
            pool = self.pool
            more, count = described(pool, candidates, sheet, self.core.featurize)
            with self.core.ledger(write=True) as ledger:
                # If a table's pool has changed meanwhile, the new ids may clash, so start again.
                if pool.is_from_structures or self.core.stored_pool.get(ledger) is pool:
                    added = 0 if more is None else self.core.stored_pool.add(ledger, more)
                    return Imported(added, count - added)

    def widen(self, space: SearchSpace) -> None:
        """Go on in another search space, with other ranges, choices, ingredients or rules.

        It has the same settings as the last. Every result still teaches the model, but one that
        lies outside cannot be the best.
        """
        with self.core.ledger(write=True) as ledger:
            if not ledger.has_space():
                raise InputError("this campaign has a pool, and no search space; add candidates")
            self.core.stored_pool.widen(ledger, space)
            self.core.stored_pool.has_room(ledger, self.core.stored_pool.apply_columns(ledger))

    def add_related(self, source: RelatedSource, *, name: str | None = None) -> int:
        """Learn from an earlier campaign, its file, or a table of results. Returns their number.

        Their candidates need not be in this pool, and their values may be on another scale. They
        steer the search as far as its own results bear them out, and never count as its best.
        `name` is by default the file's, and results under a name replace any earlier ones.
        """
        from matexplore.campaign import related

        with self.core.ledger() as ledger:
            taken = list(related_counts(ledger.db))
        results = related.results_of(source, self)
        with self.core.ledger(write=True) as ledger:
            write_related(ledger.db, name or related.name_of(source, taken), results)
            ledger.keep(related_revision=uuid.uuid4().hex, assessment={})
        return len(results)

    def add_cheap_label(self, name: str, labels: Labels | pd.Series = None) -> None:
        """Give the campaign an estimate of the property, as `Pool.with_cheap_label` does."""
        with self.core.ledger(write=True) as ledger:
            self.core.stored_pool.add_cheap_label(ledger, name, labels)

    def set_roles(self, roles: Mapping[str, str]) -> None:
        """Give columns of the pool's table other roles, as in {"batch": "note"}.

        The features are made anew. The candidates, their ids and all results stay.
        """
        with self.core.ledger(write=True) as ledger:
            self.core.stored_pool.set_roles(ledger, roles)

    def set_goal(
        self,
        goal: Goals | None = None,
        *,
        property_name: str | None = None,
        limits: Texts | None = None,
        scale: str | None = None,
        costs: Mapping[str, float] | None = None,
        margin: float | None = None,
    ) -> None:
        """Change the goals, a single goal's property, the goals' scale, the limits or the costs.

        What is not given stays, as do all data. `margin` is that of `chance_of_better`.
        """
        goals = None if goal is None else aims.named(goal, property_name)
        with self.core.ledger(write=True) as ledger:
            aims.change(ledger, goals, property_name=property_name, costs=costs, margin=margin)
            settings = ledger.settings()
            if settings.limits or limits or settings.others or ledger.held_goals():
                kept = settings.limits if limits is None else parse_all(limits)
                ledger.store(replace(settings, limits=kept))
                self.core.stored_pool.adopt_aims(ledger)
            aims.check(ledger)
            ledger.redirect_pending()
            if scale is not None:
                for number in settings.goals:
                    ledger.set_scale(number, str(scale))
            ledger.settle()
        if goals:
            own_parts = self.core.own_parts
            self.core.own_parts = replace(own_parts, goals=own_parts.goals + tuple(goals.values()))

    def filter(
        self, *, exclude: Texts = (), require: Texts = (), where: Texts = (), clear: bool = False
    ) -> int:
        """Suggest only what has none of the elements `exclude`, all of `require`, and pool columns
        that keep `where`, such as "cost < 100". Returns how many candidates pass.

        These add to the filters so far, or with `clear` replace them.
        """
        with self.core.ledger(write=True) as ledger:
            settings = ledger.settings()
            filters = (Filters() if clear else settings.filters).plus(exclude, require, where)
            ledger.store(replace(settings, filters=filters))
            excluded = self.core.stored_pool.apply_columns(ledger)
            if not self.core.stored_pool.has_room(ledger, excluded):
                raise InputError(f"no candidate passes the filters ({filters}); loosen them")
            barred = [entry.id for entry in State.of(ledger).pending if excluded[entry.row]]
        if barred:
            log.warning("still pending, though filtered out: %s", ", ".join(map(repr, barred)))
        return excluded.count(0)

    def reserve(self, *ids: str) -> None:
        """Count candidates of your own choice as pending, unless they are that or measured.

        A recipe may stand for an id, as in `record`.
        """
        with self.core.ledger(write=True) as ledger:
            meant = [intake.meant_id(ledger, self.core.stored_pool, str(name)) for name in ids]
            state = State.of(ledger)
            rows = dict.fromkeys(map(ledger.row_of, meant))
            no_prediction = [None, None, None, None]  # the mean, sd, low and high
            picks = [(row, state.asked[0], no_prediction) for row in rows if row not in state.taken]
            if picks:
                ledger.suggest(
                    picks,
                    method="reserved",
                    sampler=None,
                    seed=state.seed,
                    warm_start=state.warm_start,
                )

    def withdraw(self, *ids: str) -> None:
        """Put pending suggestions back into the pool."""
        with self.core.ledger(write=True) as ledger:
            for name in ids:
                ledger.withdraw(intake.meant_id(ledger, self.core.stored_pool, str(name)))

    def observations(self, *, history: bool = False) -> pd.DataFrame:
        """Current observations, oldest first; with `history`, superseded and retracted ones too.

        The `status` of a result such as "<5" is "upper bound", and that of ">5" is "lower bound".
        `time` is when it was recorded, and `date` is from its table. The recipes come last.
        """
        with self.core.ledger() as ledger:
            return export.observations(ledger, history)

    def export(
        self,
        path: PathLike | None = None,
        *,
        history: bool = False,
        predictions: bool = False,
        front: bool = False,
        property_name: str | None = None,
        force: bool = False,
    ) -> pd.DataFrame:
        """The observations, `predictions` or `front` as a table for people, written to any `path`.

        Without `force` it replaces only an earlier such table that nobody has worked on.
        """
        if sum([history, predictions, front]) > 1 or (property_name and not predictions):
            raise InputError(
                "give one of --history, --front and --predictions; --property is for the last"
            )
        kind = export.FRONT if front else export.RESULTS
        if predictions:
            kind = export.PREDICTIONS
        if path is not None:
            with self.core.ledger() as ledger:
                sheet = path if ledger.imported_from(Path(path).name) else None
            check_output(path, kind, [self.path, sheet], force)
        if predictions:
            table = self.predict(property_name).reset_index()
        elif front:
            table = self.front()
        else:
            table = export.with_signs(self.observations(history=history))
        if path is not None:
            write_table(table, path, kind, force)
        return table

    def structure(self, name: str) -> Structure | None:
        """A candidate's crystal, as it was written; None if the campaign holds none."""
        from matexplore.crystals.cell import structure_from_json

        with self.core.ledger() as ledger:
            text = ledger.structure(ledger.row_of(str(name)))
        return None if text is None else structure_from_json(text)

    def write_structures(
        self, ids: Iterable[str], folder: PathLike, *, force: bool = False
    ) -> None:
        """Write FOLDER/ID/POSCAR for each id; or structure.cif, for partial occupancies."""
        with self.core.ledger() as ledger:
            export.write_structures(ledger, map(str, ids), folder, force)

    def relaxed(self) -> dict[str, Structure]:
        """The crystals that loops have relaxed, by id. Their `properties` hold their results."""
        with self.core.ledger() as ledger:
            return export.relaxed(ledger)

    def export_relaxed(self, path: PathLike, *, force: bool = False) -> int:
        """Write those crystals with their results as extended XYZ, and return their number."""
        check_output(path, export.RELAXED, [self.path], force)
        return export.write_relaxed(self.relaxed(), path, force)

    def settings(self, name: str) -> dict[str, Datum]:
        """A candidate's own columns, such as its recipe or formula, without measured properties."""
        with self.core.ledger() as ledger:
            candidate = CandidateRows(ledger, [ledger.row_of(str(name))])
            columns = own_columns_of(candidate, ledger.measured_names())
        return {key: cells[0] for key, cells in columns.items()}

    def suggestions(self) -> pd.DataFrame:
        """Every suggestion made, oldest first, with the method and sampler that really ran."""
        with self.core.ledger() as ledger:
            return export.suggestions(ledger)

    def status(self) -> dict[str, Any]:
        """Settings, counts, the best candidate and what is pending.

        A value with an error bar counts as the model's estimate, after `suggest` or
        `chance_of_better`. Until then it is moved toward the mean of all values.
        """
        state, recipes = self.core.state_and_pending_recipes()
        return status.facts(state, recipes)

    @property
    def space(self) -> SearchSpace | None:
        """The search space, if the candidates are drawn from one."""
        with self.core.ledger() as ledger:
            return self.core.stored_pool.space(ledger)

    @property
    def pool(self) -> Pool:
        """The candidates, with any that have been added."""
        with self.core.ledger() as ledger:
            return self.core.stored_pool.get(ledger)

    @property
    def schema(self) -> Schema:
        """The role of each column of the pool's table, with the reason for it."""
        with self.core.ledger() as ledger:
            return ledger.schema()

    @property
    def strategy(self) -> Strategy:
        return self.core.state().settings.strategy

    @property
    def goal(self) -> Goal:
        """What the campaign is after; of several goals, the first."""
        return self.strategy.goal

    @property
    def goals(self) -> dict[str, Goal]:
        """Every goal, by the name of its property."""
        state = self.core.state()
        return {state.name(number): goal for number, goal in state.goals.items()}

    @property
    def seed(self) -> int:
        return self.core.state().settings.seed

    @property
    def path(self) -> Path | None:
        """Its file; None while it lives in memory."""
        return self.core.database.path

    @property
    def device(self) -> Device:
        return self.core.device

    @device.setter
    def device(self, device: Device) -> None:
        self.core.device = device

    def _tables(self) -> list[Rows]:
        state, recipes = self.core.state_and_pending_recipes()
        return status.tables(state, recipes)


def _as_names(names: Iterable[str]) -> Iterable[str]:
    """A lone string is one name, and not a sequence of letters."""
    return [names] if isinstance(names, str) else names
