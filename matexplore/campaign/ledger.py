"""A campaign's settings, observations and suggestions, read and written in one transaction."""

import json
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from matexplore.campaign.settings import Settings
from matexplore.errors import InputError, UnknownIdError
from matexplore.measurements import MEASURED, UNNAMED, Measurement
from matexplore.tables import column_key


class Observation(NamedTuple):
    number: int
    row: int
    id: str
    property: int
    value: float | None
    sd: float | None
    status: str
    note: str
    time: str
    supersedes: int | None


class Suggestion(NamedTuple):
    number: int
    row: int
    id: str
    formula: str | None
    mean: float | None
    sd: float | None
    state: str
    method: str
    sampler: str | None
    seed: int
    time: str


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def settings(self) -> Settings:
        rows = self.db.execute("SELECT name, json FROM settings")
        return Settings.from_dict({name: json.loads(text) for name, text in rows})

    def store(self, settings: Settings) -> None:
        """A limit on a property that the campaign does not keep yet adds that property."""
        for limit in settings.limits:
            if not self.find_property(limit.name):
                self.add_property(limit.name)
        rows = [(name, json.dumps(value)) for name, value in settings.to_dict().items()]
        self.db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def properties(self) -> dict[int, str | None]:
        return dict(self.db.execute("SELECT number, name FROM properties ORDER BY number"))

    def find_property(self, name: str) -> int | None:
        held = {column_key(known or UNNAMED): n for n, known in self.properties().items()}
        return held.get(column_key(name))

    def add_property(self, name: str | None) -> int:
        if name is not None and not column_key(name):
            raise InputError(f"{name!r} cannot be a property's name; use letters")
        return self.db.execute("INSERT INTO properties VALUES (NULL, ?)", (name,)).lastrowid or 0

    def name_property(self, number: int, name: str) -> None:
        self.db.execute("UPDATE properties SET name = ? WHERE number = ?", (name, number))

    def count_candidates(self) -> int:
        return int(self._one("SELECT max(row) + 1 FROM candidates"))

    def row_of(self, name: str, origin: str = "") -> int:
        row: int | None = self._one("SELECT row FROM candidates WHERE id = ?", name)
        if row is None:
            ids = (known for (known,) in self.db.execute("SELECT id FROM candidates"))
            raise UnknownIdError.among(name, ids, origin)
        return row

    def history(self) -> list[Observation]:
        """Every observation, oldest first, superseded ones included."""
        query = """SELECT number, row, id, property, value, sd, status, note, time, supersedes
            FROM observations JOIN candidates USING (row) ORDER BY number"""
        return list(map(Observation._make, self.db.execute(query)))

    def current(self) -> list[Observation]:
        history = self.history()
        gone = {observation.supersedes for observation in history} | self.retracted()
        return [observation for observation in history if observation.number not in gone]

    def retracted(self) -> set[int]:
        return {number for (number,) in self.db.execute("SELECT observation FROM retractions")}

    def retract(self, observation: int) -> None:
        self.db.execute("INSERT INTO retractions VALUES (?, ?)", (observation, _now()))

    def imported_from(self, sheet: str) -> set[int]:
        query = "SELECT observation FROM imports WHERE sheet = ?"
        return {number for (number,) in self.db.execute(query, (sheet,))}

    def note_import(self, sheet: str, observations: Iterable[int]) -> None:
        self.db.executemany("INSERT INTO imports VALUES (?, ?)", [(n, sheet) for n in observations])

    def observe(self, measurement: Measurement, number: int, supersedes: int | None = None) -> int:
        """Returns its own number; `number` is its property's. Call `settle` after the last one."""
        row, m = self.row_of(measurement.id, measurement.origin), measurement
        cursor = self.db.execute(
            "INSERT INTO observations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            (row, number, m.value, m.sd, m.status, m.note, _now(), supersedes),
        )
        if measurement.status != MEASURED and supersedes is None:
            self._settle(row, "done")
        return cursor.lastrowid or 0

    def settle(self) -> None:
        """A suggestion is done once the goal's property is measured, and not before."""
        self.db.execute(
            """UPDATE suggestions SET state = 'done' WHERE state = 'pending' AND row IN (
                SELECT row FROM observations
                WHERE (property = ? AND status = 'measured' OR status = 'impossible')
                AND number NOT IN (SELECT observation FROM retractions)
                AND number NOT IN (SELECT supersedes FROM observations WHERE supersedes > 0))""",
            (self.settings().property,),
        )

    def suggestions(self) -> list[Suggestion]:
        query = """SELECT number, row, id, composition, mean, sd, state, method, sampler, seed, time
            FROM suggestions JOIN candidates USING (row) ORDER BY number"""
        return list(map(Suggestion._make, self.db.execute(query)))

    def suggest(
        self,
        picks: Iterable[tuple[int, float | None, float | None]],
        method: str,
        sampler: str | None,
        seed: int,
        warm_start: list[Any] | None,
    ) -> None:
        """Each pick is a row, and the mean and sd predicted for it."""
        time, warm = _now(), None if warm_start is None else json.dumps(warm_start)
        self.db.executemany(
            "INSERT INTO suggestions VALUES (NULL, ?, ?, 'pending', ?, ?, ?, ?, ?, NULL)",
            [(row, time, method, sampler, mean, sd, seed) for row, mean, sd in picks],
        )
        query = "UPDATE suggestions SET warm_start = ? WHERE number = last_insert_rowid()"
        self.db.execute(query, (warm,))

    def forget_predictions(self) -> None:
        """Those of the pending suggestions, which are of a property that is no longer the goal."""
        self.db.execute("UPDATE suggestions SET mean = NULL, sd = NULL WHERE state = 'pending'")

    def withdraw(self, name: str) -> None:
        if not self._settle(self.row_of(name), "withdrawn"):
            raise InputError(f"{name!r} is not pending; status lists the ids that are")

    def warm_start(self) -> list[Any] | None:
        text = self._one("SELECT warm_start FROM suggestions ORDER BY number DESC LIMIT 1")
        return None if text is None else list(json.loads(text))

    def _settle(self, row: int, state: str) -> int:
        query = "UPDATE suggestions SET state = ? WHERE row = ? AND state = 'pending'"
        return self.db.execute(query, (state, row)).rowcount

    def _one(self, query: str, *parameters: object) -> Any:
        return (self.db.execute(query, parameters).fetchone() or [None])[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
