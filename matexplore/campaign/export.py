"""A campaign's observations, predictions and structures, as DataFrames and as files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from matexplore.campaign import status
from matexplore.campaign.state import State
from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger, Observation, Suggestion
from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.outputs import XYZ_SUFFIXES, Kind, write_new_files
from matexplore.tables.names import paired
from matexplore.tables.numbers import with_bound
from matexplore.tables.results import BOUND_STATUSES, RETRACTED

if TYPE_CHECKING:
    import pandas as pd
    from pymatgen.core import Structure

RESULTS = Kind("an export")
FRONT = Kind("a Pareto front")
PREDICTIONS = Kind("a table of predictions")
SUGGESTIONS = Kind("a table of suggestions")
RELAXED = Kind("a file of relaxed crystals", XYZ_SUFFIXES, is_collected=True)


def observations(ledger: Ledger, history: bool, after: int = 0) -> pd.DataFrame:
    """Return the observations whose number is above `after`, as `Campaign.observations` does."""
    entries = ledger.history() if history else ledger.current()
    table = _frame([entry for entry in entries if entry.number > after], Observation._fields)
    state = State.of(ledger)
    for sign, label in BOUND_STATUSES.items():
        table.loc[table["bound"] == sign, "status"] = label
    table.loc[table["number"].isin(ledger.retracted()), "status"] = RETRACTED
    table["property"] = table["property"].map(state.name)
    columns = ["id", "property", "value", "sd", "status", "note", "time"]
    if history:
        columns += ["number", "supersedes"]
    if table["date"].any():
        columns.append("date")
    return with_recipes(table[columns], status.recipes(ledger, state, table["row"].tolist()))


def suggestions(ledger: Ledger) -> pd.DataFrame:
    table = _frame(ledger.suggestions(), Suggestion._fields)
    state = State.of(ledger)
    table["property"] = table["property"].map(state.name)
    return table.drop(columns=["row"] if state.fidelities else ["row", "property"])


def front(ledger: Ledger, state: State) -> pd.DataFrame:
    import pandas as pd

    table = pd.DataFrame(status.front(state), columns=["id", *map(state.name, state.goals)])
    recipes = status.recipes(ledger, state, list(state.front))
    shown = paired(table.columns[1:], recipes).values()  # settings that are goals too
    return with_recipes(table, {name: recipes[name] for name in recipes if name not in shown})


def with_recipes(table: pd.DataFrame, recipes: status.Recipes) -> pd.DataFrame:
    """Return the table with the recipes as its last columns."""
    import pandas as pd

    if not recipes:
        return table
    recipe_columns = pd.DataFrame(status.beside(table.columns, recipes), index=table.index)
    return pd.concat([table, recipe_columns], axis=1)


def with_signs(table: pd.DataFrame) -> pd.DataFrame:
    """Write bounds as they were typed, "<5", so that no spreadsheet takes one for a value."""
    import numpy as np

    signs = {label: sign for sign, label in BOUND_STATUSES.items()}
    cells = zip(table["status"].tolist(), table["value"].tolist(), strict=True)
    typed = [with_bound(signs.get(label, ""), value) for label, value in cells]
    return table.assign(value=np.array(typed, dtype=object))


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


def relaxed(ledger: Ledger) -> dict[str, Structure]:
    """Return each candidate's latest relaxed crystal, with the mean of each property's results."""
    from matexplore.crystals.cell import structure_from_json

    state = State.of(ledger)
    ids = {entry.row: entry.id for entry in state.current}
    latest = {crystal.row: crystal for crystal in loop_tables.relaxed_crystals(ledger.db)}
    structures = {}
    for row, crystal in latest.items():
        if row is None or row not in ids:
            continue
        structure = structure_from_json(loop_tables.relaxed_json(ledger.db, crystal.number))
        for number in state.properties:
            result = state.results(number).get(row)
            if result is not None and result.is_exact:
                structure.properties[state.name(number)] = result.value
        structures[ids[row]] = structure
    return structures


def write_relaxed(structures: Mapping[str, Structure], path: PathLike, force: bool) -> int:
    """Write the crystals as extended XYZ, and return their number.

    In that format `energy` means that of the cell, so a campaign's is written as `energy_per_atom`.
    """
    from matexplore.crystals import write

    if not structures:
        raise InputError(
            "the campaign holds no relaxed crystal; `run` keeps those of a calculator, and any "
            "CONTCAR that a program leaves"
        )
    frames = []
    for name, structure in structures.items():
        atoms = write.as_atoms(structure)
        for key, value in structure.properties.items():
            xyz_key = "energy_per_atom" if key == "energy" else re.sub(r"\W+", "_", key)
            atoms.info[xyz_key] = value
        atoms.info["id"] = name
        frames.append(atoms)
    return write.write_structures(frames, path, RELAXED, force)


def _frame(rows: list[Observation] | list[Suggestion], fields: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    types = dict.fromkeys(["value", "mean", "sd", "low", "high"], "float64")
    types["supersedes"] = "Int64"
    table = pd.DataFrame(rows, columns=list(fields))
    return table.astype({field: types[field] for field in fields if field in types})
