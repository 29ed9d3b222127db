"""New crystals from prototypes, by putting other elements on their sites."""

import logging
import math
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product

from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition, Element, Structure

from matexplore.crystals.read import Structures, read_structures
from matexplore.crystals.write import site_states
from matexplore.errors import InputError
from matexplore.pool.filters import element_symbols
from matexplore.pool.spaces.combinations import check_count
from matexplore.pool.spaces.volumes import volume_ratio
from matexplore.progress import track

log = logging.getLogger(__name__)

MAX_SUBSTITUTIONS = 200_000

_NAMED = 40  # formulas in a message
_ZINC_GROUP = 12
_MATCHER = StructureMatcher(ltol=0.02, stol=0.03, angle_tol=1)  # tight, so that distortions count

Elements = str | Iterable[str] | Mapping[str, str | Iterable[str]]


def substitute(
    prototypes: Structures,
    elements: Elements,
    *,
    balanced: bool = True,
) -> dict[str, Structure]:
    """Each prototype with other elements on its sites, by id, and scaled to a likely volume.

    `elements` may go anywhere; or, as a mapping, they replace the prototype's element that is their
    key. No element takes two roles, and a crystal that is already there is left out. So is, if
    `balanced`, an ionic compound whose known oxidation states cannot add up to zero.
    """
    given = read_structures(prototypes)
    if any(
        "spins" in site_states(prototype) for prototype in given.values() if prototype.is_ordered
    ):
        log.warning("the prototypes' spins are not carried over to the new crystals")
    crystals: dict[str, Structure] = {}
    by_formula: dict[str, list[Structure]] = defaultdict(list)
    unbalanced = []
    unscaled = []
    for name, swap in track(_swaps(given, elements), "Substituting"):
        old = given[name]
        before = [site.specie.symbol for site in old]
        after = [swap[symbol] for symbol in before]
        with warnings.catch_warnings(action="ignore"):  # of elements without an electronegativity
            formula = Composition(Counter(after)).reduced_formula
            if balanced and after != before and not _may_be_neutral(Counter(after)):
                unbalanced.append(formula)
                continue
            new = Structure(old.lattice, after, old.frac_coords)
            same_formula = by_formula[formula]
            if any(_MATCHER.fit(new, other) for other in same_formula):
                continue
        if ratio := volume_ratio(before, after):
            new.scale_lattice(ratio * old.volume)
        elif after != before:
            unscaled.append(formula)
        same_formula.append(new)
        key = f"{formula}-{name}" if len(given) > 1 else formula
        if key in crystals:
            key = f"{key}-{len(same_formula)}"
        crystals[key] = new
    if not crystals:
        cure = "give more"
        if unbalanced:
            cure = "none is charge-balanced; give others, or --unbalanced"
        raise InputError(f"those elements make no crystal of the prototypes: {cure}")
    if unbalanced:
        log.info("left out, as their charges cannot balance: %s", _first_few(unbalanced))
    if unscaled:
        log.warning(
            "kept the prototype's size, for lack of atomic volumes: %s", _first_few(unscaled)
        )
    return crystals


def _swaps(given: Mapping[str, Structure], elements: Elements) -> list[tuple[str, dict[str, str]]]:
    """Each prototype's name, with each way of giving its elements different new ones."""
    choices = {}
    for name, structure in given.items():
        if not structure.is_ordered:
            raise InputError(
                f"the prototype {name!r} has partly occupied sites; give an ordered one"
            )
        choices[name] = {site.specie.symbol: [site.specie.symbol] for site in structure}
    roles = {role for options in choices.values() for role in options}
    if isinstance(elements, Mapping):
        by_role = {role: _symbols(new) for old, new in elements.items() for role in _symbols(old)}
    else:
        by_role = dict.fromkeys(roles, _symbols(elements))
    if absent := sorted(by_role.keys() - roles):
        raise InputError(
            f"no prototype holds {absent[0]}, so nothing can replace it; check the elements"
        )
    for options in choices.values():
        options.update({role: by_role[role] for role in options if role in by_role})
    count = sum(math.prod(map(len, options.values())) for options in choices.values())
    check_count(count, MAX_SUBSTITUTIONS)
    swaps = []
    for name, options in choices.items():
        for symbols in product(*options.values()):
            if len(set(symbols)) == len(symbols):
                swaps.append((name, dict(zip(options, symbols, strict=True))))
    return swaps


def _first_few(formulas: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(formulas))
    more = f", and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more


def _symbols(texts: str | Iterable[str]) -> list[str]:
    if symbols := element_symbols(texts):
        return list(symbols)
    raise InputError("a list of elements is empty; give symbols, as in Li,Na,K")


def _may_be_neutral(counts: Mapping[str, int]) -> bool:
    """Whether the charges can balance, with the most electronegative element as an anion.

    Alloys pass. A d or f metal may mix its states, as in LiMn2O4. Unless it is in an oxide or a
    halide, it may also keep spare electrons that make the compound a metal, as in HfN.
    """
    elements = [Element(symbol) for symbol in counts]
    if len(elements) == 1 or all(element.is_metal or element.is_metalloid for element in elements):
        return True
    anion = max(elements, key=lambda element: _electronegativity(element.symbol))
    states: list[Sequence[int]] = []
    for element in elements:
        known = _states(element.symbol)
        states.append([state for state in known if state < 0] if element is anion else known)
    charges = [math.fsum(map(operator.mul, way, counts.values())) for way in product(*states)]
    is_salt = anion.symbol == "O" or anion.is_halogen
    if not any(map(_has_open_shell, elements)):
        return 0 in charges
    is_reduced_enough = not is_salt or any(charge <= 0 for charge in charges)
    return is_reduced_enough and any(charge >= 0 for charge in charges)


def _has_open_shell(element: Element) -> bool:
    """Whether it is a transition metal or a rare earth, and not of the zinc group."""
    return (element.is_transition_metal or element.is_rare_earth) and element.group != _ZINC_GROUP


@cache
def _states(symbol: str) -> Sequence[int]:
    """An element's usual oxidation states; for a d or f metal, all that the ICSD knows."""
    element = Element(symbol)
    is_variable = element.is_transition_metal or element.is_rare_earth
    known: Sequence[int] = element.icsd_oxidation_states if is_variable else ()
    return known or element.common_oxidation_states


@cache
def _electronegativity(symbol: str) -> float:
    return float(Element(symbol).data.get("X") or 0)
