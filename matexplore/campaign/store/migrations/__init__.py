"""Bringing a campaign file of an earlier format up to date, inside the caller's transaction."""

import sqlite3
from importlib import resources

from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.migrations.earlier_schema import earlier_schema
from matexplore.pool.filters import Filters

FORMAT_VERSION = 5


def migrate(db: sqlite3.Connection, version: int) -> None:
    for later in range(max(version + 1, 3), FORMAT_VERSION + 1):
        script = (resources.files(__name__) / f"to_{later}.sql").read_text(encoding="utf-8")
        for statement in script.split(";"):  # executescript would commit the transaction
            db.execute(statement)
    ledger = Ledger(db)
    ledger.store_schema(earlier_schema(db))
    db.execute("DELETE FROM settings WHERE name = 'layout'")
    settings = ledger.settings()
    if settings.filters != Filters() or settings.limits or settings.others:
        from matexplore.campaign.stored_pool import StoredPool

        StoredPool().apply_columns(ledger, warn=False)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
