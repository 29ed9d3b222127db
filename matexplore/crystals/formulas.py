"""Chemical formulas as chemists write them.

`_standardize` rewrites the conventions of the laboratory, and `_sum_amounts` reads what is left:
symbols, amounts, brackets and middle dots. Only the standard library is used, so this loads fast.
"""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

_TABLE = """H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge
As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy
Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm
Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og"""
ELEMENTS = frozenset(_TABLE.split())
_SYMBOLS = dict(enumerate(_TABLE.split(), 1))
_NUMBERS = {symbol: number for number, symbol in _SYMBOLS.items()} | {"D": 1}
_CATIONS = {
    "MA": "CH3NH3",
    "FA": "CH(NH2)2",
    "EA": "C2H5NH3",
    "DMA": "(CH3)2NH2",
    "PEA": "C6H5C2H4NH3",
    "BA": "C4H9NH3",
    "GA": "C(NH2)3",
}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_TRACE = 1e-8  # a smaller amount is none, as in pymatgen
_MOST_WATER = 36  # WO2.72H2O is no hydrate with 72 molecules
_LONGEST = 2000  # characters
_NAMES_SAMPLED = 1000  # at most, by `are_formulas`

# Dots, dashes, the fraction slash, primes and a partial sign, as they are pasted from papers.
_SIGNS = str.maketrans(
    dict.fromkeys("\u2022\u2219\u22c5\u30fb*", "·")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | {"\u2044": "/", "\u2032": "'", "\u2019": "'", "\u2202": "δ"}
)
# A fraction, or a decimal with any exponent.
_AMOUNT = r"[0-9]+/[1-9][0-9]*|(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]+|E[-+][0-9]+)?"
# An amount may stand apart, as in "Fe 2 O 3", but the 2 of "NaCl 2H2O" is not chlorine's.
_TOKEN = re.compile(rf"([A-Z][a-z]?|\S)(?:({_AMOUNT})|\s+({_AMOUNT})(?![\w.]))?")
# Nothing but symbols and decimal amounts.
_PLAIN = re.compile(r"(?:[A-Z][a-z]?(?:[0-9]+(?:\.[0-9]+)?)?)+")
_SUPERSCRIPT = re.compile(r"[¹²³⁰-ⁿ]|\d[¼-¾⅐-⅞]")
# A prefix such as alpha-, g- or 2H-.
_PHASE = re.compile(
    r"^(?:[\u03b1-\u03c9a-z]|(?i:alpha|beta|gamma|delta|epsilon|kappa|theta)|\d+[CHRT])['\"]*-"
)
# Oxides end in O (YBCO), and polymers and others repeat a letter (PVP, KNN) or hold a D (PVDF).
_ACRONYM = re.compile(r"(?=[A-Z]+$)(?!H|.CNO$|.*OH$)(?:..+O$|(?=...).*D|.*(.).*\1)|[A-Z]{3,}\d{3}")
# A variable deviation from an amount, such as the -δ of O3-δ or the +x of O2+x.
_OFFSET = re.compile(r"(?<=\d)\s*(?:\+/?-|[-+±])\s*(δ|delta|[xyz]|d$)|-(δ)")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_RAISED_POINT_OR_ROMAN = re.compile(r"(?<![\d.])0·\d+|\((?:II+|IV|VI+)\)")
_STOP_BETWEEN_PARTS = re.compile(r"\.(?=\s*[A-Z(\[]|\s+\d)")
_BRACKETED_OFFSET = re.compile(r"\(([\d.]+[-+±](?:δ|delta|[dxyz]))\)")
_VARIABLE = re.compile(r"[xyzδ]|(?<![A-Z])n")
# BA and GA may be barium and gallium with a slip of the shift key, except in a halide.
_CATION = re.compile(r"(?:DMA|PEA|[MFE]A|[BG]A(?=.*(?:I(?![a-z])|Br|Cl)))(?![a-z])")
_LAST_SYMBOL = re.compile(rf"(?:{'|'.join(_CATIONS)}|[A-Z][a-z]?)$")
# Salts of the organic cations that are all capitals, such as MAI.
_SALT = re.compile(r"[A-Z]{1,2}A(?:I|SCN)")
# The digits and full stops before a final H2O, D2O or NH3.
_SOLVATE = re.compile(r"(?<![0-9.])([0-9.]+)(?=\s*(?:[HD]2O|NH3|\([HD]2O\))\s*(?:$|[·)\]}]))")
# A part between middle dots, with its coefficient; and a bracket that holds such parts.
_PART = re.compile(rf"(?:^|·)\s*({_AMOUNT})?([^·]*)")
_GROUP_OF_PARTS = re.compile(r"(?<=[(\[{])[^()\[\]{}·]*·[^()\[\]{}]*(?=[)\]}])")

