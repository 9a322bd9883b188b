"""Finding the host compiler."""

import os
import re
from typing import NamedTuple, Optional

from gpuforge.errors import MissingError

GCC, CLANG = "gcc", "clang"
# The clang that JAX pins and Bazel downloads. It has no path here.
HERMETIC = "hermetic"


class Compiler(NamedTuple):
    kind: str
    path: str


def find(kind: str, clang_path: Optional[str], needs_clangxx: bool) -> Compiler:
    if kind == HERMETIC:
        return Compiler(kind, "")
    if kind == GCC:
        path, where = which(GCC), "on PATH"
    elif clang_path:
        path, where = which(clang_path), f"at {clang_path}"
    else:
        path, where = (
            newest_clang("/usr/lib", needs_clangxx) or which(CLANG),
            "in /usr/lib/llvm-N/bin or on PATH",
        )
    if not path:
        raise MissingError(f"there is no {kind} {where}", "install it" + (", or pass --clang-path" * (kind == CLANG)))
    return Compiler(kind, os.path.abspath(path))


def newest_clang(base: str, needs_clangxx: bool) -> Optional[str]:
    """A newer llvm-N that holds only libraries, as Mesa installs it, is passed over."""
    majors = [int(name[len("llvm-") :]) for name in os.listdir(base) if re.fullmatch(r"llvm-[0-9]+", name)]
    for major in sorted(majors, reverse=True):
        for name in (f"clang-{major}", CLANG):
            clang, clangxx = (
                os.path.join(base, f"llvm-{major}", "bin", each) for each in (name, name.replace(CLANG, "clang++"))
            )
            if which(clang) and (os.path.exists(clangxx) or not needs_clangxx):
                return clang
    return None


def which(program: str) -> Optional[str]:
    """As `shutil.which`. Importing shutil would take a twentieth of an up-to-date run."""
    places = [program] if os.sep in program else [os.path.join(folder, program) for folder in os.get_exec_path()]
    return next((path for path in places if os.path.isfile(path) and os.access(path, os.X_OK)), None)
