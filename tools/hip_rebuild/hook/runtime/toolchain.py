"""Compiles and links an extension module with the clang and lld in this folder.

hook.json holds their options. It names no folder of this machine, so the Python can be moved, and no file here is
written to, so the folder can be read-only and shared by many processes.
"""

from __future__ import annotations

import functools
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

HERE = Path(os.path.abspath(__file__)).parent
WINDOWS = os.name == "nt"
PYTHON_HEADERS = HERE / "python" / "{}.{}".format(*sys.version_info)
# What gcc links without being asked, or is asked for by these short names.
SYSTEM_LIBRARIES = {
    "c": "libc.so.6",
    "m": "libm.so.6",
    "dl": "libdl.so.2",
    "pthread": "libpthread.so.0",
    "rt": "librt.so.1",
    "gcc_s": "libgcc_s.so.1",
    "stdc++": "libstdc++.so.6",
}
# Other variables, such as CPATH or CCC_OVERRIDE_OPTIONS, are meant for the user's compiler and could break ours.
_INHERITED = ("SYSTEMROOT", "SYSTEMDRIVE", "TEMP", "TMP", "TMPDIR")


class Failure(RuntimeError):
    """Its text is the first error, and `output` is all that the program printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output or reason


@functools.cache
def settings() -> dict[str, Any]:
    found: dict[str, Any] = json.loads((HERE / "hook.json").read_bytes())
    if (suffix := sysconfig.get_config_var("EXT_SUFFIX")) not in found["suffixes"]:
        raise Failure(f"the hook has no headers for a Python that loads *{suffix}")
    return found


def clang(language: str, arguments: Sequence[str], cwd: str | None = None) -> str:
    # Our Python headers must come before those that Inductor names. Debian's need a folder that only its gcc searches.
    options = [*settings()["languages"][language], f"-I{PYTHON_HEADERS}"]
    if not WINDOWS:
        # One set of headers describes every glibc, and this macro picks the release.
        options.append(f"-D__GLIBC_MINOR__={str(os.confstr('CS_GNU_LIBC_VERSION')).split('.')[1]}")
    return _run([*settings()["compile"], *options], arguments, cwd)


def link(output: Path, inputs: Sequence[str], folders: Sequence[str], libraries: Sequence[str], work: Path) -> str:
    """Link objects with those libraries and the runtimes of C and C++. Returns the linker's warnings."""
    if WINDOWS:
        names = [name.removesuffix(".lib") for name in libraries]
        arguments = [f"-out:{output}", f"-implib:{work / 'module.lib'}", *(f"-libpath:{each}" for each in folders)]
        arguments += [*inputs, *(f"{name}.lib" for name in names if not re.fullmatch(r"python3\d*|stdc\+\+", name))]
        arguments += [str(PYTHON_HEADERS / "python{}{}.lib".format(*sys.version_info)), *settings()["runtime"]]
    else:
        arguments = ["-o", str(output), *inputs, *(f"-L{folder}" for folder in folders)]
        for name in libraries:
            if name not in SYSTEM_LIBRARIES:
                arguments.append(f"-l:{name}" if re.search(r"\.(so(\.\d+)*|a)$", name) else f"-l{name}")
        arguments += ["--as-needed", *_system_libraries()]
        if "stdc++" in libraries:
            # The archive supplies only what our headers need and an older libstdc++.so lacks. It is slow to read.
            arguments.append(str(HERE / "lib" / "libstdc++.a"))
    return _run(settings()["link"], arguments)


def import_library(dll: str, pattern: bytes, objects: Sequence[str], work: Path) -> str:
    """An import library of `dll` with each name in `objects` that matches. It thus suits any release of that DLL."""
    names = sorted({name for path in objects for name in re.findall(pattern, Path(path).read_bytes())})
    definition, library = work / f"{dll}.def", work / f"{dll}.lib"
    definition.write_bytes(b"\n".join([f"LIBRARY {dll}".encode(), b"EXPORTS", *names, b""]))
    _run(settings()["import_library"], ["-d", str(definition), "-l", str(library)])
    return str(library)


@functools.cache
def built_once(job: str, *arguments: str) -> bytes:
    """The output of a step that is the same for every module. `job` is "link" or a language."""
    with tempfile.TemporaryDirectory() as work:
        arguments += ("-o", os.path.join(work, "output"))
        if job == "link":
            _run(settings()["link"], arguments)
        else:
            clang(job, arguments)
        return Path(arguments[-1]).read_bytes()


def loaded_libraries(pattern: str) -> list[str]:
    """The paths of the libraries in this Linux process whose names begin with a match of `pattern`."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return list(dict.fromkeys(re.findall(rf" (/.*/(?:{pattern})[^/\n]*)$", maps, re.MULTILINE)))


def _system_libraries() -> list[str]:
    """The C library and its companions, as this process has them: a slim image has no others to link against."""
    found = []
    beside_libc = loaded_libraries(r"libc[.-]")
    for name in SYSTEM_LIBRARIES.values():
        folders = map(os.path.dirname, [*loaded_libraries(re.escape(name)), *beside_libc])
        found += [path for folder in folders if os.path.exists(path := os.path.join(folder, name))][:1]
    return found


def _run(template: Sequence[str], arguments: Sequence[str], cwd: str | None = None) -> str:
    """Run a command of hook.json with more arguments, and return what it printed."""
    if WINDOWS:
        # Triton may give paths in the extended form, in which the slash of an #include is no separator.
        arguments = [argument.replace("\\\\?\\UNC\\", "\\\\").replace("\\\\?\\", "") for argument in arguments]
    command = [*(argument.replace("{hook}", str(HERE)) for argument in template), *arguments]
    if not os.access(command[0], os.X_OK):
        with suppress(OSError):  # An application that was shipped as a zip file has lost its modes.
            os.chmod(command[0], 0o755)
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    hidden = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # A program with no console must not flash one.
    done = subprocess.run(command, cwd=cwd, env=environment, input=b"", capture_output=True, creationflags=hidden)
    output = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        errors = re.findall(r"error: (.*)", output)
        raise Failure(errors[0] if errors else f"{command[1]} ended with exit code {done.returncode}", output)
    return output
