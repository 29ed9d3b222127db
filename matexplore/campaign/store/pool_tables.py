"""A pool's tables in the campaign file."""

import json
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

    def cells(column: Sequence[Any]) -> Iterable[Any]:
        return column if len(rows) == len(pool) else map(column.__getitem__, rows)

    rows = sorted(rows) if not isinstance(rows, range) else rows
    held = zip(*map(cells, pool.columns.values()), strict=True)
    others = (orjson.dumps(dict(zip(pool.columns, row, strict=True))).decode() for row in held)
    entries = zip(
        rows,
        cells(pool.ids),
        cells(pool.formulas),
        others if pool.columns else repeat(None),
        strict=False,
    )
    # Many rows in a statement, as SQLite takes longer to start one than to store a row.
    while values := list(chain.from_iterable(islice(entries, _ROWS_AT_ONCE))):
        places = ",".join(["(?,?,?,?)"] * (len(values) // 4))
        db.execute(f"INSERT INTO candidates VALUES {places} {_UPDATE}", values)
    if pool.structures:
        kept = ((row, pool.structures[row]) for row in rows if pool.structures[row])
        db.executemany("INSERT OR IGNORE INTO structures VALUES (?, ?)", kept)
    ledger.store_schema(pool.schema)
    ledger.keep(revision=uuid.uuid4().hex)
    db.execute("DELETE FROM feature_blocks")
    for name, block in pool.blocks.items():
        step = _VALUES_PER_RUN // len(block.names)
        for first in range(0, len(pool), step):
            data = np.ascontiguousarray(block.values[first : first + step], "<f8").data
            db.execute(
                "INSERT INTO feature_blocks VALUES (?, ?, ?, ?, ?)",
                (name, first, json.dumps(list(block.names)), data, block.role),
            )
    db.executemany(_KEEP_PART, pool.featurizer.items())


def read_pool(ledger: Ledger, space: SearchSpace | None) -> Pool:
    """`space` is the campaign's, if it has one."""
    db = ledger.db
    ids, formulas = (
        [cell for (cell,) in db.execute(query)]
        for query in (
            "SELECT id FROM candidates ORDER BY row",
            "SELECT composition FROM candidates ORDER BY row",
        )
    )
    others: dict[str, list[Datum]] = defaultdict(lambda: [None] * len(ids))
    for row, text in db.execute("SELECT row, columns FROM candidates WHERE columns IS NOT NULL"):
        for key, cell in orjson.loads(text).items():
            others[key][row] = cell
    if space is not None and not ids:
        return empty_pool(space)
    names: dict[str, list[str]] = {}
    data: dict[str, bytearray] = defaultdict(bytearray)
    for name, columns, run in db.execute(
        "SELECT name, columns, data FROM feature_blocks ORDER BY rowid"
    ):
        names[name] = json.loads(columns)
        data[name] += run
    return Pool(
        ids,
        {
            name: Block(names[name], np.frombuffer(data[name], "<f8").reshape(len(ids), -1))
            for name in names
        },
        formulas=formulas,
        columns=others,
        featurizer=dict(db.execute("SELECT part, safetensors FROM featurizer")),
        schema=ledger.schema(),
        space=space,
    )
