"""A tool's argparse parser, read as the one declaration of its options."""

from __future__ import annotations

import argparse
from importlib import import_module


def parser(module: str, subcommand: str | None = None) -> argparse.ArgumentParser:
    whole: argparse.ArgumentParser = import_module(module).parser()
    return _subparsers(whole)[subcommand] if subcommand else whole


def flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """Every option of the parser and of its subcommands, by its spelling."""
    found = {flag: action for action in parser._actions for flag in action.option_strings}
    for subparser in _subparsers(parser).values():
        found = flags(subparser) | found
    return found


def manual(parser: argparse.ArgumentParser) -> str:
    """What `--help` says for the parser, and for each of its subcommands."""
    return "\n".join(each.format_help() for each in dict.fromkeys([parser, *_subparsers(parser).values()]))


def _subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)), {})
