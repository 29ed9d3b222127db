"""Arithmetic on columns, as in `T + 10 * hours`. The text is parsed, and never run."""

import ast
import math
import re
from collections.abc import Callable, Collection
from functools import lru_cache, reduce
from typing import Any

from matexplore.errors import InputError
from matexplore.tables import numbers
from matexplore.tables.grammar import finite
from matexplore.tables.names import find, listed

_LONGEST = 2000  # characters
_DIGITS = 12  # of every result, so that 0.1 + 0.2 keeps a limit of 0.3
_MOST_LISTED = 32  # columns, in a message
_FUNCTIONS = ("abs", "sqrt", "log10", "min", "max")
_OPERATORS = {  # as NumPy calls them
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}
# A sign belongs to a number in 1e-3, and so does a comma in 0,5.
_SIGN = re.compile(r"(\*\*|[*/^()]|(?<![\d.][eE])[-+]|(?<!\d),|,(?!\d))")


def is_arithmetic(text: str, names: Collection[str]) -> bool:
    """Whether `text` is arithmetic on at least one of the columns `names`."""
    try:
        _, used = _parsed(text, tuple(names))
    except InputError:
        return False
    return bool(used)


def evaluate(text: str, names: Collection[str], column: Callable[[str], Any]) -> Any:
    """The value of `text` for each candidate, as an array.

    `column` gives the array of each of `names`, with NaN for an empty cell.
    """
    import numpy as np

    tree, used = _parsed(text, tuple(names))

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=float(number)):
                return np.float64(number)
            case ast.Name(id=name) if name in used:
                cells = column(used[name])
                if cells.dtype == object:
                    raise InputError(f"in {text!r}, {used[name]!r} holds text, and not numbers")
                return cells
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
                left = value(node.left)
                right = value(node.right)
                result = getattr(np, _OPERATORS[type(operator)])(left, right)
                is_sum = isinstance(operator, ast.Add | ast.Sub)
                size = np.maximum(abs(left), abs(right)) if is_sum else result
                return _rounded(result, size)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_]):
                return reduce(np.minimum if name == "min" else np.maximum, map(value, node.args))
            case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
                return getattr(np, name)(value(argument))
        raise _unreadable(text)

    with np.errstate(all="ignore"):
        return value(tree)


@lru_cache(256)
def _parsed(text: str, names: tuple[str, ...]) -> tuple[ast.expr, dict[str, str]]:
    """The tree, and the column that each name in it stands for. A column's name may hold signs."""
    if len(text) > _LONGEST:
        raise InputError(f"a rule may have up to {_LONGEST:,} characters; split it")
    pieces = [piece for piece in _SIGN.split(text) if piece.strip()]
    spellings = "\n".join(names).casefold()
    used: dict[str, str] = {}
    code = []
    while pieces:
        # Only a piece that is part of some name can begin one of several pieces.
        word = pieces[0].strip()
        most = len(pieces) if word.casefold() in spellings else 1
        name, length = _leading_column(pieces[:most], names)
        del pieces[:length]
        if name is not None:
            key = f"column{len(used)}"
            used[key] = name
            code.append(key)
        elif numbers.readings(word):
            code.append(repr(finite(word, f"a number in {text!r}")))
        elif word in _FUNCTIONS or _SIGN.fullmatch(word):
            code.append(word.replace("^", "**"))
        else:
            known = listed(names[:_MOST_LISTED])
            raise InputError(f"the pool has no column {word!r}; it has {known}")
    try:
        return ast.parse(" ".join(code), mode="eval").body, used
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise _unreadable(text) from error


def _leading_column(pieces: list[str], names: tuple[str, ...]) -> tuple[str | None, int]:
    """The longest name that `pieces` begin with, and how many it takes; or else None and 1."""
    for length in range(len(pieces), 0, -1):
        span = "".join(pieces[:length]).strip()
        if not numbers.readings(span) and (name := find(names, span)) is not None:
            return name, length
    return None, 1


def _rounded(result: Any, size: Any) -> Any:
    """`result`, rounded to the place of the last significant digit that is kept of `size`."""
    import numpy as np

    scale = 10 ** np.clip(_DIGITS - 1 - np.floor(np.log10(abs(size))), 0, 300)
    return np.where(abs(size) < math.inf, np.round(result * scale) / scale, result)


def _unreadable(text: str) -> InputError:
    return InputError(
        f"{text!r} cannot be worked out; use + - * / ^, brackets, and {', '.join(_FUNCTIONS)}"
    )
