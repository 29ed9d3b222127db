"""New crystals from prototypes, by putting other elements on their sites."""

import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product

from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.analysis.structure_prediction.volume_predictor import DLSVolumePredictor
from pymatgen.core import Element, Structure

from matexplore.crystals.read import Structures, read_structures
from matexplore.errors import InputError
from matexplore.pool.filters import element_symbols
from matexplore.pool.spaces.combinations import check_count
from matexplore.progress import track

log = logging.getLogger(__name__)

MAX_SUBSTITUTIONS = 200_000


def substitute(
    prototypes: Structures,
    elements: str | Iterable[str] | Mapping[str, str | Iterable[str]],
    *,
    balanced: bool = True,
) -> dict[str, Structure]:
    """Each prototype with other elements on its sites, by id, and with an estimated volume.

    `elements` may go anywhere; or, as a mapping, they replace the prototype's element that is their
    key. No element takes two roles, and a crystal that is already there is left out. So is, if
    `balanced`, a compound with a non-metal whose known oxidation states cannot add up to zero.
    """
    given = read_structures(prototypes)
    by_role = (
        {_symbols(k)[0]: _symbols(v) for k, v in elements.items()}
        if isinstance(elements, Mapping)
        else None
    )
    anywhere = [] if isinstance(elements, Mapping) else _symbols(elements)
    choices = {}
    for name, structure in given.items():
        if not structure.is_ordered:
            raise InputError(
                f"the prototype {name!r} has partly occupied sites; give an ordered one"
            )
        roles = dict.fromkeys(site.specie.symbol for site in structure)
        choices[name] = {r: anywhere if by_role is None else by_role.get(r, [r]) for r in roles}
    for role in set(by_role or ()).difference(*choices.values()):
        raise InputError(
            f"no prototype holds {role}, so nothing can replace it; check the elements"
        )
    check_count(
        sum(math.prod(map(len, own.values())) for own in choices.values()), MAX_SUBSTITUTIONS
    )

    found, by_formula, unbalanced = (
        dict[str, Structure](),
        defaultdict[str, list[Structure]](list),
        0,
    )
    ways = [
        (n, dict(zip(own, way, strict=True)))
        for n, own in choices.items()
        for way in product(*own.values())
    ]
    for name, swap in track(
        [(n, s) for n, s in ways if len(set(s.values())) == len(s)], "Substituting"
    ):
        old = given[name]
        symbols = [swap[site.specie.symbol] for site in old]
        if balanced and not _may_be_neutral({s: symbols.count(s) for s in swap.values()}):
            unbalanced += 1
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of elements that lack a radius or electronegativity
            new = _rescaled(Structure(old.lattice, symbols, old.frac_coords))
            alike = by_formula[formula := new.composition.reduced_formula]
            if any(StructureMatcher(0.02, 0.03, 1).fit(new, other) for other in alike):
                continue
        alike.append(new)
        key = formula + f"-{name}" * (len(given) > 1)
        found[key + f"-{len(alike)}" * (key in found)] = new
    if not found:
        cure = (
            "none is charge-balanced; give others, or --unbalanced" if unbalanced else "give more"
        )
        raise InputError(f"those elements make no crystal of the prototypes: {cure}")
    if unbalanced:
        log.info("left out %d substitutions whose charges cannot balance", unbalanced)
    return found


def _symbols(texts: str | Iterable[str]) -> list[str]:
    if symbols := element_symbols(texts):
        return list(symbols)
    raise InputError("a list of elements is empty; give symbols, as in Li,Na,K")


def _may_be_neutral(counts: Mapping[str, int]) -> bool:
    """With one state for each element, and the most electronegative as an anion. Alloys pass."""
    elements = [Element(symbol) for symbol in counts]
    if len(elements) == 1 or all(e.is_metal or e.is_metalloid for e in elements):
        return True
    anion = max(elements, key=lambda element: _electronegativity(element.symbol))
    states = ([q for q in _states(e.symbol) if e is not anion or q < 0] for e in elements)
    return any(
        math.fsum(map(math.prod, zip(way, counts.values(), strict=True))) == 0
        for way in product(*states)
    )


@cache
def _states(symbol: str) -> Sequence[int]:
    """Its usual ones; for a transition metal or rare earth, all that the ICSD knows."""
    element = Element(symbol)
    is_variable = element.is_transition_metal or element.is_rare_earth
    return (is_variable and element.icsd_oxidation_states) or element.common_oxidation_states


@cache
def _electronegativity(symbol: str) -> float:
    return float(Element(symbol).data.get("X") or 0)


def _rescaled(structure: Structure) -> Structure:
    """To the bond lengths that are usual for its elements, where those are known."""
    try:
        volume = DLSVolumePredictor(min_scaling=None, max_scaling=None).predict(structure)
    except (IndexError, TypeError, ValueError):
        return structure
    return structure.scale_lattice(volume) if 0 < volume < math.inf else structure
