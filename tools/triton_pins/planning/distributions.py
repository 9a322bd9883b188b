"""What a wheel or an installed torch says of Triton in its metadata."""

import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuforge.base import processes, text
from gpuforge.errors import UsageError
from triton_pins.planning import pin

_TRITON = r"(pytorch-)?triton(-(rocm|xpu|cpu|windows|nightly))?"
_MAX_METADATA_BYTES = 4 << 20
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)
_MARK = "torch metadata: "
# This runs in the user's Python. It does not import torch, and does not look in the working directory.
_QUESTION = f"""
import sys
sys.path = [entry for entry in sys.path if entry]
import importlib.metadata, json
for found in importlib.metadata.distributions(name="torch"):
    print({_MARK!r} + json.dumps([found.version, found.requires or []]))
"""


class Distribution(NamedTuple):
    # What messages call it.
    label: str
    name: str
    version: str
    # What torch requires of Triton.
    requires: Sequence[Requirement]


def of_wheel(path: Path) -> Distribution:
    text.refuse_special(path, path.stat())
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if len(names) != 1:
                raise zipfile.BadZipFile(f"it has {len(names)} METADATA files")
            with archive.open(names[0]) as member:
                fields = HeaderParser().parsestr(member.read(_MAX_METADATA_BYTES).decode("utf-8-sig", "replace"))
    except _UNREADABLE as error:
        raise UsageError(f"{path} is not a readable wheel: {error}", "name a .whl file, or build it again") from None
    name, version = canonicalize_name(str(fields["Name"] or "").strip()), str(fields["Version"] or "").strip()
    if name != "torch" and not re.fullmatch(_TRITON, name):
        raise UsageError(f"{path} is a wheel of {name or 'no project'}", "name a wheel of Triton or of torch")
    lines = map(str, fields.get_all("Requires-Dist", []) if name == "torch" else [])
    return Distribution(path.name, name, version, _triton_requirements(lines, str(path)))


def installed_torch(python: str) -> Distribution:
    """The torch that an interpreter would import. `python` may also be the folder of its environment."""
    program = python
    if os.path.isdir(python):
        programs = (Path(python, name) for name in ("bin/python", "Scripts/python.exe", "python.exe"))
        if not (program := next((str(path.absolute()) for path in programs if path.exists()), "")):
            raise UsageError(f"{python} holds no Python", "give --installed an interpreter or an environment's folder")
    done = processes.run([program, "-B", "-c", _QUESTION], step=f"asking {python} for its torch", timeout=60)
    if not (answer := re.search(f"{_MARK}(.*)", done.stdout)):
        raise UsageError(f"{python} has no torch", "name the Python that has it, or a PyTorch tree with --torch-dir")
    version, lines = json.loads(answer[1])
    label = f"torch {version} in {python}"
    return Distribution(label, "torch", str(version), _triton_requirements(lines, label))


def device_of(torch: Distribution) -> str:
    """ROCm's own builds require a plain `triton`, so the versions count as well as the name."""
    marks = " ".join([torch.version, *(f"{each.name}{each.specifier}" for each in torch.requires)])
    return next((device for device in ("rocm", "xpu") if device in marks), "cuda")


def requirement(torch: Distribution) -> pin.Requirement | None:
    """None unless torch names one version. One that only an extra asks for counts if there is no other."""
    lines = [each for each in torch.requires if "extra" not in str(each.marker)] or torch.requires
    exact = (each for line in lines for each in line.specifier if each.operator in ("==", "===", "~="))
    named = {(each.version, each.operator == "~=") for each in exact if "*" not in each.version}
    if len(named) != 1:
        return None
    [(version, is_minimum)] = named
    return pin.Requirement(version, None, torch.label, is_minimum)


def pin_of(torch: Distribution, origin: str | None, *, release: bool) -> pin.Pin:
    if not (required := requirement(torch)):
        asked = " and ".join(sorted({f"{each.name}{each.specifier}" for each in torch.requires}))
        raise UsageError(
            f"the pin of {torch.label} is unknown: it requires {asked or 'no Triton, as builds for a CPU do'}",
            "name its source tree with --torch-dir, or choose a ref with --repo-hashtag",
        )
    version, device = required.version, device_of(torch)
    branch, internal = pin.release_branches(version)
    tag = f"v{version.partition('+')[0]}"
    # A tag comes before its branch, which may have gone on to the next patch release.
    refs = [tag, branch]
    if device == "rocm" and "rocm" in version:
        refs = [internal, branch]
    elif device == "rocm" and pin.series(version) < (3, 0):
        refs = [f"pytorch-triton-rocm-{tag}", branch]
    elif device == "rocm":
        device = "cuda"  # From Triton 3.0 on, PyTorch builds its ROCm wheels from Triton's own repository.
    if not release:
        refs = pin.named_commits(version)[:1] or refs
    return pin.checked(pin.ORIGINS[device] if origin is None else origin, torch.label, *refs, release=version)


def _triton_requirements(lines: Iterable[str], source: str) -> list[Requirement]:
    ours = (line for line in lines if re.match(rf"\s*{_TRITON}(?![\w.-])", line.lower().replace("_", "-")))
    try:
        return [Requirement(line.strip()) for line in ours]
    except InvalidRequirement as error:
        raise UsageError(f"{source} has a requirement that pip cannot read: {error}", "build it again") from None
