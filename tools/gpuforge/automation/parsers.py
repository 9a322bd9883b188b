"""A tool's argparse parser, read as the one declaration of its options.

argparse has no public way to list a parser's arguments, so this file reads `_actions`.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence


def subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)), {})


def chosen(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.ArgumentParser:
    """The parser of the subcommand that `argv` starts with, or else the whole parser."""
    return subparsers(parser).get(argv[0], parser) if argv else parser


def flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """Every option of the parser and of its subcommands, by its spelling."""
    return {flag: action for action in reversed(_actions(parser)) for flag in action.option_strings}


def choices(parser: argparse.ArgumentParser) -> list[str]:
    """The fixed values of the parser's positional arguments, such as its subcommands."""
    return [name for action in parser._actions if not action.option_strings for name in action.choices or ()]


def wraps_a_program(parser: argparse.ArgumentParser) -> bool:
    """Whether the command line ends in another program's, whose arguments and output are not ours to interpret."""
    return any(action.nargs == argparse.REMAINDER for action in parser._actions)


def manual(parser: argparse.ArgumentParser) -> str:
    """What `--help` says for the parser, and for each of its subcommands."""
    return "\n".join(each.format_help() for each in dict.fromkeys([parser, *subparsers(parser).values()]))


def to_argv(parser: argparse.ArgumentParser, arguments: Iterable[object], keywords: Mapping[str, object]) -> list[str]:
    """The command line for a call from Python. A keyword is a flag's name, or that of a positional argument."""
    argv = list(map(_text, arguments))
    left = {name: value for name, value in keywords.items() if value is not None}
    if subparsers(parser) and chosen(parser, argv) is parser:
        argv[:0] = (_text(left.pop(name)) for name in ("command", "action") if name in left)
    parser = chosen(parser, argv)
    known = flags(parser)
    for action in _actions(parser):
        if not action.option_strings and action.dest in left and _flag(action.dest) not in known:
            argv += _values(left.pop(action.dest))
    options = []
    for name, value in left.items():
        if _flag(name) not in known:
            raise TypeError(f"{parser.prog} has no option {_flag(name)}, so {name!r} is an unexpected keyword")
        options += _option(known, _flag(name), value)
    # Options go before another program's command line, which would take them for its own.
    end = 1 if wraps_a_program(parser) else argv.index("--") if "--" in argv else len(argv)
    return [*argv[:end], *options, *argv[end:]]


def _actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [*parser._actions, *(action for each in subparsers(parser).values() for action in _actions(each))]


def _flag(keyword: str) -> str:
    return "-" * min(len(keyword), 2) + keyword.replace("_", "-")


def _option(known: Mapping[str, argparse.Action], flag: str, value: object) -> list[str]:
    action = known[flag]
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise TypeError(f"{flag} is a switch, so it takes True or False, not {value!r}")
        opposite = f"--no-{flag[2:]}"
        return [flag] if value else [opposite] if opposite in known else []
    if isinstance(value, bool):
        if action.nargs != argparse.OPTIONAL:
            raise TypeError(f"{flag} takes a value, not {value!r}")
        return [flag] if value else []
    if isinstance(action, argparse._AppendAction):
        return [f"{flag}={each}" for each in _values(value)]
    if action.nargs in (None, argparse.OPTIONAL):
        return [f"{flag}={','.join(_values(value))}"]  # An option that takes a list once takes it with commas.
    return [flag, *_values(value)]


def _values(value: object) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_text, value))
    return [_text(value)]


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
