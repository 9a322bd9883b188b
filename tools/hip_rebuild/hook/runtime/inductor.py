"""Gives torch.compile a C++ compiler for its work on CPU tensors, unless the user has one that works.

Inductor writes a command line for g++ or cl and runs it. We give it a compiler's name that is no program, and play
that program when it is run.
"""

from __future__ import annotations

import functools
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import cxx, toolchain
from .absent_programs import Subprocess

# The releases of PyTorch whose command lines and headers our compiler is known to take.
OLDEST, NEWEST = (2, 6), (2, 16)
_PROBE = "#include <Python.h>\n#include <omp.h>\n#include <new>\nint threads() { return omp_get_max_threads(); }\n"


def attach(builder: Any) -> None:
    """`builder` is the module torch._inductor.cpp_builder, which has just been executed."""
    torch = sys.modules["torch"]
    if not OLDEST <= series(torch.__version__) <= NEWEST:
        return
    # Inductor chooses its options by this name, and takes only cl's kind on Windows. The name is also in the keys of
    # its cache, which must change when our toolchain does.
    name = f"gpuforge-{toolchain.settings()['key'][:12]}-{'cxx' if toolchain.WINDOWS else 'clang++'}"
    stock_compiler, stock_headers = builder.get_cpp_compiler, builder._get_python_include_dirs

    def get_cpp_compiler(*arguments: Any, **keywords: Any) -> Any:
        if getattr(builder.config.aot_inductor, "cross_target_platform", None):
            return stock_compiler(*arguments, **keywords)
        try:
            theirs = stock_compiler(*arguments, **keywords)
        except (RuntimeError, OSError, ValueError):  # The last comes from output that Inductor cannot decode.
            return name
        # Some releases let the compiler be a command of several words, such as `ccache g++`.
        command = builder._compiler_command(theirs) if hasattr(builder, "_compiler_command") else [theirs]
        return theirs if _works(tuple(command), *builder._get_cpp_std_cflag()) else name

    def python_include_dirs() -> Any:
        """Inductor would warn that this Python has no headers."""
        return [str(toolchain.PYTHON_HEADERS)] if get_cpp_compiler() == name else stock_headers()

    def split(command_line: str) -> list[str]:
        folders = torch.__path__[0], sys.prefix, sys.base_prefix, builder.cache_dir(), tempfile.gettempdir()
        return _split(command_line, [toolchain.HERE, *map(Path, folders)])

    builder.get_cpp_compiler, builder._get_python_include_dirs = get_cpp_compiler, python_include_dirs
    builder.subprocess = Subprocess(name, cxx.main)
    builder.shlex = SimpleNamespace(**vars(shlex) | {"split": split})


def series(version: str | None) -> tuple[int, ...]:
    """The major and the minor number."""
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


def _split(command_line: str, folders: list[Path]) -> list[str]:
    """Split as a shell would, but keep the name of each of those folders whole.

    Inductor quotes only some of its paths, so a space or an apostrophe in another would make any compiler fail.
    """
    names = sorted((folder.as_posix() for folder in folders), key=len, reverse=True)
    for number, name in enumerate(names):
        command_line = command_line.replace(name, f"\0{number}")
    return [re.sub(r"\0(\d)", lambda found: names[int(found[1])], each) for each in shlex.split(command_line)]


@functools.cache
def _works(compiler: tuple[str, ...], standard: str) -> bool:
    """Whether a compiler that starts also has Python's headers, OpenMP, a linker and this standard of C++."""
    headers = Path(sysconfig.get_path("include"))
    if toolchain.WINDOWS:
        options = [f"/{standard}", "/openmp", f"/I{headers}", "/LD", "/link", f"/LIBPATH:{headers.parent / 'libs'}"]
    else:
        options = [f"-{standard}", "-fopenmp", f"-I{headers}", "-fPIC", "-shared"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.cpp").write_text(_PROBE)
        command = [*compiler, "probe.cpp", *options]
        return subprocess.run(command, cwd=scratch, input=b"", capture_output=True).returncode == 0
