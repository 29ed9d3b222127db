"""A pool's tables in the campaign file."""

import json
import sqlite3
from collections import defaultdict

import numpy as np

from matexplore.features.base import Block, Cell, role_of
from matexplore.pool.pool import Pool

_VALUES_PER_RUN = 1 << 21


def write_pool(db: sqlite3.Connection, pool: Pool, held: int = 0) -> None:
    """The first `held` candidates are in the file already. Their blocks may have grown wider."""

    def others(row: int) -> str | None:
        cells = {name: cells[row] for name, cells in pool.columns.items()}
        return json.dumps(cells) if cells else None

    db.executemany(
        "INSERT INTO candidates VALUES (?, ?, ?, ?)",
        ((row, pool.ids[row], pool.formulas[row], others(row)) for row in range(held, len(pool))),
    )
    db.execute("DELETE FROM feature_blocks")
    for name, block in pool.blocks.items():
        step = _VALUES_PER_RUN // len(block.names)
        for first in range(0, len(pool), step):
            data = block.values[first : first + step].astype("<f8").tobytes()
            db.execute(
                "INSERT INTO feature_blocks VALUES (?, ?, ?, ?, ?)",
                (name, first, json.dumps(list(block.names)), data, role_of(name)),
            )
    db.executemany("INSERT OR IGNORE INTO featurizer VALUES (?, ?)", pool.featurizer.items())


def read_pool(db: sqlite3.Connection) -> Pool:
    ids, formulas = (
        [cell for (cell,) in db.execute(query)]
        for query in (
            "SELECT id FROM candidates ORDER BY row",
            "SELECT composition FROM candidates ORDER BY row",
        )
    )
    others: dict[str, list[Cell]] = defaultdict(lambda: [None] * len(ids))
    for row, text in db.execute("SELECT row, columns FROM candidates WHERE columns IS NOT NULL"):
        for key, cell in json.loads(text).items():
            others[key][row] = cell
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
    )
