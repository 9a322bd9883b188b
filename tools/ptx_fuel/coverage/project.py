"""The coverage of a project's own files in a run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import text
from gpuforge.errors import UsageError
from ptx_fuel.coverage import reaching, statements
from ptx_fuel.data.runfile import Function, Run, SourceFile

# Installed packages, the headers of CUDA and of the host's compiler, and the code that Inductor generates.
_FOREIGN = re.compile(
    r"/(site|dist)-packages/|/torchinductor_[^/]*/|^/usr/(include|lib)|/include/(c\+\+|cccl|crt)/"
    r"|/(targets/[^/]+-linux|nvidia/[^/]+|cuda(-[\d.]+)?)/(bin/\.\./)?include/"
)


class FileCoverage(NamedTuple):
    name: str  # relative to the project's folder
    source: SourceFile
    lines: dict[int, int]  # the hits of each line that counts, in order
    functions: dict[Function, int]  # for a CUDA kernel its launches, and for Triton the hits of its first statement

    @property
    def unreached(self) -> list[int]:
        return [number for number, hits in self.lines.items() if not hits]


def of(run: Run) -> list[FileCoverage]:
    root = folder(run)
    return measure(run, [file for file in run.files if is_own(file.path, root)], root)


def measure(run: Run, files: list[SourceFile], root: str) -> list[FileCoverage]:
    """In Triton's sources every statement counts. In any other, each line that has device code does."""
    launches = {kernel.name: kernel.launches for kernel in run.kernels}
    if not any(file.selected for file in run.files):  # Format 1 has only the sums.
        files = reaching.judged(files, launches)
    found = []
    for file in files:
        lines = {line.number: line.hits for line in file.lines if line.number}
        functions = {each: launches.get(each.name, 0) for each in file.functions}
        if jitted := statements.of(file):
            hits, ran, functions = lines.copy(), set(file.selected), {}
            for function in jitted:
                for number in function.span:
                    lines.pop(number, None)
                for each in statements.within(function.body):
                    lines[each.line] = max(hits.get(at) or 1 for at in each.span) if each.line in ran else 0
                functions[Function(function.name, function.span[0])] = sum(
                    lines[each.line] for each in function.body[:1]
                )
        if lines:
            found.append(FileCoverage(relative(file.path, root), file, dict(sorted(lines.items())), functions))
    return sorted(found, key=lambda each: each.name)


def folder(run: Run) -> str:
    """The folder that the run names. If none of its sources is in there, the one that holds them all."""
    paths = [path for path in {*(file.path for file in run.files), *(count.file for count in run.sass)} if is_own(path)]
    root = run.root or os.getcwd()
    if not paths or any(is_own(path, root) for path in paths):
        return root
    return os.path.commonpath(list(map(os.path.dirname, paths)))


def is_own(path: str, root: str = "/") -> bool:
    return path.startswith(os.path.join(root, "")) and not is_installed(path)


def is_installed(path: str) -> bool:
    return bool(_FOREIGN.search(path))


def relative(path: str, root: str) -> str:
    return path.removeprefix(os.path.join(root, ""))


def with_uncompiled(run: Run, imported: Iterable[str] = ()) -> Run:
    """The run with the project's Triton sources of which nothing was compiled, so that they count against it.

    They are sought in the packages of those that were compiled, and of the files `imported`.
    """
    root, known = folder(run), {file.path for file in run.files}
    seeds = {Path(path).parent for path in (*known, *imported) if path.endswith(".py") and is_own(path, root)}
    added = []
    for path in sorted({path for seed in set(map(_top_package, seeds)) for path in _modules(seed)}):
        with suppress(OSError, UsageError):
            if str(path) not in known and statements.parse(source := text.read_text(path, errors="replace")):
                added.append(SourceFile(str(path), source, []))
    return replace(run, files=sorted([*run.files, *added], key=lambda file: file.path))


def _top_package(place: Path) -> Path:
    while (place.parent / "__init__.py").exists() and place != place.parent:
        place = place.parent
    return place


def _modules(place: Path) -> Iterator[Path]:
    return place.rglob("*.py") if (place / "__init__.py").exists() else place.glob("*.py")
