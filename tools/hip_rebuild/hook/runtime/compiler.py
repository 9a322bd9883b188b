"""Builds an extension module for Triton with what lies in this folder: a prebuilt helper, or else the toolchain.

hook.json holds the commands and the list of helpers. It names no folder of this machine, so the Python can be moved,
and nothing here is written to, so it can be read-only and shared by many processes.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT = 1
SETTINGS = "hook.json"
HERE = Path(os.path.abspath(__file__)).parent
_WINDOWS = os.name == "nt"
_LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++"}
_CUDA = ("cuda", "libcuda.so.1")
# What gcc links without being asked, or is asked for by these short names.
_SYSTEM_LIBRARIES = {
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


def own_headers(source: bytes) -> list[str]:
    """The headers that are Triton's own code, and not a vendor's interface."""
    return list(map(os.fsdecode, re.findall(rb'#include "(?!cuda\.h")([^"]+)"', source)))


def source_key(source: bytes, include_dirs: Sequence[str]) -> str:
    """The hash by which a prebuilt helper is found: that of its source, and of Triton's own headers for it."""
    if _WINDOWS:
        # Our HIP helper asks for the runtime's path at import, so the path that Triton pasted does not matter.
        source = re.sub(rb'(hipLibSearchPaths\[\] = \{")[^"]*', rb"\1", source)
    parts = [source]
    for name in own_headers(source):
        headers = (Path(folder, name) for folder in include_dirs if folder)
        parts += [header.read_bytes() for header in headers if header.is_file()][:1]
    return hashlib.sha256(b"\0".join(parts).replace(b"\r\n", b"\n")).hexdigest()


def build(
    name: str,
    src: str,
    srcdir: str,
    library_dirs: Sequence[str],
    include_dirs: Sequence[str],
    libraries: Sequence[str],
    ccflags: Sequence[str] = (),
) -> str:
    """Write the module into `srcdir` and return its path, as Triton's `_build` does. An error says why not."""
    settings = json.loads((HERE / SETTINGS).read_bytes())
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    if (settings["format"], settings["suffix"]) != (FORMAT, suffix):
        raise RuntimeError("the hook was installed for another Python: run `hip-rebuild install` again")
    if foreign := [flag for flag in ccflags if not re.match(r"-([DUI].|[OgfW](?![la],)|std=)", flag)]:
        raise RuntimeError(f"the option {foreign[0]} is meant for your own compiler")
    source, output = Path(src).absolute(), Path(srcdir, name + suffix).absolute()
    if source.suffix not in _LANGUAGES:
        raise RuntimeError(f"{source.name} is neither C nor C++")
    if not ccflags and (helper := _prebuilt(settings, source_key(source.read_bytes(), include_dirs))):
        output.write_bytes(helper)
        return str(output)

    searched = _absolute([*include_dirs, srcdir, os.getenv("TRITON_CUDACRT_PATH"), os.getenv("TRITON_CUDART_PATH")])
    options = [*settings["languages"][_LANGUAGES[source.suffix]], *(["-DGPUFORGE_CUDA"] * _uses_cuda(libraries))]
    if not _WINDOWS:
        # One set of headers describes every glibc, and this macro picks the release.
        options.append(f"-D__GLIBC_MINOR__={str(os.confstr('CS_GNU_LIBC_VERSION')).split('.')[1]}")
    with tempfile.TemporaryDirectory(dir=srcdir) as scratch:
        work = Path(scratch).absolute()
        arguments = [*(f"-I{folder}" for folder in searched), *ccflags, "-c", str(source), "-o", str(work / "module.o")]
        _run([*settings["compile"], *options], arguments)
        link = _link_dll if _WINDOWS else _link_shared_object
        link(settings, work, output, _absolute(library_dirs), libraries)
    return str(output)


def _prebuilt(settings: Mapping[str, Any], key: str) -> bytes | None:
    """The helper for that source. One that is missing or damaged is passed over, since we can compile another."""
    with suppress(KeyError, OSError):
        content: bytes = (HERE / settings["helpers"][key]["path"]).read_bytes()
        if hashlib.sha256(content).hexdigest() == settings["helpers"][key]["sha256"]:
            return content
    return None


