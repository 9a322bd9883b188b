"""Puts our compiler in the place of Triton's compile step, and steps aside whenever it fails."""

from __future__ import annotations

import copy
import inspect
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

from . import toolchain

_LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_CUDA = ("cuda", "libcuda.so.1")


def attach(build: Any) -> None:
    """`build` is the module triton.runtime.build, which has just been executed."""
    if getattr(build._build, "__globals__", None) is not vars(build):
        return  # Another import hook has already replaced the function.
    setting = getattr(getattr(build, "knobs", None), "build", None)
    if setting is None or not hasattr(setting, "impl"):
        # Up to 3.3 there is no setting. The backends import this name later, so they get our function.
        build._build = Hook(build._build)
    elif setting.impl is None:
        setting.impl = Hook(build._build)


class Hook:
    def __init__(self, stock: FunctionType) -> None:
        self.stock = stock
        self.signature = inspect.signature(stock)
        self.reported: set[str] = set()

    def __call__(self, *arguments: Any, **keywords: Any) -> str:
        # A user's hook that calls ours may have changed the arguments.
        given = self._arguments_of_caller() | self.signature.bind_partial(*arguments, **keywords).arguments
        try:
            return build_module(given.get("ccflags") or [], *arguments, **keywords)
        except Exception as error:  # Whatever went wrong, Triton must be no worse off than without us.
            reason = " ".join(str(error).split()) or repr(error)
        if reason not in self.reported:
            self.reported.add(reason)
            print(f"gpuforge: cannot build {given['name']} ({reason}), so Triton tries its own way", file=sys.stderr)
        if "ccflags" in self.signature.parameters:
            given.setdefault("ccflags", [])
        return str(self._without_hooks()(**given))

    def _arguments_of_caller(self) -> dict[str, Any]:
        """What Triton's `_build` was called with. It passes neither `ccflags` nor `language` on to a hook."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not self.stock.__code__:
            frame = frame.f_back
        return {name: frame.f_locals[name] for name in self.signature.parameters} if frame else {}

    def _without_hooks(self) -> FunctionType:
        """Triton's `_build`, blind to the setting. To unset it for a moment would also affect other threads."""
        names = dict(self.stock.__globals__)
        if "knobs" in names:
            names["knobs"] = knobs = SimpleNamespace(**vars(names["knobs"]))
            knobs.build = copy.copy(knobs.build)
            knobs.build.impl = None
        return FunctionType(self.stock.__code__, names, argdefs=self.stock.__defaults__)


def build_module(
    ccflags: Sequence[str],
    name: str,
    src: str,
    srcdir: str,
    library_dirs: Sequence[str],
    include_dirs: Sequence[str],
    libraries: Sequence[str],
) -> str:
    """Write the module into `srcdir` and return its path, as Triton's `_build` does. An error says why not."""
    if foreign := [flag for flag in ccflags if not re.match(r"-([DUI].|[OgfW](?![la],)|std=)", flag)]:
        raise RuntimeError(f"the option {foreign[0]} is meant for your own compiler")
    source, output = Path(src).absolute(), Path(srcdir, name + sysconfig.get_config_var("EXT_SUFFIX")).absolute()
    if source.suffix not in _LANGUAGES:
        raise RuntimeError(f"{source.name} is neither C nor C++")

    uses_cuda = any(library in _CUDA for library in libraries)
    searched = [*include_dirs, srcdir, os.getenv("TRITON_CUDACRT_PATH"), os.getenv("TRITON_CUDART_PATH")]
    includes = [os.path.abspath(folder) for folder in searched if folder]
    options = [f"-I{folder}" for folder in includes]
    options += [f"-iquote{source.parent}", *(f"-idirafter{folder}" for folder in _other_cuda_headers()), *ccflags]
    if uses_cuda and toolchain.WINDOWS:
        options += ["-include", "cuda_prelude.h"]
    with tempfile.TemporaryDirectory(dir=srcdir) as scratch:
        work = Path(scratch).absolute()
        if name == "hip_utils" and toolchain.WINDOWS:
            source = _with_hip_adapter(source, work)
        # Assertions hold the path of their file, which would give each build other bytes.
        options += [f"-ffile-prefix-map={folder}=." for folder in (*includes, source.parent, toolchain.HERE)]
        inputs = [str(work / "module.o")]
        toolchain.clang(_LANGUAGES[source.suffix], [*options, "-c", str(source), "-o", *inputs])
        if uses_cuda and toolchain.WINDOWS:
            # Triton's own cuda.lib needs MSVC's runtime.
            inputs += [toolchain.import_library("nvcuda.dll", rb"cu[A-Z]\w*", inputs, work), "-delayload:nvcuda.dll"]
        elif uses_cuda:
            # A slim image has no libcuda.so to link against. A library with no code and the driver's name will do.
            inputs.append(str(work / "libcuda.so"))
            Path(inputs[-1]).write_bytes(toolchain.built_once("link", "-soname=libcuda.so.1", "-b", "binary", __file__))
        folders = [os.path.abspath(folder) for folder in library_dirs if folder]
        linked = [each for each in libraries if each not in _CUDA] + ([] if source.suffix == ".c" else ["stdc++"])
        warnings = toolchain.link(output, inputs, folders, linked, work)

    # A module that links but cannot be loaded would stay in Triton's cache, where gcc's would have worked.
    supplied = "_?Py|cu[A-Z]" if uses_cuda else "_?Py"
    if missing := re.findall(rf"undefined (?:hidden )?symbol: (?!{supplied})(.*)", warnings):
        raise RuntimeError(f"no library has {missing[0]}")
    return str(output)


def _other_cuda_headers() -> list[Path]:
    """conda-forge's Triton has no cuda.h. It looks under its prefix, and its compiler may find one of the machine's."""
    folders = [Path(sys.prefix, "targets/x86_64-linux/include"), Path(sys.prefix, "Library/include")]
    folders += [Path(root, "include") for root in (os.getenv("CUDA_HOME"), "/usr/local/cuda", "/usr") if root]
    return [folder for folder in folders if (folder / "cuda.h").is_file()][:1]


def _with_hip_adapter(source: Path, work: Path) -> Path:
    """The helper's source with our loader of the HIP runtime, since Triton's crashes on some paths.

    A source that lacks an edit's anchor is compiled as it is.
    """
    text = source.read_text(encoding="latin-1")
    for pattern, replacement in toolchain.settings()["hip_edits"].items():
        text, count = re.subn(pattern, replacement, text)
        if count != 1:
            return source
    (work / source.name).write_text(text, encoding="latin-1")
    return work / source.name
