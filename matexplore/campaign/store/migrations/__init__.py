"""Bringing a campaign file of an earlier format up to date, inside the caller's transaction."""

import json
import re
import sqlite3
from dataclasses import asdict
from importlib import resources

from matexplore.campaign.store.ledger import Ledger
from matexplore.pool.filters import Filters
from matexplore.pool.layout import Layout

FORMAT_VERSION = 4


def migrate(db: sqlite3.Connection, version: int) -> None:
    for later in range(max(version + 1, 3), FORMAT_VERSION + 1):
        script = (resources.files(__name__) / f"to_{later}.sql").read_text(encoding="utf-8")
        for statement in script.split(";"):  # executescript would commit the transaction
            db.execute(statement)
    ledger = Ledger(db)
    ledger.keep(layout=asdict(_layout(db)))
    if (settings := ledger.settings()).filters != Filters() or settings.limits:
        from matexplore.campaign.candidates import Candidates

        Candidates().rule_out(ledger, warn=False)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _layout(db: sqlite3.Connection) -> Layout:
    """Earlier formats did not keep it. A table's settings were its numbers and categories."""
    blocks = dict(db.execute("SELECT name, columns FROM feature_blocks WHERE first_row = 0"))
    if db.execute("SELECT count(*) FROM featurizer").fetchone()[0]:
        return Layout()
    numbers = json.loads(blocks.get("features", "[]"))
    if all(re.fullmatch(r"(?:pc|cluster|x)\d+", name) for name in numbers):
        numbers = []
    words = [name.removeprefix("category:") for name in blocks if name.startswith("category:")]
    is_described = not blocks.keys().isdisjoint(["composition", "descriptors"])
    return Layout("id", [*numbers, *words], "formula" if is_described else None)
