"""A pool's tables in the campaign file."""

import json
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import orjson

from matexplore.campaign.store.ledger import Ledger
from matexplore.features.base import Block, Datum
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import empty_pool
from matexplore.pool.search_space.space import SearchSpace

_VALUES_PER_RUN = 1 << 21
_ROWS_AT_ONCE = 200
_KEEP_PART = """INSERT INTO featurizer VALUES (?, ?) ON CONFLICT (part) DO UPDATE
    SET safetensors = excluded.safetensors WHERE safetensors != excluded.safetensors"""
_UPDATE = """ON CONFLICT (row) DO UPDATE
    SET composition = excluded.composition, columns = excluded.columns"""


def write_pool(ledger: Ledger, pool: Pool, rows: Collection[int]) -> None:
    """Store the blocks, which may have grown wider, and the candidates in `rows`."""
    db = ledger.db
    rows = rows if isinstance(rows, range) else sorted(rows)
    _write_candidates(db, pool, rows)
    if pool.structures:
        structures = ((row, pool.structures[row]) for row in rows if pool.structures[row])
        db.executemany("INSERT OR IGNORE INTO structures VALUES (?, ?)", structures)
    ledger.store_schema(pool.schema)
    ledger.keep(revision=uuid.uuid4().hex)
    _write_blocks(db, pool)
    db.executemany(_KEEP_PART, pool.featurizer.items())


def _write_candidates(db: sqlite3.Connection, pool: Pool, rows: Sequence[int]) -> None:
    """Store the row, the id, the formula and the other columns, as JSON, of these candidates."""

    def cells(column: Sequence[Any]) -> Iterable[Any]:
        return column if len(rows) == len(pool) else map(column.__getitem__, rows)

    texts: Iterable[str | None] = repeat(None)
    if pool.columns:
        by_row = zip(*map(cells, pool.columns.values()), strict=True)
        texts = (orjson.dumps(dict(zip(pool.columns, row, strict=True))).decode() for row in by_row)
    entries = zip(rows, cells(pool.ids), cells(pool.formulas), texts, strict=False)
    # Many rows in a statement, as SQLite takes longer to start one than to store a row.
    while batch := list(islice(entries, _ROWS_AT_ONCE)):
        places = ",".join(["(?,?,?,?)"] * len(batch))
        values = list(chain.from_iterable(batch))
        db.execute(f"INSERT INTO candidates VALUES {places} {_UPDATE}", values)


def _write_blocks(db: sqlite3.Connection, pool: Pool) -> None:
    """Store each block of features anew, in runs of rows, as little-endian doubles."""
    db.execute("DELETE FROM feature_blocks")
    for name, block in pool.blocks.items():
        step = _VALUES_PER_RUN // len(block.names)
        for first in range(0, len(pool), step):
            data = np.ascontiguousarray(block.values[first : first + step], "<f8").data
            db.execute(
                "INSERT INTO feature_blocks VALUES (?, ?, ?, ?, ?)",
                (name, first, json.dumps(list(block.names)), data, block.role),
            )


def read_pool(ledger: Ledger, space: SearchSpace | None) -> Pool:
    """Read the whole pool, without its structures. `space` is the campaign's, if it has one."""
    db = ledger.db
    ids = [name for (name,) in db.execute("SELECT id FROM candidates ORDER BY row")]
    if space is not None and not ids:
        return empty_pool(space)
    formulas = [text for (text,) in db.execute("SELECT composition FROM candidates ORDER BY row")]
    columns: dict[str, list[Datum]] = defaultdict(lambda: [None] * len(ids))
    for row, text in db.execute("SELECT row, columns FROM candidates WHERE columns IS NOT NULL"):
        for key, cell in orjson.loads(text).items():
            columns[key][row] = cell
    return Pool(
        ids,
        _read_blocks(db, len(ids)),
        formulas=formulas,
        columns=columns,
        featurizer=dict(db.execute("SELECT part, safetensors FROM featurizer")),
        schema=ledger.schema(),
        space=space,
    )


def _read_blocks(db: sqlite3.Connection, candidates: int) -> dict[str, Block]:
    names: dict[str, list[str]] = {}
    data: dict[str, bytearray] = defaultdict(bytearray)
    query = "SELECT name, columns, data FROM feature_blocks ORDER BY rowid"
    for key, columns, run in db.execute(query):
        names[key] = json.loads(columns)
        data[key] += run
    blocks = {}
    for key in names:
        values = np.frombuffer(data[key], "<f8").reshape(candidates, -1)
        blocks[key] = Block(names[key], values)
    return blocks
