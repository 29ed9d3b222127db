"""The results of related campaigns, in the campaign file."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from matexplore.errors import InputError

MAX_RELATED = 20  # each is a source of the model's inputs, and takes a fit of its own
MAX_RESULTS = 10_000  # in each: as many as the default model takes


class RelatedResult(NamedTuple):
    """One result of a related campaign.

    `candidate` has an "id" of the pool, "settings" or "features". `property` is this campaign's
    name for it, or empty for its first property while that has no name.
    """

    candidate: dict[str, Any]
    property: str
    value: float | None
    sd: float | None
    status: str
    bound: str


def related_counts(db: sqlite3.Connection) -> dict[str, int]:
    """Return the number of results of each related campaign, by its name."""
    query = """SELECT name, count(*) FROM related JOIN related_results ON related = related.number
        GROUP BY related.number"""
    return dict(db.execute(query))


def read_related(db: sqlite3.Connection) -> dict[str, list[RelatedResult]]:
    query = """SELECT name, candidate, property, value, sd, status, bound FROM related_results
        JOIN related ON related = related.number ORDER BY related_results.number"""
    results: dict[str, list[RelatedResult]] = {}
    for name, candidate, *rest in db.execute(query):
        results.setdefault(name, []).append(RelatedResult(json.loads(candidate), *rest))
    return results


def write_related(db: sqlite3.Connection, name: str, results: Iterable[RelatedResult]) -> None:
    """Store a related campaign's results, in place of any earlier ones under this name."""
    db.execute("INSERT OR IGNORE INTO related VALUES (NULL, ?)", (name,))
    (number,) = db.execute("SELECT number FROM related WHERE name = ?", (name,)).fetchone()
    if number > MAX_RELATED:
        raise InputError(f"a campaign takes up to {MAX_RELATED} related ones; join some sheets")
    db.execute("DELETE FROM related_results WHERE related = ?", (number,))
    rows = ((number, json.dumps(candidate), *rest) for candidate, *rest in results)
    db.executemany("INSERT INTO related_results VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
