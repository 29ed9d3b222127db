"""A few candidates from the campaign file, without NumPy, so that `status` answers at once."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from matexplore.campaign.store.ledger import Ledger
from matexplore.tables.names import find

if TYPE_CHECKING:
    from matexplore.features.base import Datum


class CandidateRows:
    """The `Listing` of some `rows` of the pool, at a cost that does not depend on its size.

    It serves only within the transaction of its `ledger`.
    """

    def __init__(self, ledger: Ledger, rows: Sequence[int]) -> None:
        self._db = ledger.db
        self._rows = rows
        query = "SELECT id, composition, columns FROM candidates WHERE row = ?"
        stored = [self._db.execute(query, (row,)).fetchone() for row in rows]
        row_cells = [json.loads(text or "{}") for _, _, text in stored]
        names = dict.fromkeys(name for cells in row_cells for name in cells)
        self.ids: list[str] = [name for name, _, _ in stored]
        self.formulas: list[str | None] = [formula for _, formula, _ in stored]
        self.columns = {name: [cells.get(name) for cells in row_cells] for name in names}
        self.schema = ledger.schema()
        self._values: dict[tuple[str, ...], dict[int, tuple[float, ...]]] = {}
        # By a block's features: the first row and the rowid of each run in which it is stored.
        self._runs: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
        query = "SELECT columns, first_row, rowid FROM feature_blocks ORDER BY rowid"
        for features, first, rowid in self._db.execute(query):
            self._runs[tuple(json.loads(features))].append((first, rowid))

    def cells(self, name: str) -> list[Datum]:
        """Return the rows' cells in a column or a feature."""
        features = [feature for block in self._runs for feature in block]
        key = find([*self.columns, *features], name) or name
        if key in self.columns:
            return self.columns[key]
        block = next(block for block in self._runs if key in block)
        if block not in self._values:
            self._values[block] = self._read(block)
        column = block.index(key)
        return [self._values[block][row][column] for row in self._rows]

    def _read(self, block: tuple[str, ...]) -> dict[int, tuple[float, ...]]:
        """Return a block's features by row.

        Each run is opened only once, since SQLite then finds its pages again at once.
        """
        layout = struct.Struct(f"<{len(block)}d")  # as `write_pool` stores a row
        values = {}
        for first, rowid in self._runs[block]:
            with self._db.blobopen("feature_blocks", "data", rowid, readonly=True) as blob:
                for row in self._rows:
                    start = (row - first) * layout.size
                    if 0 <= start < len(blob):
                        blob.seek(start)
                        values[row] = layout.unpack(blob.read(layout.size))
        return values
