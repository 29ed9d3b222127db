"""Bringing a campaign file of an earlier format up to date, inside the caller's transaction."""

import sqlite3
from importlib import resources

from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.store.migrations.earlier_schema import earlier_schema
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import InputError
from matexplore.pool.filters import Filters
from matexplore.schema.columns import CATEGORY, NOTE

FORMAT_VERSION = 5


def migrate(db: sqlite3.Connection, version: int) -> None:
    for later in range(max(version + 1, 3), FORMAT_VERSION + 1):
        script = (resources.files(__name__) / f"to_{later}.sql").read_text(encoding="utf-8")
        for statement in script.split(";"):  # executescript would commit the transaction
            db.execute(statement)
    ledger = Ledger(db)
    schema = earlier_schema(db)
    ledger.store_schema(schema)
    db.execute("DELETE FROM settings WHERE name = 'layout'")
    blocks = {name for (name,) in db.execute("SELECT name FROM feature_blocks")}
    if unread := [name for name in schema.named(CATEGORY) if f"category:{name}" not in blocks]:
        _bring_into_model(ledger, unread)
    settings = ledger.settings()
    if settings.filters != Filters() or settings.limits or settings.others:
        StoredPool().apply_columns(ledger, warn=False)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _bring_into_model(ledger: Ledger, categories: list[str]) -> None:
    """Give the model the categories of over 64 words, which earlier releases kept from it."""
    try:
        StoredPool().set_roles(ledger, roles={})  # no role changes, but the features are rebuilt
    except InputError:
        notes = dict.fromkeys(categories, NOTE)
        ledger.store_schema(ledger.schema().with_roles(notes, "it has too many words"))
