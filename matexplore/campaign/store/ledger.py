"""A campaign's settings, observations and suggestions, read and written in one transaction."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from matexplore.campaign.settings import OwnParts, Settings
from matexplore.errors import InputError, UnknownIdError
from matexplore.schema.columns import Column, Schema
from matexplore.search.goals import goal_to_dict
from matexplore.search.models.scales import LOG, check_scale
from matexplore.tables.cells import MEASURED
from matexplore.tables.names import column_key, find
from matexplore.tables.results import UNNAMED, Measurement


class Observation(NamedTuple):
    """One recorded result of the candidate at `row`. `property` is the number of its property."""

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
    bound: str
    date: str


class Suggestion(NamedTuple):
    """One suggestion, with what was predicted. Its `state` is "pending", "done" or "withdrawn"."""

    number: int
    row: int
    id: str
    formula: str | None
    mean: float | None
    sd: float | None
    low: float | None
    high: float | None
    state: str
    method: str
    sampler: str | None
    seed: int
    time: str
    property: int


class Ledger:
    """Reads and writes a campaign's tables, within the transaction that `db` is in."""

    def __init__(self, db: sqlite3.Connection, own: OwnParts | None = None) -> None:
        self.db = db
        self._own = own or OwnParts()

    def settings(self) -> Settings:
        rows = self.db.execute("SELECT name, json FROM settings")
        stored = {name: json.loads(text) for name, text in rows}
        goals = self.db.execute("SELECT property, json FROM goals ORDER BY number")
        return Settings.from_dict(stored, {n: json.loads(text) for n, text in goals}, self._own)

    def store(self, settings: Settings) -> None:
        facts = settings.to_dict()
        del facts["goal"], facts["property"]  # the table of goals holds those
        self.keep(**facts)
        self.db.execute("DELETE FROM goals")
        goals = [(number, json.dumps(goal_to_dict(g))) for number, g in settings.goals.items()]
        self.db.executemany("INSERT INTO goals VALUES (NULL, ?, ?)", goals)

    def keep(self, **values: object) -> None:
        """Store small facts, such as what follows from the pool, as JSON beside the settings."""
        texts = [(name, json.dumps(value)) for name, value in values.items()]
        self.db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", texts)

    def schema(self) -> Schema:
        columns = []
        gives: dict[str, str] = {}
        query = "SELECT name, role, reason, json FROM columns ORDER BY number"
        for name, role, reason, text in self.db.execute(query):
            more = json.loads(text or "{}")
            molecules = more.get("names", "")
            is_merged = more.get("merged", False)
            columns.append(Column(name, role, reason, molecules=molecules, is_merged=is_merged))
            gives |= dict.fromkeys(more.get("gives", ()), name)
        return Schema(
            tuple(columns),
            id=gives.get("id"),
            formula=gives.get("formula"),
            is_drawn=self.has_space(),
        )

    def store_schema(self, schema: Schema) -> None:
        self.db.execute("DELETE FROM columns")
        sources = {"id": schema.id, "formula": schema.formula}
        for column in schema.columns:
            gives = [part for part, name in sources.items() if name == column.name]
            more = {"gives": gives, "names": column.molecules, "merged": column.is_merged}
            text = json.dumps(more) if any(more.values()) else None
            row = column.name, column.role, column.reason, text
            self.db.execute("INSERT INTO columns VALUES (NULL, ?, ?, ?, ?)", row)

    def has_space(self) -> bool:
        return self._scalar("SELECT max(number) FROM spaces") is not None

    def space(self) -> str | None:
        """Return the latest search space as JSON, or None."""
        text: str | None = self._scalar("SELECT json FROM spaces ORDER BY number DESC LIMIT 1")
        return text

    def store_space(self, space: Mapping[str, Any]) -> None:
        self.db.execute("INSERT INTO spaces VALUES (NULL, ?, ?)", (_now(), json.dumps(space)))

    def related_revision(self) -> str:
        """Return a token that changes whenever the related results do."""
        return str(self._fact("related_revision", ""))

    def revision(self) -> tuple[str, int]:
        """Return a token that changes whenever the pool does."""
        return self._fact("revision", ""), self.count_candidates()

    def known(self) -> list[str]:
        """Return the limited quantities that the pool holds for every candidate."""
        return list(self._fact("known", []))

    def known_goals(self) -> list[int]:
        """Return the numbers of the goals' properties whose values the pool gives in advance."""
        return list(self._fact("known_goals", []))

    def held_goals(self) -> list[str]:
        """Return the names of the goals that the pool holds, even if results have refuted them."""
        return list(self._fact("held_goals", []))

    def asked(self) -> list[int]:
        """Return the properties that a suggestion asks for.

        They are those of the goals that are not known in advance, or else the limited ones.
        """
        settings = self.settings()
        known = self.known_goals()
        if goals := [number for number in settings.goals if number not in known]:
            return goals
        return [number for number in self.measured_limits() if number not in known]

    def measured_limits(self) -> list[int]:
        """Return the limited properties that the pool does not hold for every candidate."""
        known = self.known()
        names = [limit.name for limit in self.settings().limits if limit.name not in known]
        numbers = [self.find_property(name) for name in names]
        return list(dict.fromkeys(number for number in numbers if number))

    def loop(self) -> dict[str, int]:
        """Return the progress of the latest closed loop."""
        return dict(self._fact("loop", {}))

    def candidates_with_competitors(self) -> int | None:
        """Return the size of the pool when competitors were last given; None if they never were."""
        count: int | None = self._fact("candidates_with_competitors", None)
        return count

    def formula(self, row: int) -> str | None:
        text: str | None = self._scalar("SELECT composition FROM candidates WHERE row = ?", row)
        return text

    def structure(self, row: int) -> str | None:
        """Return a candidate's structure as JSON, or None."""
        text: str | None = self._scalar("SELECT json FROM structures WHERE row = ?", row)
        return text

    def some_structures(self, count: int) -> dict[int, str]:
        """Return the JSON of up to `count` structures, by row."""
        return dict(self.db.execute("SELECT row, json FROM structures LIMIT ?", (count,)))

    def cheap_labels(self) -> list[str]:
        """Return the names of the user's cheap labels, without a network's own prediction."""
        names = self._scalar("SELECT columns FROM feature_blocks WHERE role = 'estimates'") or "[]"
        network_predictions = self._scalar("SELECT count(*) FROM featurizer WHERE part = 'model'")
        return list(json.loads(names)[network_predictions:])

    def excluded(self) -> bytes:
        """Return a byte for each candidate, 1 where it is ruled out; empty if none is."""
        return self._scalar("SELECT mask FROM excluded") or b""

    def exclude(self, mask: bytes) -> None:
        self.db.execute("DELETE FROM excluded")
        if 1 in mask:
            self.db.execute("INSERT INTO excluded VALUES (?)", (mask,))

    def scales(self) -> dict[int, str]:
        return dict(self.db.execute("SELECT number, scale FROM properties"))

    def set_scale(self, number: int, scale: str) -> None:
        check_scale(scale)
        self.db.execute("UPDATE properties SET scale = ? WHERE number = ?", (scale, number))

    def costs(self) -> dict[int, float]:
        return dict(self.db.execute("SELECT number, cost FROM properties WHERE cost > 0"))

    def set_costs(self, costs: Mapping[int, float]) -> None:
        self.db.execute("UPDATE properties SET cost = NULL")
        query = "UPDATE properties SET cost = ?2 WHERE number = ?1"
        self.db.executemany(query, costs.items())

    def assessment(self) -> dict[str, Any]:
        """Return what the models last said, with the stamp of the state that they said it of.

        That is the chance of a better candidate, and estimates of the values that have error bars.
        """
        return dict(self._fact("assessment", {}))

    def properties(self) -> dict[int, str | None]:
        return dict(self.db.execute("SELECT number, name FROM properties ORDER BY number"))

    def measured_names(self) -> list[str]:
        """Return the names of the properties, but for any goal that is known in advance."""
        known = self.known_goals()
        return [name for n, name in self.properties().items() if name and n not in known]

    def find_property(self, name: str) -> int | None:
        """Return the number of the property that has this name in any spelling, or None."""
        numbers = {stored or UNNAMED: number for number, stored in self.properties().items()}
        return numbers.get(find(numbers, name) or "")

    def add_property(self, name: str | None) -> int:
        if name is not None and not column_key(name):
            raise InputError(f"{name!r} cannot be a property's name; use letters")
        return self.db.execute("INSERT INTO properties (name) VALUES (?)", (name,)).lastrowid or 0

    def name_property(self, number: int, name: str) -> None:
        self.db.execute("UPDATE properties SET name = ? WHERE number = ?", (name, number))

    def count_observations(self) -> int:
        return int(self._scalar("SELECT count(*) FROM observations"))

    def count_candidates(self) -> int:
        return int(self._scalar("SELECT max(row) + 1 FROM candidates") or 0)

    def has_id(self, name: str) -> bool:
        return self._scalar("SELECT row FROM candidates WHERE id = ?", name) is not None

    def row_of(self, name: str, origin: str = "") -> int:
        row: int | None = self._scalar("SELECT row FROM candidates WHERE id = ?", name)
        if row is None:
            ids = (known for (known,) in self.db.execute("SELECT id FROM candidates"))
            raise UnknownIdError.among(name, ids, origin)
        return row

    def history(self) -> list[Observation]:
        """Return every observation, oldest first, superseded ones included."""
        query = """SELECT number, row, id, property, value, sd, status, note, time, supersedes,
            bound, coalesce(date, '') FROM observations JOIN candidates USING (row)
            ORDER BY number"""
        later_dates = self._fact("dates", {})
        entries = []
        for entry in map(Observation._make, self.db.execute(query)):
            if str(entry.number) in later_dates:
                entry = entry._replace(date=later_dates[str(entry.number)])
            entries.append(entry)
        return entries

    def note_dates(self, dates: Mapping[int, str]) -> None:
        """Give dates to observations that had none. Those never change, so these lie apart."""
        if dates:
            self.keep(dates=self._fact("dates", {}) | {str(n): date for n, date in dates.items()})

    def current(self) -> list[Observation]:
        """Return the observations that are neither superseded nor retracted, oldest first."""
        history = self.history()
        gone = {observation.supersedes for observation in history} | self.retracted()
        return [observation for observation in history if observation.number not in gone]

    def retracted(self) -> set[int]:
        return {number for (number,) in self.db.execute("SELECT observation FROM retractions")}

    def retract(self, observation: int) -> None:
        self.db.execute("INSERT INTO retractions VALUES (?, ?)", (observation, _now()))

    def imported_from(self, *sheet: str) -> set[int]:
        """Return the numbers of the observations that a sheet brought.

        `sheet` is a file's name, and then as much as matters of its worksheet and folder.
        """
        rows = self.db.execute("SELECT observation, sheet FROM imports")
        numbers = set()
        for number, name in rows:
            parts = zip(name.split("/"), sheet, strict=False)
            if all(stored == wanted for stored, wanted in parts):
                numbers.add(number)
        return numbers

    def note_import(self, sheet: str, observations: Iterable[int]) -> None:
        self.db.executemany("INSERT INTO imports VALUES (?, ?)", [(n, sheet) for n in observations])

    def observe(self, measurement: Measurement, number: int, supersedes: int | None = None) -> int:
        """Store a measurement of the property `number`, and return the observation's number.

        Call `settle` after the last one.
        """
        row = self.row_of(measurement.id, measurement.origin)
        cells = (
            row,
            number,
            measurement.value,
            measurement.sd,
            measurement.status,
            measurement.note,
            _now(),
            supersedes,
            measurement.bound,
            measurement.date,
        )
        query = "INSERT INTO observations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''))"
        cursor = self.db.execute(query, cells)
        if measurement.status != MEASURED and supersedes is None:
            self._close_pending(row, "done")
        return cursor.lastrowid or 0

    def settle(self) -> None:
        """End a change: check the scales, and mark the answered suggestions as done.

        A suggestion is answered once its property, or any that is `asked`, is measured.
        """
        self._check_scales()
        self.db.execute(
            """WITH current AS (
                SELECT * FROM observations WHERE number NOT IN (SELECT observation FROM retractions)
                AND number NOT IN (SELECT supersedes FROM observations WHERE supersedes > 0))
            UPDATE suggestions SET state = 'done' WHERE state = 'pending' AND (
                (row, property) IN (SELECT row, property FROM current WHERE status = 'measured')
                OR row IN (SELECT row FROM current WHERE status = 'impossible'
                    OR status = 'measured' AND property IN (SELECT value FROM json_each(?))))""",
            (json.dumps(self.asked()),),
        )

    def suggestions(self) -> list[Suggestion]:
        query = """SELECT number, row, id, composition, mean, sd, low, high, state, method, sampler,
            seed, time, coalesce(property, (SELECT property FROM goals WHERE number = 1))
            FROM suggestions JOIN candidates USING (row) ORDER BY number"""
        return list(map(Suggestion._make, self.db.execute(query)))

    def waiting(self) -> list[tuple[str, int]]:
        """Return the id and property of each pending suggestion not reserved, oldest first."""
        query = """SELECT id, property FROM suggestions JOIN candidates USING (row)
            WHERE state = 'pending' AND method != 'reserved' ORDER BY number"""
        return list(self.db.execute(query))

    def suggest(
        self,
        picks: Iterable[tuple[int, int, Sequence[float | None]]],
        method: str,
        sampler: str | None,
        seed: int,
        warm_start: list[Any] | None,
    ) -> None:
        """Store pending suggestions.

        Each pick is a row, the property to measure, and the mean, sd, low and high that are
        predicted for it.
        """
        time = _now()
        warm = None if warm_start is None else json.dumps(warm_start)
        self.db.executemany(
            """INSERT INTO suggestions
            (row, mean, sd, low, high, time, method, sampler, seed, state, property)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending', ?)""",
            [
                (row, *forecast, time, method, sampler, seed, number)
                for row, number, forecast in picks
            ],
        )
        query = "UPDATE suggestions SET warm_start = ? WHERE number = last_insert_rowid()"
        self.db.execute(query, (warm,))

    def redirect_pending(self) -> None:
        """Point pending suggestions at what is now `asked`, and drop their stale predictions."""
        self.db.execute(
            """UPDATE suggestions SET property = ?1, mean = NULL, sd = NULL, low = NULL, high = NULL
            WHERE state = 'pending' AND property != ?1
            AND property NOT IN (SELECT number FROM properties WHERE cost > 0)""",
            (self.asked()[0],),
        )

    def withdraw(self, name: str) -> None:
        if not self._close_pending(self.row_of(name), "withdrawn"):
            raise InputError(f"{name!r} is not pending; status lists the ids that are")

    def warm_start(self) -> list[Any] | None:
        text = self._scalar("SELECT warm_start FROM suggestions ORDER BY number DESC LIMIT 1")
        return None if text is None else list(json.loads(text))

    def _check_scales(self) -> None:
        """Refuse a negative value or goal on a scale that is fixed as logarithmic."""
        for number, scale in self.scales().items():
            if scale != LOG:
                continue
            settings = self.settings()
            name = self.properties()[number] or UNNAMED
            if goal := settings.goals.get(number):
                check_scale(LOG, goal.named_values, "the goal")
            for entry in self.current():
                if entry.property == number:
                    check_scale(LOG, [entry.value or 0.0], f"the {name} of {entry.id!r}")

    def _close_pending(self, row: int, state: str) -> int:
        """Give a row's pending suggestions this `state`, and return how many there were."""
        query = "UPDATE suggestions SET state = ? WHERE row = ? AND state = 'pending'"
        return self.db.execute(query, (state, row)).rowcount

    def _fact(self, name: str, default: Any) -> Any:
        """Return a fact that `keep` has stored."""
        text = self._scalar("SELECT json FROM settings WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def _scalar(self, query: str, *parameters: object) -> Any:
        """Return the first cell of a query's first row, or None if it has no row."""
        row = self.db.execute(query, parameters).fetchone()
        return None if row is None else row[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