Terms = list[tuple[int, float]]


def elements_in(formula: str | None) -> frozenset[str] | None:
    """The symbols of the elements in a formula; None if it is no formula."""
    try:
        return frozenset(map(_SYMBOLS.__getitem__, amounts_in(formula or "")))
    except ValueError:
        return None


def are_formulas(names: Sequence[str]) -> bool:
    """Whether these are formulas, and not labels such as S1 and S2 that only look like some."""
    sample = [elements_in(name) for name in names[:: len(names) // _NAMES_SAMPLED + 1]]
    compounds = [elements for elements in sample if elements and len(elements) > 1]
    are_mostly_compounds = 2 * len(compounds) > len(sample)
    return are_mostly_compounds and len(set(compounds)) > 1


def amounts_in(formula: str) -> dict[int, float]:
    """The amount of each atomic number, in the order of first mention.

    Raises a ValueError that names the cause and says how to rewrite the formula.
    """
    amounts = _sum_amounts(_standardize(formula.strip()))
    if not math.isfinite(sum(amounts.values())):
        raise ValueError("an amount is too large; check its exponent")
    if min(amounts.values(), default=0) < _TRACE:
        amounts = {number: amount for number, amount in amounts.items() if amount >= _TRACE}
        if not amounts:
            raise ValueError("it has no atoms; write a formula such as SrTiO3")
    return amounts


def start_of_last_part(text: str) -> int:
    """The index at which the last element, cation or bracket of a partial formula begins."""
    if text[-1] not in _BRACKETS.values():
        symbol = _LAST_SYMBOL.search(text)
        return symbol.start() if symbol else len(text)
    depth = 0
    for place in reversed(range(len(text))):
        if text[place] in _BRACKETS.values():
            depth += 1
        elif text[place] in _BRACKETS:
            depth -= 1
        if depth == 0:
            return place
    return 0


def _standardize(text: str) -> str:
    """The same formula with no phase, offset or cation's name, and middle dots between parts."""
    if len(text) > _LONGEST:
        raise ValueError(f"it has more than {_LONGEST:,} characters; name each element once")
    if not text.isascii():
        if raised := _SUPERSCRIPT.search(text):
            raise ValueError(
                f"{raised[0]!r} is not an amount; leave out charges and mass numbers, "
                "and write amounts as plain numbers"
            )
        text = unicodedata.normalize("NFKC", text)
    if not _PLAIN.fullmatch(text):
        text = _without_offsets(_PHASE.sub("", text.translate(_SIGNS)))
        if "." not in text:
            text = _DECIMAL_COMMA.sub(".", text)
        if slip := _RAISED_POINT_OR_ROMAN.search(text):
            raise ValueError(
                f"{slip[0]!r} is not an amount; use a full stop in decimals, "
                "and leave out oxidation states"
            )
    if text.isupper() and not _SALT.fullmatch(text):
        if _ACRONYM.match(text) or _CATION.search(text):
            raise ValueError(_acronym_advice(text))
    elif "A" in text:
        text = _CATION.sub(lambda name: f"({_CATIONS[name[0]]})", text)
    if "2O" in text or "NH3" in text:
        text = _SOLVATE.sub(_split_solvate, text)
    if "." in text:
        text = _STOP_BETWEEN_PARTS.sub("·", text)
    return text


def _without_offsets(text: str) -> str:
    """Drop the offsets, so that O3-δ is O3, unless two amounts depend on the same variable."""
    text = _BRACKETED_OFFSET.sub(r"\1", text)
    variables = [after_amount or alone for after_amount, alone in _OFFSET.findall(text)]
    if len(set(variables)) < len(variables):
        return text
    return _OFFSET.sub("", text)


def _split_solvate(match: re.Match[str]) -> str:
    """The digits before H2O, with a middle dot for any full stop that ends the salt."""
    digits = match[1]
    salt = match.string[: match.start()].rstrip()
    if "." not in digits or not salt or salt.endswith(("·", ".")):
        return digits
    match digits.split("."):
        case ["0", _]:  # no element has the amount 0, so this is a decimal
            return digits
        case [*amount_digits, ""] if len(amount_digits) < 3:  # one molecule, as in CaC2O4.H2O
            return f"{'.'.join(amount_digits)}·"
        case ["", whole, decimals]:
            return f"·{whole}.{decimals}"
        case [amount, "0", decimals] if amount != "0":
            return f"{amount}·0.{decimals}"
        case ["0", decimals, count]:
            return f"0.{decimals}·{count}"
        case [amount, amount_decimals, whole, decimals]:
            return f"{amount}.{amount_decimals}·{whole}.{decimals}"
        case [amount, count]:
            is_salt = "." not in salt and len(re.findall("[A-Z]", salt)) > 1 and amount != "1"
            if is_salt and count[0] != "0" and float(count) <= _MOST_WATER:
                return f"{amount}·{count}"
    raise ValueError(
        f"a full stop in {digits!r} may be a decimal point or begin a hydrate's water; "
        "write a hydrate with * or a middle dot, as in K2CO3*1.5H2O, and other amounts as H2O1"
    )


def _sum_amounts(text: str) -> dict[int, float]:
    """The amount of each atomic number in a standardised formula.

    Groups are multiplied out from the inside, in pymatgen's order, to give the same floats.
    """
    if "·" in text:
        text = _bracketed_parts(text)
    terms: Terms = []
    open_groups: list[tuple[str, Terms]] = []  # each one's closing bracket, and the terms before it
    for word, attached, apart in _TOKEN.findall(text):
        amount_text = attached or apart
        amount = _amount(amount_text)
        if number := _NUMBERS.get(word):
            terms.append((number, amount))
        elif word in _BRACKETS and not amount_text:
            open_groups.append((_BRACKETS[word], terms))
            terms = []
        elif open_groups and word == open_groups[-1][0] and terms:
            group = _totals(terms, factor=amount)
            _, terms = open_groups.pop()
            terms.extend(group.items())
        else:
            raise ValueError(_advice(word, text))
    if open_groups:
        raise ValueError(_advice("(", text))
    return _totals(terms, factor=1.0)


def _bracketed_parts(text: str) -> str:
    """Rewrite 2CaO·SiO2 as (CaO)2(SiO2). A first part without a coefficient needs no brackets."""
    text = _GROUP_OF_PARTS.sub(lambda group: _bracketed_parts(group[0]), text)
    parts: list[str] = []
    for count, body in _PART.findall(text):
        is_balanced = sum(map(body.count, "([{")) == sum(map(body.count, ")]}"))
        if not (body.strip() and is_balanced):
            raise ValueError("a dot must stand between two whole parts; write it as CuSO4*5H2O")
        parts.append(f"({body}){count}" if parts or count else body)
    return "".join(parts)


def _amount(text: str) -> float:
    if "/" in text:
        above, below = text.split("/")
        return float(above) / float(below)
    return float(text) if text else 1.0


def _totals(terms: Iterable[tuple[int, float]], factor: float) -> dict[int, float]:
    amounts: dict[int, float] = {}
    for number, amount in terms:
        amounts[number] = amounts.get(number, 0.0) + amount * factor
    return amounts


def _acronym_advice(text: str) -> str:
    return (
        f"{text} looks like an acronym; write it out, as SrTiO3 for STO; "
        "if it is a formula, add an amount, as KNO1 for KNO"
    )


def _advice(word: str, text: str) -> str:
    """Why `word` cannot stand in the formula `text`, and what to write."""
    if _VARIABLE.fullmatch(word) or (word[0] in _NUMBERS and word[1:] in tuple("xyz")):
        return "an amount is a variable; put in its value, as in Ga0.7In0.3As"
    if word in "+-±" and _OFFSET.search(text):
        return "its amounts depend on a variable; put in its value, as in Ga0.7In0.3As"
    if word.isalpha():
        if text.isalpha() and text.isupper():
            return _acronym_advice(text)
        return f"{word!r} is no element; write each symbol with its own capitals, as in SrTiO3"
    if word == ":":
        return "a dopant after ':' has no amount; give it one, as in Zn0.98Al0.02O"
    if word == ",":
        return "a comma gives no amounts; give each element its own, as in Ga0.5In0.5As"
    if word in "()[]{}":
        return "a bracket is unmatched or holds no element; write groups as in Ca3(PO4)2"
    if word in "-+/@%" or text[0].isdigit():
        return (
            "it is a mixture, a charge or a label; write a mixture with each part in brackets "
            "before its share in moles, as in (BiFeO3)0.7(BaTiO3)0.3, and leave out the rest"
        )
    if word.isdigit() or word == ".":
        return "a number belongs to no element; write amounts as in Fe0.95O, hydrates as CuSO4*5H2O"
    return f"{word!r} has no meaning in a formula; use only symbols, amounts and brackets"


@lru_cache(1 << 16)
def formula_key(formula: str, is_scaled: bool = False) -> Hashable:
    """A key that is equal for a formula in any order; and if `is_scaled`, for its multiples.

    Text that is no formula is its own key.
    """
    with suppress(ValueError):
        amounts = amounts_in(formula)
        total = sum(amounts.values()) if is_scaled else 1
        terms = [(number, float(f"{amount / total:.9g}")) for number, amount in amounts.items()]
        return tuple(sorted(terms))
    return formula
