"""What nvcc would do for a command line, as `nvcc --dryrun` tells it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import processes
from gpuforge.errors import BuildError, UsageError

_VARIABLE = re.compile(r"^#\$ (\w+)=(.*)$", re.MULTILINE)
_COMMAND = re.compile(r"^#\$ (?!\w+=)(.*)$", re.MULTILINE)
_FOLDER = "\0"


class Steps(NamedTuple):
    variables: dict[str, str]  # what nvcc adds to the environment of its steps
    lines: list[str]  # each step, as shell text

    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}

    def argv(self, line: str, folder: Path) -> list[str]:
        """A step's arguments. nvcc would hand the line to a shell, which runs a `$(...)` in a file's name."""
        real = os.path.realpath(folder)
        masked = line.replace(real, _FOLDER) if '"' in real or "\\" in real else line
        try:
            program, *arguments = (each.replace(_FOLDER, real) for each in shlex.split(masked.replace("\\$", "$")))
        except ValueError:
            raise UsageError(f"nvcc cannot pass on these options: {line}", "close or escape each quote") from None
        return [program.replace("$CICC_PATH", self.variables.get("CICC_PATH", "")), *arguments]


def plan(command: Sequence[str], folder: Path | None = None, environment: Mapping[str, str] | None = None) -> Steps:
    """The steps of `command`, which begins with nvcc, when it runs in `folder`."""
    done = processes.run([command[0], "--dryrun", *command[1:]], step="nvcc", cwd=folder, env=environment, check=False)
    if done.returncode:
        raise BuildError(f"nvcc refuses its options\n{messages(done.stdout + done.stderr)}", "correct what it reports")
    return Steps(dict(_VARIABLE.findall(done.stderr)), _COMMAND.findall(done.stderr))


def messages(output: str) -> str:
    return "\n".join(line for line in output.splitlines() if not line.startswith("#$ ")).strip()
