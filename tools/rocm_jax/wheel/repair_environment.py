"""auditwheel, wheel, patchelf and build: hash-locked, in an environment of their own, and used only as commands."""

import os
import tempfile
from typing import List, NamedTuple, Optional, Sequence

from rocm_jax import cache, console, digests, files, processes
from rocm_jax.errors import MismatchError, MissingError, UsageError
from rocm_jax.inputs import interpreters

# The earliest time that a zip file can hold. It stands in for the time of the build.
_EPOCH = "315532800"
_FINGERPRINT_FILE = "ready"
_INSTALL = (
    "pip install --require-hashes --no-deps --only-binary=:all: --no-user "
    "--quiet --no-input --disable-pip-version-check --retries=2"
)


class RepairEnvironment(NamedTuple):
    folder: str

    def run(self, arguments: Sequence[str], step: str, scratch: str, cwd: Optional[str] = None) -> str:
        """Run `python -m ARGUMENTS`, out of reach of the user's packages, patchelf and settings for these tools."""
        programs = os.path.join(self.folder, "bin")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AUDITWHEEL_"))}
        env.update(PATH=os.pathsep.join([programs, *os.get_exec_path()]), TMPDIR=scratch, SOURCE_DATE_EPOCH=_EPOCH)
        env.update(JAX_RELEASE="1", JAXLIB_RELEASE="1", PYTHONUTF8="1")
        argv = [os.path.join(programs, "python"), "-I", "-X", "utf8", "-m", *arguments]
        return processes.run(argv, step, cwd=cwd or scratch, env=env)


def ensure(requirements: List[str], pythons: Sequence[str]) -> RepairEnvironment:
    """The tools, installed now if they are missing or damaged."""
    with cache.workspace("tools", digests.of_data(requirements)) as home:
        tools, recorded = (
            RepairEnvironment(os.path.join(os.path.realpath(home), "venv")),
            os.path.join(home, _FINGERPRINT_FILE),
        )
        if files.text_if_any(recorded) != _fingerprint(tools):
            with files.scratch(os.path.join(home, "scratch")) as scratch:
                _install(tools, requirements, os.path.realpath(interpreters.for_tools(pythons).path), scratch)
            files.write(recorded, _fingerprint(tools).encode())
        return tools


def check_platform(tools: RepairEnvironment, platform: str) -> None:
    try:
        tools.run(["auditwheel", "repair", "--plat", platform, "--help"], "starting auditwheel", tempfile.gettempdir())
    except processes.ChildError as error:
        if "invalid choice" not in error.output:
            raise
        raise UsageError(
            f"auditwheel cannot repair to {platform} on this machine",
            "pass a --plat for this processor, with the glibc of a manylinux policy",
        ) from None


def _install(tools: RepairEnvironment, requirements: List[str], python: str, scratch: str) -> None:
    console.note("installing the repair tools")
    files.discard(tools.folder)
    processes.run([python, "-I", "-m", "venv", "--without-pip", tools.folder], f"making an environment with {python}")
    tools.run(["ensurepip"], "installing pip", scratch)  # venv would do this too, but hides why it failed
    listing = os.path.join(scratch, "requirements.txt")
    files.write(listing, "\n".join(requirements).encode())
    try:
        # pip runs where the user is, since its settings may name relative paths.
        tools.run([*_INSTALL.split(), "-r", listing], "installing the repair tools", scratch, cwd=os.curdir)
    except processes.ChildError as error:
        if "DO NOT MATCH THE HASHES" in error.output:
            raise MismatchError(
                error.cause, "check your pip mirror: it serves other files than the pinned ones"
            ) from None
        raise MissingError(error.cause, "connect to the network or your pip mirror, which is needed once") from None


def _fingerprint(tools: RepairEnvironment) -> str:
    """Changes if the environment is moved, or loses or changes a file, or its interpreter goes away."""
    paths = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(tools.folder)
        if os.path.basename(folder) != "__pycache__"
        for name in names
    )
    return digests.of_data([(path, os.path.exists(path) and os.path.getsize(path)) for path in paths])
