"""An origin and a ref to check out, who says so, and the Triton version that PyTorch requires."""

import re
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import pins, text
from gpuforge.errors import UsageError
from triton_pins.planning import urls

ORIGINS = {
    "rocm": "https://github.com/ROCm/triton.git",
    "cuda": "https://github.com/triton-lang/triton.git",
    "xpu": "https://github.com/intel/intel-xpu-backend-for-triton.git",
    "cpu": "https://github.com/triton-lang/triton-cpu.git",
}
WINDOWS_ORIGIN = "https://github.com/triton-lang/triton-windows.git"
# TheRock's script, the folder that it has in TheRock's repository, and the Windows pin that lies beside it.
SCRIPT = "pytorch_triton_repo.py"
SCRIPT_DIR = "external-builds/pytorch"
SCRIPT_WINDOWS_PIN = "ci_commit_pins/triton-windows.txt"
# ROCm's forks of PyTorch put the version of the building machine's ROCm in their requirement. This stands for it.
ANY_ROCM = "rocmX.Y.Z"

_WINDOWS_BRANCH = "main-windows"
_MAX_FILE_BYTES = 64 << 10
# What git forbids in a ref's name, and a first character that would make it an option or a refspec.
_NOT_A_REF = r"^$|^[-+]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{"


class Pin(NamedTuple):
    origin: str
    # The first of these that the origin has is taken.
    refs: tuple[str, ...]
    # The file or option that decided them.
    source: str
    # Whether the ref is the commit that torch's own CI builds, for which TheRock sets a version suffix.
    nightly: bool = False
    # The version that the refs were derived from. A branch is asked for again when it changes.
    release: str | None = None

    @property
    def ref(self) -> str:
        return self.refs[0]


class Requirement(NamedTuple):
    """The Triton version that a torch wheel asks for."""

    version: str
    # The file in a PyTorch tree that holds the part before any `+`. An installed torch has none.
    version_file: str | None
    # The file or package that gives the version's form. It is None if the form is assumed.
    source: str | None
    # Whether a later patch release will do too, as `~=` says.
    is_minimum: bool = False
    # A version in Triton's source that PyTorch's wheel script replaces with the required one.
    replaces: str | None = None

    def __str__(self) -> str:
        return f"~={self.version}" if self.is_minimum else self.version


def checked(origin: str, source: str, *refs: str, release: str | None = None) -> Pin:
    for ref in refs:
        if re.search(_NOT_A_REF, ref) or not ref.isprintable():
            raise UsageError(f"{source} gives {ref!r}, which is not a git ref", "give a commit hash, a branch or a tag")
    spelled = tuple(as_commit(ref) or ref for ref in refs)
    return Pin(urls.checked(origin, "--gitrepo-origin"), spelled, source, release=release)


def for_windows(origin: str | None, hashtag: str | None, script_dir: Path) -> Pin:
    if origin is None or urls.identity(origin).lower() == urls.identity(ORIGINS["rocm"]).lower():
        origin = WINDOWS_ORIGIN
    if hashtag is not None:
        return checked(origin, "--repo-hashtag", hashtag)
    if (file := script_dir / SCRIPT_WINDOWS_PIN).exists() or (script_dir / SCRIPT).exists():
        has_pin = file.exists() and text.read_text(file, limit=_MAX_FILE_BYTES).strip()
        return checked(origin, str(file), only_line(file) if has_pin else _WINDOWS_BRANCH)
    pinned = pins.load("triton_pins", {"triton_windows?": {"commit?": (str, None)}})
    return checked(origin, "pins/triton_pins.json", pinned.get("triton_windows", {}).get("commit") or _WINDOWS_BRANCH)


def series(version: str) -> tuple[int, ...]:
    """The first two numbers of a version."""
    return tuple(map(int, re.findall("[0-9]{1,9}", version)[:2]))


def release_branches(version: str) -> tuple[str, str]:
    """The branch of a Triton release, and the one under which ROCm keeps its own build of that release."""
    name = ".".join(map(str, series(version)))
    return f"release/{name}.x", f"release/internal/{name}.x"


def named_commits(version: str) -> list[str]:
    """The short hashes after a version's `+`. PyTorch writes `git` and 8 digits, and once wrote 10 or 8 alone."""
    parts = re.split("[._-]", version.partition("+")[2].lower())
    found = (re.fullmatch("git([0-9a-f]+)|((?!20[0-9]{6}$)[0-9a-f]{8}|[0-9a-f]{10})", part) for part in parts)
    return [match[1] or match[2] for match in found if match]


def as_short_hash(ref: str) -> str | None:
    """`ref` in lower case if it could be the start of a commit's hash."""
    return ref.lower() if re.fullmatch("[0-9a-fA-F]{4,39}", ref) else None


def as_commit(ref: str) -> str | None:
    """`ref` in lower case if it is a whole commit hash, which needs no origin to resolve."""
    return ref.lower() if re.fullmatch("[0-9a-fA-F]{40}", ref) else None


def only_line(file: Path) -> str:
    fix = "restore it from git, or choose a ref with --repo-hashtag"
    if not file.is_file():
        raise UsageError(f"the pin file {file} does not exist", f"check --torch-dir and --device, {fix}")
    lines = [line.strip() for line in text.read_text(file, limit=_MAX_FILE_BYTES).splitlines() if line.strip()]
    if len(lines) != 1:
        problem = f"has {len(lines)} lines, and must have one" if lines else "is empty"
        raise UsageError(f"the pin file {file} {problem}", fix)
    return lines[0]