def _link_dll(
    settings: Mapping[str, Any], work: Path, output: Path, folders: Sequence[str], libraries: Sequence[str]
) -> None:
    inputs = [str(work / "module.o"), *(f"-libpath:{folder}" for folder in folders)]
    inputs += [f"{name.removesuffix('.lib')}.lib" for name in libraries if not re.fullmatch(r"cuda|python3\d*", name)]
    if _uses_cuda(libraries):
        # Triton's cuda.lib needs MSVC's runtime. This library is made anew each time, to suit any later Triton.
        names = sorted(set(re.findall(rb"cu[A-Z]\w*", (work / "module.o").read_bytes())))
        (work / "nvcuda.def").write_bytes(b"\n".join([b"LIBRARY nvcuda.dll", b"EXPORTS", *names, b""]))
        _run(settings["import_library"], ["-d", str(work / "nvcuda.def"), "-l", str(work / "nvcuda.lib")])
        inputs += [str(work / "nvcuda.lib"), "-delayload:nvcuda.dll"]
    _run(settings["link"], [f"-out:{output}", f"-implib:{work / 'module.lib'}", *inputs, *settings["runtime"]])


def _link_shared_object(
    settings: Mapping[str, Any], work: Path, output: Path, folders: Sequence[str], libraries: Sequence[str]
) -> None:
    inputs = [str(work / "module.o"), *(f"-L{folder}" for folder in folders)]
    for name in libraries:
        if name in _CUDA:
            # An empty library of the driver's name is linked, so neither the driver nor a libcuda.so link is needed.
            _run(settings["link"], ["-soname=libcuda.so.1", "-b", "binary", __file__, "-o", str(work / "libcuda.so")])
            inputs.append(str(work / "libcuda.so"))
        elif name not in _SYSTEM_LIBRARIES:
            inputs.append(f"-l:{name}" if re.search(r"\.(so(\.\d+)*|a)$", name) else f"-l{name}")
    report = _run(settings["link"], ["-o", str(output), *inputs, "--as-needed", *_system_libraries()])
    # A module that links but cannot be loaded would stay in Triton's cache, where gcc's would have worked.
    supplied = "_?Py|cu[A-Z]" if _uses_cuda(libraries) else "_?Py"
    if missing := re.findall(rf"undefined (?:hidden )?symbol: (?!{supplied})(.*)", report):
        raise RuntimeError(f"no library has {missing[0]}")


def _system_libraries() -> list[str]:
    """The C library and its companions, as this process has them: a slim image has no others to link against."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    loaded = re.findall(r" (/.*/)(?:libc[.-]|libstdc\+\+\.so|libgcc_s[.-])", maps)
    found = (
        [folder + name for folder in loaded if os.path.exists(folder + name)] for name in _SYSTEM_LIBRARIES.values()
    )
    return [paths[0] for paths in found if paths]


def _uses_cuda(libraries: Sequence[str]) -> bool:
    return any(name in _CUDA for name in libraries)


def _absolute(folders: Iterable[str | None]) -> list[str]:
    return [os.path.abspath(folder) for folder in folders if folder]


def _run(template: Sequence[str], arguments: Sequence[str]) -> str:
    """Run a command of hook.json with more arguments, and return what it printed."""
    if _WINDOWS:
        # Triton may give paths in the extended form, in which the slash of an #include is no separator.
        arguments = [argument.replace("\\\\?\\UNC\\", "\\\\").replace("\\\\?\\", "") for argument in arguments]
    command = [*(argument.replace("{hook}", str(HERE)) for argument in template), *arguments]
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    hidden = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # A program with no console must not flash one.
    done = subprocess.run(command, env=environment, input=b"", capture_output=True, creationflags=hidden, check=False)
    report = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        errors = re.findall(r"error: (.*)", report)
        raise RuntimeError(errors[0] if errors else f"{command[1]} ended with exit code {done.returncode}")
    return report
