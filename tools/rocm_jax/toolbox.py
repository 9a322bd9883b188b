"""auditwheel, wheel, patchelf and build: hash-locked, in an environment of their own, and used only as commands."""

import os
import tempfile
from typing import List, NamedTuple, Optional, Sequence

from rocm_jax import cache, console, digests, files, interpreters, processes
from rocm_jax.errors import MismatchError, MissingError, UsageError

# The earliest time that a zip file can hold. It stands in for the time of the build.
_EPOCH = "315532800"
_SEAL = "ready"
_INSTALL = (
    "pip install --require-hashes --no-deps --only-binary=:all: --no-user "
    "--quiet --no-input --disable-pip-version-check --retries=2"
)


class Toolbox(NamedTuple):
    folder: str

    def run(self, words: Sequence[str], step: str, scratch: str, cwd: Optional[str] = None) -> str:
        """Run `python -m WORDS`, out of reach of the user's packages, patchelf and settings for these tools."""
        programs = os.path.join(self.folder, "bin")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AUDITWHEEL_"))}
        env.update(PATH=os.pathsep.join([programs, *os.get_exec_path()]), TMPDIR=scratch, SOURCE_DATE_EPOCH=_EPOCH)
        env.update(JAX_RELEASE="1", JAXLIB_RELEASE="1", PYTHONUTF8="1")
        argv = [os.path.join(programs, "python"), "-I", "-X", "utf8", "-m", *words]
        return processes.run(argv, step, cwd=cwd or scratch, env=env)


def ensure(requirements: List[str], pythons: Sequence[str]) -> Toolbox:
    """The tools, installed now if they are missing or damaged."""
    with cache.workspace("tools", digests.of_data(requirements)) as home:
        toolbox, seal = Toolbox(os.path.join(os.path.realpath(home), "venv")), os.path.join(home, _SEAL)
        if files.text_if_any(seal) != _fingerprint(toolbox):
            with files.scratch(os.path.join(home, "scratch")) as scratch:
                _install(toolbox, requirements, os.path.realpath(interpreters.for_tools(pythons).path), scratch)
            files.write(seal, _fingerprint(toolbox).encode())
        return toolbox


def check_platform(toolbox: Toolbox, platform: str) -> None:
    try:
        toolbox.run(
            ["auditwheel", "repair", "--plat", platform, "--help"], "starting auditwheel", tempfile.gettempdir()
        )
    except processes.ChildError as error:
        if "invalid choice" not in error.output:
            raise
        raise UsageError(
            f"auditwheel cannot repair to {platform} on this machine",
            "pass a --plat for this processor, with the glibc of a manylinux policy",
        ) from None


def _install(toolbox: Toolbox, requirements: List[str], python: str, scratch: str) -> None:
    console.note("installing the repair tools")
    files.discard(toolbox.folder)
    processes.run([python, "-I", "-m", "venv", "--without-pip", toolbox.folder], f"making an environment with {python}")
    toolbox.run(["ensurepip"], "installing pip", scratch)  # venv would do this too, but hides why it failed
    listing = os.path.join(scratch, "requirements.txt")
    files.write(listing, "\n".join(requirements).encode())
    try:
        # pip runs where the user is, since its settings may name relative paths.
        toolbox.run([*_INSTALL.split(), "-r", listing], "installing the repair tools", scratch, cwd=os.curdir)
    except processes.ChildError as error:
        if "DO NOT MATCH THE HASHES" in error.output:
            raise MismatchError(
                error.cause, "check your pip mirror: it serves other files than the pinned ones"
            ) from None
        raise MissingError(error.cause, "connect to the network or your pip mirror, which is needed once") from None


def _fingerprint(toolbox: Toolbox) -> str:
    """Changes if the environment is moved, or loses or changes a file, or its interpreter goes away."""
    paths = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(toolbox.folder)
        if os.path.basename(folder) != "__pycache__"
        for name in names
    )
    return digests.of_data([(path, os.path.exists(path) and os.path.getsize(path)) for path in paths])
