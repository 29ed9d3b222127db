"""What is settled before a loop spends a trial: that its oracle can serve, and is the same."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from matexplore.campaign.state import State
from matexplore.campaign.store import loop_tables
from matexplore.campaign.store.ledger import Ledger
from matexplore.errors import InputError, OracleChangedError
from matexplore.oracles.calculator import FORMATION_ENERGY, PROPERTIES, Calculator
from matexplore.oracles.task import BuiltInOracle
from matexplore.tables.cells import FAILED
from matexplore.tables.names import find, listed

if TYPE_CHECKING:
    from matexplore.campaign.campaign import Campaign
    from matexplore.campaign.stability import Stability
    from matexplore.crystals.read import Structures

log = logging.getLogger(__name__)

E_ABOVE_HULL = "e_above_hull"


class Setup(NamedTuple):
    """The oracle's `number` in the campaign, and the properties that a trial asks it for.

    With `stability`, e_above_hull comes from the campaign's hull, and not from the oracle.
    """

    number: int
    fingerprint: str
    wanted: tuple[str, ...]
    stability: Stability | None


def set_up(
    campaign: Campaign, oracle: object, *, competitors: Structures | None, allow_changed: bool
) -> Setup:
    """Check the oracle and register it. The campaign changes only if nothing is refused."""
    state = campaign.core.state()
    limited = [number for _, number in state.limits]
    wanted = list(dict.fromkeys(map(state.name, [*state.asked, *limited])))
    hull_name = None
    new_competitors = None
    if isinstance(oracle, Calculator):
        wanted, hull_name = _served_by(
            oracle, campaign, state, wanted, has_new_competitors=competitors is not None
        )
    elif competitors is not None:
        raise InputError(
            "competitors are relaxed by a calculator, and not by a program or function"
        )
    fingerprint = oracle.fingerprint() if isinstance(oracle, BuiltInOracle) else ""
    label = oracle.label if isinstance(oracle, BuiltInOracle) else "a function"
    if competitors is not None:
        from matexplore.campaign.stability import read_competitors

        with campaign.core.ledger() as ledger:
            formulas = loop_tables.formulas(ledger.db)
            covered = ledger.count_candidates()
        new_competitors = read_competitors(competitors, formulas.values())
    with campaign.core.ledger(write=True) as ledger:
        number = loop_tables.oracle_number(ledger.db, label, fingerprint)
        if fingerprint:
            if not allow_changed:
                _check_unchanged(ledger, number, [*wanted, *map(state.name, state.fidelities)])
            other_oracles = loop_tables.oracle_labels(ledger.db).keys() - {number}
            retract_failures_of_broken_oracles(ledger, other_oracles)
        if new_competitors is not None:
            loop_tables.add_competitors(ledger.db, new_competitors)
            ledger.keep(candidates_with_competitors=covered)
        stability = None
        if isinstance(oracle, Calculator) and hull_name is not None:
            from matexplore.campaign.stability import Stability

            if not ledger.find_property(hull_name):
                ledger.add_property(hull_name)
            stability = Stability(ledger, oracle, number, hull_name)
    return Setup(number, fingerprint, tuple(wanted), stability)


def retract_failures_of_broken_oracles(ledger: Ledger, oracles: Iterable[int]) -> None:
    """Retract the failed runs of each of these oracles that has never given a value."""
    by_loops = loop_tables.computed(ledger.db)
    working = {by_loops.get(entry.number) for entry in ledger.history() if entry.value is not None}
    broken = set(oracles) - working
    for entry in ledger.current():
        if entry.status == FAILED and by_loops.get(entry.number) in broken:
            ledger.retract(entry.number)


def _served_by(
    calculator: Calculator,
    campaign: Campaign,
    state: State,
    aims: list[str],
    has_new_competitors: bool,
) -> tuple[list[str], str | None]:
    """Return the properties that a calculator is to give, and the name of e_above_hull or None.

    Beside those of the `aims`, it gives the campaign's other properties where it can. One of the
    `aims` that it cannot give is refused.
    """
    from matexplore.campaign import stability

    with campaign.core.ledger() as ledger:
        formulas = loop_tables.formulas(ledger.db)
        if not formulas:
            raise InputError("a calculator needs structures, and this campaign holds none")
        cheap = list(map(state.name, state.fidelities))
        needed = [*aims, *cheap]
        calculator.check_gives(name for name in needed if not find([name], E_ABOVE_HULL))
        has_hull = has_new_competitors or ledger.candidates_with_competitors() is not None
        if not has_new_competitors and (has_hull or find(needed, E_ABOVE_HULL)):
            stability.check_competitors_cover(ledger, row=max(formulas))
    hull_name = None
    if has_hull:
        hull_name = find(state.measured_names, E_ABOVE_HULL) or E_ABOVE_HULL
    others = [name for name in state.measured_names if name not in [*needed, hull_name]]
    if unsupported := [name for name in others if not find(PROPERTIES, name)]:
        log.warning(
            "%s cannot give %s, which is left to you", calculator.label, listed(unsupported)
        )
    wanted = aims + [name for name in others if name not in unsupported]
    if hull_name is not None and hull_name not in needed:
        wanted.append(hull_name)
    if has_hull or find([*wanted, *cheap], FORMATION_ENERGY):
        offered = {formula for row, formula in formulas.items() if not state.is_excluded(row)}
        systems = set(map(stability.system_of, offered))
        if has_hull and max(map(len, systems), default=0) > stability.MOST_ELEMENTS:
            raise InputError(f"a hull takes candidates of up to {stability.MOST_ELEMENTS} elements")
        calculator.prepare_references(symbol for system in systems for symbol in system)
    return wanted, hull_name


def _check_unchanged(ledger: Ledger, oracle: int, wanted: list[str]) -> None:
    """Refuse an oracle if another gave the latest computed value of a property that is wanted."""
    labels = loop_tables.oracle_labels(ledger.db)
    by_loops = loop_tables.computed(ledger.db)
    latest = {
        entry.property: by_loops[entry.number]
        for entry in ledger.current()
        if entry.value is not None and by_loops.get(entry.number) in labels
    }
    for name in wanted:
        earlier = latest.get(ledger.find_property(name) or 0, oracle)
        if earlier != oracle:
            raise OracleChangedError(
                f"the values of {name!r} so far", labels[earlier], labels[oracle]
            )
