"""Taking in the results of related campaigns and sheets, and giving them the pool's features.

Each result is stored with what says which candidate it is: its settings, or the features of its
crystal, or an id of this pool.
"""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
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
_SAMPLE = 101  # points of a search space, which give a setting's typical value
_SHOWN = 10  # columns in a message

Featurize = Callable[[Mapping[str, Any]], Pool]  # from structures by id


def name_of(source: object, taken: Sequence[str]) -> str:
    """Return a source's default name: FOLDER/FILE/WORKSHEET, or "related N" if it has no file.

    The folder is there, unless it is the current one, since every year may have its results.csv.
    """
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    if not isinstance(path, str | os.PathLike):
        return f"related {len(taken) + 1}"
    parent = Path(path).resolve().parent
    folder = "" if parent == Path.cwd() else parent.name
    worksheet = source.worksheet if isinstance(source, Table) else ""
    return "/".join(filter(None, [folder, Path(path).name, worksheet]))


def results_of(source: Any, campaign: Campaign) -> list[RelatedResult]:
    """Read the results for the properties of `campaign` from another one, its file or a table."""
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
    """Read the columns named like the campaign's properties, or else the one column of values."""
    table = table.without(predicted_columns(table))
    names = ledger.measured_names()
    with held_back("schema", is_dropped=True):
        keys = keys_in(pool.schema, table, names, ledger.has_id)
        shared = [name for name in names if table.find(name)]
        if table.find("property") and table.find(UNNAMED):  # an export
            stated = dict.fromkeys(table.text(table.find("property") or ""))
            shared = [name for name in names if find(stated, name)]
            main, *others = shared + [name for name in stated if not find(shared, name)]
        else:
            main, *others = shared or [_only_values(table, keys)]
        sheet = sheet_of(table, keys.id, main, others, keys.apart)
    goal = ledger.properties()[ledger.asked()[0]] or ""
    if goal and not shared:
        _announce_stand_in(table.origin, main, is_reversed=False)
    our_names = {name: name for name in shared} or {main: goal}
    pairs = [
        (row, replace(result, property=our_names[result.property or main]))
        for row, result in zip(sheet.rows, sheet.measurements, strict=True)
        if (result.property or main) in our_names
    ]
    candidates = _candidates(pool, table, keys, [row for row, _ in pairs])
    return _kept(table.origin, candidates, [result for _, result in pairs])


def _from_campaign(
    ours: State, pool: Pool, other: Campaign, featurize: Featurize
) -> list[RelatedResult]:
    """Return another campaign's results for our properties, or else those of its own goal."""
    theirs = other.core.state()
    their_pool = other.pool
    origin = str(other.path or "the related campaign")
    our_names, is_reversed = _matched_properties(ours, theirs, origin)
    entries = [entry for entry in theirs.current if entry.property in our_names]
    if not entries:
        return _kept(origin, candidates=[], results=[])
    results = []
    for entry in entries:
        result = Measurement(
            id=entry.id,
            value=entry.value,
            sd=entry.sd,
            status=entry.status,
            bound=entry.bound,
            property=our_names[entry.property],
        )
        results.append(_negated(result) if is_reversed else result)
    if pool.is_from_structures:
        crystals = {entry.id: other.structure(entry.id) for entry in entries}
        if all(crystal is not None for crystal in crystals.values()):
            described = featurize(crystals)
            features = dict(zip(described.ids, _features_of(described), strict=True))
            return _kept(origin, [features[entry.id] for entry in entries], results)
    measured = their_pool.take(list(dict.fromkeys(entry.row for entry in entries)))
    table = _as_table(origin, _identifying_columns(measured, theirs.measured_names))
    places = {name: place for place, name in enumerate(measured.ids)}
    keys = keys_in(pool.schema, table, values=[], is_id=set(pool.ids).__contains__)
    candidates = _candidates(pool, table, keys, rows=[places[entry.id] for entry in entries])
    return _kept(origin, candidates, results)


def _matched_properties(ours: State, theirs: State, origin: str) -> tuple[dict[int, str], bool]:
    """Return our name for each of their properties that we read, and whether to negate them.

    If no property is shared, their goal's counts for our goal. It is negated if the two goals seek
    opposite extremes.
    """
    names = [name for n, name in ours.properties.items() if name and n not in ours.known_goals]
    our_names = {}
    for number in theirs.properties:
        name = find(names, theirs.name(number))
        if name and theirs.measured(number):
            our_names[number] = name
    if our_names:
        return our_names, False
    our_main = ours.asked[0]
    their_main = theirs.asked[0]
    goals = {ours.goals.get(our_main), theirs.goals.get(their_main)}
    is_reversed = goals == {Maximize(), Minimize()}
    _announce_stand_in(origin, theirs.properties[their_main], is_reversed)
    return {their_main: ours.properties[our_main] or ""}, is_reversed


