"""The roles that columns can have, and the schema that lists them. Loads no array library."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Self

from matexplore.display import Rows, Tabular
from matexplore.errors import InputError
from matexplore.tables.names import find, listed

ID = "id"
NUMBER = "number"
CATEGORY = "category"
FORMULA = "formula"
MOLECULE = "molecule"
OUTCOME = "outcome"
NOTE = "note"
ROLES = ID, NUMBER, CATEGORY, FORMULA, MOLECULE, OUTCOME, NOTE
INPUT_ROLES = NUMBER, CATEGORY, FORMULA, MOLECULE  # the model reads these

COMPUTED = re.compile(r"(?:pc|cluster)\d+")  # the columns of `featurize` and `ce features`
_MOST_LISTED = 40  # with more columns, a run of numbers takes one line, so that all fit a screen


class Column(NamedTuple):
    """A column with its role. `reason` says why it has that, and is empty if the user set it.

    `molecules` is the column of molecules that this one gives the names of, if any. It `is_merged`
    if rows that differ in it were taken as one candidate.
    """

    name: str
    role: str
    reason: str = ""
    molecules: str = ""
    is_merged: bool = False


@dataclass(frozen=True, repr=False)
class Schema(Tabular):
    """The columns of a pool's table, in order. It prints as a table of their roles.

    `id` names the column that gives the ids, and is None where the rows were numbered. `formula`
    names the one that gives each candidate's composition. They may be the same column.
    """

    columns: tuple[Column, ...] = (Column("id", ID, "it is called so"),)
    id: str | None = "id"
    formula: str | None = None
    is_drawn: bool = False  # from a search space

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> Self:
        """The schema of a column "id" and these columns of numbers."""
        numbers = (Column(name, NUMBER, "it holds numbers") for name in names if name != "id")
        return cls(columns=(*cls().columns, *numbers))

    @property
    def roles(self) -> dict[str, str]:
        """Each column's role, by its name."""
        return {column.name: column.role for column in self.columns}

    @property
    def settings(self) -> list[str]:
        """The columns of a recipe, beside its `formula`. Computed features do not count."""
        are_computed = all(map(COMPUTED.fullmatch, self.named(NUMBER)))
        roles = [role for role in INPUT_ROLES if not (role == NUMBER and are_computed)]
        return [name for name in self.named(*roles) if name != self.formula]

    def named(self, *roles: str) -> list[str]:
        """The names of the columns that have any of these roles."""
        return [column.name for column in self.columns if column.role in roles]

    def names_of(self, molecules: str) -> str | None:
        """The column that gives the names of those in a column of molecules."""
        return next((column.name for column in self.columns if column.molecules == molecules), None)

    def with_roles(self, roles: Mapping[str, str], reason: str = "") -> Self:
        """A copy in which the named columns have these roles. Unknown names are passed over."""
        columns = []
        for column in self.columns:
            if column.name in roles:
                column = column._replace(role=roles[column.name], reason=reason, molecules="")
            columns.append(column)
        return replace(self, columns=tuple(columns))

    def _tables(self) -> list[Rows]:
        rows: list[tuple[str, str, str]] = [("column", "role", "why")]
        if self.id is None:
            rows.append(("(row number)", ID, "no column names the candidates"))
        for (role, reason), alike in groupby(self.columns, key=lambda c: (c.role, c.reason)):
            names = [column.name or "(no name)" for column in alike]
            if role == NUMBER and len(self.columns) > _MOST_LISTED and len(names) > 2:
                names = [f"{names[0]} to {names[-1]} ({len(names)} columns)"]
            why = reason or "you set it"
            if role == NOTE:
                why = f"left out: {why}"
            rows += [(name, role, why) for name in names]
        return [rows]


def checked_roles(roles: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """The roles that a user has set, by the spellings in `names`."""
    known = list(names)
    checked: dict[str, str] = {}
    for name, role in roles.items():
        if (spelling := find(known, str(name))) is None:
            raise InputError(f"the pool has no column {name!r}; it has {listed(known[:20])}")
        if (known_role := find(ROLES, str(role))) is None:
            raise InputError(f"{role!r} is no role for {name!r}; give one of {', '.join(ROLES)}")
        if checked.setdefault(spelling, known_role) != known_role:
            raise InputError(f"the column {spelling!r} is given two roles; keep one")
    ids = [name for name, role in checked.items() if role == ID]
    if len(ids) > 1:
        raise InputError(f"{listed(ids)} cannot all give the ids; make the others notes")
    return checked
