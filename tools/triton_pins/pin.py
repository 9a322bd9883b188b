"""Which origin and ref to check out, and who says so. Nothing here runs git."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import pins, text
from gpuforge.errors import UsageError
from triton_pins import urls

LINUX_ORIGIN = "https://github.com/ROCm/triton.git"
WINDOWS_ORIGIN = "https://github.com/triton-lang/triton-windows.git"
COMMIT_FILE = ".ci/docker/ci_commit_pins/triton.txt"
VERSION_FILE = ".ci/docker/triton_version.txt"

_WINDOWS_PIN_FILE = "pins/triton_pins.json"
_WINDOWS_BRANCH = "main-windows"
_MAX_FILE_BYTES = 64 << 10
# What git forbids in a ref's name, and a first character that would make it an option or a refspec.
_NOT_A_REF = r"^$|^[-+]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{"


class Pin(NamedTuple):
    origin: str
    ref: str
    # The file or option that decided the ref.
    source: str
    # Whether the ref is the commit that torch's own CI builds, for which TheRock sets a version suffix.
    nightly: bool = False


def for_linux(origin: str, hashtag: str | None, torch_dir: Path, *, release: bool) -> Pin:
    if hashtag is not None:
        return _pin(origin, hashtag, "--repo-hashtag")
    if not torch_dir.is_dir():
        raise UsageError(
            f"there is no PyTorch checkout at {torch_dir}",
            "check out PyTorch first, name it with --torch-dir, or choose a ref with --repo-hashtag",
        )
    if release:
        return _pin(origin, _release_branch(torch_dir / VERSION_FILE), str(torch_dir / VERSION_FILE))
    return _pin(origin, _only_line(torch_dir / COMMIT_FILE), str(torch_dir / COMMIT_FILE))._replace(nightly=True)


def for_windows(origin: str, hashtag: str | None) -> Pin:
    if urls.identity(origin).lower() == urls.identity(LINUX_ORIGIN).lower():
        origin = WINDOWS_ORIGIN
    if hashtag is not None:
        return _pin(origin, hashtag, "--repo-hashtag")
    commit = pins.load("triton_pins").get("triton_windows", {}).get("commit")
    return _pin(origin, str(commit or _WINDOWS_BRANCH), _WINDOWS_PIN_FILE)


def as_commit(ref: str) -> str | None:
    """`ref` in lower case if it is a whole commit hash, which needs no origin to resolve."""
    return ref.lower() if re.fullmatch(r"[0-9a-fA-F]{40}", ref) else None


def _pin(origin: str, ref: str, source: str) -> Pin:
    if re.search(_NOT_A_REF, ref) or not ref.isprintable():
        raise UsageError(f"{source} gives {ref!r}, which is not a git ref", "give a commit hash, a branch or a tag")
    return Pin(urls.checked(origin, "--gitrepo-origin"), as_commit(ref) or ref, source)


def _release_branch(file: Path) -> str:
    version = _only_line(file)
    if not (found := re.fullmatch(r"([0-9]+\.[0-9]+)([.+-]\S+)?", version)):
        raise UsageError(f"{file} holds {version!r}, which is not a version", "write one such as 3.4.0")
    return f"release/{found[1]}.x"


def _only_line(file: Path) -> str:
    fix = "restore it from PyTorch's git history, or choose a ref with --repo-hashtag"
    if not file.is_file():
        raise UsageError(f"the pin file {file} does not exist", f"check --torch-dir, {fix}")
    lines = [line.strip() for line in text.read_text(file, limit=_MAX_FILE_BYTES).splitlines() if line.strip()]
    if len(lines) != 1:
        problem = f"has {len(lines)} lines, and must have one" if lines else "is empty"
        raise UsageError(f"the pin file {file} {problem}", fix)
    return lines[0]
