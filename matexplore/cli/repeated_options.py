"""An option that holds one value is refused if it is given two, where typer would keep the last."""

from copy import copy
from typing import Any

import typer
from typer.core import TyperOption

from matexplore.cli.help_pages import GroupedOptions


class StrictTyper(typer.Typer):
    """A group of commands, each of which refuses two values for an option that holds one."""

    def command(self, name: str | None = None, **settings: Any) -> Any:
        return super().command(name, cls=_StrictCommand, **settings)


class _StrictCommand(GroupedOptions):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # First, so that --help and other mistakes are answered as usual. Parsing empties its list.
        left_over = super().parse_args(ctx, list(args))
        for option, given in self._all_values(ctx, args).items():
            for later in given[1:]:
                if _read(ctx, option, later) != _read(ctx, option, given[0]):
                    ctx.fail(_conflict(option, first=given[0], second=later))
        return left_over

    def _all_values(self, ctx: Any, args: list[str]) -> dict[TyperOption, list[Any]]:
        """Return all that was typed for each option of one value, by parsing it as repeatable."""
        options = [p for p in self.params if isinstance(p, TyperOption) and not p.multiple]
        parser = self.make_parser(ctx)
        for option in options:
            repeatable = copy(option)
            repeatable.multiple = True
            repeatable.add_to_parser(parser, ctx)
        values, _, _ = parser.parse_args(list(args))
        return {option: values.get(option.name, []) for option in options}


def _read(ctx: Any, option: TyperOption, typed: Any) -> Any:
    """Return a typed value as the command gets it, so that 2.5 equals 2,5 and a.csv ./a.csv."""
    value, _ = option.handle_parse_result(ctx, opts={option.name: typed}, args=[])
    return value


def _conflict(option: TyperOption, first: Any, second: Any) -> str:
    name = option.opts[0]
    if option.is_flag:
        return f"{name} and {option.secondary_opts[0]} contradict each other; give one of them"
    if option.nargs > 1:
        first = " ".join(first)
        second = " ".join(second)
    return f"{name} was given as both {first!r} and {second!r}; give it once"
