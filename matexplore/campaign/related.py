"""Taking in the results of related campaigns and sheets, and giving them the pool's features.

Each result is stored with what says which candidate it is: its settings, or the features of its
crystal, or an id of this pool.
"""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.related_tables import MAX_RESULTS, RelatedResult
from matexplore.errors import InputError
from matexplore.features.base import FEATURES, Block, Datum
from matexplore.features.table import unreadable_formulas
from matexplore.files import is_database
from matexplore.messages import held_back
from matexplore.pool.add import joined
from matexplore.pool.from_table import candidates_like
from matexplore.pool.matching import named_in
from matexplore.pool.molecule_names import as_in_pool
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import check_values
from matexplore.pool.search_space.mixture import Mixture
from matexplore.schema.columns import FORMULA, INPUT_ROLES, NUMBER
from matexplore.schema.results import sheet_of, value_columns
from matexplore.schema.sheets import Keys, keys_in, predicted_columns
from matexplore.search.goals import Maximize, Minimize
from matexplore.search.problem import MIN_MEASURED
from matexplore.tables.names import find, listed
from matexplore.tables.read import read_table
from matexplore.tables.results import UNNAMED, Measurement
from matexplore.tables.table import Table, as_column

if TYPE_CHECKING:
    from matexplore.campaign.campaign import Campaign

log = logging.getLogger(__name__)

_IDS = "\0related"  # no id or column of the user's begins so

Featurize = Callable[[Mapping[str, Any]], Pool]  # from structures by id


def name_of(source: object, taken: Sequence[str]) -> str:
    """A file's, with its folder's, since every year may have its results.csv."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    if not isinstance(path, str | os.PathLike):
        return f"related {len(taken) + 1}"
    folder = "" if Path(path).resolve().parent == Path.cwd() else Path(path).resolve().parent.name
    worksheet = source.worksheet if isinstance(source, Table) else ""
    return "/".join(filter(None, [folder, Path(path).name, worksheet]))


def results_of(source: Any, campaign: Campaign) -> list[RelatedResult]:
    """From another campaign, its file or a table, for the properties of `campaign`."""
    if isinstance(source, str | os.PathLike) and is_database(Path(source)):
        if campaign.path is not None and campaign.path.samefile(source):
            raise InputError(f"{source}: a campaign cannot be related to itself")
        source = campaign.open(source)
    if isinstance(source, type(campaign)):
        return _from_campaign(campaign.core.state(), campaign.pool, source, campaign.core.featurize)
    table = read_table(source)
    with campaign.core.ledger() as ledger:
        return _from_table(ledger, campaign.core.stored_pool.get(ledger), table)


def _from_table(ledger: Ledger, pool: Pool, table: Table) -> list[RelatedResult]:
    """Columns named like the campaign's properties are read; or else its one column of values."""
    table = table.without(predicted_columns(table))
    names = ledger.measured_names()
    with held_back("schema", is_dropped=True):
        keys = keys_in(pool.schema, table, names, ledger.has_id)
        shared = [name for name in names if table.find(name)]
        if table.find("property") and table.find(UNNAMED):  # an export
            stated = dict.fromkeys(table.text(table.find("property") or ""))
            shared = [name for name in names if find(stated, name)]
            main, *others = [*shared, *(name for name in stated if not find(shared, name))]
        else:
            main, *others = shared or [_only_values(table, keys)]
        sheet = sheet_of(table, keys.id, main, others, keys.apart)
    goal = ledger.properties()[ledger.asked()[0]] or ""
    if goal and not shared:
        _announce_stand_in(table.origin, main, is_reversed=False)
    owners = {name: name for name in shared} or {main: goal}
    pairs = [
        (row, replace(result, property=owners[result.property or main]))
        for row, result in zip(sheet.rows, sheet.measurements, strict=True)
        if (result.property or main) in owners
    ]
    candidates = _candidates(pool, table, keys, [row for row, _ in pairs])
    return _kept(table.origin, candidates, [result for _, result in pairs])


