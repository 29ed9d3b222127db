"""When two spellings of a word or formula stand for the same thing. Loads no array library."""

import re
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

from matexplore.crystals.formulas import formula_key
from matexplore.tables.names import column_key

_DECIMAL = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?")
_MOST_DIGITS = 16  # a float cannot tell longer codes apart
_HEAVIEST_ELEMENT = 101  # so that No is a word, and not nobelium


def word_keys(column: str, cells: Iterable[str]) -> dict[str, str]:
    """For each cell, a key that all spellings of the same word share.

    Letter case is ignored, but not in SMILES, nor where it tells formulas apart as in Co and CO.
    """
    plain = {cell: _plain(cell) for cell in set(cells)}
    if "smiles" in column_key(column):
        return plain
    spellings = defaultdict(set)
    for word in plain.values():
        spellings[word.casefold()].add(word)
    keys = {}
    for folded, words in spellings.items():
        case_matters = len(words) > 1 and _are_different_compounds(words)
        for word in words:
            keys[word] = word if case_matters else folded
    return {cell: keys[word] for cell, word in plain.items()}


def _plain(cell: str) -> str:
    """A cell with regular spaces and no full stop, and a number in one spelling: 0,50 is 0.5."""
    word = " ".join(normalize("NFKC", cell).split()).rstrip(".")
    if len(word) < _MOST_DIGITS and _DECIMAL.fullmatch(word):
        return repr(float(word.replace(",", "."))).removesuffix(".0")
    return word


def _are_different_compounds(words: set[str]) -> bool:
    compounds = set()
    for key in map(formula_key, words):
        if isinstance(key, tuple):  # of elements with their amounts, by atomic number
            heaviest = key[-1][0]
            if heaviest <= _HEAVIEST_ELEMENT:
                compounds.add(key)
    return len(compounds) > 1
