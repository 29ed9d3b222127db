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
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_OPERATORS[ast.Pow] = "power"
# A sign belongs to a number in 1e-3, and so does a comma in 0,5.
_SIGN = re.compile(r"(\*\*|[*/^()]|(?<![\d.][eE])[-+]|(?<!\d),|,(?!\d))")


def is_arithmetic(text: str, names: Collection[str]) -> bool:
    """Whether it is a formula of the columns `names`."""
    try:
        return bool(_parsed(text, tuple(names))[1])
    except InputError:
        return False


def evaluate(text: str, names: Collection[str], column: Callable[[str], Any]) -> Any:
    """An array. `column` gives that of each of `names`, with NaN for an empty cell."""
    import numpy as np

    tree, used = _parsed(text, tuple(names))

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=float(number)):
                return np.float64(number)
            case ast.Name(id=name) if name in used:
                if (cells := column(used[name])).dtype == object:
                    raise InputError(f"in {text!r}, {used[name]!r} holds text, and not numbers")
                return cells
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
                left = value(node.left)
                right = value(node.right)
                result = getattr(np, _OPERATORS[type(operator)])(left, right)
                is_sum = isinstance(operator, ast.Add | ast.Sub)
                return _rounded(result, np.maximum(abs(left), abs(right)) if is_sum else result)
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
        most = len(pieces) if pieces[0].strip().casefold() in spellings else 1
        spans = ((end, "".join(pieces[:end]).strip()) for end in range(most, 0, -1))
        columns = ((end, find(names, span)) for end, span in spans if not numbers.readings(span))
        end, name = next((pair for pair in columns if pair[1] is not None), (1, None))
        word = pieces[0].strip()
        del pieces[:end]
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


def _rounded(result: Any, size: Any) -> Any:
    import numpy as np

    scale = 10 ** np.clip(_DIGITS - 1 - np.floor(np.log10(abs(size))), 0, 300)
    return np.where(abs(size) < math.inf, np.round(result * scale) / scale, result)


def _unreadable(text: str) -> InputError:
    return InputError(
        f"{text!r} cannot be worked out; use + - * / ^, brackets, and {', '.join(_FUNCTIONS)}"
    )