def _announce_stand_in(origin: str, name: str | None, is_reversed: bool) -> None:
    if name:
        order = ", in reverse order" if is_reversed else ""
        log.info("%s: its %r stands for this campaign's goal%s", origin, name, order)


def joined_with(pool: Pool, candidates: Sequence[Mapping[str, Any]]) -> tuple[Pool, list[int]]:
    """Return the pool with these stored candidates after its own, and the row of each of them."""
    pool_rows = {name: row for row, name in enumerate(pool.ids)}
    rows = [pool_rows[candidate["id"]] if "id" in candidate else -1 for candidate in candidates]
    for kind, as_pool in [("features", _pool_of_features), ("settings", _pool_of_settings)]:
        places = [place for place, candidate in enumerate(candidates) if kind in candidate]
        if not places:
            continue
        ids = [f"{_IDS}{place}" for place in places]
        more = as_pool(pool, ids, [candidates[place][kind] for place in places])
        for row, place in enumerate(places, start=len(pool)):
            rows[place] = row
        pool = joined(pool, more)
    return pool, rows


def _pool_of_features(like: Pool, ids: list[str], features: Sequence[Mapping[str, Any]]) -> Pool:
    blocks = {}
    for key, block in like.blocks.items():
        blocks[key] = Block(block.names, np.array([candidate[key] for candidate in features]))
    return Pool(ids, blocks)


def _pool_of_settings(like: Pool, ids: list[str], settings: Sequence[Mapping[str, Any]]) -> Pool:
    table = _as_table("a related campaign", {_IDS: ids, **settings_of(like, settings)})
    parts = candidates_like(
        table, like.blocks, like.featurizer, id_column=_IDS, formula_column=_formula(like)
    )
    return Pool(**parts)


def settings_of(pool: Pool, stated: Sequence[Mapping[str, Datum]]) -> dict[str, list[Datum]]:
    """Return every column that the model reads, for candidates with these `stated` settings.

    A setting that is not stated is as in a typical candidate. But a part is absent from a mixture
    whose other parts are stated.
    """
    for mixture in _mixtures(pool):
        absent = dict.fromkeys(mixture.parts, 0.0)
        stated = [_with_parts(candidate, absent) for candidate in stated]
    columns = {}
    for name in _inputs(pool):
        is_number = pool.schema.roles.get(name, NUMBER) == NUMBER
        cells = [candidate.get(name) for candidate in stated]
        # A column's role may have changed since.
        gaps = [cell is None or (is_number and isinstance(cell, str)) for cell in cells]
        if any(gaps):
            typical = _typical(pool, name, is_number)
            cells = [typical if is_gap else cell for cell, is_gap in zip(cells, gaps, strict=True)]
        columns[name] = cells
    return columns


def _mixtures(pool: Pool) -> list[Mixture]:
    return [] if pool.space is None else pool.space.mixtures


def _with_parts(stated: Mapping[str, Datum], absent: dict[str, float]) -> Mapping[str, Datum]:
    """Return the settings with a mixture's unstated parts as 0, if any of its parts is stated."""
    given = {name: cell for name, cell in stated.items() if cell is not None}
    return stated if absent.keys().isdisjoint(given) else absent | given


def _typical(pool: Pool, name: str, is_number: bool) -> Datum:
    """Return a column's median or commonest word; for a part of a mixture, its mean."""
    if pool.space is not None:
        cells = pool.space.sample(_SAMPLE)[name].tolist()
        if any(name in mixture.parts for mixture in pool.space.mixtures):
            return float(np.mean(cells))  # since medians do not add up
    else:
        cells = pool.formulas if name == pool.schema.id else pool.cells(name)
    if is_number:
        return float(np.median(cells))
    ((commonest, _),) = Counter(cells).most_common(1)
    return commonest


def _inputs(pool: Pool) -> list[str]:
    """Return the names of the pool's columns that the model reads."""
    numbers = pool.blocks[FEATURES].names if FEATURES in pool.blocks else ()
    return list(dict.fromkeys([*numbers, *pool.schema.named(*INPUT_ROLES)]))


def _formula(pool: Pool) -> str | None:
    """Return the name of the column of formulas, if the model reads it."""
    return pool.schema.formula if pool.schema.formula in pool.schema.named(FORMULA) else None


