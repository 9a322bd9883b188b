"""One compile of CUDA to PTX: the two commands that nvcc plans for it, and running them without a shell."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, processes
from gpuforge.errors import BuildError, UsageError
from ptx_fuel.compiling.sources import OPTION_VARIABLES, Sources
from ptx_fuel.compiling.steps import Steps
from ptx_fuel.compiling.toolchain import Toolchain, first_bytes, host_compiler

_COMMA = "\x01"
_PLACE = re.compile(r"^(?=([^/\s].*?)(?:\(\d+\)|:\d+).*: )", re.MULTILINE)


class Job(NamedTuple):
    sources: Sources
    source: str  # the file that nvcc is given
    scratch: Path
    preprocess: list[str]
    cicc: list[str]
    environment: dict[str, str]


def plan(sources: Sources, toolchain: Toolchain, options: Sequence[str], scratch: Path) -> Job:
    for name in (*sources.files, *sources.includes, *sources.defines):
        if "\n" in name or ('"' in name and name not in sources.defines):
            raise UsageError(f"nvcc cannot take {name!r}", "leave out its quotes and line breaks")
    # nvcc reads a comma as a separator, and would never find a folder that has one in its name.
    folders = [folder for folder in sources.includes if (sources.base / folder).is_dir()]
    options = [option.replace(",", _COMMA) if option in folders else option for option in options]
    source = sources.files[0]
    if sources.joined:
        source, options = str(scratch / "module.cu"), [*options, "-Xcompiler", "-iquote."]
        Path(source).write_bytes(os.fsencode("".join(f'#include "{name}"\n' for name in sources.files)))
    outputs = ["--keep", "--keep-dir", str(scratch), "-o", str(scratch / "module.ptx")]
    nvcc = [str(toolchain.nvcc()), *host_compiler(toolchain)]
    argv = [*nvcc, "--dryrun", *options, "-x", "cu", source, *outputs]
    done = processes.run(argv, step="nvcc", cwd=sources.base, check=False)
    if done.returncode:
        messages = re.sub(r"(?m)^#\$ .*\n", "", done.stdout + done.stderr).strip()
        raise BuildError(f"nvcc refuses its options\n{messages}", "correct what it reports")
    listed = Steps.of(done.stderr)
    commands = [
        listed.argv(line.replace(_COMMA, ","), sources.base) for line in listed.lines if line[:3] not in ("-- ", "rm ")
    ]
    preprocess = [argv for argv in commands if "-E" in argv and commands[-1][-3] == argv[-1]]
    if not preprocess or os.path.basename(commands[-1][0]) != "cicc" or commands[-1][-1] != outputs[-1]:
        fix = f"check that it is nvcc, and that {' and '.join(OPTION_VARIABLES)} ask for no other output"
        raise UsageError(f"{toolchain.nvcc()} would not compile {sources.shown} to one PTX file", fix)
    return Job(
        sources, source, scratch, preprocess[0], commands[-1], _environment(nvcc, sources.base) | listed.variables
    )


def _environment(nvcc: Sequence[str], base: Path) -> dict[str, str]:
    """The variables that nvcc starts with. A script around it may export some, such as CPATH, that a dry run omits."""
    if not first_bytes(nvcc[0]).startswith(b"#!"):
        return dict(os.environ)
    # nvcc runs each step through a shell, which expands this option of the host compiler's into nothing.
    argv = [*nvcc, "-E", "-x", "c++", os.devnull, "-o", os.devnull, "-Xcompiler=$(/usr/bin/env${IFS}-0>&2)"]
    listed = processes.run(argv, step="nvcc", cwd=base).stderr
    return dict(re.findall(r"(\w+)=([^\0]*)\0", listed))


def run(job: Job, argv: Sequence[str]) -> None:
    """If we are killed, the step keeps the scratch folder's lock, so that it cannot write into a rerun's."""
    done = processes.run(argv, step="nvcc", cwd=job.sources.base, env=job.environment, check=False, keep_locks=True)
    messages = _in_users_terms(done.stdout + done.stderr, job)
    if done.returncode:
        raise BuildError(f"nvcc could not compile {job.sources.shown}\n{messages}", "correct what it reports")
    if messages:
        console.note(messages)


def cicc_files(job: Job) -> Iterator[str]:
    yield job.cicc[0]
    yield from map(str, sorted(Path(job.environment.get("NVVMIR_LIBRARY_DIR", os.devnull)).glob("*.bc")))


def _in_users_terms(messages: str, job: Job) -> str:
    """Name each file as it is reached from the current folder."""
    base = job.sources.base
    if job.sources.joined:
        lines = (line for line in messages.splitlines() if not line.lstrip().startswith(("In file included", "from ")))
        messages = "\n".join(line.removeprefix("./") for line in lines).replace(job.source, "(the joined sources)")
    prefix = str(base / "_")[:-1]
    return _PLACE.sub(lambda match: prefix if os.path.isfile(base / match[1]) else "", messages).strip()
