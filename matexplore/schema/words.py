"""When two spellings of a word or formula stand for the same thing. Loads no array library."""

import re
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

from matexplore.crystals.formulas import formula_key
from matexplore.tables.names import column_key

_DECIMAL = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?")
_MOST_DIGITS = 16  # a float cannot tell longer codes apart
_HEAVIEST = 101  # so that No is a word, and not nobelium


def word_keys(column: str, cells: Iterable[str]) -> dict[str, str]:
    """One text for each group of spellings that are the same word.

    Letter case is ignored, but not in SMILES, nor where it tells formulas apart as in Co and CO.
    """
    plain = {cell: _plain(cell) for cell in set(cells)}
    if "smiles" in column_key(column):
        return plain
    groups = defaultdict(set)
    for word in plain.values():
        groups[word.casefold()].add(word)
    kept = {key for key, words in groups.items() if len(words) > 1 and _are_compounds(words)}
    return {cell: w if w.casefold() in kept else w.casefold() for cell, w in plain.items()}


def _plain(cell: str) -> str:
    """A number is one word however a spreadsheet has spelt it: 0,50 is 0.5, and 2.0 is 2."""
    word = " ".join(normalize("NFKC", cell).split()).rstrip(".")
    if len(word) < _MOST_DIGITS and _DECIMAL.fullmatch(word):
        return repr(float(word.replace(",", "."))).removesuffix(".0")
    return word


def _are_compounds(words: set[str]) -> bool:
    keys = [key for key in map(formula_key, words) if isinstance(key, tuple)]
    return len({key for key in keys if key[-1][0] <= _HEAVIEST}) > 1