def _only_values(table: Table, keys: Keys) -> str:
    """Return the table's one column of results.

    Of several columns of numbers, those that do not vary describe the campaign as a whole.
    """
    numeric = [c for c in value_columns(table) if c not in keys.apart and table.is_numeric(c)]
    if len(numeric) > 1:
        numeric = [column for column in numeric if len(set(table.columns[column])) > 1]
    if len(numeric) != 1:
        raise InputError(
            f"{table.origin}: cannot tell which of {listed(numeric or table.columns)} holds its "
            "results; call that column as this campaign calls its property"
        )
    return numeric[0]


def _candidates(
    pool: Pool, table: Table, keys: Keys, rows: Sequence[int]
) -> list[dict[str, Any] | None]:
    """Return what is stored of each row's candidate: its settings or its id, or else None."""
    table, keys = as_in_pool(pool, table.take(rows), keys)
    columns = _columns_of_settings(pool, keys)
    if not columns:
        if keys.id is None and keys.formula is None:
            raise InputError(
                f"{table.origin}: has neither ids nor settings of the pool, only "
                f"{listed(table.columns)}; rename its columns"
            )
        ids = named_in(pool, table, keys, range(len(table))) if len(pool) else [None] * len(rows)
        return [None if name is None else {"id": name} for name in ids]
    _warn_of_lacking_settings(pool, table.origin, stated=columns.keys())
    settings = _read_settings(pool, table, columns)
    if pool.space is not None:
        whole = settings_of(pool, settings)
        arrays = {name: np.array(cells) for name, cells in whole.items()}
        check_values(pool.space, arrays, may_fall_short=True)
    return [{"settings": recipe} for recipe in settings]


def _columns_of_settings(pool: Pool, keys: Keys) -> dict[str, str]:
    """Return the table's column for each of the pool's settings that it has, and the formula."""
    columns = dict(keys.settings)
    if formula := _formula(pool):
        ids_are_formulas = pool.schema.id == formula
        if keys.formula:
            columns[formula] = keys.formula
        elif keys.id and ids_are_formulas:
            columns[formula] = keys.id
    return columns


def _warn_of_lacking_settings(pool: Pool, origin: str, stated: Collection[str]) -> None:
    covered = set(stated)
    for mixture in _mixtures(pool):
        if any(part in stated for part in mixture.parts):  # its other parts are then absent
            covered.update(mixture.parts)
    lacking = [name for name in _inputs(pool) if name not in covered]
    if lacking:
        message = "%s: lacks %s, so its results are taken to hold for every value of that"
        log.warning(message, origin, listed(lacking[:_SHOWN]))


def _read_settings(pool: Pool, table: Table, columns: Mapping[str, str]) -> list[dict[str, Datum]]:
    """Return each row's settings, read from the table's `columns` by their roles in the pool."""
    stated: dict[str, Sequence[Datum]] = {}
    for name, column in columns.items():
        role = pool.schema.roles[name]
        stated[name] = table.numbers(column) if role == NUMBER else table.words(column)
        if role == FORMULA:
            faults = list(unreadable_formulas(table, column).values())
            if faults:
                raise InputError(f"{faults[0]}; correct or delete the row")
    rows = zip(*stated.values(), strict=True)
    return [dict(zip(stated, cells, strict=True)) for cells in rows]


def _kept(
    origin: str, candidates: Sequence[dict[str, Any] | None], results: Sequence[Measurement]
) -> list[RelatedResult]:
    """Return the results whose candidates are known, and refuse too few or too many."""
    kept = [
        RelatedResult(
            candidate,
            property=result.property or "",
            value=result.value,
            sd=result.sd,
            status=result.status,
            bound=result.bound,
        )
        for candidate, result in zip(candidates, results, strict=True)
        if candidate is not None
    ]
    count = sum(related.value is not None for related in kept)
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
    """Return each candidate as it is stored: its features, by block."""
    candidates = []
    for row in range(len(pool)):
        features = {key: block.values[row].tolist() for key, block in pool.blocks.items()}
        candidates.append({"features": features})
    return candidates


def _identifying_columns(pool: Pool, measured: Sequence[str]) -> dict[str, Sequence[Datum]]:
    """Return the columns that say which candidate is which: id, settings and formula."""
    columns = pool.own_columns(measured)
    names = [name for name in columns if name in pool.schema.settings or name == "formula"]
    formulas = {"formula": pool.formulas} if any(pool.formulas) else {}
    return {"id": pool.ids, **{name: columns[name] for name in names}, **formulas}


def _as_table(origin: str, columns: Mapping[str, Sequence[Datum]]) -> Table:
    cells = {name: as_column(column) for name, column in columns.items()}
    count = len(next(iter(cells.values())))
    line_numbers = [0] * count  # it comes from no file
    return Table(origin, line_numbers, cells)
