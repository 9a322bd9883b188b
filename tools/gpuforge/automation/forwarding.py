"""invoke tasks that hand the user's words on untouched.

invoke's own parser has no subcommands, no optional or repeated positional arguments, and one exit code for bad usage.
So each task's words are taken off the command line before invoke parses it. invoke sees only the names of the tasks,
and chains them; the tool's own parser sees the rest.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import invoke.main
from invoke import Argument, Collection, Context, Exit, Task

from gpuforge.automation import options, runner
from gpuforge.base import console, processes
from gpuforge.errors import UsageError

Words = list[str]
Body = Callable[[Words], int]


class Forwarding(Task[Callable[[Context], None]]):
    """A task whose options are those of `parser()` in the module `cli`, if it names one."""

    def __init__(self, body: Body, cli: str | None, subcommand: str | None) -> None:
        def run(context: Context) -> None:
            words = self.pending.popleft() if self.pending else []
            if context.config.run.dry:
                console.note(f"would run: {processes.quoted([self.name, *words])}")
            elif code := console.guard(lambda: body(words)):
                raise Exit(code=code)

        super().__init__(run, name=body.__name__.rstrip("_").replace("_", "-"))
        self.__doc__ = body.__doc__
        self.cli, self.subcommand = cli, subcommand
        self.pending: deque[Words] = deque()

    def __deepcopy__(self, memo: object) -> Forwarding:
        return self  # invoke copies its collection, and there must be one queue of words

    def parser(self) -> argparse.ArgumentParser:
        return options.parser(self.cli, self.subcommand) if self.cli else argparse.ArgumentParser(add_help=False)

    def takes_value(self, word: str) -> bool:
        action = options.flags(self.parser()).get(word) if word.startswith("-") else None
        return action is not None and action.nargs != 0

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """The options, when invoke is to show them. Otherwise the tool is not even imported."""
        if invoke.main.program.args.help.value != self.name:
            return []
        self.__doc__ = f"{self.__doc__}\n\n{options.manual(self.parser())}" if self.cli else self.__doc__
        return [Argument("help", kind=bool, help="show this text")] if self.cli else []


def task(cli: str | None = None, subcommand: str | None = None) -> Callable[[Body], Forwarding]:
    """Make a task of a function that takes the user's words and returns an exit code."""
    return lambda body: Forwarding(body, cli, subcommand)


def sessions(names: Sequence[str], words: Words) -> int:
    """Run nox in this process: starting another would take longer than an up-to-date tool does."""
    import nox

    root = logging.getLogger()
    argv, handlers = sys.argv, root.handlers[:]  # nox's handler would show invoke's debugging too
    sys.argv = ["nox", *runner.nox_arguments(names, words)]
    try:
        with contextlib.chdir(os.getcwd()):  # nox moves to the noxfile
            nox.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    finally:
        sys.argv, root.handlers = argv, handlers
    return 0


def command(module: str, words: Words) -> int:
    """Run one of gpuforge's own commands. They need no session, because the runner has all that they use."""
    code: int = import_module(module).main(words)
    return code


def collect(members: Mapping[str, Any]) -> Collection:
    """The collection of the tasks among `members`, each with its words from the command line."""
    tasks = {member.name: member for member in members.values() if isinstance(member, Forwarding)}
    if hasattr(invoke.main.program, "core") and (code := console.guard(lambda: _take_words(tasks))):
        raise Exit(code=code)
    return Collection(*tasks.values())


def split(words: Words, tasks: Mapping[str, Forwarding]) -> list[tuple[Forwarding, Words]]:
    """Cut a command line at each task's name, unless it is an option's value or comes after `--`."""
    chain: list[tuple[Forwarding, Words]] = []
    for position, word in enumerate(words):
        if word in tasks and not (chain and chain[-1][0].takes_value(words[position - 1])):
            chain.append((tasks[word], []))
        elif not chain:
            raise UsageError(f"there is no task named {word!r}", f"use one of: {', '.join(sorted(tasks))}")
        elif word == "--":
            chain[-1][1].extend(words[position + 1 :])
            break
        else:
            chain[-1][1].append(word)
    return chain


def _take_words(tasks: Mapping[str, Forwarding]) -> None:
    program = invoke.main.program
    after_dashes = program.argv[program.argv.index("--") :] if "--" in program.argv else []
    if not runner.is_equipped():
        sys.exit(processes.call(runner.command("gpuforge", program.argv[1:])))
    if program.args.complete.value:
        _complete(after_dashes[2:], tasks)
    elif program.core.unparsed:
        chain = split([*program.core.unparsed, *after_dashes], tasks)
        for chained, words in chain:
            chained.pending.append(words)
        program.core.unparsed[:] = [chained.name for chained, _ in chain]
        program.args["no-dedupe"].value = True  # to invoke, two runs with different words look alike


def _complete(words: Words, tasks: Mapping[str, Forwarding]) -> None:
    """Offer the options and choices of the task being typed. Whatever is left, invoke completes."""
    typed = [tasks[word] for word in words if word in tasks]
    if not typed:
        return
    parser = typed[-1].parser()
    flags = options.flags(parser)
    awaiting = next((flags[word] for word in words[-2:] if word in flags and flags[word].nargs != 0), None)
    if words[-1].startswith("-") and not typed[-1].takes_value(words[-1]):
        candidates = list(flags)
    elif awaiting:
        candidates = list(map(str, awaiting.choices or ()))  # with none, the shell offers file names
    else:
        candidates = [*(name for action in parser._get_positional_actions() for name in action.choices or ()), *tasks]
    console.result(candidates)
    raise Exit
