"""What closed loops keep: their oracles and suggestions, competitors, and relaxed crystals."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple


class Waiting(NamedTuple):
    """A pending suggestion that a loop has made."""

    number: int
    row: int
    id: str
    property: int


class Competitor(NamedTuple):
    number: int
    id: str
    formula: str


class RelaxedCrystal(NamedTuple):
    """The relaxed crystal of the candidate at `row`, or else of the numbered `competitor`."""

    number: int
    row: int | None
    competitor: int | None
    oracle: int
    energy: float | None


def oracle_number(db: sqlite3.Connection, label: str, fingerprint: str) -> int:
    """Return an oracle's number, and store it if it is new. A function's fingerprint is empty."""
    query = "SELECT number FROM oracles WHERE fingerprint = ?"
    known = db.execute(query, (fingerprint,)).fetchone()
    if known:
        return int(known[0])
    cursor = db.execute("INSERT INTO oracles VALUES (NULL, ?, ?)", (label, fingerprint))
    return cursor.lastrowid or 0


def oracle_labels(db: sqlite3.Connection) -> dict[int, str]:
    """Return the labels of the programs and calculators, by number."""
    return dict(db.execute("SELECT number, label FROM oracles WHERE fingerprint != ''"))


def claim_latest(db: sqlite3.Connection, count: int, oracle: int) -> None:
    """Mark the latest `count` suggestions as a loop's."""
    query = "INSERT INTO runs SELECT number, ? FROM suggestions ORDER BY number DESC LIMIT ?"
    db.execute(query, (oracle, count))


def waiting(db: sqlite3.Connection) -> list[Waiting]:
    """Return the pending suggestions that loops have made, oldest first."""
    query = """SELECT number, row, id, property FROM runs
        JOIN suggestions ON number = suggestion JOIN candidates USING (row)
        WHERE state = 'pending' ORDER BY number"""
    return list(map(Waiting._make, db.execute(query)))


def reopen(db: sqlite3.Connection, suggestion: int) -> None:
    """Make a suggestion pending again, unless its candidate has been suggested anew."""
    query = """UPDATE suggestions SET state = 'pending' WHERE number = ?
        AND row NOT IN (SELECT row FROM suggestions WHERE state = 'pending')"""
    db.execute(query, (suggestion,))


def note_computed(db: sqlite3.Connection, after: int, oracle: int) -> None:
    """Mark the observations whose numbers are above `after` as coming from the oracle."""
    query = "INSERT INTO computed SELECT number, ? FROM observations WHERE number > ?"
    db.execute(query, (oracle, after))


def computed(db: sqlite3.Connection) -> dict[int, int]:
    """Return the oracle of each observation that a loop has made, both by number."""
    return dict(db.execute("SELECT observation, oracle FROM computed"))


def add_competitors(db: sqlite3.Connection, crystals: Iterable[tuple[str, str, str]]) -> None:
    """Store competitors, each an id, a formula and a structure's JSON, but none twice."""
    stored = {text for (text,) in db.execute("SELECT json FROM competitors")}
    new = {text: (name, formula, text) for name, formula, text in crystals if text not in stored}
    db.executemany("INSERT INTO competitors VALUES (NULL, ?, ?, ?)", new.values())


def competitors(db: sqlite3.Connection) -> list[Competitor]:
    query = "SELECT number, id, composition FROM competitors ORDER BY number"
    return list(map(Competitor._make, db.execute(query)))


def competitor_json(db: sqlite3.Connection, number: int) -> str:
    return str(db.execute("SELECT json FROM competitors WHERE number = ?", (number,)).fetchone()[0])


def add_relaxed(
    db: sqlite3.Connection,
    *,
    oracle: int,
    energy: float | None,
    text: str,
    row: int | None = None,
    observations: range | None = None,
    competitor: int | None = None,
) -> None:
    """Store a candidate's relaxed crystal with the `observations` of its run, or a competitor's."""
    first, last = (observations[0], observations[-1]) if observations else (None, None)
    values = row, competitor, oracle, energy, text, first, last
    db.execute("INSERT INTO relaxed VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)


def relaxed_crystals(db: sqlite3.Connection) -> list[RelaxedCrystal]:
    """Return the relaxed crystals, oldest first, but none of a run with a retracted result."""
    query = """WITH RECURSIVE doubted(observation) AS (
            SELECT observation FROM retractions UNION
            SELECT supersedes FROM observations JOIN doubted ON number = observation)
        SELECT number, row, competitor, oracle, energy FROM relaxed WHERE NOT EXISTS (
            SELECT * FROM doubted WHERE observation BETWEEN first_observation AND last_observation)
        ORDER BY number"""
    return list(map(RelaxedCrystal._make, db.execute(query)))


def relaxed_json(db: sqlite3.Connection, number: int) -> str:
    return str(db.execute("SELECT json FROM relaxed WHERE number = ?", (number,)).fetchone()[0])


def formulas(db: sqlite3.Connection) -> dict[int, str]:
    """Return the formula of each candidate that has a structure, by row."""
    return dict(db.execute("SELECT row, composition FROM candidates JOIN structures USING (row)"))
