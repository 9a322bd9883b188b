"""Finding our tasks' arguments on invoke's command line.

invoke's parser has no subcommands, no optional or repeated positional arguments, and one exit code for bad usage. So
the arguments of our tasks are set aside for the tool's own parser, and invoke parses all the rest.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from invoke import Exit, ParseError, Program
from invoke.parser import Parser

from gpuforge.automation import parsers
from gpuforge.automation.command_task import CommandTask, Typed
from gpuforge.base import console, locations
from gpuforge.errors import UsageError

# For each name and alias that invoke knows: our task, or None for a plain one.
Tasks = Mapping[str, CommandTask | None]

# invoke also takes its own options after a task's name.
_INVOKE_SWITCHES = ("-e", "--echo", "-w", "--warn-only", "-R", "--dry")


def parse_tasks(program: Program, parse_as_invoke_does: Callable[[Program], None]) -> None:
    """Fill in the calls that `program` will make, or answer a request for help or completion about a task of ours."""
    collection = program.collection
    parser = Parser(collection.to_contexts(ignore_unknown_help=True), initial=program.initial_context)
    every = {name: collection[name] for name in [*parser.contexts, *parser.contexts.aliases]}
    tasks = {name: task if isinstance(task, CommandTask) else None for name, task in every.items()}
    argv = [*program.core.unparsed, *(program.argv[program.argv.index("--") :] if "--" in program.argv else [])]

    if program.args.complete.value:
        if task := tasks.get(next((argument for argument in reversed(argv[2:]) if argument in tasks), "")):
            console.result(_completions(task, argv, tasks))
            raise Exit
    elif task := tasks.get(program.args.help.value):
        options = parsers.manual(task.parser()) if task.cli else "none\n"
        print(f"Usage: {program.binary} [--core-opts] {program.args.help.value} [--options] [other tasks here ...]")
        print(f"\nDocstring:\n  {task.__doc__}\n\nOptions:\n{textwrap.indent(options, '  ')}")
        raise Exit

    for_invoke, typed = _split(argv, tasks, parser)
    # In a user's own collection, an unknown task is invoke's to report, with invoke's exit code.
    if for_invoke and for_invoke[0] not in tasks and Path(collection.loaded_from or "/").resolve() == locations.PROJECT:
        error = UsageError(f"there is no task named {for_invoke[0]!r}", f"use one of: {', '.join(sorted(tasks))}")
        raise Exit(f"error: {error}", error.exit_code)
    program.core.unparsed[:] = for_invoke
    parse_as_invoke_does(program)
    calls: list[Any] = program.tasks
    calls[:] = [(call.name, {"typed": typed.pop(0)}) if tasks[call.name] else call for call in calls]


def _split(argv: Sequence[str], tasks: Tasks, parser: Parser) -> tuple[list[str], list[Typed]]:
    """invoke's share of `argv`, and the arguments of each of our tasks that it names, in order."""
    for_invoke: list[str] = []
    typed: list[Typed] = []
    task: CommandTask | None = None
    for position, argument in enumerate(argv):
        given = typed[-1].argv if task else []
        if argument == "--":  # A program that the task wraps may want to see it too.
            is_kept = task and parsers.wraps_a_program(parsers.chosen(task.parser(), given))
            given += argv[position if is_kept else position + 1 :]
            break
        if task and not _ends_arguments(task, given, argument, tasks):
            given.append(argument)
            continue
        if argument in tasks and (task or not for_invoke or _is_whole(for_invoke, parser)):
            task = tasks[argument]
            if task:
                typed.append(Typed())
        for_invoke.append(argument)
    return for_invoke, typed


def _is_whole(argv: list[str], parser: Parser) -> bool:
    """Whether no plain task is waiting for a value."""
    try:
        parser.parse_argv(argv)
    except ParseError:
        return False
    return True


def _ends_arguments(task: CommandTask, given: list[str], argument: str, tasks: Tasks) -> bool:
    """Whether `argument` is invoke's: the next task's name, or one of its switches."""
    # A task with no `cli` hands every option to its program, such as pytest, unless help is all that is asked for.
    switches = _INVOKE_SWITCHES if task.cli else () if given else ("-h", "--help")
    if argument not in tasks and argument not in switches:
        return False
    parser = task.parser()
    flags, command = parsers.flags(parser), parsers.chosen(parser, given)
    is_value = bool(given) and given[-1] in flags and flags[given[-1]].nargs != 0
    # Some tasks' names are also choices of a tool's, as in `rocm-jax audit` and `cache fetch ptx-fuel`.
    is_choice = (not given or command is not parser) and argument in parsers.choices(command)
    return not (is_value or is_choice or argument in flags or parsers.wraps_a_program(command))


def _completions(task: CommandTask, argv: Sequence[str], tasks: Tasks) -> list[str]:
    parser = task.parser()
    flags = parsers.flags(parser)
    awaiting = [flags[argument] for argument in argv[-2:] if argument in flags and flags[argument].nargs != 0]
    if argv[-1].startswith("-") and flags.get(argv[-1]) not in awaiting:
        return list(flags)
    if awaiting:
        return list(map(str, awaiting[0].choices or ()))  # With none, the shell offers file names.
    return [*parsers.choices(parser), *tasks]
