"""auditwheel, wheel, patchelf and build: hash-locked, in an environment of their own, and used only as commands."""

import os
import tempfile
from typing import List, NamedTuple, Optional, Sequence

from gpuforge.base import console, files, pip, processes, text
from gpuforge.errors import ChildError, UsageError
from rocm_jax import cache
from rocm_jax.inputs import interpreters

# The earliest time that a zip file can hold. It stands in for the time of the build.
_EPOCH = "315532800"
_FINGERPRINT_FILE = "ready"


class RepairEnvironment(NamedTuple):
    folder: str

    def run(self, arguments: Sequence[str], step: str, scratch: str, cwd: Optional[str] = None) -> str:
        """Run `python -m ARGUMENTS`, out of reach of the user's packages, patchelf and settings for these tools."""
        programs = os.path.join(self.folder, "bin")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AUDITWHEEL_"))}
        env.update(PATH=os.pathsep.join([programs, *os.get_exec_path()]), TMPDIR=scratch, SOURCE_DATE_EPOCH=_EPOCH)
        env.update(JAX_RELEASE="1", JAXLIB_RELEASE="1", PYTHONUTF8="1")
        argv = [os.path.join(programs, "python"), "-I", "-X", "utf8", "-m", *arguments]
        return processes.stream(argv, step=step, cwd=cwd or scratch, env=env, umask=0o022)  # modes end up in wheels


def ensure(requirements: List[str], pythons: Sequence[str]) -> RepairEnvironment:
    """The tools, installed now if they are missing or damaged."""
    with cache.workspace("tools", cache.key_of(requirements)) as home:
        tools, recorded = (
            RepairEnvironment(os.path.join(os.path.realpath(home), "venv")),
            os.path.join(home, _FINGERPRINT_FILE),
        )
        if text.read_if_any(recorded) != _fingerprint(tools) or not _has_patchelf(tools):
            with files.scratch(os.path.join(home, "scratch")) as scratch:
                _install(tools, requirements, os.path.realpath(interpreters.for_tools(pythons).path), scratch)
            files.write(recorded, _fingerprint(tools).encode())
        return tools


def check_platform(tools: RepairEnvironment, platform: str) -> None:
    try:
        tools.run(["auditwheel", "repair", "--plat", platform, "--help"], "starting auditwheel", tempfile.gettempdir())
    except ChildError as error:
        if "invalid choice" not in error.output:
            raise
        raise UsageError(
            f"auditwheel cannot repair to {platform} on this machine",
            "pass a --plat for this processor, with the glibc of a manylinux policy",
        ) from None


def _install(tools: RepairEnvironment, requirements: List[str], python: str, scratch: str) -> None:
    console.note("installing the repair tools")
    files.discard(tools.folder)
    argv = [python, "-I", "-m", "venv", "--without-pip", tools.folder]
    processes.stream(argv, step=f"making an environment with {python}")
    inside = [os.path.join(tools.folder, "bin", "python"), "-I", "-m"]
    # venv would install pip too, but hides why it failed.
    processes.stream([*inside, "ensurepip"], step="installing pip", env=dict(pip.environment(), TMPDIR=scratch))
    pip.install([*inside, "pip"], requirements, step="installing the repair tools", compile_now=False)


def _has_patchelf(tools: RepairEnvironment) -> bool:
    """Release 0.1.0 let PIP_TARGET send the tools elsewhere, and then recorded the empty environment as ready."""
    return os.path.exists(os.path.join(tools.folder, "bin", "patchelf"))


def _fingerprint(tools: RepairEnvironment) -> str:
    """Changes if the environment is moved, or loses or changes a file, or its interpreter goes away."""
    paths = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(tools.folder)
        if os.path.basename(folder) != "__pycache__"
        for name in names
    )
    return cache.key_of([(path, os.path.exists(path) and os.path.getsize(path)) for path in paths])
