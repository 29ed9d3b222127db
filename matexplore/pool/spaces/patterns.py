"""Formulas with variable amounts, such as In(x)Ga(1-x)N, and filling those in."""

import math
import re
from collections.abc import Sequence
from itertools import chain

from matexplore.crystals.formulas import amounts_in, start_of_last_part
from matexplore.errors import InputError, one_line
from matexplore.tables.grammar import fraction

DIGITS = 6  # decimals of an amount

# Brackets that hold a letter but no symbol. δ is no variable: O(3-δ) is O3, as in any formula.
_AMOUNT = re.compile(r"\(([^()A-Zδ]*[a-z][^()A-Zδ]*)\)")
_TERM = re.compile(
    r"(?P<sign>[+-]?)(?P<factor>\d+/\d+|\d*\.?\d+)?\*?(?P<variable>[a-z])?(?:/(?P<by>[1-9]\d*))?"
)
_EMPTY_GROUP = re.compile(r"(?:\(\)|\[\]|\{\})[\d./]*")


class Pattern:
    """A formula whose amounts are linear in some `variables`.

    Each of `amounts` gives the factor on each variable, and under "" the constant.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        pieces = _AMOUNT.split(text)
        self._fixed = pieces[::2]  # before each amount, and after the last
        self.amounts = [self._parsed_amount(amount) for amount in pieces[1::2]]
        names = dict.fromkeys(chain.from_iterable(self.amounts))
        self.variables = [name for name in names if name]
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
                formula += _as_text(size)
        formula += self._fixed[-1]
        while _EMPTY_GROUP.search(formula):
            formula = _EMPTY_GROUP.sub("", formula)
        # Formulas that have their 0s and 1s in the same places need only one check.
        shape = tuple(size if size in (0, 1) else 0.5 for size in sizes)
        if formula and shape not in self._checked:
            if not self._is_as_meant(formula, sizes):  # as KNO, from K(x)N(y)O, is an acronym
                return self._spelt_out(sizes)
            self._checked.add(shape)
        return formula

    def _spelt_out(self, sizes: Sequence[float]) -> str:
        """The formula with every amount written, even 0 and 1."""
        amounts = [*map(_as_text, sizes), ""]
        return "".join(fixed + amount for fixed, amount in zip(self._fixed, amounts, strict=True))

    def _is_as_meant(self, formula: str, sizes: Sequence[float]) -> bool:
        """Whether a shortened formula is read as the composition that `sizes` give."""
        meant = self._read(self._spelt_out(sizes))
        try:
            read = amounts_in(formula)
        except ValueError:
            return False
        return read.keys() == meant.keys() and all(math.isclose(read[z], meant[z]) for z in meant)

    def _read(self, formula: str) -> dict[int, float]:
        """The amounts in a formula, by atomic number."""
        try:
            for before in self._fixed[:-1]:
                if not re.search(r"[A-Za-z)\]}]$", before):
                    raise ValueError("an amount must follow its element or bracket, as in Ga(1-x)")
            return amounts_in(formula)
        except ValueError as error:
            raise InputError(f"{self._text!r} gives no formula ({one_line(error)})") from error

    def _parsed_amount(self, text: str) -> dict[str, float]:
        """The factors in a sum such as 1-x: {"": 1, "x": -1}."""
        factors: dict[str, float] = {}
        for part in re.split(r"(?<=.)(?=[+-])", text.replace(" ", "")):
            term = _TERM.fullmatch(part)
            if not term or not (term["factor"] or term["variable"]):
                raise InputError(
                    f"in {self._text!r}, write {text!r} as a sum of terms such as 1-x or "
                    "2/3+0.5y, with a plain hyphen for minus and a point for decimals"
                )
            sign, factor, variable, divisor = term.groups()
            size = fraction(sign + (factor or "1"), "an amount") / int(divisor or 1)
            factors[variable or ""] = factors.get(variable or "", 0) + float(size)
        return factors


def _as_text(size: float) -> str:
    return f"{abs(size):.{DIGITS}f}".rstrip("0").rstrip(".")
