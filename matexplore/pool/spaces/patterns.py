"""Formulas with variable amounts, such as In(x)Ga(1-x)N, and filling those in."""

import math
import re
from collections.abc import Sequence

from matexplore.crystals.formulas import amounts_in, start_of_last_part
from matexplore.errors import InputError, one_line
from matexplore.tables.grammar import fraction

DIGITS = 6  # decimals of an amount

# Brackets that hold a letter but no symbol. δ is no variable: O(3-δ) is O3, as in any formula.
_AMOUNT = re.compile(r"\(([^()A-Zδ]*[a-z][^()A-Zδ]*)\)")
_TERM = re.compile(r"([+-]?)(\d+/\d+|\d*\.?\d+)?\*?([a-z])?(?:/([1-9]\d*))?")
_EMPTY_GROUP = re.compile(r"(?:\(\)|\[\]|\{\})[\d./]*")


class Pattern:
    """`amounts` holds, for each variable amount, its factor on each variable and under "" its
    constant.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        pieces = _AMOUNT.split(text)
        self._fixed = pieces[::2]  # before each amount, and after the last
        self.amounts = [self._linear(amount) for amount in pieces[1::2]]
        self.variables = list(dict.fromkeys(name for a in self.amounts for name in a if name))
        self._checked: set[tuple[float, ...]] = set()
        if self.amounts:
            self._read(self._spelt_out([0.5] * len(self.amounts)))

    def filled(self, sizes: Sequence[float]) -> str:
        """The formula with these amounts, in which 1 is not written and 0 takes its part along."""
        formula = ""
        for before, size in zip(self._fixed, sizes, strict=False):
            formula += before
            if size == 0:
                formula = formula[: start_of_last_part(formula)]
            elif size != 1:
                formula += _spelt(size)
        formula += self._fixed[-1]
        while _EMPTY_GROUP.search(formula):
            formula = _EMPTY_GROUP.sub("", formula)
        shape = tuple(size if size in (0, 1) else 0.5 for size in sizes)
        if formula and shape not in self._checked:
            if not self._is_as_meant(formula, sizes):  # as KNO, from K(x)N(y)O, is an acronym
                return self._spelt_out(sizes)
            self._checked.add(shape)
        return formula

    def _spelt_out(self, sizes: Sequence[float]) -> str:
        amounts = [*map(_spelt, sizes), ""]
        return "".join(map(str.__add__, self._fixed, amounts))

    def _is_as_meant(self, formula: str, sizes: Sequence[float]) -> bool:
        meant = self._read(self._spelt_out(sizes))
        try:
            read = amounts_in(formula)
        except ValueError:
            return False
        return read.keys() == meant.keys() and all(math.isclose(read[z], meant[z]) for z in meant)

    def _read(self, formula: str) -> dict[int, float]:
        try:
            for before in self._fixed[:-1]:
                if not re.search(r"[A-Za-z)\]}]$", before):
                    raise ValueError("an amount must follow its element or bracket, as in Ga(1-x)")
            return amounts_in(formula)
        except ValueError as error:
            raise InputError(f"{self._text!r} gives no formula ({one_line(error)})") from error

    def _linear(self, text: str) -> dict[str, float]:
        factors: dict[str, float] = {}
        for part in re.split(r"(?<=.)(?=[+-])", text.replace(" ", "")):
            term = _TERM.fullmatch(part)
            if not term or not (term[2] or term[3]):
                raise InputError(
                    f"in {self._text!r}, write {text!r} as a sum of terms such as 1-x or "
                    "2/3+0.5y, with a plain hyphen for minus and a point for decimals"
                )
            sign, factor, variable, divisor = term.groups()
            size = fraction(sign + (factor or "1"), "an amount") / int(divisor or 1)
            factors[variable or ""] = factors.get(variable or "", 0) + float(size)
        return factors


def _spelt(size: float) -> str:
    return f"{abs(size):.{DIGITS}f}".rstrip("0").rstrip(".")
