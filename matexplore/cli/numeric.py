"""Options that hold numbers, which are read by the same grammar as lists and ranges."""

from collections.abc import Callable
from typing import Any

from typer import BadParameter, Option

from matexplore.errors import InputError
from matexplore.tables import grammar


def number_option(*flags: str, help: str, metavar: str = "NUMBER") -> Any:
    return Option(*flags, help=help, metavar=metavar, parser=_parser(grammar.finite))


def count_option(*flags: str, help: str) -> Any:
    return Option(*flags, help=help, metavar="N", parser=_parser(grammar.whole))


def _parser(read: Callable[[Any, str], float]) -> Callable[[Any], float]:
    def parse(text: Any) -> float:
        try:
            return read(text, "it")
        except InputError as error:
            raise BadParameter(str(error)) from error  # to which typer adds the option's name

    return parse
