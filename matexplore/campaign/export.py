"""A campaign's observations, predictions and structures, as DataFrames and as files."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from matexplore.campaign import status
from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Ledger, Observation, Suggestion
from matexplore.errors import InputError
from matexplore.files import Kind, PathLike, write_new_files
from matexplore.tables.names import paired
from matexplore.tables.numbers import split_bound, with_bound
from matexplore.tables.results import BOUND_STATUSES, RETRACTED
from matexplore.tables.write import table_kind

if TYPE_CHECKING:
    import pandas as pd

_PREDICTED = r"low|high|chance|chance_of_success|property|formula|.+_(?:mean|low|high)"


def observations(ledger: Ledger, history: bool, after: int = 0) -> pd.DataFrame:
    """Those whose number is above `after`."""
    entries = [e for e in (ledger.history() if history else ledger.current()) if e.number > after]
    table, state = _frame(entries, Observation._fields), State.of(ledger)
    for sign, label in BOUND_STATUSES.items():
        table.loc[table["bound"] == sign, "status"] = label
    table.loc[table["number"].isin(ledger.retracted()), "status"] = RETRACTED
    table["property"] = table["property"].map(state.name)
    columns = ["id", "property", "value", "sd", "status", "note", "time"]
    columns += ["number", "supersedes"] * history + ["date"] * bool(table["date"].any())
    return with_recipes(table[columns], status.recipes(ledger, state, table["row"].tolist()))


def suggestions(ledger: Ledger) -> pd.DataFrame:
    table, state = _frame(ledger.suggestions(), Suggestion._fields), State.of(ledger)
    table["property"] = table["property"].map(state.name)
    return table.drop(columns=["row", *["property"] * (not state.fidelities)])


def front(ledger: Ledger, state: State) -> pd.DataFrame:
    import pandas as pd

    table = pd.DataFrame(status.front(state), columns=["id", *map(state.name, state.goals)])
    recipes = status.recipes(ledger, state, list(state.front))
    shown = paired(table.columns[1:], recipes).values()  # settings that are goals too
    return with_recipes(table, {name: recipes[name] for name in recipes if name not in shown})


def front_kind(ledger: Ledger) -> Kind:
    state = State.of(ledger)
    # It looks like a sheet of results, so it must hold nothing but the campaign's own values.
    held = {(entry.id, state.name(entry.property), entry.value) for entry in ledger.history()}
    ids = {entry.row: entry.id for entry in state.current}
    for number in state.goals:
        results = state.results(number).items()
        held.update((ids[row], state.name(number), result.value) for row, result in results)
    names = list(map(state.name, state.goals))

    def is_unedited(row: dict[str, str]) -> bool:
        return all((row["id"], name, float(split_bound(row[name])[1])) in held for name in names)

    start = ",".join(["id", *names])
    return table_kind("a Pareto front", start, "formula", ledger.layout().settings, is_unedited)


def with_recipes(table: pd.DataFrame, recipes: status.Recipes) -> pd.DataFrame:
    import pandas as pd

    if not recipes:
        return table
    return pd.concat(
        [table, pd.DataFrame(status.beside(table.columns, recipes), table.index)], axis=1
    )


def with_signs(table: pd.DataFrame) -> pd.DataFrame:
    """Observations with bounds as they were typed, so that no spreadsheet takes one for a value."""
    import numpy as np

    signs = {label: sign for sign, label in BOUND_STATUSES.items()}
    cells = zip(table["status"].tolist(), table["value"].tolist(), strict=True)
    typed = [with_bound(signs.get(label, ""), value) for label, value in cells]
    return table.assign(value=np.array(typed, dtype=object))


def results_kind(ledger: Ledger) -> Kind:
    """A row that the user has added to an export, or changed in it, makes it theirs."""
    held = defaultdict(list)
    for entry in ledger.history():
        held[entry.id, entry.time].append(entry)

    def is_unedited(row: dict[str, str]) -> bool:
        value = float(split_bound(row["value"])[1] or 0)
        entries = held.get((row["id"], row["time"]))
        if entries is None:  # as in the export of another campaign
            return row["time"].endswith("+00:00")
        return any(math.isclose(e.value or 0, value) and e.note == row["note"] for e in entries)

    start, rest = "id,property,value,sd,status,note,time", "number|supersedes|date|formula"
    return table_kind("an export", start, rest, ledger.layout().settings, is_unedited)


def predictions_kind(ledger: Ledger) -> Kind:
    measured = {entry.id for entry in ledger.history()}

    def is_unedited(row: dict[str, str]) -> bool:
        return not row["measured"] or row["id"] in measured

    rest, settings = f"{_PREDICTED}|measured|bound|excluded", ledger.layout().settings
    return table_kind("a table of predictions", "id,mean,sd", rest, settings, is_unedited)


def suggestions_kind(ledger: Ledger) -> Kind:
    return table_kind("a table of suggestions", "id,mean,sd", _PREDICTED, ledger.layout().settings)


def check_has_structures(ledger: Ledger) -> None:
    if not ledger.some_structures(1):
        raise InputError(
            "this campaign holds no structures, as it was made from a table or by an earlier "
            "release; name a .csv or .xlsx file for a table of the suggestions"
        )


def write_structures(ledger: Ledger, ids: Iterable[str], folder: PathLike, force: bool) -> None:
    from matexplore.crystals.cell import structure_from_json
    from matexplore.crystals.write import structure_text

    texts = {}
    for name in ids:
        if (stored := ledger.structure(ledger.row_of(name))) is None:
            raise InputError(
                f"the campaign holds no structure of {name!r}; take it from your files"
            )
        file, text = structure_text(structure_from_json(stored))
        texts[f"{name}/{file}"] = text
    write_new_files(folder, texts, force)


def _frame(rows: list[Observation] | list[Suggestion], fields: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    types = dict.fromkeys(["value", "mean", "sd", "low", "high"], "float64")
    types["supersedes"] = "Int64"
    table = pd.DataFrame(rows, columns=list(fields))
    return table.astype({field: types[field] for field in fields if field in types})
