"""Runs the host's preprocessor, and learns from it which files it read and where it looked for others."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from gpuforge.base import processes, text
from gpuforge.errors import BuildError
from ptx_fuel.compiling import jobs, snapshots
from ptx_fuel.compiling.jobs import Job
from ptx_fuel.compiling.snapshots import Snapshot
from ptx_fuel.compiling.sources import OPTION_VARIABLES, require_file, variables
from ptx_fuel.compiling.toolchain import Toolchain, first_bytes
from ptx_fuel.ptx.module import unescaped

# This is how often a file that is being saved is read again.
_ATTEMPTS = 4
_ENTERED = re.compile(rb'^# 1 "([^<].*)" 1(?: \d)*$', re.MULTILINE)
_INCLUDE = re.compile(rb'^#(?:include|include_next|import) (<[^>\n]*|"[^"\n]*)', re.MULTILINE)
_SEARCH_LIST = re.compile(r'^#include "\.\.\." search starts here:$(.*?)^End of search list', re.MULTILINE | re.DOTALL)
_IGNORED_FOLDER = re.compile(r'^ignoring \w+ directory "(.*)"$', re.MULTILINE)
_PROGRAM = re.compile(r'^ (?:"([^"]+)"|(\S+)) -(?:E|cc1) ', re.MULTILINE)
_SPECS = re.compile(r"^Reading specs from (.*)", re.MULTILINE)
_CLOCK = re.compile(rb":\d\d:\d\d| [ \d]\d 2\d\d\d")

_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*"|<[\w./-]+>)|//[^\n]*|/\*.*?\*/', re.DOTALL)
# The preprocessor does not report `__has_include`. Libraries wrap it in macros that have the same words in their name.
_TEST = rb"\w*has_include\w*"
_HARMLESS_TEST = re.compile(
    rb"(?:defined[\s(]*|#\s*(?:ifn?def|undef)\s+)%b|#\s*define\s+%b\((\w+)\)\s*(?:0|%b\(\1\))" % ((_TEST,) * 3),
    re.IGNORECASE,
)
_TESTED_NAME = re.compile(rb'has_include\w*\s*(?:\(\s*(<[^>\n]*|"[^"\n]*))?', re.IGNORECASE)
_EMBED = re.compile(rb"#\s*embed\b|__has_embed\s*\(")


def preprocess(job: Job, toolchain: Toolchain) -> tuple[bytes, dict[str, str], Snapshot | None]:
    """The text for cicc, the hashes of the user's files in it, and a snapshot if a sound one can be had.

    A first run tells which files matter. They are looked at before and after the second run, which is the one that
    counts, so that a file which is saved meanwhile is never recorded beside the text of its older version.
    """
    sources, output, base = job.sources, Path(job.preprocess[-1]), str(job.sources.base)
    programs = _programs(job, toolchain)
    for _ in range(_ATTEMPTS):
        argv, environment = [*job.preprocess[:-2], "-v", "-dI"], job.environment | {"LC_ALL": "C"}
        first = processes.run(argv, step="the preprocessor", cwd=sources.base, env=environment, check=False)
        listing, log = text.encoded(first.stdout), first.stderr
        entered, folders = _entered(listing), _search_path(log)
        own = sorted({*sources.files, *_own_files(job, entered, folders)})
        for path in filter(Path.is_file, (sources.base / name for name in own)):
            require_file(path)
        watched = [
            name for name in _watched(job, entered, folders, listing, log) if not name.startswith(str(job.scratch))
        ]
        snapshot = snapshots.take(base, [*programs, *watched]) if programs and watched else None
        hashes = sources.hashes(own)
        jobs.run(job, job.preprocess)
        preprocessed = output.read_bytes()
        if _entered(preprocessed) == entered and sources.hashes(own) == hashes:
            return preprocessed, hashes, snapshot if snapshot and snapshot.holds(base) else None
    raise BuildError(f"{sources.shown} or one of its headers keeps changing", "run again when nothing writes to them")


def _programs(job: Job, toolchain: Toolchain) -> list[str] | None:
    """The paths that decide which programs run. None if a script or the user's options may read others."""
    folders = job.environment["PATH"].split(os.pathsep)
    home = job.environment.get("_HERE_", "")
    found = [str(toolchain.nvcc()), shutil.which(job.preprocess[0], path=job.environment["PATH"]) or job.preprocess[0]]
    if any(name in variables() for name in OPTION_VARIABLES) or b"#!" in (first_bytes(each)[:2] for each in found):
        return None
    on_path = [os.path.join(folder, name) for folder in folders for name in (job.preprocess[0], job.cicc[0], "g++")]
    return [*found, *on_path, f"{home}/nvcc.profile", *jobs.cicc_files(job)]


