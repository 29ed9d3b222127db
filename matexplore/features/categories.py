"""When two spellings of a word or formula stand for the same thing. Loads no array library."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

from matexplore.crystals.formulas import formula_key
from matexplore.tables.names import column_key

_HEAVIEST = 101  # so that No is a word, and not nobelium


def word_keys(column: str, cells: Iterable[str]) -> dict[str, str]:
    """One text for each group of spellings that are the same word.

    Letter case is ignored, but not in SMILES, nor where it tells formulas apart as in Co and CO.
    """
    plain = {cell: " ".join(normalize("NFKC", cell).split()).rstrip(".") for cell in set(cells)}
    if "smiles" in column_key(column):
        return plain
    groups = defaultdict(set)
    for word in plain.values():
        groups[word.casefold()].add(word)
    kept = {key for key, words in groups.items() if len(words) > 1 and _are_compounds(words)}
    return {cell: w if w.casefold() in kept else w.casefold() for cell, w in plain.items()}


def _are_compounds(words: set[str]) -> bool:
    keys = [key for key in map(formula_key, words) if isinstance(key, tuple)]
    return len({key for key in keys if key[-1][0] <= _HEAVIEST}) > 1
