"""A table's values for a pool's candidates, to look up in a backtest or to use as cheap labels."""

import logging
from collections import defaultdict

from matexplore.errors import InputError
from matexplore.pool.matching import named_in
from matexplore.pool.pool import Pool
from matexplore.pool.replicates import Result
from matexplore.schema.sheets import results_in
from matexplore.tables.numbers import with_bound
from matexplore.tables.read import TableSource, read_table
from matexplore.tables.results import UNNAMED, Measurement

log = logging.getLogger(__name__)


def answers_in(
    pool: Pool, source: TableSource, name: str | None, *, must_hold: bool = False
) -> tuple[str, dict[str, float | str]]:
    """The property's name, and by id the mean of the values, or else a bound such as "<0.5".

    Rows that are not in the pool are passed over, unless it `must_hold` them all.
    """
    table = read_table(source)
    ids = set(pool.ids)
    sheet, keys = results_in(pool.schema, table, name, others=(), is_id=ids.__contains__)
    replicates: dict[str | None, list[Measurement]] = defaultdict(list)
    candidates = named_in(pool, table, keys, sheet.rows)
    for candidate, row in zip(candidates, sheet.measurements, strict=True):
        if row.value is None:
            log.warning("%s: passed over, as it says %s", row.origin, row.status)
        else:
            replicates[candidate].append(row)
    unknown = replicates.pop(None, [])
    if not replicates:
        raise InputError(
            f"{table.origin}: no value belongs to a candidate of the pool, such as {pool.ids[0]!r}"
        )
    if unknown and must_hold:
        raise InputError(
            f"{unknown[0].origin}: is not in the pool; remove the row, or add it there"
        )
    if unknown:
        log.warning(
            "%s: %d rows, such as this, are not in the pool", unknown[0].origin, len(unknown)
        )
    answers = {}
    for candidate, rows in replicates.items():
        result = Result.of(rows)
        answers[str(candidate)] = with_bound(result.bound, result.value) or 0.0
    return sheet.name or UNNAMED, answers
