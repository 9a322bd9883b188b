"""The host compiler, and the system's files that it compiles and links with."""

import glob
import os
import re
import shutil
from pathlib import Path
from typing import List, NamedTuple, Optional

from gpuforge.base import digests, memos, text
from gpuforge.errors import ChildError, MissingError

GCC, CLANG = "gcc", "clang"
# The clang that JAX pins and Bazel downloads. It has no path here.
HERMETIC = "hermetic"

_PROGRAM = b"#include <cstdlib>\n#include <new>\n#include <pthread.h>\nint *made() { return new int(std::rand()); }\n"


class Compiler(NamedTuple):
    kind: str
    path: str


def find(kind: str, clang_path: Optional[str], needs_clangxx: bool) -> Compiler:
    if kind == HERMETIC:
        return Compiler(kind, "")
    if kind == GCC:
        path, where = shutil.which(GCC), "on PATH"
    elif clang_path:
        path, where = shutil.which(clang_path), f"at {clang_path}"
    else:
        path = newest_clang("/usr/lib", needs_clangxx) or shutil.which(CLANG)
        where = "in /usr/lib/llvm-N/bin or on PATH"
    if not path:
        fix = "install it, or pass --clang-path" if kind == CLANG else "install it"
        raise MissingError(f"there is no {kind} {where}", fix)
    return Compiler(kind, os.path.abspath(path))


def newest_clang(base: str, needs_clangxx: bool) -> Optional[str]:
    """A newer llvm-N that holds only libraries, as Mesa installs it, is passed over."""
    majors = [int(name[len("llvm-") :]) for name in os.listdir(base) if re.fullmatch(r"llvm-[0-9]+", name)]
    for major in sorted(majors, reverse=True):
        for suffix in (f"-{major}", ""):
            clang = f"{base}/llvm-{major}/bin/clang"
            if shutil.which(clang + suffix) and (os.path.exists(f"{clang}++{suffix}") or not needs_clangxx):
                return clang + suffix
    return None


def system_files(compiler: Compiler) -> List[str]:
    """The programs, headers and libraries that compiling and linking a small C++ library uses.

    They change with the compiler, the C library and the C++ library, but not when some other package is installed.
    """
    if compiler.kind == HERMETIC:
        return []
    # clang takes the C++ library of the newest gcc that is installed.
    question = ["system files", compiler.path]
    evidence = [digests.of_file(compiler.path), glob.glob("/usr/lib/gcc/*/*")]
    listing = memos.recall(question, evidence)
    if listing is None or not all(map(os.path.exists, listing.splitlines())):
        listing = "\n".join(_files_used(compiler))
        memos.remember(question, evidence, listing)
    return [*listing.splitlines(), *filter(None, map(shutil.which, ("as", "ld")))]


def _files_used(compiler: Compiler) -> List[str]:
    # These are slow to import, and an up-to-date run starts no program.
    import tempfile

    from gpuforge.base import processes

    argv = [compiler.path, "-std=c++17", "-shared", "-fPIC", "probe.cc", "-lstdc++", "-o", "probe.so"]
    step = f"compiling C++17 with {compiler.path}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.cc").write_bytes(_PROGRAM)
        try:
            linked = processes.run([*argv, "-MD", "-MF", "probe.d", "-Wl,--trace"], step=step, cwd=scratch, timeout=60)
        except ChildError as error:
            raise MissingError(error.cause, "install the C++ compiler and library: g++, or gcc-c++") from None
        started = processes.run([*argv, "-###"], step=step, cwd=scratch, timeout=60, check=False)
        included = text.read_if_any(os.path.join(scratch, "probe.d"))
    paths = re.findall(r"""/[^\s"'()]+""", f"{linked.stdout} {started.stderr} {included}")
    return sorted({os.path.realpath(path) for path in paths if os.path.isfile(path)})
