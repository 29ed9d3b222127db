"""Goals on columns of the pool, such as a cost or a temperature, which need no measurement.

A column of a goal's name may also be the answers to a backtest, or someone else's results. It is
taken as known only if something else is left to measure, and while the results bear it out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from matexplore.campaign.store.ledger import Ledger
from matexplore.tables.names import find
from matexplore.tables.results import Measurement

if TYPE_CHECKING:
    from matexplore.pool.pool import Pool

_TOLERANCE = 0.05  # a measured density may differ that much from the one of a computed cell
_FEWEST_DIFFERING = 3  # results that differ from the column; fewer may be, say, new prices


def goals_in_columns(ledger: Ledger, pool: Pool) -> tuple[list[str], list[int]]:
    """Return the names of the goals that the pool holds, and the numbers of those not refuted."""
    settings = ledger.settings()
    names = ledger.properties()
    goals = {names[number] or "": number for number in settings.goals}
    limited = [limit.name for limit in settings.limits if ledger.find_property(limit.name)]
    if len(goals) == 1 and not limited:
        return [], []
    in_pool = pool.known_in_advance(goals, beside=limited)
    return in_pool, [goals[name] for name in in_pool if not _is_refuted(ledger, pool, name)]


def less_known_values(
    ledger: Ledger, pool_of: Callable[[Ledger], Pool], rows: list[Measurement]
) -> list[Measurement]:
    """Return the results without those that only repeat what the pool holds of a known goal."""
    for number in ledger.known_goals():
        name = ledger.properties()[number] or ""
        if any(_is_of(row, name) for row in rows):
            cells = pool_of(ledger).cells(name)
            rows = [row for row in rows if not (_is_of(row, name) and _repeats(ledger, row, cells))]
    return rows


def _is_of(row: Measurement, property_name: str) -> bool:
    return bool(find([row.property or ""], property_name))


def _repeats(ledger: Ledger, row: Measurement, cells: list[str | float | None]) -> bool:
    in_pool = float(cells[ledger.row_of(row.id)] or 0)
    return row.value is not None and not row.bound and math.isclose(row.value, in_pool)


def _is_refuted(ledger: Ledger, pool: Pool, name: str) -> bool:
    """Whether most of the measured candidates have a result that differs from the column."""
    number = ledger.find_property(name)
    cells = pool.cells(name)
    results = [entry for entry in ledger.current() if entry.value is not None]
    differing = {
        entry.row
        for entry in results
        if entry.property == number
        and not math.isclose(entry.value or 0, float(cells[entry.row] or 0), rel_tol=_TOLERANCE)
    }
    return len(differing) >= max(_FEWEST_DIFFERING, len({entry.row for entry in results}) / 2)
