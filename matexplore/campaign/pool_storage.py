"""A pool's tables in the campaign file."""

import json
import sqlite3
from collections import defaultdict

import numpy as np

from matexplore.campaign.pool import Block, Cell, Pool

_VALUES_PER_RUN = 1 << 21


def write_pool(db: sqlite3.Connection, pool: Pool) -> None:
    def others(row: int) -> str | None:
        cells = {name: cells[row] for name, cells in pool.columns.items()}
        return json.dumps(cells, default=str) if cells else None

    db.executemany(
        "INSERT INTO candidates VALUES (?, ?, ?, ?)",
        ((row, name, pool.formulas[row], others(row)) for row, name in enumerate(pool.ids)),
    )
    for name, block in pool.blocks.items():
        step = _VALUES_PER_RUN // len(block.names)
        for first in range(0, len(pool), step):
            data = block.values[first : first + step].astype("<f8").tobytes()
            db.execute(
                "INSERT INTO feature_blocks VALUES (?, ?, ?, ?)",
                (name, first, json.dumps(list(block.names)), data),
            )
    db.executemany("INSERT INTO featurizer VALUES (?, ?)", pool.featurizer.items())


def read_pool(db: sqlite3.Connection) -> Pool:
    ids, formulas, others = zip(
        *db.execute("SELECT id, composition, columns FROM candidates ORDER BY row"), strict=True
    )
    rows: list[dict[str, Cell]] = [json.loads(text) if text else {} for text in others]
    keys = dict.fromkeys(key for row in rows for key in row)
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
        columns={key: [row.get(key) for row in rows] for key in keys},
        featurizer=dict(db.execute("SELECT part, safetensors FROM featurizer")),
    )
