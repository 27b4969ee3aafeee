"""Refuses an option that takes one value and is given twice. The parser would keep the last in silence."""

from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


class RefusingRepeats(TyperGroup):
    """The root command. It checks the whole command line, so that no command under it has to."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check(self, list(args), set())
        return super().parse_args(ctx, args)


def _check(command: Any, args: list[str], seen: set[str]) -> None:
    """`seen` has the options that came before a subcommand, which count for it too."""
    # With resilient parsing, any other mistake is left for the real parsing to report.
    context = command.context_class(command, resilient_parsing=True, **command.context_settings)
    _, rest, given = command.make_parser(context).parse_args(args)
    for option in given:
        if isinstance(option, TyperOption) and not (option.is_flag or option.multiple or option.count):
            names = " / ".join(option.opts)
            if names in seen:
                raise typer.BadParameter(
                    "It takes one value, and was given more than once.", param_hint=names
                )
            seen.add(names)
    if isinstance(command, TyperGroup) and rest and (inner := command.get_command(context, rest[0])):
        _check(inner, rest[1:], seen)
