"""CUDA to PTX, with nvcc: the same bytes in any folder, and once for the same content."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import cache as remembered
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests, processes, text
from gpuforge.errors import BuildError, UsageError
from gpuforge.store import cache, publish
from ptx_fuel.compiling.sources import Sources
from ptx_fuel.compiling.toolchain import Toolchain, host_compiler

TIG_ARCH = 70

# Variables through which flags and headers would reach the compiler unrecorded.
_HIDDEN_INPUTS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")
# nvcc names static and anonymous things after the file's folder and its own process number, behind their length.
_LOCAL_NAME = re.compile(r"(\d\d)(?=(_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_9_module_cu_)")
_STABLE_NAMES = {"_GLOBAL__N_": "12_GLOBAL__N_1", "_INTERNAL": "9_INTERNAL"}


class Compiled(NamedTuple):
    ptx: str
    files: dict[str, str]  # the hash of each of the user's files that was read, headers too
    command: list[str]


def to_ptx(sources: Sources, toolchain: Toolchain, arch: str | None = None, flags: Sequence[str] = ()) -> Compiled:
    """The PTX of the sources. A PTX file is only read."""
    if sources.is_ptx:
        return Compiled(text.read_text(sources.base / sources.files[0]), sources.hashes(sources.files), [])
    arch = arch or str(max(TIG_ARCH, oldest_arch(toolchain)))
    flags = ["-ptx", "-arch", f"compute_{arch}", "-code", f"sm_{arch}", *flags]
    flags += ["--use_fast_math"] * sources.fast_math + ["-dopt=on"] * ("-G" not in flags)
    key = [digests.of_content(__file__), sources.key(), toolchain.inputs(), flags]
    if "-lineinfo" in flags or "-G" in flags:  # these write whole paths
        key.append(sources.base.resolve())
    # Only a compilation tells which headers matter. If they have changed since, their new hashes extend the key.
    while True:
        entry = cache.result("ptx", key, lambda folder: _compile(sources, toolchain, flags, folder))
        recorded = json.loads((entry / "files.json").read_bytes())
        files = sources.hashes(recorded)
        if files == recorded:
            return Compiled(text.read_text(entry / "module.ptx"), files, ["nvcc", *flags, *sources.files])
        key.append(files)


@remembered
def oldest_arch(toolchain: Toolchain) -> int:
    listed = processes.run([toolchain.nvcc(), "--list-gpu-arch"], step="asking nvcc for its architectures").stdout
    return min(map(int, re.findall(r"compute_(\d+)", listed)), default=TIG_ARCH)


def _compile(sources: Sources, toolchain: Toolchain, flags: Sequence[str], folder: Path) -> None:
    """nvcc hands its arguments to a shell, so the user's names reach it only in a file and in the environment."""
    scratch = folder / "scratch"
    scratch.mkdir()
    module, output = scratch / "module.cu", scratch / "module.ptx"
    module.write_bytes(os.fsencode(_joined(sources)))
    environment = {name: value for name, value in os.environ.items() if name not in _HIDDEN_INPUTS}
    environment |= {"TMPDIR": str(scratch)} | ({"CPATH": os.pathsep.join(sources.includes)} if sources.includes else {})
    command = [
        str(toolchain.nvcc()),
        *host_compiler(),
        *flags,
        "-Xcompiler",
        "-iquote.",
        str(module),
        "-o",
        str(output),
    ]
    with console.progress(f"compiling {sources.shown}"):
        keep = ["--keep", "--keep-dir", str(scratch)]
        done = processes.run([*command, *keep], step="nvcc", cwd=sources.base, env=environment, check=False)
    messages = _in_users_terms(done.stdout + done.stderr, sources.base, module)
    if done.returncode:
        raise BuildError(f"nvcc could not compile {sources.shown}\n{messages}", "correct what it reports")
    if messages:
        console.note(messages)
    (folder / "module.ptx").write_bytes(_with_stable_names(text.read_text(output)).encode())
    read = sorted({*sources.files, *_headers(scratch / "module.cpp1.ii")})
    (folder / "files.json").write_bytes(text.to_json(sources.hashes(read)))
    publish.discard(scratch)


def _joined(sources: Sources) -> str:
    for name in (*sources.files, *sources.defines):
        if "\n" in name or ('"' in name and name in sources.files):
            raise UsageError(f"C cannot spell {name!r}", "leave out its quotes and line breaks")
    macros = (define.partition("=") for define in sources.defines)
    lines = [f"#define {name} {value if equals else 1}" for name, equals, value in macros]
    return "".join(f"{line}\n" for line in (*lines, *(f'#include "{name}"' for name in sources.files)))


def _in_users_terms(messages: str, base: Path, module: Path) -> str:
    lines = (line for line in messages.splitlines() if not line.lstrip().startswith(("In file included from", "from ")))
    shown = "\n".join(str(base / "_")[:-1] + line[2:] if line.startswith("./") else line for line in lines)
    return shown.replace(str(module), "(the joined sources)").strip()


def _headers(preprocessed: Path) -> set[str]:
    """The files that the preprocessor says it entered, but for the system's and the toolkit's, which is at `bin/..`."""
    entered = re.findall(rb'^# 1 "([^<].*)" 1$', preprocessed.read_bytes(), re.MULTILINE)
    names = (os.fsdecode(re.sub(rb"\\(.)", rb"\1", name)) for name in entered)
    return {Path(name).as_posix() for name in names if not (os.path.isabs(name) and "/bin/../" in name)}


def _with_stable_names(ptx: str) -> str:
    pieces, position = [], 0
    for match in _LOCAL_NAME.finditer(ptx):
        pieces += [ptx[position : match.start()], _STABLE_NAMES[match[2]]]
        position = match.end() + int(match[1])
    return "".join([*pieces, ptx[position:]])