def _from_campaign(
    ours: State, pool: Pool, other: Campaign, featurize: Featurize
) -> list[RelatedResult]:
    """Its results for our properties; or if it has none, those of its own goal.

    They then count for our goal, and are negated if the two seek opposite extremes.
    """
    state = other.core.state()
    theirs = other.pool
    origin = str(other.path or "the related campaign")
    names = [name for n, name in ours.properties.items() if name and n not in ours.known_goals]
    measured = filter(state.measured, state.properties)
    owners = {number: name for number in measured if (name := find(names, state.name(number)))}
    is_reversed = False
    if not owners:
        owners = {state.asked[0]: ours.properties[ours.asked[0]] or ""}
        goals = {one.goals.get(one.asked[0]) for one in (ours, state)}
        is_reversed = goals == {Maximize(), Minimize()}
        _announce_stand_in(origin, state.properties[state.asked[0]], is_reversed)
    entries = [entry for entry in state.current if entry.property in owners]
    results = []
    for entry in entries:
        result = Measurement(
            entry.id, entry.value, entry.sd, status=entry.status, bound=entry.bound
        )
        result = replace(result, property=owners[entry.property])
        results.append(_negated(result) if is_reversed else result)
    if not entries:
        return _kept(origin, [], [])
    if pool.is_from_structures:
        crystals = {entry.id: other.structure(entry.id) for entry in entries}
        if all(crystal is not None for crystal in crystals.values()):
            described = featurize(crystals)
            features = dict(zip(described.ids, _features_of(described), strict=True))
            return _kept(origin, [features[entry.id] for entry in entries], results)
    made = theirs.take(list(dict.fromkeys(entry.row for entry in entries)))
    table = _as_table(origin, _identifying_columns(made, state.measured_names))
    places = {name: place for place, name in enumerate(made.ids)}
    keys = keys_in(pool.schema, table, [], set(pool.ids).__contains__)
    candidates = _candidates(pool, table, keys, [places[entry.id] for entry in entries])
    return _kept(origin, candidates, results)


def _announce_stand_in(origin: str, name: str | None, is_reversed: bool) -> None:
    if name:
        order = ", in reverse order" if is_reversed else ""
        log.info("%s: its %r stands for this campaign's goal%s", origin, name, order)


def joined_with(pool: Pool, candidates: Sequence[Mapping[str, Any]]) -> tuple[Pool, list[int]]:
    """The pool with these stored candidates after its own, and the row of each."""
    rows = {name: row for row, name in enumerate(pool.ids)}
    places = [rows[one["id"]] if "id" in one else -1 for one in candidates]
    for kind in ("features", "settings"):
        own = [place for place, one in enumerate(candidates) if kind in one]
        if not own:
            continue
        ids = [f"{_IDS}{place}" for place in own]
        stated = [candidates[place][kind] for place in own]
        if kind == "features":
            blocks = {
                k: Block(b.names, np.array([one[k] for one in stated]))
                for k, b in pool.blocks.items()
            }
            more = Pool(ids, blocks)
        else:
            table = _as_table("a related campaign", {_IDS: ids, **settings_of(pool, stated)})
            like = pool.blocks, pool.featurizer
            more = Pool(
                **candidates_like(table, *like, id_column=_IDS, formula_column=_formula(pool))
            )
        for row, place in enumerate(own, start=len(pool)):
            places[place] = row
        pool = joined(pool, more)
    return pool, places


def settings_of(pool: Pool, stated: Sequence[Mapping[str, Datum]]) -> dict[str, list[Datum]]:
    """Every column that the model reads. One that is not stated is as in a typical candidate.

    But a part is absent from a mixture whose other parts are stated.
    """
    for mixture in _mixtures(pool):
        absent = dict.fromkeys(mixture.parts, 0.0)
        stated = [_with_parts(one, absent) for one in stated]
    columns = {}
    for name in _inputs(pool):
        is_number = pool.schema.roles.get(name, NUMBER) == NUMBER
        cells = [one.get(name) for one in stated]
        # A column's role may have changed since.
        unfit = (cell is None or (is_number and isinstance(cell, str)) for cell in cells)
        if any(gaps := list(unfit)):
            typical = _typical(pool, name, is_number)
            cells = [typical if is_gap else cell for cell, is_gap in zip(cells, gaps, strict=True)]
        columns[name] = cells
    return columns


def _mixtures(pool: Pool) -> list[Mixture]:
    return [] if pool.space is None else pool.space.mixtures


def _with_parts(stated: Mapping[str, Datum], absent: dict[str, float]) -> Mapping[str, Datum]:
    given = {name: cell for name, cell in stated.items() if cell is not None}
    return stated if absent.keys().isdisjoint(given) else absent | given


def _typical(pool: Pool, name: str, is_number: bool) -> Datum:
    if pool.space is not None:
        cells = pool.space.sample(101)[name].tolist()
        if any(name in mixture.parts for mixture in pool.space.mixtures):
            return float(np.mean(cells))  # since medians do not add up
    else:
        cells = pool.formulas if name == pool.schema.id else pool.cells(name)
    return float(np.median(cells)) if is_number else Counter(cells).most_common(1)[0][0]


