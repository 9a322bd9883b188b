"""An invoke task that runs a command, and whose options are those of that command's argparse parser."""

from __future__ import annotations

import argparse
import io
import json
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from invoke import Argument, Context, Exit, Result, Task, UnexpectedExit

from gpuforge.automation import parsers, runner
from gpuforge.automation.runner import Command
from gpuforge.base import console, processes
from gpuforge.base.system import interrupts
from gpuforge.errors import ForgeError

Body = Callable[[list[str]], Command]

# The settings of `context.run` that only `context.run` itself can honour.
_SHELL_SETTINGS = ("dry", "env", "err_stream", "hide", "out_stream", "pty", "replace_env", "watchers")
# A tool answers these in our own process, so that they need no environment.
_QUESTIONS = (["-h"], ["--help"], ["--version"])


class Typed:
    """What follows a task's name on the command line. No two are equal, so invoke never drops a repeated task."""

    def __init__(self) -> None:
        self.argv: list[str] = []


class CommandTask(Task[Any]):
    """The body turns the task's arguments into a command. `cli` is the module whose `parser()` declares them.

    A task with no `cli` hands every option to its program. `valued` names those that take a value.
    """

    def __init__(
        self, body: Body, cli: str = "", subcommand: str = "", example: bool = False, valued: Sequence[str] = ()
    ) -> None:
        super().__init__(body, name=body.__name__.rstrip("_").replace("_", "-"))
        self.cli = cli
        self.prefix = [subcommand] if subcommand else []
        # What the session runs when it is given no arguments.
        self.example = ["example"] if example else []
        self.valued = valued

    def __call__(self, context: Context, /, *arguments: object, **keywords: object) -> Any:
        """Run the command. From Python, return the object that `--json` prints, or None if there is none."""
        if not isinstance(context, Context):
            raise TypeError(f"the first argument of {self.name} must be an invoke Context")
        self.times_called += 1
        if isinstance(typed := keywords.get("typed"), Typed):
            self._run(context, typed.argv)
            return None
        parser = self.parser()
        argv = parsers.to_argv(parser, arguments, keywords) or self.example
        if "--json" not in parsers.flags(parsers.chosen(parser, argv)):
            self._run(context, argv)
            return None
        argv = parsers.to_argv(parser, argv, {"json": True})
        shown = None if keywords.get("json") else io.StringIO()
        line = _for_shell(self._command(argv).line)
        result = _through_shell(context, line, out_stream=shown, in_stream=False, pty=False)
        return json.loads(result.stdout) if result.stdout else None

    def parser(self) -> argparse.ArgumentParser:
        if self.cli:
            return parsers.chosen(import_module(self.cli).parser(), self.prefix)
        parser = argparse.ArgumentParser(prog=self.name, add_help=False)
        for flag in self.valued:
            parser.add_argument(flag)
        return parser

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """invoke's parser is never given this task's arguments, so listing tasks imports no tool."""
        return []

    def _command(self, argv: Sequence[str]) -> Command:
        try:
            command: Command = self.body([*self.prefix, *argv])
        except ForgeError as error:
            raise Exit(f"error: {error}", error.exit_code) from None
        return command

    def _run(self, context: Context, argv: list[str]) -> None:
        """Run the command as `context.run` would, but on our own stdin, stdout and stderr where its settings allow.

        `context.run` puts pipes in between, which would hide the terminal from the tool, and passes on no signal.
        """
        settings, command = context.config.run, self._command(argv)
        line = _for_shell(command.line)
        needs_shell = context.command_cwds or context.command_prefixes or context.config.timeouts.command
        if needs_shell or any(settings.get(name) for name in _SHELL_SETTINGS):
            _through_shell(context, line)
            return
        if settings.echo:
            context.run(line, dry=True)
            sys.stdout.flush()
        try:
            if self.cli and argv[-1:] in _QUESTIONS and len(argv) <= 2:
                code = console.guard(lambda: import_module(self.cli).main([*self.prefix, *argv]))
            else:
                code = console.guard(command.run)
        except SystemExit as ending:  # Both argparse and nox end in this way.
            code = int(ending.code or 0)
        _checked(context, Result(command=line, exited=code))


def command_task(*arguments: Any, **options: Any) -> Callable[[Body], CommandTask]:
    """The decorator that makes a `CommandTask` of its body."""
    return lambda body: CommandTask(body, *arguments, **options)


def _through_shell(context: Context, line: str, **options: Any) -> Result:
    with interrupts.exit_codes_kept():
        return _checked(context, context.run(line, encoding="utf-8", **options))


def _checked(context: Context, result: Result) -> Result:
    if result.exited in runner.INTERRUPTED:
        raise Exit(code=result.exited)
    if result.failed and not context.config.run.warn:
        raise UnexpectedExit(result)
    return result


def _for_shell(argv: Sequence[str]) -> str:
    if sys.platform != "win32":
        return processes.quoted(argv)
    # cmd.exe gives these characters a meaning that the quoting of a program's arguments does not take away.
    return f'"{argv[0]}" ' + re.sub(r'[()%!^"<>&|]', r"^\g<0>", subprocess.list2cmdline(argv[1:]))
