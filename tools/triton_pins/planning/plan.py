"""What a checkout should be."""

import codecs
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, credentials, digests, receipts, text
from gpuforge.errors import UsageError
from triton_pins.planning.pin import Pin, Requirement

# TheRock's later steps read these. The texts are byte for byte those that its script writes, for a nightly and else.
UPSTREAM_TAG = "refs/tags/THEROCK_UPSTREAM_DIFFBASE"
HIPIFY_TAG = "refs/tags/THEROCK_HIPIFY_DIFFBASE"
BUILD_ENV = "build_env.json"
BUILD_ENV_TEXTS = {True: '{\n  "TRITON_WHEEL_VERSION_SUFFIX": ""\n}', False: "{}"}

_MOST_SEARCHED = 10_000


class Patch(NamedTuple):
    path: Path
    content: bytes


class Plan(NamedTuple):
    folder: Path
    platform: str
    pin: Pin
    # The options that lead to the same ref, as they would be typed in `folder`.
    pin_arguments: list[str]
    # The commit that the pin or the command line names outright, and whether a branch is asked for anew.
    commit: str | None
    update: bool
    required: Requirement | None
    # Why the required version is unknown, if that is worth a warning.
    warnings: list[str]
    depth: int | None
    submodules: bool
    hipify: bool
    commit_hipify: bool
    patches: list[Patch]
    jobs: int

    @property
    def origin(self) -> str:
        """The origin as it is shown and stored."""
        return credentials.anonymous(self.pin.origin)

    @property
    def commits_build_env(self) -> bool:
        return self.hipify and self.commit_hipify

    @property
    def loose_build_env(self) -> str | None:
        """The text of `build_env.json`, if it is written and not committed."""
        return BUILD_ENV_TEXTS[self.pin.nightly] if self.hipify and not self.commit_hipify else None

    def patch_digests(self) -> dict[str, str]:
        return {patch.path.name: digests.of_bytes(patch.content) for patch in self.patches}

    def key(self) -> str:
        """The hash of all that decides the checkout, but for the commit that the ref resolves to."""
        return digests.of_data([self.arguments(), self.pin.ref, self.patch_digests()])

    def arguments(self) -> list[str]:
        arguments = [f"--platform={self.platform}", f"--gitrepo-origin={self.origin}", *self.pin_arguments]
        switches = {"submodules": self.submodules, "hipify": self.hipify, "commit-hipify": self.commit_hipify}
        arguments += [f"--{name}" if on else f"--no-{name}" for name, on in switches.items()]
        if self.depth:
            arguments.append(f"--depth={self.depth}")
        if self.patches:
            arguments.append(f"--patch-dir={receipts.relative(self.patches[0].path.parent, self.folder)}")
        return arguments

    def steps(self, commit: str | None) -> list[str]:
        """The plan in words. `commit` is None if the origin must be asked for it."""
        history = f"to depth {self.depth}" if self.depth else "with its history"
        steps = [] if commit else [f"ask the origin for {' or else '.join(self.pin.refs)}"]
        steps.append(f"fetch {commit or 'that commit'} {history} from {self.origin}, unless cached")
        steps += [f"apply {patch.path}" for patch in self.patches]
        if self.hipify:
            steps.append(f"write {'and commit ' if self.commit_hipify else ''}{BUILD_ENV}")
        steps.append(f"check out {self.folder} {'with' if self.submodules else 'without'} its submodules")
        return steps


def read_patches(folder: Path) -> list[Patch]:
    """The patches in `folder`, in the order of their names."""
    if not folder.is_dir():
        raise UsageError(f"--patch-dir {folder} is not a folder", "name the folder that holds the *.patch files")
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=lambda path: path.name)
    paths, others = list(filter(_is_patch, entries)), [path for path in entries if not _is_patch(path)]
    if not paths:
        # The search is short, because the folder that was named by mistake may be a whole disk.
        if deeper := next(filter(_is_patch, islice(folder.rglob("*"), _MOST_SEARCHED)), None):
            raise UsageError(f"--patch-dir {folder} holds no patch itself", f"name a folder such as {deeper.parent}")
        if misnamed := [path.name for path in others if path.is_file() and _may_hold_a_patch(path)]:
            cause = f"--patch-dir {folder} has no file named *.patch or *.diff, but has {console.listed(misnamed)}"
            raise UsageError(cause, "save each patch as plain text under such a name")
    if others:
        names = console.listed([path.name for path in others])
        console.warn(f"not applied, since only *.patch and *.diff files in {folder} are: {names}")
    elif not paths:
        console.warn(f"--patch-dir {folder} is empty, so no patch is applied")
    return list(map(_read_patch, paths))


def _may_hold_a_patch(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return bool(re.search(r"(?i)\.(patch|diff)\b", path.name) or re.search(rb"\n(@@ -|diff --git )", start))


def _is_patch(path: Path) -> bool:
    return path.suffix.lower() in (".patch", ".diff") and not path.name.startswith(".")


def _read_patch(path: Path) -> Patch:
    """Patches are bytes: a CR in a hunk is content, unless the lines that git itself wrote end in one too."""
    content = text.read_bytes(path).removeprefix(codecs.BOM_UTF8).lstrip(b" \t\n")
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n").lstrip()
    return Patch(path, content if content.endswith(b"\n") else content + b"\n")
