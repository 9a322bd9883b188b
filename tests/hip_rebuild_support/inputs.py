"""Stand-ins for what a user passes: a wheel, a manifest that pins it, and an MSVC toolset."""

import json
import sys
import zipfile

from gpuforge.base import digests
from hip_rebuild.backends import BACKENDS, abi
from hip_rebuild.helper import wheels
from hip_rebuild_support.running import default_release

VERSION = "3.7.1.post27"


def wheel(folder, name="cuda", *, version=VERSION, python=None, edit=lambda source: source, members=None):
    """A small wheel with the real one's sources for one backend. A member given as None is left out."""
    backend = BACKENDS[name]
    tag = "{0}-{0}-win_amd64".format(abi(python or backend.python))
    real = wheels.sources(backend, default_release(name), None)
    files = {path.relative_to(real).as_posix(): path.read_bytes() for path in real.rglob("*") if path.is_file()}
    files[f"{backend.folder}/driver.c"] = edit(files[f"{backend.folder}/driver.c"])
    files[f"triton_windows-{version}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nTag: {tag}\n".encode()
    path = folder / f"triton_windows-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (files | (members or {})).items():
            if content is not None:
                archive.writestr(member, content)
    return path


def manifest(wheel, name="cuda", *, version=VERSION, **fields):
    """The least manifest that pins `wheel`, written beside it."""
    backend = BACKENDS[name]
    builds = {version: {"wheel": wheel.name, "wheel_sha256": digests.of_content(wheel)}}
    least = {"format": 1, "binary": backend.binary(backend.python), "built_from": version, "builds": builds}
    path = wheel.with_name("given.json")
    path.write_text(json.dumps(least | fields))
    return path


_COMPILER = """#!/bin/sh
exec "{python}" "{folder}/compiler.py" "$0" "$@"
"""
_RECORDER = """
import json, os, pathlib, shutil, sys
here = pathlib.Path(__file__).parent
(here / "call.json").write_text(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "files": os.listdir()}))
print("compiling with", *sys.argv[1:])
if not (here / "result.pyd").exists():
    sys.exit("fatal error C1083: stand-in failure")
[output] = [argument.removeprefix("/OUT:") for argument in sys.argv if argument.startswith("/OUT:")]
shutil.copyfile(here / "result.pyd", output)
"""


def toolset(folder, result=None, sdk_version="10.0.22000.0"):
    """MSVC's folders, with a cl.exe and a clang-cl.exe that note their call in call.json and hand back `result`.

    Returns the paths of the toolset, the SDK and clang-cl.
    """
    msvc, sdk, clang_cl = folder / "MSVC {sdk}" / "14.35.32215", folder / "Windows Kits" / "10", folder / "clang-cl.exe"
    for each in (msvc / "include", msvc / "bin/Hostx64/x64", sdk / "Include" / sdk_version / "ucrt"):
        each.mkdir(parents=True)
    (folder / "compiler.py").write_text(_RECORDER)
    if result:
        (folder / "result.pyd").write_bytes(result)
    for program in (msvc / "bin/Hostx64/x64/cl.exe", clang_cl):
        program.write_text(_COMPILER.format(python=sys.executable, folder=folder))
        program.chmod(0o755)
    return msvc, sdk, clang_cl