def _own_files(job: Job, entered: Iterable[str], folders: Iterable[str]) -> Iterator[str]:
    """The files that were read, without the headers of the system and of the toolkit."""
    given = " ".join(variables().values())
    named = {*job.sources.includes, *re.split(r"(?:^|[\s,=:\"]+)(?:-I)?", given)}
    named |= {folder for value in variables().values() for folder in value.split(os.pathsep)}
    named = set(map(os.path.normpath, named))
    others = [folder for folder in folders if os.path.isabs(folder) and os.path.normpath(folder) not in named]
    foreign = tuple(os.path.realpath(folder) + os.sep for folder in [*others, str(job.scratch)])
    for name in entered:
        if not (os.path.isabs(name) and os.path.realpath(name).startswith(foreign)):
            yield Path(name).as_posix()


def _entered(preprocessed: bytes) -> list[str]:
    return list(dict.fromkeys(os.fsdecode(unescaped(name)) for name in _ENTERED.findall(preprocessed)))


def _search_path(log: str) -> list[str]:
    """The folders that `-v` lists in the C locale, including those that do not exist."""
    listed = _SEARCH_LIST.search(log)
    return re.findall(r"(?m)^ (.*)", listed[1]) + _IGNORED_FOLDER.findall(log) if listed else []


def _watched(job: Job, entered: Sequence[str], folders: Sequence[str], listing: bytes, log: str) -> list[str]:
    """The paths at which a file that appears, changes or goes could change the result, or none if not all are known.

    `listing` and `log` are what the preprocessor printed with `-v -dI`.
    """
    argv, read = job.preprocess, [job.source, *entered]
    programs = ["".join(match) for match in _PROGRAM.findall(log)]
    paths = filter(Path.is_file, (job.sources.base / name for name in read))
    tested = _tested_names([os.fsencode(" ".join(argv)), *map(Path.read_bytes, paths)])
    if tested is None or not folders or not programs or _CLOCK.search(listing):
        return []
    forced = [f'"{name}' for flag, name in pairwise(argv) if flag == "-include"]
    # GCC includes stdc-predef.h unasked.
    names = {*map(os.fsdecode, (*_INCLUDE.findall(listing), *tested)), *forced, "<stdc-predef.h"}
    beside_includers = {"", *map(os.path.dirname, read)}
    looked_at = (
        os.path.join(folder, name[1:])
        for name in names
        for folder in (folders if name[0] == "<" else [*folders, *beside_includers])
    )
    return [*read, *programs, *_SPECS.findall(log), *looked_at]


def _tested_names(texts: Iterable[bytes]) -> list[bytes] | None:
    """The operands of `__has_include`, each with its opening bracket. None if a macro computes one."""
    names = []
    for source in texts:
        source = source.replace(b"\\\r\n", b"").replace(b"\\\n", b"")
        if b"embed" in source and _EMBED.search(source):
            return None
        if b"has_include" in source.lower():
            code = _COMMENT.sub(lambda match: match[1] or b" ", source)
            names += _TESTED_NAME.findall(_HARMLESS_TEST.sub(b"", code))
    return names if all(names) else None