def _inputs(pool: Pool) -> list[str]:
    numbers = pool.blocks[FEATURES].names if FEATURES in pool.blocks else ()
    return list(dict.fromkeys([*numbers, *pool.schema.named(*INPUT_ROLES)]))


def _formula(pool: Pool) -> str | None:
    return pool.schema.formula if pool.schema.formula in pool.schema.named(FORMULA) else None


def _only_values(table: Table, keys: Keys) -> str:
    """Of several columns of numbers, those that do not vary describe the campaign as a whole."""
    found = [c for c in value_columns(table) if c not in keys.apart and table.is_numeric(c)]
    if len(found) > 1:
        found = [column for column in found if len(set(table.columns[column])) > 1]
    if len(found) != 1:
        raise InputError(
            f"{table.origin}: cannot tell which of {listed(found or table.columns)} holds its "
            "results; call that column as this campaign calls its property"
        )
    return found[0]


def _candidates(
    pool: Pool, table: Table, keys: Keys, rows: Sequence[int]
) -> list[dict[str, Any] | None]:
    """What is stored of each row's candidate; None if nothing says which it is."""
    table, keys = as_in_pool(pool, table.take(rows), keys)
    columns = dict(keys.settings)
    if formula := _formula(pool):
        gives_ids = pool.schema.id == formula
        if source := keys.formula or (keys.id if gives_ids else None):
            columns[formula] = source
    parts = [part for one in _mixtures(pool) if columns.keys() & one.parts for part in one.parts]
    lacking = [name for name in _inputs(pool) if name not in (*columns, *parts)]
    if not columns:
        if keys.id is None and keys.formula is None:
            raise InputError(
                f"{table.origin}: has neither ids nor settings of the pool, only "
                f"{listed(table.columns)}; rename its columns"
            )
        ids = named_in(pool, table, keys, range(len(table))) if len(pool) else [None] * len(rows)
        return [None if name is None else {"id": name} for name in ids]
    if lacking:
        message = "%s: lacks %s, so its results are taken to hold for every value of that"
        log.warning(message, table.origin, listed(lacking[:10]))
    stated: dict[str, Sequence[Datum]] = {}
    for name, column in columns.items():
        role = pool.schema.roles[name]
        stated[name] = table.numbers(column) if role == NUMBER else table.words(column)
        if role == FORMULA and (faults := list(unreadable_formulas(table, column).values())):
            raise InputError(f"{faults[0]}; correct or delete the row")
    settings = [
        dict(zip(stated, cells, strict=True)) for cells in zip(*stated.values(), strict=True)
    ]
    if pool.space is not None:
        whole = settings_of(pool, settings)
        arrays = {name: np.array(cells) for name, cells in whole.items()}
        check_values(pool.space, arrays, may_fall_short=True)
    return [{"settings": one} for one in settings]


def _kept(
    origin: str, candidates: Sequence[dict[str, Any] | None], results: Sequence[Measurement]
) -> list[RelatedResult]:
    kept = [
        RelatedResult(candidate, one.property or "", one.value, one.sd, one.status, one.bound)
        for candidate, one in zip(candidates, results, strict=True)
        if candidate is not None
    ]
    count = sum(result.value is not None for result in kept)
    if len(kept) < len(results):
        message = "%s: passed over %d results whose ids are not in the pool"
        log.warning(message, origin, len(results) - len(kept))
    if not MIN_MEASURED <= count <= MAX_RESULTS:
        raise InputError(
            f"{origin}: gives {count:,} values, and a related campaign needs {MIN_MEASURED} to "
            f"{MAX_RESULTS:,}"
        )
    return kept


def _negated(result: Measurement) -> Measurement:
    value = None if result.value is None else -result.value
    return replace(result, value=value, bound={"<": ">", ">": "<", "": ""}[result.bound])


def _features_of(pool: Pool) -> list[dict[str, Any]]:
    return [
        {"features": {key: block.values[row].tolist() for key, block in pool.blocks.items()}}
        for row in range(len(pool))
    ]


def _identifying_columns(pool: Pool, measured: Sequence[str]) -> dict[str, Sequence[Datum]]:
    own = pool.own_columns(measured)
    names = [name for name in own if name in pool.schema.settings or name == "formula"]
    formulas = {"formula": pool.formulas} if any(pool.formulas) else {}
    return {"id": pool.ids, **{name: own[name] for name in names}, **formulas}


def _as_table(origin: str, columns: Mapping[str, Sequence[Datum]]) -> Table:
    cells = {name: as_column(held) for name, held in columns.items()}
    return Table(origin, [0] * len(next(iter(cells.values()))), cells)
