"""A campaign's settings, observations and suggestions, read and written in one transaction."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from matexplore.errors import InputError, UnknownIdError
from matexplore.measurements import Measurement


class Observation(NamedTuple):
    number: int
    row: int
    id: str
    value: float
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

    def start(self, settings: Mapping[str, Any], property_name: str | None) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self.db.executemany("INSERT INTO settings VALUES (?, ?)", rows)
        self.db.execute("INSERT INTO properties VALUES (1, ?)", (property_name,))

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(text) for name, text in self.db.execute("SELECT * FROM settings")}

    def property_name(self) -> str | None:
        name: str | None = self._one("SELECT name FROM properties WHERE number = 1")
        return name

    def name_property(self, name: str) -> None:
        self.db.execute("UPDATE properties SET name = ? WHERE number = 1", (name,))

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
        query = """SELECT number, row, id, value, sd, status, note, time, supersedes
            FROM observations JOIN candidates USING (row) WHERE property = 1 ORDER BY number"""
        return list(map(Observation._make, self.db.execute(query)))

    def current(self) -> list[Observation]:
        history = self.history()
        superseded = {observation.supersedes for observation in history}
        return [observation for observation in history if observation.number not in superseded]

    def observe(self, measurement: Measurement, supersedes: int | None = None) -> None:
        row = self.row_of(measurement.id, measurement.origin)
        self.db.execute(
            "INSERT INTO observations VALUES (NULL, ?, 1, ?, ?, 'measured', ?, ?, ?)",
            (row, measurement.value, measurement.sd, measurement.note, _now(), supersedes),
        )
        self._settle(row, "done")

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
        warm_start: list[float] | None,
    ) -> None:
        """Each pick is a row, and the mean and sd predicted for it."""
        time, warm = _now(), None if warm_start is None else json.dumps(warm_start)
        self.db.executemany(
            "INSERT INTO suggestions VALUES (NULL, ?, ?, 'pending', ?, ?, ?, ?, ?, ?)",
            [(row, time, method, sampler, mean, sd, seed, warm) for row, mean, sd in picks],
        )

    def withdraw(self, name: str) -> None:
        if not self._settle(self.row_of(name), "withdrawn"):
            raise InputError(f"{name!r} is not pending; status lists the ids that are")

    def warm_start(self) -> list[float] | None:
        text = self._one("SELECT warm_start FROM suggestions ORDER BY number DESC LIMIT 1")
        return None if text is None else list(json.loads(text))

    def _settle(self, row: int, state: str) -> int:
        query = "UPDATE suggestions SET state = ? WHERE row = ? AND state = 'pending'"
        return self.db.execute(query, (state, row)).rowcount

    def _one(self, query: str, *parameters: object) -> Any:
        return (self.db.execute(query, parameters).fetchone() or [None])[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
